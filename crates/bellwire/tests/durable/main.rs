//! Durable subscribers and the event gateway, from outside: real clients, real files and real kills.

#![cfg(all(feature = "nats", feature = "gateway", feature = "lwes", feature = "settings"))]

mod clients;
mod faults;
mod gateway;
#[path = "../support/mod.rs"]
mod support;

use std::path::Path;
use std::time::Duration;

use bellwire::client::{Client, Durable, Error, Options, Outgoing, Subscription, Tcp};
use bellwire::{Broker, Config, DropReason, HostPort, Value};
use tempfile::{TempDir, tempdir};

use support::{PATIENCE, Process, QUIET, bellwire, eventually, output_of};

/// The program, on ports of its own choice.
struct Server {
    process: Process,
    nats: String,
    corba: String,
}

impl Server {
    fn command(directory: &Path) -> std::process::Command {
        let mut command = bellwire();
        command.args(["serve", "--nats", "127.0.0.1:0", "--corba", "127.0.0.1:0", "--data-dir"]).arg(directory);
        command
    }

    fn start(directory: &Path) -> Self {
        Self::of(Process::start(&mut Self::command(directory)))
    }

    fn of(process: Process) -> Self {
        let address = |protocol| process.stderr.find(protocol).split([' ', ',']).nth(3).unwrap().to_owned();
        let (corba, nats) = (address("CORBA on"), address("NATS on"));
        process.stderr.find("ready");
        Self { process, nats, corba }
    }

    /// One that does not reconnect, since the next broker has another port.
    fn client(&self) -> Client {
        let mut options = Options::default();
        options.reconnect_for = Duration::ZERO;
        Client::connect_with(Tcp(self.nats.clone()), options).unwrap()
    }
}

fn embedded(adjust: impl FnOnce(&mut Config)) -> (Broker, TempDir) {
    let directory = tempdir().unwrap();
    let mut config = Config::default().with_nats(HostPort::loopback(0)).with_corba(HostPort::loopback(0));
    config = config.with_data_dir(directory.path());
    adjust(&mut config);
    (Broker::start(config).unwrap(), directory)
}

fn client(broker: &Broker) -> Client {
    broker.client(Options::default()).unwrap()
}

/// Makes a durable subscriber, and leaves it.
fn leave_durable(client: &Client, name: &str, pattern: &str) {
    client.manage_durable("open", name, &Value::fields([("subscriptions", vec![pattern.into()].into())])).unwrap();
}

/// Receives and acknowledges `count` messages.
fn bodies(client: &Client, count: usize) -> Vec<String> {
    let next = |_| {
        let message = client.receive(PATIENCE).unwrap();
        client.acknowledge(&message).unwrap();
        String::from_utf8(message.body().into()).unwrap()
    };
    (0..count).map(next).collect()
}

fn queued(client: &Client, name: &str) -> usize {
    let info = client.manage_durable("info", name, &Value::fields([])).unwrap();
    info.field("queued").unwrap().as_integer().unwrap() as usize
}
