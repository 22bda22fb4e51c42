//! Opening and closing the store.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bellwire_core::Hub;
use parking_lot::{Mutex, RwLock};

use crate::catalog::{Catalog, Owner, state_file};
use crate::consumer::Consumers;
use crate::consumer::registry::{restore_consumer, resume_consumers};
use crate::disk::Memory;
use crate::log::recovery::{OpenError, recover};
use crate::log::{Clock, Log, LogOptions};
use crate::stream::dead_letters;
use crate::{Directory, Disk, Stream, StreamLimits, StreamOptions};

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

/// One broker's streams and named subscribers. Clones are the same store.
#[derive(Clone)]
pub struct Store {
    /// It has the named subscribers, even where there is no disk.
    pub(crate) log: Arc<Log>,
    pub(crate) memory_log: Arc<Log>,
    pub(crate) setting_streams: Arc<Mutex<()>>,
    on_demand: bool,
    pub(crate) named_max: usize,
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
        for (id, notes) in &consumers {
            restore_consumer(log, *id, notes).ok_or_else(damaged)?;
        }
        resume_consumers(log, consumers.into_iter().map(|(id, _)| id));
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
