//! What surrounds every record. Numbers are little-endian.
//!
//! ```text
//! checksum:4 length:4 synced:4 kind:1 body
//! ```

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

pub(crate) const HEADER_BYTES: usize = 13;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Events = 1,
    /// Starts a segment whose events were copied from others. It counts once the state file says so.
    Copied = 2,
    Commands = 3,
    /// Ends a commit. The records before it count all together, or not at all.
    End = 4,
    Audience = 5,
    /// Ends a segment, and has the number of the next.
    Next = 6,
    /// Is at the very end of the file that is being written, which shows that the file has not been cut.
    Tail = 7,
    /// A block of an index file.
    Index = 8,
}

impl Kind {
    const ALL: [Self; 8] =
        [Self::Events, Self::Copied, Self::Commands, Self::End, Self::Audience, Self::Next, Self::Tail, Self::Index];
}

/// Where one or more records are in their file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub(crate) offset: u32,
    pub(crate) length: u32,
}

impl Place {
    pub(crate) fn end(self) -> u32 {
        self.offset.saturating_add(self.length)
    }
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
        let kind = *Kind::ALL.get(usize::from(fields[0]).checked_sub(1)?)?;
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
