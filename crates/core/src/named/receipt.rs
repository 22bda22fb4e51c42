//! What a publisher learns of an event that a stream wanted.

use std::ops::Range;
use std::sync::Arc;

use crate::Event;

/// What a stream made of one event.
#[derive(Clone, Copy, Debug)]
pub struct Receipt<'a> {
    /// The event.
    pub event: Event<'a>,
    /// The stream's name.
    pub stream: &'a Arc<str>,
    /// Its sequence number there, unless the stream did not take it.
    pub number: Result<u64, Conflict>,
}

/// A stream did not take an event, because its publisher expected another number to be the last on its subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the last sequence number on that subject is {last}, and not the one expected")]
pub struct Conflict {
    /// That number, or 0 if the stream has no event on the subject.
    pub last: u64,
}

/// The receipts of consecutive events of an [`Append`](crate::Append).
pub struct Numbered {
    /// Which events.
    pub events: Range<u32>,
    /// The stream's name.
    pub stream: Arc<str>,
    /// The number of the first, which the others follow on from.
    pub first: Result<u64, Conflict>,
}

impl Numbered {
    /// Whether the event `index`, with this outcome, can join them.
    #[inline]
    pub fn is_followed_by(&self, index: u32, stream: &Arc<str>, outcome: Result<u64, Conflict>) -> bool {
        let next = self.first.map(|first| first + self.events.len() as u64);
        self.events.end == index && Arc::ptr_eq(&self.stream, stream) && next == outcome
    }
}
