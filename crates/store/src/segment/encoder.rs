//! Turns events into a segment's records.

use std::io;
use std::sync::Arc;

use bellwire_core::Event;
use bytes::BufMut;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::file::SegmentFile;
use super::frame::{HEADER_BYTES, Kind, Place};
use super::record::{self, Audience, COUNTS_BYTES, Entry, Heading, Queued, Summary};

/// A record of events ends once it is this long.
const RECORD_BYTES: usize = 64 << 10;

pub(crate) struct Encoder {
    pub(crate) file: SegmentFile,
    /// Each one's id, and the most subscriptions that a consumer has in it.
    audiences: HashMap<Arc<Audience>, (u32, u32)>,
    /// The record that more events may join, and where it starts in the file's buffer.
    open: Option<(usize, Summary)>,
    written: Vec<Entry>,
}

impl Encoder {
    pub(crate) fn new(file: SegmentFile) -> Self {
        Self { file, audiences: HashMap::default(), open: None, written: Vec::new() }
    }

    /// What the heading of an event for `audience` says, if the event is to have `number`.
    pub(crate) fn queued(&mut self, audience: &Audience, number: u64) -> io::Result<Queued> {
        let (id, copies) = match self.audiences.get(audience) {
            Some(&known) => known,
            None => {
                self.close_record()?;
                let (id, audience) = (self.audiences.len() as u32, Arc::new(audience.clone()));
                let copies = audience.consumers().map(<[_]>::len).max().unwrap_or(1) as u32;
                self.file.write_record(Kind::Audience, &(id, &*audience))?;
                self.audiences.insert(audience.clone(), (id, copies));
                self.written.push(Entry::Audience(id, audience));
                (id, copies)
            }
        };
        Ok(Queued { audience: id, number, copies })
    }

    /// Events whose headings follow on share a record, whoever published them.
    #[inline]
    pub(crate) fn push(&mut self, heading: Heading, event: &Event<'_>, weight: usize) -> io::Result<()> {
        let repeats = self.open.as_ref().is_some_and(|(_, open)| *open.subject == *event.subject);
        let joins = |(_, open): &(usize, Summary)| {
            open.heading.after(open.count) == heading && (repeats || heading.stream.is_none())
        };
        if !self.open.as_ref().is_some_and(joins) {
            self.open_record(heading)?;
        }
        let Some((start, open)) = &mut self.open else { return Ok(()) };
        if repeats && open.count > 0 {
            record::write_event(&Event { subject: &[], ..*event }, &mut self.file.buffer);
        } else {
            record::write_event(event, &mut self.file.buffer);
            open.subject.clear();
            open.subject.extend_from_slice(event.subject);
        }
        open.count += 1;
        open.weight += weight as u32;
        if let Some(expiry) = heading.expiry_of(event) {
            open.expiry = Some(open.expiry.map_or(expiry, |earlier| earlier.min(expiry)));
        }
        if self.file.buffer.len() - *start >= RECORD_BYTES { self.close_record() } else { Ok(()) }
    }

    fn open_record(&mut self, heading: Heading) -> io::Result<()> {
        self.close_record()?;
        let start = self.file.begin(COUNTS_BYTES);
        self.file.extend(&heading)?;
        let (subject, place) = (SmallVec::new(), Place::default());
        self.open = Some((start, Summary { heading, count: 0, weight: 0, expiry: None, subject, place }));
        Ok(())
    }

    fn close_record(&mut self) -> io::Result<()> {
        let Some((start, mut summary)) = self.open.take() else { return Ok(()) };
        let mut counts = &mut self.file.buffer[start + HEADER_BYTES..];
        counts.put_u32_le(summary.count);
        counts.put_u32_le(summary.weight);
        summary.place = self.file.finish(start, Kind::Events)?;
        self.written.push(Entry::Events(summary));
        Ok(())
    }

    /// Ends the commit and syncs it. Returns the records of events and audiences that it has.
    pub(crate) fn commit(&mut self) -> io::Result<Vec<Entry>> {
        self.close_record()?;
        self.file.end_commit()?;
        self.file.sync()?;
        Ok(std::mem::take(&mut self.written))
    }
}
