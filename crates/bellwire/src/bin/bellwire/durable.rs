//! `bellwire durable`.

use std::io::Write;
use std::process::ExitCode;

use bellwire::Value;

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
    let lines = match command {
        Command::List(server) => server.connect()?.list_durables()?,
        Command::Info(Arguments { name, server }) => {
            vec![server.connect()?.manage_durable("info", &name, &Value::fields([]))?]
        }
        Command::Delete(Arguments { name, server }) => server.connect()?.delete_durable(&name).map(|()| Vec::new())?,
    };
    lines.iter().try_for_each(|line| writeln!(std::io::stdout(), "{line}"))?;
    Ok(ExitCode::SUCCESS)
}
