//! An event's life, and what is known of it besides its fields.

use std::borrow::Cow;
use std::ffi::{c_char, c_int};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use bellwire_aw::{Shape, names};
use bellwire_client::Message;
use bellwire_core::value::{Value, binary};
use smallvec::SmallVec;

use super::clients::{Session, with_session};
use super::envelope::{Envelope, PUBLISHER_HEADER};
use super::error::{Code, Outcome, run, run_or};
use super::subscriptions::DELIVERED;
use super::types::Type;
use super::{allocated, give, natural, required, text};
use crate::ffi::{self, Out, Text};
use crate::handles::{Handle, Table};

pub static EVENTS: Table<Event> = Table::new(2);

/// Room for most events' fields.
const USUAL_BYTES: usize = 128;

/// One that was received is decoded only as far as it is asked about.
#[derive(Clone, Default)]
pub struct Event {
    /// One that was received has it only if it is defined.
    pub of: Option<Arc<Type>>,
    pub body: Body,
    pub envelope: Option<Envelope>,
    pub message: Option<Message>,
    ids: SmallVec<[c_int; 2]>,
    pub publish_number: u64,
    pub receipt_number: u64,
}

/// Fields stay as they travel, until the program looks inside a struct or a sequence.
#[derive(Clone, Default)]
pub enum Body {
    #[default]
    InMessage,
    Binary(Vec<u8>),
    Tree(Value),
}

#[inline]
pub fn with_event<T>(handle: Handle, work: impl FnOnce(&mut Event) -> Outcome<T>) -> Outcome<T> {
    EVENTS
        .with(handle, work)
        .unwrap_or_else(|| Err(Code::InvalidEvent.because("the event is NULL or has been deleted")))
}

impl Event {
    #[inline(always)]
    pub fn new(of: Arc<Type>) -> Self {
        let mut record = Vec::with_capacity(USUAL_BYTES + of.blank.len());
        record.extend_from_slice(&of.blank);
        Self { of: Some(of), body: Body::Binary(record), ..Self::default() }
    }

    pub fn received(session: &Session, message: &Message) -> Self {
        let mut event = Self::default();
        event.receive(session, message);
        event
    }

    /// Fills in an empty one. It is large, so it is made where it will stay.
    #[inline]
    pub fn receive(&mut self, session: &Session, message: &Message) {
        for &id in message.subscription_ids().iter().filter(|&&id| id != DELIVERED) {
            self.ids.push(id.cast_signed());
        }
        self.message = Some(message.clone());
        if !session.definitions.types.is_empty() {
            self.of = session.type_on(&message.subject()).or_else(|| session.type_named(&self.name()).ok());
        }
    }

    pub fn name(&self) -> Cow<'_, str> {
        if let Some(of) = &self.of {
            return of.name.as_str().into();
        }
        let subject = self.message.as_ref().map(Message::subject).unwrap_or_default();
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

    pub fn shape(&self) -> Option<&Shape> {
        self.of.as_ref()?.shape()
    }

    /// Its fields, while they are in the binary form.
    #[inline]
    pub fn record(&self) -> Option<&[u8]> {
        match &self.body {
            Body::InMessage => self.message.as_ref()?.binary(),
            Body::Binary(record) => Some(record),
            Body::Tree(_) => None,
        }
    }

    /// Its fields as a tree, and their definition.
    pub fn body(&mut self) -> Outcome<(&mut Value, Option<&Shape>)> {
        let decoded = match (&self.body, &self.message) {
            (Body::Binary(record), _) => Some(binary::decode(record)),
            (Body::InMessage, message) => message.as_ref().map(Message::value),
            (Body::Tree(_), _) => None,
        };
        match decoded.transpose().map_err(|error| Code::Format.because(error))? {
            Some(fields @ Value::Fields(_)) => self.body = Body::Tree(fields),
            Some(other) => self.body = Body::Tree(Value::fields([("body", other)])),
            None => {}
        }
        let Body::Tree(tree) = &mut self.body else { unreachable!("an event has a body or a message") };
        Ok((tree, self.of.as_ref().and_then(|of| of.shape())))
    }

    /// The same, once [`body`](Self::body) has succeeded.
    pub fn tree(&self) -> &Value {
        if let Body::Tree(tree) = &self.body { tree } else { &Value::Null }
    }

    pub fn envelope(&mut self) -> &mut Envelope {
        self.envelope.get_or_insert_with(|| self.message.as_ref().map(Envelope::of).unwrap_or_default())
    }
}

#[unsafe(no_mangle)]
extern "C" fn awNewBrokerEvent(client: Handle, name: Text<'_>, event: Out<'_, Handle>) -> Handle {
    run(|| {
        give(event, || {
            let name = || text(name, Code::InvalidEventTypeName);
            let of = if client == Handle::default() {
                Type::named(name()?)?.into()
            } else {
                with_session(client, |session| {
                    let of = session.type_named(name()?)?;
                    session.permit(of.may_publish || of.may_subscribe, &of.name).map(|()| of)
                })?
            };
            Ok(EVENTS.insert_with(|_, _| Event::new(of)))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn awCopyEvent(event: Handle) -> Handle {
    run_or(Handle::default(), || with_event(event, |event| Ok(event.clone())).map(|copy| EVENTS.insert(copy)))
}

#[unsafe(no_mangle)]
extern "C" fn awDeleteEvent(event: Handle) {
    EVENTS.delete(event);
}

#[unsafe(no_mangle)]
extern "C" fn awClearEvent(event: Handle) -> Handle {
    run(|| {
        with_event(event, |event| {
            *event = Event::new(event.of.take().unwrap_or_else(|| Type::bare(&event.name()).into()));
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
