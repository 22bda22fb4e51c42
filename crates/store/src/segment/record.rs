//! The bodies of the records that hold events. Fixed numbers are little-endian, and structs are in postcard's form.
//!
//! ```text
//! audience   Audience
//! events     count:4 weight:4 Heading event...
//! event      subject:2 reply:2 via:1 codec:2 variant:2 headers:4 body:4, and then those parts
//! ```
//! A subject of length 0 is that of the event before. The events of a record that is in a stream have one subject.

use std::ops::Range;
use std::sync::Arc;

use bellwire_core::{Event, Format, Terms, Via};
use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::frame::{Kind, Place};

pub(crate) const COUNTS_BYTES: usize = 8;
const LENGTHS_BYTES: usize = 17;

/// One subscription of one consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) consumer: u64,
    pub(crate) tag: u32,
}

/// A set of subscriptions that want the same events. It is written once in a segment, before the first of those.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Audience {
    pub(crate) lane: u8,
    /// Sorted by consumer.
    pub(crate) members: Vec<Member>,
}

impl Audience {
    /// Each consumer's subscriptions.
    pub(crate) fn consumers(&self) -> impl Iterator<Item = &[Member]> {
        self.members.chunk_by(|a, b| a.consumer == b.consumer)
    }
}

/// Whom an event is stored for, and under which numbers. A record has that of its first event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Heading {
    /// When it was stored, in milliseconds since the Unix epoch.
    pub(crate) time: u64,
    pub(crate) stream: Option<InStream>,
    pub(crate) queued: Option<Queued>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct InStream {
    pub(crate) id: u64,
    pub(crate) number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Queued {
    pub(crate) audience: u32,
    pub(crate) number: u64,
    /// How many numbers the event takes. A consumer uses one for each of its subscriptions in the audience.
    pub(crate) copies: u32,
}

impl Heading {
    /// The heading of the event that is `events` further on in a record.
    #[inline]
    pub(crate) fn after(self, events: u32) -> Self {
        Self {
            time: self.time,
            stream: self.stream.map(|stream| InStream { number: stream.numbers(events).end, ..stream }),
            queued: self.queued.map(|queued| Queued { number: queued.numbers(events).end, ..queued }),
        }
    }

    /// When `event` expires in a consumer's queue, if it ever does.
    #[inline]
    pub(crate) fn expiry_of(&self, event: &Event<'_>) -> Option<u64> {
        if event.headers.is_empty() || self.queued.is_none() { None } else { expiry_of(event, self.time) }
    }
}

/// When an event that was stored at `time` expires, if it ever does.
pub(crate) fn expiry_of(event: &Event<'_>, time: u64) -> Option<u64> {
    let time_to_live = Terms::of(event).ok()?.time_to_live?;
    time.checked_add(time_to_live.as_millis().try_into().ok()?)
}

impl InStream {
    #[inline]
    pub(crate) fn numbers(self, events: u32) -> Range<u64> {
        self.number..self.number + u64::from(events)
    }
}

impl Queued {
    #[inline]
    pub(crate) fn numbers(self, events: u32) -> Range<u64> {
        self.number..self.number + u64::from(events) * u64::from(self.copies)
    }
}

/// The body of a record of events.
pub(crate) struct Events<'a> {
    pub(crate) heading: Heading,
    pub(crate) count: u32,
    /// What they count for against a limit.
    pub(crate) weight: u32,
    encoded: &'a [u8],
}

impl<'a> Events<'a> {
    pub(crate) fn read(body: &'a [u8]) -> Option<Self> {
        let (mut counts, rest) = body.split_at_checked(COUNTS_BYTES)?;
        let (heading, encoded) = postcard::take_from_bytes(rest).ok()?;
        Some(Self { heading, count: counts.get_u32_le(), weight: counts.get_u32_le(), encoded })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Event<'a>> + use<'a> {
        read_events(self.encoded)
    }
}

/// What the index and the catalog need to know of a record.
pub(crate) enum Entry {
    Audience(u32, Arc<Audience>),
    Events(Summary),
}

pub(crate) struct Summary {
    pub(crate) heading: Heading,
    pub(crate) count: u32,
    pub(crate) weight: u32,
    /// When the first of them expires.
    pub(crate) expiry: Option<u64>,
    /// That of the last event.
    pub(crate) subject: SmallVec<[u8; 32]>,
    pub(crate) place: Place,
}

impl Entry {
    /// It is `None` for the other kinds of record.
    pub(crate) fn read(kind: Kind, place: Place, body: &[u8]) -> Option<Self> {
        if kind == Kind::Audience {
            let (id, audience) = postcard::from_bytes(body).ok()?;
            return Some(Self::Audience(id, Arc::new(audience)));
        }
        let events @ Events { heading, count, weight, .. } = Events::read(body).filter(|_| kind == Kind::Events)?;
        let expiry = events.iter().filter_map(|event| heading.expiry_of(&event)).min();
        let subject = SmallVec::from_slice(events.iter().next()?.subject);
        Some(Self::Events(Summary { heading, count, weight, expiry, subject, place }))
    }
}

/// The events, up to any that is cut short.
pub(crate) fn read_events(mut rest: &[u8]) -> impl Iterator<Item = Event<'_>> {
    let mut subject = &[][..];
    std::iter::from_fn(move || {
        let mut fields = rest.split_off(..LENGTHS_BYTES)?;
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

/// `event`'s subject is empty if it repeats the one before.
#[inline]
pub(crate) fn write_event(event: &Event<'_>, output: &mut Vec<u8>) {
    let mut lengths = [0; LENGTHS_BYTES];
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
