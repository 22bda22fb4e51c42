//! A place in a stream, and the reading that moves it on. All of it blocks.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use bellwire_core::Event;
use bellwire_core::subject::Pattern;
use rangemap::RangeSet;

use super::Stream;
use crate::catalog::ranges::{length, overlap};
use crate::catalog::track::{Holding, Track};
use crate::log::indexes::OpenSegments;
use crate::segment::frame::Kind;
use crate::segment::index::{self, Posting};
use crate::segment::record::Events;

/// How much to read at once, where nothing else decides that.
pub(super) const PAGE_BYTES: usize = 256 << 10;
/// What a read or a look at an index counts for besides its bytes, so that a call is brief however little it finds.
const SEEK_BYTES: usize = 1 << 10;

pub(super) struct Cursor {
    /// With none, all its events are read.
    pattern: Option<Pattern>,
    pub(super) next: u64,
    /// Nothing is read from this number on.
    pub(super) end: u64,
    /// Events are passed over until one has been stored at this time or later.
    pub(super) since: Option<u64>,
    /// Before the second, only the numbers of the first are read.
    pub(super) only: Option<(RangeSet<u64>, u64)>,
    /// Whether the removal of events from `next` on counts as missing them.
    pub(super) has_begun: bool,
    plan: Option<Plan>,
}

/// What is left to read of one segment.
struct Plan {
    segment: u64,
    postings: VecDeque<Posting>,
    /// It has all that is wanted before this number.
    end: u64,
}

#[derive(Default)]
pub(super) struct Progress {
    /// How many numbers were removed before they could be read, or are damaged.
    pub(super) missed: u64,
    pub(super) is_at_end: bool,
}

/// Is given an event's number and time, and the event.
pub(super) type EachEvent<'a> = dyn FnMut(u64, u64, Event<'_>) + 'a;

impl Cursor {
    pub(super) fn new(pattern: Option<Pattern>, next: u64) -> Self {
        Self { pattern, next, end: u64::MAX, since: None, only: None, has_begun: false, plan: None }
    }

    /// Reads about `bytes_max`, and gives the events that it finds to `each`. After an error it goes on behind those that it gave.
    pub(super) fn read(
        &mut self,
        stream: &Stream,
        open: &mut OpenSegments,
        bytes_max: usize,
        each: &mut EachEvent<'_>,
    ) -> io::Result<Progress> {
        let _in_use = stream.0.log.segments_in_use.read();
        let (mut progress, mut bytes) = (Progress::default(), 0);
        loop {
            let catalog = stream.0.log.catalog.lock();
            let Some(track) = catalog.tracks.get(&stream.track()) else { break };
            if self.has_begun && self.next < track.floor() {
                // What has been missed is told before the events that follow it, and so starts a call.
                if bytes > 0 {
                    return Ok(progress);
                }
                progress.missed += track.floor() - self.next;
            }
            let Some(holding) = self.advance_to_holding(track) else { break };
            drop(catalog);
            if bytes >= bytes_max {
                return Ok(progress);
            }
            bytes += SEEK_BYTES;
            let mut plan = match self.plan.take().filter(|plan| plan.segment == holding.segment && self.next < plan.end)
            {
                Some(plan) => plan,
                None => {
                    bytes += 16 * SEEK_BYTES;
                    self.make_plan(stream, &holding)?
                }
            };
            let posting = plan.postings.pop_front();
            let numbers = posting.map_or(0..0, |it| self.next.max(it.numbers().start)..it.numbers().end.min(plan.end));
            let wanted = self.wanted(stream, numbers.clone());
            // What was removed since the look above is in neither `plan` nor `wanted`, and must count as missed.
            let floor = stream.0.log.catalog.lock().tracks.get(&stream.track()).map_or(0, Track::floor);
            if self.has_begun && self.next < floor {
                return Ok(progress);
            }
            match posting {
                Some(posting) => {
                    bytes += posting.place.length as usize;
                    progress.missed += self.read_posting(stream, open, &plan, &posting, wanted, each)?;
                    self.next = self.next.max(numbers.end);
                    self.plan = Some(plan);
                }
                None => self.next = plan.end,
            }
        }
        Ok(Progress { is_at_end: true, ..progress })
    }

    /// Moves past what the stream no longer has. Returns the holding that the next event is in, if there is one yet.
    fn advance_to_holding(&mut self, track: &Track) -> Option<Holding> {
        // Numbers start at 1, and a reader of a stream that has never had an event is at its end only there.
        self.next = self.next.max(track.floor()).max(1);
        self.only.take_if(|(_, end)| *end <= self.next);
        let is_recent = |holding: &&Holding| self.since.is_none_or(|since| since <= holding.last_time);
        let first = track.holdings.partition_point(|holding| holding.numbers.end <= self.next);
        let holding = track.holdings.range(first..).find(is_recent);
        self.next = self.next.max(holding.map_or(track.end, |holding| holding.numbers.start));
        self.has_begun |= self.only.is_none() && (self.since.is_none() || holding.is_none());
        holding.filter(|_| self.next < self.end).cloned()
    }

    /// The numbers among `numbers` that the stream has and the cursor wants.
    fn wanted(&self, stream: &Stream, numbers: Range<u64>) -> Vec<Range<u64>> {
        let catalog = stream.0.log.catalog.lock();
        let Some(track) = catalog.tracks.get(&stream.track()).filter(|_| !numbers.is_empty()) else {
            return Vec::new();
        };
        let Some((only, end)) = &self.only else { return track.unsettled(&numbers).collect() };
        let within = |range: &Range<u64>| overlap(range, &numbers);
        let ranges = only.overlapping(&numbers).map(within).chain([within(&(*end..u64::MAX))]);
        ranges.filter(|range| !range.is_empty()).flat_map(|range| Vec::from_iter(track.unsettled(&range))).collect()
    }

    fn make_plan(&mut self, stream: &Stream, holding: &Holding) -> io::Result<Plan> {
        let (log, id) = (&stream.0.log, stream.id());
        if let Some(since) = self.since {
            let chunks = log.look_up(holding.segment, |index| index.chunks(id, self.next))?;
            let earlier = chunks
                .iter()
                .take_while(|&&(posting, time)| time < since && posting.numbers().start < holding.numbers.end);
            self.next = self.next.max(earlier.last().map_or(0, |(posting, _)| posting.numbers().start));
        }
        let mut postings = log.look_up(holding.segment, |index| {
            let Some(pattern) = &self.pattern else {
                return Ok(index.chunks(id, self.next)?.into_iter().map(|(posting, _)| posting).collect());
            };
            let mut postings = Vec::new();
            index.by_subject(id, pattern, self.next, &mut |_, posting| postings.push(*posting))?;
            Ok(postings)
        })?;
        postings.sort_by_key(|posting| posting.numbers().start);
        let end = holding.numbers.end.min(self.end);
        Ok(Plan {
            segment: holding.segment,
            postings: index::plan(postings, &self.wanted(stream, self.next..end)).into(),
            end,
        })
    }

    /// Returns how many of the numbers that were wanted there are damaged.
    fn read_posting(
        &mut self,
        stream: &Stream,
        open: &mut OpenSegments,
        plan: &Plan,
        posting: &Posting,
        wanted: Vec<Range<u64>>,
        each: &mut EachEvent<'_>,
    ) -> io::Result<u64> {
        let log = &stream.0.log;
        let (mut rest, mut found) = (&wanted[..], 0);
        let damage = open.read(log, plan.segment, posting.place, |record| {
            let Some(events) = Events::read(record.body).filter(|_| record.kind == Kind::Events) else { return Ok(()) };
            let Some(first) = events.heading.stream.filter(|it| it.id == stream.id()) else { return Ok(()) };
            if !posting.numbers().contains(&first.number) {
                return Ok(());
            }
            let (time, mut matches) = (events.heading.time, None);
            for (number, event) in first.numbers(events.count).zip(events.iter()) {
                while rest.first().is_some_and(|next| next.end <= number) {
                    rest = &rest[1..];
                }
                if rest.first().is_none_or(|next| number < next.start) {
                    continue;
                }
                (self.next, found) = (number + 1, found + 1);
                self.since.take_if(|since| *since <= time);
                let is_on_pattern = || self.pattern.as_ref().is_none_or(|pattern| pattern.matches(event.subject));
                if self.since.is_none() && *matches.get_or_insert_with(is_on_pattern) {
                    each(number, time, event);
                }
            }
            Ok(())
        })?;
        let Some(damage) = damage else { return Ok(0) };
        log::error!("stream {}: cannot read from {}: {damage}", stream.name(), log.disk().path().display());
        Ok(wanted.into_iter().map(length).sum::<u64>().saturating_sub(found))
    }
}
