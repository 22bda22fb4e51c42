//! Makes a store's named subscribers, and finds them.

use std::sync::Arc;

use bellwire_core::subject::Pattern;
use bellwire_core::value::Value;
use bellwire_core::{Commit, DropReason};

use super::{CLOSED_KEY, Consumers};
use crate::catalog::track::TrackId;
use crate::catalog::{Notes, Owner};
use crate::log::Log;
use crate::log::reader::Job;
use crate::stream::follower::Follower;
use crate::{Named, Profile, Retention, Start, Store, Stream};

/// Why a named subscriber was not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CreateError {
    /// The name is taken.
    #[error("a subscriber with that name exists")]
    Exists,
    /// The limit is reached.
    #[error("the broker has too many named subscribers")]
    TooMany,
    /// It was to be stored.
    #[error("this broker has no data directory")]
    NoDisk,
    /// It was to follow a stream with a pattern that its identity may not use.
    #[error("permission to subscribe was denied")]
    Denied,
    /// It was to follow a work queue from later than its start.
    #[error("a subscriber of a work queue starts from the first event")]
    LeavesWork,
    /// It was to follow a work queue, and another wants some of the same subjects.
    #[error("another subscriber of that work queue has some of those subjects; share that one instead")]
    SharesWork,
}

impl Store {
    /// Makes a named subscriber, with no subscriptions yet.
    pub fn create(&self, profile: Profile, memo: Value) -> Result<Named, CreateError> {
        if profile.stored && !self.has_disk() {
            return Err(CreateError::NoDisk);
        }
        let id = self.log.catalog.lock().new_id();
        self.register(&self.log, Named::new(&self.log, id, profile, memo, None), |_| Ok(()))
    }

    /// Makes a named subscriber that is a place in `stream`. It gets the events there that `pattern` matches, from
    /// `start` on, with their sequence numbers as its delivery numbers. It is kept as the stream is, on disk or in
    /// memory, and is deleted with it. Its events take no space of their own, so its limits do not apply.
    pub fn follow(
        &self,
        stream: &Stream,
        pattern: Pattern,
        start: Start,
        profile: Profile,
        memo: Value,
    ) -> Result<Named, CreateError> {
        let log = stream.log();
        if stream.options().retention == Retention::WorkQueue && !matches!(start, Start::Number(0 | 1)) {
            return Err(CreateError::LeavesWork);
        }
        let id = log.catalog.lock().new_id();
        let follower = Follower::new(id, stream, pattern.clone(), start);
        let named = Named::new(log, id, Profile { stored: true, ..profile }, memo, Some(follower));
        let may_subscribe = named.subscriber().may_subscribe(&pattern);
        self.register(log, named, |consumers| {
            let rival = log.catalog.lock().followers.rival(stream.id(), &pattern);
            match rival.filter(|&rival| !consumers.is_closed(rival)) {
                _ if !may_subscribe => Err(CreateError::Denied),
                Some(_) => Err(CreateError::SharesWork),
                None => Ok(()),
            }
        })
    }

    /// Gives a new subscriber its name, and its first notes, unless that or `check` is refused.
    fn register(
        &self,
        log: &Log,
        named: Named,
        check: impl FnOnce(&Consumers) -> Result<(), CreateError>,
    ) -> Result<Named, CreateError> {
        let mut consumers = log.consumers.write();
        let allowed = match consumers.find(&named.profile().kind, &named.profile().name) {
            Some(_) => Err(CreateError::Exists),
            None if consumers.len() >= self.named_max => Err(CreateError::TooMany),
            None => check(&consumers),
        };
        if let Err(refusal) = allowed {
            drop(consumers);
            named.subscriber().close(DropReason::Disconnected);
            return Err(refusal);
        }
        consumers.add(&named);
        // Nobody may find it, and write a note of it, before it has its first.
        named.save(log);
        named.begin_to_follow();
        Ok(named)
    }

    /// The subscriber of this kind and name.
    pub fn find(&self, kind: &str, name: &str) -> Option<Named> {
        self.log.consumers.read().find(kind, name).cloned()
    }

    /// All the subscribers of one kind, by name.
    pub fn all(&self, kind: &str) -> Vec<Named> {
        self.log.consumers.read().of_kind(kind).cloned().collect()
    }

    /// Ends once the changes so far to `named`, acknowledgements included, are on disk.
    pub fn sync(&self, named: &Named) -> Commit {
        named.sync()
    }
}

/// Sets the threads to work on the consumers that were found on disk. All must be known by now, or a stream would
/// let go of what only the last one wants.
pub(crate) fn resume_consumers(log: &Log, ids: impl Iterator<Item = u64>) {
    for consumer in ids {
        let consumers = log.consumers.read();
        let (named, is_closed) = (consumers.get(consumer).cloned(), consumers.is_closed(consumer));
        drop(consumers);
        match named {
            Some(named) if is_closed => named.subscriber().close(DropReason::Disconnected),
            Some(named) if named.stream().is_some() => _ = log.read(Some(Job::Count { consumer })),
            _ => {}
        }
    }
}

/// Makes a consumer that was found on disk, with its queue. It is `None` if its notes are not valid.
pub(crate) fn restore_consumer(log: &Arc<Log>, id: u64, notes: &Notes) -> Option<()> {
    let follower = Follower::restore(log, id, notes);
    let is_closed = notes.contains_key(CLOSED_KEY);
    if Follower::is_in(notes) && (is_closed || follower.is_none()) {
        // The broker ended while it, or its stream, was being deleted.
        log.catalog.lock().remove(Owner::Consumer(id));
        return Some(());
    }
    let named = Named::restore(log, id, notes, follower)?;
    if is_closed {
        log.consumers.write().add_closed(&named);
    } else {
        log.consumers.write().add(&named);
    }
    if let Some(follower) = named.follower() {
        follower.begin();
    }
    let catalog = log.catalog.lock();
    let lanes: Vec<_> = catalog.tracks.range(TrackId::all_of(id)).map(|(_, track)| (track.end, track.load())).collect();
    drop(catalog);
    for (end, load) in lanes.into_iter().filter(|(_, load)| load.events > 0) {
        named.subscriber().stored(end, load);
    }
    Some(())
}
