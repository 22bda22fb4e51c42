//! Publishing and delivering.

use std::cell::RefCell;
use std::ffi::c_int;

use bellwire_aw::names;
use bellwire_client::Outgoing;
use smallvec::SmallVec;

use super::clients::{Session, session};
use super::envelope::{DESTINATION_HEADER, PUBLISHER_HEADER, TIME_HEADER, header_text};
use super::error::{Code, Outcome, run};
use super::event::{Event, with_event};
use super::subscriptions::delivery_prefix;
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

/// An event that has passed every check.
pub struct Prepared {
    subject: String,
    message: Outgoing<'static>,
    is_guaranteed: bool,
}

/// Adds the time, whose text is made once in each millisecond.
fn stamped(message: Outgoing<'static>) -> Outgoing<'static> {
    thread_local! {
        static LATEST: RefCell<(i64, String)> = RefCell::default();
    }
    let (now, mut message) = (jiff::Timestamp::now(), Some(message));
    let mut stamp = |latest: &mut (i64, String)| {
        if latest.0 != now.as_millisecond() {
            *latest = (now.as_millisecond(), format!("{now:.3}"));
        }
        message.take().unwrap_or_default().header(TIME_HEADER, &latest.1)
    };
    LATEST.try_with(|latest| stamp(&mut latest.borrow_mut())).unwrap_or_else(|_| stamp(&mut Default::default()))
}

impl Session {
    pub fn prepare(&self, event: &mut Event, to: Destination<'_>) -> Outcome<Prepared> {
        event.body()?;
        let (name, (body, _)) = (event.name(), event.decoded());
        let definition = self.definition(&name)?;
        self.permit([&self.group.publish], &name)?;
        let mut message = match definition
            .filter(|&known| event.message.is_some() || event.definition.as_ref() != Some(known))
        {
            Some(known) => Outgoing::typed(&known.fields.fit(body).map_err(|error| Code::InvalidEvent.because(error))?),
            None => Outgoing::typed(body),
        };
        message = stamped(message.header(PUBLISHER_HEADER, &self.id_text));
        let subject = match to {
            Destination::Subscribers => names::subject(names::SUBJECT_PREFIX, &name),
            Destination::Client(id) if names::is_client(id) => {
                message = message.header(DESTINATION_HEADER, &header_text(id.as_bytes()));
                names::subject(&delivery_prefix(id), &name)
            }
            Destination::Client(id) => {
                return Err(Code::InvalidClientId.because(format_args!("{id:?} is no client's id")));
            }
            Destination::Subject(subject) => subject.into(),
        };
        if let Some(known) = definition.filter(|known| !known.time_to_live.is_zero()) {
            message = message.time_to_live(known.time_to_live);
        }
        if event.publish_number > 0 {
            message = message.sequence(&self.publisher, event.publish_number);
        }
        let is_guaranteed = self.definitions.is_guaranteed(&name);
        Ok(Prepared { subject, message: event.envelope().write(message), is_guaranteed })
    }

    /// Sends all of `events` or none. If any is guaranteed, they are stored when it returns.
    pub fn send(&self, events: impl Iterator<Item = Outcome<Prepared>>) -> Outcome<()> {
        let events = events.collect::<Outcome<SmallVec<[_; 1]>>>()?;
        if events.len() > 1 {
            events.iter().try_for_each(|event| self.client.check_size(&event.message))?;
        }
        let waits = events.iter().any(|event| event.is_guaranteed);
        events.into_iter().try_for_each(|event| self.client.publish(&event.subject, event.message))?;
        Ok(if waits { self.client.flush(PATIENCE) } else { Ok(()) }?)
    }
}

fn send(client: Handle, to: Destination<'_>, events: &[Handle]) -> Outcome<()> {
    let session = session(client)?;
    session.send(events.iter().map(|&event| with_event(event, |event| session.prepare(event, to))))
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
