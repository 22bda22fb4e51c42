//! What named subscribers need of whoever keeps their events.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Append, Commit, StorageError};
use crate::queue::block::Run;
use crate::{Batch, DropReason, Event, Load, Parcel};

/// Looks after named subscribers: it has the clock, and the disk for stored queues. Its methods
/// are called with locks held, so they must neither block nor call back. [`oldest`](Self::oldest) is the exception.
///
/// A stored queue's delivery numbers rise within each lane, and may have gaps. The copies of one event have
/// consecutive numbers.
pub trait Storage: Send + Sync {
    /// The time since the Unix epoch, for times to live, which run over a restart.
    fn now(&self) -> Duration;

    /// The monotonic clock, for timers.
    fn instant(&self) -> Instant;

    /// Stores events. Later it calls [`Subscriber::stored`](crate::Subscriber::stored) for each recipient, or
    /// [`Append::fail`], and then ends the commit. If it refuses at once, it does neither.
    fn append(&self, append: &Arc<Append>) -> Result<Commit, StorageError>;

    /// The room that is left for new events, after all that have been appended.
    fn free_space(&self) -> FreeSpace;

    /// Events have been refused for want of [`free_space`](Self::free_space), so that should be measured again.
    fn note_short_of_space(&self);

    /// Fetches about `bytes` of a queue's unsettled events, from number `from` on and within its
    /// lane, for [`Subscriber::fetched`](crate::Subscriber::fetched).
    fn fetch(&self, queue: u64, from: u64, bytes: usize);

    /// Notes that these numbers need not be kept.
    fn settle(&self, queue: u64, numbers: Range<u64>);

    /// Settles events that a stored queue has dropped, and keeps them as dead letters in the same commit.
    fn give_up(&self, queue: u64, parcel: Parcel<'_>, reason: DropReason, detail: &str);

    /// Whether it keeps dead letters, so that a closed queue must be fetched to its end and given up.
    fn keeps_dead_letters(&self) -> bool;

    /// Notes that these have now been sent `times` times. If that is 1, the range may also cover numbers that
    /// are not the queue's, or that have been sent more often.
    fn note_sent(&self, queue: u64, numbers: Range<u64>, times: u8);

    /// When a queue's oldest unsettled event was stored, since the Unix epoch. It is called with no lock
    /// held, and may read the disk.
    fn oldest(&self, queue: u64) -> Option<Duration>;

    /// The subscriber has been closed. Its events may still be fetched, to become dead letters.
    fn closed(&self, queue: u64);

    /// Nothing more will be fetched from a closed queue.
    fn discard(&self, queue: u64);
}

/// How much more can be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FreeSpace {
    /// In bytes.
    pub bytes: u64,
    /// What an event that does not fit is refused with.
    pub shortage: StorageError,
}

impl FreeSpace {
    /// A backlog may be this many times the free space. So the longest stops growing first, and leaves room for the rest.
    const BACKLOG_FACTOR: u64 = 9;

    /// How many bytes a backlog of this length may grow by, which come out of the free space.
    pub(super) fn room_for(self, backlog: Load) -> usize {
        let excess = self.bytes.saturating_mul(Self::BACKLOG_FACTOR).saturating_sub(backlog.bytes as u64);
        (excess / (Self::BACKLOG_FACTOR + 1)).try_into().unwrap_or(usize::MAX)
    }
}

/// What makes a subscriber a named one.
#[derive(Clone)]
pub struct StorageHandle {
    /// Who looks after it.
    pub storage: Arc<dyn Storage>,
    /// The storage's id for it.
    pub queue: u64,
    /// Where its events are.
    pub backing: Backing,
}

/// Where the events of a subscriber with a [`StorageHandle`] are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    /// In its queue, in memory.
    Memory,
    /// In the storage, from which its queue fetches them.
    Stored,
    /// In a stream, whose input the subscriber is. It is routed to as a stored queue is, but nobody receives from
    /// it: its events count as queued until they are [released](crate::Subscriber::released).
    Stream,
}

impl StorageHandle {
    pub(crate) fn is_stored(&self) -> bool {
        self.backing == Backing::Stored
    }

    /// Tells the storage that `runs` have been handled, or else why they were `dropped`, and gives them back.
    pub(crate) fn settle(&self, runs: Vec<Run>, dropped: Option<(DropReason, &str)>) -> Vec<Run> {
        if !self.is_stored() || runs.is_empty() {
            return runs;
        }
        let Some((reason, detail)) = dropped else {
            for run in &runs {
                self.storage.settle(self.queue, run.numbers());
            }
            return runs;
        };
        let runs = VecDeque::from(runs);
        self.storage.give_up(self.queue, Parcel(&runs), reason, detail);
        runs.into()
    }
}

/// Stored events on their way back to their queue.
#[derive(Default)]
pub struct Fetched {
    /// The events.
    pub batch: Batch,
    /// Their deliveries, by rising number.
    pub pieces: Vec<Piece>,
    /// The number to go on from.
    pub next: u64,
    /// How many deliveries before that could not be read, and why.
    pub lost: Option<(usize, DropReason, String)>,
}

impl Fetched {
    /// Adds `piece`, which is one delivery of `event`. It joins the last piece if it can.
    #[inline]
    pub fn add(&mut self, piece: Piece, event: &Event<'_>) {
        match self.pieces.last_mut() {
            // The time matters only to events with a time to live, which is a header.
            Some(last)
                if (last.events.end, last.number + last.events.len() as u64) == (piece.events.start, piece.number)
                    && (last.tag, last.sent_before) == (piece.tag, piece.sent_before)
                    && (last.since == piece.since || event.headers.is_empty()) =>
            {
                last.events.end += 1;
            }
            _ => self.pieces.push(piece),
        }
    }
}

/// Consecutive events of a [`Fetched`] batch, with consecutive numbers.
pub struct Piece {
    /// Which events.
    pub events: Range<u32>,
    /// The number of the first.
    pub number: u64,
    /// The subscription that they matched.
    pub tag: u32,
    /// When they were stored.
    pub since: Duration,
    /// How often they have been [sent](Storage::note_sent).
    pub sent_before: u8,
}
