//! A stream's events by subject, as the segments' indexes give them.

use std::io;
use std::ops::Range;

use bellwire_core::subject::Pattern;
use foldhash::HashMap;
use rangemap::RangeSet;
use smallvec::SmallVec;

use super::Stream;
use crate::catalog::ranges::{length, overlap};

/// An event's number and weight.
pub(super) type Kept = (u64, u32);

/// Events of a stream with consecutive numbers, on one subject and in one segment.
pub(super) struct Run<'a> {
    pub(super) segment: u64,
    pub(super) subject: &'a [u8],
    pub(super) numbers: Range<u64>,
    /// Of each, on average.
    pub(super) weight: u32,
}

/// Gives `each` the stream's events among `within` that `pattern` matches. Segments come in order, and so does each
/// subject. With no pattern it gives them all, with no subjects, and reads nothing.
pub(super) fn each_run(
    stream: &Stream,
    pattern: Option<&Pattern>,
    mut within: Range<u64>,
    mut each: impl FnMut(Run<'_>),
) -> io::Result<()> {
    let log = &stream.0.log;
    loop {
        let _in_use = log.segments_in_use.read();
        let catalog = log.catalog.lock();
        let next =
            catalog.tracks.get(&stream.track()).and_then(|track| Some((track, track.holding_from(within.start)?)));
        let Some((track, holding)) = next.filter(|(_, holding)| !overlap(&holding.numbers, &within).is_empty()) else {
            return Ok(());
        };
        let (segment, numbers) = (holding.segment, overlap(&holding.numbers, &within));
        let (unsettled, weight): (RangeSet<_>, _) =
            (track.unsettled(&numbers).collect(), holding.bytes / holding.events.max(1));
        drop(catalog);
        within.start = numbers.end;
        let Some(pattern) = pattern else {
            for numbers in unsettled {
                each(Run { segment, subject: b"", numbers, weight: weight as u32 });
            }
            continue;
        };
        // They are gathered first, since a damaged index is asked twice.
        let postings = log.look_up(segment, |index| {
            let mut postings = Vec::<(SmallVec<[u8; 16]>, _)>::new();
            index.by_subject(stream.id(), pattern, numbers.start, &mut |subject, posting| {
                if unsettled.overlaps(&posting.numbers()) {
                    postings.push((SmallVec::from_slice(subject), *posting));
                }
            })?;
            Ok(postings)
        })?;
        for (subject, posting) in postings {
            let weight = (u64::from(posting.weight) / length(posting.numbers()).max(1)) as u32;
            for numbers in unsettled.overlapping(posting.numbers()).map(|it| overlap(it, &posting.numbers())) {
                each(Run { segment, subject: &subject, numbers, weight });
            }
        }
    }
}

/// The last few events of each subject, oldest first.
pub(super) struct Subjects {
    latest: HashMap<SmallVec<[u8; 16]>, SmallVec<[Kept; 1]>>,
    /// How many those are at most.
    pub(super) depth: u64,
}

impl Subjects {
    /// Reads those of the subjects that `pattern` matches, from the events before `end`. Older ones go to `displaced`.
    pub(super) fn load(
        stream: &Stream,
        pattern: &Pattern,
        depth: u64,
        end: u64,
        mut displaced: impl FnMut(Kept),
    ) -> io::Result<Self> {
        let mut subjects = Self { latest: HashMap::default(), depth };
        each_run(stream, Some(pattern), 0..end, |Run { subject, numbers, weight, .. }| {
            for number in numbers {
                if let Some(oldest) = subjects.push(subject, (number, weight)) {
                    displaced(oldest);
                }
            }
        })?;
        Ok(subjects)
    }

    pub(super) fn len(&self) -> usize {
        self.latest.len()
    }

    /// Returns the event that no longer is among the subject's last.
    pub(super) fn push(&mut self, subject: &[u8], new: Kept) -> Option<Kept> {
        let Some(kept) = self.latest.get_mut(subject) else {
            self.latest.insert(SmallVec::from_slice(subject), [new].into());
            return None;
        };
        let oldest = (kept.len() as u64 >= self.depth && !kept.is_empty()).then(|| kept.remove(0));
        kept.push(new);
        oldest
    }

    /// Forgets a subject's events that have been removed.
    pub(super) fn forget(&mut self, subject: &[u8], is_removed: impl Fn(u64) -> bool) {
        if let Some(kept) = self.latest.get_mut(subject) {
            kept.retain(|&mut (number, _)| !is_removed(number));
        }
    }

    pub(super) fn last(&self, subject: &[u8]) -> Option<Kept> {
        self.latest.get(subject)?.last().copied()
    }

    pub(super) fn numbers(&self) -> RangeSet<u64> {
        self.latest.values().flatten().map(|&(number, _)| number..number + 1).collect()
    }
}
