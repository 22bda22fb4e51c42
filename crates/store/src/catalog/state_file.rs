//! The file that holds the catalog as it was at some point of the log.
//!
//! ```text
//! "Bellwire store\n" version:4 checksum:4 length:8 catalog
//! ```

use std::io;

use bytes::{Buf, BufMut};

use super::Catalog;
use crate::disk::Disk;

pub(crate) const NAME: &str = "state";
/// The next state is written here. It has its blocks beforehand, since a full disk is emptied by
/// writing a state that no longer needs some segments.
const NEXT_NAME: &str = "state.next";
const SPARE_BYTES_MIN: u64 = 32 << 10;
const MAGIC: &[u8] = b"Bellwire store\n";
const FIELDS_BYTES: usize = 16;
pub(crate) const VERSION: u32 = 2;

pub(crate) fn encode(catalog: &Catalog) -> io::Result<Vec<u8>> {
    let head = [MAGIC, &[0; FIELDS_BYTES]].concat();
    let mut file = postcard::to_extend(catalog, head).map_err(io::Error::other)?;
    let (mut fields, body) = file[MAGIC.len()..].split_at_mut(FIELDS_BYTES);
    fields.put_u32_le(VERSION);
    fields.put_u32_le(crc32fast::hash(body));
    fields.put_u64_le(body.len() as u64);
    Ok(file)
}

/// The file's version, and its catalog in that version unless the checksum is wrong.
pub(crate) fn unwrap(file: &[u8]) -> Option<(u32, Option<&[u8]>)> {
    let mut rest = file.strip_prefix(MAGIC)?;
    let mut fields = rest.split_off(..FIELDS_BYTES)?;
    let (version, checksum, length) = (fields.get_u32_le(), fields.get_u32_le(), fields.get_u64_le());
    Some((version, rest.get(..length as usize).filter(|body| crc32fast::hash(body) == checksum)))
}

/// Replaces the file in one step.
pub(crate) fn replace(disk: &dyn Disk, state: &[u8]) -> io::Result<()> {
    let file = disk.open(NEXT_NAME, true)?;
    file.write(0, state)?;
    file.resize(state.len() as u64)?;
    file.sync()?;
    disk.rename(NEXT_NAME, NAME)?;
    disk.sync()
}

/// Sets room aside for the state after one of `bytes`.
pub(crate) fn reserve(disk: &dyn Disk, bytes: usize) -> io::Result<()> {
    disk.open(NEXT_NAME, true)?.resize(2 * bytes as u64 + SPARE_BYTES_MIN)
}
