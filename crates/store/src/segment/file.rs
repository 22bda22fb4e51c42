//! Appends records to a segment's file.

use std::io;

use serde::Serialize;

use super::frame::{self, HEADER_BYTES, Kind, Place, Seed};
use super::segment_name;
use crate::disk::{Disk, DiskFile};

/// The buffer is written out once it is this long, while it is still in the CPU's cache.
const BUFFER_BYTES: usize = 256 << 10;
/// The head's file grows by multiples of this.
const GROWTH_BYTES: u64 = 16 << 10;
/// While commits are shorter than this, the head is [prepared](DiskFile::prepare) for more of them, so far ahead.
const SMALL_COMMIT_BYTES: u32 = 8 << 10;
const PREPARED_BYTES: u64 = 256 << 10;
/// That is once so many have come in a row.
const SMALL_COMMITS_TO_PREPARE: u32 = 16;

pub(crate) struct SegmentFile {
    pub(crate) number: u64,
    file: Box<dyn DiskFile>,
    seed: Seed,
    /// The end of the last record that has been written, and of the last that is surely on disk.
    pub(crate) length: u32,
    synced: u32,
    /// Only the head has room allocated ahead, since a sync that has no blocks to allocate is much faster.
    allocation: Option<Allocation>,
    /// Records that have not been written.
    pub(super) buffer: Vec<u8>,
}

struct Allocation {
    /// The file's length, up to the end of its tail record.
    bytes: u64,
    /// The most that is allocated beyond what is needed.
    ahead_max: u64,
    prepared_to: u64,
    small_commits: u32,
}

impl SegmentFile {
    fn create(disk: &dyn Disk, salt: u32, number: u64, allocation: Option<Allocation>) -> io::Result<Self> {
        let (file, seed) = (disk.open(&segment_name(number), true)?, Seed::new(salt, number));
        Ok(Self { number, file, seed, length: 0, synced: 0, allocation, buffer: Vec::new() })
    }

    /// A segment for new commits, which is on disk when this returns. It expects about `expected` bytes.
    pub(crate) fn head(disk: &dyn Disk, salt: u32, number: u64, expected: u64, ahead_max: u64) -> io::Result<Self> {
        let mut head = Self::create(
            disk,
            salt,
            number,
            Some(Allocation { bytes: 0, ahead_max, prepared_to: 0, small_commits: 0 }),
        )?;
        head.allocate(0, expected)?;
        disk.sync()?;
        Ok(head)
    }

    /// A segment for events that are on disk elsewhere until it is complete.
    pub(crate) fn copy(disk: &dyn Disk, salt: u32, number: u64) -> io::Result<Self> {
        let mut copy = Self::create(disk, salt, number, None)?;
        copy.write_record(Kind::Copied, &())?;
        Ok(copy)
    }

    /// Makes room for records up to `end`, and for `ahead` more if it can.
    ///
    /// The new tail record is on disk before the old one is written over. So whenever the power goes, one lies
    /// beyond the last commit, and a file that has none has been cut.
    fn allocate(&mut self, end: u64, ahead: u64) -> io::Result<()> {
        let needed = end + HEADER_BYTES as u64;
        let Some(allocation) = self.allocation.as_mut().filter(|allocation| allocation.bytes < needed) else {
            return Ok(());
        };
        let resize = |bytes: u64| {
            let bytes = bytes.next_multiple_of(GROWTH_BYTES);
            self.file.resize(bytes).map(|()| bytes)
        };
        let bytes = resize(needed + ahead.min(allocation.ahead_max)).or_else(|_| resize(needed))?;
        let (mut tail, offset) = ([0; HEADER_BYTES], bytes - HEADER_BYTES as u64);
        let seed_offset = offset.try_into().map_err(|_| io::ErrorKind::FileTooLarge)?;
        frame::seal(&mut tail, Kind::Tail, self.synced, self.seed, seed_offset);
        self.file.write(offset, &tail)?;
        self.file.sync()?;
        allocation.bytes = bytes;
        Ok(())
    }

    /// Starts a record whose body begins with `room` zeros. Returns where it is in the buffer.
    pub(super) fn begin(&mut self, room: usize) -> usize {
        let start = self.buffer.len();
        self.buffer.resize(start + HEADER_BYTES + room, 0);
        start
    }

    pub(super) fn extend(&mut self, value: &(impl Serialize + ?Sized)) -> io::Result<()> {
        self.buffer = postcard::to_extend(value, std::mem::take(&mut self.buffer)).map_err(io::Error::other)?;
        Ok(())
    }

    pub(super) fn finish(&mut self, start: usize, kind: Kind) -> io::Result<Place> {
        u32::try_from(self.length as usize + self.buffer.len()).map_err(|_| io::ErrorKind::FileTooLarge)?;
        let place = Place { offset: self.length + start as u32, length: (self.buffer.len() - start) as u32 };
        frame::seal(&mut self.buffer[start..], kind, self.synced, self.seed, place.offset);
        if self.buffer.len() >= BUFFER_BYTES || matches!(kind, Kind::End | Kind::Next) {
            self.allocate(place.end().into(), place.end().into())?;
            self.file.write(self.length.into(), &self.buffer)?;
            self.length = place.end();
            self.buffer.clear();
            self.buffer.shrink_to(2 * BUFFER_BYTES);
        }
        Ok(place)
    }

    pub(crate) fn write_record(&mut self, kind: Kind, body: &(impl Serialize + ?Sized)) -> io::Result<Place> {
        let start = self.begin(0);
        self.extend(body)?;
        self.finish(start, kind)
    }

    /// Ends a commit. An empty one after a sync shows that damage before it is not a torn write.
    pub(crate) fn end_commit(&mut self) -> io::Result<()> {
        self.write_record(Kind::End, &()).map(drop)
    }

    pub(crate) fn sync(&mut self) -> io::Result<()> {
        if self.synced < self.length {
            self.prepare_for_small_commits()?;
            self.file.sync()?;
            self.synced = self.length;
        }
        Ok(())
    }

    fn prepare_for_small_commits(&mut self) -> io::Result<()> {
        let Some(allocation) = &mut self.allocation else { return Ok(()) };
        let (end, is_small) = (u64::from(self.length), self.length - self.synced < SMALL_COMMIT_BYTES);
        allocation.small_commits = if is_small { allocation.small_commits.saturating_add(1) } else { 0 };
        if allocation.small_commits >= SMALL_COMMITS_TO_PREPARE && allocation.prepared_to <= end {
            allocation.prepared_to = (end + PREPARED_BYTES).min(allocation.bytes - HEADER_BYTES as u64);
            self.file.prepare(end..allocation.prepared_to)?;
        }
        Ok(())
    }

    /// Ends the head for good: the log goes on in the segment `next`.
    pub(crate) fn link_to(&mut self, next: u64) -> io::Result<()> {
        self.write_record(Kind::Next, &next)?;
        self.sync()?;
        self.file.resize(self.length.into())
    }
}
