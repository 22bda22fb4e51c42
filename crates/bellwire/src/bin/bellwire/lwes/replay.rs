//! Sending recorded datagrams again, at some pace.

use std::io;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use bellwire::lwes::journal::Record;
use bellwire::lwes::{Address, Emitter};

/// Sends what is queued first, if there is any wait.
pub fn wait_until(due: Instant, emitter: &mut Emitter) -> io::Result<()> {
    if due > Instant::now() {
        emitter.flush()?;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
    }
    Ok(())
}

pub struct Replayer {
    pub emitter: Emitter,
    pub count: u64,
    rate: Option<NonZeroU32>,
    keeps_timing: bool,
    start: Instant,
    /// When the first record of this journal was sent, and its receipt time.
    first: Option<(Instant, i64)>,
}

impl Replayer {
    pub fn new(address: &Address, rate: Option<NonZeroU32>, keeps_timing: bool) -> io::Result<Self> {
        Ok(Self {
            emitter: Emitter::connect(address)?,
            count: 0,
            rate,
            keeps_timing,
            start: Instant::now(),
            first: None,
        })
    }

    /// Sends what is queued. The time until the next record is not waited out.
    pub fn end_journal(&mut self) -> io::Result<()> {
        self.first = None;
        self.emitter.flush()
    }

    pub fn send(&mut self, record: &Record<'_>) -> io::Result<()> {
        if let Some(rate) = self.rate {
            wait_until(self.start + Duration::from_secs(self.count) / rate.get(), &mut self.emitter)?;
        }
        if self.keeps_timing {
            let (sent, time) = *self.first.get_or_insert_with(|| (Instant::now(), record.receipt.time));
            let since = Duration::from_millis(record.receipt.time.saturating_sub(time).try_into().unwrap_or(0));
            wait_until(sent.checked_add(since).unwrap_or(sent), &mut self.emitter)?;
        }
        self.count += 1;
        self.emitter.queue(record.payload)
    }
}
