//! Streams: named, ordered logs of events.
//!
//! A user's stream takes the events on its subjects from the router. The dead letters and the protocols' archives
//! are streams too, whose names start with `$`, and which are written to directly.

pub(crate) mod archive;
mod cursor;
pub(crate) mod dead_letters;
pub(crate) mod follower;
pub(crate) mod options;
pub(crate) mod reader;
mod registry;
pub(crate) mod sequencer;
pub(crate) mod start;
mod subjects;
mod trimmer;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bellwire_core::subject::Pattern;
use bellwire_core::{
    Backing, Commit, DropReason, Load, Overflow, QueueLimits, StorageHandle, Subscriber, SubscriberOptions,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::catalog::track::TrackId;
use crate::catalog::{Catalog, Notes, Owner};
use crate::log::Log;
use crate::log::reader::Job;
use crate::{ReadError, Retention, StreamLimits, StreamOptions};

const DEFINITION_KEY: &[u8] = b"d";
/// Starts the names of the broker's own streams.
const OWN_PREFIX: char = '$';

/// A stream. Clones are the same one.
#[derive(Clone)]
pub struct Stream(Arc<Inner>);

struct Inner {
    log: Arc<Log>,
    id: u64,
    name: Arc<str>,
    in_memory: bool,
    retention: Retention,
    /// What the router gives its events to. The broker's own streams have none.
    input: Option<Subscriber>,
    state: Mutex<State>,
}

struct State {
    subjects: Vec<Pattern>,
    limits: StreamLimits,
    /// The tags of the input's subscriptions, one for each of `subjects`. There are none while it takes no new events.
    tags: Range<u32>,
    end: Option<ReadError>,
    /// The readers that wait for its next event, by their addresses.
    waiting: BTreeMap<usize, Waker>,
}

/// A stream's note in the catalog, and so part of the format.
#[derive(Serialize, Deserialize)]
struct Definition {
    name: String,
    subjects: Vec<Vec<u8>>,
    events: Option<u64>,
    bytes: Option<u64>,
    age: Option<Duration>,
    events_per_subject: Option<u64>,
    retention: Retention,
}

/// What a stream has now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamInfo {
    /// How many events.
    pub events: u64,
    /// Their size, as its limits count it.
    pub bytes: u64,
    /// The number of the oldest, or with none, of the next.
    pub first: u64,
    /// The last number that it has given, or 0.
    pub last: u64,
}

impl Stream {
    /// It takes no events until it is [defined](Self::define).
    fn new(log: &Log, id: u64, StreamOptions { name, subjects, limits, retention, in_memory }: StreamOptions) -> Self {
        log.catalog.lock().followers.add_stream(id, retention);
        let log = log.shared();
        let input = (!name.starts_with(OWN_PREFIX)).then(|| {
            let queue = QueueLimits { events: None, bytes: usize::MAX, overflow: Overflow::Reject };
            let options = SubscriberOptions {
                queue,
                outlives_broker: true,
                ..SubscriberOptions::of("", format!("stream {name}"))
            };
            log.hub
                .named_subscriber(options, StorageHandle { storage: log.clone(), queue: id, backing: Backing::Stream })
        });
        let state = Mutex::new(State { subjects, limits, tags: 0..0, end: None, waiting: BTreeMap::new() });
        Self(Arc::new(Inner { log, id, name: name.into(), in_memory, retention, input, state }))
    }

    /// Makes an empty one. The caller adds it to the log's streams, and defines it.
    fn create(log: &Log, options: StreamOptions) -> Self {
        let mut catalog = log.catalog.lock();
        let id = catalog.new_id();
        catalog.define(Owner::Stream(id));
        drop(catalog);
        let stream = Self::new(log, id, options);
        stream.save(&stream.0.state.lock());
        stream
    }

    /// Makes the one that `notes` describe, unless they are not valid.
    pub(crate) fn restore(log: &Log, id: u64, notes: &Notes) -> Option<Self> {
        let Definition { name, subjects, events, bytes, age, events_per_subject, retention } =
            postcard::from_bytes(notes.get(DEFINITION_KEY)?).ok()?;
        let subjects = subjects.iter().map(Pattern::new).collect::<Result<_, _>>().ok()?;
        let limits = StreamLimits { events, bytes, age, events_per_subject };
        let stream = Self::new(log, id, StreamOptions { name, subjects, limits, retention, in_memory: false });
        if let Some(input) = stream.input() {
            let StreamInfo { events, bytes, .. } = stream.info();
            input.stored(0, Load { events: events as usize, bytes: bytes as usize });
        }
        Some(stream)
    }

    fn save(&self, State { subjects, limits, .. }: &State) {
        let StreamLimits { events, bytes, age, events_per_subject } = *limits;
        let (name, subjects) = (self.name().into(), subjects.iter().map(|it| it.as_bytes().into()).collect());
        let note = postcard::to_allocvec(&Definition {
            name,
            subjects,
            events,
            bytes,
            age,
            events_per_subject,
            retention: self.0.retention,
        })
        .ok();
        self.0.log.change(|catalog| catalog.note(Owner::Stream(self.0.id), DEFINITION_KEY.into(), note));
    }

    /// Has it take the events on `subjects` from now on, and keep to `limits`. With `None` it takes no more.
    fn define(&self, subjects: Option<&[Pattern]>, limits: StreamLimits) {
        let mut state = self.0.state.lock();
        let is_unchanged = subjects.is_some_and(|subjects| subjects == state.subjects) && !state.tags.is_empty();
        if let Some(input) = self.input().filter(|_| !is_unchanged) {
            // The new ones start first, so that nothing falls between. An event that matches both is stored once.
            let first = state.tags.end;
            let tags = first..first + subjects.map_or(0, <[_]>::len) as u32;
            for (tag, pattern) in tags.clone().zip(subjects.into_iter().flatten()) {
                if let Err(error) = input.subscribe(tag, pattern.clone()) {
                    log::error!("stream {}: cannot store {}: {error}", self.name(), pattern.redacted());
                }
            }
            for tag in std::mem::replace(&mut state.tags, tags) {
                input.unsubscribe(tag);
            }
        }
        if let Some(subjects) = subjects {
            subjects.clone_into(&mut state.subjects);
        }
        state.limits = limits;
        self.save(&state);
        drop(state);
        if limits != StreamLimits::default() || self.info().events > 0 {
            let _ = self.0.log.write(|group| group.redefined.push(self.0.id));
        }
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    pub(crate) fn log(&self) -> &Arc<Log> {
        &self.0.log
    }

    fn track(&self) -> TrackId {
        TrackId::of_stream(self.0.id)
    }

    pub(crate) fn input(&self) -> Option<&Subscriber> {
        self.0.input.as_ref()
    }

    fn limits(&self) -> StreamLimits {
        self.0.state.lock().limits
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// How it is set up. One that is no longer in the store's options has no subjects.
    pub fn options(&self) -> StreamOptions {
        let state = self.0.state.lock();
        let subjects = if state.tags.is_empty() { Vec::new() } else { state.subjects.clone() };
        StreamOptions {
            name: self.name().into(),
            subjects,
            limits: state.limits,
            retention: self.0.retention,
            in_memory: self.0.in_memory,
        }
    }

    /// What it has now.
    pub fn info(&self) -> StreamInfo {
        let catalog = self.0.log.catalog.lock();
        let (track, end) = (catalog.tracks.get(&self.track()), catalog.stream_end(self.0.id));
        let load = track.map(|track| track.load()).unwrap_or_default();
        let first = track.filter(|_| load.events > 0).map_or(end, |track| track.floor());
        StreamInfo { events: load.events as u64, bytes: load.bytes as u64, first, last: end - 1 }
    }

    /// Removes the events with these numbers, and returns how many there were. Numbers are never given twice.
    pub fn remove(&self, numbers: Range<u64>) -> u64 {
        let end = self.0.log.catalog.lock().stream_end(self.0.id);
        self.settle(numbers.start..numbers.end.min(end), None).events as u64
    }

    /// The same for events that weigh `bytes`, if that is known.
    fn settle(&self, numbers: Range<u64>, bytes: Option<u64>) -> Load {
        let (id, log) = (self.0.id, &self.0.log);
        let first_end = |catalog: &Catalog| Some(catalog.tracks.get(&self.track())?.holdings.front()?.numbers.end);
        let (removed, concerns_followers) = log.change(|catalog| {
            let (before, removed) = (first_end(catalog), catalog.settle(self.track(), numbers, bytes));
            (removed, first_end(catalog) != before && catalog.followers.of(id).next().is_some())
        });
        if concerns_followers {
            let _ = log.read(Some(Job::DropRemoved { stream: id }));
        }
        self.release(removed);
        removed
    }

    /// The input counts what the stream has, for its share of the disk.
    fn release(&self, load: Load) {
        if let Some(input) = self.input() {
            input.released(load);
        }
    }

    /// Deletes it with its events and its consumers. If it is still in the store's options, the next start or reload makes it anew.
    pub fn delete(&self) {
        let Inner { log, id, .. } = &*self.0;
        log.streams.write().remove(id);
        if let Some(input) = self.input() {
            input.close(DropReason::Disconnected);
        }
        let followers = log.change(|catalog| {
            catalog.remove(Owner::Stream(*id));
            catalog.followers.remove_stream(*id)
        });
        let followers: Vec<_> = followers.into_iter().filter_map(|id| log.consumers.read().subscriber(id)).collect();
        for follower in followers {
            follower.close(DropReason::Disconnected);
        }
        let _ = log.write(|group| group.redefined.push(*id));
        self.end(ReadError::Deleted);
    }

    /// Ends once its removals so far, or its deletion, are on disk.
    pub fn sync(&self) -> Commit {
        self.0.log.sync()
    }

    pub(crate) fn stop(&self) {
        if let Some(input) = self.input() {
            input.finish();
        }
        self.end(ReadError::Stopping);
    }

    fn end(&self, why: ReadError) {
        self.0.state.lock().end.get_or_insert(why);
        self.wake_readers();
    }

    fn wake_readers(&self) {
        let waiting = std::mem::take(&mut self.0.state.lock().waiting);
        for waker in waiting.into_values() {
            waker.wake();
        }
    }
}
