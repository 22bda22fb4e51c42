//! Sessions with `spread='all'` that have an address down.

use std::net::TcpListener;

use super::peers::Receiver;
use super::*;

fn spread(callbacks: &str) -> String {
    format!("<queue spread='all' callTimeout='2000'>{callbacks}</queue>")
}

/// The lengths of the queues that are not empty.
fn queued(broker: &Broker) -> Vec<usize> {
    let lengths = broker.hub().subscribers().into_iter().map(|subscriber| subscriber.queued().events);
    lengths.filter(|&length| length > 0).collect()
}

#[test]
fn an_address_that_is_down_holds_up_no_other_and_misses_nothing() {
    let (broker, other) = (start(), Receiver::start("XMLRPC", 99, ""));
    let (qos, mut publisher) = (spread(&format!("{PATIENT}{}", other.callback(""))), login(&broker, "publisher", ""));
    let mut joe = login(&broker, "joe/1", &qos);
    let id = joe.subscribe("t", "");
    drop(joe);
    publisher.publish_all("t", &numbers(0..20));
    assert_eq!(other.contents(20), numbers(0..20));
    eventually("only the backlog is left", || queued(&broker) == [20]);

    let mut joe = login(&broker, "joe/1", &qos);
    publisher.publish_all("t", &numbers(20..30));
    assert_eq!(other.contents(10), numbers(20..30));
    let first = joe.update();
    assert_eq!((&*first.content, attribute(&first.qos, "id")), ("0", &*id));
    assert_eq!(joe.contents(29), numbers(1..30));
    eventually("it has caught up", || queued(&broker).is_empty());
    publisher.publish("t", "direct", "");
    assert_eq!([joe.contents(1), other.contents(1)].concat(), ["direct"; 2]);
    assert_eq!(broker.hub().dropped().total(), 0);
}

#[test]
fn an_address_that_hangs_is_waited_for_only_once() {
    let (broker, hanging) = (start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let callback = format!("<callback type='XMLRPC'>http://{}/</callback>", hanging.local_addr().unwrap());
    let mut joe = subscriber(&broker, "joe", &spread(&format!("{callback}{PATIENT}")), "t");
    login(&broker, "publisher", "").publish_all("t", &numbers(0..200));
    assert_eq!(joe.contents(200), numbers(0..200));
    eventually("all are in its backlog", || queued(&broker) == [200]);
    assert_eq!(broker.hub().dropped().total(), 0);
}

#[test]
fn a_persistent_sessions_backlog_survives_a_restart() {
    let (directory, other) = (tempfile::tempdir().unwrap(), Receiver::start("XMLRPC", 99, ""));
    let start = || start_with(|config| config.store.set_directory(directory.path()));
    let (broker, qos) = (start(), format!("<persistent/>{}", spread(&format!("{PATIENT}{}", other.callback("")))));
    login(&broker, "joe/1", &qos).subscribe("t", "<persistent/>");
    login(&broker, "publisher", "").publish_all("t", &["a", "b"]);
    assert_eq!(other.contents(2), ["a", "b"]);
    eventually("only the backlog is left", || queued(&broker) == [2]);
    broker.stop();

    let broker = start();
    let mut joe = login(&broker, "joe/1", &qos);
    login(&broker, "publisher", "").publish("t", "c", "");
    assert_eq!((joe.contents(3).concat(), other.contents(1).concat()), ("abc".into(), "c".into()));
    joe.ask("disconnect", "", "").unwrap();
    assert!(broker.store().all("xmlblaster").iter().all(|named| !named.profile().stored));
}

#[test]
fn a_login_with_one_address_gets_the_first_backlog_and_the_others_are_dead_messages() {
    let (broker, other) = (start(), Receiver::start("XMLRPC", 99, ""));
    let (mut dead, mut publisher) = (dead_messages(&broker), login(&broker, "publisher", ""));
    drop(subscriber(&broker, "joe/1", &spread(&(PATIENT.repeat(2) + &other.callback(""))), "t"));
    publisher.publish_all("t", &["a", "b"]);
    assert_eq!(other.contents(2), ["a", "b"]);
    eventually("only the backlogs are left", || queued(&broker) == [2, 2]);
    let mut joe = login(&broker, "joe/1", PATIENT);
    publisher.publish("t", "c", "");
    assert_eq!((joe.contents(3).concat(), dead.contents(2).concat()), ("abc".into(), "ab".into()));
}

#[test]
fn while_every_address_is_down_messages_are_queued_once() {
    let broker = start();
    drop(subscriber(&broker, "joe/1", &spread(&PATIENT.repeat(2)), "t"));
    login(&broker, "publisher", "").publish_all("t", &["a", "b"]);
    std::thread::sleep(QUIET);
    assert_eq!(queued(&broker), [2]);
    assert_eq!(login(&broker, "joe/1", PATIENT).contents(2), ["a", "b"]);
    assert_eq!(broker.hub().dropped().total(), 0);
}

#[test]
fn the_session_ends_only_when_the_retries_have_run_out_at_every_address() {
    let (broker, other) = (start(), Receiver::start("XMLRPC", 2, ""));
    let (mut dead, mut publisher) = (dead_messages(&broker), login(&broker, "publisher", ""));
    let callbacks = format!("<callback retries='3' delay='20'/>{}", other.callback(""));
    drop(subscriber(&broker, "joe/1", &spread(&callbacks), "t"));
    for content in ["a", "b"] {
        publisher.publish("t", content, "");
        assert_eq!([other.contents(1), dead.contents(1)].concat(), [content; 2]);
    }
    publisher.publish("t", "ends the other", "");
    eventually("the session ends", || {
        broker.hub().subscribers().iter().all(|subscriber| !subscriber.options().name.contains("joe"))
    });
}
