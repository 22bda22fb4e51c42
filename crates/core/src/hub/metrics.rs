//! Counts that span the whole hub, for operators.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::routing::channel::WeakChannel;
use crate::{Batch, Channel};

/// So many of a batch's events stand for all of it, so that counting costs the same whatever its subjects are.
const SAMPLES_PER_BATCH: usize = 4;
const SUBJECTS_MAX: usize = 1024;

/// What has been delivered to the subscribers of one protocol.
pub(crate) struct Tally {
    protocol: Box<str>,
    pub(crate) delivered: AtomicU64,
}

/// A hub's totals, and its channels.
#[derive(Default)]
pub struct Metrics {
    accepted: AtomicU64,
    tallies: Mutex<Vec<Arc<Tally>>>,
    channels: Mutex<Vec<WeakChannel>>,
    counts_subjects: AtomicBool,
    subjects: Mutex<HashMap<Box<[u8]>, f64>>,
}

impl Metrics {
    /// All the events ever taken from publishers.
    pub fn accepted(&self) -> u64 {
        self.accepted.load(Relaxed)
    }

    /// All the deliveries ever made, by the subscribers' protocol.
    pub fn delivered(&self) -> Vec<(String, u64)> {
        self.tallies.lock().iter().map(|tally| (tally.protocol.to_string(), tally.delivered.load(Relaxed))).collect()
    }

    /// The channels that are in use.
    pub fn channels(&self) -> Vec<Channel> {
        self.channels.lock().iter().filter_map(WeakChannel::upgrade).collect()
    }

    /// Gives an estimate of the events on each subject since the last call, and says whether to go on counting.
    pub fn take_subjects(&self, goes_on: bool) -> Vec<(Box<[u8]>, f64)> {
        self.counts_subjects.store(goes_on, Relaxed);
        std::mem::take(&mut *self.subjects.lock()).into_iter().collect()
    }

    pub(crate) fn tally(&self, protocol: &str) -> Arc<Tally> {
        let mut tallies = self.tallies.lock();
        tallies.iter().find(|tally| *tally.protocol == *protocol).cloned().unwrap_or_else(|| {
            let tally = Arc::new(Tally { protocol: protocol.into(), delivered: 0.into() });
            tallies.push(tally.clone());
            tally
        })
    }

    pub(crate) fn add_channel(&self, channel: &Channel) {
        let mut channels = self.channels.lock();
        if channels.len() == channels.capacity() {
            channels.retain(WeakChannel::is_alive);
            let alive = channels.len();
            channels.reserve(alive);
        }
        channels.push(channel.downgrade());
    }

    #[inline]
    pub(crate) fn count(&self, batch: &Batch) {
        self.accepted.fetch_add(batch.len() as u64, Relaxed);
        if self.counts_subjects.load(Relaxed) {
            self.sample(batch);
        }
    }

    #[cold]
    fn sample(&self, batch: &Batch) {
        let (mut subjects, samples) = (self.subjects.lock(), batch.len().min(SAMPLES_PER_BATCH));
        for sample in 0..samples {
            let index = if samples == batch.len() { sample } else { fastrand::usize(..batch.len()) };
            let (subject, weight) = (batch.get(index as u32).subject, batch.len() as f64 / samples as f64);
            let has_room = subjects.len() < SUBJECTS_MAX;
            match subjects.get_mut(subject) {
                Some(count) => *count += weight,
                None if has_room => _ = subjects.insert(subject.into(), weight),
                None => {}
            }
        }
    }
}
