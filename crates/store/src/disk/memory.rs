//! Files in memory, for streams that need not outlive the broker.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::{Disk, DiskFile};

#[derive(Default)]
pub(crate) struct Memory(Mutex<BTreeMap<String, MemoryFile>>);

/// Clones are the same file.
#[derive(Clone, Default)]
pub(crate) struct MemoryFile(Arc<RwLock<Vec<u8>>>);

impl From<Vec<u8>> for MemoryFile {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(bytes.into()))
    }
}

impl Disk for Memory {
    fn path(&self) -> &Path {
        Path::new("memory")
    }

    fn claim(&self) -> io::Result<()> {
        Ok(())
    }

    fn release(&self) {
        self.0.lock().clear();
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        Ok(self.0.lock().iter().map(|(name, file)| (name.clone(), file.0.read().len() as u64)).collect())
    }

    fn open(&self, name: &str, write: bool) -> io::Result<Box<dyn DiskFile>> {
        let mut files = self.0.lock();
        if write {
            files.entry(name.into()).or_default();
        }
        Ok(Box::new(files.get(name).ok_or(io::ErrorKind::NotFound)?.clone()))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut files = self.0.lock();
        let file = files.remove(from).ok_or(io::ErrorKind::NotFound)?;
        files.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.lock().remove(name);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

impl DiskFile for MemoryFile {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let (bytes, start) = (self.0.read(), offset as usize);
        buffer.copy_from_slice(bytes.get(start..start + buffer.len()).ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write(&self, offset: u64, new: &[u8]) -> io::Result<()> {
        let (mut bytes, end) = (self.0.write(), offset as usize + new.len());
        if bytes.len() < end {
            bytes.resize(end, 0);
        }
        bytes[offset as usize..end].copy_from_slice(new);
        Ok(())
    }

    fn resize(&self, length: u64) -> io::Result<()> {
        let mut bytes = self.0.write();
        bytes.resize(length as usize, 0);
        bytes.shrink_to_fit();
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
