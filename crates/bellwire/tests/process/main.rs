//! The program as a process: its log, its signals and its start, and what happens when a part of a broker dies.

#![cfg(all(feature = "demo", feature = "settings"))]

mod failure;
mod logging;
mod protection;
mod signals;
#[path = "../support/mod.rs"]
mod support;
mod system;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use rustix::process::Signal;
use tempfile::tempdir;

use support::{PATIENCE, Process, QUIET, bellwire, eventually, in_own_network, output_of};

fn serve(options: &[&str]) -> Command {
    let mut command = bellwire();
    command.args(["serve", "--nats", "127.0.0.1:0"]).args(options);
    command
}

/// Each older program that runs a broker, in the foreground, with its files in the working directory.
const OLDER_COMMANDS: [&[&str]; 4] =
    [&["omniEvents", "-f", "-l", "."], &["tao_cosevent"], &["lweventcpp"], &["xmlBlaster"]];

/// The program in `directory`, where it finds no files but the test's.
fn confined(directory: &std::path::Path, words: &[&str]) -> Command {
    let mut command = bellwire();
    command.args(words).current_dir(directory).env("HOME", directory).env_remove("PROJECT_HOME");
    command.env("OMNIORB_CONFIG", "/dev/null").env("XDG_STATE_HOME", directory);
    command
}

/// The address at the end of a line such as `NATS on 127.0.0.1:4222`.
fn address_in(line: &str) -> String {
    line.trim_end().rsplit(' ').next().unwrap().into()
}

/// A NATS connection.
struct Client(BufReader<TcpStream>);

impl Client {
    fn connect(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut client = Self(BufReader::new(stream));
        client.send("CONNECT {\"verbose\":false}\r\n");
        client
    }

    /// Returns once the broker has handled `operations`.
    #[track_caller]
    fn send(&mut self, operations: &str) {
        self.0.get_mut().write_all(format!("{operations}PING\r\n").as_bytes()).unwrap();
        assert!((&mut self.0).lines().any(|line| line.unwrap() == "PONG"));
    }
}
