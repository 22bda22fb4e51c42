//! An event's life, and what is known of it besides its fields.

use std::borrow::Cow;
use std::ffi::{c_char, c_int};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use bellwire_aw::{EventType, Shape, names};
use bellwire_client::Message;
use bellwire_core::value::Value;
use smallvec::SmallVec;

use super::clients::{Session, session};
use super::envelope::{Envelope, PUBLISHER_HEADER};
use super::error::{Code, Outcome, run, run_or};
use super::subscriptions::DELIVERED;
use super::{allocated, give, natural, required, text};
use crate::ffi::{self, Out, Text};
use crate::handles::{Handle, Table};

pub static EVENTS: Table<Event> = Table::new(2);

/// One that was received is decoded only as far as it is asked about.
#[derive(Clone, Default)]
pub struct Event {
    name: String,
    pub definition: Option<Arc<EventType>>,
    body: Option<Value>,
    envelope: Option<Envelope>,
    pub message: Option<Message>,
    ids: SmallVec<[c_int; 2]>,
    pub publish_number: u64,
    pub receipt_number: u64,
}

#[inline]
pub fn with_event<T>(handle: Handle, work: impl FnOnce(&mut Event) -> Outcome<T>) -> Outcome<T> {
    EVENTS
        .with(handle, work)
        .unwrap_or_else(|| Err(Code::InvalidEvent.because("the event is NULL or has been deleted")))
}

impl Event {
    /// With a `session`, it has the fields of its type's definition.
    pub fn new(session: Option<&Session>, name: &str) -> Outcome<Self> {
        if !names::is_type(name) {
            return Err(Code::InvalidEventTypeName.because(format_args!("{name:?} is no event type's name")));
        }
        let definition = session.map(|session| session.definition(name)).transpose()?.flatten().cloned();
        Ok(Self { name: name.into(), definition, ..Self::default() })
    }

    pub fn received(session: &Session, message: Message) -> Self {
        let ids = message.subscription_ids().iter().filter(|&&id| id != DELIVERED).map(|id| id.cast_signed()).collect();
        let mut event = Self { message: Some(message), ids, ..Self::default() };
        if !session.definitions.types.is_empty() {
            event.definition = session.definitions.types.get(&*event.name()).cloned();
        }
        event
    }

    pub fn name(&self) -> Cow<'_, str> {
        let Some(subject) = self.message.as_ref().map(Message::subject) else { return self.name.as_str().into() };
        let delivered = || subject.splitn(3, '.').last().unwrap_or_default();
        names::type_of(subject.strip_prefix(names::SUBJECT_PREFIX).unwrap_or_else(delivered)).into()
    }

    pub fn is_delivered(&self) -> bool {
        self.message.is_some() && self.ids.is_empty()
    }

    /// Whether another protocol made it, so that its numbers have no width of their own.
    pub fn is_foreign(&self) -> bool {
        self.message.as_ref().is_some_and(|message| message.header(PUBLISHER_HEADER).is_none())
    }

    /// Its fields, and their definition.
    pub fn body(&mut self) -> Outcome<(&mut Value, Option<&Shape>)> {
        let shape = self.definition.as_ref().map(|definition| &definition.fields);
        let body = match (&mut self.body, &self.message) {
            (Some(body), _) => body,
            (body, None) => body.insert(shape.map_or_else(|| Value::Fields(Vec::with_capacity(4)), Shape::blank)),
            (body, Some(message)) => {
                body.insert(match message.value().map_err(|error| Code::Format.because(error))? {
                    fields @ Value::Fields(_) => fields,
                    other => Value::fields([("body", other)]),
                })
            }
        };
        Ok((body, shape))
    }

    /// The same, once [`body`](Self::body) has succeeded.
    pub fn decoded(&self) -> (&Value, Option<&Shape>) {
        (self.body.as_ref().unwrap_or(&Value::Null), self.definition.as_ref().map(|definition| &definition.fields))
    }

    pub fn envelope(&mut self) -> &mut Envelope {
        self.envelope.get_or_insert_with(|| self.message.as_ref().map(Envelope::of).unwrap_or_default())
    }
}

#[unsafe(no_mangle)]
extern "C" fn awNewBrokerEvent(client: Handle, name: Text<'_>, event: Out<'_, Handle>) -> Handle {
    run(|| {
        give(event, || {
            let (session, name) = (
                (client != Handle::default()).then(|| session(client)).transpose()?,
                text(name, Code::InvalidEventTypeName)?,
            );
            let event = Event::new(session.as_deref(), name)?;
            session
                .map(|session| session.permit([&session.group.publish, &session.group.subscribe], name))
                .transpose()?;
            Ok(EVENTS.insert(event))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn awCopyEvent(event: Handle) -> Handle {
    run_or(Handle::default(), || with_event(event, |event| Ok(event.clone())).map(|copy| EVENTS.insert(copy)))
}

#[unsafe(no_mangle)]
extern "C" fn awDeleteEvent(event: Handle) {
    EVENTS.remove(event);
}

#[unsafe(no_mangle)]
extern "C" fn awClearEvent(event: Handle) -> Handle {
    run(|| {
        with_event(event, |event| {
            *event = Event { name: event.name().into(), definition: event.definition.take(), ..Event::default() };
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn awGetEventTypeName(event: Handle) -> *mut c_char {
    run_or(null_mut(), || with_event(event, |event| allocated(ffi::string(event.name().as_bytes()))))
}

#[unsafe(no_mangle)]
extern "C" fn awEventToString(event: Handle) -> *mut c_char {
    let describe = |event: &mut Event| {
        let (name, envelope) = (event.name().into_owned(), event.envelope().shown());
        allocated(ffi::string(format!("event {name} {} _env {envelope}", event.body()?.0).as_bytes()))
    };
    run_or(null_mut(), || with_event(event, describe))
}

#[unsafe(no_mangle)]
extern "C" fn awGetSubscriptionIds(event: Handle, count: Out<'_, c_int>) -> *const c_int {
    run_or(null(), || {
        let count = required(count)?.write(0);
        with_event(event, |event| {
            *count = event.ids.len() as c_int;
            Ok(if event.ids.is_empty() { null() } else { event.ids.as_ptr() })
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn awSetEventTag(event: Handle, tag: c_int) -> Handle {
    run(|| with_event(event, |event| event.envelope().set("tag", Some(tag.into()))))
}

#[unsafe(no_mangle)]
extern "C" fn awGetEventTag(event: Handle, tag: Out<'_, c_int>) -> Handle {
    run(|| give(tag, || with_event(event, |event| event.envelope().number("tag").ok_or_else(super::paths::not_found))))
}

#[unsafe(no_mangle)]
extern "C" fn awSetEventPublishSequenceNumber(event: Handle, number: i64) -> Handle {
    run(|| with_event(event, |event| natural(number).map(|number| event.publish_number = number)))
}

#[unsafe(no_mangle)]
extern "C" fn awGetEventReceiptSequenceNumber(event: Handle) -> i64 {
    EVENTS.with(event, |event| event.receipt_number.cast_signed()).unwrap_or(0)
}
