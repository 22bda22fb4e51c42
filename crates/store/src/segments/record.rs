//! The records of a log segment. Numbers are little-endian.
//!
//! ```text
//! record   checksum:4 length:4 synced:4 kind:1 body
//! events   time:8 events:4 weight:4 shares:4 event... share...
//! event    subject:2 reply:2 via:1 codec:2 variant:2 headers:4 body:4, and then those parts
//! share    queue:8 number:8 previous offset:4 previous length:4 tag:4
//! ```
//! A subject of length 0 is that of the event before. A queue has a share for each of its
//! subscriptions that matched, and its deliveries are numbered on from `number`, event by event.

use std::ops::Range;
use std::time::Duration;

use bellwire_core::{Event, Format, Via};
use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

pub(crate) const HEADER_BYTES: usize = 13;
pub(crate) const EVENTS_HEADER_BYTES: usize = 20;
pub(crate) const SHARE_BYTES: usize = 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Events = 1,
    /// Events that were copied out of an older segment. They count once the state file says so.
    Moved = 2,
    Changes = 3,
    /// Ends a commit. The records before it count all together, or not at all.
    End = 4,
}

/// Where a record is in its segment. The default is nowhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub(crate) offset: u32,
    pub(crate) length: u32,
}

/// Makes a checksum hold only at its own place in one store, so that neither a stray block nor
/// an event's body can pass for a record.
#[derive(Clone, Copy)]
pub(crate) struct Seed(u32);

impl Seed {
    pub(crate) fn new(salt: u32, segment: u64) -> Self {
        Self(salt ^ crc32fast::hash(&segment.to_le_bytes()))
    }

    fn checksum(self, offset: u32, record: &[u8]) -> [u8; 4] {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.0 ^ offset);
        hasher.update(&record[4..]);
        hasher.finalize().to_le_bytes()
    }
}

pub(crate) struct Header {
    pub(crate) length: u32,
    /// How much of the segment was surely on disk when this was written.
    pub(crate) synced: u32,
    pub(crate) kind: Kind,
}

impl Header {
    /// The header that `bytes` start with, if it may be one.
    pub(crate) fn read(bytes: &[u8]) -> Option<Self> {
        let mut fields = bytes.get(4..HEADER_BYTES)?;
        let (length, synced) = (fields.get_u32_le(), fields.get_u32_le());
        let kind =
            *[Kind::Events, Kind::Moved, Kind::Changes, Kind::End].get(usize::from(fields[0]).checked_sub(1)?)?;
        (length as usize >= HEADER_BYTES).then_some(Self { length, synced, kind })
    }
}

/// Fills in the header that `record` has room for.
pub(crate) fn seal(record: &mut [u8], kind: Kind, synced: u32, seed: Seed, offset: u32) {
    let length = record.len() as u32;
    let mut fields = &mut record[4..];
    fields.put_u32_le(length);
    fields.put_u32_le(synced);
    fields.put_u8(kind as u8);
    let checksum = seed.checksum(offset, record);
    record[..4].copy_from_slice(&checksum);
}

pub(crate) fn is_intact(record: &[u8], seed: Seed, offset: u32) -> bool {
    record.len() >= HEADER_BYTES && record[..4] == seed.checksum(offset, record)
}

/// One subscription's claim on all the events of a record.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub(crate) queue: u64,
    pub(crate) number: u64,
    /// The record before this one in the queue's extent.
    pub(crate) previous: Place,
    pub(crate) tag: u32,
}

impl Share {
    pub(crate) fn write(&self, output: &mut Vec<u8>) {
        for field in [self.queue, self.number] {
            output.put_u64_le(field);
        }
        for field in [self.previous.offset, self.previous.length, self.tag] {
            output.put_u32_le(field);
        }
    }

    fn read(bytes: &[u8; SHARE_BYTES]) -> Self {
        let mut fields = &bytes[..];
        Self {
            queue: fields.get_u64_le(),
            number: fields.get_u64_le(),
            previous: Place { offset: fields.get_u32_le(), length: fields.get_u32_le() },
            tag: fields.get_u32_le(),
        }
    }
}

/// What the events of one record have in common.
#[derive(Clone, Copy, Default)]
pub(crate) struct Summary {
    /// When they were stored.
    pub(crate) time: Duration,
    pub(crate) events: u32,
    /// What they count for against a queue's limit.
    pub(crate) weight: u32,
}

impl Summary {
    pub(crate) fn write(&self, shares: usize, mut output: &mut [u8]) {
        output.put_u64_le(self.time.as_millis() as u64);
        for field in [self.events, self.weight, shares as u32] {
            output.put_u32_le(field);
        }
    }
}

/// A record of events, with its checksum checked.
pub(crate) struct Events<'a> {
    pub(crate) summary: Summary,
    pub(crate) encoded: &'a [u8],
    /// Sorted by queue.
    shares: &'a [[u8; SHARE_BYTES]],
}

/// All of one queue's shares in a record.
pub(crate) struct Holding<'a> {
    pub(crate) queue: u64,
    pub(crate) numbers: Range<u64>,
    pub(crate) previous: Place,
    shares: &'a [[u8; SHARE_BYTES]],
}

impl Holding<'_> {
    pub(crate) fn tags(&self) -> impl ExactSizeIterator<Item = u32> {
        self.shares.iter().map(|share| Share::read(share).tag)
    }
}

impl<'a> Events<'a> {
    pub(crate) fn read(record: &'a [u8]) -> Option<Self> {
        let (mut fields, rest) = record.get(HEADER_BYTES..)?.split_at_checked(EVENTS_HEADER_BYTES)?;
        let time = Duration::from_millis(fields.get_u64_le());
        let summary = Summary { time, events: fields.get_u32_le(), weight: fields.get_u32_le() };
        let (encoded, shares) = rest.split_at(rest.len().checked_sub(fields.get_u32_le() as usize * SHARE_BYTES)?);
        Some(Self { summary, encoded, shares: shares.as_chunks().0 })
    }

    pub(crate) fn holdings(&self) -> impl Iterator<Item = Holding<'a>> {
        self.holdings_from(0)
    }

    pub(crate) fn holding_of(&self, queue: u64) -> Option<Holding<'a>> {
        let first = self.shares.partition_point(|share| Share::read(share).queue < queue);
        self.holdings_from(first).next().filter(|holding| holding.queue == queue)
    }

    fn holdings_from(&self, first: usize) -> impl Iterator<Item = Holding<'a>> {
        self.shares[first..].chunk_by(|a, b| a[..8] == b[..8]).map(|shares| {
            let Share { queue, number, previous, .. } = Share::read(&shares[0]);
            let numbers = number..number + u64::from(self.summary.events) * shares.len() as u64;
            Holding { queue, numbers, previous, shares }
        })
    }

    /// The events, up to any that is cut short.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Event<'a>> {
        let (mut rest, mut subject) = (self.encoded, &[][..]);
        std::iter::from_fn(move || {
            let mut fields = rest.split_off(..17)?;
            if let length @ 1.. = fields.get_u16_le() {
                subject = rest.split_off(..usize::from(length))?;
            }
            Some(Event {
                subject,
                reply: rest.split_off(..usize::from(fields.get_u16_le()))?,
                via: Via(rest.split_off(..usize::from(fields.get_u8()) * 8)?.as_chunks().0),
                format: Format { codec: fields.get_u16_le(), variant: fields.get_u16_le() },
                headers: rest.split_off(..fields.get_u32_le() as usize)?,
                body: rest.split_off(..fields.get_u32_le() as usize)?,
            })
        })
    }
}

/// `event`'s subject is empty if it repeats the one before.
#[inline]
pub(crate) fn write_event(event: &Event<'_>, output: &mut Vec<u8>) {
    let mut lengths = [0; 17];
    let mut fields = &mut lengths[..];
    fields.put_u16_le(event.subject.len() as u16);
    fields.put_u16_le(event.reply.len() as u16);
    fields.put_u8(event.via.0.len() as u8);
    fields.put_u16_le(event.format.codec);
    fields.put_u16_le(event.format.variant);
    fields.put_u32_le(event.headers.len() as u32);
    fields.put_u32_le(event.body.len() as u32);
    for part in [&lengths, event.subject, event.reply, event.via.0.as_flattened(), event.headers, event.body] {
        if !part.is_empty() {
            output.extend_from_slice(part);
        }
    }
}
