//! Writes one commit to the end of a segment.

use std::io;
use std::time::Duration;

use bellwire_core::{Append, Event, LANE_NUMBERS, Recipient};
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::disk::DiskFile;
use crate::segments::record::{
    self, EVENTS_HEADER_BYTES, Events, HEADER_BYTES, Holding, Kind, Place, Seed, Share, Summary,
};
use crate::state::catalog::{Addition, Catalog, Change, Extent, lane_of};

/// A record of events ends once it is this long.
const RECORD_BYTES: usize = 64 << 10;
/// The buffer is written out once it is this long, while it is still in the CPU's cache.
const BUFFER_BYTES: usize = 256 << 10;
/// The length of the segment that is being written is a multiple of this, which shows if it is cut.
pub(crate) const GROWTH_BYTES: u64 = 16 << 10;

/// The segment that is being written.
pub(crate) struct Head {
    pub(crate) number: u64,
    pub(crate) file: Box<dyn DiskFile>,
    seed: Seed,
    /// The end of the last record, and of the last that is surely on disk.
    pub(crate) length: u32,
    synced: u32,
    allocated: u64,
    /// How much more than is needed to allocate.
    ahead: u64,
    buffer: Vec<u8>,
}

impl Head {
    pub(crate) fn new(number: u64, file: Box<dyn DiskFile>, salt: u32, ahead: u64) -> Self {
        let seed = Seed::new(salt, number);
        Self { number, file, seed, length: 0, synced: 0, allocated: 0, ahead, buffer: Vec::new() }
    }

    /// Starts a record, and returns where it is in the buffer.
    fn begin(&mut self, room: usize) -> usize {
        self.buffer.resize(self.buffer.len() + HEADER_BYTES + room, 0);
        self.buffer.len() - HEADER_BYTES - room
    }

    fn finish(&mut self, start: usize, kind: Kind) -> io::Result<Place> {
        u32::try_from(self.length as usize + self.buffer.len()).map_err(|_| io::ErrorKind::FileTooLarge)?;
        let place = Place { offset: self.length + start as u32, length: (self.buffer.len() - start) as u32 };
        record::seal(&mut self.buffer[start..], kind, self.synced, self.seed, place.offset);
        if self.buffer.len() >= BUFFER_BYTES || kind == Kind::End {
            let end = u64::from(place.offset + place.length);
            if end > self.allocated {
                self.allocated = (end + self.ahead).next_multiple_of(GROWTH_BYTES);
                self.file.resize(self.allocated)?;
            }
            self.file.write(self.length.into(), &self.buffer)?;
            self.length = end as u32;
            self.buffer.clear();
            self.buffer.shrink_to(2 * BUFFER_BYTES);
        }
        Ok(place)
    }

    pub(crate) fn write_changes(&mut self, changes: &[Change]) -> io::Result<()> {
        if !changes.is_empty() {
            let start = self.begin(0);
            self.buffer = postcard::to_extend(changes, std::mem::take(&mut self.buffer)).map_err(io::Error::other)?;
            self.finish(start, Kind::Changes)?;
        }
        Ok(())
    }

    /// Ends a commit. An empty one after a sync shows that damage before it is not a torn write.
    pub(crate) fn end_commit(&mut self) -> io::Result<()> {
        let start = self.begin(0);
        self.finish(start, Kind::End).map(drop)
    }

    pub(crate) fn sync(&mut self) -> io::Result<()> {
        if self.synced < self.length {
            self.file.sync()?;
            self.synced = self.length;
        }
        Ok(())
    }
}

/// Where a lane has got to in the commit being written.
#[derive(Default)]
pub(crate) struct Tip {
    pub(crate) next: u64,
    extent: Option<Extent>,
}

/// Writes records of events, and notes what to add to the catalog once they are on disk.
pub(crate) struct Encoder<'a> {
    head: &'a mut Head,
    /// By queue and lane.
    pub(crate) tips: HashMap<(u64, u8), Tip>,
    pub(crate) additions: Vec<Addition>,
    shares: Vec<Share>,
}

/// A record that more events may join.
struct Open<'a> {
    start: usize,
    lane: u8,
    recipients: &'a [Recipient],
    subject: &'a [u8],
    summary: Summary,
}

impl<'a> Encoder<'a> {
    pub(crate) fn new(head: &'a mut Head) -> Self {
        Self { head, tips: HashMap::default(), additions: Vec::new(), shares: Vec::new() }
    }

    /// Consecutive events for the same recipients share a record, whoever published them.
    pub(crate) fn write_new<'c>(
        &mut self,
        appends: impl Iterator<Item = &'c Append>,
        time: Duration,
        catalog: &Mutex<Catalog>,
    ) -> io::Result<()> {
        let mut open: Option<Open<'_>> = None;
        for stretch in appends.flat_map(Append::stretches) {
            let (lane, recipients) = (stretch.lane, stretch.recipients);
            self.close(open.take_if(|open| (open.lane, open.recipients) != (lane, recipients)), catalog)?;
            for (event, weight) in stretch.events() {
                let record = open.get_or_insert_with(|| {
                    let start = self.head.begin(EVENTS_HEADER_BYTES);
                    Open { start, lane, recipients, subject: &[], summary: Summary { time, events: 0, weight: 0 } }
                });
                let repeats = std::mem::replace(&mut record.subject, event.subject) == event.subject;
                let subject = if repeats { &[] } else { event.subject };
                record::write_event(&Event { subject, ..event }, &mut self.head.buffer);
                record.summary.events += 1;
                record.summary.weight += weight as u32;
                if self.head.buffer.len() - record.start >= RECORD_BYTES {
                    self.close(open.take(), catalog)?;
                }
            }
        }
        self.close(open, catalog)
    }

    fn close(&mut self, open: Option<Open<'_>>, catalog: &Mutex<Catalog>) -> io::Result<()> {
        let Some(Open { start, lane, recipients, summary, .. }) = open else { return Ok(()) };
        for &Recipient { queue, tag, .. } in recipients {
            let first = u64::from(lane) * LANE_NUMBERS + 1;
            let tip = self.tips.entry((queue, lane)).or_insert_with(|| match catalog.lock().lane(queue, first) {
                Some(lane) => Tip { next: lane.next, extent: lane.extents.back().cloned() },
                None => Tip { next: first, extent: None },
            });
            self.shares.push(Share { queue, number: tip.next, previous: Place::default(), tag });
        }
        self.finish(start, summary, Kind::Events)
    }

    /// Copies a record from an older segment, for the queues that still hold it.
    pub(crate) fn write_moved(&mut self, record: &Events<'_>, holdings: &[Holding<'_>]) -> io::Result<()> {
        let start = self.head.begin(EVENTS_HEADER_BYTES);
        self.head.buffer.extend_from_slice(record.encoded);
        for holding @ &Holding { queue, ref numbers, .. } in holdings {
            let share = |tag| Share { queue, number: numbers.start, previous: Place::default(), tag };
            self.shares.extend(holding.tags().map(share));
        }
        self.finish(start, record.summary, Kind::Moved)
    }

    fn finish(&mut self, start: usize, summary: Summary, kind: Kind) -> io::Result<()> {
        let segment = self.head.number;
        for share in &mut self.shares {
            let extent = &self.tips.entry((share.queue, lane_of(share.number))).or_default().extent;
            let joined = extent.as_ref().filter(|extent| extent.has_room_for(segment, share.number));
            share.previous = joined.map(|extent| extent.last).unwrap_or_default();
            share.write(&mut self.head.buffer);
        }
        summary.write(self.shares.len(), &mut self.head.buffer[start + HEADER_BYTES..]);
        let place = self.head.finish(start, kind)?;
        for shares in self.shares.chunk_by(|a, b| a.queue == b.queue) {
            let Share { queue, number, previous, .. } = shares[0];
            let addition = || Addition::new(queue, number, previous, shares.len(), summary, segment, place);
            let tip = self.tips.entry((queue, lane_of(number))).or_default();
            tip.next = addition().extent.numbers.end;
            tip.extent = addition().join(tip.extent.as_mut()).or(tip.extent.take());
            self.additions.push(addition());
        }
        self.shares.clear();
        Ok(())
    }
}

impl Addition {
    pub(crate) fn new(
        queue: u64,
        number: u64,
        previous: Place,
        copies: usize,
        summary: Summary,
        segment: u64,
        last: Place,
    ) -> Self {
        let [events, bytes] = [summary.events, summary.weight].map(|each| u64::from(each) * copies as u64);
        Self { queue, previous, extent: Extent { numbers: number..number + events, segment, last, records: 1, bytes } }
    }
}
