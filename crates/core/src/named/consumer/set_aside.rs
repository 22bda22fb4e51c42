//! The schedule of events that keep failing. They wait here, by number, so that the events behind them can go on.

use std::ops::Range;
use std::time::{Duration, Instant};

use rangemap::RangeMap;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// Each pause is this much longer than the one before.
const PAUSE_GROWTH: f64 = 1.5;
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// A retry time is rounded up by about this fraction of its pause, so that neighbours share one and one entry.
const ROUNDING_FRACTION: u32 = 8;

/// What is remembered of events while they are set aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Wait {
    /// It is `None` while it is not known whether the event or its receiver is at fault.
    retry_at: Option<Instant>,
    /// How often it has been scheduled.
    pub(super) retries: u8,
    pub(super) sent_before: u8,
}

/// Due events are found in passes over the numbers, a few at a time.
#[derive(Default)]
pub(super) struct SetAside {
    waits: RangeMap<u64, Wait>,
    /// What retry times are rounded from.
    epoch: Option<Instant>,
    /// When the next pass starts.
    next_pass: Option<Instant>,
    pass: Option<Pass>,
}

#[derive(Clone, Copy)]
struct Pass {
    started: Instant,
    /// The numbers before this have been dealt with.
    from: u64,
}

impl SetAside {
    pub(super) fn is_empty(&self) -> bool {
        self.waits.is_empty()
    }

    /// With `now`, their pause starts. Without, they wait for [`schedule_unscheduled`](Self::schedule_unscheduled).
    pub(super) fn add(&mut self, numbers: Range<u64>, retries: u8, sent_before: u8, now: Option<Instant>) {
        let retry_at = now.map(|now| self.end_of_pause(now, retries));
        self.next_pass = self.next_pass.into_iter().chain(retry_at).min();
        self.waits
            .insert(numbers, Wait { retry_at, retries: retries.saturating_add(now.is_some().into()), sent_before });
    }

    fn end_of_pause(&mut self, now: Instant, retries: u8) -> Instant {
        let seconds = FIRST_PAUSE.as_secs_f64() * PAUSE_GROWTH.powi(retries.into());
        let pause = Duration::from_secs_f64(seconds.min(LONGEST_PAUSE.as_secs_f64()));
        let step_ms = (pause / ROUNDING_FRACTION).as_millis().next_power_of_two();
        let epoch = *self.epoch.get_or_insert(now);
        epoch + Duration::from_millis((now + pause - epoch).as_millis().next_multiple_of(step_ms) as u64)
    }

    /// Removes the events that have no retry time, and returns them in order.
    pub(super) fn take_unscheduled(&mut self) -> Vec<(Range<u64>, Wait)> {
        let unscheduled = self.waits.iter().filter(|(_, wait)| wait.retry_at.is_none());
        let unscheduled: Vec<_> = unscheduled.map(|(numbers, wait)| (numbers.clone(), *wait)).collect();
        for (numbers, _) in &unscheduled {
            self.waits.remove(numbers.clone());
        }
        unscheduled
    }

    pub(super) fn schedule_unscheduled(&mut self, now: Instant) {
        for (numbers, wait) in self.take_unscheduled() {
            self.add(numbers, wait.retries, wait.sent_before, Some(now));
        }
    }

    pub(super) fn remove(&mut self, numbers: Range<u64>) {
        self.waits.remove(numbers);
    }

    /// Forgets them all, and returns their numbers.
    pub(super) fn take_all(&mut self) -> Vec<Range<u64>> {
        std::mem::take(self).waits.into_iter().map(|(numbers, _)| numbers).collect()
    }

    /// The first number from `number` on that is not set aside.
    pub(super) fn skip(&self, mut number: u64) -> u64 {
        while let Some((numbers, _)) = self.waits.get_key_value(&number) {
            number = numbers.end;
        }
        number
    }

    /// The parts of `numbers` that are not set aside.
    pub(super) fn gaps(&self, numbers: &Range<u64>) -> Vec<Range<u64>> {
        self.waits.gaps(numbers).collect()
    }

    /// When a pass must next be started, unless one is under way.
    pub(super) fn next_pass(&self) -> Option<Instant> {
        self.next_pass.filter(|_| self.pass.is_none())
    }

    /// The lowest number that is due in this pass. It starts a pass if it is time, and ends one that has no more.
    pub(super) fn next_due(&mut self, now: Instant) -> Option<u64> {
        if self.pass.is_none() && self.next_pass.is_some_and(|at| at <= now) {
            self.pass = Some(Pass { started: now, from: 0 });
        }
        let pass = self.pass?;
        let first = self.waits.overlapping(pass.from..u64::MAX).find(|(_, wait)| wait.is_due(pass));
        let first = first.map(|(numbers, _)| numbers.start.max(pass.from));
        match first {
            Some(from) => self.pass = Some(Pass { from, ..pass }),
            None => (self.pass, self.next_pass) = (None, self.waits.iter().filter_map(|(_, wait)| wait.retry_at).min()),
        }
        first
    }

    /// Removes those of `numbers` that are due in this pass, and returns them in order.
    pub(super) fn take_due(&mut self, numbers: Range<u64>) -> Vec<(Range<u64>, Wait)> {
        let Some(pass) = self.pass else { return Vec::new() };
        let due = self.waits.overlapping(&numbers).filter(|(_, wait)| wait.is_due(pass));
        let due: Vec<_> =
            due.map(|(all, wait)| (all.start.max(numbers.start)..all.end.min(numbers.end), *wait)).collect();
        for (numbers, _) in &due {
            self.waits.remove(numbers.clone());
        }
        due
    }
}

impl Wait {
    fn is_due(&self, pass: Pass) -> bool {
        self.retry_at.is_some_and(|at| at <= pass.started)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_five_minutes_and_neighbours_share_an_entry() {
        let (mut schedule, mut now, mut retries) = (SetAside::default(), Instant::now(), 0);
        let mut pauses = Vec::new();
        for _ in 0..20 {
            for number in 0..1000 {
                schedule.add(number..number + 1, retries, 1, Some(now + Duration::from_micros(number)));
            }
            assert!(schedule.waits.len() <= 2 && schedule.next_due(now).is_none());
            pauses.push((schedule.next_pass().unwrap() - now).as_secs());
            now += Duration::from_secs(1000);
            assert_eq!(schedule.next_due(now), Some(0));
            retries = schedule.take_due(0..1000)[0].1.retries;
            assert!(schedule.next_due(now).is_none() && schedule.is_empty());
        }
        assert!(pauses[0] == 1 && pauses[..14].is_sorted() && (300..370).contains(&pauses[19]), "{pauses:?}");
    }
}
