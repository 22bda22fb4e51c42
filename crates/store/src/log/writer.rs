//! The thread that writes: whatever arrives during one sync shares the next.

use std::io;
use std::time::{Duration, Instant};

use bellwire_core::{Append, Batch, Load, StorageError};

use super::Log;
use super::group::Group;
use crate::catalog::Command;
use crate::catalog::track::TrackId;
use crate::segment::additions::Additions;
use crate::segment::encoder::Encoder;
use crate::segment::frame::Kind;
use crate::segment::record::{Audience, Heading, InStream, Member, Queued};
use crate::stream::dead_letters;
use crate::stream::sequencer::Sequencers;

/// Changes that nobody waits for, such as acknowledgements, are written within this time.
const CHANGES_DELAY: Duration = Duration::from_millis(100);
/// How soon space is given back, and a failed disk tried again.
const TIDY_DELAY: Duration = Duration::from_millis(500);
/// A publisher that waits for each commit is back within this time, and waking up for it would
/// take half as long again as the sync. So while such work keeps coming, the writer polls for it.
const POLL_WINDOW: Duration = Duration::from_micros(150);
const PROMPT_COMMITS_TO_POLL: u32 = 4;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Writer {
    /// A segment is never written to again after a restart or a failure, since what lies beyond
    /// its last good record is unknown.
    pub(super) head: Option<Head>,
    /// Whether the log may lack some of the catalog's changes.
    pub(super) is_behind: bool,
    /// The length of the state file, and how much of the log a start would replay on it, apart from the head.
    pub(super) state_bytes: u64,
    pub(super) replay_bytes: u64,
    /// Whether events have been refused for want of room since the last tidying.
    pub(super) is_short_of_room: bool,
    sequencers: Sequencers,
    write_at: Option<Instant>,
    tidy_at: Option<Instant>,
    last_complaint: Option<Instant>,
}

/// The segment that is being written.
pub(super) struct Head {
    pub(super) encoder: Encoder,
    pub(super) additions: Additions,
}

pub(super) fn run(log: &Log) {
    // It is kept out here so that after a panic, those who wait for it can be told.
    let mut in_flight = Group::default();
    if log.hub.catch_panic("the store's writer", || write_until_stopped(log, &mut in_flight)).is_none() {
        let unwritten = log.writer.close();
        in_flight.abandon();
        unwritten.abandon();
    }
}

fn write_until_stopped(log: &Log, in_flight: &mut Group) {
    let (mut writer, mut prompt_commits) = (Writer::default(), 0_u32);
    loop {
        let idle_since = Instant::now();
        while prompt_commits >= PROMPT_COMMITS_TO_POLL
            && !log.writer.inbox.lock().to_do.is_urgent()
            && idle_since.elapsed() < POLL_WINDOW
        {
            std::thread::yield_now();
        }
        let stopping = writer.wait(log);
        prompt_commits = if idle_since.elapsed() < POLL_WINDOW { prompt_commits.saturating_add(1) } else { 0 };
        writer.turn(log, in_flight, stopping);
        if stopping {
            return;
        }
    }
}

impl Writer {
    /// Waits for something to commit, or for a deadline. Returns whether the store is stopping.
    fn wait(&mut self, log: &Log) -> bool {
        let mut work = log.writer.inbox.lock();
        while !self.has_work(log, &mut work.to_do) && !work.stopping {
            match self.deadline() {
                Some(deadline) => _ = log.writer.has_work.wait_until(&mut work, deadline),
                None => log.writer.has_work.wait(&mut work),
            }
        }
        work.stopping
    }

    fn has_work(&mut self, log: &Log, group: &mut Group) -> bool {
        if std::mem::take(&mut group.has_changes) {
            self.write_at.get_or_insert_with(|| log.monotonic() + CHANGES_DELAY);
        }
        group.is_urgent() || self.deadline().is_some_and(|deadline| deadline <= log.monotonic())
    }

    fn deadline(&self) -> Option<Instant> {
        [self.write_at, self.tidy_at, self.sequencers.trim_at].into_iter().flatten().min()
    }

    /// For a store with no threads: takes a turn if there is anything to do, and returns whether there was.
    pub(crate) fn step(&mut self, log: &Log, stopping: bool) -> bool {
        let has_work = self.has_work(log, &mut log.writer.inbox.lock().to_do);
        if has_work || stopping && (self.head.is_some() || log.catalog.lock().has_unwritten()) {
            self.turn(log, &mut Group::default(), stopping);
        }
        has_work
    }

    fn turn(&mut self, log: &Log, in_flight: &mut Group, stopping: bool) {
        let now = log.monotonic();
        let with_marks = self.write_at.take_if(|at| *at <= now).is_some() || stopping;
        let head_before = self.head_number();
        self.commit(log, in_flight, with_marks);
        let written = std::mem::take(in_flight).bytes;
        let is_urgent = (self.head_number() != head_before || self.is_short_of_room) && log.catalog.lock().has_freed;
        if (self.tidy_at.take_if(|at| *at <= now).is_some() || is_urgent || stopping)
            && let Err(error) = self.tidy(log, stopping)
        {
            self.fail(log, &error);
        }
        log.measure_space(written);
        if self.tidy_at.is_none() && (self.is_behind || log.catalog.lock().has_freed) {
            self.tidy_at = Some(now + TIDY_DELAY);
        }
    }

    pub(super) fn head_number(&self) -> Option<u64> {
        self.head.as_ref().map(|head| head.encoder.file.number)
    }

    /// Moves what has gathered to `in_flight`, writes it, and tells those who wait.
    fn commit(&mut self, log: &Log, in_flight: &mut Group, with_marks: bool) {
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

    /// Writes and syncs one commit, and adds its events to the index and the catalog.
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
        let mut events = EventWriter::new(log, encoder, &mut self.sequencers);
        if with_events {
            for append in &group.appends {
                events.write_append(append)?;
            }
            for (stream, batch) in &group.archived {
                events.write_numbered(*stream, batch)?;
            }
        }
        for batch in &group.dead_letters {
            events.write_dead_letters(batch)?;
        }
        let entries = encoder.commit()?;

        if let Some((_, index)) = &mut *log.indexes.head.write() {
            for entry in &entries {
                index.add(entry);
                additions.add(entry);
            }
        }
        let mut catalog = log.catalog.lock();
        let (expiry_before, grown) = (catalog.next_expiry, additions.apply(&mut catalog));
        let followers = catalog.add_to_followers(entries.iter().filter_map(|entry| additions.arrival(entry)));
        let segment = catalog.segments.entry(encoder.file.number).or_default();
        (segment.length, segment.held) = (encoder.file.length, segment.held + command_bytes);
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
        Ok(())
    }

    pub(super) fn fail(&mut self, log: &Log, error: &io::Error) -> StorageError {
        (self.head, self.is_behind) = (None, true);
        let now = log.monotonic();
        if self.last_complaint.is_none_or(|last| now - last >= COMPLAINT_INTERVAL) {
            self.last_complaint = Some(now);
            log::error!("cannot write to the data directory {}: {error}", log.disk().path().display());
        }
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => StorageError::DiskFull,
            _ => StorageError::Failed,
        }
    }
}

/// Gives the events of one commit their numbers, and writes them.
struct EventWriter<'a> {
    log: &'a Log,
    encoder: &'a mut Encoder,
    sequencers: &'a mut Sequencers,
    time: u64,
    /// The next number of each lane that this commit has used.
    lane_ends: [Option<u64>; 10],
    audience: Audience,
}

impl<'a> EventWriter<'a> {
    fn new(log: &'a Log, encoder: &'a mut Encoder, sequencers: &'a mut Sequencers) -> Self {
        let audience = Audience { lane: 0, members: Vec::new() };
        Self { log, encoder, sequencers, time: log.time(), lane_ends: [None; 10], audience }
    }

    fn write_append(&mut self, append: &Append) -> io::Result<()> {
        let mut receipts = Vec::new();
        for stretch in append.stretches() {
            let consumers = stretch.recipients.iter().filter(|recipient| !recipient.is_stream);
            self.audience.lane = stretch.lane;
            self.audience.members.clear();
            self.audience.members.extend(consumers.map(|it| Member { consumer: it.queue, tag: it.tag }));
            let mut queued = self.first_queued()?;
            let streams = || stretch.recipients.iter().filter(|recipient| recipient.is_stream);
            // While a reload moves a subject, two streams may match it. The newer gets it.
            let id = streams().map(|stream| stream.queue).max();
            let copies = streams().filter(|stream| Some(stream.queue) == id).count();
            for other in streams().filter(|stream| Some(stream.queue) != id) {
                if let Some(sequencer) = self.sequencers.of(self.log, other.queue) {
                    sequencer.pass_over(stretch.events().map(|(_, bytes)| Load { events: 1, bytes }).sum());
                }
            }
            let mut sequencer = id.and_then(|id| self.sequencers.of(self.log, id));
            for (index, (event, weight)) in stretch.range().zip(stretch.events()) {
                let stream = match &mut sequencer {
                    Some(sequencer) => sequencer.accept(index, &event, copies, &mut receipts)?,
                    None => None,
                };
                if stream.is_some() || queued.is_some() {
                    self.encoder.push(Heading { time: self.time, stream, queued }, &event, weight)?;
                }
                if let Some(queued) = &mut queued {
                    queued.number += u64::from(queued.copies);
                }
            }
            if let Some(queued) = queued {
                self.lane_ends[usize::from(self.audience.lane)] = Some(queued.number);
            }
        }
        if !receipts.is_empty() {
            append.set_receipts(receipts);
        }
        Ok(())
    }

    /// For the next event of `audience`, unless that is empty.
    fn first_queued(&mut self) -> io::Result<Option<Queued>> {
        if self.audience.members.is_empty() {
            return Ok(None);
        }
        // A follower's first lane has its stream's numbers, so a dead letter that is sent to it again goes in the next.
        if let [Member { consumer, .. }] = self.audience.members[..]
            && self.audience.lane == 0
            && self.log.catalog.lock().followers.stream_of(TrackId::of_follower(consumer)).is_some()
        {
            self.audience.lane = 1;
        }
        let lane = self.audience.lane;
        let number = self.lane_ends[usize::from(lane)].unwrap_or_else(|| self.log.catalog.lock().lane_end(lane));
        self.encoder.queued(&self.audience, number).map(Some)
    }

    fn write_numbered(&mut self, first: InStream, batch: &Batch) -> io::Result<()> {
        let heading = Heading { time: self.time, stream: Some(first), queued: None };
        (0..)
            .zip(batch.iter())
            .try_for_each(|(index, event)| self.encoder.push(heading.after(index), &event, event.weight()))
    }

    fn write_dead_letters(&mut self, batch: &Batch) -> io::Result<()> {
        let stream = dead_letters::find(self.log);
        let sequencer = stream.and_then(|stream| self.sequencers.of(self.log, stream.id()));
        match sequencer.map(|sequencer| sequencer.take_numbers(batch.len())) {
            Some(first) => self.write_numbered(first, batch),
            None => Ok(()),
        }
    }
}
