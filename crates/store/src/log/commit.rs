//! One commit: from what has gathered, through the sync, to telling those who wait.

use std::io;

use bellwire_core::{Load, StorageError};

use super::Log;
use super::group::Group;
use super::numbering::EventWriter;
use super::writer::{Head, Writer};
use crate::catalog::Command;
use crate::catalog::track::TrackId;
use crate::segment::additions::Additions;
use crate::segment::file::SegmentFile;
use crate::segment::frame::Kind;
use crate::segment::record::Entry;
use crate::stream::dead_letters;

impl Writer {
    /// Moves what has gathered to `in_flight`, writes it, and tells those who wait.
    pub(super) fn commit(&mut self, log: &Log, in_flight: &mut Group, with_marks: bool) {
        // Publishers hold this lock while they publish, so each mark goes with its events.
        let mut sequences = log.sequences.lock();
        *in_flight = {
            let group = &mut log.writer.inbox.lock().to_do;
            std::mem::replace(group, Group { has_changes: group.has_changes, ..Group::default() })
        };
        let given_up = std::mem::take(&mut in_flight.given_up);
        let group = &*in_flight;
        let has_room = group.bytes == 0 || log.catalog.lock().disk_bytes() + group.bytes as u64 <= log.limit;
        let with_events = has_room && group.bytes > 0;
        let mut commands = if with_events || has_room && with_marks { sequences.take_commands() } else { Vec::new() };
        drop(sequences);
        let marks = commands.len();
        for (track, numbers) in given_up {
            commands.push(Command::Settle { track, numbers: numbers.clone() });
            // A start replays the commands before it knows who follows which stream.
            if let Some(stream) = log.catalog.lock().followers.work_queue_of(track) {
                commands.push(Command::Settle { track: TrackId::of_stream(stream), numbers });
            }
        }

        let written = self.write(log, group, with_events, &commands).map_err(|error| self.fail(log, &error));
        if written.is_err() {
            // What was given up must go even without its dead letters, or a full disk could never be emptied.
            commands.drain(..marks);
            dead_letters::report_unkept(group.dead_letters.iter().map(|batch| batch.len()).sum());
        }
        if !commands.is_empty() {
            let mut catalog = log.catalog.lock();
            for command in commands {
                catalog.apply(command);
            }
        }
        self.sequencers.finish_commit(log, written.is_ok(), &group.redefined);

        let stored = written.and(if has_room { Ok(()) } else { Err(StorageError::Limit) });
        self.is_short_of_room |=
            group.has_refusals || matches!(stored, Err(StorageError::Limit | StorageError::DiskFull));
        if let Err(error) = stored {
            for append in &group.appends {
                append.fail(error);
            }
        }
        if let Some(commit) = &group.events_stored {
            commit.end(stored);
        }
        dead_letters::finish_retries(log, &group.retries);
        if let Some(commit) = &group.changes_stored {
            // The state file has room set aside, so on a full disk it can take what the log cannot.
            commit.end(written.or_else(|_| self.checkpoint(log).map_err(|error| self.fail(log, &error))));
        }
        if let Some(head) = self.head.as_mut().filter(|_| with_events)
            && let Err(error) = head.encoder.file.end_commit()
        {
            self.fail(log, &error);
        }
    }

    /// Writes and syncs the catalog's changes, `commands` and the events.
    fn write(&mut self, log: &Log, group: &Group, with_events: bool, commands: &[Command]) -> io::Result<()> {
        let has_more_than_changes = with_events || !commands.is_empty();
        if !has_more_than_changes && !self.is_behind && !log.catalog.lock().has_unwritten() {
            return Ok(());
        }
        self.make_room_in_head(log)?;
        let Some(Head { encoder, additions }) = &mut self.head else { return Err(io::ErrorKind::NotFound.into()) };
        let changes = log.catalog.lock().take_commands();
        if !has_more_than_changes && changes.is_empty() {
            return Ok(());
        }
        let mut command_bytes = 0;
        for commands in [&changes[..], commands].into_iter().filter(|commands| !commands.is_empty()) {
            command_bytes += u64::from(encoder.file.write_record(Kind::Commands, commands)?.length);
        }
        EventWriter::new(log, encoder, &mut self.sequencers).write_group(group, with_events)?;
        let entries = encoder.commit()?;
        make_readable(log, &encoder.file, additions, &entries, command_bytes);
        Ok(())
    }
}

/// Adds a synced commit's records to the index and the catalog, and tells their consumers.
fn make_readable(log: &Log, file: &SegmentFile, additions: &mut Additions, entries: &[Entry], command_bytes: u64) {
    if let Some((_, index)) = &mut *log.indexes.head.write() {
        for entry in entries {
            index.add(entry);
            additions.add(entry);
        }
    }
    let mut catalog = log.catalog.lock();
    let (expiry_before, grown) = (catalog.next_expiry, additions.apply(&mut catalog));
    let followers = catalog.add_to_followers(entries.iter().filter_map(|entry| additions.arrival(entry)));
    let segment = catalog.segments.entry(file.number).or_default();
    (segment.length, segment.held) = (file.length, segment.held + command_bytes);
    let expires_sooner = catalog.next_expiry != expiry_before;
    drop(catalog);
    let find = |consumer| log.consumers.read().get(consumer).cloned();
    for (track, end) in grown {
        if let Some(named) = find(track.owner) {
            named.subscriber().stored(end, Load::default());
        }
    }
    for (consumer, end, found) in followers {
        if let Some((named, follower)) = find(consumer).and_then(|named| Some((named.clone(), named.follower()?))) {
            follower.announce(named.subscriber(), end, found);
        }
    }
    if expires_sooner {
        let _ = log.read(None);
    }
}
