//! Moving events between a queue's lanes and its consumer's [`SetAside`] schedule.
//!
//! A stored queue keeps only the numbers of what it has set aside, and reads the events back when they are due.
//! So any number of them takes little memory, and after a restart they are simply the first in the queue.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use super::Consumer;
use super::set_aside::{SetAside, Wait};
use crate::queue::lanes::{Entry, Lanes};

/// Due events come back about this much at a time, and other events get a turn in between.
const RETRY_BYTES: usize = 4 << 10;

#[derive(Default)]
pub(super) struct Retries {
    schedule: SetAside,
    /// The events themselves, by number, if the queue is not stored.
    pub(super) in_memory: BTreeMap<u64, Entry>,
    /// The first number of the fetch that is under way for due events.
    fetching: Option<u64>,
    /// True if the last event that was taken had been set aside.
    pub(super) had_last_turn: bool,
}

impl Consumer {
    /// Sets aside what is out with these numbers. With `now` it is retried after a pause. Without, it waits for
    /// [`schedule_unscheduled`](Self::schedule_unscheduled) or [`restore_unscheduled`](Self::restore_unscheduled).
    pub(crate) fn set_aside(&mut self, mut numbers: Range<u64>, now: Option<Instant>) {
        while let Some(place) = self.holder_of(numbers.start)
            && let Some(sent) = self.attachments[place].remove_first_of(&mut numbers)
        {
            self.set_entry_aside(sent.into_entry(), now);
        }
    }

    pub(super) fn set_entry_aside(&mut self, entry: Entry, now: Option<Instant>) {
        let retries = self.retries.get_or_insert_default();
        // With the gap before it, it joins its neighbour in the schedule however sparse the queue's numbers are.
        let numbers = entry.run.number - u64::from(entry.gap)..entry.run.numbers().end;
        retries.schedule.add(numbers, entry.attempts.retries, entry.run.span.sent_before, now);
        if !self.handle.is_stored() {
            retries.in_memory.insert(entry.run.number, Entry::new(entry.run, entry.since));
        }
    }

    /// Whether the delivery `number` is out, and has been set aside before.
    pub(crate) fn is_retry(&self, number: u64) -> bool {
        let mut out = self.attachments[self.receiving()].iter().flat_map(|receiver| &receiver.out);
        out.any(|sent| sent.entry.attempts.retries > 0 && sent.numbers().contains(&number))
    }

    pub(crate) fn schedule_unscheduled(&mut self, now: Instant) {
        if let Some(retries) = &mut self.retries {
            retries.schedule.schedule_unscheduled(now);
        }
    }

    /// Puts all that is set aside with no retry time back in its place in the queue, unless anything is out.
    pub(crate) fn restore_unscheduled(&mut self, lanes: &mut Lanes) {
        self.restore(lanes, |schedule| schedule.take_unscheduled().into_iter().map(|(numbers, _)| numbers).collect());
    }

    /// The same for all that is set aside.
    pub(crate) fn restore_all(&mut self, lanes: &mut Lanes) {
        self.restore(lanes, SetAside::take_all);
    }

    fn restore(&mut self, lanes: &mut Lanes, take: impl FnOnce(&mut SetAside) -> Vec<Range<u64>>) {
        // A lane that is read again would bring what is out a second time.
        let may_restore = self.retries.is_some() && !self.has_any_out();
        let Some(retries) = self.retries.as_mut().filter(|_| may_restore) else { return };
        for numbers in take(&mut retries.schedule) {
            if self.handle.is_stored() {
                lanes.rewind(numbers.start);
            }
            for (_, entry) in retries.in_memory.extract_if(numbers, |_, _| true) {
                lanes.insert(entry);
            }
        }
    }

    /// These have been settled without being sent again.
    pub(crate) fn forget_set_aside(&mut self, numbers: Range<u64>) {
        if let Some(retries) = &mut self.retries {
            retries.schedule.remove(numbers);
        }
    }

    pub(super) fn skip_set_aside(&self, lanes: &mut Lanes) {
        if let Some(retries) = &self.retries {
            lanes.skip_unfetched(|number| retries.schedule.skip(number));
        }
    }

    pub(super) fn insert_unless_set_aside(&self, lanes: &mut Lanes, entry: Entry) {
        let Some(retries) = &self.retries else { return lanes.insert(entry) };
        for numbers in retries.schedule.gaps(&entry.run.numbers()) {
            lanes.insert(entry.part(&numbers));
        }
    }

    /// Brings back some of the events that are due. Returns when more will be, unless that depends on the receiver.
    pub(super) fn retry_due(&mut self, lanes: &mut Lanes, now: Instant) -> Option<Instant> {
        let retries = self.retries.as_mut().filter(|retries| retries.fetching.is_none())?;
        if retries.schedule.is_empty() {
            self.retries = None;
            return None;
        }
        let Some(from) = retries.schedule.next_due(now) else { return retries.schedule.next_pass() };
        if lanes.fronts().any(|first| first.attempts.retries > 0 || retries.had_last_turn) {
            return None;
        }
        if self.handle.is_stored() {
            retries.fetching = Some(from);
            self.handle.storage.fetch(self.handle.queue, from, RETRY_BYTES);
        } else if let Some(entry) = retries.in_memory.remove(&from) {
            for (numbers, wait) in retries.schedule.take_due(entry.run.numbers()) {
                insert_retry(lanes, entry.part(&numbers), wait);
            }
        }
        None
    }

    /// Whether the fetch from `from` was for due events.
    pub(crate) fn end_retry_fetch(&mut self, from: u64) -> bool {
        self.retries.as_mut().is_some_and(|retries| retries.fetching.take_if(|awaited| *awaited == from).is_some())
    }

    /// Queues the due ones of `entries`, which are all that is unsettled of `fetched`.
    pub(crate) fn add_fetched_retries(
        &mut self,
        lanes: &mut Lanes,
        entries: impl Iterator<Item = Entry>,
        fetched: Range<u64>,
    ) {
        let Some(retries) = &mut self.retries else { return };
        for entry in entries {
            for (numbers, wait) in retries.schedule.take_due(entry.run.numbers()) {
                insert_retry(lanes, entry.part(&numbers), wait);
            }
        }
        // The other numbers are not the queue's, or could not be read and have been counted as damaged.
        if !fetched.is_empty() {
            retries.schedule.take_due(fetched);
        }
    }
}

fn insert_retry(lanes: &mut Lanes, mut entry: Entry, wait: Wait) {
    (entry.attempts.retries, entry.run.span.sent_before) = (wait.retries, wait.sent_before);
    // If the lane has been rewound, its own reading comes to the rest.
    let end = entry.run.numbers().end.min(lanes.first_unfetched(entry.run.number));
    if entry.run.number < end {
        lanes.insert(entry.part(&(entry.run.number..end)));
    }
}
