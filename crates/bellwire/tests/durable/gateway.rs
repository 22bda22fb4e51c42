//! The event gateway, with omniORB clients compiled from the shipped IDL. Tests are named for the
//! rules in `docs/gateway.md`.

use std::io::Write;

use bellwire::core::Status;
use rustix::process::Signal;

use super::support::interop;
use super::support::omniorb::{ORB_OPTIONS, gateway, with_gateway_stubs};
use super::*;

const DAY: u32 = 86_400;

/// `interop/omniorb/gateway.cc`.
struct Peer(Process);

impl Peer {
    fn at(address: &str, key: &str) -> Self {
        Self(Process::start(gateway().arg(format!("corbaloc::{address}/{key}"))))
    }

    fn of(broker: &Broker) -> Self {
        Self::at(&broker.corba().unwrap().address().to_string(), "EventGateway")
    }

    fn say(&self, line: impl AsRef<str>) -> String {
        writeln!(self.0.child.stdin.as_ref().unwrap(), "{}", line.as_ref()).unwrap();
        self.0.stdout.next()
    }

    /// Registers the callback object `name` for `subjects`, and returns its id.
    fn register(&self, name: &str, timeout: u32, subjects: &[&str]) -> String {
        let id = self.say(format!("register {name} {timeout}"));
        subjects.iter().for_each(|subject| assert_eq!(self.say(format!("begin {id} {subject}")), "ok"));
        id
    }

    fn events<const N: usize>(&self) -> [String; N] {
        [(); N].map(|()| self.0.stderr.next())
    }
}

/// Publishes `{"n": number}`.
fn publish(broker: &Broker, subject: &str, numbers: impl IntoIterator<Item = u32>) {
    let publisher = broker.publisher();
    numbers.into_iter().for_each(|number| publisher.publish(subject, format!(r#"{{"n":{number}}}"#)).unwrap());
}

fn line(callback: &str, subject: &str, number: u32) -> String {
    format!("{callback} {subject} {{n=longlong:{number}}}")
}

fn status(broker: &Broker, id: &str) -> Option<Status> {
    broker.store().find("gateway", id).map(|named| named.subscriber().stats().status)
}

fn scene() -> (Broker, Peer, TempDir) {
    let (broker, directory) = embedded(|_| ());
    let peer = Peer::of(&broker);
    (broker, peer, directory)
}

#[test]
fn rule_01_one_gateway_serves_any_clients_and_callbacks() {
    let (broker, first, _directory) = scene();
    let second = Peer::of(&broker);
    let _ids = [first.register("x", DAY, &["a"]), first.register("y", DAY, &["b"]), second.register("z", DAY, &["a"])];
    publish(&broker, "a", [1]);
    assert_eq!((first.events(), second.events()), ([line("x", "a", 1)], [line("z", "a", 1)]));
    publish(&broker, "b", [2]);
    assert_eq!(first.events(), [line("y", "b", 2)]);
}

#[test]
fn rule_02_it_is_found_by_name_and_only_it_narrows() {
    let (broker, _directory) = embedded(|_| ());
    let peer = Peer::at(&broker.corba().unwrap().address().to_string(), "NameService");
    assert_eq!(peer.register("x", DAY, &["a"]).len(), 32);
    let answers = ["EventGateway", "EventService", "EventGateway other", "Nothing"]
        .map(|name| peer.say(format!("resolve {name}")));
    assert_eq!(answers, ["gateway", "other", "NotFound EventGateway", "NotFound Nothing"]);
}

#[test]
fn rule_03_a_client_that_has_deregistered_leaves_nothing_behind() {
    let (broker, peer, _directory) = scene();
    assert_eq!(peer.say(format!("deregister {}", peer.register("x", DAY, &["a"]))), "ok");
    drop(peer);
    assert!(broker.hub().subscribers().is_empty());
    assert_eq!(Peer::of(&broker).register("x", DAY, &["a"]).len(), 32);
}

#[test]
fn rule_04_events_come_as_a_sequence_once_it_is_registered_and_subscribed() {
    let (broker, peer, _directory) = scene();
    let id = peer.register("x", DAY, &[]);
    publish(&broker, "a", [0]);
    peer.say(format!("begin {id} a"));
    let mut batch = bellwire::core::Batch::default();
    (1..=3).for_each(|number| batch.push(bellwire::Event::new("a", &format!(r#"{{"n":{number}}}"#))).unwrap());
    pollster::block_on(broker.publisher().send(batch)).unwrap();
    assert_eq!((peer.events(), peer.say("calls x")), ([1, 2, 3].map(|number| line("x", "a", number)), "1".into()));
}

#[test]
fn rule_05_ids_are_unique_and_outlive_a_killed_client_and_a_killed_broker() {
    let directory = tempdir().unwrap();
    let server = Server::start(directory.path());
    let peer = Peer::at(&server.corba, "EventGateway");
    let (id, other) = (peer.register("x", DAY, &["a"]), peer.register("stays", DAY, &["b"]));
    assert_ne!(id, other);
    peer.say("destroy x");
    let client = server.client();
    client.publish("a", r#"{"n":1}"#).and_then(|()| client.close()).unwrap();
    drop(server);
    let server = Server::start(directory.path());
    server.client().publish("b", r#"{"n":2}"#).unwrap();
    assert_eq!(peer.events(), [line("stays", "b", 2)]);
    let returned = Peer::at(&server.corba, "EventGateway");
    assert_eq!((returned.say(format!("reregister {id} y {DAY}")), returned.events()), (id, [line("y", "a", 1)]));
}

#[test]
fn rule_06_the_timeout_is_in_seconds_and_runs_only_from_an_error() {
    let (broker, peer, _directory) = scene();
    let id = peer.register("x", 1, &["a"]);
    peer.say("destroy x");
    std::thread::sleep(Duration::from_millis(1200));
    let start = std::time::Instant::now();
    publish(&broker, "a", [1]);
    eventually("it is deregistered", || status(&broker, &id).is_none());
    assert!(start.elapsed() >= Duration::from_secs(1));
    assert_eq!(broker.hub().dropped().get(DropReason::Unreachable), 1);
}

#[test]
fn rule_07_an_error_makes_it_inactive_until_a_retry_succeeds() {
    let (broker, _directory) = embedded(|config| config.corba.gateway.call_timeout = Duration::from_millis(500));
    let peer = Peer::of(&broker);
    let id = peer.register("x", DAY, &["a"]);
    peer.say("refuse x a");
    publish(&broker, "a", 1..=3);
    eventually("it is inactive", || status(&broker, &id) == Some(Status::Inactive));
    peer.say("refuse x");
    assert_eq!(peer.events(), [1, 2, 3].map(|number| line("x", "a", number)));
    eventually("it is active", || status(&broker, &id) == Some(Status::Active));
    eventually("its answers have come", || broker.hub().subscribers().iter().all(|each| each.queued().events == 0));
    peer.0.signal(Signal::STOP);
    publish(&broker, "a", [4]);
    eventually("hanging has made it inactive", || status(&broker, &id) == Some(Status::Inactive));
    peer.0.signal(Signal::CONT);
    assert_eq!((peer.events(), broker.hub().dropped().total()), ([line("x", "a", 4)], 0));
}

#[test]
fn rule_08_a_new_object_gets_the_old_queue_only_within_the_timeout() {
    let (broker, peer, _directory) = scene();
    let (id, brief) = (peer.register("x", DAY, &["a"]), peer.register("brief", 1, &["b"]));
    publish(&broker, "a", [1]);
    peer.events::<1>();
    eventually("it is acknowledged", || broker.store().find("gateway", &id).unwrap().subscriber().queued().events == 0);
    drop(peer);
    publish(&broker, "a", [2, 3]);
    publish(&broker, "b", [4]);
    eventually("the brief one is deregistered", || status(&broker, &brief).is_none());
    let peer = Peer::of(&broker);
    assert_eq!(peer.say(format!("reregister {brief} y {DAY}")), "InvalidCallbackId");
    assert_eq!(peer.say(format!("reregister {id} y 1")), id);
    publish(&broker, "a", [5]);
    assert_eq!(peer.events(), [2, 3, 5].map(|number| line("y", "a", number)));
    drop(peer);
    publish(&broker, "a", [6]);
    eventually("the new timeout has applied", || status(&broker, &id).is_none());
}

#[test]
fn rule_09_deregistering_drops_the_queue_and_ends_the_subscriptions() {
    let (broker, peer, _directory) = scene();
    let id = peer.register("x", DAY, &["a", "b"]);
    peer.say("destroy x");
    publish(&broker, "a", 1..=3);
    assert_eq!(peer.say(format!("deregister {id}")), "ok");
    publish(&broker, "b", [4]);
    assert_eq!((broker.hub().dropped().get(DropReason::Disconnected), broker.hub().dropped().total()), (3, 3));
    assert_eq!(peer.say(format!("reregister {id} y {DAY}")), "InvalidCallbackId");
}

#[test]
fn rule_10_ending_one_subscription_leaves_the_others_and_what_is_queued() {
    let (broker, peer, _directory) = scene();
    let id = peer.register("x", DAY, &["a", "b"]);
    peer.say("refuse x a");
    publish(&broker, "a", [1]);
    assert_eq!([peer.say(format!("end {id} a")), peer.say(format!("end {id} never.begun"))], ["ok", "ok"]);
    publish(&broker, "a", [2]);
    publish(&broker, "b", [3]);
    peer.say("refuse x");
    assert_eq!(peer.events(), [line("x", "a", 1), line("x", "b", 3)]);
}

#[test]
fn rule_11_ten_callbacks_may_subscribe_to_one_subject_also_after_a_restart() {
    let (broker, peer, directory) = scene();
    let ids: Vec<_> = (0..10).map(|_| peer.register("x", DAY, &["a.b"])).collect();
    broker.stop();
    let broker =
        Broker::start(Config::default().with_corba(HostPort::loopback(0)).with_data_dir(directory.path())).unwrap();
    let peer = Peer::of(&broker);
    let [eleventh, twelfth] = [(); 2].map(|()| peer.register("x", DAY, &["a.*"]));
    assert_eq!([&eleventh, &ids[0]].map(|id| peer.say(format!("begin {id} a.b"))), ["FailedRegistration", "ok"]);
    peer.say(format!("end {} a.b", ids[0]));
    peer.say(format!("deregister {}", ids[1]));
    let answers = [&eleventh, &twelfth, &ids[0]].map(|id| peer.say(format!("begin {id} a.b")));
    assert_eq!(answers, ["ok", "ok", "FailedRegistration"]);
}

#[test]
fn rule_12_wildcards_stand_for_one_field_or_the_rest() {
    let (broker, one, _directory) = scene();
    let rest = Peer::of(&broker);
    let _ids = [one.register("x", DAY, &["a.b.*"]), rest.register("y", DAY, &["a.b.>"])];
    ["a.b", "a.b.d.e", "a.b.c"].iter().for_each(|subject| publish(&broker, subject, [1]));
    assert_eq!(
        (one.events(), rest.events()),
        ([line("x", "a.b.c", 1)], [line("y", "a.b.d.e", 1), line("y", "a.b.c", 1)])
    );
}

#[test]
fn rule_13_a_subject_is_not_validated() {
    let (broker, peer, _directory) = scene();
    peer.register("x", DAY, &["nobody.publishes", "a..b", ">.a", "", "a*", "last"]);
    ["a.b", "b.a", "ab", "last"].iter().for_each(|subject| publish(&broker, subject, [1]));
    assert_eq!(peer.events(), [line("x", "last", 1)]);
}

#[test]
fn rule_14_a_repeated_subject_is_ignored_and_overlapping_ones_each_deliver() {
    let (broker, peer, _directory) = scene();
    peer.register("x", DAY, &["a.b", "a.b", "a.>"]);
    publish(&broker, "a.b", [1]);
    publish(&broker, "a.c", [2]);
    assert_eq!(peer.events(), [line("x", "a.b", 1), line("x", "a.b", 1), line("x", "a.c", 2)]);
}

#[test]
fn rule_15_a_backlog_holds_nobody_up_and_comes_in_order_in_calls_that_the_orb_takes() {
    let (broker, peer, _directory) = scene();
    let (id, client) = (peer.register("x", DAY, &["a"]), client(&broker));
    peer.say("destroy x");
    // Each of these grows some forty times as it is encoded.
    let nested = vec!["{}"; 100].join(",");
    (0..2000).for_each(|number| client.publish("a", &format!(r#"{{"n":{number},"l":[{nested}]}}"#)).unwrap());
    client.flush(PATIENCE).unwrap();
    peer.say(format!("reregister {id} y {DAY}"));
    (0..2000).for_each(|number| {
        assert!(peer.events::<1>()[0].starts_with(&format!("y a {{n=longlong:{number} l={{}} l={{}}")))
    });
    assert!((50..200).contains(&peer.say("calls y").parse().unwrap()));
}

#[test]
fn rule_16_unknown_ids_and_failed_registrations_raise() {
    let (_broker, peer, _directory) = scene();
    for call in ["reregister unknown x 5", "deregister unknown", "begin unknown a", "end unknown a"] {
        assert_eq!(peer.say(call), "InvalidCallbackId");
    }
    let id = peer.register("x", DAY, &[]);
    for arguments in ["nil 5", "x 0", "x -1"] {
        assert_eq!(
            [peer.say(format!("register {arguments}")), peer.say(format!("reregister {id} {arguments}"))],
            ["FailedRegistration"; 2]
        );
    }
    let (denying, _directory) = embedded(|config| config.runtime.callbacks.deny = vec!["127.0.0.0/8".parse().unwrap()]);
    assert_eq!(Peer::of(&denying).say("register x 5"), "FailedRegistration");
}

#[test]
fn events_of_every_protocol_become_fields_and_what_cannot_is_dropped_alone() {
    let (broker, _directory) = embedded(|config| config.lwes.listen = Some(HostPort::loopback(0)));
    let (peer, publisher) = (Peer::of(&broker), broker.publisher());
    peer.register("x", DAY, &["a", "cos.>", "lwes.>"]);
    let json =
        r#"{"s":"e","in":{"b":true,"z":null},"ints":[1,2],"reals":[0.5],"texts":["p","q"],"mixed":[1,0.5],"none":[]}"#;
    let typed = Value::fields([
        ("u8", 1_u8.into()),
        ("i16", (-2_i16).into()),
        ("f", 0.5_f32.into()),
        ("l", vec![Value::I32(3)].into()),
    ]);
    for body in [json, r#"{"nul":"\u0000"}"#, "hi", "7"] {
        publisher.publish("a", body).unwrap();
    }
    publisher.publish_value("a", &typed).unwrap();
    support::omniorb::supply(support::omniorb::omniorb(&broker.corba().unwrap().ior(), ""), "common_long");
    let datagram = b"\x04A::B\x00\x01\x02ip\x06\x04\x03\x02\x01";
    std::net::UdpSocket::bind("127.0.0.1:0").unwrap().send_to(datagram, broker.lwes_address().unwrap()).unwrap();
    let [rest @ .., from_lwes] = peer.events::<6>();
    let expected = [
        "x a {s=string:e in={b=boolean:1 z=kind:0} ints=LongLongSeq:1,2 reals=DoubleSeq:0.5 texts=string:p texts=string:q \
         mixed=longlong:1 mixed=double:0.5 none=LongLongSeq:}",
        "x a {data=OctetSeq:104,105}",
        "x a {data=longlong:7}",
        "x a {u8=octet:1 i16=short:-2 f=float:0.5 l=LongSeq:3}",
        "x cos.EventService {data=long:-7}",
    ];
    assert_eq!(rest, expected);
    assert!(from_lwes.starts_with("x lwes.A.B {ip=ulong:16909060 "), "{from_lwes}");
    assert_eq!(broker.hub().dropped().get(DropReason::Refused), 1);
}

#[test]
fn an_event_that_is_refused_or_too_large_for_the_orb_waits_while_the_rest_go_on() {
    let (broker, peer, _directory) = scene();
    let id = peer.register("x", DAY, &["a"]);
    peer.say("refuse x :13}");
    publish(&broker, "a", [12, 13]);
    broker.publisher().publish("a", vec![0xFF; 3 << 20]).unwrap();
    publish(&broker, "a", [14]);
    assert_eq!(peer.events(), [line("x", "a", 12), line("x", "a", 14)]);
    eventually("the two are set aside", || status(&broker, &id) == Some(Status::Active));
    peer.say("refuse x nothing");
    assert_eq!(peer.events(), [line("x", "a", 13)]);
    assert_eq!((status(&broker, &id), broker.hub().dropped().total()), (Some(Status::Active), 0));
}

#[test]
fn the_example_misses_nothing_between_its_runs() {
    let (broker, directory) = embedded(|_| ());
    let start = || {
        let mut example = with_gateway_stubs("gateway-example", interop("../examples/gateway/subscriber.cc"));
        let gateway = format!("corbaloc::{}/EventGateway", broker.corba().unwrap().address());
        let example =
            Process::start(example.args(ORB_OPTIONS).args([&gateway, "alarms.>"]).arg(directory.path().join("id")));
        example.stderr.find("listening");
        example
    };
    drop(start());
    broker.publisher().publish("alarms.fan", r#"{"rack":3,"state":"stopped"}"#).unwrap();
    assert_eq!(start().stdout.next(), "alarms.fan rack=3 state=stopped");
}
