//! A stream as a list, and readers that must follow the real one with no gap.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use bellwire_core::subject::Pattern;
use bellwire_store::{Retention, Start, Stepper, StoredEvent, Stream, StreamLimits, StreamOptions, StreamReader};
use fastrand::Rng;

use crate::sample::Sample;
use crate::time::{Task, Time};
use crate::trace::Trace;

/// How long after its time an event may still be in a stream that is limited by age.
const AGE_SLACK: u64 = 300;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Kept {
    sample: Sample,
    time: Time,
    weight: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Contents {
    events: BTreeMap<u64, Kept>,
    last: u64,
}

pub struct ModelStream {
    pub options: StreamOptions,
    pub subjects: &'static [&'static str],
    contents: Contents,
    /// What it had before each removal that may not be on disk yet.
    before_removals: Vec<Contents>,
    /// All that it has ever had.
    history: BTreeMap<u64, Kept>,
    readers: Vec<Reader>,
}

struct Reader {
    real: StreamReader,
    task: Arc<Task>,
    pattern: &'static str,
    /// It is owed what the stream has from this number on.
    next: u64,
}

impl Contents {
    fn last_on(&self, subject: &str) -> u64 {
        self.events.iter().rfind(|(_, kept)| kept.sample.subject == subject).map_or(0, |(&number, _)| number)
    }

    /// Returns the event's number, or else the last number on its subject.
    fn append(&mut self, sample: Sample, time: Time) -> Result<u64, u64> {
        if sample.expected.is_some_and(|expected| expected != self.last_on(sample.subject)) {
            return Err(self.last_on(sample.subject));
        }
        self.last += 1;
        self.events.insert(self.last, Kept { sample, time, weight: sample.weight() });
        Ok(self.last)
    }

    fn bytes_from(&self, number: u64) -> u64 {
        self.events.range(number..).map(|(_, kept)| kept.weight).sum()
    }

    /// Applies the limits on numbers of events, which are exact.
    fn trim(&mut self, limits: StreamLimits) {
        let (mut counts, is_beyond) =
            (BTreeMap::<_, u64>::new(), |count, limit: Option<u64>| limit.is_some_and(|limit| count > limit));
        for (number, kept) in self.events.clone().into_iter().rev() {
            let count = counts.entry(kept.sample.subject).or_default();
            *count += 1;
            if is_beyond(*count, limits.events_per_subject) {
                self.events.remove(&number);
            }
        }
        while is_beyond(self.events.len() as u64, limits.events) {
            self.events.pop_first();
        }
    }
}

impl ModelStream {
    /// Its name is the first token of its subjects.
    pub fn new(subjects: &'static [&'static str], limits: StreamLimits, in_memory: bool) -> Self {
        let name = subjects[0].split('.').next().unwrap();
        let options = StreamOptions {
            retention: Retention::Limits,
            name: name.into(),
            subjects: vec![Pattern::new(format!("{name}.*")).unwrap()],
            limits,
            in_memory,
        };
        let (contents, before_removals, history, readers) = Default::default();
        Self { options, subjects, contents, before_removals, history, readers }
    }

    pub fn wants(&self, sample: &Sample) -> bool {
        self.subjects.contains(&sample.subject)
    }

    /// The number for a conditional publisher to expect, if the model always knows it.
    pub fn last_on(&self, subject: &str) -> Option<u64> {
        let StreamLimits { age, bytes, .. } = self.options.limits;
        (age.is_none() && bytes.is_none()).then(|| self.contents.last_on(subject))
    }

    /// One commit. Returns the answer for each of `samples` that it wants.
    pub fn commit(&mut self, samples: &[Sample], time: Time) -> Vec<(u64, Result<u64, u64>)> {
        let own: Vec<_> = samples.iter().filter(|sample| self.wants(sample)).collect();
        let answers = own.into_iter().map(|&sample| (sample.id, self.contents.append(sample, time))).collect();
        self.remember_and_trim();
        answers
    }

    fn remember_and_trim(&mut self) {
        let known = self.history.last_key_value().map_or(0, |(&last, _)| last);
        self.history.extend(self.contents.events.range(known + 1..));
        self.contents.trim(self.options.limits);
    }

    pub fn set_limits(&mut self, limits: StreamLimits) {
        self.options.limits = limits;
        self.contents.trim(limits);
    }

    pub fn note_synced(&mut self) {
        self.before_removals.clear();
    }

    fn is_too_old(&self, kept: &Kept, now: Time) -> bool {
        self.options.limits.age.is_some_and(|age| now.saturating_sub(kept.time) > age.as_millis() as u64)
    }

    /// Whether the limit on age or on bytes may have removed the event `number` of `contents`.
    fn may_be_gone(&self, contents: &Contents, number: u64, now: Time) -> bool {
        self.is_too_old(&contents.events[&number], now)
            || self.options.limits.bytes.is_some_and(|limit| contents.bytes_from(number) > limit)
    }

    pub fn remove_some(&mut self, real: &Stream, random: &mut Rng, trace: &mut Trace) {
        // After a removal the store only estimates the bytes that are left.
        if self.options.limits.bytes.is_some() {
            return;
        }
        let start = self.contents.last.saturating_sub(random.u64(..20));
        let numbers: Range<u64> = if random.u8(..20) == 0 { 0..u64::MAX } else { start..start + random.u64(1..4) };
        self.before_removals.push(self.contents.clone());
        let expected = self.contents.events.extract_if(numbers.clone(), |_, _| true).count() as u64;
        let removed = real.remove(numbers.clone());
        trace.note("removal", (real.name(), numbers, removed));
        assert!(removed == expected || removed < expected && self.options.limits.age.is_some());
    }

    pub fn add_reader(&mut self, real: &Stream, now: Time, random: &mut Rng) {
        let end = self.contents.last + 1;
        let (start, next) = match random.u8(..3) {
            0 => (Start::New, end),
            1 => {
                let number = random.u64(..=end);
                (Start::Number(number), number)
            }
            _ => {
                let time = now - random.u64(..5000);
                let first = self.history.iter().find(|(_, kept)| kept.time >= time).map_or(end, |(&number, _)| number);
                (Start::Time(SystemTime::UNIX_EPOCH + Duration::from_millis(time)), first)
            }
        };
        let pattern = if random.bool() { ">" } else { random.choice(self.subjects).unwrap() };
        if self.readers.len() == 3 {
            self.readers.remove(0);
        }
        self.readers.push(Reader {
            real: real.read(Pattern::new(pattern).unwrap(), start),
            task: Task::new(),
            pattern,
            next,
        });
    }

    /// Returns whether any had been woken.
    pub fn run_readers(&mut self, now: Time, trace: &mut Trace) -> bool {
        let (mut readers, mut any) = (std::mem::take(&mut self.readers), false);
        for reader in &mut readers {
            let Some(waker) = reader.task.take_turn() else { continue };
            any = true;
            while let Poll::Ready(page) = reader.real.poll_page(&mut Context::from_waker(&waker)) {
                for stored in page.unwrap().iter() {
                    trace.note("read", (&self.options.name, reader.pattern, stored.number));
                    assert!(self.check(&stored).is_on(reader.pattern) && stored.number >= reader.next);
                    self.assert_none_owed(reader, stored.number, now);
                    reader.next = stored.number + 1;
                }
            }
        }
        self.readers = readers;
        any
    }

    fn check(&self, stored: &StoredEvent<'_>) -> Sample {
        let kept = self.history.get(&stored.number).expect("a reader got an event that was never acknowledged");
        kept.sample.assert_is(&stored.event);
        assert_eq!(stored.time, SystemTime::UNIX_EPOCH + Duration::from_millis(kept.time));
        kept.sample
    }

    fn assert_none_owed(&self, reader: &Reader, end: u64, now: Time) {
        let is_owed = |&(&number, kept): &(&u64, &Kept)| {
            kept.sample.is_on(reader.pattern) && !self.may_be_gone(&self.contents, number, now)
        };
        let skipped = self.contents.events.range(reader.next..end).find(is_owed);
        assert_eq!(skipped, None, "a reader of {} has a gap", self.options.name);
    }

    /// Whether the real stream, with these numbers, could be `contents`.
    fn could_be(&self, contents: &Contents, numbers: &[u64], last: u64, now: Time) -> bool {
        let first = numbers.first().copied().unwrap_or(u64::MAX);
        contents.last == last
            && contents.events.range(first..).map(|(number, _)| number).eq(numbers)
            && contents.events.range(..first).all(|(&number, _)| self.may_be_gone(contents, number, now))
    }

    /// Finds out how much of the `unanswered` commit of `time`, and of the latest removals, outlived a crash.
    pub fn recover(&mut self, real: &Stream, stepper: &mut Stepper, unanswered: &[Sample], time: Time, now: Time) {
        self.readers.clear();
        if self.options.in_memory {
            (self.contents, self.history) = Default::default();
            return self.before_removals.clear();
        }
        let (mut candidates, mut longer) = (std::mem::take(&mut self.before_removals), self.contents.clone());
        candidates.push(longer.clone());
        for &sample in unanswered.iter().filter(|sample| self.wants(sample)) {
            if longer.append(sample, time).is_ok() {
                candidates.push(longer.clone());
            }
        }
        let (numbers, last) = (read_all(real, stepper, Start::Number(0), |_| ()), real.info().last);
        let fits = |candidate: &Contents| {
            let mut trimmed = candidate.clone();
            trimmed.trim(self.options.limits);
            self.could_be(&trimmed, &numbers, last, now)
        };
        let Some(survivor) = candidates.into_iter().rfind(fits) else {
            let (before, limits) = (self.contents.events.keys(), self.options.limits);
            panic!(
                "stream {} had {before:?} of {}, and has {numbers:?} of {last}: {limits:?}",
                real.name(),
                self.contents.last
            );
        };
        self.contents = survivor;
        self.remember_and_trim();
    }

    /// The store has nothing left to do.
    pub fn compare(&mut self, real: &Stream, stepper: &mut Stepper, now: Time) {
        let (numbers, info) =
            (read_all(real, stepper, Start::Number(0), |stored| _ = self.check(&stored)), real.info());
        let (name, expected) = (real.name(), self.contents.events.keys());
        assert!(
            self.could_be(&self.contents, &numbers, info.last, now),
            "{name} has {numbers:?}, not {expected:?}: {info:?}"
        );
        self.contents.events.retain(|number, _| numbers.contains(number));
        assert!(
            self.contents.events.values().all(|kept| !self.is_too_old(kept, now - AGE_SLACK)),
            "{name} keeps old events"
        );
        assert_eq!((info.events, info.first), (numbers.len() as u64, *numbers.first().unwrap_or(&(info.last + 1))));
        if let Some(limit) = self.options.limits.bytes {
            assert!(info.bytes <= limit && info.bytes == self.contents.bytes_from(0), "{name} has the wrong size");
        }
        let mut lasts: Vec<_> =
            self.subjects.iter().map(|subject| self.contents.last_on(subject)).filter(|&last| last > 0).collect();
        lasts.sort_unstable();
        assert_eq!(read_all(real, stepper, Start::LastPerSubject, |_| ()), lasts);
        for reader in &self.readers {
            self.assert_none_owed(reader, u64::MAX, now);
        }
    }
}

/// Gives a stream's events to `each`, and returns their numbers.
pub fn read_all(
    stream: &Stream,
    stepper: &mut Stepper,
    start: Start,
    mut each: impl FnMut(StoredEvent<'_>),
) -> Vec<u64> {
    let (mut reader, mut numbers) = (stream.read(Pattern::new(">").unwrap(), start), Vec::new());
    loop {
        let Poll::Ready(page) = reader.poll_page(&mut Context::from_waker(std::task::Waker::noop())) else {
            assert!(stepper.read(), "a reader of {} hangs", stream.name());
            continue;
        };
        let page = page.unwrap();
        for stored in page.iter() {
            numbers.push(stored.number);
            each(stored);
        }
        if page.is_last {
            return numbers;
        }
    }
}
