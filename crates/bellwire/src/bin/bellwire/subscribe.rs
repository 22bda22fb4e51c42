//! `bellwire sub`.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use bellwire::client::{Durable, Error, Message, Subscription, Verdict};
use bellwire::core::value::TYPE_HEADER;

use crate::Failure;
use crate::connect::Server;
use crate::daemon::say;
use crate::terminal::tame;

const OUTPUT_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// The subjects: `*` stands for one token, and a final `>` for the rest
    pattern: String,
    /// Only what passes this filter, such as 'qty > 10 and region = "EU"'
    #[arg(long, value_name = "EXPR")]
    filter: Option<String>,
    /// Have the broker keep these messages under this name, until they have been printed
    #[arg(long, value_name = "NAME")]
    durable: Option<String>,
    /// Exit after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    server: Server,
}

pub fn run(Arguments { pattern, filter, durable, count, server }: Arguments) -> Result<ExitCode, Failure> {
    let client = server.connect()?;
    let subscription =
        filter.iter().fold(Subscription::new(&pattern), |subscription, filter| subscription.filter(filter));
    match &durable {
        // Nothing is sent twice, however long the output is held up.
        Some(name) => client.open_durable(Durable::new(name).subscribe(subscription).ack_wait(Duration::ZERO))?,
        None => client.subscribe(subscription)?,
    };
    say(format_args!("bellwire: listening to {pattern}"));
    let format = if io::stdout().is_terminal() { readable } else { json_line };
    let (mut lines, mut printed) = (Vec::new(), Vec::new());
    let flush = |lines: &mut Vec<u8>, printed: &mut Vec<Message>| {
        io::stdout().write_all(lines).and_then(|()| io::stdout().flush())?;
        lines.clear();
        printed.drain(..).try_for_each(|message| client.judge(&message, Verdict::Handled)).map_err(io::Error::other)
    };
    let mut print_all = || {
        for _ in 0..count.unwrap_or(u64::MAX) {
            let message = match client.receive(Duration::ZERO) {
                Ok(message) if lines.len() < OUTPUT_BYTES => Ok(message),
                Err(Error::Timeout) => flush(&mut lines, &mut printed).map(|()| client.receive(Duration::MAX))?,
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
