//! The consumers that follow a stream, and what their progress means for it.
//!
//! A follower's first lane has the stream's own numbers. Only its settled numbers are stored. Its holdings just count
//! the events that match its pattern, and are counted again at each start.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bellwire_core::subject::Pattern;
use bellwire_core::{Found, Load, Trie};
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::Catalog;
use super::track::{Holding, TrackId};

/// When a stream's events leave it, besides by its limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Retention {
    /// Never.
    #[default]
    Limits,
    /// Once none of the stream's consumers still wants them.
    Interest,
    /// Once a consumer has handled them. No two of its consumers may want the same subject.
    WorkQueue,
}

#[derive(Default)]
pub(crate) struct Followers {
    by_stream: BTreeMap<u64, Following>,
    /// Each one's stream and pattern.
    sources: BTreeMap<u64, (u64, Pattern)>,
    /// The streams that followers have let events go from, or may have.
    pub(crate) changed: BTreeSet<u64>,
}

#[derive(Default)]
struct Following {
    retention: Retention,
    patterns: Trie<Pattern>,
    /// By pattern.
    consumers: BTreeMap<Vec<u8>, BTreeSet<u64>>,
    /// Those whose earlier events have not been counted yet.
    uncounted: BTreeSet<u64>,
    /// With retention by interest, the numbers that perhaps nobody wants any more.
    doubtful: RangeSet<u64>,
    /// With a work queue, what has been handled since the stream's writer last looked.
    handled: Load,
}

impl Followers {
    pub(crate) fn add_stream(&mut self, stream: u64, retention: Retention) {
        self.by_stream.insert(stream, Following { retention, ..Following::default() });
        self.doubt(stream, 0..u64::MAX);
    }

    /// Returns its followers.
    pub(crate) fn remove_stream(&mut self, stream: u64) -> Vec<u64> {
        let consumers = self.of(stream).collect();
        self.by_stream.remove(&stream);
        consumers
    }

    pub(crate) fn of(&self, stream: u64) -> impl Iterator<Item = u64> {
        self.by_stream.get(&stream).into_iter().flat_map(|following| following.consumers.values().flatten().copied())
    }

    /// The stream whose numbers `track` has, if it is a follower's.
    pub(crate) fn stream_of(&self, track: TrackId) -> Option<u64> {
        self.sources.get(&track.owner).filter(|_| track.lane == 0).map(|&(stream, _)| stream)
    }

    /// The same, if that stream is a work queue.
    pub(crate) fn work_queue_of(&self, track: TrackId) -> Option<u64> {
        self.stream_of(track).filter(|&stream| self.is_work_queue(stream))
    }

    fn is_work_queue(&self, stream: u64) -> bool {
        self.by_stream.get(&stream).is_some_and(|following| following.retention == Retention::WorkQueue)
    }

    /// A follower of a work queue that wants some of the subjects of `pattern`.
    pub(crate) fn rival(&self, stream: u64, pattern: &Pattern) -> Option<u64> {
        self.of(stream).take_while(|_| self.is_work_queue(stream)).find(|other| self.sources[other].1.overlaps(pattern))
    }

    pub(crate) fn add(&mut self, consumer: u64, stream: u64, pattern: &Pattern) {
        self.sources.insert(consumer, (stream, pattern.clone()));
        let Some(following) = self.by_stream.get_mut(&stream) else { return };
        let same = following.consumers.entry(pattern.as_bytes().into()).or_default();
        if same.is_empty() {
            following.patterns.edit(pattern, |list| list.push(pattern.clone()));
        }
        same.insert(consumer);
        following.uncounted.insert(consumer);
    }

    pub(crate) fn note_counted(&mut self, consumer: u64, stream: u64) {
        if self.by_stream.get_mut(&stream).is_some_and(|following| following.uncounted.remove(&consumer)) {
            self.changed.insert(stream);
        }
    }

    pub(super) fn remove(&mut self, consumer: u64) {
        let Some((stream, pattern)) = self.sources.remove(&consumer) else { return };
        let Some(following) = self.by_stream.get_mut(&stream) else { return };
        following.uncounted.remove(&consumer);
        let same = following.consumers.entry(pattern.as_bytes().into()).or_default();
        same.remove(&consumer);
        if same.is_empty() {
            following.consumers.remove(pattern.as_bytes());
            following.patterns.edit(&pattern, |list| list.clear());
        }
        self.doubt(stream, 0..u64::MAX);
    }

    /// Notes that a follower no longer wants these numbers, or that they are new.
    pub(crate) fn doubt(&mut self, stream: u64, numbers: Range<u64>) {
        let following = self.by_stream.get_mut(&stream).filter(|following| following.retention == Retention::Interest);
        if let Some(following) = following.filter(|_| !numbers.is_empty()) {
            following.doubtful.insert(numbers);
            self.changed.insert(stream);
        }
    }
}

/// A stream's new events on one subject.
pub(crate) struct Arrival<'a> {
    pub(crate) stream: u64,
    pub(crate) subject: &'a [u8],
    pub(crate) holding: Holding,
}

impl Catalog {
    /// Counts new events for the followers that want them. Returns those, each with its new end and what it has gained.
    pub(crate) fn add_to_followers<'a>(
        &mut self,
        arrivals: impl Iterator<Item = Arrival<'a>>,
    ) -> Vec<(u64, u64, Load)> {
        let (mut by_pattern, mut found) = (BTreeMap::<_, Holding>::new(), Found::new());
        for Arrival { stream, subject, holding } in arrivals.take_while(|_| !self.followers.sources.is_empty()) {
            let Some(following) = self.followers.by_stream.get(&stream) else { continue };
            following.patterns.find(subject, &mut found);
            for pattern in found.drain(..).flatten() {
                let key = (stream, pattern.as_bytes());
                by_pattern.entry(key).and_modify(|all| all.join(&holding)).or_insert_with(|| holding.clone());
            }
        }
        let mut grown = Vec::new();
        for ((stream, pattern), new) in by_pattern {
            for &consumer in &self.followers.by_stream[&stream].consumers[pattern] {
                self.tracks.entry(TrackId::of_follower(consumer)).or_default().add(new.clone());
                grown.push((consumer, new.numbers.end, new.load()));
            }
        }
        grown
    }

    /// Passes on to a follower's stream that the follower has settled `numbers`.
    pub(super) fn note_followed(&mut self, track: TrackId, numbers: Range<u64>) {
        let Some(stream) = self.followers.stream_of(track) else { return };
        self.followers.doubt(stream, numbers.clone());
        if self.followers.is_work_queue(stream) {
            let handled = self.settle(TrackId::of_stream(stream), numbers, None);
            self.followers.by_stream.entry(stream).or_default().handled += handled;
            self.followers.changed.insert(stream);
        }
    }

    /// Removes a stream's events that its retention lets go. Returns all that has left it so since the last call.
    pub(crate) fn apply_retention(&mut self, stream: u64) -> Load {
        let Some(following) = self.followers.by_stream.get_mut(&stream) else { return Load::default() };
        let mut removed = std::mem::take(&mut following.handled);
        if following.doubtful.is_empty() || !following.uncounted.is_empty() {
            return removed;
        }
        let (mut unwanted, id) = (std::mem::take(&mut following.doubtful), TrackId::of_stream(stream));
        unwanted.remove(self.stream_end(stream)..u64::MAX);
        for track in self.followers.of(stream).filter_map(|consumer| self.tracks.get(&TrackId::of_follower(consumer))) {
            let wanted: Vec<_> = unwanted.iter().flat_map(|numbers| track.held(numbers)).collect();
            for numbers in wanted {
                unwanted.remove(numbers);
            }
        }
        let held: Vec<_> =
            self.tracks.get(&id).iter().flat_map(|track| unwanted.iter().flat_map(|it| track.held(it))).collect();
        for numbers in held {
            removed += self.settle(id, numbers, None);
        }
        removed
    }
}
