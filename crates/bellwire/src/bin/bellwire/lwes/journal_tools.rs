//! `lwes-journal-emitter`, `lwes-journal-stats` and `lwes-journal-split`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::net::SocketAddrV4;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bellwire::lwes::Address;
use bellwire_lwes::codec::read_name;
use bellwire_lwes::journal::{Compression, Reader, Record, Writer, rename_unless_taken};

use super::replay::Replayer;
use crate::Failure;
use crate::daemon::{self, say};
use crate::terminal::Output;

/// A journal with more different names than this is not one of events.
const NAMES_MAX: usize = 1 << 18;
/// What the original adds to each payload's size, for the fields that listeners add.
const RECEIPT_BYTES: u64 = 59;

/// The original's exit status after a signal.
const INTERRUPTED: u8 = 3;

/// Gives each record to `each`, for as long as that returns true.
fn read(path: &Path, mut each: impl FnMut(Record<'_>) -> Result<bool, Failure>) -> Result<(), Failure> {
    let mut reader = File::open(path)
        .and_then(Reader::new)
        .map_err(|error| format!("unable to open {}: {error}", path.display()))?;
    while let Some(record) =
        reader.next_record().map_err(|error| format!("failure reading journal {}: {error}", path.display()))?
        && each(record)?
    {}
    Ok(())
}

/// Reports a failure as the originals do.
fn exit(outcome: Result<(), Failure>) -> Result<ExitCode, Failure> {
    Ok(outcome
        .inspect_err(|failure| say(format_args!("ERROR: {failure}")))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

#[derive(clap::Args)]
pub struct Replay {
    /// Where to send
    #[arg(short, value_name = "lwes:[INTERFACE]:IP:PORT[:TTL]", value_parser = transport)]
    output: Address,
    /// The most events to send, or 0 for all
    #[arg(short, default_value_t = 0)]
    number: u64,
    /// Events in each second, or 0 for no limit
    #[arg(short, default_value_t = 0)]
    rate: u32,
    /// Keep the times between events
    #[arg(short)]
    timings: bool,
    /// Start again after the last journal
    #[arg(short = 'd')]
    repeat: bool,
    #[arg(required = true)]
    journals: Vec<PathBuf>,
}

fn transport(text: &str) -> Result<Address, &'static str> {
    let read = || {
        let ["lwes", interface, ip, port, ref ttl @ ..] = text.split(':').collect::<Vec<_>>()[..] else { return None };
        let mut address = Address::new(SocketAddrV4::new(ip.parse().ok()?, port.parse().ok()?));
        address.interface = (!interface.is_empty()).then(|| interface.parse()).transpose().ok()?;
        if !matches!(ttl, [] | [""]) {
            address.ttl = ttl.join(":").parse().ok()?;
        }
        Some(address)
    };
    read().ok_or("expected lwes:[INTERFACE]:IP:PORT[:TTL], such as lwes::224.0.0.69:9191")
}

impl Replay {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let (mut replayer, start) =
            (Replayer::new(&self.output, NonZeroU32::new(self.rate), self.timings)?, Instant::now());
        let most = NonZeroU64::new(self.number).map_or(u64::MAX, NonZeroU64::get);
        let stopping = daemon::stop_flag()?;
        let goes_on = |replayer: &Replayer| replayer.count < most && !stopping.load(Relaxed);
        let outcome = loop {
            let before = replayer.count;
            let round = self.journals.iter().try_for_each(|path| replay(path, &mut replayer, goes_on));
            if round.is_err() || !self.repeat || replayer.count == before {
                break round;
            }
        };
        let code = if outcome.is_ok() && stopping.load(Relaxed) { Ok(INTERRUPTED.into()) } else { exit(outcome) };
        say(format_args!("emitted {} events in {} milliseconds", replayer.emitter.sent(), start.elapsed().as_millis()));
        code
    }
}

fn replay(path: &Path, replayer: &mut Replayer, goes_on: impl Fn(&Replayer) -> bool) -> Result<(), Failure> {
    if !goes_on(replayer) {
        return Ok(());
    }
    let (before, start, mut span) = (replayer.emitter.sent(), Instant::now(), Span::default());
    let outcome = read(path, |record| {
        span.add(&record);
        Ok(replayer.send(&record).map(|()| goes_on(replayer))?)
    });
    replayer.end_journal()?;
    say(format_args!(
        "emitted {} events from {} representing {} file time in {} milliseconds",
        replayer.emitter.sent() - before,
        path.display(),
        span.last.wrapping_sub(span.first),
        start.elapsed().as_millis()
    ));
    outcome
}

/// A run of records: how many, and their first and last receipt times.
#[derive(Default)]
struct Span {
    count: u64,
    first: i64,
    last: i64,
}

impl Span {
    fn add(&mut self, record: &Record<'_>) {
        self.last = record.receipt.time;
        self.first = if self.count == 0 { self.last } else { self.first };
        self.count += 1;
    }
}

/// Counts and sizes, by events' names.
#[derive(Default)]
pub struct Census(foldhash::HashMap<Box<[u8]>, Sizes>);

#[derive(Clone, Copy)]
pub struct Sizes {
    pub events: u64,
    total: u64,
    least: u64,
    most: u64,
}

impl Sizes {
    const NONE: Self = Self { events: 0, total: 0, least: u16::MAX as u64, most: 0 };

    fn plus(self, other: Self) -> Self {
        let Self { events, total, least, most } = other;
        Self {
            events: self.events + events,
            total: self.total + total,
            least: self.least.min(least),
            most: self.most.max(most),
        }
    }
}

impl Census {
    #[inline]
    pub fn add(&mut self, name: &[u8], size: u64) -> Result<(), Failure> {
        let one = Sizes { events: 1, total: size, least: size, most: size };
        if let Some(sizes) = self.0.get_mut(name) {
            *sizes = sizes.plus(one);
        } else if self.0.len() < NAMES_MAX {
            self.0.insert(name.into(), one);
        } else {
            return Err(format!("there are over {NAMES_MAX} different names").into());
        }
        Ok(())
    }

    /// In order of name, and then the total.
    pub fn rows(&self) -> impl Iterator<Item = (&[u8], Sizes)> {
        let sorted: BTreeMap<_, _> = self.0.iter().map(|(name, sizes)| (&**name, *sizes)).collect();
        sorted.into_iter().chain([(&b"TOTAL"[..], self.0.values().copied().fold(Sizes::NONE, Sizes::plus))])
    }
}

#[derive(clap::Args)]
pub struct Stats {
    journal: PathBuf,
}

impl Stats {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let (mut census, mut output) = (Census::default(), Output::new());
        let code = exit(read(&self.journal, |record| {
            let name = read_name(&mut { record.payload }).ok_or("failure reading event_name")?;
            census.add(name, record.payload.len() as u64 + RECEIPT_BYTES).map(|()| true)
        }));
        for (name, Sizes { events, total, least, most }) in census.rows() {
            output.buffer.extend(name);
            let padding = " ".repeat(30_usize.saturating_sub(name.len()));
            writeln!(output.buffer, "{padding} {events:10} events (bytes: {total}/{least}/{most} total/min/max)")?;
        }
        output.flush()?;
        code
    }
}

#[derive(clap::Args)]
pub struct Split {
    /// Events in each piece
    #[arg(short, default_value = "10000")]
    number: NonZeroU64,
    /// A journal whose name ends in .gz
    journal: PathBuf,
}

impl Split {
    pub fn run(self) -> Result<ExitCode, Failure> {
        exit(self.split())
    }

    fn split(&self) -> Result<(), Failure> {
        let name = self.journal.to_str().and_then(|name| name.strip_suffix(".gz"));
        let name = name.ok_or("journal must be a gzip file with .gz extension")?;
        let is_seconds = |part: &str| part.len() == 10 && part.bytes().all(|byte| byte.is_ascii_digit());
        let prefix = match name.rsplitn(3, '.').collect::<Vec<_>>()[..] {
            [closed, opened, prefix] if is_seconds(closed) && is_seconds(opened) => prefix,
            _ => name,
        };
        let draft = PathBuf::from(format!("{name}.{}.part", std::process::id()));
        let end = |(mut writer, Span { count, first, last }): (Writer<File>, Span)| {
            writer.finish()?;
            // Pieces of one busy millisecond would share a name.
            let serial = |attempt| if attempt == 0 { String::new() } else { format!("{attempt}.") };
            rename_unless_taken(&draft, |attempt| format!("{prefix}.{}{first}.{last}.gz", serial(attempt)).into())?;
            say(format_args!("split from {first} to {last} {count}"));
            Ok::<_, std::io::Error>(())
        };
        let (mut piece, mut bytes, mut total) = (None, Vec::new(), 0_u64);
        let outcome = read(&self.journal, |record| {
            let (writer, span) = match &mut piece {
                Some(piece) => piece,
                None => piece.insert((Writer::new(File::create_new(&draft)?, Compression::Gzip), Span::default())),
            };
            bytes.clear();
            record.write(&mut bytes);
            writer.append(&bytes)?;
            span.add(&record);
            total += 1;
            piece.take_if(|(_, span)| span.count == self.number.get()).map_or(Ok(()), end)?;
            Ok(true)
        });
        piece.map_or(Ok(()), end)?;
        say(format_args!("{} has {total} events", self.journal.display()));
        outcome
    }
}
