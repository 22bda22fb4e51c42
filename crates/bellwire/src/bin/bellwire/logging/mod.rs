//! The program's log. Callers only queue their lines, and one thread writes them, so a log that
//! nobody reads holds up nothing.

mod format;
mod queue;
mod sink;

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use bellwire::Value;
use clap::ValueEnum;
use log::{Level, LevelFilter};

pub use self::format::Format;
use self::queue::{Job, Queue};
pub use self::sink::Destination;
use self::sink::Sink;
use crate::daemon::say;
use crate::terminal::tame;

pub const LEVEL_VARIABLE: &str = "BELLWIRE_LOG_LEVEL";
/// How long an exit waits for the last lines to be taken.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// A longer message is cut, so that one cannot push all the others out of the queue.
const MESSAGE_BYTES_MAX: usize = 16 << 10;
/// The keys of a record that JSON lines have as fields.
const DETAILS: [&str; 4] = ["dropped_by", "reason", "events", "subject"];

static LOGGER: OnceLock<Logger> = OnceLock::new();

/// The least severe level that is logged.
#[derive(Clone, Copy, ValueEnum)]
pub enum Verbosity {
    Error,
    Warn,
    Info,
    Debug,
}

impl Verbosity {
    /// For the older programs, whose options are the originals'.
    fn from_environment() -> Result<Self, String> {
        let Some(value) = std::env::var_os(LEVEL_VARIABLE) else { return Ok(Self::Info) };
        Self::from_str(&value.to_string_lossy(), true)
            .map_err(|_| format!("{LEVEL_VARIABLE}: expected error, warn, info or debug, not {value:?}"))
    }

    fn filter(self) -> LevelFilter {
        match self {
            Self::Error => LevelFilter::Error,
            Self::Warn => LevelFilter::Warn,
            Self::Info => LevelFilter::Info,
            Self::Debug => LevelFilter::Debug,
        }
    }
}

pub struct Options {
    pub destination: Destination,
    pub format: Format,
    pub verbosity: Verbosity,
    /// Has the bit `1 << level` for each level that may be logged.
    pub mask: u32,
}

impl Options {
    /// The format that suits `destination`.
    pub fn new(destination: Destination, verbosity: Verbosity) -> Self {
        let format = match destination {
            Destination::Stderr => Format::Plain,
            Destination::File(_) => Format::Timed,
            #[cfg(any(feature = "lwes", feature = "omnievents"))]
            Destination::Syslog(program) => Format::Syslog(program),
        };
        Self { destination, format, verbosity, mask: u32::MAX }
    }

    /// The same, at the level that the environment asks for.
    #[cfg_attr(not(any(feature = "corba", feature = "lwes", feature = "xmlblaster")), expect(dead_code))]
    pub fn from_environment(destination: Destination) -> Result<Self, String> {
        Ok(Self::new(destination, Verbosity::from_environment()?))
    }
}

struct Logger {
    options: Options,
    queue: Queue,
}

impl Logger {
    fn push(&self, level: Level, message: &str, details: Vec<(&str, Value)>) {
        self.queue.push(self.options.format.line(level, message, details));
    }
}

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        // A library's debugging may show what it sends, secrets included.
        let is_safe = metadata.level() <= Level::Info || metadata.target().starts_with("bellwire");
        is_safe && self.options.mask & 1 << metadata.level() as u32 != 0
    }

    fn log(&self, record: &log::Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let detail = |key: &'static str| {
            let value = record.key_values().get(key.into())?;
            Some((key, value.to_u64().map(Value::from).or_else(|| value.to_borrowed_str().map(Value::from))?))
        };
        let mut message = record.args().to_string();
        if message.len() > MESSAGE_BYTES_MAX {
            message.truncate(message.floor_char_boundary(MESSAGE_BYTES_MAX));
            message.push('…');
        }
        self.push(record.level(), &tame(&message), DETAILS.into_iter().filter_map(detail).collect());
    }

    fn flush(&self) {
        self.queue.flush(FLUSH_TIMEOUT);
    }
}

/// The writing end of the log, before it has a thread.
#[must_use = "nothing is written until it is spawned"]
pub struct Writer {
    logger: &'static Logger,
    sink: Sink,
}

impl Writer {
    pub fn spawn(self) -> io::Result<()> {
        std::thread::Builder::new().name("bellwire-log".into()).spawn(|| self.run())?;
        Ok(())
    }

    fn run(mut self) {
        let Logger { options, queue } = self.logger;
        // Lines that were pushed out of the queue or could not be written, and have not been reported.
        let mut skipped = 0;
        loop {
            let line = match queue.next() {
                Job::Write { line, skipped_before } => {
                    skipped += skipped_before;
                    if skipped > 0 {
                        let notice = format!("skipped {skipped} line(s), because the log did not take them");
                        if self.sink.write(&options.format.line(Level::Warn, &notice, Vec::new())).is_ok() {
                            skipped = 0;
                        }
                    }
                    line
                }
                Job::Reopen => match Sink::open(&options.destination) {
                    Ok(sink) => {
                        self.sink = sink;
                        continue;
                    }
                    Err(error) => options.format.line(Level::Error, &format!("kept the old log: {error}"), Vec::new()),
                },
            };
            if self.sink.write(&line).is_err() {
                skipped += 1;
            }
        }
    }
}

/// Opens the log, and starts to queue lines. A process that forks spawns the writer afterwards.
pub fn open(options: Options) -> io::Result<Writer> {
    let sink = Sink::open(&options.destination)?;
    let logger = LOGGER.get_or_init(|| Logger { options, queue: Queue::default() });
    log::set_logger(logger).map_err(|error| io::Error::other(error.to_string()))?;
    log::set_max_level(logger.options.verbosity.filter());
    Ok(Writer { logger, sink })
}

pub fn start(options: Options) -> io::Result<()> {
    open(options)?.spawn()
}

/// Logs to standard error, at the level that the environment asks for.
#[cfg(any(feature = "corba", feature = "lwes", feature = "xmlblaster"))]
pub fn start_on_stderr() -> Result<(), crate::Failure> {
    Ok(start(Options::from_environment(Destination::Stderr)?)?)
}

/// Logs news whatever the level, such as what scripts wait for.
pub fn announce(message: &str) {
    if let Some(logger) = LOGGER.get() {
        logger.push(Level::Info, message, Vec::new());
    }
}

/// Has a log file opened again by its name, as after it has been rotated.
pub fn reopen() {
    if let Some(logger) = LOGGER.get() {
        logger.queue.ask_to_reopen();
    }
}

/// Switches between the `debug` level and the one that the log started with.
#[cfg(feature = "omnievents")]
pub fn toggle_debug() {
    let Some(logger) = LOGGER.get() else { return };
    let is_on = log::max_level() == LevelFilter::Debug;
    let level = if is_on { logger.options.verbosity.filter() } else { LevelFilter::Debug };
    log::set_max_level(level);
    announce(&format!("the log level is now {}", level.as_str().to_ascii_lowercase()));
}

/// Says why the program is ending. Standard error gets that too, for whoever started it.
pub fn fatal(cause: &str) {
    let Some(logger) = LOGGER.get() else { return say(format_args!("bellwire: {cause}")) };
    logger.push(Level::Error, cause, Vec::new());
    if !matches!(logger.options.destination, Destination::Stderr) {
        say(format_args!("bellwire: error: {cause}"));
    }
}

/// Waits a short while for the queued lines to be written.
pub fn flush() {
    log::logger().flush();
}
