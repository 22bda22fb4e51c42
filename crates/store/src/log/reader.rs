//! The thread that reads events back for consumers and for streams' readers.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bellwire_core::Fetched;

use super::Log;
use super::expiry::Sweep;
use super::fetch::fetch;
use super::indexes::OpenSegments;
use crate::catalog::track::lane_of;
use crate::stream::reader::Request;

/// A read that failed, and may not next time, is tried again after this long.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Reading that only makes dead letters pauses for [`PACING_DELAY`] while this much of them waits to be written.
const DEAD_LETTER_BYTES_MAX: usize = 4 << 20;
const PACING_DELAY: Duration = Duration::from_millis(5);

/// Segments stay open between reads for this long, and no longer, since one that has been removed takes space until then.
const OPEN_TIME: Duration = Duration::from_millis(50);

pub(crate) enum Job {
    Fetch {
        consumer: u64,
        from: u64,
        bytes: usize,
    },
    /// Count the events that are waiting for a stream's follower.
    Count {
        consumer: u64,
    },
    /// Count what a stream has removed as dropped by its followers.
    DropRemoved {
        stream: u64,
    },
    Page(Arc<Request>),
}

#[derive(Default)]
pub(crate) struct Reader {
    /// Each with when to try it again.
    postponed: Vec<(Instant, Job)>,
    sweep: Sweep,
    sweep_after: Option<Instant>,
    last_complaint: Option<Instant>,
    open: OpenSegments,
    /// When those are to be closed.
    close_at: Option<Instant>,
}

pub(super) fn run(log: &Log) {
    if log.hub.catch_panic("the store's reader", || read_until_stopped(log)).is_none() {
        log.reader.close();
    }
}

fn read_until_stopped(log: &Log) {
    let mut reader = Reader::default();
    loop {
        let mut work = log.reader.inbox.lock();
        if work.stopping {
            return;
        }
        if work.to_do.is_empty() {
            match reader.postponed.iter().map(|&(at, _)| at).chain(reader.sweep_due(log)).chain(reader.close_at).min() {
                Some(deadline) => _ = log.reader.has_work.wait_until(&mut work, deadline),
                None => log.reader.has_work.wait(&mut work),
            }
        }
        drop(work);
        reader.turn(log);
    }
}

impl Reader {
    fn sweep_due(&self, log: &Log) -> Option<Instant> {
        self.sweep
            .due(log)
            .map(|time| log.instant_of(time))
            .map(|due| self.sweep_after.map_or(due, |after| after.max(due)))
    }

    /// Does the jobs that have gathered, and some of the sweep if that is due. Returns whether there was anything to do.
    pub(crate) fn turn(&mut self, log: &Log) -> bool {
        let now = log.monotonic();
        let mut jobs: Vec<_> = self.postponed.extract_if(.., |(at, _)| *at <= now).map(|(_, job)| job).collect();
        jobs.append(&mut log.reader.inbox.lock().to_do);
        if self.close_at.take_if(|at| *at <= now).is_some() {
            self.open = OpenSegments::default();
        }
        let had_jobs = !jobs.is_empty();
        for job in jobs {
            if let Some(delay) = perform(log, &mut self.open, &job).unwrap_or_else(|error| self.complain(log, &error)) {
                self.postponed.push((now + delay, job));
            }
        }
        let sweeps = self.sweep_due(log).is_some_and(|due| due <= log.monotonic());
        if sweeps {
            let swept = if is_congested(log) {
                Ok(Some(PACING_DELAY))
            } else {
                self.sweep.step(log, &mut self.open).map(|()| None)
            };
            self.sweep_after = swept.unwrap_or_else(|error| self.complain(log, &error)).map(|delay| now + delay);
        }
        if !self.open.is_empty() {
            self.close_at.get_or_insert(now + OPEN_TIME);
        }
        had_jobs || sweeps
    }

    /// Returns how long to wait.
    fn complain(&mut self, log: &Log, error: &io::Error) -> Option<Duration> {
        let now = log.monotonic();
        if self.last_complaint.is_none_or(|last| now - last >= RETRY_DELAY) {
            self.last_complaint = Some(now);
            log::error!("cannot read from the data directory {}: {error}", log.disk().path().display());
        }
        Some(RETRY_DELAY)
    }
}

fn is_congested(log: &Log) -> bool {
    log.writer.inbox.lock().to_do.dead_letter_bytes > DEAD_LETTER_BYTES_MAX
}

/// Returns how long the job must wait, if it cannot be done now.
fn perform(log: &Log, open: &mut OpenSegments, job: &Job) -> io::Result<Option<Duration>> {
    let find = |consumer| log.consumers.read().get(consumer).cloned();
    match *job {
        Job::Fetch { consumer, from, bytes } => {
            let Some(named) = find(consumer) else { return Ok(None) };
            let is_closed = log.consumers.read().is_closed(consumer);
            let fetched = match named.follower().filter(|_| lane_of(from) == 0) {
                // Its events stay in the stream, so they need no dead letters.
                Some(_) if is_closed => Fetched { next: u64::MAX, ..Fetched::default() },
                Some(follower) if !named.subscriber().may_subscribe(&follower.pattern) => return Ok(Some(RETRY_DELAY)),
                Some(follower) => {
                    follower.count(named.subscriber(), open)?;
                    follower.fetch(open, from, bytes)?
                }
                None if is_closed && is_congested(log) => return Ok(Some(PACING_DELAY)),
                None => fetch(log, open, consumer, from, bytes)?,
            };
            named.subscriber().fetched(from, fetched);
        }
        Job::Count { consumer } => {
            if let Some((named, follower)) = find(consumer).and_then(|named| Some((named.clone(), named.follower()?))) {
                follower.count(named.subscriber(), open)?;
            }
        }
        Job::DropRemoved { stream } => {
            let followers: Vec<_> = log.catalog.lock().followers.of(stream).collect();
            for named in followers.into_iter().filter_map(find) {
                if let Some(follower) = named.follower() {
                    follower.drop_removed(named.subscriber());
                }
            }
        }
        Job::Page(ref request) => request.answer(open)?,
    }
    Ok(None)
}
