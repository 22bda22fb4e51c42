//! A copy of a running store.

use std::io;

use crate::Store;
use crate::catalog::state_file;
use crate::disk::{DiskFile, MemoryFile};
use crate::segment::segment_name;

/// The files of a data directory that has all that had been acknowledged when this was made. It holds the segments
/// open, so their space is not given back until it is dropped. Indexes are left out, since they are made again.
pub struct Backup(Vec<(String, u64, Box<dyn DiskFile>)>);

impl Store {
    /// Begins a backup. It fails if there is no data directory.
    pub fn backup(&self) -> io::Result<Backup> {
        let log = &self.log;
        let disk = log.disk.as_deref().ok_or_else(|| io::Error::other("this broker has no data directory"))?;
        let _in_use = log.segments_in_use.read();
        let mut catalog = log.catalog.lock();
        // The copy has the head only as far as the catalog does, so there is nothing to replay.
        let head = catalog.head.take();
        let (state, segments) = (state_file::encode(&catalog), catalog.segments.clone());
        catalog.head = head;
        drop(catalog);
        let mut files = Vec::new();
        for (number, segment) in segments {
            let name = segment_name(number);
            let file = disk.open(&name, false)?;
            files.push((name, segment.length.into(), file));
        }
        let state = state?;
        files.push((state_file::NAME.into(), state.len() as u64, Box::new(MemoryFile::from(state))));
        Ok(Backup(files))
    }
}

impl Backup {
    /// Each file's name and length. Write them in this order: a directory without the last does not open.
    pub fn files(&self) -> Vec<(String, u64)> {
        self.0.iter().map(|(name, length, _)| (name.clone(), *length)).collect()
    }

    /// Fills `buffer` from `offset` of the file with this place in [`files`](Self::files).
    pub fn read(&self, file: usize, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let end = offset.checked_add(buffer.len() as u64);
        match self.0.get(file) {
            Some((_, length, file)) if end.is_some_and(|end| end <= *length) => file.read(offset, buffer),
            _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "the backup has no such part")),
        }
    }
}
