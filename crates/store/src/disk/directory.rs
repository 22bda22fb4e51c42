//! A directory of the real file system.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::{Disk, DiskFile};

const BLOCK_BYTES: u64 = 4 << 10;

/// A real directory.
pub struct Directory {
    path: PathBuf,
    /// Open, and locked, once it has been claimed.
    handle: Mutex<Option<File>>,
}

impl Directory {
    /// The directory at `path`, which need not exist yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), handle: Mutex::default() }
    }
}

impl Disk for Directory {
    fn path(&self) -> &Path {
        &self.path
    }

    fn claim(&self) -> io::Result<()> {
        let mut claimed = self.handle.lock();
        if claimed.is_some() {
            return Ok(());
        }
        let path = std::path::absolute(&self.path)?;
        let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())?;
        let handle = File::open(&path)?;
        handle.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::new(io::ErrorKind::WouldBlock, "another broker is using it"),
            TryLockError::Error(error) => error,
        })?;
        if fs::read_dir(&path)?.next().is_none() {
            // One that belongs to somebody else stays as it is. The files are private anyway.
            let _ = handle.set_permissions(Permissions::from_mode(0o700));
        }
        *claimed = Some(handle);
        Ok(())
    }

    fn release(&self) {
        // A child process that has not reached its exec yet shares the handle, so closing is not enough.
        if let Some(handle) = self.handle.lock().take() {
            drop(handle.unlock());
        }
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: fs::DirEntry| Ok((entry.file_name().to_string_lossy().into(), entry.metadata()?.len()));
        fs::read_dir(&self.path)?.map(|entry| describe(entry?)).collect()
    }

    fn open(&self, name: &str, write: bool) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::options().read(true).write(write).create(write).mode(0o600).open(self.path.join(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.lock().as_ref().map_or(Ok(()), File::sync_all)
    }

    fn available(&self) -> Option<u64> {
        let found = rustix::fs::fstatvfs(self.handle.lock().as_ref()?).ok()?;
        // Some file systems, such as ramfs, have no size and report none.
        (found.f_blocks > 0).then(|| found.f_bavail.saturating_mul(found.f_frsize))
    }
}

impl DiskFile for File {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn resize(&self, length: u64) -> io::Result<()> {
        let before = self.metadata()?.len();
        self.set_len(length)?;
        if length <= before {
            return Ok(());
        }
        // A sync then has no blocks to allocate, which made small ones half as fast again.
        match rustix::fs::fallocate(self, FallocateFlags::KEEP_SIZE, before, length - before) {
            Err(Errno::OPNOTSUPP) => Ok(()),
            allocated => Ok(allocated?),
        }
    }

    /// The first sync of a block that was only set aside takes about twice as long, since the file system must journal
    /// that it is in use. A byte in each block has the next sync do that for them all.
    fn prepare(&self, bytes: Range<u64>) -> io::Result<()> {
        let blocks = bytes.start.next_multiple_of(BLOCK_BYTES)..bytes.end;
        blocks.step_by(BLOCK_BYTES as usize).try_for_each(|offset| self.write_all_at(&[0], offset))
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
