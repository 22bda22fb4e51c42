//! Opening a store: its state file, and then the commits since. Nothing is written.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use crate::disk::{Disk, DiskFile};
use crate::segments::encoder::GROWTH_BYTES;
use crate::segments::record::{self, Events, HEADER_BYTES, Header, Kind, Place, Seed};
use crate::state::catalog::{Addition, Catalog, Change};
use crate::state::state_file::{self, Unreadable};

/// How much of the log is checked before the broker starts. The rest is checked as it is read.
const CHECKED_BYTES_MAX: u64 = 256 << 20;
const READ_BYTES: usize = 256 << 10;

/// Why a store cannot be opened. Its files are as they were.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The directory or a file cannot be made, locked or read.
    #[error("cannot use the data directory {}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    /// A later release wrote it.
    #[error("{} has format version {}, and this release reads version {}; use a newer release", .0.display(), .1, state_file::VERSION)]
    Newer(PathBuf, u32),
    /// The state file is not as it was written, or is missing.
    #[error("{} is damaged or missing; restore the data directory from a backup, or move it away", .0.display())]
    DamagedState(PathBuf),
    /// A segment of the log is not as it was written.
    #[error("{} is damaged: {}; restore it from a backup, or start with --accept-damage to go on without what is lost", .0.display(), .1)]
    DamagedLog(PathBuf, String),
}

pub(crate) fn segment_name(number: u64) -> String {
    format!("{number:010}.log")
}

pub(crate) fn segment_number(name: &str) -> Option<u64> {
    name.strip_suffix(".log")?.parse().ok().filter(|&number| segment_name(number) == name)
}

/// The catalog of the store on `disk`, which has been claimed, if there is one.
pub(crate) fn recover(disk: &dyn Disk, accept_damage: bool) -> Result<Option<Catalog>, OpenError> {
    let failed = |error| OpenError::Io(disk.path().into(), error);
    let files = disk.list().map_err(failed)?;
    let lengths: BTreeMap<_, _> =
        files.iter().filter_map(|(name, length)| Some((segment_number(name)?, *length))).collect();
    let state_path = disk.path().join(state_file::NAME);
    let Some(&(_, length)) = files.iter().find(|(name, _)| name == state_file::NAME) else {
        return if lengths.is_empty() { Ok(None) } else { Err(OpenError::DamagedState(state_path)) };
    };
    let mut state = vec![0; length as usize];
    disk.open(state_file::NAME, false).and_then(|file| file.read(0, &mut state)).map_err(failed)?;
    let mut catalog = match state_file::decode(&state) {
        Ok(catalog) if lengths.range(catalog.head + 1..).all(|(_, &length)| length == 0) => catalog,
        Err(Unreadable::Version(version)) if version > state_file::VERSION => {
            return Err(OpenError::Newer(state_path, version));
        }
        _ => return Err(OpenError::DamagedState(state_path)),
    };
    let mut checked = 0;
    for (number, length) in catalog.segments.clone() {
        let found = lengths.get(&number).copied();
        let damage = match found {
            None => Some("it is missing".into()),
            Some(found) if found < length.into() => Some("it has been cut short".into()),
            Some(found) => {
                let check_to = if checked < CHECKED_BYTES_MAX { length } else { 0 };
                checked += u64::from(length);
                examine(disk, &mut catalog, number, check_to, found).map_err(failed)?
            }
        };
        if let Some(damage) = damage {
            let path = disk.path().join(segment_name(number));
            if !accept_damage {
                return Err(OpenError::DamagedLog(path, damage));
            }
            log::error!("{} is damaged: {damage}", path.display());
        }
    }
    catalog.queues.retain(|_, queue| !queue.notes.is_empty());
    catalog.take_changes();
    // The last run may have ended before it tidied.
    catalog.freed = 1;
    Ok(Some(catalog))
}

/// Checks a segment up to `check_to`, and if it is the head, replays the rest. Returns any damage.
fn examine(
    disk: &dyn Disk,
    catalog: &mut Catalog,
    number: u64,
    check_to: u32,
    length: u64,
) -> io::Result<Option<String>> {
    if check_to == 0 && number != catalog.head {
        return Ok(None);
    }
    let (file, seed) = (disk.open(&segment_name(number), false)?, Seed::new(catalog.salt, number));
    let mut scanner =
        Scanner { file, seed, length: length.try_into().unwrap_or(u32::MAX), start: 0, buffer: Vec::new() };
    let (mut offset, mut damage) = (0, None);
    while offset < check_to && damage.is_none() {
        match scanner.record(offset)? {
            Some((header, _)) => offset += header.length,
            None => damage = Some(format!("the record at byte {offset} is not as it was written")),
        }
    }
    if number == catalog.head {
        damage = replay(&mut scanner, catalog)?.or(damage);
    }
    Ok(damage)
}

/// Applies the head's whole commits. What follows them is a torn write, unless it had been synced.
fn replay(scanner: &mut Scanner, catalog: &mut Catalog) -> io::Result<Option<String>> {
    let segment = catalog.head;
    let start = catalog.segments.get(&segment).copied().unwrap_or(0);
    let (mut offset, mut changes, mut additions) = (start, Vec::new(), Vec::new());
    while let Some((Header { length, kind, .. }, record)) = scanner.record(offset)? {
        let place = Place { offset, length };
        match kind {
            Kind::Changes => {
                changes.extend(postcard::from_bytes::<Vec<Change>>(&record[HEADER_BYTES..]).map_err(io::Error::other)?)
            }
            Kind::Events => {
                let record = Events::read(record).ok_or(io::ErrorKind::InvalidData)?;
                additions.extend(record.holdings().map(|holding| {
                    let copies = holding.tags().len();
                    Addition::new(
                        holding.queue,
                        holding.numbers.start,
                        holding.previous,
                        copies,
                        record.summary,
                        segment,
                        place,
                    )
                }));
            }
            Kind::Moved => {}
            Kind::End => {
                for change in changes.drain(..) {
                    catalog.replay(change);
                }
                for addition in additions.drain(..) {
                    catalog.add(addition);
                }
                catalog.segments.insert(segment, offset + length);
            }
        }
        offset += length;
    }
    if offset > start {
        // After a kill, what was just read may be only in the kernel's memory.
        scanner.file.sync()?;
    }
    if !u64::from(scanner.length).is_multiple_of(GROWTH_BYTES) {
        return Ok(Some("it has been cut short".into()));
    }
    let mut later = offset;
    while let Some(candidate) = scanner.next_nonzero(later + HEADER_BYTES as u32)? {
        // A record's kind, which is never 0, ends its header.
        later = candidate + 1 - HEADER_BYTES as u32;
        let header = Header::read(scanner.bytes(later, HEADER_BYTES)?);
        if header.is_some_and(|header| (offset + 1..=later).contains(&header.synced))
            && scanner.record(later)?.is_some()
        {
            return Ok(Some(format!("the record at byte {offset} is not as it was written")));
        }
    }
    Ok(None)
}

/// Reads a segment from front to back.
struct Scanner {
    file: Box<dyn DiskFile>,
    seed: Seed,
    length: u32,
    /// The offset of the buffer.
    start: u32,
    buffer: Vec<u8>,
}

impl Scanner {
    /// At least `wanted` bytes from `offset`, unless the file ends first.
    fn bytes(&mut self, offset: u32, wanted: usize) -> io::Result<&[u8]> {
        let left = self.length.saturating_sub(offset) as usize;
        if offset < self.start || (offset - self.start) as usize + wanted.min(left) > self.buffer.len() {
            self.buffer.resize(wanted.max(READ_BYTES).min(left), 0);
            self.file.read(offset.into(), &mut self.buffer)?;
            self.start = offset;
        }
        Ok(&self.buffer[(offset - self.start) as usize..])
    }

    /// The record at `offset`, if there is an intact one.
    fn record(&mut self, offset: u32) -> io::Result<Option<(Header, &[u8])>> {
        let (seed, left) = (self.seed, self.length.saturating_sub(offset));
        let Some(header) = Header::read(self.bytes(offset, HEADER_BYTES)?).filter(|header| header.length <= left)
        else {
            return Ok(None);
        };
        let record = &self.bytes(offset, header.length as usize)?[..header.length as usize];
        Ok(record::is_intact(record, seed, offset).then_some((header, record)))
    }

    fn next_nonzero(&mut self, mut offset: u32) -> io::Result<Option<u32>> {
        while offset < self.length {
            let bytes = self.bytes(offset, 1)?;
            match bytes.iter().position(|&byte| byte != 0) {
                Some(place) => return Ok(Some(offset + place as u32)),
                None => offset += bytes.len() as u32,
            }
        }
        Ok(None)
    }
}
