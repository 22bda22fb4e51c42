//! The dead letters, which must account for all that consumers give up.

use std::collections::BTreeMap;
use std::time::SystemTime;

use bellwire_core::{Batch, Commit, DROP_REASON_HEADER, DROPPED_BY_HEADER, DropReason};
use bellwire_store::{RetryError, Start, Stepper, Store, StoredEvent};
use fastrand::Rng;

use crate::consumer::ModelConsumer;
use crate::sample::{Sample, id_of};
use crate::stream::read_all;
use crate::time::Time;
use crate::trace::Trace;

/// Older letters are removed, so that the store's own limit never takes one that has not been read.
const KEPT_MAX: usize = 50;

#[derive(Default)]
pub struct DeadLetters {
    /// Those that must still be there, by number.
    kept: BTreeMap<u64, Letter>,
    last_read: u64,
}

struct Letter {
    consumer: String,
    sample: Sample,
    whole: Batch,
}

impl DeadLetters {
    /// Shows the new ones to their consumers' models.
    pub fn read(
        &mut self,
        store: &Store,
        stepper: &mut Stepper,
        consumers: &mut [ModelConsumer],
        now: Time,
        trace: &mut Trace,
    ) {
        let Some(stream) = store.dead_letters().filter(|stream| stream.info().last > self.last_read) else { return };
        read_all(&stream, stepper, Start::Number(self.last_read + 1), |StoredEvent { number, event, .. }| {
            assert_eq!(number, self.last_read + 1, "a letter is missing");
            self.last_read = number;
            let header = |name| str::from_utf8(event.header(name).unwrap()).unwrap();
            let (name, reason) = (header(DROPPED_BY_HEADER), header(DROP_REASON_HEADER));
            let (reason, what) = [
                (DropReason::Expired, "letter: expired"),
                (DropReason::Refused, "letter: refused"),
                (DropReason::Disconnected, "letter: disconnected"),
            ]
            .into_iter()
            .find(|(known, _)| known.as_str() == reason)
            .expect(reason);
            trace.note(what, (number, name, id_of(&event)));
            let consumer = consumers.iter_mut().find(|consumer| consumer.name == name).expect(name);
            let sample = consumer.note_letter(id_of(&event), reason, now);
            sample.assert_is(&event);
            self.kept.insert(number, Letter { consumer: name.into(), sample, whole: Batch::of(event).unwrap() });
        });
        if let Some(&newest_to_go) = self.kept.keys().nth_back(KEPT_MAX) {
            self.kept = self.kept.split_off(&(newest_to_go + 1));
            stream.remove(0..newest_to_go + 1);
        }
    }

    pub fn assert_kept(&self, store: &Store, stepper: &mut Stepper) {
        let numbers = store.dead_letters().map(|stream| read_all(&stream, stepper, Start::Number(0), |_| ()));
        let numbers = numbers.unwrap_or_default();
        assert_eq!(self.kept.keys().find(|number| !numbers.contains(number)), None, "a letter is gone");
    }

    /// Sends one to its consumer again. Returns its number, and the commit by whose end it must be gone.
    pub fn retry(
        &mut self,
        store: &Store,
        consumers: &mut [ModelConsumer],
        random: &mut Rng,
        trace: &mut Trace,
    ) -> Option<(u64, Commit)> {
        let number = *random.choice(self.kept.keys())?;
        let Letter { consumer: name, whole, .. } = &self.kept[&number];
        let outcome =
            store.retry_dead_letter(StoredEvent { number, time: SystemTime::UNIX_EPOCH, event: whole.iter().next()? });
        let Some(consumer) = consumers.iter_mut().find(|consumer| consumer.name == *name && !consumer.is_deleted)
        else {
            assert_eq!(outcome.err(), Some(RetryError::NoConsumer(name.clone())));
            return None;
        };
        trace.note("retry of a letter", (number, name));
        consumer.owe(self.kept.remove(&number)?.sample, 1, true);
        Some((number, outcome.unwrap()))
    }
}
