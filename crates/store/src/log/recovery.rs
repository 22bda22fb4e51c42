//! Opening a store: its state file, and then the commits since. Nothing is written, unless the format is an older one.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use crate::catalog::{Catalog, Command, state_file};
use crate::disk::Disk;
use crate::segment::additions::Additions;
use crate::segment::frame::{Kind, Seed};
use crate::segment::record::Entry;
use crate::segment::scanner::{Record, Scanner};
use crate::segment::{segment_name, segment_number};
use crate::{StreamError, version_1};

/// How much of the log is checked before the broker starts. The rest is checked as it is read.
const CHECKED_BYTES_MAX: u64 = 256 << 20;
const CUT_SHORT: &str = "it has been cut short";

/// Why a store cannot be opened. Nothing in its files has been lost.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The directory or a file cannot be made, locked or read.
    #[error("cannot use the data directory {}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    /// A later release wrote it.
    #[error("{} has format version {}, and this release reads up to version {}; use a newer release", .0.display(), .1, state_file::VERSION)]
    Newer(PathBuf, u32),
    /// The state file is not as it was written, or is missing.
    #[error("{} is damaged or missing; restore the data directory from a backup, or move it away", .0.display())]
    DamagedState(PathBuf),
    /// A segment of the log is not as it was written.
    #[error("{} is damaged: {}; restore it from a backup, or start with --accept-damage to go on without what is lost", .0.display(), .1)]
    DamagedLog(PathBuf, String),
    /// It has an older format, and converting it did not finish. The next start goes on with that.
    #[error("cannot convert the data directory {} to format version {}: {}; nothing is lost, and 100 MiB of free space is enough to go on", .0.display(), state_file::VERSION, .1)]
    Migration(PathBuf, io::Error),
    /// The streams in the options cannot be had.
    #[error(transparent)]
    Stream(#[from] StreamError),
}

/// A data directory that is being opened.
pub(crate) struct Opening<'a> {
    pub(crate) disk: &'a dyn Disk,
    /// Each file's length.
    pub(crate) files: BTreeMap<String, u64>,
    accept_damage: bool,
}

/// The catalog of the store on `disk`, which has been claimed, if there is one.
pub(crate) fn recover(disk: &dyn Disk, accept_damage: bool) -> Result<Option<Catalog>, OpenError> {
    let files = disk.list().map_err(|error| OpenError::Io(disk.path().into(), error))?.into_iter().collect();
    let opening = Opening { disk, files, accept_damage };
    let Some(&length) = opening.files.get(state_file::NAME) else {
        let is_segment = |name: &String| segment_number(name).or_else(|| version_1::segment_number(name)).is_some();
        return if opening.files.keys().any(is_segment) { Err(opening.damaged_state()) } else { Ok(None) };
    };
    let mut state = vec![0; length as usize];
    disk.open(state_file::NAME, false)
        .and_then(|file| file.read(0, &mut state))
        .map_err(|error| opening.failed(error))?;
    let mut catalog = match state_file::unwrap(&state) {
        Some((version, _)) if version > state_file::VERSION => {
            return Err(OpenError::Newer(disk.path().join(state_file::NAME), version));
        }
        Some((state_file::VERSION, Some(body))) => {
            let mut catalog = postcard::from_bytes(body).map_err(|_| opening.damaged_state())?;
            opening.check_and_replay(&mut catalog)?;
            catalog
        }
        Some((1, Some(body))) => version_1::begin(&opening, body)?,
        _ => return Err(opening.damaged_state()),
    };
    let numbers = opening.files.keys().filter_map(|name| segment_number(name));
    catalog.last_segment = numbers.fold(catalog.last_segment, u64::max);
    version_1::convert_the_rest(&opening, &mut catalog)?;
    catalog.finish_recovery();
    Ok(Some(catalog))
}

impl Opening<'_> {
    pub(crate) fn failed(&self, error: io::Error) -> OpenError {
        OpenError::Io(self.disk.path().into(), error)
    }

    pub(crate) fn damaged_state(&self) -> OpenError {
        OpenError::DamagedState(self.disk.path().join(state_file::NAME))
    }

    /// Fails, unless damage is accepted.
    pub(crate) fn report(&self, name: &str, damage: &str) -> Result<(), OpenError> {
        let path = self.disk.path().join(name);
        if !self.accept_damage {
            return Err(OpenError::DamagedLog(path, damage.into()));
        }
        log::error!("{} is damaged: {damage}", path.display());
        Ok(())
    }

    /// Opens a file that should have at least `length` bytes. If it is missing or shorter, that is reported.
    pub(crate) fn scanner(&self, name: &str, seed: Seed, length: u32) -> Result<Option<Scanner>, OpenError> {
        let Some(&found) = self.files.get(name) else { return self.report(name, "it is missing").map(|()| None) };
        if found < length.into() {
            self.report(name, CUT_SHORT)?;
        }
        Ok(Some(Scanner::new(self.disk.open(name, false).map_err(|error| self.failed(error))?, seed, found)))
    }

    pub(crate) fn report_record(&self, name: &str, offset: u32) -> Result<(), OpenError> {
        self.report(name, &format!("the record at byte {offset} is not as it was written"))
    }

    fn check_and_replay(&self, catalog: &mut Catalog) -> Result<(), OpenError> {
        let mut checked = 0;
        for (&number, segment) in catalog.segments.iter().filter(|&(&number, _)| Some(number) != catalog.head) {
            let name = segment_name(number);
            let scanner = self.scanner(&name, Seed::new(catalog.salt, number), segment.length)?;
            if let Some(mut scanner) = scanner.filter(|_| checked < CHECKED_BYTES_MAX)
                && let Some(offset) = scanner.each(0..segment.length, |_| Ok(())).map_err(|error| self.failed(error))?
            {
                self.report_record(&name, offset)?;
            }
            checked += u64::from(segment.length);
        }
        let mut last = None;
        while let Some(number) = catalog.head {
            (catalog.head, last) = (self.replay(catalog, number)?, Some(number));
            catalog.last_segment = catalog.last_segment.max(number);
        }
        self.check_nothing_is_later(catalog, last)
    }

    /// A later segment is left from a step that did not finish. If it has commits, something that led to it is lost.
    fn check_nothing_is_later(&self, catalog: &Catalog, last_replayed: Option<u64>) -> Result<(), OpenError> {
        for name in self.files.keys() {
            let Some(number) = segment_number(name).filter(|&number| number > catalog.last_segment) else { continue };
            let Some(mut scanner) = self.scanner(name, Seed::new(catalog.salt, number), 0)? else { continue };
            if scanner.record(0).map_err(|error| self.failed(error))?.is_some_and(|first| first.kind != Kind::Copied) {
                let Some(last) = last_replayed else { return Err(self.damaged_state()) };
                return self.report(&segment_name(last), "its end is lost, and with it the segments that follow");
            }
        }
        Ok(())
    }

    /// Applies the whole commits of a segment that the catalog does not have. Returns the segment that follows it.
    fn replay(&self, catalog: &mut Catalog, number: u64) -> Result<Option<u64>, OpenError> {
        let (name, known) = (segment_name(number), catalog.segments.entry(number).or_default().length);
        let (seed, failed) = (Seed::new(catalog.salt, number), |error| self.failed(error));
        let mut additions = Additions::new(number);
        let Some(mut scanner) = self.scanner(&name, seed, known)? else { return Ok(None) };
        // The part that the catalog has is checked, and gives the audiences that the rest may refer to.
        let damage = scanner.each(0..known, |Record { kind, place, body }| {
            if let Some(audience) = (kind == Kind::Audience).then(|| Entry::read(kind, place, body)).flatten() {
                additions.add(&audience);
            }
            Ok(())
        });
        if let Some(offset) = damage.map_err(failed)? {
            self.report_record(&name, offset)?;
        }
        let mut scanner = Scanner::new(scanner.file, seed, self.files[&name]);
        let (end, next) = replay_commits(&mut scanner, catalog, &mut additions, number, known).map_err(failed)?;
        if end > known {
            // After a kill, what was just read may be only in the kernel's memory.
            scanner.file.sync().map_err(failed)?;
        }
        if next.is_none() {
            let remainder = scanner.remainder(end).map_err(failed)?;
            if remainder.is_damage {
                self.report_record(&name, end)?;
            } else if !remainder.has_tail {
                self.report(&name, CUT_SHORT)?;
            }
        }
        Ok(next)
    }
}

/// Returns where the intact records from `offset` on end, and the next segment if they name one.
fn replay_commits(
    scanner: &mut Scanner,
    catalog: &mut Catalog,
    additions: &mut Additions,
    segment: u64,
    mut offset: u32,
) -> io::Result<(u32, Option<u64>)> {
    let (mut commands, mut entries, mut next) = (Vec::new(), Vec::new(), None);
    while next.is_none()
        && let Some(Record { kind, place, body }) = scanner.record(offset)?.filter(|record| record.kind != Kind::Tail)
    {
        offset = place.end();
        match kind {
            Kind::Commands => {
                commands.extend(postcard::from_bytes::<Vec<Command>>(body).map_err(io::Error::other)?);
                catalog.segments.entry(segment).or_default().held += u64::from(place.length);
            }
            Kind::End | Kind::Next => {
                if !commands.is_empty() {
                    additions.apply(catalog);
                }
                for command in commands.drain(..) {
                    catalog.apply(command);
                }
                for entry in entries.drain(..) {
                    additions.add(&entry);
                }
                catalog.segments.entry(segment).or_default().length = offset;
                if kind == Kind::Next {
                    next = Some(postcard::from_bytes(body).map_err(io::Error::other)?);
                }
            }
            _ => entries.extend(Entry::read(kind, place, body)),
        }
    }
    additions.apply(catalog);
    Ok((offset, next))
}
