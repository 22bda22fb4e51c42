//! What an operator uses, from outside: access control, TLS, HTTP, the status page, the cluster link and the demo.

#![cfg(all(feature = "demo", feature = "manual", feature = "settings"))]

mod access;
#[allow(dead_code, reason = "xmlBlaster's own tests use the rest")]
#[path = "../xmlblaster/client.rs"]
mod blaster;
#[path = "../corba/by_hand.rs"]
mod by_hand;
mod cluster;
mod commands;
mod http;
mod limits;
mod manual;
mod permissions;
mod revocation;
mod status;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod webhooks;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use bellwire::Value;
use bellwire::client::Client;
use bellwire::lwes::{Address, Builder, Emitter};
use rustix::process::Signal;
use tempfile::TempDir;

use support::omniorb::{consuming, omniorb, supply};
use support::{PATIENCE, Process, QUIET, bellwire, eventually, installed, interop, output_of};

/// `bellwire serve` with every listener, and a directory for its files.
struct Site {
    process: Process,
    directory: TempDir,
    corba: String,
    nats: String,
    lwes: String,
    socket: String,
    xmlrpc: String,
    http: String,
}

impl Site {
    fn start(settings: &str) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), settings)
    }

    fn start_in(directory: TempDir, settings: &str) -> Self {
        Self::start_on("127.0.0.1:0", directory, settings)
    }

    fn start_on(address: &str, directory: TempDir, settings: &str) -> Self {
        std::fs::write(directory.path().join("s.toml"), format!("drain_timeout = '1s'\n{settings}")).unwrap();
        let mut command = bellwire();
        command.args(["serve", "--config", "s.toml", "--data-dir", "data"]).current_dir(&directory);
        command.args(
            ["--corba", "--nats", "--lwes", "--xmlblaster", "--xmlrpc", "--http"]
                .map(|flag| format!("{flag}={address}")),
        );
        let process = Process::start(&mut command);
        let said: String = std::iter::repeat_with(|| process.stderr.next() + ",")
            .take_while(|line| !line.contains(": ready"))
            .collect();
        let [corba, nats, lwes, socket, xmlrpc, http] = ["CORBA", "NATS", "LWES", "SOCKET", "XML-RPC", "HTTP"]
            .map(|wire| said.split_once(&format!("{wire} on ")).expect(&said).1.split(',').next().unwrap().to_owned());
        Self { process, directory, corba, nats, lwes, socket, xmlrpc, http }
    }

    /// Gives what the broker then says.
    fn reload(&self, settings: &str) -> String {
        std::fs::write(self.directory.path().join("s.toml"), settings).unwrap();
        self.process.signal(Signal::HUP);
        self.process.stderr.find(" settings")
    }

    /// `login` is empty, or ends with `@`.
    fn client(&self, login: &str) -> Client {
        Client::connect(&format!("nats://{login}{}", self.nats)).unwrap()
    }

    fn channel(&self) -> String {
        format!("corbaloc::{}/EventService", self.corba)
    }

    /// The status and the body of the answer to `line`, such as `GET /`. `headers` are whole lines.
    fn ask(&self, line: &str, headers: &str, body: &str) -> (u16, String) {
        let (mut stream, mut answer) =
            (self.send(line, &format!("{headers}Content-Length: {}\r\n", body.len())), String::new());
        stream.get_mut().write_all(body.as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.trim_end().into())
    }

    fn send(&self, line: &str, headers: &str) -> BufReader<TcpStream> {
        let mut stream = TcpStream::connect(&self.http).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let host = if headers.contains("Host:") { String::new() } else { format!("Host: {}\r\n", self.http) };
        write!(stream, "{line} HTTP/1.1\r\n{host}Connection: close\r\n{headers}\r\n").unwrap();
        BufReader::new(stream)
    }

    /// The data of each server-sent event.
    fn stream(&self, path: &str, headers: &str) -> impl Iterator<Item = String> + use<> {
        let mut lines = self.send(&format!("GET {path}"), headers).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "HTTP/1.1 200 OK");
        let start = std::time::Instant::now();
        // Comments keep coming, so the socket never times out.
        lines
            .take_while(move |_| start.elapsed() < PATIENCE)
            .filter_map(|line| line.strip_prefix("data: ").map(String::from))
    }

    fn status(&self) -> String {
        self.ask("GET /status", "", "").1
    }

    fn emit(&self, name: &str) {
        let mut emitter = Emitter::connect(&Address::new(self.lwes.parse().unwrap())).unwrap();
        emitter.emit(Builder::new(name).set("n", 1_u16).finish().unwrap()).unwrap();
    }
}

fn subscribed(client: Client, pattern: &str) -> Client {
    client.subscribe(pattern).unwrap();
    client
}

/// The next message's subject and body.
#[track_caller]
fn next(client: &Client) -> String {
    let message = client.receive(PATIENCE).unwrap();
    format!("{} {}", message.subject(), String::from_utf8_lossy(message.body()))
}

fn python(script: &str) -> Command {
    let mut command = Command::new(installed("python/bin/python"));
    command.arg("-u").arg(interop(script));
    command
}

/// A user whose token is its name with `-token` after it.
fn user(name: &str, publish: &[&str], subscribe: &[&str]) -> String {
    let token = bellwire_net::hash_token(&format!("{name}-token"));
    format!("[users.{name}]\ntoken = '{token}'\npublish = {publish:?}\nsubscribe = {subscribe:?}\n")
}

fn bearer(name: &str) -> String {
    format!("Authorization: Bearer {name}-token\r\n")
}

/// Makes `name.pem` and `name.key`, for that name and for loopback. With no `issuer` it is an authority.
fn certify(directory: &Path, name: &str, issuer: Option<&str>) {
    let own = format!(
        "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} -keyout {name}.key -out {name}.pem"
    );
    let issued = issuer.map_or("-addext keyUsage=keyCertSign".into(), |issuer| {
        format!("-CA {issuer}.pem -CAkey {issuer}.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{name},IP:127.0.0.1")
    });
    output_of(Command::new("openssl").args(own.split(' ')).args(issued.split(' ')).current_dir(directory));
}

/// A directory with the authority `ca`, and its certificates for `names`.
fn certified(names: &[&str]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    certify(directory.path(), "ca", None);
    names.iter().for_each(|name| certify(directory.path(), name, Some("ca")));
    directory
}

/// What `command` says as it fails.
#[track_caller]
fn failure_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(!output.status.success(), "{command:?} should have failed");
    String::from_utf8(output.stderr).unwrap()
}
