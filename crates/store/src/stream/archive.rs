//! A stream that a protocol writes to itself, for events that it must have again after a restart.

use std::io;
use std::sync::Arc;

use bellwire_core::{Batch, Commit, Event, Storage, StorageError};
use parking_lot::Mutex;

use super::cursor::{Cursor, PAGE_BYTES};
use super::{OWN_PREFIX, Stream};
use crate::log::Log;
use crate::log::indexes::OpenSegments;
use crate::segment::record::InStream;
use crate::{Store, StoredEvent, StreamLimits};

/// A stream outside the subject space. It keeps each event until that is removed.
pub struct Archive {
    log: Arc<Log>,
    name: String,
    /// The stream and its next number, from the first append on.
    writing: Mutex<Option<(Stream, u64)>>,
}

impl Store {
    /// The archive called `name`, which is made by its first event. Open each just once.
    pub fn archive(&self, name: &'static str) -> Archive {
        Archive { log: self.log.clone(), name: format!("{OWN_PREFIX}archive {name}"), writing: Mutex::default() }
    }
}

impl Archive {
    /// Gives `event` its number. It is on disk when the commit ends.
    pub fn append(&self, event: Event<'_>) -> Result<(u64, Commit), StorageError> {
        let batch = Batch::of(event).ok().filter(|_| self.log.disk.is_some()).ok_or(StorageError::Failed)?;
        // It is refused now if it can be, so that its protocol changes nothing, and others' events in the commit do not fail.
        let free = self.log.free_space();
        if batch.load().bytes as u64 > free.bytes {
            self.log.note_short_of_space();
            return Err(free.shortage);
        }
        let mut writing = self.writing.lock();
        let (stream, next) = writing.get_or_insert_with(|| {
            let stream = self.log.own_stream_or_new(&self.name, StreamLimits::default());
            // A number may have been removed before its event was written, and a crash may have come between.
            let next = self.log.catalog.lock().tracks.get(&stream.track()).map_or(1, |track| track.first_unused());
            (stream, next)
        });
        let first = InStream { id: stream.id(), number: *next };
        let commit = self.log.write(|group| {
            let commit = group.reserve(&self.log, batch.load().bytes)?;
            group.archived.push((first, batch));
            Ok(commit)
        })??;
        *next += 1;
        Ok((first.number, commit))
    }

    /// Removes an event. That is on disk by the store's next sync.
    pub fn remove(&self, number: u64) {
        if let Some(stream) = self.log.own_stream(&self.name) {
            stream.settle(number..number + 1, None);
        }
    }

    /// Gives `each` all the events, in order. It blocks, and is meant for the start. Damaged ones are logged and left out.
    pub fn read_all(&self, mut each: impl FnMut(StoredEvent<'_>)) -> io::Result<()> {
        let Some(stream) = self.log.own_stream(&self.name) else { return Ok(()) };
        let (mut cursor, mut open) = (Cursor::new(None, 0), OpenSegments::default());
        loop {
            // They are gathered first, since `each` may use the store.
            let (mut batch, mut stamps) = (Batch::default(), Vec::new());
            let progress = cursor.read(&stream, &mut open, PAGE_BYTES, &mut |number, time, event| {
                if batch.push(event).is_ok() {
                    stamps.push((number, time));
                }
            })?;
            for ((number, time), event) in stamps.into_iter().zip(batch.iter()) {
                each(StoredEvent::new(number, time, event));
            }
            if progress.is_at_end {
                return Ok(());
            }
        }
    }
}
