//! A thread that starts when it is first given work.

use std::thread::JoinHandle;

use bellwire_core::StorageError;
use parking_lot::{Condvar, Mutex};

use super::Log;

#[derive(Default)]
pub(super) struct Worker<T> {
    pub(super) inbox: Mutex<Work<T>>,
    pub(super) has_work: Condvar,
}

#[derive(Default)]
pub(super) struct Work<T> {
    pub(super) to_do: T,
    pub(super) stopping: bool,
    thread: Option<JoinHandle<()>>,
}

impl<T: Default> Worker<T> {
    pub(super) fn give<R>(&self, log: &Log, run: fn(&Log), add: impl FnOnce(&mut T) -> R) -> Result<R, StorageError> {
        let mut work = self.inbox.lock();
        if work.stopping {
            return Err(if log.hub.failure().is_some() { StorageError::Failed } else { StorageError::Stopping });
        }
        if work.thread.is_none() && log.clock.is_none() {
            let log = log.shared();
            let started = std::thread::Builder::new().name("bellwire store".into()).spawn(move || run(&log));
            let started = started.inspect_err(|error| log::error!("cannot start the store's thread: {error}"));
            work.thread = Some(started.map_err(|_| StorageError::Failed)?);
        }
        let added = add(&mut work.to_do);
        drop(work);
        self.has_work.notify_one();
        Ok(added)
    }

    /// For a thread that has died: refuses further work, and gives back what it had yet to do.
    pub(super) fn close(&self) -> T {
        let mut work = self.inbox.lock();
        work.stopping = true;
        std::mem::take(&mut work.to_do)
    }

    /// Lets it finish what it has, and waits for it to end.
    pub(super) fn stop(&self) {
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
