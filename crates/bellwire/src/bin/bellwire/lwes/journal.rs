//! `bellwire journal`.

use std::cell::LazyCell;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use bellwire::Value;
use bellwire::core::filter::{Filter, Selector, Undecided};
use bellwire::lwes::journal::{Reader, Record};
use bellwire::lwes::{Address, Event};
use bellwire_lwes::broker::subject_of;
use bellwire_lwes::print::{self, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::journal_tools::Census;
use super::replay::Replayer;
use crate::Failure;
use crate::daemon::say;
use crate::terminal::Output;

/// A smaller file is read before a progress bar could be.
const LONG_FILE_BYTES: u64 = 8 << 20;
const OUTPUT_BYTES: usize = 64 << 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print events, with their receipt fields
    Print {
        /// As JSON lines
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        source: Source,
    },
    /// Count events by name
    Count(Source),
    /// Send events again
    Replay {
        /// The group or host
        #[arg(long, value_name = "IP:PORT")]
        to: SocketAddrV4,
        /// The address of the interface to use for a group
        #[arg(long, value_name = "IP")]
        interface: Option<Ipv4Addr>,
        /// Events in each second [default: keep the times between them]
        #[arg(long, value_name = "N")]
        rate: Option<NonZeroU32>,
        #[command(flatten)]
        source: Source,
    },
}

#[derive(clap::Args)]
pub struct Source {
    /// Only events with one of these names
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    name: Vec<String>,
    /// Only events that pass this filter, such as 'username = "bob"'
    #[arg(long, value_name = "EXPR")]
    filter: Option<String>,
    /// The Java journaller wrote them, which stores senders' addresses the other way round
    #[arg(long)]
    java: bool,
    #[arg(required = true)]
    journals: Vec<PathBuf>,
}

pub fn run(command: Command) -> Result<ExitCode, Failure> {
    let mut output = Output::new();
    let outcome = match command {
        Command::Print { json, source } => source.read(!io::stdout().is_terminal(), |record, event| {
            match json {
                true => write_json(record, event, &mut output.buffer),
                false => print::event(event, Style::Quoted, &mut output.buffer),
            }
            if output.buffer.len() >= OUTPUT_BYTES {
                output.flush()?;
            }
            Ok(())
        }),
        Command::Count(source) => {
            let mut census = Census::default();
            let outcome = source.read(true, |_, event| census.add(event.name(), 0));
            census.rows().try_for_each(|(name, sizes)| {
                writeln!(output.buffer, "{:12}  {}", sizes.events, String::from_utf8_lossy(name))
            })?;
            outcome
        }
        Command::Replay { to, interface, rate, source } => {
            let mut replayer = Replayer::new(&Address { interface, ..Address::new(to) }, rate, rate.is_none())?;
            let outcome = source.read(true, |record, _| Ok(replayer.send(record)?));
            replayer.end_journal()?;
            say(format_args!("bellwire: sent {} event(s)", replayer.emitter.sent()));
            outcome
        }
    };
    match output.flush().map_err(Failure::from).and(outcome) {
        // As in `bellwire journal print … | head`.
        Err(failure)
            if failure.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            Ok(ExitCode::SUCCESS)
        }
        outcome => outcome,
    }
}

fn write_json(record: &Record<'_>, event: &Event<'_>, output: &mut Vec<u8>) {
    let name = String::from_utf8_lossy(event.name()).into_owned();
    Value::fields([("event", name.into()), ("site", record.site.into()), ("body", event.to_value())])
        .write_json(output);
    output.push(b'\n');
}

impl Source {
    /// Gives each chosen event to `each`. A journal that ends early is reported, and the next is read.
    fn read(
        &self,
        shows_progress: bool,
        mut each: impl FnMut(&Record<'_>, &Event<'_>) -> Result<(), Failure>,
    ) -> Result<ExitCode, Failure> {
        let filter = self.filter.as_deref().map(Filter::new).transpose()?;
        let (mut code, mut stamped) = (ExitCode::SUCCESS, Vec::new());
        for path in &self.journals {
            let mut reader = open(path, shows_progress)
                .map_err(|error| format!("cannot read {}: {error}", path.display()))?
                .from_java(self.java);
            let (mut undecodable, mut first_cause) = (0_u64, None);
            let end = loop {
                let record = match reader.next_record() {
                    Ok(Some(record)) => record,
                    end => break end.err(),
                };
                match Event::parse(record.payload) {
                    Ok(event)
                        if self.name.is_empty()
                            || self.name.iter().any(|name| name.trim().as_bytes() == event.name()) =>
                    {
                        let event = record.receipt.stamp(event, &mut stamped);
                        if filter.as_ref().map_or(Ok(true), |filter| passes(filter, &event))? {
                            each(&record, &event)?;
                        }
                    }
                    Ok(_) => {}
                    Err(cause) => (undecodable, first_cause) = (undecodable + 1, first_cause.or(Some(cause))),
                }
            };
            drop(reader);
            if let Some(cause) = first_cause {
                say(format_args!(
                    "bellwire: {}: left out {undecodable} record(s) that are not events; the first: {cause}",
                    path.display()
                ));
            }
            if let Some(error) = end {
                say(format_args!("bellwire: {}: {error}", path.display()));
                code = ExitCode::FAILURE;
            }
        }
        Ok(code)
    }
}

fn passes(filter: &Filter, event: &Event<'_>) -> Result<bool, Undecided> {
    let value = LazyCell::new(|| event.to_value());
    filter.selects(&bellwire::Event::new(&subject_of(event.name()), ""), &|| Some(&*value))
}

fn open(path: &Path, shows_progress: bool) -> io::Result<Reader> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    if !shows_progress || length < LONG_FILE_BYTES {
        return Reader::new(file);
    }
    let style =
        ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left").map_err(io::Error::other)?;
    Reader::new(ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear).wrap_read(file))
}
