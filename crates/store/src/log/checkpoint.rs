//! Begins new segments, and writes snapshots of the catalog.

use std::collections::BTreeSet;
use std::io;

use super::Log;
use super::writer::{Head, Writer};
use crate::catalog::track::Track;
use crate::catalog::{Catalog, state_file};
use crate::segment::additions::Additions;
use crate::segment::encoder::Encoder;
use crate::segment::file::SegmentFile;
use crate::segment::index::Index;
use crate::segment::{index_number, segment_number};

const SEGMENT_BYTES: std::ops::RangeInclusive<u64> = 64 << 10..=32 << 20;
/// A snapshot is written only for this many times its own size: of log that it saves replaying, or of space
/// that it frees. So however much is defined, snapshots add little to what is written.
const SNAPSHOT_WORTH: u64 = 4;

impl Log {
    /// Space is given back a segment at a time, so a segment must be well under what a long backlog leaves free.
    pub(super) fn segment_bytes(&self) -> u64 {
        (self.room() / 32).clamp(*SEGMENT_BYTES.start(), *SEGMENT_BYTES.end())
    }

    /// What is stored and what can be, together.
    pub(crate) fn room(&self) -> u64 {
        self.space.lock().room
    }

    /// Writes the index of the segment that was written last, which is complete, and starts that of `next`.
    fn replace_head_index(&self, next: Option<u64>) -> io::Result<()> {
        if let Some((number, index)) = &*self.indexes.head.read() {
            let is_held = self.catalog.lock().holdings().any(|holding| holding.segment == *number);
            if is_held {
                self.save_index(*number, index)?;
            }
        }
        *self.indexes.head.write() = next.map(|number| (number, Index::default()));
        Ok(())
    }
}

impl Writer {
    pub(super) fn is_snapshot_worth(&self, bytes: u64) -> bool {
        bytes >= SNAPSHOT_WORTH * self.state_bytes
    }

    /// Makes sure that there is a head, and that it is not full.
    pub(super) fn make_room_in_head(&mut self, log: &Log) -> io::Result<()> {
        let is_index_full = || log.indexes.head.read().as_ref().is_some_and(|(_, index)| index.is_full());
        match &self.head {
            Some(head) if u64::from(head.encoder.file.length) < log.segment_bytes() && !is_index_full() => Ok(()),
            _ => self.roll(log),
        }
    }

    /// Goes on in a new segment. A start finds that through the one before, or else through the state file.
    pub(super) fn roll(&mut self, log: &Log) -> io::Result<()> {
        self.create_if_new(log)?;
        let (salt, number) = {
            let mut catalog = log.catalog.lock();
            (catalog.salt, catalog.new_segment_number())
        };
        let expected = self.head.as_ref().map_or(0, |head| head.encoder.file.length.into());
        let file = SegmentFile::head(log.disk(), salt, number, expected, log.segment_bytes() / 4)?;
        let new = Head { encoder: Encoder::new(file), additions: Additions::new(number) };
        let is_linked = self.head.is_some();
        if let Some(Head { encoder: Encoder { file, .. }, .. }) = &mut self.head {
            file.link_to(number)?;
            log.catalog.lock().segments.entry(file.number).or_default().length = file.length;
            self.replay_bytes += u64::from(file.length);
        }
        log.replace_head_index(Some(number))?;
        log.catalog.lock().segments.entry(number).or_default();
        self.head = Some(new);
        let is_replay_long = self.replay_bytes >= log.segment_bytes() / 2 && self.is_snapshot_worth(self.replay_bytes);
        if !is_linked || is_replay_long { self.checkpoint(log) } else { Ok(()) }
    }

    /// Writes no more to the head. It takes a checkpoint for a start to know that.
    pub(super) fn close_head(&mut self, log: &Log) -> io::Result<()> {
        self.sync_head(log)?;
        self.head = None;
        log.replace_head_index(None)
    }

    fn sync_head(&mut self, log: &Log) -> io::Result<()> {
        if let Some(Head { encoder: Encoder { file, .. }, .. }) = &mut self.head {
            file.sync()?;
            log.catalog.lock().segments.entry(file.number).or_default().length = file.length;
        }
        Ok(())
    }

    /// Writes the state file, which then needs only the head and the segments with unsettled events, and removes the others.
    pub(super) fn checkpoint(&mut self, log: &Log) -> io::Result<()> {
        self.create_if_new(log)?;
        self.sync_head(log)?;
        let (disk, head) = (log.disk(), self.head_number());
        let (state, kept) = {
            let sequences = log.sequences.lock();
            let catalog = &mut *log.catalog.lock();
            catalog.marks.retain(|publisher, _| sequences.knows(publisher));
            drop(sequences);
            catalog.head = head;
            let needed: BTreeSet<_> = catalog.holdings().map(|holding| holding.segment).chain(head).collect();
            catalog.segments.retain(|number, _| needed.contains(number));
            catalog.forget_unwritten();
            // What a search has given up is still in this snapshot, so a start from it must search again.
            for Track { holdings, leaving, .. } in catalog.tracks.values_mut().filter(|track| !track.leaving.is_empty())
            {
                for holding in holdings {
                    holding.is_being_searched |= leaving.overlaps(&holding.numbers);
                }
            }
            (state_file::encode(catalog)?, catalog.segments.clone())
        };
        state_file::replace(disk, &state)?;
        (self.is_behind, self.state_bytes, self.replay_bytes) = (false, state.len() as u64, 0);
        drop(log.segments_in_use.write());
        log.indexes.tables.lock().retain(|number, _| kept.contains_key(number));
        for (name, found) in disk.list()? {
            let Some(number) = segment_number(&name).or_else(|| index_number(&name)) else { continue };
            match kept.get(&number).map(|segment| u64::from(segment.length)) {
                None => disk.remove(&name)?,
                Some(length) if found > length && Some(number) != head && segment_number(&name).is_some() => {
                    disk.open(&name, true)?.resize(length)?;
                }
                Some(_) => {}
            }
        }
        // What is stored is whole without it.
        let _ = state_file::reserve(disk, state.len());
        Ok(())
    }

    /// Starts a store in a directory that had none when the broker started.
    fn create_if_new(&mut self, log: &Log) -> io::Result<()> {
        let (disk, catalog) = (log.disk(), log.catalog.lock());
        if catalog.is_on_disk {
            return Ok(());
        }
        let empty = state_file::encode(&Catalog::new(catalog.salt))?;
        drop(catalog);
        disk.claim()?;
        if let Some((_, length)) = disk.list()?.into_iter().find(|(name, _)| name == state_file::NAME) {
            let mut found = vec![0; empty.len()];
            if length != empty.len() as u64
                || disk.open(state_file::NAME, false)?.read(0, &mut found).is_err()
                || found != empty
            {
                return Err(io::Error::other("another broker has used it since this one started; restart this one"));
            }
        }
        state_file::replace(disk, &empty)?;
        log.catalog.lock().is_on_disk = true;
        Ok(())
    }
}
