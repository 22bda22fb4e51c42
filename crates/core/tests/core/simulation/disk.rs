//! A storage that is slow, sometimes fails, and in a crash loses all that it has not synced.

use std::collections::BTreeMap;
use std::mem::take;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bellwire_core::{
    Append, Batch, Commit, DropReason, Event, Fetched, Load, Parcel, Piece, Storage, StorageError, Subscriber,
};
use parking_lot::Mutex;

use super::history::{Id, body_of, id_of};
use crate::text;

#[derive(Default)]
pub struct Disk {
    queues: Mutex<BTreeMap<u64, Queue>>,
    unsynced: Mutex<Unsynced>,
    fetches: Mutex<Vec<(u64, u64, usize)>>,
}

#[derive(Default)]
struct Queue {
    /// Their numbers are [`number_at`] their places.
    events: Vec<Stored>,
    subscriber: Option<Subscriber>,
}

struct Stored {
    subject: String,
    id: Id,
    is_settled: bool,
}

#[derive(Default)]
struct Unsynced {
    appends: Vec<Arc<Append>>,
    settled: Vec<(u64, Range<u64>)>,
    commit: Commit,
}

/// A queue's numbers have gaps, as those of a shared stream do.
fn number_at(place: usize) -> u64 {
    (place + place / 3 * 5 + 2) as u64
}

impl Queue {
    /// The place of the first event whose number is at least `number`.
    fn place_of(&self, number: u64) -> usize {
        let guess = (number.saturating_sub(2) / 8 * 3) as usize;
        (guess..self.events.len()).find(|&place| number_at(place) >= number).unwrap_or(self.events.len())
    }

    fn end(&self) -> u64 {
        self.events.len().checked_sub(1).map_or(1, |last| number_at(last) + 1)
    }
}

impl Stored {
    fn add_to(&self, batch: &mut Batch) {
        batch.push(Event::new(&self.subject, &body_of(self.id))).unwrap();
    }
}

impl Disk {
    /// Gives `subscriber` what an earlier run left in `queue`.
    pub fn open(&self, queue: u64, subscriber: &Subscriber) {
        let (mut queues, mut found) = (self.queues.lock(), Batch::default());
        let queue = queues.entry(queue).or_default();
        queue.events.iter().filter(|event| !event.is_settled).for_each(|event| event.add_to(&mut found));
        subscriber.stored(queue.end(), found.load());
        queue.subscriber = Some(subscriber.clone());
    }

    pub fn has(&self, queue: u64, id: Id) -> bool {
        self.queues.lock()[&queue].events.iter().rev().any(|event| event.id == id)
    }

    pub fn sync(&self, outcome: Result<(), StorageError>) {
        let Unsynced { appends, settled, commit } = take(&mut *self.unsynced.lock());
        let mut queues = self.queues.lock();
        for (queue, numbers) in settled {
            let queue = queues.get_mut(&queue).unwrap();
            for number in numbers {
                let place = queue.place_of(number);
                assert_eq!(number_at(place), number, "a number in a gap was settled");
                queue.events[place].is_settled = true;
            }
        }
        for append in appends {
            if let Err(error) = outcome {
                append.fail(error);
                continue;
            }
            for stretch in append.stretches() {
                for recipient in stretch.recipients {
                    let queue = queues.get_mut(&recipient.queue).unwrap();
                    let stored = |(event, _): (Event<'_>, _)| Stored {
                        subject: text(event.subject),
                        id: id_of(&event),
                        is_settled: false,
                    };
                    queue.events.extend(stretch.events().map(stored));
                    queue.subscriber.as_ref().unwrap().stored(queue.end(), Load::default());
                }
            }
        }
        commit.end(outcome);
    }

    /// Answers each fetch with at most `most` events.
    pub fn read(&self, most: usize) {
        let fetches = take(&mut *self.fetches.lock());
        for (id, from, bytes) in fetches {
            let (queues, mut fetched) = (self.queues.lock(), Fetched { next: from, ..Fetched::default() });
            for (place, event) in queues[&id].events.iter().enumerate().skip(queues[&id].place_of(from)) {
                let (index, number) = (fetched.batch.len() as u32, number_at(place));
                if fetched.batch.load().bytes > bytes || fetched.batch.len() == most {
                    break;
                }
                let is_this = |(queue, numbers): &(u64, Range<u64>)| *queue == id && numbers.contains(&number);
                if !event.is_settled && !self.unsynced.lock().settled.iter().any(is_this) {
                    event.add_to(&mut fetched.batch);
                    fetched.pieces.push(Piece {
                        events: index..index + 1,
                        number,
                        tag: 0,
                        since: Duration::ZERO,
                        sent_before: 0,
                    });
                }
                fetched.next = number + 1;
            }
            queues[&id].subscriber.as_ref().unwrap().fetched(from, fetched);
        }
    }

    pub fn lose_power(&self) {
        (*self.unsynced.lock(), *self.fetches.lock()) = Default::default();
        self.queues.lock().values_mut().for_each(|queue| queue.subscriber = None);
    }
}

impl Storage for Disk {
    fn now(&self) -> Duration {
        Duration::ZERO
    }

    /// Only acknowledgement windows use it, and the simulation has none.
    fn instant(&self) -> Instant {
        Instant::now()
    }

    fn free_space(&self) -> bellwire_core::FreeSpace {
        bellwire_core::FreeSpace { bytes: u64::MAX, shortage: StorageError::DiskFull }
    }

    fn note_short_of_space(&self) {}

    fn append(&self, append: &Arc<Append>) -> Result<Commit, StorageError> {
        let mut unsynced = self.unsynced.lock();
        unsynced.appends.push(append.clone());
        Ok(unsynced.commit.clone())
    }

    fn fetch(&self, queue: u64, from: u64, bytes: usize) {
        self.fetches.lock().push((queue, from, bytes));
    }

    fn settle(&self, queue: u64, numbers: Range<u64>) {
        self.unsynced.lock().settled.push((queue, numbers));
    }

    fn give_up(&self, queue: u64, parcel: Parcel<'_>, _: DropReason, _: &str) {
        for delivery in parcel.iter() {
            self.settle(queue, delivery.number()..delivery.number() + 1);
        }
    }

    fn keeps_dead_letters(&self) -> bool {
        false
    }

    fn note_sent(&self, _: u64, _: Range<u64>, _: u8) {}

    fn oldest(&self, _: u64) -> Option<Duration> {
        None
    }

    fn closed(&self, _: u64) {}

    fn discard(&self, _: u64) {}
}
