//! A disk in memory that fills up, fails and loses power.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bellwire_store::{Disk, DiskFile};
use parking_lot::{Mutex, MutexGuard};

const SECTOR_BYTES: usize = 512;

#[derive(Clone)]
pub struct FaultyDisk(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    /// By inode.
    files: Vec<Contents>,
    names: BTreeMap<String, usize>,
    /// The directory as it was last synced, and after each change since.
    earlier_names: Vec<BTreeMap<String, usize>>,
    /// The power goes after this many more operations that write.
    pub power_left: Option<usize>,
    /// This many more operations that write succeed, and then one fails.
    pub failure_in: Option<usize>,
    pub capacity: Option<usize>,
    pub syncs: usize,
    pub bytes_written: usize,
    pub bytes_read: usize,
}

#[derive(Clone, Default)]
struct Contents {
    now: Vec<u8>,
    synced: Vec<u8>,
}

impl State {
    fn write(&mut self) -> io::Result<()> {
        let fails = self.failure_in == Some(0);
        self.failure_in = self.failure_in.and_then(|left| left.checked_sub(1));
        self.power_left = self.power_left.map(|left| left.saturating_sub(1));
        if fails || self.is_off() { Err(io::Error::other("the disk failed")) } else { Ok(()) }
    }

    pub fn is_off(&self) -> bool {
        self.power_left == Some(0)
    }

    pub fn used(&self) -> usize {
        self.names.values().map(|&inode| self.files[inode].now.len()).sum()
    }

    fn resize(&mut self, inode: usize, length: usize) -> io::Result<()> {
        let growth = length.saturating_sub(self.files[inode].now.len());
        if growth > 0 && self.capacity.is_some_and(|capacity| self.used() + growth > capacity) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.files[inode].now.resize(length, 0);
        Ok(())
    }

    fn change_names(&mut self, change: impl FnOnce(&mut BTreeMap<String, usize>)) -> io::Result<()> {
        self.write()?;
        self.earlier_names.push(self.names.clone());
        change(&mut self.names);
        Ok(())
    }
}

impl FaultyDisk {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    /// One with the files of a real directory.
    pub fn copy_of(directory: &Path) -> Self {
        let disk = Self::new();
        for entry in std::fs::read_dir(directory).unwrap().map(Result::unwrap) {
            let file = disk.open(entry.file_name().to_str().unwrap(), true).unwrap();
            file.write(0, &std::fs::read(entry.path()).unwrap()).unwrap();
            file.sync().unwrap();
        }
        disk.sync().unwrap();
        disk
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    /// What is there once the power is back. Each unsynced sector is old, new or torn, and each
    /// unsynced length and name is as it was at some time.
    pub fn after_power_cut(&self, random: &mut fastrand::Rng) -> Self {
        let state = self.state();
        let versions: Vec<_> = state.earlier_names.iter().chain([&state.names]).collect();
        let mut names = versions[random.usize(..versions.len())].clone();
        let mut files = Vec::new();
        for inode in names.values_mut() {
            let Contents { now, synced } = &state.files[std::mem::replace(inode, files.len())];
            let mut left = synced.clone();
            left.resize(if random.bool() { now.len() } else { synced.len() }, 0);
            let kept_in_ten = random.u8(..=10);
            for (old, new) in left.chunks_mut(SECTOR_BYTES).zip(now.chunks(SECTOR_BYTES)) {
                let whole = old.len().min(new.len());
                let length = if random.u8(..10) == 0 { random.usize(..=whole) } else { whole };
                if random.u8(..10) < kept_in_ten {
                    old[..length].copy_from_slice(&new[..length]);
                }
            }
            files.push(Contents { now: left.clone(), synced: left });
        }
        Self(Arc::new(Mutex::new(State { files, names, ..State::default() })))
    }

    /// What is there after the process is killed: everything, though it may not be synced yet.
    pub fn after_kill(&self) -> Self {
        let State { files, names, earlier_names, .. } = &*self.state();
        let (files, names, earlier_names) = (files.clone(), names.clone(), earlier_names.clone());
        Self(Arc::new(Mutex::new(State { files, names, earlier_names, ..State::default() })))
    }
}

impl Disk for FaultyDisk {
    fn path(&self) -> &Path {
        Path::new("faulty")
    }

    fn claim(&self) -> io::Result<()> {
        Ok(())
    }

    fn release(&self) {}

    fn available(&self) -> Option<u64> {
        let state = self.state();
        state.capacity.map(|capacity| capacity.saturating_sub(state.used()) as u64)
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let state = self.state();
        Ok(state.names.iter().map(|(name, &inode)| (name.clone(), state.files[inode].now.len() as u64)).collect())
    }

    fn open(&self, name: &str, write: bool) -> io::Result<Box<dyn DiskFile>> {
        let mut state = self.state();
        if write && !state.names.contains_key(name) {
            let inode = state.files.len();
            state.files.push(Contents::default());
            state.change_names(|names| _ = names.insert(name.into(), inode))?;
        }
        Ok(Box::new(File(self.clone(), *state.names.get(name).ok_or(io::ErrorKind::NotFound)?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.state().change_names(|names| _ = names.remove(from).map(|inode| names.insert(to.into(), inode)))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.state().change_names(|names| _ = names.remove(name))
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.state();
        state.write().map(|()| state.earlier_names.clear())
    }
}

struct File(FaultyDisk, usize);

impl DiskFile for File {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut state = self.0.state();
        state.bytes_read += buffer.len();
        let bytes = state.files[self.1].now.get(offset as usize..offset as usize + buffer.len());
        bytes.map(|bytes| buffer.copy_from_slice(bytes)).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (mut state, end) = (self.0.state(), offset as usize + bytes.len());
        state.write()?;
        let length = end.max(state.files[self.1].now.len());
        state.resize(self.1, length)?;
        state.files[self.1].now[offset as usize..end].copy_from_slice(bytes);
        state.bytes_written += bytes.len();
        Ok(())
    }

    fn resize(&self, length: u64) -> io::Result<()> {
        let mut state = self.0.state();
        state.write().and_then(|()| state.resize(self.1, length as usize))
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.0.state();
        state.write()?;
        state.syncs += 1;
        let Contents { now, synced } = &mut state.files[self.1];
        synced.clone_from(now);
        Ok(())
    }
}
