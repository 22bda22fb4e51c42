//! Moving events between a ledger's lanes and its [`SetAside`] schedule.
//!
//! A stored queue keeps only the numbers of what it has set aside, and reads the events back when they are due.
//! So any number of them takes little memory, and after a restart they are simply the first in the queue.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::set_aside::{SetAside, Wait};
use super::{Entry, Ledger};
use crate::queue::block::Run;

/// Due events come back about this much at a time, and other events get a turn in between.
const RETRY_BYTES: usize = 4 << 10;

#[derive(Default)]
pub(super) struct Retries {
    pub(super) schedule: SetAside,
    /// The events themselves, by number, if the queue is not stored.
    pub(super) in_memory: BTreeMap<u64, Entry>,
    /// The first number of the fetch that is under way for due events.
    fetching: Option<u64>,
    /// True if the last event that was taken had been set aside.
    pub(super) had_last_turn: bool,
}

impl Ledger {
    /// Sets aside what is out with these numbers. With `now` it is retried after a pause. Without, it waits for
    /// [`schedule_unscheduled`](Self::schedule_unscheduled) or [`restore_unscheduled`](Self::restore_unscheduled).
    pub(crate) fn set_aside(&mut self, mut numbers: Range<u64>, now: Option<Instant>) {
        while !numbers.is_empty()
            && let Some(entry) = self.isolate(&numbers).and_then(|place| self.out.remove(place))
        {
            numbers.start = entry.run.numbers().end;
            self.set_entry_aside(entry, now);
        }
    }

    /// `entry` has just been taken from `out`.
    pub(super) fn set_entry_aside(&mut self, entry: Entry, now: Option<Instant>) {
        self.out_load -= entry.run.load();
        let retries = self.retries.get_or_insert_default();
        retries.schedule.add(entry.run.numbers(), entry.retries, entry.run.span.sent_before.saturating_add(1), now);
        if !self.handle.is_stored() {
            retries.in_memory.insert(entry.run.number, Entry::new(entry.run, entry.since));
        }
    }

    /// Whether the delivery `number` is out, and has been set aside before.
    pub(crate) fn is_retry(&self, number: u64) -> bool {
        self.out.iter().any(|entry| entry.retries > 0 && entry.run.numbers().contains(&number))
    }

    pub(crate) fn schedule_unscheduled(&mut self, now: Instant) {
        if let Some(retries) = &mut self.retries {
            retries.schedule.schedule_unscheduled(now);
        }
    }

    /// Puts all that is out, and all that is set aside with no retry time, back in its place in the queue.
    pub(crate) fn restore_unscheduled(&mut self) {
        self.put_back(false);
        let unscheduled = self.retries.as_mut().map(|retries| retries.schedule.take_unscheduled());
        self.restore(unscheduled.into_iter().flatten().map(|(numbers, _)| numbers));
    }

    /// The same for all that is set aside. Nothing may be out.
    pub(super) fn restore_all(&mut self) {
        let all = self.retries.as_mut().map(|retries| retries.schedule.take_all());
        self.restore(all.into_iter().flatten());
    }

    fn restore(&mut self, ranges: impl Iterator<Item = Range<u64>>) {
        for numbers in ranges {
            if self.handle.is_stored() {
                self.lane_with(numbers.start).rewind(numbers.start);
                continue;
            }
            let in_memory =
                self.retries.iter_mut().flat_map(|retries| retries.in_memory.extract_if(numbers.clone(), |_, _| true));
            for (number, entry) in in_memory.collect::<Vec<_>>() {
                self.lane_with(number).push(entry);
            }
        }
    }

    /// Brings back some of the events that are due. Returns when more will be, unless that depends on the receiver.
    pub(super) fn retry_due(&mut self, now: Instant) -> Option<Instant> {
        let retries = self.retries.as_mut().filter(|retries| retries.fetching.is_none())?;
        if retries.schedule.is_empty() {
            self.retries = None;
            return None;
        }
        let Some(from) = retries.schedule.next_due(now) else { return retries.schedule.next_pass() };
        let has_retries = self.lanes.iter().any(|lane| lane.waiting.front().is_some_and(|first| first.retries > 0));
        let has_others = self.lanes.iter().any(|lane| !lane.waiting.is_empty());
        if has_retries || has_others && retries.had_last_turn {
            return None;
        }
        if self.handle.is_stored() {
            retries.fetching = Some(from);
            self.handle.storage.fetch(self.handle.queue, from, RETRY_BYTES);
        } else if let Some(entry) = retries.in_memory.remove(&from) {
            for (numbers, wait) in retries.schedule.take_due(entry.run.numbers()) {
                self.push_retry(entry.part(&numbers), wait);
            }
        }
        None
    }

    /// Whether the fetch from `from` was for due events.
    pub(crate) fn end_retry_fetch(&mut self, from: u64) -> bool {
        self.retries.as_mut().is_some_and(|retries| retries.fetching.take_if(|awaited| *awaited == from).is_some())
    }

    /// Queues the due ones of `runs`, which are all that is unsettled of `fetched`.
    pub(crate) fn add_fetched_retries(&mut self, runs: impl Iterator<Item = (Run, Duration)>, fetched: Range<u64>) {
        for (run, since) in runs {
            let due = self.retries.as_mut().map(|retries| retries.schedule.take_due(run.numbers()));
            let entry = Entry::new(run, since);
            for (numbers, wait) in due.into_iter().flatten() {
                self.push_retry(entry.part(&numbers), wait);
            }
        }
        // Any others could not be read, and have been counted as damaged.
        if let Some(retries) = self.retries.as_mut().filter(|_| !fetched.is_empty()) {
            retries.schedule.take_due(fetched);
        }
    }

    fn push_retry(&mut self, mut entry: Entry, wait: Wait) {
        (entry.retries, entry.run.span.sent_before) = (wait.retries, wait.sent_before);
        let lane = self.lane_with(entry.run.number);
        // If the lane has been rewound, its own reading comes to the rest.
        let end = entry.run.numbers().end.min(lane.unfetched.start);
        if entry.run.number < end {
            lane.push(entry.part(&(entry.run.number..end)));
        }
    }
}
