//! The events that wait in a queue with priorities or expiry: numbered, timed, and in one lane for each priority.
//!
//! A stored queue's lanes hold only what it has read ahead, and fetch the rest as it is needed.

use std::borrow::{Borrow, BorrowMut};
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::block::Run;
use super::{eviction, shrink_if_empty};
use crate::named::{Attempts, by_lane, priority_of};
use crate::{Budget, LANE_NUMBERS, Load, StorageHandle, Terms};

/// How much is fetched at once. The next fetch starts when half as much is left.
pub(crate) const FETCH_BYTES: usize = 512 << 10;
/// A fetch may take this fraction of what the memory budget allows one holder.
const FETCH_SHARE: usize = 2048;
/// The least that is fetched in order to drop the oldest. What is left over stays in memory for the next time.
const EVICTION_FETCH_BYTES_MIN: usize = 16 << 10;

pub(crate) struct Lanes {
    /// Highest priority first.
    lanes: Vec<Lane>,
    kind: Kind,
}

pub(crate) enum Kind {
    /// It has expiry if it has a clock.
    Unnamed { has_priorities: bool, clock: Option<fn() -> Duration> },
    /// It has priorities and expiry, on the storage's clock.
    Named(StorageHandle),
}

struct Lane {
    index: u8,
    /// By rising number.
    waiting: VecDeque<Entry>,
    waiting_bytes: usize,
    /// The numbers that are stored and not fetched. Not all of them need be this queue's.
    unfetched: Range<u64>,
    is_fetching: bool,
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) run: Run,
    /// When it was queued.
    pub(crate) since: Duration,
    /// How many of the numbers just before its first are known not to be in the queue.
    pub(crate) gap: u32,
    pub(crate) attempts: Attempts,
}

/// What is left of the room for one parcel.
pub(crate) struct Room {
    left: Load,
    /// Whether it takes one event of any size.
    may_start: bool,
    has_started: bool,
}

/// What one round of taking has found out.
#[derive(Default)]
pub(crate) struct Expiry {
    /// The clock is read once, and only for events with headers.
    now: Option<Duration>,
    pub(crate) expired: Vec<Run>,
}

impl Room {
    pub(crate) fn new(left: Load, may_start: bool) -> Self {
        Self { left, may_start, has_started: false }
    }

    /// Whether `run` begins with a copy of the last event that was taken, from which it must not be parted.
    pub(crate) fn is_continued_by(&self, run: &Run) -> bool {
        self.has_started && run.span.repeats
    }

    pub(crate) fn count(&self, run: &Run) -> u32 {
        run.count_within(self.left).max((self.may_start || self.is_continued_by(run)).into())
    }

    pub(crate) fn fill_with(&mut self, run: &mut Run) {
        run.span.repeats &= self.has_started;
        *self = Self { left: self.left.less(run.load()), may_start: false, has_started: true };
    }
}

impl Entry {
    pub(crate) fn new(run: Run, since: Duration) -> Self {
        Self { run, since, gap: 0, attempts: Attempts::default() }
    }

    /// The part with these numbers, which it must have.
    pub(crate) fn part(&self, numbers: &Range<u64>) -> Self {
        let mut rest = self.clone();
        if numbers.start > rest.run.number {
            rest.split_to((numbers.start - rest.run.number) as u32);
        }
        rest.split_to((numbers.end - numbers.start) as u32)
    }

    pub(crate) fn split_to(&mut self, count: u32) -> Self {
        Self { run: self.run.split_to(count), gap: std::mem::take(&mut self.gap), ..*self }
    }

    /// Removes the first `count` events of `entries`, which are all in the first entry.
    pub(crate) fn pop(entries: &mut VecDeque<Self>, count: u32) -> Option<Self> {
        match entries.front_mut().filter(|_| count > 0)? {
            first if first.run.len() > count as usize => Some(first.split_to(count)),
            _ => entries.pop_front(),
        }
    }

    /// How many of its first `most` events are alike in that they `have_expired`, or have not.
    fn count_leading(&self, most: u32, have_expired: bool, now: Duration) -> u32 {
        let has_expired = |&index: &u32| {
            let terms = Terms::of(&self.run.block.get(index)).unwrap_or_default();
            terms.time_to_live.is_some_and(|time_to_live| now.saturating_sub(self.since) > time_to_live)
        };
        let events = self.run.span.events.clone().take(most as usize);
        events.take_while(|index| has_expired(index) == have_expired).count() as u32
    }
}

impl Borrow<Run> for Entry {
    fn borrow(&self) -> &Run {
        &self.run
    }
}

impl BorrowMut<Run> for Entry {
    fn borrow_mut(&mut self) -> &mut Run {
        &mut self.run
    }
}

impl Kind {
    fn now(&self) -> Option<Duration> {
        match self {
            Self::Unnamed { clock, .. } => clock.map(|clock| clock()),
            Self::Named(handle) => Some(handle.storage.now()),
        }
    }
}

impl Lane {
    fn is_exhausted(&self) -> bool {
        self.waiting.is_empty() && self.unfetched.is_empty()
    }

    fn pop(&mut self, count: u32) -> Option<Entry> {
        let entry = Entry::pop(&mut self.waiting, count)?;
        self.waiting_bytes -= entry.run.load().bytes;
        shrink_if_empty(&mut self.waiting);
        Some(entry)
    }

    /// The time now, if the first events may have a time to live.
    fn time_for_first(&self, kind: &Kind, expiry: &mut Expiry) -> Option<Duration> {
        self.waiting.front().filter(|first| first.run.block.has_headers())?;
        expiry.now = expiry.now.or_else(|| kind.now());
        expiry.now
    }

    /// Removes the expired events at its front.
    fn expire(&mut self, kind: &Kind, expiry: &mut Expiry) {
        while let Some(now) = self.time_for_first(kind, expiry)
            && let Some(stale) = self.pop(self.waiting[0].count_leading(u32::MAX, true, now))
        {
            expiry.expired.push(stale.run);
        }
    }

    /// Discards the read-ahead, and reads again from `number` or from the first that is discarded.
    fn rewind(&mut self, number: u64) {
        let first = std::mem::take(&mut self.waiting).front().map_or(number, |first| first.run.number.min(number));
        (self.unfetched.start, self.waiting_bytes) = (first.min(self.unfetched.start), 0);
    }

    fn fetch(&mut self, kind: &Kind, bytes: usize) {
        if let Kind::Named(handle) = kind
            && !self.unfetched.is_empty()
            && !std::mem::replace(&mut self.is_fetching, true)
        {
            handle.storage.fetch(handle.queue, self.unfetched.start, bytes);
        }
    }
}

fn fetch_bytes(allowance: usize) -> usize {
    FETCH_BYTES.min(allowance / FETCH_SHARE)
}

impl Lanes {
    pub(crate) fn new(kind: Kind) -> Self {
        Self { lanes: Vec::new(), kind }
    }

    fn lane_with(&mut self, number: u64) -> &mut Lane {
        let index = (number / LANE_NUMBERS) as u8;
        let place = self.lanes.partition_point(|lane| priority_of(lane.index) > priority_of(index));
        if self.lanes.get(place).is_none_or(|lane| lane.index != index) {
            let first = u64::from(index) * LANE_NUMBERS + 1;
            let (waiting, unfetched) = (VecDeque::new(), first..first);
            self.lanes.insert(place, Lane { index, waiting, waiting_bytes: 0, unfetched, is_fetching: false });
        }
        &mut self.lanes[place]
    }

    /// Numbers events and queues them, in memory.
    pub(super) fn push(&mut self, mut run: Run) {
        let now = self.kind.now().unwrap_or_default();
        if let Kind::Unnamed { has_priorities: false, .. } = self.kind {
            return self.push_to(0, run, now);
        }
        let block = run.block.clone();
        for (index, events) in by_lane(&block, run.span.events.clone()) {
            self.push_to(index, run.split_to(events.len() as u32), now);
        }
    }

    fn push_to(&mut self, index: u8, run: Run, now: Duration) {
        let lane = self.lane_with(u64::from(index) * LANE_NUMBERS);
        let (number, end) = (lane.unfetched.end, lane.unfetched.end + run.len() as u64);
        lane.unfetched = end..end;
        self.insert(Entry::new(Run { number, ..run }, now));
    }

    /// Puts events that have their numbers in their place.
    pub(crate) fn insert(&mut self, entry: Entry) {
        let lane = self.lane_with(entry.run.number);
        lane.waiting_bytes += entry.run.load().bytes;
        let place = lane.waiting.partition_point(|other| other.run.number < entry.run.number);
        lane.waiting.insert(place, entry);
    }

    /// Removes the next events by priority, as many as `count` allows of the entry that they are in. It gives none
    /// while the next are not in memory. Expired ones that are ahead of them go to `expiry`.
    pub(crate) fn pop(&mut self, expiry: &mut Expiry, count: impl FnOnce(&Entry) -> u32) -> Option<Entry> {
        for lane in &mut self.lanes {
            lane.expire(&self.kind, expiry);
            if lane.is_exhausted() {
                continue;
            }
            let first = lane.waiting.front()?;
            let mut count = count(first);
            if let Some(now) = lane.time_for_first(&self.kind, expiry) {
                count = first.count_leading(count, false, now);
            }
            return lane.pop(count);
        }
        None
    }

    /// As [`Queue::take`](super::Queue::take).
    pub(super) fn take(&mut self, limit: Load, hand: &mut VecDeque<Run>) -> Vec<Run> {
        let (mut room, mut expiry) = (Room::new(limit, true), Expiry::default());
        while let Some(Entry { mut run, .. }) = self.pop(&mut expiry, |next| room.count(&next.run)) {
            room.fill_with(&mut run);
            hand.push_back(run);
        }
        expiry.expired
    }

    pub(super) fn expire(&mut self) -> Vec<Run> {
        let mut expiry = Expiry::default();
        for lane in &mut self.lanes {
            lane.expire(&self.kind, &mut expiry);
        }
        expiry.expired
    }

    /// The first entry of each lane that has any in memory.
    pub(crate) fn fronts(&self) -> impl Iterator<Item = &Entry> {
        self.lanes.iter().filter_map(|lane| lane.waiting.front())
    }

    /// How many events are in memory, counted no further than about `most`.
    pub(crate) fn count_up_to(&self, most: usize) -> usize {
        let mut count = 0;
        for entry in self.lanes.iter().flat_map(|lane| &lane.waiting) {
            count += entry.run.len();
            if count >= most {
                break;
            }
        }
        count
    }

    pub(super) fn is_searchable(&self, rule: u16) -> bool {
        self.lanes.iter().all(|lane| eviction::is_searchable(&lane.waiting, rule))
    }

    /// As [`eviction::evict_run`], in the lane whose events have waited longest. Of equals, the lowest priority goes.
    pub(super) fn evict(
        &mut self,
        rule: u16,
        excess: Load,
        event_bytes: usize,
        budget: &Budget,
        evicted: &mut Vec<Run>,
    ) -> u32 {
        if let Some(unread) = self.lanes.iter_mut().find(|lane| lane.waiting.is_empty() && !lane.is_exhausted()) {
            let wanted = excess.events.saturating_mul(event_bytes).max(excess.bytes).max(EVICTION_FETCH_BYTES_MIN);
            unread.fetch(&self.kind, wanted.min(fetch_bytes(budget.allowance())));
            return 0;
        }
        let is_only_lane = self.lanes.iter().filter(|lane| !lane.is_exhausted()).count() == 1;
        let since = |lane: &Lane| Some(lane.waiting[eviction::oldest_under(&lane.waiting, rule)?].since);
        let candidates = self.lanes.iter_mut().rev().filter_map(|lane| Some((since(lane)?, lane)));
        let Some((_, lane)) = candidates.min_by_key(|&(since, _)| since) else { return 0 };
        let (before, keeps_last) = (evicted.len(), is_only_lane && lane.unfetched.is_empty());
        let untold = eviction::evict_run(&mut lane.waiting, rule, excess, keeps_last, evicted);
        lane.waiting_bytes -= evicted[before..].iter().map(|run| run.load().bytes).sum::<usize>();
        untold
    }

    pub(super) fn clear(&mut self) -> Vec<Run> {
        let mut runs = Vec::new();
        for lane in &mut self.lanes {
            runs.extend(std::mem::take(&mut lane.waiting).into_iter().map(|entry| entry.run));
            lane.waiting_bytes = 0;
        }
        runs
    }

    pub(super) fn ring_bytes(&self) -> usize {
        self.lanes.iter().map(|lane| lane.waiting.capacity()).sum::<usize>() * size_of::<Entry>()
    }
}

/// Reading a stored queue.
impl Lanes {
    pub(crate) fn note_stored(&mut self, end: u64) {
        let lane = self.lane_with(end);
        lane.unfetched.end = lane.unfetched.end.max(end);
    }

    pub(crate) fn first_unfetched(&self, number: u64) -> u64 {
        let index = number / LANE_NUMBERS;
        let lane = self.lanes.iter().find(|lane| u64::from(lane.index) == index);
        lane.map_or(index * LANE_NUMBERS + 1, |lane| lane.unfetched.start)
    }

    /// Moves each lane's reading on to the number that `next_wanted` gives for where it is.
    pub(crate) fn skip_unfetched(&mut self, next_wanted: impl Fn(u64) -> u64) {
        for lane in self.lanes.iter_mut().filter(|lane| !lane.is_fetching) {
            lane.unfetched.start = next_wanted(lane.unfetched.start);
        }
    }

    /// Fetches more of the lane that is next, if it is running low. `allowance` is the memory that may be used for
    /// that, and with too little it fetches only for a taker that `is_idle`.
    pub(crate) fn read_ahead(&mut self, allowance: usize, is_idle: bool) {
        let bytes = fetch_bytes(allowance);
        if let Some(lane) = self.lanes.iter_mut().find(|lane| !lane.is_exhausted())
            && (lane.waiting_bytes < bytes / 2 || lane.waiting.is_empty() && is_idle)
        {
            lane.fetch(&self.kind, bytes);
        }
    }

    /// Returns whether the fetch is still the one that is wanted.
    pub(crate) fn end_fetch(&mut self, from: u64, next: u64) -> bool {
        let lane = self.lane_with(from);
        lane.is_fetching = false;
        let is_wanted = lane.unfetched.start == from;
        if is_wanted {
            lane.unfetched.start = next;
        }
        is_wanted
    }

    /// Reads the lane of `number` again from there. Nothing that has been taken from it may be unsettled.
    pub(crate) fn rewind(&mut self, number: u64) {
        self.lane_with(number).rewind(number);
    }

    /// Frees the memory of all that has been fetched. Nothing that has been taken may be unsettled.
    pub(crate) fn discard_read_ahead(&mut self) {
        for lane in &mut self.lanes {
            lane.rewind(u64::MAX);
        }
    }

    /// Gives up reading what is stored.
    pub(crate) fn forget_unfetched(&mut self) {
        self.lanes.clear();
    }

    /// Fetches the next part of a closed queue, or at its end lets the storage forget it.
    pub(crate) fn drain_next(&mut self) {
        match (self.lanes.iter_mut().find(|lane| !lane.unfetched.is_empty()), &self.kind) {
            (Some(lane), kind) => lane.fetch(kind, FETCH_BYTES),
            (None, Kind::Named(handle)) => handle.storage.discard(handle.queue),
            (None, Kind::Unnamed { .. }) => {}
        }
    }
}
