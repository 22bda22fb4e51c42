//! `bellwire dead`.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use bellwire::client::DeadLetters;

use crate::Failure;
use crate::connect::Server;
use crate::daemon::say;
use crate::terminal::tame;

/// A queue that is gone fails all its letters alike, so only this many failures are shown.
const FAILURES_SHOWN_MAX: usize = 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the dead letters, oldest first, as JSON lines
    List(Choice),
    /// Queue dead letters again, each for the consumer that gave it up
    Retry(Change),
    /// Remove dead letters for good
    Drop(Change),
}

#[derive(clap::Args)]
pub struct Choice {
    /// The letters' numbers, which `list` shows as seq
    #[arg(value_name = "NUMBER")]
    numbers: Vec<u64>,
    /// Those of this consumer, as `list` shows it, or of the durable subscriber with this name
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Args)]
pub struct Change {
    #[command(flatten)]
    choice: Choice,
    /// Every letter
    #[arg(long, conflicts_with_all = ["numbers", "consumer"], required_unless_present_any = ["numbers", "consumer"])]
    all: bool,
}

impl Choice {
    /// Each request to make, with the number of the letter that it must find.
    fn requests(&self) -> Vec<(DeadLetters, Option<u64>)> {
        let narrow = |letters: DeadLetters| match &self.consumer {
            Some(consumer) => letters.of_consumer(consumer),
            None => letters,
        };
        match &self.numbers[..] {
            [] => vec![(narrow(DeadLetters::all()), None)],
            numbers => numbers.iter().map(|&number| (narrow(DeadLetters::number(number)), Some(number))).collect(),
        }
    }
}

pub fn run(command: Command) -> Result<ExitCode, Failure> {
    let (Command::List(choice) | Command::Retry(Change { choice, .. }) | Command::Drop(Change { choice, .. })) =
        &command;
    let (client, mut done, mut failed) = (choice.server.connect_once()?, 0, Vec::new());
    for (letters, number) in choice.requests() {
        let found_before = done + failed.len() as u64;
        match command {
            Command::List(_) => {
                for letter in client.dead_letters(letters) {
                    match print(&letter?.to_string()) {
                        // As in `bellwire dead list | head`.
                        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(ExitCode::SUCCESS),
                        printed => printed?,
                    }
                    done += 1;
                }
            }
            Command::Retry(_) => {
                let retried = client.retry_dead_letters(letters)?;
                done += retried.count;
                failed.extend(retried.failed);
            }
            Command::Drop(_) => done += client.drop_dead_letters(letters)?,
        }
        if let Some(number) = number.filter(|_| done + failed.len() as u64 == found_before) {
            failed.push((number, "there is no such letter".into()));
        }
    }
    match command {
        Command::List(_) => {}
        Command::Retry(_) => say(format_args!("bellwire: retried {done} dead letter(s)")),
        Command::Drop(_) => say(format_args!("bellwire: dropped {done} dead letter(s)")),
    }
    for (number, cause) in failed.iter().take(FAILURES_SHOWN_MAX) {
        say(format_args!("bellwire: dead letter {number}: {}", tame(cause)));
    }
    if failed.len() > FAILURES_SHOWN_MAX {
        say(format_args!("bellwire: and {} more failed", failed.len() - FAILURES_SHOWN_MAX));
    }
    Ok(if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print(line: &str) -> io::Result<()> {
    let mut output = io::stdout();
    if output.is_terminal() { writeln!(output, "{}", tame(line)) } else { writeln!(output, "{line}") }
}
