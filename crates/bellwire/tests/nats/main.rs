//! NATS, the crossings to it, the Rust client, the settings and the commands, from outside.

#![cfg(all(feature = "nats", feature = "corba", feature = "settings"))]

mod back_pressure;
mod callbacks;
mod client;
mod commands;
mod crossing;
mod differential;
mod official_clients;
mod protocol;
mod settings;
#[path = "../support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use bellwire::client::{Client, Options};
use bellwire::{Broker, Config, DropReason, HostPort, Value};

use support::{PATIENCE, QUIET, eventually};

fn start_with(adjust: impl FnOnce(&mut Config)) -> Broker {
    let mut config = Config::default().with_nats(HostPort::loopback(0));
    adjust(&mut config);
    Broker::start(config).unwrap()
}

fn start() -> Broker {
    start_with(|_| ())
}

fn address(broker: &Broker) -> String {
    broker.nats_address().unwrap().to_string()
}

fn client(broker: &Broker) -> Client {
    broker.client(Options::default()).unwrap()
}

fn next_body(client: &Client) -> String {
    String::from_utf8(client.receive(PATIENCE).unwrap().body().to_vec()).unwrap()
}

/// A client on a plain socket.
struct Raw {
    socket: BufReader<TcpStream>,
    info: String,
}

impl Raw {
    fn open(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut raw = Self { socket: BufReader::new(stream), info: String::new() };
        raw.info = raw.next().unwrap();
        raw
    }

    /// A quiet client with headers, which has done `first`.
    fn connect(broker: &Broker, first: &str) -> Self {
        let mut raw = Self::open(&address(broker));
        let connect = r#"CONNECT {"verbose":false,"pedantic":false,"headers":true,"no_responders":true}"#;
        assert_eq!(raw.exchange(&format!("{connect}\r\n{first}")), [""; 0]);
        raw
    }

    fn send(&mut self, bytes: &str) {
        self.socket.get_mut().write_all(bytes.as_bytes()).unwrap();
    }

    /// The next operation with its payload, or `None` at the close.
    fn next(&mut self) -> Option<String> {
        let mut operation = String::new();
        match self.socket.read_line(&mut operation) {
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionReset => return None,
            read => read.unwrap().checked_sub(1)?,
        };
        if operation.starts_with("MSG") || operation.starts_with("HMSG") {
            let size: u64 = operation.trim_end().rsplit(' ').next().unwrap().parse().unwrap();
            assert_eq!(self.socket.by_ref().take(size + 2).read_to_string(&mut operation).unwrap() as u64, size + 2);
        }
        Some(operation.strip_suffix("\r\n").unwrap().into())
    }

    /// Sends `bytes` and a `PING`, and returns what comes before the `PONG`, or up to `closed`.
    fn exchange(&mut self, bytes: &str) -> Vec<String> {
        let _ = self.socket.get_mut().write_all(format!("{bytes}PING\r\n").as_bytes());
        let mut answers = Vec::new();
        loop {
            match self.next() {
                Some(operation) if operation == "PONG" => return answers,
                Some(operation) if operation == "PING" || operation.starts_with("INFO") => {}
                Some(operation) => answers.push(operation),
                None => return [answers, vec!["closed".into()]].concat(),
            }
        }
    }
}
