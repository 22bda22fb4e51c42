//! What the store's threads and the broker's share.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use bellwire_core::{Append, Commit, DropReason, FreeSpace, Hub, Parcel, Storage, StorageError, Subscriber};
use parking_lot::{Condvar, Mutex, RwLock};

use crate::StoreOptions;
use crate::disk::Disk;
use crate::segments::reader::{self, Fetch};
use crate::segments::record::SHARE_BYTES;
use crate::segments::space::Space;
use crate::segments::writer;
use crate::sequences::Sequences;
use crate::state::catalog::Catalog;
use crate::store::Subscribers;

/// Publishers wait for their commits long before this. It stops those that cannot.
const UNWRITTEN_BYTES_MAX: usize = 192 << 20;

pub(crate) struct Shared {
    pub(crate) this: Weak<Self>,
    pub(crate) hub: Hub,
    pub(crate) options: StoreOptions,
    pub(crate) catalog: Mutex<Catalog>,
    pub(crate) sequences: Mutex<Sequences>,
    pub(crate) space: Mutex<Space>,
    pub(crate) subscribers: RwLock<Subscribers>,
    pub(crate) writer: Worker<Group>,
    pub(crate) reader: Worker<Vec<Fetch>>,
    /// Is held for reading from looking up an extent until it has been read, so that its segment stays.
    pub(crate) segments_in_use: RwLock<()>,
}

/// What the next commit is to have.
#[derive(Default)]
pub(crate) struct Group {
    pub(crate) appends: Vec<Arc<Append>>,
    pub(crate) bytes: usize,
    /// For those with events in it. It can fail alone, at the disk limit.
    pub(crate) events_stored: Option<Commit>,
    /// For those who wait for changes to the catalog.
    pub(crate) changes_stored: Option<Commit>,
    /// There are changes that nobody waits for.
    pub(crate) has_changes: bool,
    /// Events have been refused for want of space.
    pub(crate) has_refusals: bool,
}

impl Group {
    pub(crate) fn is_awaited(&self) -> bool {
        self.events_stored.is_some() || self.changes_stored.is_some()
    }

    /// Fails the commits that have not ended, since nothing more will be written.
    pub(crate) fn abandon(self) {
        let is_open = |commit: &Commit| commit.outcome().is_none();
        if let Some(commit) = self.changes_stored.filter(is_open) {
            commit.end(Err(StorageError::Failed));
        }
        if let Some(commit) = self.events_stored.filter(is_open) {
            for append in &self.appends {
                append.fail(StorageError::Failed);
            }
            commit.end(Err(StorageError::Failed));
        }
    }
}

/// A thread that starts when it is first given work.
#[derive(Default)]
pub(crate) struct Worker<T> {
    pub(crate) inbox: Mutex<Work<T>>,
    pub(crate) has_work: Condvar,
}

#[derive(Default)]
pub(crate) struct Work<T> {
    pub(crate) to_do: T,
    pub(crate) stopping: bool,
    thread: Option<JoinHandle<()>>,
}

impl<T> Worker<T> {
    fn give<R>(&self, shared: &Shared, run: fn(&Shared), add: impl FnOnce(&mut T) -> R) -> Result<R, StorageError> {
        let mut work = self.inbox.lock();
        if work.stopping {
            return Err(if shared.hub.failure().is_some() { StorageError::Failed } else { StorageError::Stopping });
        }
        if work.thread.is_none() {
            let shared = shared.this.upgrade().ok_or(StorageError::Stopping)?;
            let started = std::thread::Builder::new().name("bellwire store".into()).spawn(move || run(&shared));
            let started = started.inspect_err(|error| log::error!("cannot start the store's thread: {error}"));
            work.thread = Some(started.map_err(|_| StorageError::Failed)?);
        }
        let added = add(&mut work.to_do);
        drop(work);
        self.has_work.notify_one();
        Ok(added)
    }

    /// For a thread that has died: refuses further work, and gives back what it had yet to do.
    pub(crate) fn close(&self) -> T
    where
        T: Default,
    {
        let mut work = self.inbox.lock();
        work.stopping = true;
        std::mem::take(&mut work.to_do)
    }

    /// Lets it finish what it has, and waits for it to end.
    pub(crate) fn stop(&self) {
        let mut work = self.inbox.lock();
        work.stopping = true;
        let thread = work.thread.take();
        drop(work);
        self.has_work.notify_one();
        if let Some(thread) = thread {
            let _ = thread.join();
        }
    }
}

impl Shared {
    /// Only a store with a disk has stored queues, and so anything for the threads to do.
    pub(crate) fn disk(&self) -> &dyn Disk {
        self.options.disk.as_deref().expect("the store has a disk")
    }

    pub(crate) fn subscriber(&self, queue: u64) -> Option<Subscriber> {
        self.subscribers.read().subscribers.get(&queue).cloned()
    }

    /// Ends once the catalog's changes so far are on disk.
    pub(crate) fn sync(&self) -> Commit {
        let commit = self.writer.give(self, writer::run, |group| group.changes_stored.get_or_insert_default().clone());
        commit.unwrap_or_else(|error| Commit::ended(Err(error)))
    }

    /// Changes the catalog, and has that written soon.
    pub(crate) fn change(&self, change: impl FnOnce(&mut Catalog)) {
        let mut catalog = self.catalog.lock();
        let is_noted = |catalog: &Catalog| (catalog.has_unwritten(), catalog.freed > 0);
        let before = is_noted(&catalog);
        change(&mut catalog);
        if is_noted(&catalog) != before {
            drop(catalog);
            let _ = self.writer.give(self, writer::run, |group| group.has_changes = true);
        }
    }
}

impl Storage for Shared {
    fn now(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    fn instant(&self) -> Instant {
        Instant::now()
    }

    fn append(&self, append: &Arc<Append>) -> Result<Commit, StorageError> {
        let shares: usize = append.stretches().map(|stretch| stretch.recipients.len()).sum();
        let bytes = append.load().bytes + shares * SHARE_BYTES;
        self.writer.give(self, writer::run, |group| {
            if group.bytes > UNWRITTEN_BYTES_MAX {
                return Err(StorageError::Behind);
            }
            group.bytes += bytes;
            self.space.lock().reserve(bytes);
            group.appends.push(append.clone());
            Ok(group.events_stored.get_or_insert_default().clone())
        })?
    }

    fn free_space(&self) -> FreeSpace {
        self.space.lock().free()
    }

    fn note_short_of_space(&self) {
        let _ = self.writer.give(self, writer::run, |group| (group.has_changes, group.has_refusals) = (true, true));
    }

    fn fetch(&self, queue: u64, from: u64, bytes: usize) {
        let _ = self.reader.give(self, reader::run, |fetches| fetches.push(Fetch { queue, from, bytes }));
    }

    fn settle(&self, queue: u64, numbers: Range<u64>) {
        self.change(|catalog| catalog.settle(queue, numbers));
    }

    fn give_up(&self, queue: u64, parcel: Parcel<'_>, _: DropReason, _: &str) {
        self.change(|catalog| {
            for delivery in parcel.iter() {
                catalog.settle(queue, delivery.number()..delivery.number() + 1);
            }
        });
    }

    fn keeps_dead_letters(&self) -> bool {
        false
    }

    // This format has no place for the count.
    fn note_sent(&self, _: u64, _: Range<u64>, _: u8) {}

    // The catalog has no times.
    fn oldest(&self, _: u64) -> Option<Duration> {
        None
    }

    fn closed(&self, queue: u64) {
        let _named = self.subscribers.write().forget_name(queue);
        self.change(|catalog| catalog.close(queue));
    }

    fn discard(&self, queue: u64) {
        let _subscriber = self.subscribers.write().subscribers.remove(&queue);
        self.change(|catalog| catalog.discard(queue));
    }
}
