//! Gives up consumers' expired events where they lie, so that they take no space while nobody fetches them.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use bellwire_core::Event;

use super::Log;
use super::fetch::Fetch;
use super::indexes::OpenSegments;
use crate::catalog::track::TrackId;
use crate::segment::record::expiry_of;

const PART_BYTES: usize = 256 << 10;
/// The least pause between two searches of one holding, in milliseconds.
const PAUSE_MS: u64 = 1000;
/// That pause is a millisecond longer for each this many events that had not expired, which bounds the cost.
const EVENTS_PER_MS: u64 = 20;

/// The holdings that are being searched.
#[derive(Default)]
pub(super) struct Sweep {
    searches: VecDeque<Search>,
    /// When the holdings were last gone through.
    began: u64,
}

struct Search {
    track: TrackId,
    /// What is left of the holding.
    numbers: Range<u64>,
    /// How many events have not expired, and when the first of them will.
    kept: u64,
    next_expiry: Option<u64>,
}

impl Sweep {
    /// When it has something to do, in milliseconds since the Unix epoch.
    pub(super) fn due(&self, log: &Log) -> Option<u64> {
        if !self.searches.is_empty() {
            return Some(0);
        }
        let (next, now) = (log.catalog.lock().next_expiry?, log.time());
        Some(next.saturating_add(1).max(self.began.min(now) + PAUSE_MS))
    }

    /// Does a small part of the work.
    pub(super) fn step(&mut self, log: &Log, open: &mut OpenSegments) -> io::Result<()> {
        let now = log.time();
        let Some(search) = self.searches.front_mut() else {
            self.begin(log, now);
            return Ok(());
        };
        let last = search.numbers.end - 1;
        search.step(log, open, now)?;
        if search.numbers.is_empty() {
            let expiry = search.next_expiry.map(|next| next.max(now + PAUSE_MS + search.kept / EVENTS_PER_MS));
            let catalog = &mut *log.catalog.lock();
            let holding = catalog.tracks.get_mut(&search.track).and_then(|track| track.holding_from_mut(last));
            // If the search has emptied its holding, this is the next one, whose own search may be still to come.
            if let Some(holding) = holding.filter(|holding| holding.numbers.start <= last) {
                holding.is_being_searched = false;
                holding.expiry = holding.expiry.into_iter().chain(expiry).min();
                catalog.next_expiry = catalog.next_expiry.into_iter().chain(expiry).min();
            }
            self.searches.pop_front();
        }
        Ok(())
    }

    fn begin(&mut self, log: &Log, now: u64) {
        let catalog = &mut *log.catalog.lock();
        for (&id, track) in &mut catalog.tracks {
            for holding in &mut track.holdings {
                if holding.expiry.take_if(|expiry| *expiry < now).is_some() {
                    holding.is_being_searched = true;
                    self.searches.push_back(Search {
                        track: id,
                        numbers: holding.numbers.clone(),
                        kept: 0,
                        next_expiry: None,
                    });
                }
            }
        }
        catalog.next_expiry = catalog.holdings().filter_map(|holding| holding.expiry).min();
        self.began = now;
    }
}

impl Search {
    fn step(&mut self, log: &Log, open: &mut OpenSegments, now: u64) -> io::Result<()> {
        let Some(subscriber) = log.consumers.read().subscriber(self.track.owner) else {
            self.numbers.start = self.numbers.end;
            return Ok(());
        };
        // The queue itself expires what it has fetched. It may hand that back, though, when its client leaves.
        let fetched = self.numbers.start..subscriber.first_unfetched(self.numbers.start).min(self.numbers.end);
        if !fetched.is_empty() {
            (self.numbers.start, self.next_expiry) = (fetched.end, Some(now));
            return Ok(());
        }
        let has_expired = |event: &Event<'_>, time| {
            let expiry = expiry_of(event, time);
            if expiry.is_some_and(|expiry| expiry < now) {
                return true;
            }
            self.kept += 1;
            self.next_expiry = self.next_expiry.into_iter().chain(expiry).min();
            false
        };
        let mut fetch = Fetch::new(log, self.track.owner, self.numbers.start, PART_BYTES, has_expired);
        let has_more = fetch.read_holding(open)?.is_some();
        let expired = fetch.fetched;
        self.numbers.start = if has_more { expired.next } else { self.numbers.end };
        if !expired.pieces.is_empty() {
            subscriber.expire(expired);
        }
        Ok(())
    }
}
