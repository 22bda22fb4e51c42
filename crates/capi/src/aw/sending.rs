//! Publishing and delivering.

use std::borrow::Cow;
use std::cell::Cell;
use std::ffi::c_int;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use bellwire_aw::names;
use bellwire_client::Outgoing;
use bellwire_core::value::{Value, binary};

use super::clients::{Session, session};
use super::envelope::{DESTINATION_HEADER, Envelope, PUBLISHER_HEADER, TIME_HEADER, header_text};
use super::error::{Code, Outcome, run};
use super::event::{Event, with_event};
use super::subscriptions::delivery_prefix;
use super::types::Type;
use super::{PATIENCE, give, natural, required, text};
use crate::ffi::{Array, Out, Text};
use crate::handles::Handle;

#[derive(Clone, Copy)]
pub enum Destination<'a> {
    Subscribers,
    Client(&'a str),
    /// Where a request from another protocol wants its reply.
    Subject(&'a str),
}

/// An event that has passed every check but its size. It is a copy, so that sending it does not hold the program's.
pub struct Prepared<'a> {
    to: Destination<'a>,
    of: Arc<Type>,
    record: Vec<u8>,
    envelope: Option<Envelope>,
    number: u64,
}

/// The headers that all of a client's events share within one millisecond.
struct Stamp {
    made_for: (Handle, u128),
    message: Outgoing<'static>,
}

thread_local! {
    static STAMP: Cell<Option<Box<Stamp>>> = const { Cell::new(None) };
}

impl Session {
    #[inline]
    pub fn prepare<'a>(&self, event: &mut Event, to: Destination<'a>) -> Outcome<Prepared<'a>> {
        let own = event.of.clone().filter(|of| of.client == self.handle);
        let was_checked = own.is_some() && event.message.is_none();
        let of = own.map_or_else(|| self.type_named(&event.name()), Ok)?;
        self.permit(of.may_publish, &of.name)?;
        let record = match (event.record(), of.shape().filter(|_| !was_checked)) {
            (Some(record), None) => record.to_vec(),
            (_, None) => encode(event.body()?.0),
            (_, Some(shape)) => encode(&shape.fit(event.body()?.0).map_err(|error| Code::InvalidEvent.because(error))?),
        };
        if let Destination::Client(id) = to
            && !names::is_client(id)
        {
            return Err(Code::InvalidClientId.because(format_args!("{id:?} is no client's id")));
        }
        let envelope = (event.envelope.is_some() || event.message.is_some()).then(|| event.envelope().clone());
        Ok(Prepared { to, of, record, envelope, number: event.publish_number })
    }

    /// Gives `work` the event's subject and message.
    #[inline]
    fn with_message<T>(&self, event: &Prepared<'_>, work: impl FnOnce(&str, Outgoing<'_>) -> T) -> T {
        let stamp = self.stamp();
        let mut message = stamp.message.with_body(&event.record);
        let subject = match event.to {
            Destination::Subscribers => Cow::Borrowed(&*event.of.subject),
            Destination::Client(id) => {
                message = message.header(DESTINATION_HEADER, &header_text(id.as_bytes()));
                names::subject(&delivery_prefix(id), &event.of.name).into()
            }
            Destination::Subject(subject) => subject.into(),
        };
        if let Some(known) = event.of.definition.as_ref().filter(|known| !known.time_to_live.is_zero()) {
            message = message.time_to_live(known.time_to_live);
        }
        if event.number > 0 {
            message = message.sequence(&self.publisher, event.number);
        }
        if let Some(envelope) = &event.envelope {
            message = envelope.write(message);
        }
        let outcome = work(&subject, message);
        let _ = STAMP.try_with(|kept| kept.set(Some(stamp)));
        outcome
    }

    #[inline]
    fn stamp(&self) -> Box<Stamp> {
        let (now, kept) = (SystemTime::now(), STAMP.try_with(Cell::take).ok().flatten());
        let made_for = (self.handle, now.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis());
        kept.filter(|stamp| stamp.made_for == made_for).unwrap_or_else(|| {
            let time = format!("{:.3}", jiff::Timestamp::try_from(now).unwrap_or_default());
            let message = Outgoing::binary(&[]).header(PUBLISHER_HEADER, &self.id_text).header(TIME_HEADER, &time);
            Box::new(Stamp { made_for, message })
        })
    }

    /// Sends all of `events` or none. If any is guaranteed, they are stored when it returns.
    #[inline]
    pub fn send(&self, events: &[Prepared<'_>]) -> Outcome<()> {
        if events.len() > 1 {
            events
                .iter()
                .try_for_each(|event| self.with_message(event, |_, message| self.client.check_size(&message)))?;
        }
        for event in events {
            self.with_message(event, |subject, message| self.client.publish(subject, message))?;
        }
        Ok(if events.iter().any(|event| event.of.is_guaranteed) { self.client.flush(PATIENCE) } else { Ok(()) }?)
    }
}

fn encode(tree: &Value) -> Vec<u8> {
    if let Value::Fields(fields) = tree { binary::encode(fields) } else { Vec::new() }
}

fn send(client: Handle, to: Destination<'_>, events: &[Handle]) -> Outcome<()> {
    let session = session(client)?;
    let prepare = |&event| with_event(event, |event| session.prepare(event, to));
    match events {
        [event] => session.send(&[prepare(event)?]),
        _ => session.send(&events.iter().map(prepare).collect::<Outcome<Vec<_>>>()?),
    }
}

pub fn destination(id: Text<'_>) -> Outcome<Destination<'_>> {
    text(id, Code::InvalidClientId).map(Destination::Client)
}

#[unsafe(no_mangle)]
extern "C" fn awPublishEvent(client: Handle, event: Handle) -> Handle {
    run(|| send(client, Destination::Subscribers, &[event]))
}

#[unsafe(no_mangle)]
extern "C" fn awPublishEvents(client: Handle, count: c_int, events: Array<'_, Handle>) -> Handle {
    run(|| send(client, Destination::Subscribers, required(events.items(natural(count)?))?))
}

#[unsafe(no_mangle)]
extern "C" fn awDeliverEvent(client: Handle, to: Text<'_>, event: Handle) -> Handle {
    run(|| send(client, destination(to)?, &[event]))
}

#[unsafe(no_mangle)]
extern "C" fn awDeliverEvents(client: Handle, to: Text<'_>, count: c_int, events: Array<'_, Handle>) -> Handle {
    run(|| send(client, destination(to)?, required(events.items(natural(count)?))?))
}

#[unsafe(no_mangle)]
extern "C" fn awGetClientLastPublishSequenceNumber(client: Handle, number: Out<'_, i64>) -> Handle {
    run(|| {
        give(number, || {
            session(client).and_then(|session| Ok(session.client.last_sequence(&session.publisher)?.cast_signed()))
        })
    })
}
