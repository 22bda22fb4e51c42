//! `bellwire sub`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bellwire::Value;
use bellwire::client::{Error, Message, Subscription};
use bellwire::core::value::TYPE_HEADER;

use crate::Failure;
use crate::connect::Server;
use crate::daemon::say;
use crate::terminal::tame;

#[derive(clap::Args)]
pub struct Arguments {
    /// The subjects: `*` stands for one token, and a final `>` for the rest
    pattern: String,
    /// Only what passes this filter, such as 'qty > 10 and region = "EU"'
    #[arg(long, value_name = "EXPR")]
    filter: Option<String>,
    /// Exit after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    server: Server,
}

pub fn run(Arguments { pattern, filter, count, server }: Arguments) -> Result<ExitCode, Failure> {
    let client = server.connect()?;
    client.subscribe(
        filter.iter().fold(Subscription::new(&pattern), |subscription, filter| subscription.filter(filter)),
    )?;
    say(format_args!("bellwire: listening to {pattern}"));
    let format = if io::stdout().is_terminal() { readable } else { json_line };
    let (mut output, mut line) = (BufWriter::with_capacity(64 << 10, io::stdout().lock()), Vec::new());
    let mut print_all = || {
        for _ in 0..count.unwrap_or(u64::MAX) {
            let message = match client.receive(Duration::ZERO) {
                Err(Error::Timeout) => output.flush().map(|()| client.receive(Duration::MAX))?,
                received => received,
            };
            line.clear();
            format(&message.map_err(io::Error::other)?, &mut line);
            output.write_all(&line)?;
        }
        output.flush()
    };
    match print_all() {
        // As in `bellwire sub … | head`.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// The body is `body` if it is JSON, `text` if it is other UTF-8, and otherwise `base64`.
fn json_line(message: &Message, line: &mut Vec<u8>) {
    let headers: Vec<_> = message.headers().map(|(name, value)| (name.into(), Value::from(&*value))).collect();
    let about = [
        Some(("subject", (*message.subject()).into())),
        message.reply_subject().map(|reply| ("reply", (*reply).into())),
        (!headers.is_empty()).then_some(("headers", Value::Fields(headers))),
    ];
    let body = match (Value::from_json(message.body()), str::from_utf8(message.body())) {
        (Ok(value), _) => ("body", value),
        (_, Ok(text)) => ("text", text.into()),
        _ => ("base64", BASE64_STANDARD.encode(message.body()).into()),
    };
    Value::fields(about.into_iter().flatten().chain([body])).write_json(line);
    line.push(b'\n');
}

fn readable(message: &Message, line: &mut Vec<u8>) {
    let body = str::from_utf8(message.body()).map_or_else(|_| message.body().escape_ascii().to_string(), tame);
    let _ = writeln!(line, "{}  {body}", tame(&message.subject()));
    for (name, value) in message.headers().filter(|(name, _)| name != TYPE_HEADER) {
        let _ = writeln!(line, "    {}: {}", tame(&name), tame(&value));
    }
}
