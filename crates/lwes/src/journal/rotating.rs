use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp, tz::TimeZone};

use super::{Compression, Writer};

/// A live journal. Closing renames `base.ext` to `base.YYYYMMDDhhmmss.OPENED.CLOSED.ext`.
pub struct Journal {
    /// What writes it.
    pub writer: Writer<File>,
    path: PathBuf,
    opened: Timestamp,
}

impl Journal {
    /// Starts one at `path`. What an earlier journaller left there is renamed first.
    pub fn create(path: &Path, compression: Compression) -> io::Result<Self> {
        let open = || {
            let file = File::options().create(true).append(true).open(path)?;
            match file.try_lock() {
                Err(std::fs::TryLockError::WouldBlock) => Err(io::Error::other("another journaller is writing it")),
                // Not every file system has locks.
                _ => Ok(file),
            }
        };
        let create = || {
            let file = open()?;
            let left = file.metadata()?;
            if left.len() == 0 {
                return Ok(file);
            }
            let opened = left.created().ok().and_then(|time| time.try_into().ok());
            archive(path, opened.unwrap_or_else(Timestamp::now)).and_then(|_| open())
        };
        let file = create()
            .map_err(|error| io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display())))?;
        Ok(Self { writer: Writer::new(file, compression), path: path.into(), opened: Timestamp::now() })
    }

    /// Ends it, and returns its new name. After a failure it is still live.
    pub fn close(&mut self) -> io::Result<PathBuf> {
        self.writer.flush()?;
        self.writer.finish()?;
        self.writer.file().sync_all()?;
        archive(&self.path, self.opened)
    }
}

fn archive(path: &Path, opened: Timestamp) -> io::Result<PathBuf> {
    let (now, zone) = (Timestamp::now(), TimeZone::system());
    // Where rotations share a second, later ones take the next free seconds, and so still sort in order.
    rename_unless_taken(path, |attempt| {
        let closed = now + SignedDuration::from_secs(attempt);
        let stamp = closed.to_zoned_datetime(zone.clone()).strftime("%Y%m%d%H%M%S");
        let mut name = OsString::from(path.file_stem().unwrap_or_default());
        name.push(format!(".{stamp}.{}.{}", opened.as_second(), closed.as_second()));
        path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default())
    })
}

/// Renames `path` to the first of `name(0)`, `name(1)` and so on that is free, and returns that.
pub fn rename_unless_taken(path: &Path, name: impl Fn(i64) -> PathBuf) -> io::Result<PathBuf> {
    let mut attempt = 0;
    loop {
        // Claiming the name first works on any file system, and no other process can then take it.
        let target = name(attempt);
        match File::create_new(&target) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => attempt += 1,
            claimed => {
                claimed?;
                return std::fs::rename(path, &target)
                    .inspect_err(|_| drop(std::fs::remove_file(&target)))
                    .map(|()| target);
            }
        }
    }
}
