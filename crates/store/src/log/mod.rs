//! The log that all streams and consumers share, and the two threads that write and read it.

mod checkpoint;
mod commit;
mod compaction;
mod expiry;
mod fetch;
pub(crate) mod group;
pub(crate) mod indexes;
mod numbering;
pub(crate) mod reader;
pub(crate) mod recovery;
mod space;
mod storage;
mod worker;
pub(crate) mod writer;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use bellwire_core::{Commit, Hub, StorageError};
use parking_lot::{Mutex, RwLock};

use crate::catalog::Catalog;
use crate::consumer::Consumers;
use crate::disk::Disk;
use crate::sequences::Sequences;
use crate::{Stream, StreamLimits};
use group::Group;
use indexes::Indexes;
use reader::Job;
use space::Space;
use worker::Worker;

/// Where a store with no threads gets the time.
pub trait Clock: Send + Sync {
    /// The time since the Unix epoch.
    fn now(&self) -> Duration;
    /// The monotonic clock.
    fn instant(&self) -> Instant;
}

/// A store has one on its disk, and one in memory for the streams that are kept there.
pub(crate) struct Log {
    this: Weak<Self>,
    pub(crate) hub: Hub,
    pub(crate) disk: Option<Arc<dyn Disk>>,
    /// The most bytes of segments.
    pub(crate) limit: u64,
    pub(crate) dead_letter_limits: Option<StreamLimits>,
    /// With one, no threads are started.
    clock: Option<Arc<dyn Clock>>,
    pub(crate) catalog: Mutex<Catalog>,
    pub(crate) sequences: Mutex<Sequences>,
    /// The store's two logs share them.
    pub(crate) consumers: Arc<RwLock<Consumers>>,
    /// By id.
    pub(crate) streams: RwLock<BTreeMap<u64, Stream>>,
    /// The ids of the broker's own streams, by name.
    pub(crate) own_streams: Mutex<BTreeMap<String, u64>>,
    space: Mutex<Space>,
    indexes: Indexes,
    writer: Worker<Group>,
    reader: Worker<Vec<Job>>,
    /// Is held for reading from looking up a holding until it has been read, so that its segment stays.
    pub(crate) segments_in_use: RwLock<()>,
}

pub(crate) struct LogOptions {
    pub(crate) disk: Option<Arc<dyn Disk>>,
    pub(crate) limit: u64,
    pub(crate) dead_letter_limits: Option<StreamLimits>,
    pub(crate) clock: Option<Arc<dyn Clock>>,
    pub(crate) consumers: Arc<RwLock<Consumers>>,
}

impl Log {
    pub(crate) fn new(hub: &Hub, catalog: Catalog, options: LogOptions) -> Arc<Self> {
        let LogOptions { disk, limit, dead_letter_limits, clock, consumers } = options;
        let log = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            hub: hub.clone(),
            disk,
            limit,
            dead_letter_limits,
            clock,
            sequences: Mutex::new(Sequences::new(catalog.marks.clone().into_iter())),
            catalog: Mutex::new(catalog),
            consumers,
            streams: RwLock::default(),
            own_streams: Mutex::default(),
            space: Mutex::default(),
            indexes: Indexes::default(),
            writer: Worker::default(),
            reader: Worker::default(),
            segments_in_use: RwLock::default(),
        });
        log.measure_space(0);
        log
    }

    /// Only a log with a disk has anything stored, and so anything for the threads to do.
    pub(crate) fn disk(&self) -> &dyn Disk {
        self.disk.as_deref().expect("the log has a disk")
    }

    pub(crate) fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("a log that is in use is alive")
    }

    fn since_epoch(&self) -> Duration {
        match &self.clock {
            Some(clock) => clock.now(),
            None => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        }
    }

    /// In milliseconds since the Unix epoch, as records have it.
    pub(crate) fn time(&self) -> u64 {
        self.since_epoch().as_millis() as u64
    }

    pub(crate) fn monotonic(&self) -> Instant {
        self.clock.as_ref().map_or_else(Instant::now, |clock| clock.instant())
    }

    /// When the wall clock should show `time`. It may be set meanwhile, so it is looked at again within a minute.
    pub(crate) fn instant_of(&self, time: u64) -> Instant {
        self.monotonic() + Duration::from_millis(time.saturating_sub(self.time()).min(60_000))
    }

    /// Adds to the next commit.
    pub(crate) fn write<R>(&self, add: impl FnOnce(&mut Group) -> R) -> Result<R, StorageError> {
        self.writer.give(self, writer::run, add)
    }

    /// Has the reader do `job`. With `None`, it only looks at its timers again.
    pub(crate) fn read(&self, job: Option<Job>) -> Result<(), StorageError> {
        self.reader.give(self, reader::run, |jobs| jobs.extend(job))
    }

    /// Ends once the catalog's changes so far are on disk.
    pub(crate) fn sync(&self) -> Commit {
        let commit = self.write(|group| group.changes_stored.get_or_insert_default().clone());
        commit.unwrap_or_else(|error| Commit::ended(Err(error)))
    }

    /// Changes the catalog, and has that written soon.
    pub(crate) fn change<R>(&self, change: impl FnOnce(&mut Catalog) -> R) -> R {
        let mut catalog = self.catalog.lock();
        let is_noted =
            |catalog: &Catalog| (catalog.has_unwritten(), catalog.has_freed, catalog.followers.changed.is_empty());
        let before = is_noted(&catalog);
        let result = change(&mut catalog);
        if is_noted(&catalog) != before {
            drop(catalog);
            let _ = self.write(|group| group.has_changes = true);
        }
        result
    }

    /// Starts the timers for what was found on disk.
    pub(crate) fn resume(&self) {
        if self.catalog.lock().next_expiry.is_some() {
            let _ = self.read(None);
        }
    }

    /// Writes what is unwritten, and ends the threads. It blocks meanwhile.
    pub(crate) fn close(&self) {
        self.reader.stop();
        self.writer.stop();
        let consumers = std::mem::take(&mut *self.consumers.write());
        for subscriber in consumers.subscribers() {
            subscriber.finish();
        }
        let streams = std::mem::take(&mut *self.streams.write());
        for stream in streams.values() {
            stream.stop();
        }
        if let Some(disk) = &self.disk {
            disk.release();
        }
    }
}
