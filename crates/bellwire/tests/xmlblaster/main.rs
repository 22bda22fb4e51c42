//! xmlBlaster, from outside: over SOCKET by hand, and with real libraries on the other wires.

#![cfg(all(feature = "xmlblaster", feature = "nats", feature = "settings"))]

mod bad_input;
mod callbacks;
mod client;
mod command;
mod messages;
mod peers;
mod sessions;
mod spread;
mod storage;
#[path = "../support/mod.rs"]
mod support;

use bellwire::xmlblaster::{Wire, code};
use bellwire::{Broker, Config, DropReason, HostPort};

use client::{Client, attribute};
use support::{PATIENCE, Process, QUIET, bellwire, eventually, interop, output_of};

const CALLBACK: &str = "<callback type='SOCKET'/>";
/// A callback whose session outlives its connection.
const PATIENT: &str = "<callback type='SOCKET' retries='-1' delay='20'/>";

fn start_with(change: impl FnOnce(&mut Config)) -> Broker {
    let mut config = Config::default();
    Wire::ALL.into_iter().for_each(|wire| *config.xmlblaster.listener(wire) = Some(HostPort::loopback(0)));
    config.drain_timeout = QUIET;
    change(&mut config);
    Broker::start(config).unwrap()
}

fn start() -> Broker {
    start_with(|_| ())
}

fn address(broker: &Broker, wire: Wire) -> String {
    broker.xmlblaster().unwrap().address(wire).unwrap().to_string()
}

/// `more` goes into the login's QoS.
fn login(broker: &Broker, name: &str, more: &str) -> Client {
    Client::open(&address(broker, Wire::Socket)).login(name, more).unwrap()
}

/// A session that has subscribed to `oid`.
fn subscriber(broker: &Broker, name: &str, more: &str, oid: &str) -> Client {
    let mut client = login(broker, name, more);
    client.subscribe(oid, "");
    client
}

fn dead_messages(broker: &Broker) -> Client {
    subscriber(broker, "undertaker", CALLBACK, "__sys__deadMessage")
}

fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

/// The whole answer to one HTTP request.
fn http(address: &str, request: &str) -> String {
    use std::io::{Read, Write};
    let (mut stream, mut answer) = (std::net::TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}
