//! Sums up a segment's new records for the catalog, so that a consumer is dealt with once for many records.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::record::{Audience, Entry, Summary};
use crate::catalog::Catalog;
use crate::catalog::followers::Arrival;
use crate::catalog::track::{Holding, TrackId};

pub(crate) struct Additions {
    segment: u64,
    /// All that the segment has so far, by id.
    audiences: HashMap<u32, Arc<Audience>>,
    /// By audience, as they would be for a consumer with one subscription in it.
    queued: BTreeMap<u32, Holding>,
    /// By stream. Each has consecutive numbers.
    streams: BTreeMap<u64, Vec<Holding>>,
}

impl Additions {
    pub(crate) fn new(segment: u64) -> Self {
        Self { segment, audiences: HashMap::default(), queued: BTreeMap::new(), streams: BTreeMap::new() }
    }

    pub(crate) fn add(&mut self, entry: &Entry) {
        let summary = match entry {
            Entry::Events(summary) => summary,
            Entry::Audience(id, audience) => return drop(self.audiences.insert(*id, audience.clone())),
        };
        if let Some(queued) = summary.heading.queued {
            let new = Holding { expiry: summary.expiry, ..self.holding(queued.numbers(summary.count), summary) };
            self.queued.entry(queued.audience).and_modify(|all| all.join(&new)).or_insert(new);
        }
        if let Some(Arrival { stream, holding: new, .. }) = self.arrival(entry) {
            let all = self.streams.entry(stream).or_default();
            match all.last_mut() {
                Some(last) if last.numbers.end == new.numbers.start => last.join(&new),
                _ => all.push(new),
            }
        }
    }

    /// What a record adds to a stream, if it is in one.
    pub(crate) fn arrival<'a>(&self, entry: &'a Entry) -> Option<Arrival<'a>> {
        let Entry::Events(summary) = entry else { return None };
        let stream = summary.heading.stream?;
        Some(Arrival {
            stream: stream.id,
            subject: &summary.subject,
            holding: self.holding(stream.numbers(summary.count), summary),
        })
    }

    fn holding(&self, numbers: Range<u64>, summary: &Summary) -> Holding {
        let (events, bytes) = (summary.count.into(), summary.weight.into());
        Holding { segment: self.segment, numbers, events, bytes, last_time: summary.heading.time, ..Holding::default() }
    }

    /// Moves what has been added to `catalog`. Returns the consumers' tracks that have grown, each with its new end.
    pub(crate) fn apply(&mut self, catalog: &mut Catalog) -> Vec<(TrackId, u64)> {
        let (mut grown, mut held) = (Vec::new(), 0);
        for (id, each) in std::mem::take(&mut self.queued) {
            let Some(audience) = self.audiences.get(&id) else { continue };
            catalog.lane_ends.insert(audience.lane, catalog.lane_end(audience.lane).max(each.numbers.end));
            for members in audience.consumers() {
                let (track, copies) =
                    (TrackId { owner: members[0].consumer, lane: audience.lane }, members.len() as u64);
                let new = Holding { events: each.events * copies, bytes: each.bytes * copies, ..each.clone() };
                held += new.bytes;
                catalog.add_to_consumer(track, new);
                grown.push((track, each.numbers.end));
            }
        }
        for (stream, holdings) in std::mem::take(&mut self.streams) {
            for new in holdings {
                held += new.bytes;
                catalog.add_to_stream(stream, new);
            }
        }
        catalog.segments.entry(self.segment).or_default().held += held;
        // A consumer may be in several audiences, and its last end is the one that counts.
        grown.sort_by_key(|&(track, end)| (track, std::cmp::Reverse(end)));
        grown.dedup_by_key(|(track, _)| *track);
        grown
    }
}
