//! `bellwire pub`.

use std::ffi::OsString;
use std::io::BufRead;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::Duration;

use bellwire::client::Outgoing;

use crate::Failure;
use crate::connect::Server;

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
    let publish = |body: &[u8]| {
        client.publish(
            &subject,
            headers.iter().fold(Outgoing::new(body), |message, (name, value)| message.header(name, value)),
        )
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
