//! Reads a segment's records, and checks them.

use std::io;
use std::ops::Range;

use super::frame::{self, HEADER_BYTES, Header, Kind, Place, Seed};
use crate::disk::DiskFile;

const READ_BYTES: usize = 256 << 10;

pub(crate) struct Scanner {
    pub(crate) file: Box<dyn DiskFile>,
    seed: Seed,
    /// Nothing is read beyond this.
    end: u32,
    /// The offset of the buffer.
    start: u32,
    buffer: Vec<u8>,
}

/// An intact record.
pub(crate) struct Record<'a> {
    pub(crate) kind: Kind,
    pub(crate) place: Place,
    pub(crate) body: &'a [u8],
}

/// What lies in the head beyond the records that follow on from each other.
#[derive(Default)]
pub(crate) struct Remainder {
    /// True if a record there was written after the first bad one had been synced, so that this is no torn write.
    pub(crate) is_damage: bool,
    pub(crate) has_tail: bool,
}

impl Scanner {
    /// The file's `length` must be known.
    pub(crate) fn new(file: Box<dyn DiskFile>, seed: Seed, length: u64) -> Self {
        Self { file, seed, end: length.try_into().unwrap_or(u32::MAX), start: 0, buffer: Vec::new() }
    }

    pub(crate) fn take_buffer_of(&mut self, other: &mut Self) {
        self.buffer = std::mem::take(&mut other.buffer);
        self.buffer.clear();
    }

    /// At least `wanted` bytes from `offset`, unless the end comes first.
    fn bytes(&mut self, offset: u32, wanted: usize) -> io::Result<&[u8]> {
        let left = self.end.saturating_sub(offset) as usize;
        if offset < self.start || (offset - self.start) as usize + wanted.min(left) > self.buffer.len() {
            self.buffer.resize(wanted.max(READ_BYTES).min(left), 0);
            self.start = offset;
            self.file.read(offset.into(), &mut self.buffer).inspect_err(|_| self.buffer.clear())?;
        }
        Ok(&self.buffer[(offset - self.start) as usize..])
    }

    /// The record at `offset`, if there is an intact one.
    pub(crate) fn record(&mut self, offset: u32) -> io::Result<Option<Record<'_>>> {
        let (seed, left) = (self.seed, self.end.saturating_sub(offset));
        let header = Header::read(self.bytes(offset, HEADER_BYTES)?).filter(|header| header.length <= left);
        let Some(Header { length, kind, .. }) = header else { return Ok(None) };
        let record = &self.bytes(offset, length as usize)?[..length as usize];
        let (place, body) = (Place { offset, length }, &record[HEADER_BYTES..]);
        Ok(frame::is_intact(record, seed, offset).then_some(Record { kind, place, body }))
    }

    /// Gives the intact records among `bytes` to `each`, and reads nothing else. Returns where the first damage is.
    pub(crate) fn each(
        &mut self,
        bytes: Range<u32>,
        mut each: impl FnMut(Record<'_>) -> io::Result<()>,
    ) -> io::Result<Option<u32>> {
        let (mut offset, mut damage) = (bytes.start, None);
        self.end = bytes.end;
        while offset < bytes.end {
            match self.record(offset) {
                Ok(Some(record)) => {
                    offset = record.place.end();
                    each(record)?;
                }
                Ok(None) => {
                    damage.get_or_insert(offset);
                    offset += 1;
                }
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(damage.or(Some(offset))),
                Err(error) => return Err(error),
            }
        }
        Ok(damage)
    }

    /// Searches the rest of the file, from the first place where there is no record to replay.
    pub(crate) fn remainder(&mut self, bad: u32) -> io::Result<Remainder> {
        let (mut found, mut from) = (Remainder::default(), bad);
        // A record's kind, which is never 0, ends its header.
        while let Some(kind_at) = self.next_nonzero(from.saturating_add(HEADER_BYTES as u32 - 1))? {
            let offset = kind_at + 1 - HEADER_BYTES as u32;
            from = offset + 1;
            let Some(header) = Header::read(self.bytes(offset, HEADER_BYTES)?) else { continue };
            let vouches = (bad + 1..=offset).contains(&header.synced);
            let is_tail = header.kind == Kind::Tail && header.length as usize == HEADER_BYTES;
            if (vouches || is_tail) && self.record(offset)?.is_some() {
                found.has_tail |= is_tail;
                if vouches {
                    return Ok(Remainder { is_damage: true, ..found });
                }
            }
        }
        Ok(found)
    }

    fn next_nonzero(&mut self, mut offset: u32) -> io::Result<Option<u32>> {
        while offset < self.end {
            let bytes = self.bytes(offset, 1)?;
            match bytes.iter().position(|&byte| byte != 0) {
                Some(place) => return Ok(Some(offset + place as u32)),
                None => offset += bytes.len() as u32,
            }
        }
        Ok(None)
    }
}
