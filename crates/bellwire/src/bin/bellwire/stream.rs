//! `bellwire stream`.

use std::io::Write;
use std::process::ExitCode;

use bellwire::client::StreamInfo;

use crate::Failure;
use crate::connect::Server;
use crate::daemon::say;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print each stream's contents and settings, as JSON lines
    List(Server),
    /// Print one's contents and settings, as JSON
    Info(Arguments),
    /// Remove a stream's events; its numbers go on
    Purge {
        #[command(flatten)]
        stream: Arguments,
        /// Only those whose numbers are below this
        #[arg(long, value_name = "NUMBER")]
        before: Option<u64>,
    },
    /// Remove one event
    Remove {
        #[command(flatten)]
        stream: Arguments,
        /// The event's number
        number: u64,
    },
    /// Delete a stream and its events; one that is in the settings is made anew at the next reload or start
    Delete(Arguments),
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The stream's name
    name: String,
    #[command(flatten)]
    server: Server,
}

pub fn run(command: Command) -> Result<ExitCode, Failure> {
    match command {
        Command::List(server) => server.connect_once()?.streams()?.iter().try_for_each(print)?,
        Command::Info(Arguments { name, server }) => print(&server.connect_once()?.stream_info(&name)?)?,
        Command::Purge { stream: Arguments { name, server }, before } => {
            let removed = server.connect_once()?.purge_stream(&name, before)?;
            say(format_args!("bellwire: removed {removed} event(s)"));
        }
        Command::Remove { stream: Arguments { name, server }, number } => {
            server.connect_once()?.remove_from_stream(&name, number)?
        }
        Command::Delete(Arguments { name, server }) => {
            let client = server.connect_once()?;
            // Its user may have the right to delete it, and not to describe it.
            let is_in_settings = client.stream_info(&name).is_ok_and(|stream| !stream.subjects.is_empty());
            say(format_args!("bellwire: deleted {name}, with {} event(s)", client.delete_stream(&name)?));
            if is_in_settings {
                say(format_args!(
                    "bellwire: it is still in the settings, but stores nothing until the next reload or start"
                ));
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn print(stream: &StreamInfo) -> Result<(), Failure> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(stream)?)?)
}
