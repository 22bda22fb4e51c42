//! `bellwire pub`.

use std::ffi::OsString;
use std::io::{BufRead, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::Duration;

use bellwire::client::{Error, Outgoing};
use bellwire_nats::streams::EXPECTED_HEADER;

use crate::Failure;
use crate::connect::Server;

/// How long to wait for a stream to say whether it took a conditional message.
const RECEIPT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to publish, such as cos.EventService
    subject: String,
    /// The message. Without it, each line of standard input that is not blank is one
    #[arg(allow_negative_numbers = true)]
    body: Option<OsString>,
    /// A header for each message
    #[arg(long, short = 'H', value_name = "NAME:VALUE", value_parser = header)]
    header: Vec<(String, String)>,
    #[command(flatten)]
    server: Server,
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    text.split_once(':').map(|(name, value)| (name.trim().into(), value.trim().into())).ok_or("expected NAME:VALUE")
}

pub fn run(Arguments { subject, body, header: headers, server }: Arguments) -> Result<ExitCode, Failure> {
    let client = server.connect()?;
    let is_conditional = headers.iter().any(|(name, _)| name.eq_ignore_ascii_case(EXPECTED_HEADER));
    let publish = |body: &[u8]| -> Result<(), Failure> {
        let message = headers.iter().fold(Outgoing::new(body), |message, (name, value)| message.header(name, value));
        if !is_conditional {
            return Ok(client.publish(&subject, message)?);
        }
        match client.publish_stored(&subject, message, RECEIPT_TIMEOUT) {
            Ok(receipt) => Ok(writeln!(std::io::stdout(), "{}", receipt.number)?),
            Err(Error::NoResponders | Error::Timeout) => {
                Err(format!("no stream has confirmed that it stored {subject}").into())
            }
            Err(error) => Err(error.into()),
        }
    };
    match body {
        Some(body) => publish(body.as_bytes())?,
        None => {
            for (line, number) in std::io::stdin().lock().split(b'\n').zip(1..) {
                let line = line?;
                let line = line.strip_prefix("\u{FEFF}".as_bytes()).filter(|_| number == 1).unwrap_or(&line);
                if !line.trim_ascii().is_empty() {
                    let body = line.strip_suffix(b"\r").unwrap_or(line);
                    publish(body).map_err(|error| format!("line {number}: {error}; the lines before it were sent"))?;
                }
            }
        }
    }
    // Slow subscribers may hold the last lines back for any time, and a dead broker ends the wait.
    client.flush(Duration::MAX)?;
    Ok(ExitCode::SUCCESS)
}
