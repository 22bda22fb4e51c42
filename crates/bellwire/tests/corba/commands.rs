//! `bellwire serve` and `bellwire lweventcpp`.

use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use super::support::omniorb::{consuming, omniorb, supply};
use super::support::{OUTWARD_ADDRESS, Process, bellwire, in_own_network, output_of};
use super::*;

fn lweventcpp(directory: &Path, options: &str) -> Process {
    Process::start(bellwire().arg("lweventcpp").args(options.split_whitespace()).current_dir(directory))
}

#[test]
fn serve_says_where_it_listens_and_on_either_signal_drains_and_exits_0() {
    for signal in [Signal::INT, Signal::TERM] {
        let mut server = Process::start(bellwire().args(["serve", "--corba", "127.0.0.1:0", "--threads", "2"]));
        let line = server.stderr.find("corbaloc:");
        let channel = line.rsplit(' ').next().unwrap();
        server.stderr.find("ready");
        let consumer = Consumer::listen(|_| Answer::Return);
        consumer.join(channel);
        consumer.pause(true);
        let mut supplier = Supplier::connect(channel);
        supplier.push_all(0..100);
        server.signal(signal);
        let accepted = (100..).find(|&number| supplier.push(number).is_err_and(|name| name == "TRANSIENT")).unwrap();
        consumer.pause(false);
        assert!(server.wait().success());
        consumer.expect(0..accepted);
    }
}

#[test]
fn by_default_serve_takes_port_2809_on_loopback_only() {
    in_own_network(|| {
        let server = Process::start(bellwire().arg("serve"));
        server.stderr.find("ready");
        assert_eq!(Supplier::connect("corbaloc::127.0.0.1/EventService").push(0), Ok(()));
        assert!(std::net::TcpStream::connect((OUTWARD_ADDRESS, 2809)).is_err());
    });
}

#[test]
fn drops_are_logged_with_the_consumer_and_the_cause() {
    let server = Process::start(bellwire().args(["serve", "--corba", "127.0.0.1:0"]));
    let line = server.stderr.find("corbaloc:");
    let (channel, consumer) = (line.rsplit(' ').next().unwrap(), Consumer::listen(|_| Answer::Raise("MARSHAL", 1)));
    consumer.join(channel);
    Supplier::connect(channel).push_all([0]);
    let logged = server.stderr.find("dropped 1 event(s), refused");
    assert!(logged.contains(&consumer.address.to_string()) && logged.contains("MARSHAL"), "{logged}");
}

#[test]
fn lweventcpp_prints_its_ior_and_banner_and_applies_its_options() {
    let directory = tempfile::tempdir().unwrap();
    let options = "-EventServiceChannelMaxSize 4 -EventServiceProxyMaxSize 2 -EventServiceChannelPushMode REJECT \
                   -EventServiceProxyPushMode BLOCK -EventServiceProxyStackSize 65536 -ORBLogLevel 3";
    let server = lweventcpp(directory.path(), options);
    let ior = server.stdout.next();
    assert_eq!(std::fs::read_to_string(directory.path().join("EventService.ior")).unwrap().trim(), ior);
    let banner = [(); 7].map(|()| server.stdout.next()).join("\n");
    let wanted = "\nEventService has started\n  ChannelMaxSize : 4\n  ProxyMaxSize : 2\n  ChannelPushMode : REJECT\n  \
                  ProxyPushMode : BLOCK\n  ProxyStackSize : 65536";
    assert_eq!(banner, wanted);
    server.stderr.find("-ORBLogLevel 3");
    server.stderr.find("to open it, add -ORBPOAEndpoints");
    let (stalled, mut supplier) = (Consumer::listen(|_| Answer::Return), Supplier::connect(&ior));
    stalled.pause(true);
    stalled.join(&ior);
    assert_eq!((0..).find(|&number| supplier.push(number).is_err()), Some(6));
}

#[test]
fn lweventcpp_answers_to_its_link_and_serves_a_fixed_endpoint() {
    in_own_network(|| {
        let directory = tempfile::tempdir().unwrap();
        (0..2).for_each(|_| drop(output_of(bellwire().arg("aliases").arg(directory.path()))));
        let mut command = Command::new(directory.path().join("lweventcpp"));
        command.args(["-ORBPOAEndpoints", "EventService:iiop:localhost:7000"]).current_dir(&directory);
        let server = Process::start(&mut command);
        server.stdout.find("has started");
        assert_eq!(supply(omniorb("corbaloc:iiop:localhost:7000/EventService", ""), "common_long").len(), 1);
    });
}

#[test]
fn lweventcpp_serves_omniorb_on_a_unix_socket_both_ways_and_removes_it() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = bellwire();
    command.args(["lweventcpp", "-EventServiceUIOP"]).current_dir(&directory).env("TMPDIR", directory.path());
    let mut server = Process::start(&mut command);
    let ior = server.stdout.next();
    let unix_only = |options: &str| {
        let mut peer = omniorb(&ior, options);
        peer.args(["-ORBclientTransportRule", "* unix", "-ORBserverTransportRule", "* unix"]);
        peer
    };
    let consumer = consuming(unix_only(&format!("-ORBendPoint giop:unix:{}/consumer", directory.path().display())));
    assert_eq!(supply(unix_only(""), "common_struct")[0].1, consumer.stdout.next());
    let sockets = || directory.path().read_dir().unwrap().filter(|file| format!("{file:?}").contains(".sock")).count();
    assert_eq!(sockets(), 1);
    server.signal(Signal::TERM);
    assert!(server.wait().success() && sockets() == 0);
}

#[test]
fn a_mistake_in_an_option_is_an_error_that_names_it() {
    let directory = tempfile::tempdir().unwrap();
    for options in [
        "-EventServiceChannelMaxSize 10k",
        "-EventServiceProxyMaxSize 0",
        "-EventServiceProxyMaxSize",
        "-EventServiceProxyStackSize -1",
        "-EventServiceChannelPushMode reject",
        "-EventServiceProxyPushMode DROP",
        "-EventServiceProxyMaxSise 5",
        "-ORBPOAEndpoints iiop:localhost:1",
        "-ORBPOAEndpoints EventService:iiop:localhost:http",
    ] {
        let mut server = lweventcpp(directory.path(), options);
        server.stderr.find(options.split(' ').next().unwrap());
        assert_eq!(server.wait().code(), Some(1), "{options}");
    }
    let mut help = lweventcpp(directory.path(), "-help");
    assert!(help.stdout.find("-EventServiceChannelMaxSize").contains("10240"));
    assert_eq!(help.wait().code(), Some(1));
}
