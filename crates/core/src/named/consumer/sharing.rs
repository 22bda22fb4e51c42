//! Dividing a shared consumer's events among its clients.
//!
//! Whichever client asks first deals what waits to all who have room, so that the quickest to ask does not get it all.

use std::time::{Duration, Instant};

use super::Consumer;
use super::attachment::Attachment;
use crate::Load;
use crate::queue::lanes::{Expiry, Lanes, Room};

/// A client that does not take its share within this time, as when its socket is full, loses it to the others.
const TAKE_WITHIN: Duration = Duration::from_secs(1);

/// How a client has been doing.
#[derive(Default)]
pub(super) struct Standing {
    /// It let its `ack_wait` run out, and has acknowledged nothing since. It gets one event at a time.
    pub(super) is_stalled: bool,
    /// It lost its last share, and has not asked since. It gets nothing.
    is_absent: bool,
    /// When it loses what it has been dealt.
    pub(super) take_by: Option<Instant>,
    /// The consumer's count of deals when it was last dealt something.
    last_deal: u64,
}

impl Attachment {
    /// How many more events it may be dealt.
    fn appetite(&self) -> usize {
        match self.standing {
            Standing { is_absent: true, .. } => 0,
            Standing { is_stalled: true, .. } => (self.load.events == 0).into(),
            _ if self.has_room() => self.free().events,
            _ => 0,
        }
    }

    /// How busy it is. One that is stalled never counts as idle, so it is passed over while another is.
    fn busyness(&self) -> usize {
        self.load.events + usize::from(self.standing.is_stalled)
    }

    /// It has just taken what it could of its share.
    pub(super) fn note_taken(&mut self, now: impl FnOnce() -> Instant) {
        self.standing.take_by = (!self.dealt.is_empty()).then(|| now() + TAKE_WITHIN);
    }

    pub(super) fn note_asking(&mut self) {
        self.standing.is_absent = false;
    }

    pub(super) fn return_dealt(&mut self, lanes: &mut Lanes) {
        self.standing.take_by = None;
        while let Some(entry) = self.dealt.pop_back() {
            self.load -= entry.run.load();
            lanes.insert(entry);
        }
    }

    pub(super) fn return_dealt_if_late(&mut self, lanes: &mut Lanes, now: Instant) {
        if self.standing.take_by.is_some_and(|due| due <= now) {
            self.standing.is_absent = true;
            self.return_dealt(lanes);
        }
    }
}

impl Consumer {
    /// Deals what waits in memory, to those first who have the least unacknowledged, and among equals in turn.
    pub(super) fn deal(&mut self, asker: usize, lanes: &mut Lanes, expiry: &mut Expiry) {
        while lanes.fronts().next().is_some() && self.deal_round(asker, lanes, expiry) {}
    }

    /// Returns whether it dealt anything.
    fn deal_round(&mut self, asker: usize, lanes: &mut Lanes, expiry: &mut Expiry) -> bool {
        let mut places: Vec<_> = self.receiving().filter(|&place| self.attachments[place].appetite() > 0).collect();
        places.sort_by_key(|&place| (self.attachments[place].busyness(), self.attachments[place].standing.last_deal));
        let takers = || places.iter().map(|&place| &self.attachments[place]);
        let waiting = lanes.count_up_to(takers().map(Attachment::appetite).fold(0, usize::saturating_add));
        let level = level_of(takers().map(Attachment::busyness), waiting);
        let is_sound = |other: &Attachment| !other.standing.is_stalled && !other.standing.is_absent;
        let any_is_sound = self.attachments[self.receiving()].iter().any(is_sound);
        let deals_before = self.deals;
        for place in places {
            let taker = &mut self.attachments[place];
            // An event that has had to be sent again is not left to wait with a stalled client once more.
            let only_new = taker.standing.is_stalled && any_is_sound;
            let mut events = level.saturating_sub(taker.busyness()).min(taker.appetite());
            // Those who were below the level have not taken their part, so it falls to the next.
            if self.deals == deals_before {
                events = events.max(1);
            }
            let (mut room, before) = (Room::new(Load { events, ..taker.free() }, events > 0), taker.load);
            while let Some(mut entry) = lanes
                .pop(expiry, |next| if only_new && next.run.span.sent_before > 0 { 0 } else { room.count(&next.run) })
            {
                room.fill_with(&mut entry.run);
                taker.load += entry.run.load();
                taker.dealt.push_back(entry);
            }
            if taker.load == before {
                continue;
            }
            self.deals += 1;
            taker.standing.last_deal = self.deals;
            if place != asker {
                let take_by =
                    *taker.standing.take_by.get_or_insert_with(|| self.handle.storage.instant() + TAKE_WITHIN);
                taker.wake();
                self.note_due(Some(take_by));
            }
        }
        self.deals != deals_before
    }
}

/// What the lowest of `loads`, which rise, are raised to if `more` is divided so as to even them out.
fn level_of(loads: impl Iterator<Item = usize>, more: usize) -> usize {
    let (mut level, mut total) = (usize::MAX, more);
    for (load, count) in loads.zip(1..) {
        if load >= level {
            break;
        }
        total += load;
        level = total.div_ceil(count);
    }
    level
}
