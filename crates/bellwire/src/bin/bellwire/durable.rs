//! `bellwire durable`.

use std::io::Write;
use std::process::ExitCode;

use serde_json::value::RawValue;

use crate::Failure;
use crate::connect::Server;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print each durable subscriber's counters, as JSON lines
    List(Server),
    /// Print one's counters, settings and subscriptions, as JSON
    Info(Arguments),
    /// Delete one, and drop what it has queued
    Delete(Arguments),
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The subscriber's name
    name: String,
    #[command(flatten)]
    server: Server,
}

pub fn run(command: Command) -> Result<ExitCode, Failure> {
    match command {
        Command::List(server) => {
            for subscriber in server.connect()?.list_durables()? {
                writeln!(std::io::stdout(), "{subscriber}")?;
            }
        }
        Command::Info(Arguments { name, server }) => {
            let info: Box<RawValue> = server.connect()?.durable_info(&name)?;
            writeln!(std::io::stdout(), "{info}")?;
        }
        Command::Delete(Arguments { name, server }) => server.connect()?.delete_durable(&name)?,
    }
    Ok(ExitCode::SUCCESS)
}
