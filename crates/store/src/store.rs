//! Opening the store, and making and finding its named subscribers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bellwire_core::subject::Pattern;
use bellwire_core::value::Value;
use bellwire_core::{Commit, DropReason, Hub};
use parking_lot::{Mutex, RwLock};

use crate::catalog::track::TrackId;
use crate::catalog::{Catalog, Owner, state_file};
use crate::consumer::Consumers;
use crate::disk::Memory;
use crate::log::reader::Job;
use crate::log::recovery::{OpenError, recover};
use crate::log::{Clock, Log, LogOptions};
use crate::stream::dead_letters;
use crate::stream::follower::Follower;
use crate::{Directory, Disk, Named, Profile, Retention, Start, Stream, StreamLimits, StreamOptions};

/// How a [`Store`] is set up.
#[derive(Clone)]
pub struct StoreOptions {
    /// Where to keep what is durable. With none, nothing can be.
    pub disk: Option<Arc<dyn Disk>>,
    /// Whether the broker may start without that directory. It is then made, or taken from another
    /// broker, only when something is to be stored.
    pub on_demand: bool,
    /// The most bytes of events on disk. Beyond it, durable events are refused.
    pub disk_limit: u64,
    /// The same for all the streams that are in memory.
    pub memory_limit: u64,
    /// The most named subscribers, of all protocols.
    pub named_max: usize,
    /// Whether to start on a damaged log. What cannot be read is then dropped, counted.
    pub accept_damage: bool,
    /// The streams that take events.
    pub streams: Vec<StreamOptions>,
    /// How much is kept of what stored subscribers drop. With `None`, nothing is.
    pub dead_letters: Option<StreamLimits>,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            disk: None,
            on_demand: false,
            disk_limit: 16 << 30,
            memory_limit: 256 << 20,
            named_max: 16_384,
            accept_damage: false,
            streams: Vec::new(),
            dead_letters: Some(StreamLimits {
                events: Some(100_000),
                bytes: Some(64 << 20),
                age: Some(Duration::from_secs(14 * 24 * 3600)),
                events_per_subject: None,
            }),
        }
    }
}

impl StoreOptions {
    /// Keeps what is durable in the directory at `path`.
    pub fn set_directory(&mut self, path: impl Into<std::path::PathBuf>) {
        self.disk = Some(Arc::new(Directory::new(path)));
    }

    /// What is stored in the data directory, if it is there and has anything.
    fn recover(&self) -> Result<Option<Catalog>, OpenError> {
        let Some(disk) = self.disk.as_deref().filter(|disk| !self.on_demand || disk.path().exists()) else {
            return Ok(None);
        };
        match disk.claim() {
            Ok(()) => recover(disk, self.accept_damage),
            Err(error) if self.on_demand && error.kind() == io::ErrorKind::WouldBlock => {
                log::warn!("nothing can be stored in {}: {error}", disk.path().display());
                Ok(None)
            }
            Err(error) => Err(OpenError::Io(disk.path().into(), error)),
        }
    }
}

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

/// One broker's streams and named subscribers. Clones are the same store.
#[derive(Clone)]
pub struct Store {
    /// It has the named subscribers, even where there is no disk.
    pub(crate) log: Arc<Log>,
    pub(crate) memory_log: Arc<Log>,
    pub(crate) setting_streams: Arc<Mutex<()>>,
    on_demand: bool,
    named_max: usize,
}

impl Store {
    /// Opens the store, and subscribes its streams and subscribers to `hub`. It must be [closed](Self::close).
    pub fn open(hub: &Hub, options: StoreOptions) -> Result<Self, OpenError> {
        Self::open_with(hub, options, None)
    }

    pub(crate) fn open_with(
        hub: &Hub,
        options: StoreOptions,
        clock: Option<Arc<dyn Clock>>,
    ) -> Result<Self, OpenError> {
        StreamOptions::check_all(&options.streams)?;
        let catalog = options.recover()?.unwrap_or_else(|| Catalog::new(fastrand::u32(..)));
        let StoreOptions { disk, on_demand, disk_limit, memory_limit, named_max, streams, dead_letters, .. } = options;
        let consumers = Arc::<RwLock<Consumers>>::default();
        let log = |catalog, disk, limit, dead_letter_limits| {
            Log::new(
                hub,
                catalog,
                LogOptions { disk, limit, dead_letter_limits, clock: clock.clone(), consumers: consumers.clone() },
            )
        };
        let memory_log = log(Catalog::in_memory(), Some(Arc::new(Memory::default()) as _), memory_limit, None);
        let log = log(catalog, disk, disk_limit, dead_letters);
        let store = Self { log, memory_log, setting_streams: Arc::default(), on_demand, named_max };
        match store.restore().and_then(|()| Ok(store.set_streams(&streams)?)) {
            Ok(()) => Ok(store),
            Err(error) => {
                store.close();
                Err(error)
            }
        }
    }

    /// Makes the consumers and streams that the catalog defines.
    fn restore(&self) -> Result<(), OpenError> {
        let log = &self.log;
        let damaged = || OpenError::DamagedState(log.disk().path().join(state_file::NAME));
        let (mut streams, mut consumers) = (Vec::new(), Vec::new());
        for (owner, notes) in &log.catalog.lock().definitions {
            match *owner {
                Owner::Stream(id) => streams.push((id, notes.clone())),
                Owner::Consumer(id) => consumers.push((id, notes.clone())),
                Owner::Notebook(_) => {}
            }
        }
        for (id, notes) in streams {
            log.add_restored(Stream::restore(log, id, &notes).ok_or_else(damaged)?);
        }
        let mut restored = Vec::new();
        for (id, notes) in consumers {
            let follower = Follower::restore(log, id, &notes);
            if follower.is_none() && Follower::is_in(&notes) {
                // A crash came between the deletion of its stream and its own.
                let mut catalog = log.catalog.lock();
                catalog.remove(Owner::Consumer(id));
                catalog.discard(id);
                continue;
            }
            let named = Named::restore(log, id, &notes, follower).ok_or_else(damaged)?;
            log.consumers.write().add(&named);
            if let Some(follower) = named.follower() {
                follower.begin();
            }
            let catalog = log.catalog.lock();
            let lanes: Vec<_> = catalog.tracks.range(TrackId::all_of(id)).map(|(_, it)| (it.end, it.load())).collect();
            drop(catalog);
            for (end, load) in lanes.into_iter().filter(|(_, load)| load.events > 0) {
                named.subscriber().stored(end, load);
            }
            restored.push(named);
        }
        // No thread may start before all are known, or a stream would let go of what only the last one wants.
        for named in restored.iter().filter(|named| named.stream().is_some()) {
            let _ = log.read(Some(Job::Count { consumer: named.id() }));
        }
        dead_letters::resume(log);
        log.resume();
        Ok(())
    }

    pub(crate) fn logs(&self) -> impl Iterator<Item = &Log> {
        [&*self.log, &*self.memory_log].into_iter()
    }

    /// Whether it can store anything.
    pub fn has_disk(&self) -> bool {
        self.log.disk.is_some()
    }

    /// Whether it has a directory that it may have to do without.
    pub fn is_on_demand(&self) -> bool {
        self.on_demand
    }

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

    /// The bytes of the log.
    pub fn disk_bytes(&self) -> u64 {
        self.log.catalog.lock().disk_bytes()
    }

    /// Writes what is unwritten, and ends the threads. It blocks meanwhile.
    pub fn close(&self) {
        for log in self.logs() {
            log.close();
        }
    }
}
