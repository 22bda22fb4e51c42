//! Fetching events, and acknowledging them.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::task::{Context, Poll, Wake};
use std::time::{Duration, Instant};

use bellwire_client::Message;
use rustix::thread::futex;

use super::clients::{CLIENTS, Session, invalid, session};
use super::error::{Code, Outcome, run};
use super::event::{EVENTS, Event};
use super::{PATIENCE, allocated, give, natural, required, timeout};
use crate::ffi::{self, Out};
use crate::handles::Handle;

/// What a fetch sleeps on. Ringing it takes no lock, so a signal handler may.
pub struct Notify<'a>(pub &'a AtomicU32);

/// The bell's lowest bit. The others count rings.
const INTERRUPTED: u32 = 1;

impl Notify<'_> {
    fn ring(&self) {
        self.0.fetch_add(2, SeqCst);
        let _ = futex::wake(self.0, futex::Flags::PRIVATE, i32::MAX.cast_unsigned());
    }
}

impl Wake for Notify<'static> {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}

/// A guaranteed event that the program has been given.
pub struct Unacknowledged {
    pub number: u64,
    message: Message,
    /// Whether a callback returned 0 for it.
    pub is_refused: bool,
}

impl Session {
    /// Makes an empty `event` that of a message which the program is about to get. A volatile one leaves its queue now.
    #[inline]
    pub fn take(&self, message: &Message, event: &mut Event) {
        event.receive(self, message);
        let Some(number) = message.number() else { return };
        if !self.group.guaranteed || !self.definitions.is_guaranteed(&event.name()) {
            // If that fails, it comes again.
            let _ = self.client.acknowledge(message);
            return;
        }
        event.receipt_number = number;
        let mut unacknowledged = self.unacknowledged.lock();
        if unacknowledged.back().is_none_or(|last| last.number != number) {
            unacknowledged.push_back(Unacknowledged { number, message: message.clone(), is_refused: false });
        }
    }

    /// Zero means all. It returns how many there were.
    fn acknowledge(&self, number: u64, with_earlier: bool) -> Outcome<usize> {
        let mut unacknowledged = self.unacknowledged.lock();
        let places = match unacknowledged.iter().position(|entry| entry.number == number) {
            Some(place) => (if with_earlier { 0 } else { place })..place + 1,
            None if number == 0 => 0..unacknowledged.len(),
            None => {
                return Err(
                    Code::InvalidAcknowledgement.because(format_args!("the event {number} is not awaiting that"))
                );
            }
        };
        unacknowledged.drain(places.clone()).try_for_each(|entry| self.client.acknowledge(&entry.message))?;
        Ok(places.len())
    }

    fn next_message(&self, timeout: Duration) -> Outcome<Message> {
        let mut start = None;
        loop {
            let rings = self.bell.0.fetch_and(!INTERRUPTED, SeqCst);
            if rings & INTERRUPTED != 0 {
                return Err(bellwire_client::Error::Interrupted.into());
            }
            if let Poll::Ready(message) = self.client.poll_receive(&mut Context::from_waker(&self.waker)) {
                return Ok(message?);
            }
            let left = timeout
                .checked_sub(start.get_or_insert_with(Instant::now).elapsed())
                .ok_or(bellwire_client::Error::Timeout)?;
            let _ = futex::wait(self.bell.0, futex::Flags::PRIVATE, rings, left.try_into().ok().as_ref());
        }
    }

    /// Waits for one event, and adds those that have come with it.
    fn fetch(&self, most: usize, through: i64, timeout: Duration) -> Outcome<Vec<Event>> {
        if through != -1 {
            self.acknowledge(natural(through)?, true)?;
        }
        self.client.without_callbacks(|| {
            let first = (most > 0).then(|| self.next_message(timeout)).transpose()?;
            let ready = || match self.client.poll_receive(&mut Context::from_waker(&self.waker)) {
                Poll::Ready(message) => message.ok(),
                Poll::Pending => None,
            };
            Ok(first
                .into_iter()
                .chain(std::iter::from_fn(ready))
                .take(most)
                .map(|message| {
                    let mut event = Event::default();
                    self.take(&message, &mut event);
                    event
                })
                .collect())
        })
    }
}

/// Gives the program an array of the events that `work` returns, or on an error none.
pub fn give_events(
    count: Out<'_, c_int>,
    array: Out<'_, *mut Handle>,
    work: impl FnOnce() -> Outcome<Vec<Event>>,
) -> Outcome<()> {
    let (count, array) = (required(count)?.write(0), required(array)?.write(null_mut()));
    let handles: Vec<_> = work()?.into_iter().map(|event| EVENTS.insert(event)).collect();
    (*array, *count) = (allocated(ffi::block(&handles, &[], |handle, _| handle))?, handles.len() as c_int);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn awGetEvent(client: Handle, milliseconds: c_int, event: Out<'_, Handle>) -> Handle {
    run(|| give(event, || Ok(EVENTS.insert(session(client)?.fetch(1, 0, timeout(milliseconds)?)?.remove(0)))))
}

#[unsafe(no_mangle)]
extern "C" fn awGetEvents(
    client: Handle,
    most: c_int,
    milliseconds: c_int,
    count: Out<'_, c_int>,
    events: Out<'_, *mut Handle>,
) -> Handle {
    awGetEventsWithAck(client, most, 0, milliseconds, count, events)
}

#[unsafe(no_mangle)]
extern "C" fn awGetEventsWithAck(
    client: Handle,
    most: c_int,
    through: i64,
    milliseconds: c_int,
    count: Out<'_, c_int>,
    events: Out<'_, *mut Handle>,
) -> Handle {
    run(|| give_events(count, events, || session(client)?.fetch(natural(most)?, through, timeout(milliseconds)?)))
}

#[unsafe(no_mangle)]
extern "C" fn awInterruptGetEvents(client: Handle) -> Handle {
    let Some(word) = CLIENTS.bell(client) else { return run(|| Err(invalid())) };
    word.fetch_or(INTERRUPTED, SeqCst);
    Notify(word).ring();
    Handle::default()
}

/// It is on disk when this returns.
fn acknowledge(client: Handle, number: i64, with_earlier: bool) -> Outcome<()> {
    let session = session(client)?;
    Ok(if session.acknowledge(natural(number)?, with_earlier)? > 0 { session.client.flush(PATIENCE) } else { Ok(()) }?)
}

#[unsafe(no_mangle)]
extern "C" fn awAcknowledge(client: Handle, number: i64) -> Handle {
    run(|| acknowledge(client, number, false))
}

#[unsafe(no_mangle)]
extern "C" fn awAcknowledgeThrough(client: Handle, number: i64) -> Handle {
    run(|| acknowledge(client, number, true))
}
