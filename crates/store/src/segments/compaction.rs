//! Gives back disk space. A segment goes once all its events are settled. If only a few are not,
//! they are copied to the head first, so that one absent subscriber cannot pin everybody's events.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use crate::segments::encoder::Encoder;
use crate::segments::reader::Records;
use crate::segments::record::{Events, Holding};
use crate::segments::writer::Writer;
use crate::state::catalog::{Addition, Catalog, Extent, lane_of};

/// A segment is sparse if its unsettled events are at most this fraction of a full one.
const SPARSE_FRACTION: u64 = 4;
/// Fewer sparse segments than this are left, since the oldest is often about to be settled anyway.
const SPARSE_SEGMENTS_MIN: usize = 3;
/// How many are emptied between two commits.
const EMPTIED_AT_ONCE_MAX: usize = 4;
/// A head that is wholly settled is replaced once it is this long.
const SETTLED_HEAD_BYTES_MIN: u32 = 256 << 10;

/// The bytes that queues have in a segment. They share events, so the truth lies between these.
#[derive(Clone, Copy, Default)]
struct Use {
    by_all: u64,
    by_largest: u64,
}

fn uses(catalog: &Catalog) -> BTreeMap<u64, Use> {
    let mut uses: BTreeMap<_, _> = catalog.segments.keys().map(|&number| (number, Use::default())).collect();
    for (_, lane) in catalog.lanes() {
        let mut own = BTreeMap::<_, u64>::new();
        for extent in &lane.extents {
            *own.entry(extent.segment).or_default() += extent.bytes;
        }
        for (number, bytes) in own {
            let all = uses.entry(number).or_default();
            *all = Use { by_all: all.by_all + bytes, by_largest: all.by_largest.max(bytes) };
        }
    }
    uses
}

impl Writer<'_> {
    /// When `stopping`, it leaves nothing in the log for the next start to replay.
    pub(crate) fn tidy(&mut self, stopping: bool) -> io::Result<()> {
        let (mut uses, head, head_bytes, disk_bytes) = {
            let mut catalog = self.shared.catalog.lock();
            catalog.freed = 0;
            let head_bytes = catalog.segments.get(&catalog.head).copied().unwrap_or(0);
            (uses(&catalog), catalog.head, head_bytes, catalog.disk_bytes())
        };
        let pressed = std::mem::take(&mut self.short_of_room) || disk_bytes > self.shared.space.lock().room / 4 * 3;
        let head_is_settled = uses.remove(&head).is_some_and(|used| used.by_all == 0);
        let roll = head_is_settled && head_bytes > if pressed { 0 } else { SETTLED_HEAD_BYTES_MIN };
        if roll
            || self.is_state_stale()
            || uses.values().any(|used| used.by_all == 0)
            || stopping && self.head.is_some()
        {
            self.checkpoint(roll)?;
        }
        let bytes_max = self.segment_bytes() / SPARSE_FRACTION;
        uses.retain(|number, used| {
            (1..=bytes_max).contains(&used.by_largest)
                && self.dense.get(number).is_none_or(|&before| used.by_all <= before / 2)
        });
        if stopping || uses.len() < if pressed { 1 } else { SPARSE_SEGMENTS_MIN } {
            return Ok(());
        }
        let mut emptied = false;
        for (&number, used) in uses.iter().take(EMPTIED_AT_ONCE_MAX) {
            if self.empty(number, bytes_max)? {
                emptied = true;
            } else {
                self.dense.insert(number, used.by_all);
            }
        }
        self.shared.catalog.lock().freed += u64::from(uses.len() > EMPTIED_AT_ONCE_MAX);
        if emptied { self.checkpoint(false) } else { Ok(()) }
    }

    /// Moves a segment's unsettled events to the head, unless there are too many or some cannot be read.
    fn empty(&mut self, segment: u64, bytes_max: u64) -> io::Result<bool> {
        let shared = self.shared;
        let (extents, salt): (Vec<_>, _) = {
            let catalog = shared.catalog.lock();
            let all = catalog.lanes().flat_map(|(queue, lane)| lane.extents.iter().map(move |extent| (queue, extent)));
            let here = all.filter(|(_, extent)| extent.segment == segment);
            (here.map(|(queue, extent)| (queue, extent.clone())).collect(), catalog.salt)
        };
        let mut records = Records::new(shared.disk(), salt, segment);
        if extents.iter().any(|(queue, extent)| records.read(*queue, extent, 0).is_err() || records.bytes > bytes_max) {
            return Ok(false);
        }
        let head = self.head_with_room()?;
        let mut encoder = Encoder::new(head);
        for record in records.by_offset.values().filter_map(|record| Events::read(record)) {
            let catalog = shared.catalog.lock();
            let is_held = |Holding { queue, numbers, .. }: &Holding<'_>| {
                catalog.lane(*queue, numbers.start).is_some_and(|lane| !lane.is_settled(numbers))
            };
            let holdings: Vec<_> = record.holdings().filter(is_held).collect();
            drop(catalog);
            if !holdings.is_empty() {
                encoder.write_moved(&record, &holdings)?;
            }
        }
        let additions = encoder.additions;
        head.end_commit()?;
        head.sync()?;
        let mut catalog = shared.catalog.lock();
        catalog.segments.insert(head.number, head.length);
        replace_extents(&mut catalog, segment, additions);
        Ok(true)
    }
}

fn replace_extents(catalog: &mut Catalog, segment: u64, additions: Vec<Addition>) {
    let mut moved = BTreeMap::<_, VecDeque<Extent>>::new();
    for addition in additions {
        let extents = moved.entry((addition.queue, lane_of(addition.extent.numbers.start))).or_default();
        let started = addition.join(extents.back_mut());
        extents.extend(started);
    }
    for (&id, queue) in &mut catalog.queues {
        for (&index, lane) in &mut queue.lanes {
            lane.extents.retain(|extent| extent.segment != segment);
            let Some(mut moved) = moved.remove(&(id, index)) else { continue };
            moved.retain(|extent| !lane.is_settled(&extent.numbers));
            lane.extents.extend(moved);
            lane.extents.make_contiguous().sort_by_key(|extent| extent.numbers.start);
        }
    }
}
