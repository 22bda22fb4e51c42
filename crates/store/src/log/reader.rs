//! The thread that reads events back for consumers and for streams' readers.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Log;
use super::expiry::Sweep;
use super::fetch::fetch;
use super::indexes::OpenSegment;
use crate::stream::reader::Request;

/// A read that failed, and may not next time, is tried again after this long.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Reading that only makes dead letters pauses for [`PACING_DELAY`] while this much of them waits to be written.
const DEAD_LETTER_BYTES_MAX: usize = 4 << 20;
const PACING_DELAY: Duration = Duration::from_millis(5);

pub(crate) enum Job {
    Fetch { consumer: u64, from: u64, bytes: usize },
    Page(Arc<Request>),
}

#[derive(Default)]
pub(crate) struct Reader {
    /// Jobs that wait for `resume_at`, as the sweep does.
    postponed: Vec<Job>,
    resume_at: Option<Instant>,
    sweep: Sweep,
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
            match reader.resume_at.or_else(|| reader.sweep.due(log).map(|time| log.instant_of(time))) {
                Some(deadline) => _ = log.reader.has_work.wait_until(&mut work, deadline),
                None => log.reader.has_work.wait(&mut work),
            }
        }
        drop(work);
        reader.turn(log);
    }
}

impl Reader {
    /// Does the jobs that have gathered, and some of the sweep if that is due. Returns whether there was anything to do.
    pub(crate) fn turn(&mut self, log: &Log) -> bool {
        let mut jobs = std::mem::take(&mut log.reader.inbox.lock().to_do);
        if self.resume_at.take_if(|at| *at <= log.monotonic()).is_some() {
            jobs.append(&mut self.postponed);
        }
        let is_congested = || log.writer.inbox.lock().to_do.dead_letter_bytes > DEAD_LETTER_BYTES_MAX;
        // Those who want the same events often want them at the same time, and then share the reading.
        let (mut open, had_jobs) = (OpenSegment::default(), !jobs.is_empty());
        for job in jobs {
            let is_drain = matches!(job, Job::Fetch { consumer, .. } if log.consumers.read().is_closed(consumer));
            if is_drain && is_congested() {
                self.postpone(log, Some(job), None);
            } else if let Err(error) = perform(log, &mut open, &job) {
                self.postpone(log, Some(job), Some(error));
            }
        }
        let sweeps = self.resume_at.is_none() && self.sweep.due(log).is_some_and(|time| time <= log.time());
        if sweeps && is_congested() {
            self.postpone(log, None, None);
        } else if sweeps && let Err(error) = self.sweep.step(log, &mut open) {
            self.postpone(log, None, Some(error));
        }
        had_jobs || sweeps
    }

    fn postpone(&mut self, log: &Log, job: Option<Job>, error: Option<io::Error>) {
        self.postponed.extend(job);
        if self.resume_at.is_none() {
            self.resume_at = Some(log.monotonic() + if error.is_some() { RETRY_DELAY } else { PACING_DELAY });
            if let Some(error) = error {
                log::error!("cannot read from the data directory {}: {error}", log.disk().path().display());
            }
        }
    }
}

fn perform(log: &Log, open: &mut OpenSegment, job: &Job) -> io::Result<()> {
    match *job {
        Job::Fetch { consumer, from, bytes } => {
            let fetched = fetch(log, open, consumer, from, bytes)?;
            let subscriber = log.consumers.read().subscriber(consumer);
            if let Some(subscriber) = subscriber {
                subscriber.fetched(from, fetched);
            }
            Ok(())
        }
        Job::Page(ref request) => request.answer(open),
    }
}
