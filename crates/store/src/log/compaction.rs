//! Gives back disk space. A segment goes once all its events are settled. If only a few are not,
//! they are copied to a new segment first, so that one absent subscriber cannot pin everybody's events.

use std::collections::BTreeMap;
use std::io;

use bellwire_core::Event;

use super::Log;
use super::indexes::OpenSegments;
use super::writer::Writer;
use crate::catalog::track::TrackId;
use crate::catalog::{Catalog, Segment};
use crate::segment::encoder::Encoder;
use crate::segment::file::SegmentFile;
use crate::segment::frame::Kind;
use crate::segment::index::Index;
use crate::segment::record::{Audience, Entry, Events, Heading};
use crate::segment::scanner::Record;

/// A segment is sparse if its unsettled events are at most this fraction of it, or the second when the disk is short.
const SPARSE_FRACTION: u64 = 4;
const PRESSED_SPARSE_FRACTION: u64 = 2;
/// Fewer sparse segments than this are left, since the oldest is often about to be settled anyway.
const SPARSE_SEGMENTS_MIN: usize = 3;
/// How many are emptied between two commits.
const EMPTIED_AT_ONCE_MAX: usize = 4;
/// Segments below this fraction of a full one are merged into any copy that is made, so that files stay few.
const SMALL_FRACTION: u64 = 64;
/// A head that is wholly settled is replaced once it is this long.
const SETTLED_HEAD_BYTES_MIN: u64 = 256 << 10;

/// The bytes that tracks have in a segment. They share events, so the truth lies between the two.
#[derive(Clone, Copy, Default)]
struct Use {
    segment: Segment,
    is_held: bool,
    by_all: u64,
    by_largest: u64,
}

impl Use {
    fn length(&self) -> u64 {
        self.segment.length.into()
    }

    /// Whether it is worth reading to find out. One that turned out dense is not, until half as much is held.
    fn may_be_sparse(&self, fraction: u64) -> bool {
        self.is_held && self.by_largest <= self.length() / fraction && self.by_all < self.segment.held / 2
    }
}

fn uses(catalog: &Catalog) -> BTreeMap<u64, Use> {
    let mut uses: BTreeMap<_, _> =
        catalog.segments.iter().map(|(&number, &segment)| (number, Use { segment, ..Use::default() })).collect();
    for holding in catalog.holdings() {
        let used = uses.entry(holding.segment).or_default();
        (used.is_held, used.by_all) = (true, used.by_all + holding.bytes);
        used.by_largest = used.by_largest.max(holding.bytes);
    }
    uses
}

impl Writer {
    /// When `stopping`, it leaves nothing in the log for the next start to replay.
    pub(super) fn tidy(&mut self, log: &Log, stopping: bool) -> io::Result<()> {
        let (mut uses, disk_bytes) = {
            let mut catalog = log.catalog.lock();
            catalog.has_freed = false;
            (uses(&catalog), catalog.disk_bytes())
        };
        let is_pressed = std::mem::take(&mut self.is_short_of_room) || disk_bytes > log.room() / 4 * 3;
        let head = self.head_number().and_then(|number| uses.remove(&number));
        let least = if is_pressed { 1 } else { SETTLED_HEAD_BYTES_MIN };
        let settled_head = head.filter(|head| !head.is_held && head.length() >= least);
        let garbage: u64 = uses.values().filter(|used| !used.is_held).chain(&settled_head).map(Use::length).sum();
        let has_garbage = settled_head.is_some() || uses.values().any(|used| !used.is_held);
        let is_needed = is_pressed && garbage >= log.room() / SMALL_FRACTION;
        let frees = has_garbage && (is_needed || self.is_snapshot_worth(garbage));
        if frees || self.is_behind || stopping && head.is_some() {
            if stopping || settled_head.is_some() && is_pressed {
                self.close_head(log)?;
            } else if settled_head.is_some() {
                self.roll(log)?;
            }
            self.checkpoint(log)?;
        }
        if stopping { Ok(()) } else { self.compact(log, &uses, is_pressed) }
    }

    fn compact(&mut self, log: &Log, uses: &BTreeMap<u64, Use>, is_pressed: bool) -> io::Result<()> {
        let fraction = if is_pressed { PRESSED_SPARSE_FRACTION } else { SPARSE_FRACTION };
        let candidates: Vec<_> = uses.iter().filter(|(_, used)| used.may_be_sparse(fraction)).collect();
        let bytes: u64 = candidates.iter().map(|(_, used)| used.length()).sum();
        let is_worth = candidates.len() >= SPARSE_SEGMENTS_MIN && self.is_snapshot_worth(bytes);
        if candidates.is_empty() || !is_pressed && !is_worth {
            return Ok(());
        }
        let mut sources = Vec::new();
        for &(&number, used) in candidates.iter().take(EMPTIED_AT_ONCE_MAX) {
            if measure(log, number)?.is_some_and(|bytes| bytes <= used.length() / PRESSED_SPARSE_FRACTION) {
                sources.push(number);
            } else if let Some(segment) = log.catalog.lock().segments.get_mut(&number) {
                segment.held = used.by_all;
            }
        }
        let has_more = candidates.len() > EMPTIED_AT_ONCE_MAX;
        log.catalog.lock().has_freed |= has_more;
        if sources.is_empty() {
            return Ok(());
        }
        let is_small = |used: &Use| used.is_held && used.length() < log.segment_bytes() / SMALL_FRACTION;
        for (&number, _) in uses.iter().filter(|(_, used)| is_small(used)).take(EMPTIED_AT_ONCE_MAX) {
            if !sources.contains(&number) && measure(log, number)?.is_some() {
                sources.push(number);
            }
        }
        copy(log, &sources)?;
        let garbage = uses.iter().filter(|(number, _)| sources.contains(number)).map(|(_, used)| used.length()).sum();
        // The old segments stay until a snapshot has the new one, so a start can do without that.
        if is_pressed || self.is_snapshot_worth(garbage) { self.checkpoint(log) } else { Ok(()) }
    }
}

/// The weight of a segment's unsettled events. It is `None` if the segment is damaged, which is left for its readers to report.
fn measure(log: &Log, segment: u64) -> io::Result<Option<u64>> {
    let mut bytes = 0;
    let is_whole = each_unsettled(log, segment, |_, _, event| {
        bytes += event.weight() as u64;
        Ok(())
    })?;
    Ok(is_whole.then_some(bytes))
}

/// Copies the unsettled events of `sources` to a new segment, and has the catalog look for them there.
fn copy(log: &Log, sources: &[u64]) -> io::Result<()> {
    let (salt, number) = {
        let mut catalog = log.catalog.lock();
        (catalog.salt, catalog.new_segment_number())
    };
    let mut encoder = Encoder::new(SegmentFile::copy(log.disk(), salt, number)?);
    for &source in sources {
        // The last audience in the source, and its id in the copy.
        let mut renamed = None;
        let is_whole = each_unsettled(log, source, |mut heading, audience, event| {
            if let Some((queued, audience)) = heading.queued.as_mut().zip(audience) {
                queued.audience = match renamed {
                    Some((old, new)) if old == queued.audience => new,
                    _ => renamed.insert((queued.audience, encoder.queued(audience, queued.number)?.audience)).1,
                };
            }
            encoder.push(heading, event, event.weight())
        })?;
        if !is_whole {
            return Err(io::ErrorKind::InvalidData.into());
        }
    }
    let mut index = Index::default();
    for entry in encoder.commit()? {
        index.add(&entry);
    }
    log.disk().sync()?;
    log.catalog.lock().segments.insert(number, Segment { length: encoder.file.length, ..Segment::default() });
    log.save_index(number, &index)?;
    let catalog = &mut *log.catalog.lock();
    for track in catalog.tracks.values_mut() {
        track.relocate(sources, number);
    }
    let held = catalog.holdings().filter(|holding| holding.segment == number).map(|holding| holding.bytes).sum();
    catalog.segments.entry(number).or_default().held = held;
    Ok(())
}

/// Gives `each` the events that somebody still needs `segment` for, each with a heading and an audience that leave
/// out those who no longer do. Returns whether the segment could be read whole.
fn each_unsettled(
    log: &Log,
    segment: u64,
    mut each: impl FnMut(Heading, Option<&Audience>, &Event<'_>) -> io::Result<()>,
) -> io::Result<bool> {
    let mut audiences = BTreeMap::new();
    let damage = OpenSegments::default().read_whole(log, segment, |Record { kind, place, body }| {
        if kind == Kind::Audience
            && let Some(Entry::Audience(id, audience)) = Entry::read(kind, place, body)
        {
            audiences.insert(id, still_holding(&log.catalog.lock(), &audience, segment));
        }
        let Some(events) = Events::read(body).filter(|_| kind == Kind::Events) else { return Ok(()) };
        let audience = events.heading.queued.and_then(|queued| audiences.get(&queued.audience));
        let needed = |heading: Heading, count| needed(&log.catalog.lock(), segment, heading, count, audience);
        if needed(events.heading, events.count).is_some() {
            for (index, event) in (0..).zip(events.iter()) {
                if let Some(heading) = needed(events.heading.after(index), 1) {
                    each(heading, audience, &event)?;
                }
            }
        }
        Ok(())
    })?;
    Ok(damage.is_none())
}

/// The members of `audience` that have unsettled events in `segment`.
fn still_holding(catalog: &Catalog, audience: &Audience, segment: u64) -> Audience {
    let holds = |consumer| {
        let track = catalog.tracks.get(&TrackId { owner: consumer, lane: audience.lane });
        track.is_some_and(|track| track.holdings.iter().any(|holding| holding.segment == segment))
    };
    Audience {
        lane: audience.lane,
        members: audience.members.iter().copied().filter(|it| holds(it.consumer)).collect(),
    }
}

/// `heading` with only the parts under which any of its `count` events is unsettled, if there is such a part.
fn needed(
    catalog: &Catalog,
    segment: u64,
    heading: Heading,
    count: u32,
    audience: Option<&Audience>,
) -> Option<Heading> {
    let needs = |id, numbers| catalog.tracks.get(&id).is_some_and(|track| track.needs(segment, &numbers));
    let stream = heading.stream.filter(|stream| needs(TrackId::of_stream(stream.id), stream.numbers(count)));
    let queued = heading.queued.filter(|queued| {
        let mut members = audience.iter().flat_map(|audience| &audience.members);
        members.any(|member| needs(TrackId::of_delivery(member.consumer, queued.number), queued.numbers(count)))
    });
    (stream.is_some() || queued.is_some()).then_some(Heading { stream, queued, ..heading })
}
