//! The thread that writes: whatever arrives during one sync shares the next.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bellwire_core::{Append, Load, Storage, StorageError};
use foldhash::HashMap;

use crate::segments::encoder::{Encoder, Head};
use crate::segments::recovery::{segment_name, segment_number};
use crate::shared::{Group, Shared};
use crate::state::catalog::{Catalog, Change};
use crate::state::state_file;

/// Changes that nobody waits for, such as acknowledgements, are written within this time.
const CHANGES_DELAY: Duration = Duration::from_millis(100);
/// How soon space is given back, and a failed disk tried again.
const TIDY_DELAY: Duration = Duration::from_millis(500);
/// A publisher that waits for each commit is back within this time, and waking up for it would
/// take half as long again as the sync. So while such work keeps coming, the writer polls for it.
const POLL_WINDOW: Duration = Duration::from_micros(150);
const PROMPT_COMMITS_TO_POLL: u32 = 4;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);
const SEGMENT_BYTES: std::ops::RangeInclusive<u64> = 64 << 10..=32 << 20;

pub(crate) struct Writer<'a> {
    pub(crate) shared: &'a Shared,
    /// A segment is never written to again after a restart or a failure, since what lies beyond
    /// its last good record is unknown.
    pub(crate) head: Option<Head>,
    /// Whether the log may lack some of the catalog's changes.
    pub(crate) behind: bool,
    /// Whether the state file has the head as empty. Until it has more, an emptied head would look whole.
    head_is_new: bool,
    /// A segment that was made for a state file that could not be written, and so is still empty.
    unused: Option<u64>,
    /// Whether events have been refused for want of room since the last tidying.
    pub(crate) short_of_room: bool,
    /// Segments that were found too full to be worth emptying, with the bytes that queues had in them.
    pub(crate) dense: HashMap<u64, u64>,
    last_complaint: Option<Instant>,
}

pub(crate) fn run(shared: &Shared) {
    // It is kept out here so that after a panic, those who wait for it can be told.
    let mut in_flight = Group::default();
    if shared.hub.catch_panic("the store's writer", || write_until_stopped(shared, &mut in_flight)).is_none() {
        let unwritten = shared.writer.close();
        in_flight.abandon();
        unwritten.abandon();
    }
}

fn write_until_stopped(shared: &Shared, in_flight: &mut Group) {
    let mut writer = Writer {
        shared,
        head: None,
        behind: false,
        head_is_new: false,
        unused: None,
        short_of_room: false,
        dense: HashMap::default(),
        last_complaint: None,
    };
    let (mut write_at, mut tidy_at, mut prompt_commits) = (None, None, 0_u32);
    loop {
        let idle_since = Instant::now();
        while prompt_commits >= PROMPT_COMMITS_TO_POLL
            && !shared.writer.inbox.lock().to_do.is_awaited()
            && idle_since.elapsed() < POLL_WINDOW
        {
            std::thread::yield_now();
        }
        let stopping = writer.wait(&mut write_at, tidy_at);
        let now = Instant::now();
        prompt_commits = if now - idle_since < POLL_WINDOW { prompt_commits.saturating_add(1) } else { 0 };
        let with_changes = write_at.take_if(|at| *at <= now).is_some() || stopping;
        let rolled = writer.commit(in_flight, with_changes);
        let written = std::mem::take(in_flight).bytes;
        let urgent = (rolled || writer.short_of_room) && shared.catalog.lock().freed > 0;
        if tidy_at.take_if(|at| *at <= now).is_some() || urgent || stopping {
            let tidied = writer.tidy(stopping);
            let _ = tidied.map_err(|error| writer.fail(&error));
        }
        if stopping {
            return;
        }
        shared.measure_space(written);
        if tidy_at.is_none() && (writer.is_state_stale() || shared.catalog.lock().freed > 0) {
            tidy_at = Some(now + TIDY_DELAY);
        }
    }
}

impl Writer<'_> {
    /// Space is given back a segment at a time, so a segment must be well under what a long backlog leaves free.
    pub(crate) fn segment_bytes(&self) -> u64 {
        (self.shared.space.lock().room / 16).clamp(*SEGMENT_BYTES.start(), *SEGMENT_BYTES.end())
    }

    /// Whether the state file should be written again, even if no segment can go.
    pub(crate) fn is_state_stale(&self) -> bool {
        self.behind || self.head_is_new && self.head.as_ref().is_some_and(|head| head.length > 0)
    }

    /// Waits for something to commit, or for a deadline. Returns whether the store is stopping.
    fn wait(&self, write_at: &mut Option<Instant>, tidy_at: Option<Instant>) -> bool {
        let worker = &self.shared.writer;
        let mut work = worker.inbox.lock();
        loop {
            if std::mem::take(&mut work.to_do.has_changes) {
                write_at.get_or_insert_with(|| Instant::now() + CHANGES_DELAY);
            }
            if work.stopping || work.to_do.is_awaited() {
                return work.stopping;
            }
            match write_at.iter().copied().chain(tidy_at).min() {
                Some(deadline) if worker.has_work.wait_until(&mut work, deadline).timed_out() => return false,
                Some(_) => {}
                None => worker.has_work.wait(&mut work),
            }
        }
    }

    /// Moves what has gathered to `in_flight`, writes it, and tells those who wait. Returns whether that began a new segment.
    fn commit(&mut self, in_flight: &mut Group, with_changes: bool) -> bool {
        let shared = self.shared;
        // Publishers hold this lock while they publish, so each mark goes with its events.
        let mut sequences = shared.sequences.lock();
        *in_flight = {
            let group = &mut shared.writer.inbox.lock().to_do;
            std::mem::replace(group, Group { has_changes: group.has_changes, ..Group::default() })
        };
        self.short_of_room |= in_flight.has_refusals;
        let Group { ref appends, bytes, ref events_stored, ref changes_stored, .. } = *in_flight;
        let has_room = bytes == 0 || shared.catalog.lock().disk_bytes() + bytes as u64 <= shared.options.disk_limit;
        let marks = if has_room && (bytes > 0 || with_changes) { sequences.take_changes() } else { Vec::new() };
        drop(sequences);
        let events = if has_room { &appends[..] } else { &[] };
        let head_before = self.head.as_ref().map(|head| head.number);
        let written = self.write(events, marks).map_err(|error| self.fail(&error));
        let stored = written.and(if has_room { Ok(()) } else { Err(StorageError::Limit) });
        if let Err(error) = stored {
            for append in appends {
                append.fail(error);
            }
            self.short_of_room |= matches!(error, StorageError::Limit | StorageError::DiskFull);
        }
        if let Some(commit) = events_stored {
            commit.end(stored);
        }
        if let Some(commit) = changes_stored {
            // The state file has room set aside, so on a full disk it can take what the log cannot.
            commit.end(written.or_else(|_| self.checkpoint(true).map_err(|error| self.fail(&error))));
        }
        if let Some(head) = self.head.as_mut().filter(|_| !events.is_empty())
            && let Err(error) = head.end_commit()
        {
            self.fail(&error);
        }
        self.head.as_ref().map(|head| head.number) != head_before
    }

    fn write(&mut self, events: &[Arc<Append>], marks: Vec<Change>) -> io::Result<()> {
        let shared = self.shared;
        if events.is_empty() && marks.is_empty() && !self.behind && !shared.catalog.lock().has_unwritten() {
            return Ok(());
        }
        let head = self.head_with_room()?;
        let changes = shared.catalog.lock().take_changes();
        if events.is_empty() && marks.is_empty() && changes.is_empty() {
            return Ok(());
        }
        head.write_changes(&changes)?;
        head.write_changes(&marks)?;
        let mut encoder = Encoder::new(head);
        encoder.write_new(events.iter().map(|append| &**append), shared.now(), &shared.catalog)?;
        let Encoder { tips, additions, .. } = encoder;
        head.end_commit()?;
        head.sync()?;
        let mut catalog = shared.catalog.lock();
        catalog.segments.insert(head.number, head.length);
        for addition in additions {
            catalog.add(addition);
        }
        for mark in marks {
            catalog.replay(mark);
        }
        drop(catalog);
        for ((queue, _), tip) in tips {
            if let Some(subscriber) = shared.subscriber(queue) {
                subscriber.stored(tip.next, Load::default());
            }
        }
        Ok(())
    }

    pub(crate) fn head_with_room(&mut self) -> io::Result<&mut Head> {
        if self.head.as_ref().is_none_or(|head| u64::from(head.length) >= self.segment_bytes()) {
            self.checkpoint(true)?;
        }
        self.head.as_mut().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    /// Writes the state file, which then needs only the segments that have unsettled events, and
    /// removes the others. With `roll`, or with no head, writing goes on in a new segment.
    pub(crate) fn checkpoint(&mut self, roll: bool) -> io::Result<()> {
        let (shared, disk) = (self.shared, self.shared.disk());
        if shared.catalog.lock().head == 0 {
            self.create()?;
        }
        let (number, salt) = {
            let catalog = shared.catalog.lock();
            (catalog.head, catalog.salt)
        };
        if let Some(head) = &mut self.head {
            head.sync()?;
            shared.catalog.lock().segments.insert(head.number, head.length);
        }
        if roll || self.head.is_none() {
            let number = *self.unused.get_or_insert(number + 1);
            let file = disk.open(&segment_name(number), true)?;
            disk.sync()?;
            let ahead = (self.segment_bytes() / 8).min(1 << 20);
            self.head = Some(Head::new(number, file, salt, ahead));
        }
        let (state, kept) = {
            let sequences = shared.sequences.lock();
            let catalog = &mut *shared.catalog.lock();
            catalog.marks.retain(|publisher, _| sequences.knows(publisher));
            drop(sequences);
            catalog.head = self.head.as_ref().map_or(number, |head| head.number);
            catalog.segments.entry(catalog.head).or_default();
            let extents = catalog.lanes().flat_map(|(_, lane)| &lane.extents);
            let kept: foldhash::HashSet<_> = extents.map(|extent| extent.segment).chain([catalog.head]).collect();
            catalog.segments.retain(|number, _| kept.contains(number));
            catalog.take_changes();
            (state_file::encode(catalog)?, catalog.segments.clone())
        };
        state_file::replace(disk, &state)?;
        (self.behind, self.unused) = (false, None);
        self.head_is_new = self.head.as_ref().is_some_and(|head| head.length == 0);
        drop(shared.segments_in_use.write());
        let head = self.head.as_ref().map(|head| head.number);
        for (name, found) in disk.list()? {
            match segment_number(&name).filter(|&number| Some(number) != head).map(|number| kept.get(&number)) {
                Some(None) => disk.remove(&name)?,
                Some(Some(&length)) if found > length.into() => disk.open(&name, true)?.resize(length.into())?,
                _ => {}
            }
        }
        self.dense.retain(|number, _| kept.contains_key(number));
        // What is stored is whole without it.
        let _ = state_file::reserve(disk, state.len());
        Ok(())
    }

    /// Starts a store in a directory that had none when the broker started.
    fn create(&mut self) -> io::Result<()> {
        let disk = self.shared.disk();
        disk.claim()?;
        let salt = self.shared.catalog.lock().salt;
        let empty = state_file::encode(&Catalog::new(salt))?;
        if let Some((_, length)) = disk.list()?.into_iter().find(|(name, _)| name == state_file::NAME) {
            let mut found = vec![0; empty.len()];
            if length != empty.len() as u64
                || disk.open(state_file::NAME, false)?.read(0, &mut found).is_err()
                || found != empty
            {
                return Err(io::Error::other("another broker has used it since this one started; restart this one"));
            }
        }
        state_file::replace(disk, &empty)
    }

    pub(crate) fn fail(&mut self, error: &io::Error) -> StorageError {
        (self.head, self.behind) = (None, true);
        if self.last_complaint.is_none_or(|last| last.elapsed() >= COMPLAINT_INTERVAL) {
            self.last_complaint = Some(Instant::now());
            log::error!("cannot write to the data directory {}: {error}", self.shared.disk().path().display());
        }
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => StorageError::DiskFull,
            _ => StorageError::Failed,
        }
    }
}
