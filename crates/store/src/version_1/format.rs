//! The state file and the records of format version 1, as far as reading them takes.
//!
//! ```text
//! events   time:8 events:4 weight:4 shares:4 event... share...
//! share    queue:8 number:8 previous offset:4 previous length:4 tag:4
//! ```
//! A record has a share for each subscription that its events matched. Each queue numbers its deliveries by
//! itself, on from `number`, event by event. Frames and events are as they are now.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;

use bytes::Buf;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::segment_name;
use crate::OpenError;
use crate::catalog::track::{TrackId, lane_of};
use crate::catalog::{Mark, Notes};
use crate::log::recovery::Opening;
use crate::segment::frame::{Kind, Place, Seed};
use crate::segment::scanner::{Record, Scanner};

const EVENTS_HEADER_BYTES: usize = 20;
const SHARE_BYTES: usize = 28;
/// The length of the segment that was being written is a multiple of this.
const GROWTH_BYTES: u64 = 16 << 10;
/// Events that were copied out of an older segment. They count once the state file says so.
pub(super) const MOVED: Kind = Kind::Copied;

#[derive(Serialize, Deserialize)]
pub(super) struct Catalog {
    pub(super) salt: u32,
    head: u64,
    /// Each segment's length.
    pub(super) segments: BTreeMap<u64, u32>,
    pub(super) queues: BTreeMap<u64, Queue>,
    pub(super) marks: BTreeMap<Vec<u8>, Mark>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Queue {
    /// A queue with none has been closed.
    pub(super) notes: Notes,
    pub(super) lanes: BTreeMap<u8, Lane>,
}

/// A queue's deliveries of one priority.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Lane {
    pub(super) next: u64,
    #[serde(with = "ranges")]
    pub(super) settled: RangeSet<u64>,
    /// By number.
    pub(super) extents: VecDeque<Extent>,
}

/// Consecutive deliveries in one segment.
#[derive(Serialize, Deserialize)]
pub(super) struct Extent {
    pub(super) numbers: Range<u64>,
    pub(super) segment: u64,
    last: Place,
    records: u32,
    bytes: u64,
}

#[derive(Deserialize)]
enum Change {
    Note { queue: u64, key: Vec<u8>, value: Option<Vec<u8>> },
    Settled { queue: u64, numbers: Vec<Range<u64>> },
    Closed { queue: u64 },
    Mark { publisher: Vec<u8>, mark: Mark },
}

/// The body of a record of events.
pub(super) struct Events<'a> {
    pub(super) time: u64,
    pub(super) count: u32,
    pub(super) encoded: &'a [u8],
    /// Sorted by queue.
    shares: &'a [[u8; SHARE_BYTES]],
}

/// All of one queue's shares in a record.
pub(super) struct Claim {
    pub(super) lane: TrackId,
    pub(super) numbers: Range<u64>,
    pub(super) tags: Vec<u32>,
}

impl<'a> Events<'a> {
    pub(super) fn read(body: &'a [u8]) -> Option<Self> {
        let (mut fields, rest) = body.split_at_checked(EVENTS_HEADER_BYTES)?;
        let (time, count, _weight) = (fields.get_u64_le(), fields.get_u32_le(), fields.get_u32_le());
        let (encoded, shares) = rest.split_at(rest.len().checked_sub(fields.get_u32_le() as usize * SHARE_BYTES)?);
        Some(Self { time, count, encoded, shares: shares.as_chunks().0 })
    }

    pub(super) fn claims(&self) -> impl Iterator<Item = Claim> {
        self.shares.chunk_by(|a, b| a[..8] == b[..8]).map(|shares| {
            let mut fields = &shares[0][..];
            let (owner, number) = (fields.get_u64_le(), fields.get_u64_le());
            Claim {
                lane: TrackId::of_delivery(owner, number),
                numbers: number..number + u64::from(self.count) * shares.len() as u64,
                tags: shares.iter().map(|share| (&share[SHARE_BYTES - 4..]).get_u32_le()).collect(),
            }
        })
    }
}

impl Lane {
    pub(super) fn has_unsettled(&self, numbers: &Range<u64>) -> bool {
        self.settled.gaps(numbers).next().is_some()
    }

    /// Whether it looks for the delivery `number` in `segment`.
    pub(super) fn expects(&self, number: u64, segment: u64) -> bool {
        let extent = self.extents.get(self.extents.partition_point(|extent| extent.numbers.end <= number));
        extent.is_some_and(|extent| extent.segment == segment && extent.numbers.contains(&number))
    }
}

impl Catalog {
    pub(super) fn lane(&self, id: TrackId) -> Option<&Lane> {
        self.queues.get(&id.owner)?.lanes.get(&id.lane)
    }

    pub(super) fn lane_mut(&mut self, id: TrackId) -> Option<&mut Lane> {
        self.queues.get_mut(&id.owner)?.lanes.get_mut(&id.lane)
    }

    /// Reads the state file's `body`, checks every segment, and applies the commits since.
    pub(super) fn recover(opening: &Opening<'_>, body: &[u8]) -> Result<Self, OpenError> {
        let mut catalog: Self = postcard::from_bytes(body).map_err(|_| opening.damaged_state())?;
        let is_later = |name| super::segment_number(name).is_some_and(|number| number > catalog.head);
        if opening.files.iter().any(|(name, &length)| length > 0 && is_later(name)) {
            return Err(opening.damaged_state());
        }
        for (number, length) in catalog.segments.clone() {
            let (name, seed, failed) =
                (segment_name(number), Seed::new(catalog.salt, number), |error| opening.failed(error));
            let Some(mut scanner) = opening.scanner(&name, seed, length)? else { continue };
            if let Some(offset) = scanner.each(0..length, |_| Ok(())).map_err(failed)? {
                opening.report_record(&name, offset)?;
            }
            if number == catalog.head {
                let found = opening.files[&name];
                let mut scanner = Scanner::new(scanner.file, seed, found);
                let end = catalog.replay(&mut scanner, length).map_err(failed)?;
                // After a kill, what was just read may be only in the kernel's memory.
                scanner.file.sync().map_err(failed)?;
                if !found.is_multiple_of(GROWTH_BYTES) {
                    opening.report(&name, "it has been cut short")?;
                } else if scanner.remainder(end).map_err(failed)?.is_damage {
                    opening.report_record(&name, end)?;
                }
            }
        }
        catalog.queues.retain(|_, queue| !queue.notes.is_empty());
        Ok(catalog)
    }

    /// Applies the head's whole commits from `offset` on. Returns where its intact records end.
    fn replay(&mut self, scanner: &mut Scanner, mut offset: u32) -> io::Result<u32> {
        let (mut changes, mut claims) = (Vec::new(), Vec::new());
        while let Some(Record { kind, place, body }) = scanner.record(offset)? {
            offset = place.end();
            match kind {
                Kind::Commands => changes.extend(postcard::from_bytes::<Vec<Change>>(body).map_err(io::Error::other)?),
                Kind::Events => claims.extend(Events::read(body).ok_or(io::ErrorKind::InvalidData)?.claims()),
                Kind::End => {
                    for change in changes.drain(..) {
                        self.apply(change);
                    }
                    for claim in claims.drain(..) {
                        self.add(claim);
                    }
                    self.segments.insert(self.head, offset);
                }
                _ => {}
            }
        }
        Ok(offset)
    }

    fn add(&mut self, Claim { lane, numbers, .. }: Claim) {
        let Some(queue) = self.queues.get_mut(&lane.owner) else { return };
        let (lane, segment) = (queue.lanes.entry(lane.lane).or_default(), self.head);
        lane.next = numbers.end;
        match lane.extents.back_mut() {
            Some(last) if (last.segment, last.numbers.end) == (segment, numbers.start) => {
                last.numbers.end = numbers.end
            }
            _ => lane.extents.push_back(Extent { numbers, segment, last: Place::default(), records: 0, bytes: 0 }),
        }
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Note { queue, key, value } => {
                let notes = &mut self.queues.entry(queue).or_default().notes;
                match value {
                    Some(value) => notes.insert(key, value),
                    None => notes.remove(&key),
                };
            }
            Change::Settled { queue, numbers } => {
                for numbers in numbers.into_iter().filter(|numbers| !numbers.is_empty()) {
                    if let Some(lane) = self.lane_mut(TrackId { owner: queue, lane: lane_of(numbers.start) }) {
                        lane.settled.insert(numbers);
                    }
                }
            }
            Change::Closed { queue } => _ = self.queues.remove(&queue),
            Change::Mark { publisher, mark } => _ = self.marks.insert(publisher, mark),
        }
    }
}

/// A set as the list of its ranges.
mod ranges {
    use super::*;

    pub(super) fn serialize<S: serde::Serializer>(set: &RangeSet<u64>, to: S) -> Result<S::Ok, S::Error> {
        set.iter().collect::<Vec<_>>().serialize(to)
    }

    pub(super) fn deserialize<'a, D: serde::Deserializer<'a>>(from: D) -> Result<RangeSet<u64>, D::Error> {
        Ok(Vec::<Range<u64>>::deserialize(from)?.into_iter().filter(|range| !range.is_empty()).collect())
    }
}
