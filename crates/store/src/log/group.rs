//! What the next commit is to have.

use std::collections::BTreeMap;
use std::sync::Arc;

use bellwire_core::{Append, Batch, Commit, StorageError};
use rangemap::RangeSet;

use super::Log;
use crate::catalog::track::TrackId;
use crate::segment::record::InStream;

/// Publishers wait for their commits long before this. It stops those that cannot.
const UNWRITTEN_BYTES_MAX: usize = 192 << 20;

#[derive(Default)]
pub(crate) struct Group {
    pub(crate) appends: Vec<Arc<Append>>,
    /// Archives' events, each with the number that it has been given.
    pub(crate) archived: Vec<(InStream, Batch)>,
    /// Of both of those.
    pub(crate) bytes: usize,
    /// For those with events in it. It can fail alone, at the disk limit.
    pub(crate) events_stored: Option<Commit>,
    /// For those who wait for changes to the catalog.
    pub(crate) changes_stored: Option<Commit>,
    /// What consumers have given up, which is settled together with storing its `dead_letters`.
    pub(crate) given_up: BTreeMap<TrackId, RangeSet<u64>>,
    pub(crate) dead_letters: Vec<Batch>,
    pub(crate) dead_letter_bytes: usize,
    pub(crate) retries: Vec<Retry>,
    /// Streams whose limits are new.
    pub(crate) redefined: Vec<u64>,
    /// There are changes that nobody waits for.
    pub(crate) has_changes: bool,
    /// Events have been refused for want of space.
    pub(crate) has_refusals: bool,
}

/// A dead letter that has been sent to its consumer again, in this commit or an earlier one.
pub(crate) struct Retry {
    pub(crate) number: u64,
    pub(crate) sent: Commit,
    /// Ends as `sent` did, once the letter has been removed.
    pub(crate) done: Commit,
}

impl Group {
    /// Whether it is to be written now.
    pub(super) fn is_urgent(&self) -> bool {
        self.events_stored.is_some()
            || self.changes_stored.is_some()
            || !(self.given_up.is_empty() && self.retries.is_empty() && self.redefined.is_empty())
    }

    /// Makes room for new events, which the caller then adds. Returns their commit.
    pub(crate) fn reserve(&mut self, log: &Log, bytes: usize) -> Result<Commit, StorageError> {
        if self.bytes > UNWRITTEN_BYTES_MAX {
            return Err(StorageError::Behind);
        }
        self.bytes += bytes;
        log.space.lock().reserve(bytes);
        Ok(self.events_stored.get_or_insert_default().clone())
    }

    /// Fails the commits that have not ended, since nothing more will be written.
    pub(super) fn abandon(self) {
        let is_open = |commit: &Commit| commit.outcome().is_none();
        if self.events_stored.as_ref().is_some_and(is_open) {
            for append in &self.appends {
                append.fail(StorageError::Failed);
            }
        }
        let retries = self.retries.into_iter().map(|retry| retry.done);
        for commit in retries.chain(self.events_stored).chain(self.changes_stored).filter(is_open) {
            commit.end(Err(StorageError::Failed));
        }
    }
}
