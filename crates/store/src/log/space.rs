//! How much more can be stored, by the disk limit and by the file system.

use bellwire_core::{FreeSpace, StorageError};

use super::Log;

/// The first warning is at this share of the room, in percent.
const WARNING_PERCENT: u64 = 80;
/// There is another at each step above that, and a step that is well past is warned of anew.
const WARNING_STEP: u64 = 5;

pub(crate) struct Space {
    /// As last measured.
    free: FreeSpace,
    /// That and what is stored, together.
    pub(crate) room: u64,
    /// The bytes of events that have been appended since, or were not yet written then.
    unwritten: u64,
    /// The share of the room that was last warned of, in percent.
    warned_at: u64,
}

impl Default for Space {
    fn default() -> Self {
        Self { free: FreeSpace { bytes: 0, shortage: StorageError::Limit }, room: 0, unwritten: 0, warned_at: 0 }
    }
}

impl Space {
    pub(crate) fn free(&self) -> FreeSpace {
        FreeSpace { bytes: self.free.bytes.saturating_sub(self.unwritten), ..self.free }
    }

    pub(crate) fn reserve(&mut self, bytes: usize) {
        self.unwritten += bytes as u64;
    }

    /// Returns whether this use of the room calls for a warning.
    fn note_use(&mut self, percent: u64) -> bool {
        let step = percent - percent % WARNING_STEP;
        let warns = step >= WARNING_PERCENT && step > self.warned_at;
        if warns || step + 2 * WARNING_STEP <= self.warned_at {
            self.warned_at = step;
        }
        warns
    }
}

impl Log {
    /// Measures the free space, now that the writer is done with `written` of the bytes that were reserved.
    pub(crate) fn measure_space(&self, written: usize) {
        let used = self.catalog.lock().disk_bytes();
        let below_limit = self.limit.saturating_sub(used);
        let free = match self.disk.as_deref().and_then(|disk| disk.available()) {
            Some(bytes) if bytes < below_limit => FreeSpace { bytes, shortage: StorageError::DiskFull },
            _ => FreeSpace { bytes: below_limit, shortage: StorageError::Limit },
        };
        let percent = used * 100 / (used + free.bytes).max(1);
        let mut space = self.space.lock();
        (space.free, space.room) = (free, used + free.bytes);
        space.unwritten -= written as u64;
        if space.note_use(percent) {
            drop(space);
            self.warn_of_space(percent);
        }
    }

    fn warn_of_space(&self, percent: u64) {
        let mut subscribers = self.consumers.read().subscribers();
        subscribers.extend(self.streams.read().values().filter_map(|stream| stream.input().cloned()));
        let longest = subscribers.iter().max_by_key(|subscriber| subscriber.queued().bytes);
        log::warn!(
            "stored events take {percent}% of the room in {}; the longest backlog, that of {}, is the first to miss new ones",
            self.disk().path().display(),
            longest.map_or("nobody", |subscriber| &subscriber.options().name),
        );
    }
}
