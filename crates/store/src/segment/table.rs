//! A file of sorted keys with values, of which only a small directory is in memory.
//!
//! ```text
//! file    block... directory length:4
//! block   a record of entries: (length shared with the key before, rest of the key, value)
//! ```
//! The directory is a record too, with each block's first key and place. The file ends with its length.

use std::io;

use super::frame::{self, HEADER_BYTES, Kind, Place, Seed};
use crate::disk::DiskFile;

const BLOCK_BYTES: usize = 2 << 10;

type Directory = Vec<(Vec<u8>, Place)>;

pub(crate) struct TableBuilder {
    seed: Seed,
    file: Vec<u8>,
    directory: Directory,
    /// Where the block that is being filled starts.
    open: Option<usize>,
    last_key: Vec<u8>,
}

impl TableBuilder {
    pub(crate) fn new(seed: Seed) -> Self {
        Self { seed, file: Vec::new(), directory: Vec::new(), open: None, last_key: Vec::new() }
    }

    /// Keys come in rising order.
    pub(crate) fn push(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        if self.open.is_some_and(|start| self.file.len() - start + value.len() > BLOCK_BYTES) {
            self.close_block();
        }
        if self.open.is_none() {
            self.directory.push((key.into(), Place::default()));
            self.open = Some(self.begin());
            self.last_key.clear();
        }
        let shared = key.iter().zip(&self.last_key).take_while(|(a, b)| a == b).count();
        self.extend(&(shared, Bytes(&key[shared..]), Bytes(value)))?;
        key.clone_into(&mut self.last_key);
        Ok(())
    }

    fn begin(&mut self) -> usize {
        self.file.extend([0; HEADER_BYTES]);
        self.file.len() - HEADER_BYTES
    }

    fn extend(&mut self, value: &impl serde::Serialize) -> io::Result<()> {
        self.file = postcard::to_extend(value, std::mem::take(&mut self.file)).map_err(io::Error::other)?;
        Ok(())
    }

    fn seal(&mut self, start: usize) -> Place {
        frame::seal(&mut self.file[start..], Kind::Index, 0, self.seed, start as u32);
        Place { offset: start as u32, length: (self.file.len() - start) as u32 }
    }

    fn close_block(&mut self) {
        if let Some(start) = self.open.take() {
            let last = self.directory.len() - 1;
            self.directory[last].1 = self.seal(start);
        }
    }

    pub(crate) fn finish(mut self) -> io::Result<Vec<u8>> {
        self.close_block();
        let (start, directory) = (self.begin(), std::mem::take(&mut self.directory));
        self.extend(&directory)?;
        let place = self.seal(start);
        self.file.extend(place.length.to_le_bytes());
        Ok(self.file)
    }
}

/// Is copied in one go, where serde would take a slice byte by byte.
struct Bytes<'a>(&'a [u8]);

impl serde::Serialize for Bytes<'_> {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(self.0)
    }
}

pub(crate) struct Table {
    file: Box<dyn DiskFile>,
    seed: Seed,
    directory: Directory,
}

pub(crate) fn damaged<T>(_: T) -> io::Error {
    io::ErrorKind::InvalidData.into()
}

impl Table {
    pub(crate) fn open(file: Box<dyn DiskFile>, seed: Seed, length: u32) -> io::Result<Self> {
        let mut footer = [0; 4];
        let end = length.checked_sub(footer.len() as u32).ok_or_else(|| damaged(()))?;
        file.read(end.into(), &mut footer)?;
        let length = u32::from_le_bytes(footer);
        let offset = end.checked_sub(length).ok_or_else(|| damaged(()))?;
        let mut table = Self { file, seed, directory: Vec::new() };
        let record = table.read(Place { offset, length })?;
        table.directory = postcard::from_bytes(&record[HEADER_BYTES..]).map_err(damaged)?;
        Ok(table)
    }

    fn read(&self, place: Place) -> io::Result<Vec<u8>> {
        let mut record = vec![0; place.length as usize];
        self.file.read(place.offset.into(), &mut record)?;
        if frame::is_intact(&record, self.seed, place.offset) { Ok(record) } else { Err(damaged(())) }
    }

    /// Gives `each` the keys from `from` on, with their values, for as long as `goes_on` says so of them.
    pub(crate) fn scan(
        &self,
        from: &[u8],
        goes_on: impl Fn(&[u8]) -> bool,
        mut each: impl FnMut(&[u8], &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let first = self.directory.partition_point(|(key, _)| **key <= *from).saturating_sub(1);
        let mut key = Vec::new();
        for (_, place) in self.directory[first..].iter().take_while(|(key, _)| **key < *from || goes_on(key)) {
            let block = self.read(*place)?;
            let mut entries = &block[HEADER_BYTES..];
            while !entries.is_empty() {
                let (shared, rest, value): (usize, &[u8], &[u8]);
                ((shared, rest, value), entries) = postcard::take_from_bytes(entries).map_err(damaged)?;
                key.truncate(shared);
                key.extend_from_slice(rest);
                if *key >= *from {
                    if !goes_on(&key) {
                        return Ok(());
                    }
                    each(&key, value)?;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn get<T: serde::de::DeserializeOwned + Default>(&self, key: &[u8]) -> io::Result<T> {
        let mut found = T::default();
        self.scan(
            key,
            |other| other == key,
            |_, value| {
                found = postcard::from_bytes(value).map_err(damaged)?;
                Ok(())
            },
        )?;
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::disk::MemoryFile;

    #[test]
    fn finds_what_a_sorted_map_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = |most| (0..random.usize(1..most)).map(|_| random.u8(..4)).collect::<Vec<_>>();
        let map: BTreeMap<_, _> =
            (0..5000).map(|index| (text(9), text(if index % 500 == 0 { 20_000 } else { 40 }))).collect();
        let mut builder = TableBuilder::new(Seed::new(1, 2));
        for (key, value) in &map {
            builder.push(key, value).unwrap();
        }
        let bytes = builder.finish().unwrap();
        let length = bytes.len() as u32;
        let file = MemoryFile::from(bytes);
        assert!(Table::open(Box::new(file.clone()), Seed::new(1, 3), length).is_err());
        let table = Table::open(Box::new(file), Seed::new(1, 2), length).unwrap();
        for prefix in (0..200).map(|_| text(7)) {
            let mut found = Vec::new();
            let add = |key: &[u8], value: &[u8]| {
                found.push((key.to_vec(), value.to_vec()));
                Ok(())
            };
            table.scan(&prefix, |key| key.starts_with(&prefix), add).unwrap();
            assert_eq!(found, Vec::from_iter(map.clone().into_iter().filter(|(key, _)| key.starts_with(&prefix))));
        }
    }
}
