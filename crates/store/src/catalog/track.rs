//! Which events a stream or a consumer still holds, and in which segments. These types are part of the format.

use std::collections::VecDeque;
use std::ops::Range;

use bellwire_core::{LANE_NUMBERS, Load};
use rangemap::{RangeMap, RangeSet};
use serde::{Deserialize, Serialize};

use super::ranges::{self, length, overlap};

/// A stream has one track. A consumer has one for each priority that it has had events of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct TrackId {
    pub(crate) owner: u64,
    pub(crate) lane: u8,
}

impl TrackId {
    pub(crate) fn of_stream(owner: u64) -> Self {
        Self { owner, lane: 0 }
    }

    /// The track of a stream's follower that has the stream's numbers.
    pub(crate) fn of_follower(owner: u64) -> Self {
        Self { owner, lane: 0 }
    }

    /// The track of a consumer that has the delivery `number`.
    pub(crate) fn of_delivery(owner: u64, number: u64) -> Self {
        Self { owner, lane: lane_of(number) }
    }

    pub(crate) fn all_of(owner: u64) -> std::ops::RangeInclusive<Self> {
        Self { owner, lane: 0 }..=Self { owner, lane: u8::MAX }
    }
}

pub(crate) fn lane_of(number: u64) -> u8 {
    (number / LANE_NUMBERS) as u8
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Track {
    /// The number after its last event.
    pub(crate) end: u64,
    /// Numbers that have been acknowledged or removed, or are known to be other consumers'.
    #[serde(with = "ranges::set")]
    settled: RangeSet<u64>,
    /// By number. Each has an unsettled event.
    pub(crate) holdings: VecDeque<Holding>,
    /// A consumer has been sent its events before this number.
    pub(crate) sent_to: u64,
    /// How often, where that is more than once.
    #[serde(with = "ranges::map")]
    resent: RangeMap<u64, u8>,
    /// Given up, and to be settled by the commit that stores their dead letters.
    #[serde(skip)]
    pub(crate) leaving: RangeSet<u64>,
    /// The floor as it was when the event there was last looked up, and that event's time.
    #[serde(skip)]
    pub(crate) oldest: Option<(u64, u64)>,
}

/// A track's events in one segment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Holding {
    pub(crate) segment: u64,
    /// From the first to the last. Between a consumer's, there may be those of others.
    pub(crate) numbers: Range<u64>,
    /// How many are unsettled.
    pub(crate) events: u64,
    /// What those weigh. It is an estimate once some have been settled without their weights.
    pub(crate) bytes: u64,
    /// When the last was stored, in milliseconds since the Unix epoch.
    pub(crate) last_time: u64,
    /// When it should next be searched for expired events.
    pub(crate) expiry: Option<u64>,
    /// True while it is searched. If a snapshot has that, the next start searches it again.
    pub(crate) is_being_searched: bool,
}

impl Holding {
    pub(crate) fn load(&self) -> Load {
        Load { events: self.events as usize, bytes: self.bytes as usize }
    }

    pub(crate) fn join(&mut self, other: &Self) {
        self.numbers = self.numbers.start.min(other.numbers.start)..self.numbers.end.max(other.numbers.end);
        self.events += other.events;
        self.bytes += other.bytes;
        self.last_time = self.last_time.max(other.last_time);
        self.expiry = self.expiry.into_iter().chain(other.expiry).min();
        self.is_being_searched |= other.is_being_searched;
    }
}

impl Track {
    pub(crate) fn load(&self) -> Load {
        self.holdings.iter().map(Holding::load).sum()
    }

    /// The place of the first holding that ends after `number`.
    fn place_of(&self, number: u64) -> usize {
        self.holdings.partition_point(|holding| holding.numbers.end <= number)
    }

    /// The first holding that ends after `number`.
    pub(crate) fn holding_from(&self, number: u64) -> Option<&Holding> {
        self.holdings.get(self.place_of(number))
    }

    pub(crate) fn holding_from_mut(&mut self, number: u64) -> Option<&mut Holding> {
        let place = self.place_of(number);
        self.holdings.get_mut(place)
    }

    /// The lowest number that may be unsettled.
    pub(crate) fn floor(&self) -> u64 {
        let first = self.holdings.front().and_then(|first| self.settled.gaps(&first.numbers).next());
        first.map_or(self.end, |numbers| numbers.start)
    }

    /// The first number above all that it has had or has been told to remove.
    pub(crate) fn first_unused(&self) -> u64 {
        self.settled.last().map_or(1, |last| last.end).max(self.end).max(1)
    }

    pub(crate) fn is_settled(&self, number: u64) -> bool {
        self.settled.contains(&number)
    }

    pub(crate) fn unsettled<'a>(&'a self, numbers: &'a Range<u64>) -> impl Iterator<Item = Range<u64>> + 'a {
        self.settled.gaps(numbers)
    }

    /// The parts of `numbers` that are in its holdings and unsettled.
    pub(crate) fn held(&self, numbers: &Range<u64>) -> Vec<Range<u64>> {
        let holdings = self.holdings.range(self.place_of(numbers.start)..);
        let parts = holdings.map(|holding| overlap(numbers, &holding.numbers)).take_while(|part| !part.is_empty());
        parts.flat_map(|part| Vec::from_iter(self.unsettled(&part))).collect()
    }

    /// Whether it needs `segment` for any of `numbers`, which are those of one record.
    pub(crate) fn needs(&self, segment: u64, numbers: &Range<u64>) -> bool {
        let is_there = |holding: &Holding| holding.segment == segment && holding.numbers.start < numbers.end;
        self.holding_from(numbers.start).is_some_and(is_there) && self.unsettled(numbers).next().is_some()
    }

    /// Adds events that come after all that it has.
    pub(crate) fn add(&mut self, new: Holding) {
        self.end = self.end.max(new.numbers.end);
        match self.holdings.back_mut() {
            Some(last) if last.segment == new.segment => last.join(&new),
            _ if new.events == 0 => {}
            _ => self.holdings.push_back(new),
        }
    }

    /// The same for a stream, whose numbers have no gaps. An archive's may have been removed before they were written.
    pub(crate) fn add_consecutive(&mut self, mut new: Holding) {
        self.skip(self.end..new.numbers.start);
        let events = self.unsettled(&new.numbers).map(length).sum::<u64>();
        (new.events, new.bytes) = (events, share(new.bytes, events, new.events));
        self.add(new);
    }

    /// Notes that it has no events with these numbers, so that its settled ones on both sides make one range.
    pub(crate) fn skip(&mut self, numbers: Range<u64>) {
        if !numbers.is_empty() {
            self.settled.insert(numbers);
        }
    }

    /// For a reader that has looked for the numbers `wanted` before `end`: what it has not `found` is other
    /// consumers', or is gone. Both are in order.
    pub(crate) fn skip_all_but<'a>(
        &mut self,
        wanted: impl Iterator<Item = &'a Range<u64>>,
        end: u64,
        found: impl Iterator<Item = Range<u64>>,
    ) {
        let mut found = found.peekable();
        for numbers in wanted {
            let (mut from, to) = (numbers.start, numbers.end.min(end));
            while let Some(own) = found.next_if(|own| own.start < to) {
                self.skip(from..own.start);
                from = own.end;
            }
            self.skip(from..to);
        }
    }

    /// Settles events of its own, which weigh `bytes` if that is known. Returns what that takes from its load.
    pub(crate) fn settle(&mut self, numbers: Range<u64>, bytes: Option<u64>) -> Load {
        let (mut place, mut released) = (self.place_of(numbers.start), Load::default());
        while let Some(holding) = self.holdings.get_mut(place).filter(|holding| holding.numbers.start < numbers.end) {
            let events =
                self.settled.gaps(&overlap(&numbers, &holding.numbers)).map(length).sum::<u64>().min(holding.events);
            let is_emptied = events == holding.events;
            let exact = bytes.filter(|_| events == length(numbers.clone()) && !is_emptied);
            let bytes = exact.unwrap_or_else(|| share(holding.bytes, events, holding.events)).min(holding.bytes);
            holding.events -= events;
            holding.bytes -= bytes;
            released += Load { events: events as usize, bytes: bytes as usize };
            if is_emptied { self.remove_holding(place) } else { place += 1 }
        }
        if !self.resent.is_empty() && !numbers.is_empty() {
            self.resent.remove(numbers.clone());
        }
        self.skip(numbers);
        released
    }

    fn remove_holding(&mut self, place: usize) {
        let from = place.checked_sub(1).map_or(0, |before| self.holdings[before].numbers.end);
        if let Some(holding) = self.holdings.remove(place) {
            self.skip(from..holding.numbers.end);
        }
    }

    /// For a reader that has been through the holding that ends at `end`, and has skipped all that it did not find.
    /// Forgets the events that should have been there, and returns how many those are.
    pub(crate) fn forget_missing(&mut self, end: u64) -> u64 {
        let place = self.place_of(end.saturating_sub(1));
        let Some(holding) = self.holdings.get_mut(place).filter(|holding| holding.numbers.end == end) else { return 0 };
        let found = self.settled.gaps(&holding.numbers).map(length).sum::<u64>().min(holding.events);
        let missing = std::mem::replace(&mut holding.events, found) - found;
        if found == 0 {
            self.remove_holding(place);
        }
        missing
    }

    /// Its events in the segments `from` have been copied to `to`.
    pub(crate) fn relocate(&mut self, from: &[u64], to: u64) {
        if self.holdings.iter().any(|holding| from.contains(&holding.segment)) {
            for mut holding in std::mem::take(&mut self.holdings) {
                if from.contains(&holding.segment) {
                    holding.segment = to;
                }
                self.add(holding);
            }
        }
    }

    pub(crate) fn note_sent(&mut self, numbers: Range<u64>, times: u8) {
        self.sent_to = self.sent_to.max(numbers.end);
        if times > 1 {
            for numbers in self.settled.gaps(&numbers) {
                self.resent.insert(numbers, times);
            }
        }
    }

    /// The numbers among `numbers` that have been sent, in order, and how often.
    pub(crate) fn sent(&self, numbers: &Range<u64>) -> RangeMap<u64, u8> {
        let mut sent = RangeMap::new();
        if numbers.start < self.sent_to {
            sent.insert(numbers.start..self.sent_to, 1);
            sent.extend(self.resent.overlapping(numbers).map(|(numbers, &times)| (numbers.clone(), times)));
        }
        sent
    }
}

/// The bytes of `part` of `events` that weigh `bytes`, if they are all alike.
fn share(bytes: u64, part: u64, events: u64) -> u64 {
    (u128::from(bytes) * u128::from(part) / u128::from(events.max(1))) as u64
}
