//! The printing, filtering and counting listeners.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use bellwire::lwes::{Event, Listener};
use bellwire_lwes::print::{self, Style};
use bellwire_net::ThrottledLog;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::{Group, clock, note_reach};
use crate::terminal::Output;
use crate::{Failure, logging};

const COUNT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Printing {
    #[command(flatten)]
    group: Group,
    /// Print as release 0.22 and the tutorial do, with strings in no quotes
    #[arg(short, long)]
    unquoted: bool,
}

#[derive(clap::Args)]
pub struct Filtering {
    #[command(flatten)]
    printing: Printing,
    /// Only events with one of these names
    #[arg(short, value_name = "NAME,...", value_delimiter = ',')]
    events: Vec<String>,
    /// Only events with all of these values, as they are printed but with no quotes
    #[arg(short, value_name = "FIELD=VALUE,...", value_delimiter = ',', value_parser = pair)]
    attributes: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct Counting {
    #[command(flatten)]
    printing: Printing,
    /// Do not print the events
    #[arg(short)]
    quiet: bool,
    /// Print the count each second
    #[arg(short)]
    count: bool,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.trim().into(), value.into())).ok_or("expected FIELD=VALUE")
}

impl Printing {
    pub fn run(self) -> Result<ExitCode, Failure> {
        self.listen(false, |_| true)
    }

    fn listen(&self, counts: bool, shown: impl Fn(&Event<'_>) -> bool) -> Result<ExitCode, Failure> {
        logging::start_on_stderr()?;
        let mut listener = Listener::bind(&self.group.address())?;
        for signal in [SIGINT, SIGTERM] {
            signal_hook::low_level::pipe::register(signal, listener.receiver().stopper()?)?;
        }
        note_reach(listener.receiver().local_address());
        let style = if self.unquoted { Style::Unquoted } else { Style::Quoted };
        let (mut output, throttled_log) = (Output::new(), ThrottledLog::default());
        let (mut count, mut due) = (0_u64, counts.then(|| Instant::now() + COUNT_INTERVAL));
        let end = loop {
            let received =
                listener.receive(due.map(|due| due.saturating_duration_since(Instant::now())), |heard| match heard {
                    Ok(event) => {
                        count += 1;
                        if shown(&event) {
                            print::event(&event, style, &mut output.buffer);
                        }
                    }
                    Err(loss) => throttled_log.warn(format_args!("{loss}")),
                });
            if due.is_some_and(|due| due <= Instant::now()) {
                writeln!(output.buffer, "{} : {}", clock(), std::mem::take(&mut count))?;
                due = Some(Instant::now() + COUNT_INTERVAL);
            }
            if let Err(end) = output.flush().and(received) {
                break end;
            }
        };
        let losses = listener.losses();
        if losses != Default::default() {
            log::warn!("in all: {losses}");
        }
        match end.kind() {
            io::ErrorKind::Interrupted | io::ErrorKind::BrokenPipe => Ok(ExitCode::SUCCESS),
            _ => Err(end.into()),
        }
    }
}

impl Filtering {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let has = |event: &Event<'_>, (name, value): &(String, String)| {
            let mut printed = Vec::new();
            let field = event
                .field(name)
                .inspect(|field| print::value(field.kind.shape, field.items(), Style::Unquoted, &mut printed));
            field.is_some() && printed == value.as_bytes()
        };
        self.printing.listen(false, |event| {
            (self.events.is_empty() || self.events.iter().any(|name| name.trim().as_bytes() == event.name()))
                && self.attributes.iter().all(|wanted| has(event, wanted))
        })
    }
}

impl Counting {
    pub fn run(self) -> Result<ExitCode, Failure> {
        self.printing.listen(self.count, |_| !self.quiet)
    }
}
