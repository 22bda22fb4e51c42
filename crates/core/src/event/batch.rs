//! Many events in one buffer, which is the unit of work from read to write.

use std::ops::Range;

use crate::subject::{self, SubjectError};
use crate::{Event, Format, Load, Via};

/// Why an event cannot join a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EventError {
    /// The subject or the reply subject is not valid.
    #[error(transparent)]
    Subject(#[from] SubjectError),
    /// The batch would pass [`Batch::BYTES_MAX`].
    #[error("a batch of events is limited to {} bytes", Batch::BYTES_MAX)]
    TooLarge,
    /// The event has passed through more than [`Via::HOPS_MAX`] nodes.
    #[error("the event has been forwarded more than {} times", Via::HOPS_MAX)]
    TooManyHops,
}

/// Events in order, packed into one buffer, so that all later work is done once for the lot.
///
/// ```text
/// bytes:  [subject] reply headers via body  [subject] reply headers via body ...
/// ```
/// A subject is stored only when it differs from the one before.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    bytes: Vec<u8>,
    records: Vec<Record>,
    has_headers: bool,
}

#[derive(Clone, Copy, Debug)]
struct Record {
    subject_start: u32,
    start: u32,
    headers_len: u32,
    body_len: u32,
    /// The weight of this event and all before it, so that weighing a range is a subtraction.
    weight_through: u32,
    format: Format,
    subject_len: u16,
    reply_len: u16,
    via_len: u16,
}

impl Batch {
    /// The most that one batch may weigh.
    pub const BYTES_MAX: usize = 1 << 30;

    /// An empty batch with room for `events` events holding `bytes` bytes in all.
    pub fn with_capacity(events: usize, bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), records: Vec::with_capacity(events), has_headers: false }
    }

    /// A batch of one event.
    pub fn of(event: Event<'_>) -> Result<Self, EventError> {
        let mut batch = Self::with_capacity(1, content_len(&event).min(Self::BYTES_MAX));
        batch.push(event)?;
        Ok(batch)
    }

    /// Copies `event` onto the end.
    #[inline]
    pub fn push(&mut self, event: Event<'_>) -> Result<(), EventError> {
        let last = self.records.last();
        let weight_through = last.map_or(0, |last| last.weight_through as usize) + event.weight();
        if weight_through > Self::BYTES_MAX {
            return Err(EventError::TooLarge);
        }
        if !event.reply.is_empty() {
            subject::check(event.reply)?;
        }
        if event.via.0.len() > Via::HOPS_MAX {
            return Err(EventError::TooManyHops);
        }
        let subject_start = match last {
            Some(last) if self.subject_of(last) == event.subject => last.subject_start,
            _ => {
                subject::check(event.subject)?;
                let start = self.bytes.len() as u32;
                self.bytes.extend_from_slice(event.subject);
                start
            }
        };
        let via = event.via.0.as_flattened();
        self.records.push(Record {
            subject_start,
            start: self.bytes.len() as u32,
            headers_len: event.headers.len() as u32,
            body_len: event.body.len() as u32,
            weight_through: weight_through as u32,
            format: event.format,
            subject_len: event.subject.len() as u16,
            reply_len: event.reply.len() as u16,
            via_len: via.len() as u16,
        });
        self.has_headers |= !event.headers.is_empty();
        for part in [event.reply, event.headers, via] {
            if !part.is_empty() {
                self.bytes.extend_from_slice(part);
            }
        }
        self.bytes.extend_from_slice(event.body);
        Ok(())
    }

    /// The number of events.
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// Whether there are no events.
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The last event's subject.
    #[inline]
    pub fn last_subject(&self) -> Option<&[u8]> {
        self.records.last().map(|last| self.subject_of(last))
    }

    /// Whether any event has headers.
    pub fn has_headers(&self) -> bool {
        self.has_headers
    }

    /// What the batch counts for against a queue's limits.
    pub fn load(&self) -> Load {
        self.load_of(0..self.len() as u32)
    }

    /// The events, in order.
    pub fn iter(&self) -> impl Iterator<Item = Event<'_>> {
        (0..self.len() as u32).map(|index| self.get(index))
    }

    #[inline(always)]
    pub(crate) fn get(&self, index: u32) -> Event<'_> {
        let record = &self.records[index as usize];
        let (reply, rest) = self.bytes[record.start as usize..].split_at(record.reply_len.into());
        let (headers, rest) = rest.split_at(record.headers_len as usize);
        let (via, rest) = rest.split_at(record.via_len.into());
        Event {
            subject: self.subject_of(record),
            reply,
            headers,
            via: Via(via.as_chunks().0),
            format: record.format,
            body: &rest[..record.body_len as usize],
        }
    }

    /// Each stretch of consecutive events on one subject.
    pub fn stretches(&self) -> impl Iterator<Item = (&[u8], Range<u32>)> {
        let mut end = 0;
        self.records.chunk_by(|a, b| a.subject_start == b.subject_start).map(move |same| {
            let start = end;
            end += same.len() as u32;
            (self.subject_of(&same[0]), start..end)
        })
    }

    #[inline]
    pub(crate) fn load_of(&self, range: Range<u32>) -> Load {
        let weight_before = |index: u32| match index.checked_sub(1) {
            Some(previous) => self.records[previous as usize].weight_through,
            None => 0,
        };
        Load { events: range.len(), bytes: (weight_before(range.end) - weight_before(range.start)) as usize }
    }

    /// Gives back spare capacity if there is much of it, and returns the heap bytes then held.
    pub(crate) fn trim(&mut self) -> usize {
        let heap = |batch: &Self| batch.bytes.capacity() + batch.records.capacity() * size_of::<Record>();
        if heap(self) > 2 * self.load().bytes {
            self.bytes.shrink_to_fit();
            self.records.shrink_to_fit();
        }
        heap(self)
    }

    #[inline]
    fn subject_of(&self, record: &Record) -> &[u8] {
        &self.bytes[record.subject_start as usize..][..record.subject_len.into()]
    }
}

impl Event<'_> {
    /// What it counts for against a limit in bytes: its parts, and a small overhead.
    #[inline]
    pub fn weight(&self) -> usize {
        content_len(self) + size_of::<Record>()
    }
}

#[inline]
fn content_len(event: &Event<'_>) -> usize {
    event.subject.len() + event.reply.len() + event.headers.len() + size_of_val(event.via.0) + event.body.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_come_back_as_they_went_in() {
        let full = Event {
            subject: b"a.b",
            reply: b"inbox",
            headers: b"K: v\r\n",
            via: Via(&[[1; 8], [2; 8]]),
            format: Format { codec: 1, variant: 9 },
            body: b"one",
        };
        let events = [full, Event::new("a.b", ""), Event::new("c", "three")];
        let mut batch = Batch::default();
        for &event in &events {
            batch.push(event).unwrap();
        }
        assert!(batch.iter().eq(events));
        let stretches: Vec<_> = batch.stretches().collect();
        assert_eq!(stretches, [(&b"a.b"[..], 0..2), (&b"c"[..], 2..3)]);
    }

    #[test]
    fn a_refused_event_leaves_the_batch_unchanged() {
        let mut batch = Batch::of(Event::new("a", "kept")).unwrap();
        let looping = Event { via: Via(&[[0; 8]; Via::HOPS_MAX + 1]), ..Event::new("a", "") };
        assert_eq!(batch.push(looping), Err(EventError::TooManyHops));
        assert_eq!(batch.push(Event::new("a..b", "")), Err(SubjectError::EmptyToken.into()));
        assert!(batch.iter().eq([Event::new("a", "kept")]));
    }
}
