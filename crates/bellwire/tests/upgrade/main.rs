//! Data directories that a released program wrote must open whole.
//!
//! Each module has `write`, which makes its part of a directory, `check_backlog`, which takes what was left waiting,
//! and `check_live`, which sends new events through what was defined. A directory names the ports of its callbacks,
//! so every test runs in a network of its own.

#![cfg(all(feature = "gateway", feature = "http", feature = "nats", feature = "settings", feature = "xmlblaster"))]

#[path = "../corba/by_hand.rs"]
mod by_hand;
mod channels;
mod durable;
mod fixture;
mod gateway;
mod receivers;
#[path = "../xmlblaster/client.rs"]
#[allow(dead_code, reason = "each test program uses its own part")]
mod socket_client;
#[path = "../support/mod.rs"]
mod support;
mod webhooks;
mod xmlblaster;

use std::process::Command;
use std::time::Duration;

use bellwire::client::{Client, Options, Tcp};
use rustix::process::Signal;

use fixture::Fixture;
use receivers::Receivers;
use support::{PATIENCE, Process, bellwire, in_own_network};

const CORBA: &str = "127.0.0.1:2809";
const NATS: &str = "127.0.0.1:4222";
const XMLBLASTER: &str = "127.0.0.1:7607";

struct Server(Process);

impl Server {
    fn start(fixture: &Fixture) -> Self {
        Self::start_with(bellwire(), fixture, "")
    }

    fn start_with(program: Command, fixture: &Fixture, settings: &str) -> Self {
        let process = Self::launch(program, fixture, settings);
        process.stderr.find("ready");
        Self(process)
    }

    fn launch(mut program: Command, fixture: &Fixture, settings: &str) -> Process {
        let file = fixture.data().with_file_name("bellwire.toml");
        std::fs::write(&file, format!("{settings}\n{}", webhooks::settings())).unwrap();
        program.args(["serve", "--corba", CORBA, "--nats", NATS, "--xmlblaster", XMLBLASTER]);
        Process::start(program.arg("--config").arg(file).arg("--data-dir").arg(fixture.data()))
    }

    fn stop(mut self, signal: Signal) {
        self.0.signal(signal);
        assert_eq!(self.0.wait().success(), signal != Signal::KILL);
    }
}

fn client() -> Client {
    let mut options = Options::default();
    options.reconnect_for = Duration::ZERO;
    Client::connect_with(Tcp(NATS.into()), options).unwrap()
}

/// Returns once they are stored.
fn publish(subject: &str, bodies: &[&str]) {
    let client = client();
    for body in bodies {
        client.publish(subject, body).unwrap();
    }
    client.flush(PATIENCE).unwrap();
}

fn check_backlog(fixture: &Fixture, receivers: &Receivers) {
    durable::check_backlog();
    gateway::check_backlog(fixture, receivers);
    webhooks::check_backlog(receivers);
    xmlblaster::check_backlog(fixture, receivers);
}

/// It also shows that nothing of the backlog comes again.
fn check_live(fixture: &Fixture, receivers: &Receivers, round: u32) {
    durable::check_live(round);
    gateway::check_live(fixture, receivers, round);
    webhooks::check_live(receivers, round);
    xmlblaster::check_live(fixture, receivers, round);
    channels::check_live(fixture, receivers, round);
}

/// The program is first started and ended once for each of `idle_runs`, with nothing delivered.
fn opens_whole(name: &str, idle_runs: &[Signal]) {
    in_own_network(|| {
        let fixture = Fixture::unpack(name);
        for &signal in idle_runs {
            Server::start(&fixture).stop(signal);
        }
        let receivers = Receivers::listen();
        let server = Server::start(&fixture);
        check_backlog(&fixture, &receivers);
        check_live(&fixture, &receivers, 1);
        server.stop(Signal::TERM);
        let _server = Server::start(&fixture);
        check_live(&fixture, &receivers, 2);
    });
}

#[test]
fn format_1_opens_after_a_stop() {
    opens_whole("format-1/stopped", &[]);
}

#[test]
fn format_1_opens_after_a_kill() {
    opens_whole("format-1/killed", &[]);
}

#[test]
fn format_1_keeps_its_backlog_through_a_first_run_that_is_killed() {
    opens_whole("format-1/stopped", &[Signal::KILL]);
}

#[test]
fn format_1_keeps_its_backlog_through_a_first_run_that_is_stopped() {
    opens_whole("format-1/killed", &[Signal::TERM, Signal::KILL]);
}

#[test]
fn format_1_opens_after_kills_during_its_first_starts() {
    in_own_network(|| {
        let fixture = Fixture::unpack("format-1/killed");
        // Each start gets a little further than the one before.
        for step in 0..40 {
            let _process = Server::launch(bellwire(), &fixture, "");
            std::thread::sleep(Duration::from_millis(2) * step);
        }
        let receivers = Receivers::listen();
        let _server = Server::start(&fixture);
        check_backlog(&fixture, &receivers);
        check_live(&fixture, &receivers, 1);
    });
}

#[test]
fn format_1_keeps_new_acknowledgements_of_old_events() {
    in_own_network(|| {
        let fixture = Fixture::unpack("format-1/killed");
        let server = Server::start(&fixture);
        durable::acknowledge_part_of_the_backlog();
        server.stop(Signal::KILL);
        let _server = Server::start(&fixture);
        durable::check_rest_of_the_backlog();
    });
}

/// Has the program at `BELLWIRE_RELEASE` write the fixture `BELLWIRE_FIXTURE`, such as `format-1/killed`.
#[test]
#[ignore = "it writes a fixture, and needs a released program"]
fn write_fixture() {
    let [program, name] = ["BELLWIRE_RELEASE", "BELLWIRE_FIXTURE"].map(|name| std::env::var(name).expect(name));
    in_own_network(|| {
        let mut fixture = Fixture::empty();
        // With little room the segments are small, so that there are several, and some are compacted.
        let server = Server::start_with(Command::new(program), &fixture, "[store]\ndisk_limit = '4 MiB'");
        channels::write(&mut fixture);
        durable::write_bulk();
        durable::write();
        gateway::write(&mut fixture);
        webhooks::write();
        xmlblaster::write(&mut fixture);
        server.stop(if name.ends_with("killed") { Signal::KILL } else { Signal::TERM });
        fixture.pack(&name);
    });
}
