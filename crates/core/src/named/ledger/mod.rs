//! A named subscriber's queue: what waits in each lane, and what is out and unsettled.

mod retries;
mod set_aside;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::append::by_lane;
use super::terms::priority_of;
use super::{Ack, LANE_NUMBERS, StorageHandle, Terms, Window};
use crate::queue::block::{Block, Run};
use crate::{Budget, DropReason, Load, Parcel};
use retries::Retries;

/// How much is fetched at once. The next fetch starts when half as much is left.
const FETCH_BYTES: usize = 512 << 10;
/// A fetch may take this fraction of what the memory budget allows one holder.
const FETCH_SHARE: usize = 2048;
/// An event is set aside once it has failed this often: it was asked for again, or a later one was handled before it.
const FAILURES_TO_SET_ASIDE: u8 = 10;
/// How long an event that was asked for again waits, so that a failing receiver does not spin.
const AGAIN_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Ledger {
    pub(super) handle: StorageHandle,
    /// Highest priority first.
    lanes: Vec<Lane>,
    /// In the order sent.
    out: VecDeque<Entry>,
    out_load: Load,
    lease: u64,
    window: Option<Window>,
    /// When something was last settled, or else first sent.
    last_progress: Instant,
    /// No entry of `out` is due before this.
    next_due: Option<Instant>,
    /// True if the read-ahead was discarded after the last acknowledgement.
    shed: bool,
    /// Counts the entries that have been sent for the first time in their lease.
    first_sends: u64,
    /// That count when this lease began.
    first_sends_before_lease: u64,
    /// Made when the first event is set aside.
    retries: Option<Box<Retries>>,
}

struct Lane {
    index: u8,
    /// By rising number.
    waiting: VecDeque<Entry>,
    waiting_bytes: usize,
    /// The numbers that are on disk and not fetched.
    unfetched: Range<u64>,
    fetching: bool,
    /// The numbers before this have been sent.
    sent_to: u64,
}

#[derive(Clone)]
struct Entry {
    run: Run,
    /// When it was queued.
    since: Duration,
    /// When to send it again.
    due: Option<Instant>,
    /// Its place in the order in which the receiver first got its events.
    first_send: u64,
    /// Whether a later event has been handled since it was last sent.
    is_passed_over: bool,
    /// Whether the receiver has asked for it again since then.
    is_refused: bool,
    /// How often either was so before.
    failures: u8,
    /// How often it has been set aside.
    retries: u8,
}

impl Entry {
    fn new(run: Run, since: Duration) -> Self {
        Self { run, since, due: None, first_send: 0, is_passed_over: false, is_refused: false, failures: 0, retries: 0 }
    }

    /// The part with these numbers, which it must have.
    fn part(&self, numbers: &Range<u64>) -> Self {
        let mut rest = self.clone();
        if numbers.start > rest.run.number {
            rest.split_to((numbers.start - rest.run.number) as u32);
        }
        rest.split_to((numbers.end - numbers.start) as u32)
    }

    fn split_to(&mut self, count: u32) -> Self {
        Self { run: self.run.split_to(count), ..*self }
    }

    fn has_expired(&self, index: u32, now: Duration) -> bool {
        let terms = Terms::of(&self.run.block.get(index)).unwrap_or_default();
        terms.time_to_live.is_some_and(|time_to_live| now.saturating_sub(self.since) > time_to_live)
    }
}

impl Lane {
    fn push(&mut self, entry: Entry) {
        self.waiting_bytes += entry.run.load().bytes;
        let place = self.waiting.partition_point(|other| other.run.number < entry.run.number);
        self.waiting.insert(place, entry);
    }

    /// Removes the first `count` events, which are all in the first entry.
    fn pop(&mut self, count: u32) -> Option<Entry> {
        let entry = match self.waiting.front_mut()? {
            first if first.run.len() > count as usize => first.split_to(count),
            _ => self.waiting.pop_front()?,
        };
        self.waiting_bytes -= entry.run.load().bytes;
        Some(entry)
    }

    /// Discards the read-ahead of a stored queue, and reads again from `number` or from the first that is discarded.
    fn rewind(&mut self, number: u64) {
        let first = std::mem::take(&mut self.waiting).front().map_or(number, |first| first.run.number.min(number));
        (self.unfetched.start, self.waiting_bytes) = (first.min(self.unfetched.start), 0);
    }

    fn fetch(&mut self, handle: &StorageHandle, bytes: usize) {
        if !self.unfetched.is_empty() && !std::mem::replace(&mut self.fetching, true) {
            handle.storage.fetch(handle.queue, self.unfetched.start, bytes);
        }
    }
}

impl Ledger {
    pub(crate) fn new(handle: StorageHandle) -> Self {
        Self {
            last_progress: handle.storage.instant(),
            handle,
            lanes: Vec::new(),
            out: VecDeque::new(),
            out_load: Load::default(),
            lease: 0,
            window: None,
            next_due: None,
            shed: false,
            first_sends: 0,
            first_sends_before_lease: 0,
            retries: None,
        }
    }

    fn lane(&mut self, index: u8) -> &mut Lane {
        let place = self.lanes.partition_point(|lane| priority_of(lane.index) > priority_of(index));
        if self.lanes.get(place).is_none_or(|lane| lane.index != index) {
            let first = u64::from(index) * LANE_NUMBERS + 1;
            let (waiting, unfetched) = (VecDeque::new(), first..first);
            self.lanes.insert(place, Lane { index, waiting, waiting_bytes: 0, unfetched, fetching: false, sent_to: 0 });
        }
        &mut self.lanes[place]
    }

    fn lane_with(&mut self, number: u64) -> &mut Lane {
        self.lane((number / LANE_NUMBERS) as u8)
    }

    /// Queues events in memory.
    pub(crate) fn push(&mut self, mut run: Run) {
        let (now, block) = (self.handle.storage.now(), run.block.clone());
        for (index, events) in by_lane(&block, run.span.events.clone()) {
            let lane = self.lane(index);
            let number = lane.unfetched.end;
            lane.unfetched = number + events.len() as u64..number + events.len() as u64;
            lane.push(Entry::new(Run { number, ..run.split_to(events.len() as u32) }, now));
        }
    }

    pub(super) fn note_stored(&mut self, end: u64) {
        let lane = self.lane_with(end);
        lane.unfetched.end = lane.unfetched.end.max(end);
    }

    pub(super) fn first_unfetched(&self, number: u64) -> u64 {
        let index = number / LANE_NUMBERS;
        let lane = self.lanes.iter().find(|lane| u64::from(lane.index) == index);
        lane.map_or(index * LANE_NUMBERS + 1, |lane| lane.unfetched.start)
    }

    /// The part of `run` that has not been fetched, which the caller is about to give up.
    pub(super) fn claim_unfetched(&mut self, mut run: Run) -> Option<Run> {
        let fetched = self.first_unfetched(run.number).saturating_sub(run.number);
        if fetched >= run.len() as u64 {
            return None;
        }
        if fetched > 0 {
            run.split_to(fetched as u32);
        }
        if let Some(retries) = &mut self.retries {
            retries.schedule.remove(run.numbers());
        }
        Some(run)
    }

    /// When the oldest event that is in memory was queued.
    pub(super) fn oldest_in_memory(&self) -> Option<Duration> {
        let waiting = self.lanes.iter().filter_map(|lane| lane.waiting.front());
        let set_aside = self.retries.iter().flat_map(|retries| retries.in_memory.values());
        waiting.chain(&self.out).chain(set_aside).map(|entry| entry.since).min()
    }

    /// Returns whether the fetch is still the one that is wanted.
    pub(super) fn end_fetch(&mut self, from: u64, next: u64) -> bool {
        let lane = self.lane_with(from);
        lane.fetching = false;
        let wanted = lane.unfetched.start == from;
        if wanted {
            lane.unfetched.start = next;
        }
        wanted
    }

    pub(super) fn add_fetched(&mut self, runs: impl Iterator<Item = (Run, Duration)>, block: &Block, budget: &Budget) {
        for (run, since) in runs {
            let entry = Entry::new(run, since);
            match self.retries.as_ref().map(|retries| retries.schedule.gaps(&entry.run.numbers())) {
                Some(wanted) => {
                    for numbers in &wanted {
                        self.lane_with(numbers.start).push(entry.part(numbers));
                    }
                }
                None => self.lane_with(entry.run.number).push(entry),
            }
        }
        if block.load().bytes > FETCH_BYTES / 16 {
            // Stragglers must not each pin what they were fetched with.
            let stragglers = self.out.iter_mut().take_while(|entry| entry.is_passed_over);
            for entry in stragglers {
                entry.run.compact(budget);
            }
        }
    }

    /// Starts a new lease, and returns it.
    pub(super) fn lend(&mut self, window: Option<Window>) -> u64 {
        self.restore_unscheduled();
        self.first_sends_before_lease = self.first_sends;
        (self.lease, self.window, self.shed) = (self.lease + 1, window, false);
        self.lease
    }

    pub(super) fn is_lent_to(&self, lease: u64) -> bool {
        self.lease == lease
    }

    /// Moves events into `hand`, unless the first have expired: those are returned instead.
    /// `allowance` is the memory that may be used to fetch more.
    pub(super) fn take(&mut self, limit: Load, allowance: usize, hand: &mut VecDeque<Run>) -> Vec<Run> {
        let fetch_bytes = FETCH_BYTES.min(allowance / FETCH_SHARE);
        let free = self.window.map_or(limit, |window| window.limit.less(self.out_load));
        let mut room = Load { events: limit.events.min(free.events), bytes: limit.bytes.min(free.bytes) };
        let (mut may_start, mut expired) = (free.events > 0 && free.bytes > 0 || self.window.is_none(), Vec::new());
        if self.out.is_empty() && self.window.is_some() {
            self.last_progress = self.handle.storage.instant();
        }
        let mut clock = None;
        for lane in &mut self.lanes {
            let mut first_sent: Option<Range<u64>> = None;
            while let Some(first) = lane.waiting.front() {
                let (events, number) = (first.run.span.events.clone(), first.run.number);
                let follows = !hand.is_empty() && first.run.span.repeats;
                let mut count = first.run.count_within(room).max((may_start || follows).into());
                // A callback's answer is for its whole parcel, so an event that may fail it again goes alone.
                if self.window.is_none() && (first.retries > 0 || self.out.back().is_some_and(|last| last.retries > 0))
                {
                    count = count.min((hand.is_empty() || follows).into());
                }
                if first.run.block.has_headers() {
                    let now = *clock.get_or_insert_with(|| self.handle.storage.now());
                    let stale = events.clone().take_while(|&index| first.has_expired(index, now)).count();
                    if stale > 0 && hand.is_empty() {
                        expired.extend(lane.pop(stale as u32).map(|entry| entry.run));
                        continue;
                    }
                    let fresh = events.take(count as usize).take_while(|&index| !first.has_expired(index, now));
                    count = fresh.count() as u32;
                }
                if count == 0 || !expired.is_empty() {
                    break;
                }
                let was_sent = number < lane.sent_to;
                let count =
                    if was_sent { count.min((lane.sent_to - number).try_into().unwrap_or(count)) } else { count };
                let Some(mut entry) = lane.pop(count) else { break };
                entry.run.span.sent_before = entry.run.span.sent_before.max(was_sent.into());
                entry.run.span.repeats &= follows;
                if entry.first_send <= self.first_sends_before_lease {
                    self.first_sends += 1;
                    entry.first_send = self.first_sends;
                }
                if let Some(retries) = &mut self.retries {
                    retries.had_last_turn = entry.retries > 0;
                }
                let numbers = entry.run.numbers();
                lane.sent_to = lane.sent_to.max(numbers.end);
                match entry.run.span.sent_before {
                    0 => first_sent.get_or_insert(numbers.clone()).end = numbers.end,
                    before => self.handle.note_sent(numbers, before.saturating_add(1)),
                }
                (room, may_start) = (room.less(entry.run.load()), false);
                self.out_load += entry.run.load();
                hand.push_back(entry.run.clone());
                self.out.push_back(entry);
            }
            if let Some(numbers) = first_sent {
                self.handle.note_sent(numbers, 1);
            }
            if let Some(retries) = self.retries.as_ref().filter(|_| !lane.fetching) {
                lane.unfetched.start = retries.schedule.skip(lane.unfetched.start);
            }
            if lane.waiting_bytes < fetch_bytes / 2 || lane.waiting.is_empty() && hand.is_empty() {
                lane.fetch(&self.handle, fetch_bytes);
            }
            if !lane.waiting.is_empty() || !lane.unfetched.is_empty() {
                break;
            }
        }
        expired
    }

    /// Tells the storage that `runs` have been handled.
    pub(super) fn release(&self, runs: &[Run]) {
        if self.handle.is_stored() {
            for run in runs {
                self.handle.storage.settle(self.handle.queue, run.numbers());
            }
        }
    }

    /// Tells the storage that `runs` have been dropped, and gives them back.
    pub(super) fn give_up(&self, runs: Vec<Run>, reason: DropReason, detail: &str) -> Vec<Run> {
        let runs = VecDeque::from(runs);
        if self.handle.is_stored() && !runs.is_empty() {
            self.handle.storage.give_up(self.handle.queue, Parcel(&runs), reason, detail);
        }
        runs.into()
    }

    /// Splits entries so that one holds the first of `numbers` and nothing but those, and returns its place.
    fn isolate(&mut self, numbers: &Range<u64>) -> Option<usize> {
        let mut place = self.out.iter().position(|entry| entry.run.numbers().contains(&numbers.start))?;
        if let before @ 1.. = numbers.start - self.out[place].run.number {
            let front = self.out[place].split_to(before as u32);
            self.out.insert(place, front);
            place += 1;
        }
        if self.out[place].run.numbers().end > numbers.end {
            let front = self.out[place].split_to((numbers.end - numbers.start) as u32);
            self.out.insert(place, front);
        }
        Some(place)
    }

    fn remove(&mut self, place: usize, settled: &mut Vec<Run>) {
        let Some(Entry { run, .. }) = self.out.remove(place) else { return };
        self.out_load -= run.load();
        self.shed = false;
        settled.push(run);
    }

    pub(super) fn settle(&mut self, mut numbers: Range<u64>, settled: &mut Vec<Run>) {
        while !numbers.is_empty()
            && let Some(place) = self.isolate(&numbers)
        {
            numbers.start = self.out[place].run.numbers().end;
            self.remove(place, settled);
        }
    }

    /// Returns what that settles, unless `number` is not out.
    pub(super) fn acknowledge(&mut self, number: u64, ack: Ack) -> Option<Vec<Run>> {
        let first = self.isolate(&(number..number.checked_add(1)?))?;
        let mut end = first + 1;
        while let Some(copy) = self.out.get(end).filter(|next| next.run.span.repeats).map(|next| next.run.number) {
            end = self.isolate(&(copy..copy + 1))? + 1;
        }
        let now = self.handle.storage.instant();
        let in_a_while = self.window.and_then(|window| now.checked_add(window.ack_wait?));
        self.last_progress = now;
        let mut settled = Vec::new();
        match ack {
            Ack::Handled | Ack::Never => {
                for entry in self.out.range_mut(..first).rev().take_while(|entry| !entry.is_passed_over) {
                    (entry.is_passed_over, entry.due) = (true, entry.due.or(in_a_while));
                }
                self.note_due(in_a_while.filter(|_| first > 0));
                for _ in first..end {
                    self.remove(first, &mut settled);
                }
            }
            Ack::HandledThrough => {
                // After a resend, `out` may have an event ahead of this one that the receiver first got after it.
                let order = |entry: &Entry| (entry.first_send, entry.run.number);
                let (last, mut place) = (order(&self.out[end - 1]), 0);
                for _ in 0..end {
                    if order(&self.out[place]) <= last { self.remove(place, &mut settled) } else { place += 1 }
                }
            }
            Ack::Working => {
                for entry in self.out.range_mut(first..end) {
                    entry.due = in_a_while;
                }
                self.note_due(in_a_while);
            }
            Ack::Again => {
                // One that has been set aside before has its own pause, and need not keep its place in the window.
                let due = Some(if self.out[first].retries > 0 { now } else { now + AGAIN_AFTER });
                for entry in self.out.range_mut(first..end) {
                    (entry.due, entry.is_refused) = (due, true);
                }
                self.note_due(due);
            }
        }
        Some(settled)
    }

    fn note_due(&mut self, due: Option<Instant>) {
        self.next_due = self.next_due.into_iter().chain(due).min();
    }

    /// Queues again what is overdue, or sets it aside. Returns when this must next be called.
    pub(crate) fn resend_overdue(&mut self, now: Instant) -> Option<Instant> {
        let all_due = self.window.and_then(|window| self.last_progress.checked_add(window.ack_wait?));
        if self.next_due.into_iter().chain(all_due).any(|due| due <= now) {
            for mut entry in std::mem::take(&mut self.out) {
                if entry.due.into_iter().chain(all_due).all(|due| now < due) {
                    self.out.push_back(entry);
                    continue;
                }
                let has_failed = entry.is_passed_over || entry.is_refused;
                entry.failures = entry.failures.saturating_add(has_failed.into());
                if has_failed && (entry.retries > 0 || entry.failures >= FAILURES_TO_SET_ASIDE) {
                    self.set_entry_aside(entry, Some(now));
                } else {
                    self.requeue(entry);
                }
            }
            self.next_due = self.out.iter().filter_map(|entry| entry.due).min();
        }
        let next_overdue = self.next_due.into_iter().chain(all_due).min().filter(|_| !self.out.is_empty());
        next_overdue.into_iter().chain(self.retry_due(now)).min()
    }

    fn requeue(&mut self, mut entry: Entry) {
        self.out_load -= entry.run.load();
        entry.run.span.sent_before = entry.run.span.sent_before.saturating_add(1);
        self.lane_with(entry.run.number).push(Entry { due: None, is_passed_over: false, is_refused: false, ..entry });
    }

    /// Requeues all that is out. A stored queue whose subscriber is `away` then frees its memory.
    pub(super) fn put_back(&mut self, away: bool) {
        while let Some(entry) = self.out.pop_back() {
            self.requeue(entry);
        }
        self.next_due = None;
        if away && self.handle.is_stored() && !std::mem::replace(&mut self.shed, true) {
            for lane in &mut self.lanes {
                lane.rewind(u64::MAX);
            }
        }
    }

    /// Empties the queue, and returns what was in memory. With `dead_letters`, a stored queue is
    /// then fetched to its end.
    pub(crate) fn close(&mut self, dead_letters: bool) -> Vec<Run> {
        self.shed = false;
        self.put_back(true);
        self.restore_all();
        self.handle.storage.closed(self.handle.queue);
        let waiting = self.lanes.iter_mut().flat_map(|lane| std::mem::take(&mut lane.waiting));
        let runs = waiting.map(|entry| entry.run).collect();
        if !dead_letters {
            self.lanes.clear();
        }
        self.drain_next();
        runs
    }

    /// Goes on through a closed queue.
    pub(super) fn drain_next(&mut self) {
        match self.lanes.iter_mut().find(|lane| !lane.unfetched.is_empty()) {
            Some(lane) => lane.fetch(&self.handle, FETCH_BYTES),
            None => self.handle.storage.discard(self.handle.queue),
        }
    }
}

impl Run {
    /// Copies the events to a block of their own, if they are a small part of theirs.
    fn compact(&mut self, budget: &Budget) {
        let mut spans = vec![self.span.clone()];
        if self.tags.is_none()
            && let Some(block) = self.block.compact(&mut spans, budget)
        {
            *self = Self { number: self.number, ..Self::of(block, spans.remove(0)) };
        }
    }
}
