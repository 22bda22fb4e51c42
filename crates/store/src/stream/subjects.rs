//! The latest events on each of a stream's subjects, as the segments' indexes give them.

use std::io;
use std::ops::Range;

use bellwire_core::subject::Pattern;
use foldhash::HashMap;
use rangemap::RangeSet;
use smallvec::SmallVec;

use super::Stream;

/// An event's number and weight.
pub(super) type Kept = (u64, u32);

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
        let (log, mut subjects, mut from) = (&stream.0.log, Self { latest: HashMap::default(), depth }, 0);
        loop {
            let _in_use = log.segments_in_use.read();
            let catalog = log.catalog.lock();
            let track = catalog.tracks.get(&stream.track());
            let next = track.and_then(|track| Some((track, track.holding_from(from)?)));
            let Some((track, holding)) = next.filter(|(_, holding)| from.max(holding.numbers.start) < end) else {
                return Ok(subjects);
            };
            let (segment, numbers) = (holding.segment, from.max(holding.numbers.start)..holding.numbers.end.min(end));
            let unsettled: RangeSet<_> = track.unsettled(&numbers).collect();
            drop(catalog);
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
                let Range { start, end } = posting.numbers();
                let weight = (u64::from(posting.weight) / (end - start).max(1)) as u32;
                for number in unsettled.overlapping(start..end).flat_map(|it| it.start.max(start)..it.end.min(end)) {
                    if let Some(oldest) = subjects.push(&subject, (number, weight)) {
                        displaced(oldest);
                    }
                }
            }
            from = numbers.end;
        }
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
