//! A store with no threads, whose work is done when its owner says. So a simulation can replay it exactly.

use std::sync::Arc;

use bellwire_core::Hub;

use crate::log::reader::Reader;
use crate::log::writer::Writer;
use crate::{Clock, OpenError, Store, StoreOptions};

/// Does what a store's threads would. Dropping it without [`stop`](Self::stop) is like a kill.
pub struct Stepper {
    store: Store,
    /// For the log on disk, and for that in memory.
    writers: [Writer; 2],
    readers: [Reader; 2],
}

impl Store {
    /// As [`open`](Self::open), but it starts no threads and takes the time from `clock`.
    pub fn open_without_threads(
        hub: &Hub,
        options: StoreOptions,
        clock: Arc<dyn Clock>,
    ) -> Result<(Self, Stepper), OpenError> {
        let store = Self::open_with(hub, options, Some(clock))?;
        Ok((store.clone(), Stepper { store, writers: Default::default(), readers: Default::default() }))
    }
}

impl Stepper {
    /// Writes one commit, and does what is due of tidying and of the streams' limits. Returns whether there was anything to do.
    pub fn write(&mut self) -> bool {
        self.store.logs().zip(&mut self.writers).fold(false, |any, (log, writer)| writer.step(log, false) | any)
    }

    /// Does the reads that have been asked for, and a part of any search for expired events. Returns the same.
    pub fn read(&mut self) -> bool {
        self.store.logs().zip(&mut self.readers).fold(false, |any, (log, reader)| reader.turn(log) | any)
    }

    /// Writes what is unwritten, and closes the store.
    pub fn stop(mut self) {
        for (log, writer) in self.store.logs().zip(&mut self.writers) {
            writer.step(log, true);
        }
        self.store.close();
    }
}
