//! `bellwire sub`.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use bellwire::Value;
use bellwire::client::{Ack, Client, Durable, Error, Message, Start, Subscription};
use bellwire::core::value::TYPE_HEADER;
use bellwire_nats::durable::{NO_SUCH_SUBSCRIBER, TAKEN_OVER};
use bellwire_nats::streams::STREAM_HEADER;
use serde::Deserialize;

use crate::Failure;
use crate::connect::Server;
use crate::daemon::say;
use crate::start::StartOptions;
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
    /// Make that durable subscriber a shared one: each message goes to one of its clients
    #[arg(long, requires = "durable")]
    shared: bool,
    #[command(flatten)]
    start: StartOptions,
    /// Exit after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    server: Server,
}

/// The part of the broker's description of a durable subscriber that matters here.
#[derive(Deserialize)]
struct Description {
    stream: Option<String>,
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

/// Makes the durable subscriber `name` if need be, and returns its subscriptions. One that exists may be a service's,
/// which a look at its queue must not change.
fn define(
    client: &Client,
    name: &str,
    wanted: Option<Wanted>,
    start: Option<Start>,
    replace: bool,
) -> Result<Vec<Wanted>, Failure> {
    let existing: Option<Description> = match client.durable_info(name) {
        Ok(description) => Some(description),
        Err(Error::Server(why)) if wanted.is_some() && why.starts_with(NO_SUCH_SUBSCRIBER) => None,
        Err(error) => return Err(error.into()),
    };
    let Some(wanted) = wanted else { return Ok(existing.map(|it| it.subscriptions).unwrap_or_default()) };
    let mut durable = Durable::new(name).subscribe(wanted.subscription());
    if let Some(start) = start {
        durable = durable.start(start);
    }
    match existing {
        // Nothing is sent twice, however long the output is held up.
        None => client.define_durable(durable.ack_wait(Duration::ZERO))?,
        // A place in a stream is never changed by this: the broker refuses what differs, and says why.
        Some(Description { stream, .. }) if replace || start.is_some() || stream.is_some() => {
            client.define_durable(durable)?
        }
        Some(Description { subscriptions, .. }) if subscriptions != std::slice::from_ref(&wanted) => {
            let has = if subscriptions.is_empty() { "nothing".into() } else { list(&subscriptions) };
            return Err(
                format!("{name} subscribes to {has}; leave out the pattern to keep that, or give --replace").into()
            );
        }
        Some(_) => {}
    }
    Ok(vec![wanted])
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

pub fn run(
    Arguments { pattern, filter, durable, replace, shared, start, count, server }: Arguments,
) -> Result<ExitCode, Failure> {
    let (client, wanted) = (server.connect()?, pattern.map(|pattern| Wanted { pattern, filter }));
    let subscriptions = match (&durable, wanted) {
        (Some(name), wanted) => {
            let subscriptions = define(&client, name, wanted, start.start(), replace)?;
            if shared {
                client.define_durable(Durable::new(name).shared())?;
            }
            client.attach_durable(name)?;
            subscriptions
        }
        (None, wanted) => {
            let wanted = wanted.ok_or("give a pattern")?;
            match start.start() {
                Some(start) => client.replay(wanted.subscription(), start)?,
                None => client.subscribe(wanted.subscription())?,
            };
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
            if durable.is_none() && message.stream_number().is_some() && message.missed() > 0 {
                say(format_args!("bellwire: missed up to {} event(s) that the stream no longer has", message.missed()));
            }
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

/// A message's number in its stream and, in a replay, when it was stored in milliseconds since 1970.
fn place_in_stream(message: &Message) -> Option<(u64, Option<u64>)> {
    let time = message.stream_time().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Some((message.stream_number()?, time.map(|time| time.as_millis() as u64)))
}

fn json_line(message: &Message, line: &mut Vec<u8>) {
    let mut value = message.to_value();
    if let (Some((number, time)), Value::Fields(fields)) = (place_in_stream(message), &mut value) {
        // The new fields say what the stream's headers do.
        fields.retain_mut(|(name, field)| match field {
            Value::Fields(headers) if **name == *"headers" => {
                headers.retain(|(name, _)| !name.starts_with(STREAM_HEADER));
                !headers.is_empty()
            }
            _ => true,
        });
        let time = time.map(|time| ("time_ms".into(), time.into()));
        fields.splice(..0, [("seq".into(), number.into())].into_iter().chain(time));
    }
    value.write_json(line);
    line.push(b'\n');
}

fn readable(message: &Message, line: &mut Vec<u8>) {
    let place = place_in_stream(message);
    if let Some((number, time)) = place {
        let _ = write!(line, "{number}  ");
        if let Some(time) = time {
            let _ = write!(line, "{:.3}  ", jiff::Timestamp::from_millisecond(time as i64).unwrap_or_default());
        }
    }
    let body = str::from_utf8(message.body()).map_or_else(|_| message.body().escape_ascii().to_string(), tame);
    let _ = writeln!(line, "{}  {body}", tame(&message.subject()));
    let is_shown = |name: &str| name != TYPE_HEADER && !(place.is_some() && name.starts_with(STREAM_HEADER));
    for (name, value) in message.headers().filter(|(name, _)| is_shown(name)) {
        let _ = writeln!(line, "    {}: {}", tame(&name), tame(&value));
    }
}
