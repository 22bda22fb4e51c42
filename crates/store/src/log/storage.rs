//! What the core asks of the log.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bellwire_core::{Append, Commit, DropReason, FreeSpace, Parcel, Storage, StorageError};

use super::Log;
use super::fetch;
use super::reader::Job;
use crate::catalog::Owner;
use crate::catalog::track::TrackId;
use crate::consumer::CLOSED_KEY;
use crate::stream::dead_letters;

impl Storage for Log {
    fn now(&self) -> Duration {
        self.since_epoch()
    }

    fn instant(&self) -> Instant {
        self.monotonic()
    }

    fn append(&self, append: &Arc<Append>) -> Result<Commit, StorageError> {
        self.write(|group| {
            let commit = group.reserve(self, append.load().bytes)?;
            group.appends.push(append.clone());
            Ok(commit)
        })?
    }

    fn free_space(&self) -> FreeSpace {
        self.space.lock().free()
    }

    fn note_short_of_space(&self) {
        let _ = self.write(|group| (group.has_changes, group.has_refusals) = (true, true));
    }

    fn fetch(&self, consumer: u64, from: u64, bytes: usize) {
        let _ = self.read(Some(Job::Fetch { consumer, from, bytes }));
    }

    fn settle(&self, consumer: u64, numbers: Range<u64>) {
        self.change(|catalog| catalog.settle(TrackId::of_delivery(consumer, numbers.start), numbers, None));
    }

    fn give_up(&self, consumer: u64, parcel: Parcel<'_>, reason: DropReason, detail: &str) {
        dead_letters::give_up(self, consumer, parcel, reason, detail);
    }

    fn keeps_dead_letters(&self) -> bool {
        self.dead_letter_limits.is_some()
    }

    fn note_sent(&self, consumer: u64, numbers: Range<u64>, times: u8) {
        self.change(|catalog| catalog.note_sent(TrackId::of_delivery(consumer, numbers.start), numbers, times));
    }

    fn oldest(&self, consumer: u64) -> Option<Duration> {
        fetch::oldest(self, consumer).map(Duration::from_millis)
    }

    fn closed(&self, consumer: u64) {
        let _named = self.consumers.write().forget_name(consumer);
        self.change(|catalog| catalog.note(Owner::Consumer(consumer), CLOSED_KEY.into(), Some(Vec::new())));
    }

    fn discard(&self, consumer: u64) {
        let _named = self.consumers.write().forget(consumer);
        self.change(|catalog| catalog.remove(Owner::Consumer(consumer)));
    }
}
