//! Removes a stream's oldest events, to keep it within its limits on count, bytes and age.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use bellwire_core::Event;

use super::Stream;
use super::cursor::{Cursor, PAGE_BYTES};
use super::subjects::Kept;
use crate::StreamLimits;
use crate::log::indexes::OpenSegments;

#[derive(Default)]
pub(super) struct Trimmer {
    /// The oldest events, each with its time. They are read only for a limit on bytes or age.
    oldest: VecDeque<(Kept, u64)>,
}

impl Trimmer {
    /// Returns when the oldest event that is left will be too old.
    pub(super) fn trim(&mut self, stream: &Stream, limits: StreamLimits) -> io::Result<Option<u64>> {
        loop {
            match self.next_step(stream, limits) {
                Step::Remove(numbers, bytes) => _ = stream.settle(numbers, bytes),
                Step::Read(floor) => self.read_oldest(stream, floor)?,
                Step::Wait(due) => return Ok(due),
            }
        }
    }

    fn next_step(&mut self, stream: &Stream, StreamLimits { events, bytes, age, .. }: StreamLimits) -> Step {
        let log = stream.log();
        let age = age.map(|age| age.as_millis().try_into().unwrap_or(u64::MAX));
        let oldest_time = age.map_or(0, |age| log.time().saturating_sub(age));
        let catalog = log.catalog.lock();
        let track = catalog.tracks.get(&stream.track());
        let Some((track, first)) = track.and_then(|track| Some((track, track.holdings.front()?))) else {
            self.oldest = VecDeque::new();
            return Step::Wait(None);
        };
        let (load, floor) = (track.load(), track.floor());
        let excess = |has: usize, limit: Option<u64>| (has as u64).saturating_sub(limit.unwrap_or(u64::MAX));
        let (excess_events, excess_bytes) = (excess(load.events, events), excess(load.bytes, bytes));
        if first.events <= excess_events || (1..=excess_bytes).contains(&first.bytes) || first.last_time < oldest_time {
            return Step::Remove(first.numbers.clone(), None);
        }
        if excess_events == 0 && excess_bytes == 0 && age.is_none() {
            return Step::Wait(None);
        }
        let Some(run) = track.unsettled(&first.numbers).next() else { return Step::Wait(None) };
        if bytes.is_none() && age.is_none() {
            return Step::Remove(run.start..run.end.min(run.start + excess_events), None);
        }
        while self.oldest.pop_front_if(|((number, _), _)| *number < floor).is_some() {}
        let Some(&((number, _), time)) = self.oldest.front() else { return Step::Read(floor) };
        if number > floor {
            // They could not be read, and that has been logged.
            return Step::Remove(floor..number, None);
        }
        let (mut end, mut removed) = (floor, 0);
        for &((number, weight), time) in &self.oldest {
            let is_beyond = end - floor < excess_events || removed < excess_bytes || time < oldest_time;
            if !is_beyond || number != end || end == run.end {
                break;
            }
            (end, removed) = (end + 1, removed + u64::from(weight));
        }
        if end > floor {
            Step::Remove(floor..end, Some(removed))
        } else {
            Step::Wait(age.map(|age| time.saturating_add(age).saturating_add(1)))
        }
    }

    fn read_oldest(&mut self, stream: &Stream, floor: u64) -> io::Result<()> {
        let (mut cursor, oldest) = (Cursor::new(None, floor), &mut self.oldest);
        let mut add = |number, time, event: Event<'_>| oldest.push_back(((number, event.weight() as u32), time));
        cursor.read(stream, &mut OpenSegments::default(), PAGE_BYTES, &mut add)?;
        if self.oldest.is_empty() {
            stream.remove(floor..cursor.next);
        }
        Ok(())
    }
}

/// What keeping to the limits takes next.
enum Step {
    /// Remove these events, which weigh this much if that is known.
    Remove(Range<u64>, Option<u64>),
    /// Read the oldest events, from this number on.
    Read(u64),
    /// Nothing, until this time.
    Wait(Option<u64>),
}
