//! Reads a consumer's unsettled events.

use std::io;
use std::ops::Range;
use std::time::Duration;

use bellwire_core::{Batch, DropReason, Event, Fetched, Piece};
use rangemap::RangeMap;

use super::Log;
use super::indexes::OpenSegments;
use crate::catalog::track::{Holding, TrackId};
use crate::segment::frame::Kind;
use crate::segment::index::{self, Memberships};
use crate::segment::record::{Events, Queued};
use crate::segment::segment_name;

/// One read looks at no more ranges of numbers, and no more postings, than this.
const RANGES_MAX: usize = 4096;
/// About the least that an event weighs.
const EVENT_BYTES_MIN: usize = 64;

/// One read of a consumer's events of one priority.
pub(super) struct Fetch<'a, F> {
    log: &'a Log,
    track: TrackId,
    /// It stops once it has more than this.
    bytes: usize,
    /// Whether an event, which was stored at this time, is to be taken.
    takes: F,
    pub(super) fetched: Fetched,
    /// The numbers of the consumer's events that it has come across in this holding, taken or not.
    found: Vec<Range<u64>>,
}

/// What the catalog says of the part of a holding that is about to be read.
struct Wanted {
    holding: Holding,
    numbers: Vec<Range<u64>>,
    /// `numbers` has all that is wanted before this.
    end: u64,
    sent: RangeMap<u64, u8>,
}

/// Answers the core's request for about `bytes` of events.
pub(super) fn fetch(log: &Log, open: &mut OpenSegments, consumer: u64, from: u64, bytes: usize) -> io::Result<Fetched> {
    let mut fetch = Fetch::new(log, consumer, from, bytes, |_: &Event<'_>, _| true);
    while let Some(holding) = fetch.read_holding(open)? {
        // The core reads each lane from its start, so by the end of a holding all that is there has been found.
        if fetch.fetched.next == holding.numbers.end {
            let mut catalog = log.catalog.lock();
            let missing = catalog.tracks.get_mut(&fetch.track).map_or(0, |it| it.forget_missing(holding.numbers.end));
            if missing > 0 {
                catalog.has_freed = true;
                fetch.fetched.lost = Some((
                    missing as usize,
                    DropReason::Damaged,
                    format!("{} is damaged", segment_name(holding.segment)),
                ));
                break;
            }
        }
        if fetch.fetched.batch.load().bytes >= bytes / 8 {
            break;
        }
    }
    Ok(fetch.fetched)
}

/// When a consumer's oldest unsettled event was stored.
pub(super) fn oldest(log: &Log, consumer: u64) -> Option<u64> {
    let catalog = log.catalog.lock();
    let tracks = catalog.tracks.range(TrackId::all_of(consumer)).filter(|(_, track)| !track.holdings.is_empty());
    let floors: Vec<_> = tracks.map(|(&id, track)| (id, track.floor(), track.oldest)).collect();
    drop(catalog);
    let time_at = |(id, floor, known): (TrackId, u64, Option<(u64, u64)>)| {
        if let Some((_, time)) = known.filter(|&(number, _)| number == floor) {
            return Some(time);
        }
        let follower = log.consumers.read().follower(consumer).filter(|_| id == TrackId::of_follower(consumer));
        let time = match follower {
            Some(follower) => follower.oldest(floor)?,
            None => time_of_first(log, consumer, floor)?,
        };
        log.catalog.lock().tracks.get_mut(&id)?.oldest = Some((floor, time));
        Some(time)
    };
    floors.into_iter().filter_map(time_at).min()
}

fn time_of_first(log: &Log, consumer: u64, from: u64) -> Option<u64> {
    let (mut fetch, mut open) = (Fetch::new(log, consumer, from, 0, |_: &Event<'_>, _| true), OpenSegments::default());
    while fetch.fetched.pieces.is_empty() {
        fetch.read_holding(&mut open).ok()??;
    }
    Some(fetch.fetched.pieces[0].since.as_millis() as u64)
}

impl<'a, F: FnMut(&Event<'_>, u64) -> bool> Fetch<'a, F> {
    pub(super) fn new(log: &'a Log, consumer: u64, from: u64, bytes: usize, takes: F) -> Self {
        let (track, fetched) = (TrackId::of_delivery(consumer, from), Fetched { next: from, ..Fetched::default() });
        Self { log, track, bytes, takes, fetched, found: Vec::new() }
    }

    /// Reads on in the next holding, and returns that. It is `None` at the end of the track.
    pub(super) fn read_holding(&mut self, open: &mut OpenSegments) -> io::Result<Option<Holding>> {
        let _in_use = self.log.segments_in_use.read();
        let Some(Wanted { holding, numbers, mut end, sent }) = self.wanted() else { return Ok(None) };
        let (from, most) = (numbers.first().map_or(end, |first| first.start), self.ranges_max());
        let (memberships, mut postings) = self.log.look_up(holding.segment, |index| {
            let (memberships, mut postings) = (index.memberships(self.track)?, Vec::new());
            index.queued(&memberships, from, most, &mut postings)?;
            Ok((memberships, postings))
        })?;
        postings.sort_by_key(|posting| posting.numbers().start);
        if let Some(last) = postings.get(most - 1) {
            end = end.min(last.numbers().end);
            postings.truncate(most);
        }
        if self.fetched.batch.is_empty() {
            let bytes = self.bytes.min(holding.bytes as usize);
            self.fetched.batch =
                Batch::with_capacity(bytes / (holding.bytes / holding.events.max(1)).max(1) as usize + 1, bytes);
        }
        let mut rest = &numbers[..];
        for posting in index::plan(postings, &numbers) {
            if posting.numbers().start >= end {
                break;
            }
            let damage = open.read(self.log, holding.segment, posting.place, |record| {
                if let Some(events) = Events::read(record.body).filter(|_| record.kind == Kind::Events)
                    && let Some(queued) = events.heading.queued.filter(|it| posting.numbers().contains(&it.number))
                {
                    self.add(&events, queued, &memberships, &mut rest, &sent, &mut end);
                }
                Ok(())
            })?;
            if let Some(damage) = damage {
                log::error!("cannot read from the data directory {}: {damage}", self.log.disk().path().display());
            }
        }
        if let Some(track) = self.log.catalog.lock().tracks.get_mut(&self.track) {
            track.skip_all_but(numbers.iter(), end, self.found.drain(..));
        }
        self.fetched.next = end;
        Ok(Some(holding))
    }

    fn ranges_max(&self) -> usize {
        (self.bytes / EVENT_BYTES_MIN).clamp(16, RANGES_MAX)
    }

    fn wanted(&mut self) -> Option<Wanted> {
        let (catalog, from) = (self.log.catalog.lock(), self.fetched.next);
        let track = catalog.tracks.get(&self.track);
        let Some((track, holding)) = track.and_then(|track| Some((track, track.holding_from(from)?.clone()))) else {
            self.fetched.next = track.map_or(u64::MAX, |track| track.end.max(from));
            return None;
        };
        let rest = from.max(holding.numbers.start)..holding.numbers.end;
        let mut unsettled = track.unsettled(&rest).flat_map(|numbers| Vec::from_iter(track.leaving.gaps(&numbers)));
        let numbers: Vec<_> = unsettled.by_ref().take(self.ranges_max()).collect();
        let end = unsettled.next().map_or(rest.end, |next| next.start);
        Some(Wanted { sent: track.sent(&(rest.start..end)), holding, numbers, end })
    }

    /// Adds the deliveries of a record that are `wanted`. When it has enough, it lowers `end` to the next number.
    fn add(
        &mut self,
        events: &Events<'_>,
        queued: Queued,
        memberships: &Memberships,
        wanted: &mut &[Range<u64>],
        sent: &RangeMap<u64, u8>,
        end: &mut u64,
    ) {
        let Ok(place) = memberships.binary_search_by_key(&queued.audience, |&(id, _)| id) else { return };
        let (tags, time) = (&memberships[place].1, events.heading.time);
        let since = Duration::from_millis(time);
        for (event, first) in events.iter().zip(queued.numbers(events.count).step_by(queued.copies.max(1) as usize)) {
            if first >= *end || self.fetched.batch.load().bytes > self.bytes {
                *end = first.min(*end);
                return;
            }
            let index = self.fetched.batch.len() as u32;
            for (number, &tag) in (first..*end).zip(tags) {
                while wanted.first().is_some_and(|next| next.end <= number) {
                    *wanted = &wanted[1..];
                }
                if wanted.first().is_none_or(|next| number < next.start) {
                    continue;
                }
                match self.found.last_mut() {
                    Some(last) if last.end == number => last.end += 1,
                    _ => self.found.push(number..number + 1),
                }
                let batch = &mut self.fetched.batch;
                if batch.len() == index as usize && (!(self.takes)(&event, time) || batch.push(event).is_err()) {
                    continue;
                }
                let sent_before = if sent.is_empty() { 0 } else { sent.get(&number).copied().unwrap_or(0) };
                self.fetched.add(Piece { events: index..index + 1, number, tag, since, sent_before }, &event);
            }
        }
    }
}
