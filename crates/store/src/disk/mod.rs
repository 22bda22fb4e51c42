//! The few things that the store asks of a file system, so that tests can supply one that fails.

mod directory;
mod memory;

use std::io;
use std::ops::Range;
use std::path::Path;

pub use directory::Directory;
pub(crate) use memory::{Memory, MemoryFile};

/// A directory of files. Changes to it last only after [`sync`](Self::sync).
pub trait Disk: Send + Sync {
    /// What messages call it.
    fn path(&self) -> &Path;
    /// Makes it if need be, and takes it for this store alone. If another has it, that is
    /// [`WouldBlock`](io::ErrorKind::WouldBlock).
    fn claim(&self) -> io::Result<()>;
    /// Lets another store claim it.
    fn release(&self);
    /// Each file's name and length.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;
    /// Opens a file for reading, or with `write`, for writing too, making it if need be.
    fn open(&self, name: &str, write: bool) -> io::Result<Box<dyn DiskFile>>;
    /// Renames a file, replacing any called `to`.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes its list of files last.
    fn sync(&self) -> io::Result<()>;
    /// How many more bytes its file system would take, if that is known.
    fn available(&self) -> Option<u64> {
        None
    }
}

/// An open file. Changes to it last only after [`sync`](Self::sync).
pub trait DiskFile: Send + Sync {
    /// Fills `buffer` from `offset`.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Writes all of `bytes` at `offset`.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Sets the length, with blocks set aside for all of it.
    fn resize(&self, length: u64) -> io::Result<()>;
    /// Readies `bytes`, which are zeros and stay so, for many small synced writes.
    fn prepare(&self, _bytes: Range<u64>) -> io::Result<()> {
        Ok(())
    }
    /// Makes its contents and length last.
    fn sync(&self) -> io::Result<()>;
}
