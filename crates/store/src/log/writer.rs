//! The thread that writes: whatever arrives during one sync shares the next.

use std::io;
use std::time::{Duration, Instant};

use bellwire_core::StorageError;

use super::Log;
use super::group::Group;
use crate::segment::additions::Additions;
use crate::segment::encoder::Encoder;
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
    pub(super) sequencers: Sequencers,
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
