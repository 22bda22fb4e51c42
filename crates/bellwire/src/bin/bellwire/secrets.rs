//! `bellwire password` and `bellwire token`.

use std::io::{IsTerminal, stdin};
use std::process::ExitCode;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};

use crate::Failure;
use crate::daemon::say;

pub fn password() -> Result<ExitCode, Failure> {
    let (mut line, terminal) = (String::new(), stdin().is_terminal().then(|| tcgetattr(stdin())).transpose()?);
    if let Some(mut silent) = terminal.clone() {
        silent.local_modes.remove(LocalModes::ECHO);
        tcsetattr(stdin(), OptionalActions::Now, &silent)?;
        say(format_args!("Password:"));
    }
    let read = stdin().read_line(&mut line);
    terminal.iter().try_for_each(|before| tcsetattr(stdin(), OptionalActions::Now, before))?;
    let hash = read.and_then(|_| {
        bellwire_net::hash_password(line.trim_start_matches('\u{FEFF}').trim_end_matches(['\r', '\n']))
    })?;
    println!("password = \"{hash}\"");
    Ok(ExitCode::SUCCESS)
}

pub fn token() -> Result<ExitCode, Failure> {
    // With only letters and digits it needs no escaping in a URL, and is still base64, as a webhook's secret is.
    let token = loop {
        let mut random = [0; 24];
        getrandom::fill(&mut random).map_err(|error| error.to_string())?;
        if let Some(token) = Some(BASE64_STANDARD.encode(random)).filter(|token| !token.contains(['+', '/'])) {
            break token;
        }
    };
    println!("{token}\ntoken = \"{}\"", bellwire_net::hash_token(&token));
    Ok(ExitCode::SUCCESS)
}
