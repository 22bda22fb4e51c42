//! The writer's side of a stream: it numbers new events, checks what their publishers expect, and removes old ones.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use bellwire_core::subject::Pattern;
use bellwire_core::{Conflict, Event, Load, Numbered};

use super::subjects::{Kept, Subjects};
use super::trimmer::Trimmer;
use super::{Stream, dead_letters};
use crate::StreamLimits;
use crate::log::Log;
use crate::segment::record::InStream;

/// A stream takes an event with this header only if the last event that it has on that subject has this number.
/// With 0, it must have none.
pub const EXPECTED_HEADER: &str = "Bellwire-Expected-Sequence";

/// Events are removed for their age, and a failed removal is tried again, no more often than this.
const TRIM_PAUSE: Duration = Duration::from_millis(100);
/// The table of subjects is dropped once it has this many more than twice the stream's events.
const STALE_SUBJECTS_MAX: usize = 1024;

#[derive(Default)]
pub(crate) struct Sequencers {
    by_stream: BTreeMap<u64, Sequencer>,
    /// The streams that the commit under way has events for.
    touched: BTreeSet<u64>,
    /// When the first of the streams has an event that is too old.
    pub(crate) trim_at: Option<Instant>,
}

pub(crate) struct Sequencer {
    stream: Stream,
    limits: StreamLimits,
    next: u64,
    /// It is loaded only for a limit for each subject, or for a publisher that expects a number.
    subjects: Option<Subjects>,
    /// The subjects and events of the commit under way, while there is no table. The indexes do not have them yet.
    unindexed: Unindexed,
    /// Events that later ones on their subjects have displaced.
    displaced: Vec<Kept>,
    /// What the router has counted for the stream in the commit under way, and the stream has not taken.
    unused: Load,
    trimmer: Trimmer,
    trim_at: Option<Instant>,
}

#[derive(Default)]
struct Unindexed {
    subjects: Vec<u8>,
    /// For each run on one subject, where that is in `subjects`, and the last event.
    runs: Vec<(Range<usize>, Kept)>,
}

impl Unindexed {
    fn push(&mut self, subject: &[u8], kept: Kept) {
        match self.runs.last_mut() {
            Some((place, last)) if self.subjects[place.clone()] == *subject => *last = kept,
            _ => {
                self.runs.push((self.subjects.len()..self.subjects.len() + subject.len(), kept));
                self.subjects.extend_from_slice(subject);
            }
        }
    }
}

impl Sequencers {
    /// It is `None` if the stream has been deleted.
    pub(crate) fn of(&mut self, log: &Log, id: u64) -> Option<&mut Sequencer> {
        if self.touched.insert(id) {
            let Some(stream) = log.streams.read().get(&id).cloned() else {
                self.by_stream.remove(&id);
                return None;
            };
            let (limits, next) = (dead_letters::limits_of(&stream), log.catalog.lock().stream_end(id));
            let sequencer = self.by_stream.entry(id).or_insert_with(|| Sequencer::new(stream));
            if sequencer.limits.events_per_subject != limits.events_per_subject {
                sequencer.subjects = None;
            }
            (sequencer.limits, sequencer.next) = (limits, next);
        }
        self.by_stream.get_mut(&id)
    }

    /// Applies the limits of the streams that have grown, are `redefined` or are due, and wakes their readers.
    pub(crate) fn finish_commit(&mut self, log: &Log, is_written: bool, redefined: &[u64]) {
        let now = log.monotonic();
        let mut others = redefined.to_vec();
        others.extend(std::mem::take(&mut log.catalog.lock().followers.changed));
        if self.trim_at.take_if(|at| *at <= now).is_some() {
            for (&id, sequencer) in &self.by_stream {
                match sequencer.trim_at {
                    Some(at) if at <= now => others.push(id),
                    later => self.trim_at = self.trim_at.into_iter().chain(later).min(),
                }
            }
        }
        for id in others {
            self.of(log, id);
        }
        for id in std::mem::take(&mut self.touched) {
            let Some(sequencer) = self.by_stream.get_mut(&id) else { continue };
            sequencer.unindexed = Unindexed::default();
            if !is_written {
                (sequencer.subjects, sequencer.next) = (None, log.catalog.lock().stream_end(id));
                (sequencer.displaced, sequencer.unused) = Default::default();
            }
            let due = sequencer.trim(log).unwrap_or_else(|error| {
                log::error!("stream {}: cannot read its oldest events: {error}", sequencer.stream.name());
                Some(log.time() + 10_000)
            });
            sequencer.trim_at = due.map(|time| log.instant_of(time).max(now + TRIM_PAUSE));
            self.trim_at = self.trim_at.into_iter().chain(sequencer.trim_at).min();
            sequencer.stream.wake_readers();
        }
    }
}

impl Sequencer {
    fn new(stream: Stream) -> Self {
        let (limits, unindexed, displaced, unused, trimmer) = Default::default();
        Self { stream, limits, next: 0, subjects: None, unindexed, displaced, unused, trimmer, trim_at: None }
    }

    /// For events that no condition or limit for each subject applies to.
    pub(crate) fn take_numbers(&mut self, count: usize) -> InStream {
        self.next += count as u64;
        InStream { id: self.stream.id(), number: self.next - count as u64 }
    }

    /// Notes events that the router has counted for the stream, and that it does not take.
    pub(crate) fn pass_over(&mut self, load: Load) {
        self.unused += load;
    }

    /// Numbers the event `index` of an append, unless its publisher expects another last number, and notes which.
    /// The router has counted it `copies` times, which is more than once only while the subjects change.
    #[inline]
    pub(crate) fn accept(
        &mut self,
        index: u32,
        event: &Event<'_>,
        copies: usize,
        receipts: &mut Vec<Numbered>,
    ) -> io::Result<Option<InStream>> {
        let expected = if event.headers.is_empty() { None } else { event.header(EXPECTED_HEADER) };
        let mut outcome = Ok(self.next);
        if let Some(expected) = expected {
            let last = self.last_on(event.subject)?;
            if str::from_utf8(expected).ok().and_then(|number| number.parse().ok()) != Some(last) {
                outcome = Err(Conflict { last });
            }
        }
        match receipts.last_mut() {
            Some(last) if last.is_followed_by(index, &self.stream.0.name, outcome) => last.events.end += 1,
            _ => {
                receipts.push(Numbered { events: index..index + 1, stream: self.stream.0.name.clone(), first: outcome })
            }
        }
        if let unused @ 1.. = copies - usize::from(outcome.is_ok()) {
            self.pass_over(Load { events: unused, bytes: unused * event.weight() });
        }
        if outcome.is_err() {
            return Ok(None);
        }
        let kept = (self.next, event.weight() as u32);
        if self.limits.events_per_subject.is_some() {
            self.forget_removed(event.subject)?;
            let displaced = self.table()?.push(event.subject, kept);
            self.displaced.extend(displaced);
        } else if let Some(subjects) = &mut self.subjects {
            subjects.push(event.subject, kept);
        } else {
            self.unindexed.push(event.subject, kept);
        }
        Ok(Some(self.take_numbers(1)))
    }

    fn table(&mut self) -> io::Result<&mut Subjects> {
        let subjects = match self.subjects.take() {
            Some(subjects) => subjects,
            None => {
                let limit = self.limits.events_per_subject;
                let displace = |kept| self.displaced.extend(limit.map(|_| kept));
                let mut subjects =
                    Subjects::load(&self.stream, &Pattern::all(), limit.unwrap_or(1), u64::MAX, displace)?;
                let Unindexed { subjects: text, runs } = std::mem::take(&mut self.unindexed);
                for (place, kept) in runs {
                    subjects.push(&text[place], kept);
                }
                subjects
            }
        };
        Ok(self.subjects.insert(subjects))
    }

    fn forget_removed(&mut self, subject: &[u8]) -> io::Result<()> {
        let stream = self.stream.clone();
        let subjects = self.table()?;
        if let Some(track) = stream.0.log.catalog.lock().tracks.get(&stream.track()) {
            subjects.forget(subject, |number| track.is_settled(number));
        }
        Ok(())
    }

    /// The number of the last event that the stream has on `subject`, or 0.
    fn last_on(&mut self, subject: &[u8]) -> io::Result<u64> {
        let known = self.table()?.last(subject);
        self.forget_removed(subject)?;
        let mut last = self.table()?.last(subject);
        // With no limit for each subject, the table has only the last. If that was removed, an earlier one may remain.
        if last.is_none() && known.is_some_and(|(number, _)| self.stream.info().first < number) {
            let pattern = Pattern::new(subject).unwrap_or_else(|_| Pattern::all());
            last = Subjects::load(&self.stream, &pattern, 1, u64::MAX, drop)?.last(subject);
            if let Some(last) = last {
                self.table()?.push(subject, last);
            }
        }
        Ok(last.map_or(0, |(number, _)| number))
    }

    /// Removes what is beyond the limits. Returns when the oldest event that is left will be too old.
    fn trim(&mut self, log: &Log) -> io::Result<Option<u64>> {
        let unwanted = log.change(|catalog| catalog.apply_retention(self.stream.id()));
        self.stream.release(std::mem::take(&mut self.unused) + unwanted);
        if self.limits.events_per_subject.is_some() {
            self.table()?;
        }
        for (number, weight) in std::mem::take(&mut self.displaced) {
            self.stream.settle(number..number + 1, Some(weight.into()));
        }
        if self
            .subjects
            .as_ref()
            .is_some_and(|it| it.len() > 2 * self.stream.info().events as usize + STALE_SUBJECTS_MAX)
        {
            self.subjects = None;
        }
        self.trimmer.trim(&self.stream, self.limits)
    }
}
