//! The journaller's two threads. One receives, so that it never waits for the disk, and one writes.

use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use bellwire::lwes::journal::{Compression, Journal, Record};
use bellwire::lwes::{Loss, Receipt};
use bellwire_lwes::codec::read_name;
use bellwire_lwes::udp::Receiver;
use bellwire_net::ThrottledLog;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

pub const ROTATE_COMMAND: &[u8] = b"Command::Rotate";

const CHUNK_BYTES: usize = 128 << 10;
/// With `CHUNK_BYTES`, how far the disk may fall behind: 64 MiB.
const CHUNKS_MAX: usize = 512;
/// These two add up to how long a record may wait to reach the file.
const CHUNK_WAIT: Duration = Duration::from_millis(100);
const FLUSH_WAIT: Duration = Duration::from_millis(750);
/// Anyone may send the rotate command. Beyond this many at once, one a second is obeyed.
const COMMAND_BURST: Duration = Duration::from_secs(30);
const DAY_MS: i64 = 86_400_000;

/// Whole records, and whether the journal ends after them.
#[derive(Default)]
struct Chunk {
    bytes: Vec<u8>,
    records: u64,
    rotates: bool,
}

/// Records until a signal stops it, and returns whether all that was received is on disk.
pub fn run(mut receiver: Receiver, shelf: Shelf, site: u16, interval: u32) -> io::Result<bool> {
    const SIGNALS: [i32; 6] = [SIGINT, SIGQUIT, SIGTERM, SIGUSR2, SIGHUP, SIGUSR1];
    let mut signals = Signals::new(SIGNALS)?;
    SIGNALS
        .into_iter()
        .try_for_each(|signal| signal_hook::low_level::pipe::register(signal, receiver.stopper()?).map(drop))?;
    let (sender, chunks) = mpsc::sync_channel(CHUNKS_MAX);
    let writing = std::thread::Builder::new().spawn(move || shelf.write_all(&chunks))?;
    let mut intake = Intake {
        sender,
        site,
        chunk: Chunk::default(),
        due: None,
        commands_paid: Instant::now(),
        throttled_log: ThrottledLog::default(),
    };
    log::info!("recording what is sent to {}", receiver.local_address());
    let mut rotation = next_rotation(Receipt::now(), interval);
    let end = 'receiving: loop {
        let until_rotation = rotation.map(|time| Duration::from_millis((time - Receipt::now()).max(0) as u64));
        let timeout =
            intake.due.map(|due| due.saturating_duration_since(Instant::now())).into_iter().chain(until_rotation).min();
        match receiver.receive(timeout, |received| intake.take(received)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                if let Err(error) = receiver.drain(|received| intake.take(received)) {
                    break Err(error);
                }
                for signal in signals.pending() {
                    match signal {
                        SIGHUP => intake.hand_over(true),
                        SIGUSR1 => crate::logging::reopen(),
                        _ => break 'receiving Ok(()),
                    }
                }
            }
            Err(error) => break Err(error),
            Ok(_) if rotation.is_some_and(|time| time <= Receipt::now()) => {
                intake.hand_over(true);
                rotation = next_rotation(Receipt::now(), interval);
            }
            Ok(_) if intake.due.is_some_and(|due| due <= Instant::now()) => intake.hand_over(false),
            Ok(_) => {}
        }
    };
    intake.hand_over(false);
    drop(intake);
    end.and(Ok(writing.join().unwrap_or(false)))
}

/// The next multiple of `interval` seconds into the UTC day, in Unix milliseconds.
fn next_rotation(now: i64, interval: u32) -> Option<i64> {
    let interval = i64::from(interval) * 1000;
    (now % DAY_MS).checked_rem(interval).map(|into| now - into + interval)
}

struct Intake {
    sender: mpsc::SyncSender<Chunk>,
    site: u16,
    chunk: Chunk,
    due: Option<Instant>,
    /// Each rotate command that is obeyed moves this on by a second.
    commands_paid: Instant,
    throttled_log: ThrottledLog,
}

impl Intake {
    #[inline]
    fn take(&mut self, received: Result<(&[u8], Receipt), Loss>) {
        let (payload, receipt) = match received {
            Ok(datagram) => datagram,
            Err(loss) => return self.throttled_log.warn(format_args!("{loss}")),
        };
        if self.due.is_none() {
            self.due = Some(Instant::now() + CHUNK_WAIT);
            self.chunk.bytes.reserve(CHUNK_BYTES + (64 << 10));
        }
        Record { receipt, site: self.site, payload }.write(&mut self.chunk.bytes);
        self.chunk.records += 1;
        let rotates = read_name(&mut { payload }) == Some(ROTATE_COMMAND) && self.may_rotate();
        if rotates || self.chunk.bytes.len() >= CHUNK_BYTES {
            self.hand_over(rotates);
        }
    }

    fn may_rotate(&mut self) -> bool {
        let now = Instant::now();
        let may = self.commands_paid < now + COMMAND_BURST;
        match may {
            true => self.commands_paid = self.commands_paid.max(now) + Duration::from_secs(1),
            false => self
                .throttled_log
                .warn(format_args!("a rotate command was recorded but not obeyed, as there are too many")),
        }
        may
    }

    fn hand_over(&mut self, rotates: bool) {
        self.due = None;
        let _ = self.sender.send(Chunk { rotates, ..std::mem::take(&mut self.chunk) });
    }
}

/// The live journal, and where the next ones go.
pub struct Shelf {
    paths: Vec<PathBuf>,
    compression: Compression,
    owner: Option<u32>,
    live: Option<Journal>,
    records: u64,
    lost: u64,
    /// Whether a failure has been logged, and writing has not worked since.
    troubled: bool,
}

impl Shelf {
    pub fn open(paths: Vec<PathBuf>, compression: Compression, owner: Option<u32>) -> io::Result<Self> {
        let mut shelf = Self { paths, compression, owner, live: None, records: 0, lost: 0, troubled: false };
        shelf.live()?;
        Ok(shelf)
    }

    fn live(&mut self) -> io::Result<&mut Journal> {
        let journal = self.live.take().map_or_else(
            || {
                let journal = Journal::create(&self.paths[0], self.compression)?;
                self.owner
                    .map_or(Ok(()), |owner| std::os::unix::fs::fchown(journal.writer.file(), Some(owner), None))
                    .map(|()| journal)
            },
            Ok,
        )?;
        Ok(self.live.insert(journal))
    }

    fn write_all(mut self, chunks: &mpsc::Receiver<Chunk>) -> bool {
        let (mut due, mut rotates) = (None::<Instant>, false);
        loop {
            match chunks.recv_timeout(due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()))) {
                Ok(chunk) => {
                    rotates |= chunk.rotates;
                    due.get_or_insert_with(|| Instant::now() + FLUSH_WAIT);
                    self.append(&chunk).unwrap_or_else(|error| self.report(&error));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if rotates && !self.troubled || due.is_some_and(|due| due <= Instant::now()) {
                let closed = if rotates { self.close().map(|()| rotates = false) } else { Ok(()) };
                let settled = closed.and_then(|()| self.live()?.writer.flush());
                due = settled.is_err().then(|| Instant::now() + FLUSH_WAIT);
                match settled {
                    Err(error) => self.report(&error),
                    Ok(()) if std::mem::take(&mut self.troubled) => {
                        log::warn!("writing again; {} record(s) have been lost in all", self.lost)
                    }
                    Ok(()) => {}
                }
            }
        }
        let closed = self.close();
        if let Err(error) = &closed {
            log::error!(
                "{} is left incomplete, and should have {} record(s): {error}",
                self.paths[0].display(),
                self.records
            );
        }
        if self.lost > 0 {
            log::error!("{} record(s) were lost, as they could not be written", self.lost);
        }
        closed.is_ok() && self.lost == 0
    }

    fn append(&mut self, chunk: &Chunk) -> io::Result<()> {
        let taken = self.live().map(|live| (!live.writer.is_backed_up()).then(|| live.writer.append(&chunk.bytes)));
        *if matches!(taken, Ok(Some(_))) { &mut self.records } else { &mut self.lost } += chunk.records;
        taken?.unwrap_or(Ok(()))
    }

    fn close(&mut self) -> io::Result<()> {
        let name = self.live()?.close()?;
        log::info!("closed {}, with {} record(s)", name.display(), std::mem::take(&mut self.records));
        self.live = None;
        self.paths.rotate_left(1);
        Ok(())
    }

    fn report(&mut self, error: &io::Error) {
        if !std::mem::replace(&mut self.troubled, true) {
            log::error!(
                "{}: {error}; records are kept in memory, up to a limit, until it can be written",
                self.paths[0].display()
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotations_count_from_midnight() {
        assert_eq!(next_rotation(3 * DAY_MS + 61_000, 60), Some(3 * DAY_MS + 120_000));
        assert_eq!(next_rotation(3 * DAY_MS + 7000, 7), Some(3 * DAY_MS + 14_000));
        assert_eq!(next_rotation(DAY_MS, 0), None);
    }
}
