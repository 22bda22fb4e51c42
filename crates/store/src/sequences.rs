//! Publishers' sequence numbers, which make it safe to send again what may not have arrived.

use std::collections::BTreeSet;
use std::ops::Range;

use bellwire_core::{
    Admission, Batch, Channel, Commit, DROP_REASON_HEADER, DropReason, Event, Identity, PRIORITY_HEADER, Refusal,
    Storing, TTL_HEADER, Terms,
};
use foldhash::HashMap;

use crate::Store;
use crate::catalog::{Command, Mark};

/// Names the publisher whose [`SEQUENCE_HEADER`] an event has.
pub const PUBLISHER_HEADER: &str = "Bellwire-Publisher";
/// A number from 1. An event is dropped if its publisher has used that number or a higher one.
pub const SEQUENCE_HEADER: &str = "Bellwire-Sequence";

const PUBLISHER_BYTES_MAX: usize = 255;
/// Beyond this many, those that have been silent longest are forgotten.
const PUBLISHERS_MAX: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Sequences {
    publishers: HashMap<Vec<u8>, Publisher>,
    unwritten: BTreeSet<Vec<u8>>,
    batches_seen: u64,
}

#[derive(Default)]
struct Publisher {
    mark: Mark,
    /// Its numbers that are on their way to disk.
    unsynced: Vec<(Range<u64>, Commit)>,
    last_seen: u64,
}

/// How a batch was taken.
pub struct Published {
    /// What became of the events that were not duplicates.
    pub admission: Admission,
    /// Duplicates may be acknowledged only once these have stored their originals.
    pub originals: Vec<Commit>,
    /// The duplicates that have a reply subject.
    pub duplicates: Batch,
}

impl Published {
    /// Ends once the batch has been accepted, and all that is durable of it is on disk.
    pub async fn accepted(self) -> Result<(), Refusal> {
        for original in self.originals {
            original.await?;
        }
        self.admission.accepted().await
    }

    /// The same, and gives what was stored, which has the streams' [receipts](bellwire_core::Append::receipts).
    pub async fn stored(mut self) -> Result<Vec<Storing>, Refusal> {
        let mut stored = match &mut self.admission {
            Admission::Waiting(ticket) => ticket.take_storing(),
            Admission::Accepted => Vec::new(),
        };
        self.accepted().await?;
        for Storing { commit, refusal, .. } in &mut stored {
            commit.await?;
            refusal.map_or(Ok(()), Err)?;
        }
        Ok(stored)
    }
}

impl Mark {
    /// Takes `number`, unless it is a duplicate.
    fn advance(&mut self, number: u64) -> bool {
        let is_new = number > self.last || self.doubtful.contains(&number);
        self.doubtful.start += u64::from(is_new && number == self.doubtful.start && !self.doubtful.is_empty());
        self.last = self.last.max(number);
        is_new
    }
}

fn widen(range: &Range<u64>, by: &Range<u64>) -> Range<u64> {
    if range.is_empty() { by.clone() } else { range.start.min(by.start)..range.end.max(by.end) }
}

impl Publisher {
    /// Takes note of the commits that have ended.
    fn catch_up(&mut self) {
        self.unsynced.retain(|(numbers, commit)| {
            let outcome = commit.outcome();
            if let Some(Err(_)) = outcome {
                self.mark.doubtful = widen(&self.mark.doubtful, numbers);
            }
            outcome.is_none()
        });
    }
}

impl Sequences {
    pub(crate) fn new(marks: impl Iterator<Item = (Vec<u8>, Mark)>) -> Self {
        let publishers = marks.map(|(key, mark)| (key, Publisher { mark, ..Publisher::default() })).collect();
        Self { publishers, ..Self::default() }
    }

    pub(crate) fn knows(&self, publisher: &[u8]) -> bool {
        self.publishers.contains_key(publisher)
    }

    pub(crate) fn take_commands(&mut self) -> Vec<Command> {
        let change = |key: Vec<u8>| {
            let publisher = self.publishers.get_mut(&key)?;
            publisher.catch_up();
            Some(Command::Mark { mark: publisher.mark.clone(), publisher: key })
        };
        std::mem::take(&mut self.unwritten).into_iter().filter_map(change).collect()
    }

    fn forget_the_silent(&mut self) {
        let mut seen: Vec<_> = self.publishers.values().map(|publisher| publisher.last_seen).collect();
        let latest_to_go = *seen.select_nth_unstable(self.publishers.len() / 8).1;
        self.publishers.retain(|_, publisher| publisher.last_seen > latest_to_go || !publisher.unsynced.is_empty());
        self.unwritten.retain(|key| self.publishers.contains_key(key));
    }
}

/// Users cannot use up each other's numbers.
fn key_of(who: &Identity, publisher: &[u8]) -> Vec<u8> {
    [who.user.as_deref().unwrap_or_default().as_bytes(), b"\n", publisher].concat()
}

/// An event's publisher and sequence number. The error is the name of a header that is not valid.
fn sequence_of<'a>(event: &Event<'a>) -> Result<Option<(&'a [u8], u64)>, &'static str> {
    let is_ours = |name: &[u8]| {
        [SEQUENCE_HEADER, PRIORITY_HEADER, TTL_HEADER].iter().any(|ours| name.eq_ignore_ascii_case(ours.as_bytes()))
    };
    if !event.header_lines().any(|(name, _)| is_ours(name)) {
        return Ok(None);
    }
    // A dead letter that is published again still has the number of its first time, and is no duplicate.
    let number = event.header(SEQUENCE_HEADER).filter(|_| event.header(DROP_REASON_HEADER).is_none());
    let Some(number) = number else { return Terms::of(event).map(|_| None) };
    let number = str::from_utf8(number).ok().and_then(|number| number.parse().ok());
    let publisher = event.header(PUBLISHER_HEADER).filter(|name| (1..=PUBLISHER_BYTES_MAX).contains(&name.len()));
    Ok(Some((
        publisher.ok_or(PUBLISHER_HEADER)?,
        number.filter(|number| (1..u64::MAX).contains(number)).ok_or(SEQUENCE_HEADER)?,
    )))
}

impl Store {
    /// The highest sequence number that `publisher` has used, or 0.
    pub fn last_sequence(&self, who: &Identity, publisher: &str) -> u64 {
        let sequences = self.log.sequences.lock();
        sequences.publishers.get(&key_of(who, publisher.as_bytes())).map_or(0, |publisher| publisher.mark.last)
    }

    /// As [`Channel::publish`], leaving out duplicates. `misused` is told the name of a header
    /// that is not valid, and so has no effect.
    pub fn publish(
        &self,
        channel: &Channel,
        who: &Identity,
        batch: Batch,
        mut misused: impl FnMut(&'static str),
    ) -> Result<Published, Refusal> {
        // A publisher's events often have the same headers, one after another.
        let mut unnumbered = &[][..];
        let numbered = |event| {
            let Event { headers, .. } = event;
            if headers == unnumbered {
                return None;
            }
            let numbered = sequence_of(&event).map_err(&mut misused).ok().flatten();
            unnumbered = if numbered.is_none() { headers } else { unnumbered };
            numbered
        };
        let numbers: Vec<_> = batch.iter().take_while(|_| batch.has_headers()).map(numbered).collect();
        if numbers.iter().all(Option::is_none) {
            return Ok(Published {
                admission: channel.publish(who, batch)?,
                originals: Vec::new(),
                duplicates: Batch::default(),
            });
        }
        let sequences = &mut *self.log.sequences.lock();
        // Each publisher's key, its mark if the batch is taken, and the numbers that it has in the batch.
        let mut changed = HashMap::<&[u8], (Vec<u8>, Mark, Range<u64>)>::default();
        let (mut fresh, mut originals) = (Batch::with_capacity(batch.len(), batch.load().bytes), Vec::<Commit>::new());
        let mut duplicates = Batch::default();
        for (event, numbered) in batch.iter().zip(numbers) {
            if let Some((name, number)) = numbered {
                let (key, mark, numbers) = changed.entry(name).or_insert_with(|| {
                    let key = key_of(who, name);
                    let known = sequences.publishers.get_mut(&key);
                    let mark = known.map(|publisher| {
                        publisher.catch_up();
                        publisher.mark.clone()
                    });
                    (key, mark.unwrap_or_default(), 0..0)
                });
                if !mark.advance(number) {
                    let unsynced = sequences.publishers.get(key).into_iter().flat_map(|known| &known.unsynced);
                    for (_, commit) in unsynced.filter(|(numbers, _)| numbers.contains(&number)) {
                        if !originals.contains(commit) {
                            originals.push(commit.clone());
                        }
                    }
                    if !event.reply.is_empty() {
                        duplicates.push(event).expect("part of a valid batch is valid");
                    }
                    continue;
                }
                *numbers = widen(numbers, &(number..number + 1));
            }
            fresh.push(event).expect("part of a valid batch is valid");
        }
        let left_out = batch.len() - fresh.len();
        let admission = channel.publish(who, fresh)?;
        if left_out > 0 {
            channel.count_dropped(left_out, DropReason::Duplicate, "its sequence number has been used");
        }
        let storing = if let Admission::Waiting(ticket) = &admission { ticket.storing() } else { &[] };
        let is_refused = storing.iter().any(|storing| storing.refusal.is_some());
        sequences.batches_seen += 1;
        for (key, mark, numbers) in changed.into_values() {
            let publisher = sequences.publishers.entry(key.clone()).or_default();
            (publisher.mark, publisher.last_seen) = (mark, sequences.batches_seen);
            if is_refused && !numbers.is_empty() {
                publisher.mark.doubtful = widen(&publisher.mark.doubtful, &numbers);
            }
            for commit in storing.iter().map(|storing| &storing.commit).filter(|_| !numbers.is_empty()) {
                match publisher.unsynced.last_mut() {
                    Some((earlier, same)) if same == commit => *earlier = widen(earlier, &numbers),
                    _ => publisher.unsynced.push((numbers.clone(), commit.clone())),
                }
            }
            sequences.unwritten.insert(key);
        }
        if sequences.publishers.len() > PUBLISHERS_MAX {
            sequences.forget_the_silent();
        }
        Ok(Published { admission, originals, duplicates })
    }
}
