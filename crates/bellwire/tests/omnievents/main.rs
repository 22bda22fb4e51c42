//! The factory, naming, the pull model and restarts, from outside: with omniEvents' own tools, omniNames and real kills.

#![cfg(all(feature = "omnievents", feature = "gateway"))]

#[path = "../corba/by_hand.rs"]
mod by_hand;
mod commands;
mod factory;
mod naming;
mod pull;
mod restart;
#[path = "../support/mod.rs"]
mod support;

use std::path::Path;
use std::process::Command;

use bellwire::{Broker, Config, DropReason, HostPort};
use bellwire_giop::{ObjectRef, Writer};
use rustix::process::Signal;
use tempfile::tempdir;

use by_hand::{Answer, Consumer, Object, Supplier};
use support::omniorb::{consuming, deploy, omniorb, supply};
use support::{Process, bellwire, eventually, in_own_network, output_of};

/// For tests in their own network.
const FACTORY: &str = "corbaloc::127.0.0.1:11169/omniEvents";
const OWN_NAMING: &str = "NameService=corbaname::127.0.0.1:11169";
const OMNINAMES: &str = "NameService=corbaname::127.0.0.1";

fn embedded(adjust: impl FnOnce(&mut Config)) -> Broker {
    let mut config = Config::default().with_corba(HostPort::loopback(0));
    adjust(&mut config);
    Broker::start(config).unwrap()
}

fn url(broker: &Broker, key: &str) -> String {
    format!("corbaloc::{}/{key}", broker.corba().unwrap().address())
}

fn omnievents(directory: &Path) -> Command {
    let mut command = bellwire();
    command.args(["omniEvents", "-f", "-l"]).arg(directory).env("OMNIORB_CONFIG", "/dev/null");
    command
}

fn ready(command: &mut Command) -> Process {
    let process = Process::start(command);
    process.stderr.find("ready");
    process
}

fn omninames(directory: &Path) -> Process {
    let process = Process::start(Command::new("omniNames").args(["-start", "-always", "-datadir"]).arg(directory));
    process.stderr.find("Root context is");
    process
}

/// Runs one of omniORB's or omniEvents' tools.
fn tool(naming: &str, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(["-ORBInitRef", naming]).args(words);
    command
}

/// Makes a channel, with `criteria` that are unsigned longs, and returns its reference.
fn create(factory: &str, name: &str, criteria: &[(&str, u32)]) -> Result<String, String> {
    let made = Object::open(factory).follow_with("create_object", |writer| {
        writer.u32(1).string("EventChannel").string("object interface").u32(1 + criteria.len() as u32);
        writer.string("InsName").u32(18).u32(0).string(name);
        criteria.iter().for_each(|(name, number)| _ = writer.string(name).u32(5).u32(*number));
    });
    made.map(|channel| channel.reference.to_string())
}

fn consumer_of(channel: &str) -> Consumer {
    let consumer = Consumer::listen(|_| Answer::Return);
    consumer.join(channel);
    consumer
}

fn error<T>(name: &str) -> Result<T, String> {
    Err(name.into())
}

fn nil(writer: &mut Writer<'_>) {
    ObjectRef::write_nil(writer);
}

/// A connected `ProxyPullSupplier`.
fn pull_consumer(channel: &str) -> Result<Object, String> {
    let mut proxy = Object::open(channel).follow("for_consumers")?.follow("obtain_pull_supplier")?;
    proxy.call("connect_pull_consumer", nil).map(|_| proxy)
}

/// The results of a `pull` that has got `number`.
fn pulled(number: u32) -> Result<Vec<u8>, String> {
    Ok([5, number].map(u32::to_be_bytes).concat())
}
