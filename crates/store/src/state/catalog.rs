//! All that is stored apart from the events themselves: the queues, and where their events are.
//!
//! These types are the format. Changing one needs a new version, and a migration.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use bellwire_core::{LANE_NUMBERS, Load};
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use crate::segments::record::Place;

/// An extent is read in one go, so it ends at this many records or bytes.
const EXTENT_RECORDS_MAX: u32 = 256;
const EXTENT_BYTES_MAX: u64 = 384 << 10;

/// Events are in it once they are on disk. Other changes are made here first, and then written.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub(crate) salt: u32,
    /// The segment that is being written, from 1.
    pub(crate) head: u64,
    /// Each segment's length.
    pub(crate) segments: BTreeMap<u64, u32>,
    pub(crate) queues: BTreeMap<u64, Queue>,
    /// By publisher.
    pub(crate) marks: BTreeMap<Vec<u8>, Mark>,
    #[serde(skip)]
    unwritten: BTreeSet<(u64, Part)>,
    /// The bytes of the extents that have been let go since the last tidying.
    #[serde(skip)]
    pub(crate) freed: u64,
}

/// A part of a queue that can change.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Note(Vec<u8>),
    Lane(u8),
    Whole,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Queue {
    /// What its owner says of it. A queue with none has been closed.
    pub(crate) notes: BTreeMap<Vec<u8>, Vec<u8>>,
    pub(crate) lanes: BTreeMap<u8, Lane>,
}

/// A queue's deliveries of one priority.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Lane {
    /// The number of the next.
    pub(crate) next: u64,
    #[serde(with = "ranges")]
    pub(crate) settled: RangeSet<u64>,
    /// By number. None is wholly settled.
    pub(crate) extents: VecDeque<Extent>,
}

/// Consecutive deliveries in one segment. Each of its records points to the one before, so the
/// index stays small however the queues' events are mixed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub(crate) numbers: Range<u64>,
    pub(crate) segment: u64,
    pub(crate) last: Place,
    pub(crate) records: u32,
    pub(crate) bytes: u64,
}

/// How far a publisher's sequence numbers have got.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) last: u64,
    /// Some of these were refused, so none of them counts as a duplicate.
    pub(crate) doubtful: Range<u64>,
}

/// What one record adds to one queue.
pub(crate) struct Addition {
    pub(crate) queue: u64,
    pub(crate) previous: Place,
    /// The record alone.
    pub(crate) extent: Extent,
}

/// A change as the log has it. Each gives a new state, so that applying one twice does no harm.
#[derive(Serialize, Deserialize)]
pub(crate) enum Change {
    Note { queue: u64, key: Vec<u8>, value: Option<Vec<u8>> },
    Settled { queue: u64, numbers: Vec<Range<u64>> },
    Closed { queue: u64 },
    Mark { publisher: Vec<u8>, mark: Mark },
}

pub(crate) fn lane_of(number: u64) -> u8 {
    (number / LANE_NUMBERS) as u8
}

impl Extent {
    /// Whether a record that starts at `number` in `segment` may join it.
    pub(crate) fn has_room_for(&self, segment: u64, number: u64) -> bool {
        (self.segment, self.numbers.end) == (segment, number)
            && self.records < EXTENT_RECORDS_MAX
            && self.bytes < EXTENT_BYTES_MAX
    }
}

impl Addition {
    /// Joins the record to `last` if it points there, and otherwise returns the extent that it starts.
    pub(crate) fn join(self, last: Option<&mut Extent>) -> Option<Extent> {
        let Some(last) = last.filter(|last| (last.segment, last.last) == (self.extent.segment, self.previous)) else {
            return Some(self.extent);
        };
        (last.numbers.end, last.last) = (self.extent.numbers.end, self.extent.last);
        (last.records, last.bytes) = (last.records + 1, last.bytes + self.extent.bytes);
        None
    }
}

impl Lane {
    pub(crate) fn is_settled(&self, numbers: &Range<u64>) -> bool {
        self.settled.get(&numbers.start).is_some_and(|settled| settled.end >= numbers.end)
    }

    /// The place of the first extent that ends after `number`.
    pub(crate) fn place_of(&self, number: u64) -> usize {
        self.extents.partition_point(|extent| extent.numbers.end <= number)
    }

    /// What is unsettled. The bytes of an extent that is partly so are an estimate.
    pub(crate) fn load(&self) -> Load {
        let unsettled = |extent: &Extent| {
            let events: u64 = self.settled.gaps(&extent.numbers).map(|gap| gap.end - gap.start).sum();
            let bytes = extent.bytes * events / (extent.numbers.end - extent.numbers.start).max(1);
            Load { events: events as usize, bytes: bytes as usize }
        };
        self.extents.iter().map(unsettled).sum()
    }
}

impl Catalog {
    pub(crate) fn new(salt: u32) -> Self {
        Self { salt, ..Self::default() }
    }

    pub(crate) fn lane(&self, queue: u64, number: u64) -> Option<&Lane> {
        self.queues.get(&queue)?.lanes.get(&lane_of(number))
    }

    pub(crate) fn lanes(&self) -> impl Iterator<Item = (u64, &Lane)> {
        self.queues.iter().flat_map(|(&id, queue)| queue.lanes.values().map(move |lane| (id, lane)))
    }

    pub(crate) fn disk_bytes(&self) -> u64 {
        self.segments.values().map(|&length| u64::from(length)).sum()
    }

    pub(crate) fn add(&mut self, addition: Addition) {
        let Some(queue) = self.queues.get_mut(&addition.queue) else { return };
        let lane = queue.lanes.entry(lane_of(addition.extent.numbers.start)).or_default();
        lane.next = addition.extent.numbers.end;
        let started = addition.join(lane.extents.back_mut());
        lane.extents.extend(started);
    }

    /// Sets or removes a note of a queue that exists, or with `create`, of a new one.
    pub(crate) fn note(&mut self, queue: u64, key: Vec<u8>, value: Option<Vec<u8>>, create: bool) {
        if create || self.queues.get(&queue).is_some_and(|queue| !queue.notes.is_empty()) {
            let notes = &mut self.queues.entry(queue).or_default().notes;
            match value {
                Some(value) => notes.insert(key.clone(), value.into_boxed_slice().into()),
                None => notes.remove(&key),
            };
            self.unwritten.insert((queue, Part::Note(key)));
        }
    }

    pub(crate) fn settle(&mut self, queue: u64, numbers: Range<u64>) {
        let index = lane_of(numbers.start);
        let lane = self.queues.get_mut(&queue).and_then(|queue| queue.lanes.get_mut(&index));
        let Some(lane) = lane.filter(|_| !numbers.is_empty()) else { return };
        lane.settled.insert(numbers.clone());
        let mut place = lane.place_of(numbers.start);
        while let Some(extent) = lane.extents.get(place).filter(|extent| extent.numbers.start < numbers.end) {
            if lane.is_settled(&extent.numbers) {
                self.freed += extent.bytes;
                lane.extents.remove(place);
            } else {
                place += 1;
            }
        }
        self.unwritten.insert((queue, Part::Lane(index)));
    }

    /// The queue will not be there after a restart, but its events can be read until it is discarded.
    pub(crate) fn close(&mut self, id: u64) {
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.notes.clear();
            self.unwritten.insert((id, Part::Whole));
        }
    }

    pub(crate) fn discard(&mut self, queue: u64) {
        let lanes = self.queues.remove(&queue).into_iter().flat_map(|queue| queue.lanes.into_values());
        self.freed += lanes.flat_map(|lane| lane.extents).map(|extent| extent.bytes).sum::<u64>();
    }

    pub(crate) fn has_unwritten(&self) -> bool {
        !self.unwritten.is_empty()
    }

    /// The changes since the last call.
    pub(crate) fn take_changes(&mut self) -> Vec<Change> {
        let change = |(id, part)| match (self.queues.get(&id).filter(|queue| !queue.notes.is_empty()), part) {
            (None, _) | (_, Part::Whole) => Change::Closed { queue: id },
            (Some(queue), Part::Note(key)) => Change::Note { queue: id, value: queue.notes.get(&key).cloned(), key },
            (Some(queue), Part::Lane(index)) => {
                Change::Settled { queue: id, numbers: queue.lanes[&index].settled.iter().cloned().collect() }
            }
        };
        std::mem::take(&mut self.unwritten).into_iter().map(change).collect()
    }

    pub(crate) fn replay(&mut self, change: Change) {
        match change {
            Change::Note { queue, key, value } => self.note(queue, key, value, true),
            Change::Settled { queue, numbers } => {
                for numbers in numbers {
                    self.settle(queue, numbers);
                }
            }
            Change::Closed { queue } => self.discard(queue),
            Change::Mark { publisher, mark } => _ = self.marks.insert(publisher, mark),
        }
    }
}

/// A set as a list of its ranges, so that the format does not depend on the set's crate.
mod ranges {
    use super::*;

    pub(super) fn serialize<S: serde::Serializer>(set: &RangeSet<u64>, to: S) -> Result<S::Ok, S::Error> {
        set.iter().collect::<Vec<_>>().serialize(to)
    }

    pub(super) fn deserialize<'a, D: serde::Deserializer<'a>>(from: D) -> Result<RangeSet<u64>, D::Error> {
        Ok(Vec::<Range<u64>>::deserialize(from)?.into_iter().filter(|range| !range.is_empty()).collect())
    }
}
