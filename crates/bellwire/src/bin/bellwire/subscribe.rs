//! `bellwire sub`.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use bellwire::client::{Ack, Client, Durable, Error, Message, Subscription};
use bellwire::core::value::TYPE_HEADER;
use bellwire::nats::durable::{NO_SUCH_SUBSCRIBER, TAKEN_OVER};
use serde::Deserialize;

use crate::Failure;
use crate::connect::Server;
use crate::daemon::say;
use crate::terminal::tame;

const OUTPUT_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// The subjects: `*` stands for one token, and a final `>` for the rest
    #[arg(required_unless_present = "durable")]
    pattern: Option<String>,
    /// Only what passes this filter, such as 'qty > 10 and region = "EU"'
    #[arg(long, value_name = "EXPR", requires = "pattern")]
    filter: Option<String>,
    /// Have the broker keep these messages under this name, until they have been printed
    #[arg(long, value_name = "NAME")]
    durable: Option<String>,
    /// If that durable subscriber has other subscriptions, replace them with this one
    #[arg(long, requires_all = ["durable", "pattern"])]
    replace: bool,
    /// Exit after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    server: Server,
}

/// The part of the broker's description of a durable subscriber that matters here.
#[derive(Deserialize)]
struct Description {
    subscriptions: Vec<Wanted>,
}

#[derive(Deserialize, PartialEq)]
struct Wanted {
    pattern: String,
    filter: Option<String>,
}

impl Wanted {
    fn subscription(&self) -> Subscription<'_> {
        self.filter.iter().fold(Subscription::new(&self.pattern), |subscription, filter| subscription.filter(filter))
    }
}

fn list(subscriptions: &[Wanted]) -> String {
    let show = |Wanted { pattern, filter }: &Wanted| match filter {
        Some(filter) => tame(&format!("{pattern} where {filter}")),
        None => tame(pattern),
    };
    subscriptions.iter().map(show).collect::<Vec<_>>().join(", ")
}

/// Receives from the durable subscriber `name`, and returns its subscriptions. One that exists may be a service's,
/// which a look at its queue must not change.
fn attach(client: &Client, name: &str, wanted: Option<Wanted>, replace: bool) -> Result<Vec<Wanted>, Failure> {
    let existing = match client.durable_info(name) {
        Ok(Description { subscriptions }) => Some(subscriptions),
        Err(Error::Server(why)) if wanted.is_some() && why.starts_with(NO_SUCH_SUBSCRIBER) => None,
        Err(error) => return Err(error.into()),
    };
    let subscriptions = match (existing, wanted) {
        (None, Some(wanted)) => {
            // Nothing is sent twice, however long the output is held up.
            client.define_durable(Durable::new(name).subscribe(wanted.subscription()).ack_wait(Duration::ZERO))?;
            vec![wanted]
        }
        (Some(_), Some(wanted)) if replace => {
            client.define_durable(Durable::new(name).subscribe(wanted.subscription()))?;
            vec![wanted]
        }
        (Some(existing), Some(wanted)) if existing != std::slice::from_ref(&wanted) => {
            let has = if existing.is_empty() { "nothing".into() } else { list(&existing) };
            return Err(
                format!("{name} subscribes to {has}; leave out the pattern to keep that, or give --replace").into()
            );
        }
        (existing, _) => existing.unwrap_or_default(),
    };
    client.attach_durable(name)?;
    Ok(subscriptions)
}

/// The next message. While a newer client has the durable subscriber, it waits for that one to leave.
fn receive(client: &Client, timeout: Duration) -> Result<Message, Error> {
    loop {
        match client.receive(timeout) {
            Err(Error::Detached(why)) if why.ends_with(TAKEN_OVER) => {
                say(format_args!("bellwire: {}; waiting for that to end", tame(&why)));
            }
            received => return received,
        }
    }
}

pub fn run(Arguments { pattern, filter, durable, replace, count, server }: Arguments) -> Result<ExitCode, Failure> {
    let (client, wanted) = (server.connect()?, pattern.map(|pattern| Wanted { pattern, filter }));
    let subscriptions = match (&durable, wanted) {
        (Some(name), wanted) => attach(&client, name, wanted, replace)?,
        (None, wanted) => {
            let wanted = wanted.ok_or("give a pattern")?;
            client.subscribe(wanted.subscription())?;
            vec![wanted]
        }
    };
    say(format_args!("bellwire: listening to {}", list(&subscriptions)));
    let format = if io::stdout().is_terminal() { readable } else { json_line };
    let (mut lines, mut printed) = (Vec::new(), Vec::new());
    let flush = |lines: &mut Vec<u8>, printed: &mut Vec<Message>| {
        io::stdout().write_all(lines).and_then(|()| io::stdout().flush())?;
        lines.clear();
        printed
            .drain(..)
            .try_for_each(|message| client.acknowledge_with(&message, Ack::Handled))
            .map_err(io::Error::other)
    };
    let mut print_all = || {
        for _ in 0..count.unwrap_or(u64::MAX) {
            let message = match receive(&client, Duration::ZERO) {
                Ok(message) if lines.len() < OUTPUT_BYTES => Ok(message),
                Err(Error::Timeout) => flush(&mut lines, &mut printed).map(|()| receive(&client, Duration::MAX))?,
                received => flush(&mut lines, &mut printed).map(|()| received)?,
            };
            let message = message.map_err(io::Error::other)?;
            format(&message, &mut lines);
            printed.extend(durable.is_some().then_some(message));
        }
        flush(&mut lines, &mut printed)
    };
    match print_all() {
        // As in `bellwire sub … | head`.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn json_line(message: &Message, line: &mut Vec<u8>) {
    message.to_value().write_json(line);
    line.push(b'\n');
}

fn readable(message: &Message, line: &mut Vec<u8>) {
    let body = str::from_utf8(message.body()).map_or_else(|_| message.body().escape_ascii().to_string(), tame);
    let _ = writeln!(line, "{}  {body}", tame(&message.subject()));
    for (name, value) in message.headers().filter(|(name, _)| name != TYPE_HEADER) {
        let _ = writeln!(line, "    {}: {}", tame(&name), tame(&value));
    }
}
