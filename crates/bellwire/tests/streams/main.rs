//! Streams, dead letters and backups, from outside: the program, its commands, stock clients and real kills.

#![cfg(all(feature = "http", feature = "lwes", feature = "nats", feature = "settings"))]

mod backup;
mod dead_letters;
mod followers;
mod http;
mod managing;
mod publishing;
mod relay;
mod replay;
mod settings;
mod sharing;
#[path = "../support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::ops::RangeInclusive;
use std::process::Command;
use std::time::Duration;

use bellwire::client::{Client, Error, Options, Outgoing, Start, Subscription, Tcp};
use rustix::process::Signal;
use serde_json::{Value as Json, json};
use tempfile::{TempDir, tempdir};

use relay::Relay;
use support::{PATIENCE, Process, QUIET, bellwire, eventually, output_of};

const ORDERS: &str = "[streams.orders]\nsubjects = ['orders.>']\n";

/// `bellwire serve`, with its settings in `s.toml` and its data in `data`.
struct Server {
    process: Process,
    directory: TempDir,
    nats: String,
    lwes: String,
    http: String,
}

impl Server {
    fn start(settings: &str) -> Self {
        let directory = tempdir().unwrap();
        std::fs::write(directory.path().join("s.toml"), settings).unwrap();
        Self::start_in(directory)
    }

    fn start_in(directory: TempDir) -> Self {
        let mut command = bellwire();
        command.args(["serve", "--config", "s.toml", "--data-dir", "data"]).current_dir(&directory);
        let process =
            Process::start(command.args(["--nats", "--lwes", "--http"].map(|flag| format!("{flag}=127.0.0.1:0"))));
        let address = |wire| process.stderr.find(wire).split([' ', ',']).nth(3).unwrap().to_owned();
        let [nats, lwes, http] = ["NATS on", "LWES on", "HTTP on"].map(address);
        process.stderr.find("ready");
        Self { process, directory, nats, lwes, http }
    }

    fn kill_and_restart(self) -> Self {
        drop(self.process);
        Self::start_in(self.directory)
    }

    /// Gives what the broker then says.
    fn reload(&self, settings: &str) -> String {
        std::fs::write(self.directory.path().join("s.toml"), settings).unwrap();
        self.process.signal(Signal::HUP);
        let mut lines = std::iter::repeat_with(|| self.process.stderr.next());
        lines.find(|line| line.contains("reloaded") || line.contains("kept the old")).unwrap()
    }

    fn client(&self) -> Client {
        self.client_as("")
    }

    /// One that does not reconnect, since the next broker has another port. `login` is empty, or ends with `@`.
    fn client_as(&self, login: &str) -> Client {
        let mut options = Options::default();
        options.reconnect_for = Duration::ZERO;
        Client::connect_with(Tcp(format!("nats://{login}{}", self.nats)), options).unwrap()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = bellwire();
        command.args(arguments.split(' ')).env("BELLWIRE_SERVER", &self.nats).current_dir(&self.directory);
        command
    }

    /// The JSON lines that a command prints.
    #[track_caller]
    fn lines(&self, arguments: &str) -> Vec<Json> {
        output_of(&mut self.command(arguments)).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// What a command says as it fails.
    #[track_caller]
    fn failure(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(!output.status.success(), "{arguments} should have failed");
        String::from_utf8(output.stderr).unwrap()
    }

    /// Publishes `{"n":N}` for each of `numbers`, and waits until they are stored.
    fn publish(&self, subject: &str, numbers: RangeInclusive<u64>) {
        let client = self.client();
        for number in numbers {
            client.publish(subject, &json!({ "n": number }).to_string()).unwrap();
        }
        client.flush(PATIENCE).unwrap();
    }

    /// A client on a plain socket, as a stock one would be.
    fn raw(&self) -> Raw {
        let mut raw = Raw(BufReader::new(connect(&self.nats)));
        raw.exchange("CONNECT {\"verbose\":false,\"headers\":true,\"no_responders\":true}\r\nSUB _INBOX.me 0\r\n");
        raw
    }
}

fn connect(address: &str) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

struct Raw(BufReader<TcpStream>);

impl Raw {
    fn send(&mut self, operations: &str) {
        self.0.get_mut().write_all(operations.as_bytes()).unwrap();
    }

    /// The next operation, with its payload.
    fn next(&mut self) -> String {
        let mut operation = String::new();
        assert_ne!(self.0.read_line(&mut operation).unwrap(), 0, "the connection has ended");
        if operation.starts_with("MSG") || operation.starts_with("HMSG") {
            let size: u64 = operation.trim_end().rsplit(' ').next().unwrap().parse().unwrap();
            self.0.by_ref().take(size + 2).read_to_string(&mut operation).unwrap();
        }
        operation.strip_suffix("\r\n").unwrap().into()
    }

    /// Sends `operations` and a `PING`, and returns what comes before the `PONG`.
    fn exchange(&mut self, operations: &str) -> Vec<String> {
        self.send(&format!("{operations}PING\r\n"));
        std::iter::repeat_with(|| self.next()).take_while(|operation| operation != "PONG").collect()
    }

    /// The body of the one answer to a request.
    #[track_caller]
    fn ask(&mut self, subject: &str, body: &str) -> Json {
        let [answer] = &self.exchange(&format!("PUB {subject} _INBOX.me {}\r\n{body}\r\n", body.len()))[..] else {
            panic!("{subject} should have one answer");
        };
        body_of(answer)
    }
}

fn body_of(message: &str) -> Json {
    serde_json::from_str(message.rsplit("\r\n").next().unwrap()).unwrap()
}

/// An `HPUB` whose headers are `block`, from `NATS/1.0` to the empty line.
fn publish_with(subject_and_reply: &str, block: &str, body: &str) -> String {
    format!("HPUB {subject_and_reply} {} {}\r\n{block}{body}\r\n", block.len(), block.len() + body.len())
}

/// The stream numbers of the next `count` messages.
#[track_caller]
fn numbers(client: &Client, count: usize) -> Vec<u64> {
    (0..count).map(|_| client.receive(PATIENCE).unwrap().stream_number().unwrap()).collect()
}

/// One field of each line.
fn column(lines: &[Json], pointer: &str) -> Json {
    lines.iter().map(|line| line.pointer(pointer).cloned().unwrap_or_default()).collect()
}

/// A user whose token is its name.
fn user(name: &str, publish: &[&str], subscribe: &[&str]) -> String {
    format!(
        "[users.{name}]\ntoken = '{}'\npublish = {publish:?}\nsubscribe = {subscribe:?}\n",
        bellwire::hash_token(name)
    )
}

#[track_caller]
fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}
