//! Opens segments and their indexes for reading. An index file is never synced, since it can be made again.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::Log;
use crate::disk::{Disk, DiskFile, MemoryFile};
use crate::segment::frame::{Place, Seed};
use crate::segment::index::{Index, Lookup};
use crate::segment::record::Entry;
use crate::segment::scanner::{Record, Scanner};
use crate::segment::table::Table;
use crate::segment::{index_name, segment_name};

/// Of segments, and again of indexes.
const OPEN_FILES_MAX: usize = 16;

#[derive(Default)]
pub(super) struct Indexes {
    /// That of the segment that was written last, with its number.
    pub(super) head: RwLock<Option<(u64, Index)>>,
    /// By segment.
    pub(super) tables: Mutex<BTreeMap<u64, Arc<Table>>>,
}

/// Whether trying again would give the same error.
pub(crate) fn is_damage(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof | io::ErrorKind::NotFound)
}

fn index_seed(salt: u32, segment: u64) -> Seed {
    Seed::new(!salt, segment)
}

/// Writes a segment's index file. Returns its length, and its bytes in memory if the disk has no room for them.
pub(crate) fn write_index(
    disk: &dyn Disk,
    salt: u32,
    segment: u64,
    index: &Index,
) -> io::Result<(u32, Box<dyn DiskFile>)> {
    let bytes = index.encode(index_seed(salt, segment))?;
    let length = bytes.len() as u32;
    match disk.open(&index_name(segment), true).and_then(|file| file.write(0, &bytes).map(|()| file)) {
        Ok(file) => Ok((length, file)),
        Err(_) => Ok((length, Box::new(MemoryFile::from(bytes)))),
    }
}

/// The segments that were read last, which the next reads are likely to want too. They take their space while they are open.
#[derive(Default)]
pub(crate) struct OpenSegments {
    /// The latest is first. Only that has a buffer.
    open: VecDeque<(u64, Scanner)>,
}

impl OpenSegments {
    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Gives `each` the intact records at `place`. Returns what is wrong with the others, if there are any.
    pub(crate) fn read(
        &mut self,
        log: &Log,
        segment: u64,
        place: Place,
        each: impl FnMut(Record<'_>) -> io::Result<()>,
    ) -> io::Result<Option<String>> {
        let damage = match self.scanner(log, segment) {
            Ok(scanner) => scanner.each(place.offset..place.end(), each)?,
            Err(error) if is_damage(&error) => return Ok(Some(format!("{} is missing", segment_name(segment)))),
            Err(error) => return Err(error),
        };
        Ok(damage.map(|offset| format!("{}: the record at byte {offset} is damaged", segment_name(segment))))
    }

    fn scanner(&mut self, log: &Log, segment: u64) -> io::Result<&mut Scanner> {
        let place = self.open.iter().position(|&(open, _)| open == segment);
        if place != Some(0) {
            let mut scanner = match place.and_then(|place| self.open.remove(place)) {
                Some((_, scanner)) => scanner,
                None => {
                    let seed = Seed::new(log.catalog.lock().salt, segment);
                    Scanner::new(log.disk().open(&segment_name(segment), false)?, seed, 0)
                }
            };
            if let Some((_, latest)) = self.open.front_mut() {
                scanner.take_buffer_of(latest);
            }
            self.open.truncate(OPEN_FILES_MAX - 1);
            self.open.push_front((segment, scanner));
        }
        Ok(&mut self.open[0].1)
    }

    pub(crate) fn read_whole(
        &mut self,
        log: &Log,
        segment: u64,
        each: impl FnMut(Record<'_>) -> io::Result<()>,
    ) -> io::Result<Option<String>> {
        let length = log.catalog.lock().segments.get(&segment).map_or(0, |segment| segment.length);
        self.read(log, segment, Place { offset: 0, length }, each)
    }
}

impl Log {
    /// Asks a segment's index. If that turns out to be damaged, it is made again and asked again.
    /// The caller holds `segments_in_use`.
    pub(crate) fn look_up<T>(&self, segment: u64, ask: impl Fn(&dyn Lookup) -> io::Result<T>) -> io::Result<T> {
        if let Some((_, index)) = self.indexes.head.read().as_ref().filter(|(head, _)| *head == segment) {
            return ask(index);
        }
        let cached = self.indexes.tables.lock().get(&segment).cloned();
        match cached.map_or_else(|| self.open_table(segment), Ok).and_then(|table| ask(&*table)) {
            Err(error) if is_damage(&error) => {
                let mut index = Index::default();
                OpenSegments::default().read_whole(self, segment, |Record { kind, place, body }| {
                    if let Some(entry) = Entry::read(kind, place, body) {
                        index.add(&entry);
                    }
                    Ok(())
                })?;
                ask(&*self.save_index(segment, &index)?)
            }
            answer => answer,
        }
    }

    fn open_table(&self, segment: u64) -> io::Result<Arc<Table>> {
        let length = self.catalog.lock().segments.get(&segment).map_or(0, |segment| segment.index_bytes);
        self.keep_table(segment, self.disk().open(&index_name(segment), false)?, length)
    }

    /// The segment must be complete.
    pub(super) fn save_index(&self, segment: u64, index: &Index) -> io::Result<Arc<Table>> {
        let salt = self.catalog.lock().salt;
        let (length, file) = write_index(self.disk(), salt, segment, index)?;
        if let Some(segment) = self.catalog.lock().segments.get_mut(&segment) {
            segment.index_bytes = length;
        }
        self.keep_table(segment, file, length)
    }

    fn keep_table(&self, segment: u64, file: Box<dyn DiskFile>, length: u32) -> io::Result<Arc<Table>> {
        let seed = index_seed(self.catalog.lock().salt, segment);
        let (table, mut tables) = (Arc::new(Table::open(file, seed, length)?), self.indexes.tables.lock());
        if tables.len() >= OPEN_FILES_MAX {
            tables.clear();
        }
        tables.insert(segment, table.clone());
        Ok(table)
    }
}
