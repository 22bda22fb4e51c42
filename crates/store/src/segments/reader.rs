//! The thread that reads events back for their queues.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use bellwire_core::{Batch, Fetched, Piece};

use crate::disk::{Disk, DiskFile};
use crate::segments::record::{self, Events, Seed};
use crate::segments::recovery::segment_name;
use crate::shared::Shared;
use crate::state::catalog::Extent;

/// A read that failed, and may not next time, is tried again after this long.
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub(crate) struct Fetch {
    pub(crate) queue: u64,
    pub(crate) from: u64,
    pub(crate) bytes: usize,
}

pub(crate) fn run(shared: &Shared) {
    if shared.hub.catch_panic("the store's reader", || read_until_stopped(shared)).is_none() {
        shared.reader.close();
    }
}

fn read_until_stopped(shared: &Shared) {
    let (mut failed, mut retry_at) = (Vec::new(), None);
    loop {
        let mut work = shared.reader.inbox.lock();
        match retry_at {
            _ if work.stopping => return,
            _ if !work.to_do.is_empty() => {}
            Some(deadline) => _ = shared.reader.has_work.wait_until(&mut work, deadline),
            None => shared.reader.has_work.wait(&mut work),
        }
        let mut fetches = std::mem::take(&mut work.to_do);
        drop(work);
        if retry_at.take_if(|at| *at <= Instant::now()).is_some() {
            fetches.append(&mut failed);
        }
        // Subscribers to the same events often want them at the same time, and then share the reading.
        let mut records = None;
        for fetch in fetches {
            match read(shared, &fetch, &mut records) {
                Ok(fetched) => {
                    if let Some(subscriber) = shared.subscriber(fetch.queue) {
                        subscriber.fetched(fetch.from, fetched);
                    }
                }
                Err(error) => {
                    if retry_at.is_none() {
                        log::error!("cannot read from the data directory {}: {error}", shared.disk().path().display());
                        retry_at = Some(Instant::now() + RETRY_DELAY);
                    }
                    failed.push(fetch);
                }
            }
        }
    }
}

fn read<'a>(shared: &'a Shared, fetch: &Fetch, cache: &mut Option<Records<'a>>) -> io::Result<Fetched> {
    let mut fetched = Fetched { next: fetch.from, ..Fetched::default() };
    // A large extent is left for the next fetch, which can then take it whole.
    while read_extent(shared, fetch, cache, &mut fetched)?
        && fetched.lost.is_none()
        && fetched.batch.load().bytes < fetch.bytes / 8
    {}
    Ok(fetched)
}

/// Adds what is wanted of the next extent, and returns whether there was one.
fn read_extent<'a>(
    shared: &'a Shared,
    fetch: &Fetch,
    cache: &mut Option<Records<'a>>,
    fetched: &mut Fetched,
) -> io::Result<bool> {
    let (queue, from, bytes) = (fetch.queue, fetched.next, fetch.bytes);
    let _in_use = shared.segments_in_use.read();
    let catalog = shared.catalog.lock();
    let lane = catalog.lane(queue, from);
    let Some((lane, extent)) = lane.and_then(|lane| Some((lane, lane.extents.get(lane.place_of(from))?.clone())))
    else {
        fetched.next = lane.map_or(u64::MAX, |lane| lane.next);
        return Ok(false);
    };
    let wanted: Vec<_> = lane.settled.gaps(&(from.max(extent.numbers.start)..extent.numbers.end)).collect();
    cache.take_if(|records| records.segment != extent.segment || records.bytes > Records::CACHED_BYTES_MAX);
    let records = cache.get_or_insert_with(|| Records::new(shared.disk(), catalog.salt, extent.segment));
    drop(catalog);
    let read = records.read(queue, &extent, wanted.first().map_or(extent.numbers.end, |first| first.start));
    let chain = records.chain.iter().rev().filter_map(|offset| Events::read(&records.by_offset[offset]));
    fetched.next = extent.numbers.end;
    match read {
        Ok(()) => {}
        Err(error) if is_damage(&error) => {
            let first_read = chain.clone().next().and_then(|record| record.holding_of(queue));
            let end = first_read.map_or(extent.numbers.end, |holding| holding.numbers.start);
            let lost = wanted.iter().map(|numbers| numbers.start.min(end)..numbers.end.min(end));
            let count: u64 = lost.clone().map(|numbers| numbers.end - numbers.start).sum();
            shared.change(|catalog| lost.for_each(|numbers| catalog.settle(queue, numbers)));
            fetched.lost = Some((count as usize, format!("{}: {error}", segment_name(extent.segment))));
        }
        Err(error) => return Err(error),
    }
    let (events, weight) = chain.clone().fold((0, 0), |(events, weight), record| {
        (events + record.summary.events as usize, weight + record.summary.weight as usize)
    });
    if weight <= bytes && fetched.batch.is_empty() {
        fetched.batch = Batch::with_capacity(events, weight);
    }
    let mut wanted = &wanted[..];
    for record in chain {
        if let Some(next) = add(&record, queue, &mut wanted, bytes, fetched) {
            fetched.next = next;
            break;
        }
    }
    Ok(true)
}

/// Adds the deliveries of `record` that are `wanted`. If it stops at `bytes`, it returns the next number.
fn add(record: &Events<'_>, queue: u64, wanted: &mut &[Range<u64>], bytes: usize, to: &mut Fetched) -> Option<u64> {
    let holding = record.holding_of(queue)?;
    let (tags, since): (Vec<_>, _) = (holding.tags().collect(), record.summary.time);
    for (event, first) in record.iter().zip(holding.numbers.step_by(tags.len())) {
        if to.batch.load().bytes > bytes {
            return Some(first);
        }
        let index = to.batch.len() as u32;
        for (number, &tag) in (first..).zip(&tags) {
            while wanted.first()?.end <= number {
                *wanted = &wanted[1..];
            }
            if number < wanted[0].start || to.batch.len() == index as usize && to.batch.push(event).is_err() {
                continue;
            }
            match to.pieces.last_mut() {
                // The time matters only to events with a time to live, which is a header.
                Some(last)
                    if (last.tag, last.events.end, last.number + last.events.len() as u64) == (tag, index, number)
                        && (last.since == since || event.headers.is_empty()) =>
                {
                    last.events.end += 1;
                }
                _ => to.pieces.push(Piece { events: index..index + 1, number, tag, since, sent_before: 0 }),
            }
        }
    }
    None
}

fn is_damage(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof | io::ErrorKind::NotFound)
}

/// Records that have been read from one segment, and checked.
pub(crate) struct Records<'a> {
    disk: &'a dyn Disk,
    segment: u64,
    seed: Seed,
    file: Option<Box<dyn DiskFile>>,
    pub(crate) by_offset: BTreeMap<u32, Vec<u8>>,
    pub(crate) bytes: u64,
    /// The offsets that the last [`read`](Self::read) went through, newest first.
    chain: Vec<u32>,
}

impl<'a> Records<'a> {
    const CACHED_BYTES_MAX: u64 = 1 << 20;

    pub(crate) fn new(disk: &'a dyn Disk, salt: u32, segment: u64) -> Self {
        let (seed, by_offset) = (Seed::new(salt, segment), BTreeMap::new());
        Self { disk, segment, seed, file: None, by_offset, bytes: 0, chain: Vec::new() }
    }

    /// Reads `extent` of `queue`, from its end back to the record that has the number `from`.
    pub(crate) fn read(&mut self, queue: u64, extent: &Extent, from: u64) -> io::Result<()> {
        self.chain.clear();
        let file = match &mut self.file {
            Some(file) => file,
            closed => closed.insert(self.disk.open(&segment_name(self.segment), false)?),
        };
        let (mut place, mut number) = (extent.last, extent.numbers.end);
        while number > from.max(extent.numbers.start) {
            let damaged = || {
                io::Error::new(io::ErrorKind::InvalidData, format!("the record at byte {} is damaged", place.offset))
            };
            if !self.by_offset.contains_key(&place.offset) {
                let mut record = vec![0; place.length as usize];
                file.read(place.offset.into(), &mut record)?;
                if !record::is_intact(&record, self.seed, place.offset) {
                    return Err(damaged());
                }
                self.bytes += u64::from(place.length);
                self.by_offset.insert(place.offset, record);
            }
            let holding = Events::read(&self.by_offset[&place.offset]).and_then(|record| record.holding_of(queue));
            let holding = holding.filter(|holding| holding.numbers.end == number).ok_or_else(damaged)?;
            self.chain.push(place.offset);
            (place, number) = (holding.previous, holding.numbers.start);
        }
        Ok(())
    }
}
