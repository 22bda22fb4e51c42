//! omniORB, Combat and omniEvents, unmodified, and the addresses that references give them.

use std::process::Command;

use bellwire_giop::ObjectRef;

use super::support::omniorb::{consuming, omniorb, supply};
use super::support::{OUTWARD_ADDRESS, Process, in_own_network, interop, output_of};
use super::*;

fn combat(channel: &str) -> Command {
    let mut command = Command::new("tclsh");
    command.arg(interop("combat/peer.tcl")).arg(channel);
    command
}

/// An ORB's options, and the words in the names of the samples that it cannot carry.
const KINDS: [(&str, &[&str]); 4] = [
    ("-ORBmaxGIOPVersion 1.0", &["wide", "utf8"]),
    ("-ORBmaxGIOPVersion 1.1 -ORBnativeCharCodeSet UTF-8", &["wide", "utf8"]),
    ("-ORBnativeCharCodeSet ISO-8859-1", &["utf8"]),
    ("-ORBnativeCharCodeSet UTF-8", &[]),
];

#[test]
fn every_kind_of_any_crosses_between_every_version_and_code_set() {
    let channel = Channel::start();
    let consumers = KINDS.map(|(options, _)| consuming(omniorb(&channel.ior, options)));
    let beyond = |limits: &[&str], name: &str| limits.iter().any(|word| name.contains(word));
    let mut refused = 0;
    for (supplier, its_limits) in KINDS {
        let samples = supply(omniorb(&channel.ior, supplier), "");
        assert!(samples.len() >= 36);
        for (name, form) in samples {
            if !form.contains(':') {
                assert!(beyond(its_limits, &name), "{supplier} could not send {name}: {form}");
                continue;
            }
            for (consumer, (options, limits)) in consumers.iter().zip(KINDS) {
                if beyond(limits, &name) {
                    refused += 1;
                } else {
                    assert_eq!(consumer.stdout.next(), form, "{name} from {supplier} to {options}");
                }
            }
        }
    }
    assert_eq!(channel.broker.hub().dropped().total(), refused);
}

#[test]
fn an_event_above_omniorbs_size_limit_is_the_only_one_that_it_loses() {
    let channel = Channel::start();
    let (consumer, mut supplier) = (consuming(omniorb(&channel.ior, "")), channel.supplier());
    [1, 3 << 20, 30 << 20, 2].into_iter().for_each(|length| supplier.push_octets(length).unwrap());
    assert_eq!([consumer.stdout.next(), consumer.stdout.next()].map(|form| form[..3].to_owned()), ["11:", "12:"]);
    assert_eq!(channel.broker.hub().dropped().total(), 2);
}

#[test]
fn combat_supplies_and_consumes_beside_omniorb() {
    let channel = Channel::start();
    let utf_8 = || omniorb(&channel.ior, "-ORBnativeCharCodeSet UTF-8");
    let (tcl, cxx) = (consuming(combat(&channel.ior)), consuming(utf_8()));
    let samples = supply(utf_8(), "common");
    output_of(combat(&channel.ior).arg("supply"));
    let values = ["-7", "0.1", "café", "quality \u{1} latitude -2.25 year 3 serial -1099511627776", "Ж日 x"];
    for (value, (name, form)) in values.iter().zip(&samples).cycle().take(10) {
        assert_eq!(tcl.stdout.next(), *value);
        assert_eq!(cxx.stdout.next(), *form, "{name}");
    }
    drop(channel);
    assert_eq!([tcl.stdout.next(), cxx.stdout.next()], ["disconnected", "disconnected"]);
}

#[test]
fn events_pass_through_omnievents_and_back_into_another_channel() {
    in_own_network(|| {
        let (first, last, data) = (Channel::start(), Channel::start(), tempfile::tempdir().unwrap());
        let omnievents = Process::start(Command::new("omniEvents").args(["-f", "-v", "-l"]).arg(data.path()));
        omnievents.stderr.find("IOR:");
        // It fails to find a naming service, but only after it has made the channel.
        Command::new("eventc")
            .args(["-c", "100000", "-i", "middle", "corbaloc::127.0.0.1:11169/omniEvents"])
            .output()
            .unwrap();
        let middle = "corbaloc::127.0.0.1:11169/middle";
        output_of(Command::new("eventf").args([&first.ior, middle]));
        output_of(Command::new("eventf").args([middle, &last.ior]));
        let consumer = last.consumer();
        first.supplier().push_all(0..200);
        consumer.expect(0..200);
    });
}

fn on_every_address(wildcard: &str, adjust: impl FnOnce(&mut Config)) -> Channel {
    let mut config = Config::default().with_corba(format!("{wildcard}:2809").parse().unwrap());
    config.access.open = true;
    adjust(&mut config);
    Channel::from(config)
}

fn places(reference: &ObjectRef) -> Vec<String> {
    reference.endpoints().iter().map(ToString::to_string).collect()
}

fn ip(arguments: &str) {
    output_of(Command::new("ip").args(arguments.split(' ')));
}

#[test]
fn a_reference_to_a_stopped_broker_does_not_lead_to_one_on_the_callers_loopback() {
    in_own_network(|| {
        let far = on_every_address("0.0.0.0", |_| ()).ior;
        let near = Channel::from(Config::default().with_corba(HostPort::loopback(2809)));
        let consumer = near.consumer();
        let output = omniorb(&far, "").arg("supply").output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("TRANSIENT"), "{output:?}");
        assert!(consumer.events().is_empty());
    });
}

#[test]
fn references_leave_out_the_addresses_that_every_machine_has() {
    in_own_network(|| {
        for (bridge, address) in [("docker0", "172.17.0.1"), ("br-0123456789ab", "172.18.0.1"), ("br-lan", "192.0.2.2")]
        {
            ip(&format!("link add {bridge} up type bridge"));
            ip(&format!("address add {address}/32 dev {bridge}"));
        }
        for wildcard in ["0.0.0.0", "[::]"] {
            let channel = on_every_address(wildcard, |_| ());
            assert_eq!(places(&channel.ior.parse().unwrap()), [&format!("{OUTWARD_ADDRESS}:2809"), "192.0.2.2:2809"]);
        }
    });
}

#[test]
fn a_remote_client_gets_the_address_that_it_used_and_nothing_that_is_local() {
    in_own_network(|| {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("s");
        // The broker starts before the network does.
        ip(&format!("address delete {OUTWARD_ADDRESS}/32 dev lo"));
        let _channel = on_every_address("0.0.0.0", |config| config.corba.unix_socket = Some(socket.clone()));
        ip(&format!("address add {OUTWARD_ADDRESS}/32 dev lo"));
        let given =
            |host| places(&Object::supplier_proxy(&format!("corbaloc::{host}:2809/EventService")).unwrap().reference);
        assert_eq!(given(OUTWARD_ADDRESS), [format!("{OUTWARD_ADDRESS}:2809")]);
        let local = given("127.0.0.1");
        assert!(local.contains(&socket.display().to_string()) && local.contains(&"127.0.0.1:2809".into()), "{local:?}");
    });
}

#[test]
fn a_wildcard_cannot_be_advertised() {
    let mut config = Config::default().with_corba(HostPort::loopback(0));
    config.corba.orb.advertised = Some("0.0.0.0:2809".parse().unwrap());
    assert!(Broker::start(config).err().unwrap().to_string().contains("cannot advertise 0.0.0.0"));
}
