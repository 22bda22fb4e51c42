//! Subscribers that outlive their connections.
//!
//! A named subscriber lends its queue to one [`Inbox`] at a time. Each delivery has a number, and
//! stays queued until that number is settled, so whoever attaches next gets what is unsettled.
//! If the queue is *stored*, its events go to a [`Storage`], and come back a window at a time.

mod append;
mod commit;
mod ledger;
mod terms;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

pub(crate) use append::Draft;
pub use append::{Append, Recipient, Storing, Stretch};
pub use commit::{Commit, StorageError};
pub(crate) use ledger::Ledger;
pub use terms::{LANE_NUMBERS, PRIORITY_HEADER, TTL_HEADER, Terms};

use crate::queue::block::{Block, Run, Span};
use crate::queue::subscriber::{State, remember};
use crate::{Batch, DropReason, Inbox, Load, Parcel, Status, Subscriber};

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

    /// Stores events. Later it calls [`Subscriber::stored`] for each recipient, or
    /// [`Append::fail`], and then ends the commit. If it refuses at once, it does neither.
    fn append(&self, append: &Arc<Append>) -> Result<Commit, StorageError>;

    /// The room that is left for new events, after all that have been appended.
    fn free_space(&self) -> FreeSpace;

    /// Events have been refused for want of [`free_space`](Self::free_space), so that should be measured again.
    fn note_short_of_space(&self);

    /// Fetches about `bytes` of a queue's unsettled events, from number `from` on and within its
    /// lane, for [`Subscriber::fetched`].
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
    fn room_for(self, backlog: Load) -> usize {
        let excess = self.bytes.saturating_mul(Self::BACKLOG_FACTOR).saturating_sub(backlog.bytes as u64);
        (excess / (Self::BACKLOG_FACTOR + 1)).try_into().unwrap_or(usize::MAX)
    }
}

/// How many of a run's first events a stored queue has taken.
pub(crate) struct Admitted {
    pub(crate) events: u32,
    /// Whether the rest were left for want of disk, and not for the queue's own limit.
    pub(crate) is_disk_short: bool,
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
    /// it: its events count as queued until they are [released](Subscriber::released).
    Stream,
}

impl StorageHandle {
    fn is_stored(&self) -> bool {
        self.backing == Backing::Stored
    }

    fn note_sent(&self, numbers: Range<u64>, times: u8) {
        if self.is_stored() {
            self.storage.note_sent(self.queue, numbers, times);
        }
    }
}

/// How an [`Inbox`] that sends events ahead of their acknowledgements is paced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The most that may be unacknowledged.
    pub limit: Load,
    /// An event is sent again this long after a later one was acknowledged, or after the last
    /// acknowledgement of any. With `None` it waits for the next attachment.
    pub ack_wait: Option<Duration>,
}

/// What a receiver says of an event that it was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ack {
    /// It has been handled.
    Handled,
    /// It has been handled, and so has all that was sent before it.
    HandledThrough,
    /// It is still being worked on.
    Working,
    /// It should come again.
    Again,
    /// It should never come again. It becomes a dead letter.
    Never,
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
    pub lost: Option<(usize, String)>,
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

/// The pieces of `block` as runs, each with the time when it was stored.
fn runs_of(block: &Arc<Block>, pieces: Vec<Piece>) -> impl Iterator<Item = (Run, Duration)> {
    let mut previous_end = 0;
    pieces.into_iter().map(move |Piece { events, number, tag, since, sent_before }| {
        let repeats = events.start < std::mem::replace(&mut previous_end, events.end);
        (Run { number, ..Run::of(block.clone(), Span { tag, repeats, sent_before, ..Span::of(events) }) }, since)
    })
}

impl Subscriber {
    /// Takes over a named subscriber's queue, with all that is unsettled at its front, and makes
    /// the subscriber active. An earlier inbox ends with [`DropReason::Replaced`].
    pub fn attach(&self, window: Option<Window>) -> Inbox {
        let mut state = self.lock();
        let lease = state.ledger.as_mut().map(|ledger| ledger.lend(window));
        state.wake_all();
        self.switch(state, true);
        Inbox::new(self.clone(), lease)
    }

    /// An inbox for [`await_return`](crate::await_return), if the subscriber is named and inactive.
    pub fn stand_in(&self) -> Option<Inbox> {
        let mut state = self.lock();
        let inactive = state.status == Status::Inactive;
        let lease = state.ledger.as_mut().filter(|_| inactive)?.lend(None);
        state.wake_all();
        Some(Inbox::new(self.clone(), Some(lease)))
    }

    /// Acts on what the receiver says of the delivery with this [`number`](crate::Delivery::number)
    /// and its repeats. Returns whether it was awaiting that.
    pub fn acknowledge(&self, number: u64, ack: Ack) -> bool {
        let mut state = self.lock();
        let Some(settled) = state.ledger.as_mut().and_then(|ledger| ledger.acknowledge(number, ack)) else {
            return false;
        };
        state.wake_reader();
        self.settle_runs(
            state,
            settled,
            (ack == Ack::Never).then_some((DropReason::Refused, "the subscriber rejected it")),
        );
        true
    }

    /// For the storage: the numbers before `end`, in its lane, are on disk. `found` is what that
    /// adds to the queue, if they are from an earlier run of the broker.
    pub fn stored(&self, end: u64, found: Load) {
        let mut state = self.lock();
        state.matched += found.events as u64;
        state.queued += found;
        if let Some(ledger) = &mut state.ledger {
            ledger.note_stored(end);
        }
        state.wake_reader();
    }

    /// For the storage: the answer to a [`fetch`](Storage::fetch) from `from`.
    pub fn fetched(&self, from: u64, Fetched { batch, pieces, next, lost }: Fetched) {
        let block = Block::new(batch, self.hub().budget());
        let runs = runs_of(&block, pieces);
        let mut state = self.lock();
        let status = state.status;
        let Some(ledger) = &mut state.ledger else { return };
        if ledger.end_retry_fetch(from) {
            ledger.add_fetched_retries(runs, from..next);
        } else if !ledger.end_fetch(from, next) {
            return if let Status::Closed(_) = status { ledger.drain_next() } else { state.wake_reader() };
        } else if let Status::Closed(reason) = status {
            let runs = ledger.give_up(runs.map(|(run, _)| run).collect(), reason, "");
            MutexGuard::unlocked(&mut state, || self.hub().offer_dead_letters(&self.options().name, reason, "", &runs));
            if let Some(ledger) = &mut state.ledger {
                ledger.drain_next();
            }
            return;
        } else {
            ledger.add_fetched(runs, &block, self.hub().budget());
        }
        state.wake_reader();
        self.count_damaged(state, lost);
    }

    /// For the storage: the first number in the lane of `number` that the queue has not fetched.
    pub fn first_unfetched(&self, number: u64) -> u64 {
        self.lock().ledger.as_ref().map_or(0, |ledger| ledger.first_unfetched(number))
    }

    /// For the storage: these events, from [`first_unfetched`](Self::first_unfetched) on, have outlived their
    /// time to live. It must not answer a fetch for this queue between finding them and this call.
    pub fn expire(&self, Fetched { batch, pieces, lost, .. }: Fetched) {
        let block = Block::new(batch, self.hub().budget());
        let mut state = self.lock();
        // Closing has counted them already.
        let is_open = !matches!(state.status, Status::Closed(_));
        let Some(ledger) = state.ledger.as_mut().filter(|_| is_open) else { return };
        let expired = runs_of(&block, pieces).filter_map(|(run, _)| ledger.claim_unfetched(run)).collect();
        self.settle_runs(state, expired, Some((DropReason::Expired, "")));
        self.count_damaged(self.lock(), lost);
    }

    /// For the storage: this much has left the stream whose input the subscriber is.
    pub fn released(&self, load: Load) {
        let mut state = self.lock();
        state.remove_queued(load);
        state.delivered += load.events as u64;
    }

    /// How long a named subscriber's oldest unsettled event has waited. It may read the disk, so hold no lock.
    pub fn oldest_age(&self) -> Option<Duration> {
        let handle = self.handle().filter(|_| self.queued().events > 0)?;
        let since = match handle.backing {
            Backing::Memory => self.lock().ledger.as_ref()?.oldest_in_memory(),
            Backing::Stored => handle.storage.oldest(handle.queue),
            Backing::Stream => None,
        };
        Some(handle.storage.now().saturating_sub(since?))
    }

    /// Counts `runs`, which have left the ledger, as delivered or as `dropped`, and tells the storage.
    fn settle_runs(&self, state: MutexGuard<'_, State>, runs: Vec<Run>, dropped: Option<(DropReason, &str)>) {
        let Some(ledger) = &state.ledger else { return };
        if let Some((reason, detail)) = dropped {
            let runs = ledger.give_up(runs, reason, detail);
            self.drop_runs(state, reason, detail, &runs);
        } else {
            ledger.release(&runs);
            self.count_delivered(state, runs.iter().map(Run::load).sum());
        }
    }

    fn count_damaged(&self, mut state: MutexGuard<'_, State>, lost: Option<(usize, String)>) {
        if let Some((events, why)) = lost {
            state.remove_queued(Load { events, bytes: 0 });
            state.count_dropped(DropReason::Damaged, events);
            drop(state);
            self.hub().log_drop(&self.options().name, DropReason::Damaged, &why, events);
        }
    }

    /// Counts `run` as matched by a stored queue, which takes as many of its events as it has room for.
    pub(crate) fn admit(&self, run: &Run, free: FreeSpace) -> Admitted {
        let mut state = self.lock();
        let limits = state.limits;
        let room = Load { events: limits.events.unwrap_or(usize::MAX), bytes: limits.bytes }.less(state.queued);
        let disk_room = free.room_for(state.queued);
        let within_limit = run.count_within(room).max((state.queued.events == 0).into());
        let events = run.count_within(Load { events: within_limit as usize, bytes: disk_room });
        let is_disk_short = events < within_limit;
        state.matched += run.len() as u64;
        state.queued += run.block.load_of(run.span.events.start..run.span.events.start + events);
        let reason = if is_disk_short { DropReason::NotStored } else { DropReason::QueueFull };
        state.count_dropped(reason, run.len() - events as usize);
        Admitted { events, is_disk_short }
    }

    /// As [`poll_take`](Self::poll_take), for the holder of `lease`.
    pub(crate) fn poll_take_leased(
        &self,
        lease: u64,
        context: &mut Context<'_>,
        limit: Load,
        hand: &mut VecDeque<Run>,
    ) -> Poll<Result<(), DropReason>> {
        loop {
            let mut guard = self.lock();
            let state = &mut *guard;
            state.end_of(Some(lease)).map_or(Ok(()), Err)?;
            if !hand.is_empty() {
                return Poll::Ready(Ok(()));
            }
            let fetch_bytes = if state.status == Status::Active { self.hub().budget().allowance() } else { 0 };
            let expired = state.ledger.as_mut().map(|ledger| ledger.take(limit, fetch_bytes, hand)).unwrap_or_default();
            if expired.is_empty() {
                return state.poll_taken(context, !hand.is_empty());
            }
            self.settle_runs(guard, expired, Some((DropReason::Expired, "")));
        }
    }

    /// Settles what `lease` took. Any that have since been put back will be sent again.
    pub(crate) fn settle_leased(&self, runs: &[Run], dropped: Option<(DropReason, &str)>) {
        let mut state = self.lock();
        let mut settled = Vec::new();
        if let Some(ledger) = &mut state.ledger {
            for run in runs {
                ledger.settle(run.numbers(), &mut settled);
            }
        }
        self.settle_runs(state, settled, dropped);
    }

    /// Puts what is unsettled back at the front of the queue, if `lease` still holds it.
    pub(crate) fn put_back(&self, lease: u64, leaving: bool) {
        let mut state = self.lock();
        let status = state.status;
        let Some(ledger) = state.ledger.as_mut().filter(|ledger| ledger.is_lent_to(lease)) else { return };
        ledger.put_back(leaving || status == Status::Inactive);
        if leaving {
            self.switch(state, false);
        }
    }

    /// Runs `change` on the ledger, if `lease` still holds it.
    pub(crate) fn with_ledger<T>(&self, lease: u64, change: impl FnOnce(&mut Ledger) -> T) -> Option<T> {
        let mut state = self.lock();
        let is_open = !matches!(state.status, Status::Closed(_));
        state.ledger.as_deref_mut().filter(|ledger| is_open && ledger.is_lent_to(lease)).map(change)
    }

    pub(crate) fn poll_end_of(&self, lease: Option<u64>, context: &mut Context<'_>) -> Poll<DropReason> {
        let mut state = self.lock();
        if let Some(reason) = state.end_of(lease) {
            return Poll::Ready(reason);
        }
        remember(&mut state.wake_on_close, context);
        Poll::Pending
    }
}

impl State {
    /// Why the inbox with `lease`, or the only one, is to take nothing more.
    pub(crate) fn end_of(&self, lease: Option<u64>) -> Option<DropReason> {
        match (self.status, self.ledger.as_ref().zip(lease)) {
            (Status::Closed(reason), _) => Some(reason),
            (_, Some((ledger, lease))) if !ledger.is_lent_to(lease) => Some(DropReason::Replaced),
            // What is on disk can wait for the next start.
            (Status::Finishing, Some((ledger, _))) if ledger.handle.is_stored() => Some(DropReason::Shutdown),
            _ => None,
        }
    }

    fn wake_reader(&mut self) {
        if let Some(waker) = self.wake_on_events.take() {
            waker.wake();
        }
    }
}
