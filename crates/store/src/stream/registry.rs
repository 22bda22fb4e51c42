//! Sets up a store's streams, and finds them.

use std::collections::BTreeMap;

use bellwire_core::subject::Pattern;

use super::{OWN_PREFIX, Stream};
use crate::log::Log;
use crate::{Retention, Store, StreamError, StreamLimits, StreamOptions};

impl Log {
    /// One of the broker's own streams, whose name starts with `$`.
    pub(super) fn own_stream(&self, name: &str) -> Option<Stream> {
        let id = *self.own_streams.lock().get(name)?;
        self.streams.read().get(&id).cloned()
    }

    pub(super) fn own_stream_or_new(&self, name: &str, limits: StreamLimits) -> Stream {
        let mut ids = self.own_streams.lock();
        if let Some(stream) = ids.get(name).and_then(|id| self.streams.read().get(id).cloned()) {
            return stream;
        }
        let options = StreamOptions {
            name: name.into(),
            subjects: Vec::new(),
            limits,
            retention: Retention::Limits,
            in_memory: false,
        };
        let stream = Stream::create(self, options);
        self.streams.write().insert(stream.id(), stream.clone());
        ids.insert(name.into(), stream.id());
        stream
    }

    /// Adds a stream that was found on disk.
    pub(crate) fn add_restored(&self, stream: Stream) {
        if stream.name().starts_with(OWN_PREFIX) {
            self.own_streams.lock().insert(stream.name().into(), stream.id());
        }
        self.streams.write().insert(stream.id(), stream);
    }
}

impl Store {
    /// The users' streams, by name.
    pub fn streams(&self) -> Vec<Stream> {
        let mut all: Vec<_> =
            self.logs().flat_map(|log| log.streams.read().values().cloned().collect::<Vec<_>>()).collect();
        all.retain(|stream| !stream.name().starts_with(OWN_PREFIX));
        all.sort_by(|a, b| a.name().cmp(b.name()));
        all
    }

    /// The user's stream with this name.
    pub fn stream(&self, name: &str) -> Option<Stream> {
        let find = |log: &Log| log.streams.read().values().find(|stream| stream.name() == name).cloned();
        self.logs().find_map(find).filter(|_| !name.starts_with(OWN_PREFIX))
    }

    /// The stream that has subjects of `pattern`. One that no longer takes events counts only if no other does.
    pub fn stream_for(&self, pattern: &Pattern) -> Result<Stream, StreamError> {
        let mut found = self.streams();
        found.retain(|stream| stream.0.state.lock().subjects.iter().any(|subject| subject.overlaps(pattern)));
        let is_taking = |stream: &Stream| !stream.0.state.lock().tags.is_empty();
        if found.iter().any(is_taking) {
            found.retain(is_taking);
        }
        match &found[..] {
            [] => Err(StreamError::NotStored(pattern.redacted())),
            [only] => Ok(only.clone()),
            [a, b, ..] => Err(StreamError::Ambiguous(pattern.redacted(), a.name().into(), b.name().into())),
        }
    }

    /// Whether [`set_streams`](Self::set_streams) would succeed.
    pub fn check_streams(&self, all: &[StreamOptions]) -> Result<(), StreamError> {
        StreamOptions::check_all(all)?;
        let existing = self.streams_by_name();
        for StreamOptions { name, in_memory, retention, .. } in all {
            if !in_memory && !self.has_disk() {
                return Err(StreamError::NoDisk(name.clone()));
            }
            if existing
                .get(name)
                .is_some_and(|stream| (stream.0.in_memory, stream.0.retention) != (*in_memory, *retention))
            {
                return Err(StreamError::Changed(name.clone()));
            }
        }
        Ok(())
    }

    /// Makes or changes these streams. Any other keeps its events and its limits, and takes no new events.
    pub fn set_streams(&self, all: &[StreamOptions]) -> Result<(), StreamError> {
        let _one_at_a_time = self.setting_streams.lock();
        self.check_streams(all)?;
        let mut others = self.streams_by_name();
        for options in all {
            let stream = others.remove(&options.name).unwrap_or_else(|| {
                let log = if options.in_memory { &self.memory_log } else { &self.log };
                let stream = Stream::create(log, options.clone());
                log.streams.write().insert(stream.id(), stream.clone());
                stream
            });
            stream.define(Some(&options.subjects), options.limits);
        }
        for stream in others.values() {
            log::warn!("the stream {} is not in the settings, so it takes no new events", stream.name());
            stream.define(None, stream.limits());
        }
        Ok(())
    }

    fn streams_by_name(&self) -> BTreeMap<String, Stream> {
        self.streams().into_iter().map(|stream| (stream.name().into(), stream)).collect()
    }
}
