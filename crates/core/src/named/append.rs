//! The events of one block that stored queues want, each listed once with all who want it.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::terms::lane_of;
use super::{Admitted, Backing, Commit, Numbered, Receipt, Storage, StorageError};
use crate::queue::block::{Block, Run, Span};
use crate::routing::fan_out::Routed;
use crate::{Channel, DropReason, Event, Load, Status, Subscriber};

/// A subscription of a stored queue or of a stream.
#[derive(Clone)]
pub struct Recipient {
    /// The storage's id for the queue.
    pub queue: u64,
    /// The subscription.
    pub tag: u32,
    /// Whether it is a stream's input.
    pub is_stream: bool,
    subscriber: Subscriber,
}

impl PartialEq for Recipient {
    fn eq(&self, other: &Self) -> bool {
        (self.queue, self.tag) == (other.queue, other.tag)
    }
}

/// Events for a [`Storage`](super::Storage) to store.
pub struct Append {
    block: Arc<Block>,
    stretches: Vec<Part>,
    recipients: Vec<Recipient>,
    /// Events that were wanted, and are stored for nobody because the disk is short.
    refused: Vec<Range<u32>>,
    numbered: OnceLock<Vec<Numbered>>,
}

struct Part {
    events: Range<u32>,
    lane: u8,
    recipients: Range<usize>,
}

/// Consecutive events with one priority and the same recipients.
pub struct Stretch<'a> {
    block: &'a Block,
    events: Range<u32>,
    /// Their lane in each queue.
    pub lane: u8,
    /// Sorted by queue.
    pub recipients: &'a [Recipient],
}

impl<'a> Stretch<'a> {
    /// Its events' places in the append, as [`Numbered`] has them.
    pub fn range(&self) -> Range<u32> {
        self.events.clone()
    }

    /// Each event, with what it counts for against a queue's limit.
    pub fn events(&self) -> impl Iterator<Item = (Event<'a>, usize)> + use<'a> {
        let block = self.block;
        self.events.clone().map(move |index| (block.get(index), block.load_of(index..index + 1).bytes))
    }
}

impl Append {
    /// Its parts, in order.
    pub fn stretches(&self) -> impl Iterator<Item = Stretch<'_>> {
        self.stretches.iter().map(|Part { events, lane, recipients }| Stretch {
            block: &self.block,
            events: events.clone(),
            lane: *lane,
            recipients: &self.recipients[recipients.clone()],
        })
    }

    /// The events that were wanted, and are stored for nobody because the disk is short.
    pub fn refused(&self) -> impl Iterator<Item = Event<'_>> {
        self.refused.iter().cloned().flatten().map(|index| self.block.get(index))
    }

    /// For the storage: says what streams made of its events, before it ends the commit.
    pub fn set_receipts(&self, numbered: Vec<Numbered>) {
        let _ = self.numbered.set(numbered);
    }

    /// Once its commit has succeeded, a receipt for each event that a stream wanted.
    pub fn receipts(&self) -> impl Iterator<Item = Receipt<'_>> {
        self.numbered.get().into_iter().flatten().flat_map(move |Numbered { events, stream, first }| {
            (0..).zip(events.clone()).map(move |(later, index)| Receipt {
                event: self.block.get(index),
                stream,
                number: first.map(|first| first + later),
            })
        })
    }

    /// What it holds in memory.
    pub fn load(&self) -> Load {
        self.block.load()
    }

    /// Counts its events as dropped by their recipients. The caller holds no router or subscriber lock.
    pub fn fail(&self, error: StorageError) {
        let why = error.to_string();
        for part in &self.stretches {
            let run = [Run::of(self.block.clone(), Span::of(part.events.clone()))];
            for Recipient { subscriber, .. } in &self.recipients[part.recipients.clone()] {
                let state = subscriber.lock();
                // Closing has counted them already.
                if !matches!(state.status, Status::Closed(_)) {
                    subscriber.drop_runs(state, DropReason::NotStored, &why, &run);
                }
            }
        }
    }
}

/// A published batch's durable events, on their way to disk.
pub struct Storing {
    /// Which they are.
    pub append: Arc<Append>,
    /// It ends when they are there, or cannot be.
    pub commit: Commit,
    /// Why some were [refused](Append::refused), if any were.
    pub refusal: Option<StorageError>,
}

/// The matches of stored queues and streams, as routing finds them.
#[derive(Default)]
pub(crate) struct Draft(SmallVec<[Matches; 1]>);

/// Those of one storage.
struct Matches {
    storage: Arc<dyn Storage>,
    stretches: Vec<Part>,
    recipients: Vec<Recipient>,
}

impl Draft {
    /// Ranges come in order, and each comes with all its recipients before the next.
    pub(crate) fn add(&mut self, subscriber: &Subscriber, tag: u32, events: Range<u32>) {
        let Some(handle) = subscriber.handle() else { return };
        let is_stream = handle.backing == Backing::Stream;
        let known = self.0.iter().position(|matches| Arc::ptr_eq(&matches.storage, &handle.storage));
        let place = known.unwrap_or_else(|| {
            self.0.push(Matches { storage: handle.storage.clone(), stretches: Vec::new(), recipients: Vec::new() });
            self.0.len() - 1
        });
        self.0[place].add(Recipient { queue: handle.queue, tag, is_stream, subscriber: subscriber.clone() }, events);
    }

    /// Queues the matches, within each recipient's limit, and hands them to their storages.
    pub(crate) fn submit(self, block: &Arc<Block>, channel: Option<&Channel>, routed: &mut Routed) {
        for matches in self.0 {
            let storing = matches.submit(block, channel, routed);
            routed.storing.extend(storing);
        }
    }
}

impl Matches {
    fn add(&mut self, recipient: Recipient, events: Range<u32>) {
        if self.stretches.last().is_none_or(|last| last.events != events) {
            self.join_last();
            self.stretches.push(Part { events, lane: 0, recipients: self.recipients.len()..self.recipients.len() });
        }
        self.recipients.push(recipient);
        if let Some(last) = self.stretches.iter_mut().next_back() {
            last.recipients.end += 1;
        }
    }

    fn join_last(&mut self) {
        if let [.., before, last] = &mut self.stretches[..]
            && before.events.end == last.events.start
            && self.recipients[before.recipients.clone()] == self.recipients[last.recipients.clone()]
        {
            before.events.end = last.events.end;
            self.recipients.truncate(last.recipients.start);
            self.stretches.pop();
        }
    }

    fn submit(mut self, block: &Arc<Block>, channel: Option<&Channel>, routed: &mut Routed) -> Option<Storing> {
        self.join_last();
        let ((stretches, recipients, refused, numbered), storage) = (Default::default(), self.storage);
        let mut made = Append { block: block.clone(), stretches, recipients, refused, numbered };
        let (mut ends, mut free) = (Vec::new(), storage.free_space());
        for Part { events, recipients, .. } in self.stretches {
            let recipients = &mut self.recipients[recipients];
            recipients.sort_by_key(|recipient| recipient.queue);
            ends.clear();
            let mut was_disk_short = false;
            for Recipient { subscriber, .. } in &*recipients {
                let Admitted { events: taken, is_disk_short } =
                    subscriber.admit(&Run::of(block.clone(), Span::of(events.clone())), free, channel, routed);
                let end = events.start + taken;
                if end < events.end {
                    let missed = if is_disk_short { &mut routed.crowded_out } else { &mut routed.rejected };
                    missed.push((subscriber.clone(), vec![Run::of(block.clone(), Span::of(end..events.end))]));
                }
                was_disk_short |= is_disk_short;
                ends.push(end);
            }
            let mut start = events.start;
            while let Some(&end) = ends.iter().filter(|&&end| end > start).min() {
                let first = made.recipients.len();
                let with_room = recipients.iter().zip(&ends).filter(|&(_, &end)| end > start);
                made.recipients.extend(with_room.map(|(recipient, _)| recipient.clone()));
                let recipients = first..made.recipients.len();
                let parts = by_lane(block, start..end);
                made.stretches.extend(parts.map(|(lane, events)| Part {
                    events,
                    lane,
                    recipients: recipients.clone(),
                }));
                start = end;
            }
            free.bytes = free.bytes.saturating_sub(block.load_of(events.start..start).bytes as u64);
            if was_disk_short && start < events.end {
                made.refused.push(start..events.end);
            }
        }
        if !routed.crowded_out.is_empty() {
            storage.note_short_of_space();
        }
        let (refusal, made) = ((!made.refused.is_empty()).then_some(free.shortage), Arc::new(made));
        if made.stretches.is_empty() {
            return refusal.map(|_| Storing { commit: Commit::ended(Ok(())), append: made, refusal });
        }
        let commit = storage.append(&made).unwrap_or_else(|error| {
            routed.unstorable.push((made.clone(), error));
            Commit::ended(Err(error))
        });
        Some(Storing { commit, append: made, refusal })
    }
}

/// Splits `events` where the priority changes.
pub(crate) fn by_lane(block: &Block, mut events: Range<u32>) -> impl Iterator<Item = (u8, Range<u32>)> {
    let lane = |index| if block.has_headers() { lane_of(&block.get(index)) } else { 0 };
    std::iter::from_fn(move || {
        let (start, first) = (events.start, lane(events.clone().next()?));
        let change = events.clone().skip(1).take_while(|_| block.has_headers()).find(|&index| lane(index) != first);
        events.start = change.unwrap_or(events.end);
        Some((first, start..events.start))
    })
}
