//! Slow and stalled subscribers.

use std::thread;
use std::time::Duration;

use bellwire::core::subject::Pattern;
use bellwire::core::{QueueRule, Status};
use bellwire::{Overflow, QueueLimits};

use super::*;

/// The end of the `INFO` that a stalled subscriber is sent last.
const SLOW_CONSUMER: &str = r#""bellwire_error":"Slow Consumer"}"#;

const SIZE: usize = 4000;

fn small_queues(stall_timeout: Option<Duration>) -> Broker {
    start_with(|config| (config.nats.queue.bytes, config.nats.stall_timeout) = (1 << 20, stall_timeout))
}

/// Publishes numbered messages from another thread.
fn flood(from: &Raw, subject: &'static str, count: usize) -> thread::JoinHandle<()> {
    let mut stream = from.socket.get_ref().try_clone().unwrap();
    thread::spawn(move || {
        (0..count).for_each(|number| {
            stream.write_all(format!("PUB {subject} {SIZE}\r\n{number:>SIZE$}\r\n").as_bytes()).unwrap()
        })
    })
}

#[track_caller]
fn expect_numbers(raw: &mut Raw, numbers: std::ops::Range<usize>) {
    for number in numbers {
        assert_eq!(raw.next().unwrap().rsplit(' ').next(), Some(&*number.to_string()));
    }
}

fn is_blocking(broker: &Broker) -> bool {
    broker.hub().subscribers().iter().any(|subscriber| subscriber.stats().blocking > 0)
}

#[test]
fn a_slow_subscriber_holds_only_its_own_publishers_and_loses_nothing() {
    let broker = small_queues(None);
    let (mut slow, held) = (Raw::connect(&broker, "SUB slow 1\r\n"), Raw::connect(&broker, ""));
    let flooding = flood(&held, "slow", 25_000);
    eventually("the publisher is held", || is_blocking(&broker));
    let (mut healthy, free) = (Raw::connect(&broker, "SUB fast 1\r\n"), Raw::connect(&broker, ""));
    flood(&free, "fast", 5000);
    expect_numbers(&mut healthy, 0..5000);
    assert!(!flooding.is_finished() && broker.hub().budget().used() < 8 << 20);
    expect_numbers(&mut slow, 0..25_000);
    assert_eq!(broker.hub().dropped().total(), 0);
}

#[test]
fn a_held_publisher_still_gets_its_pongs_and_messages() {
    let broker = small_queues(None);
    let (_slow, mut held) = (Raw::connect(&broker, "SUB slow 1\r\n"), Raw::connect(&broker, "SUB news 1\r\n"));
    while !is_blocking(&broker) {
        held.exchange(&format!("PUB slow 50000\r\n{}\r\n", "x".repeat(50_000)));
    }
    Raw::connect(&broker, "PUB news 0\r\n\r\n");
    assert_eq!(
        held.exchange(&format!("PUB slow 700000\r\n{}\r\n", "x".repeat(700_000)).repeat(2)),
        ["MSG news 1 0\r\n"]
    );
}

#[test]
fn a_subscriber_that_keeps_reading_slowly_is_not_cut() {
    let broker = small_queues(Some(Duration::from_secs(2)));
    let (mut slow, publisher) = (Raw::connect(&broker, "SUB a 1\r\n"), Raw::connect(&broker, ""));
    flood(&publisher, "a", 10_000);
    for number in 0..1000 {
        expect_numbers(&mut slow, number..number + 1);
        thread::sleep(Duration::from_millis(5));
    }
    expect_numbers(&mut slow, 1000..10_000);
}

#[test]
fn a_stalled_subscriber_is_cut_told_why_and_its_losses_are_counted() {
    let broker = small_queues(Some(Duration::from_millis(500)));
    let mut stalled = Raw::connect(&broker, "SUB a 1\r\n");
    let its = broker.hub().subscribers().remove(0);
    let (mut healthy, publisher) = (Raw::connect(&broker, "SUB a 1\r\n"), Raw::connect(&broker, ""));
    flood(&publisher, "a", 20_000);
    expect_numbers(&mut healthy, 0..20_000);
    thread::sleep(Duration::from_millis(1500));
    let got: Vec<_> = std::iter::from_fn(|| stalled.next()).collect();
    assert!(got.last().unwrap().ends_with(SLOW_CONSUMER));
    let stats = its.stats();
    assert_eq!(
        (stats.status, stats.matched),
        (Status::Closed(DropReason::Stalled), stats.delivered + stats.dropped.total())
    );
    assert_eq!(got.len() as u64 - 1, stats.delivered + stats.dropped.get(DropReason::Unconfirmed));
}

#[test]
fn clients_that_feed_themselves_or_each_other_do_not_deadlock() {
    for subjects in [["a", "b"], ["b", "a"]] {
        let broker = small_queues(None);
        let clients = ["SUB a 1\r\n", "SUB b 1\r\n"].map(|first| Raw::connect(&broker, first));
        clients.iter().zip(subjects).for_each(|(client, subject)| drop(flood(client, subject, 15_000)));
        eventually("they are held", || is_blocking(&broker));
        thread::scope(|scope| {
            clients.into_iter().for_each(|mut client| drop(scope.spawn(move || expect_numbers(&mut client, 0..15_000))))
        });
    }
}

#[test]
fn a_client_that_only_writes_to_itself_is_cut_and_not_left_hanging() {
    let broker = small_queues(Some(Duration::from_millis(300)));
    let mut client = Raw::connect(&broker, "SUB a 1\r\n");
    flood(&client, "a", 25_000).join().unwrap();
    assert!(std::iter::from_fn(|| client.next()).last().unwrap().ends_with(SLOW_CONSUMER));
}

#[test]
fn under_a_rejecting_rule_the_subscriber_is_told_what_it_missed_and_an_onlooker_gets_it() {
    let limits = QueueLimits { events: Some(2), overflow: Overflow::Reject, ..QueueLimits::default() };
    let broker =
        start_with(|config| config.hub.queue_rules.push(QueueRule { pattern: Pattern::new("lossy").unwrap(), limits }));
    let (subscriber, onlooker) = (client(&broker), client(&broker));
    subscriber.subscribe("lossy").unwrap();
    onlooker.subscribe("$BW.dead.>").unwrap();
    let mut publisher =
        Raw::connect(&broker, &(0..5).map(|number| format!("PUB lossy 1\r\n{number}\r\n")).collect::<String>());
    assert_eq!([next_body(&subscriber), next_body(&subscriber)], ["0", "1"]);
    for body in [b"2", b"3", b"4"] {
        let letter = onlooker.receive(PATIENCE).unwrap();
        assert_eq!((&*letter.subject(), letter.body()), ("$BW.dead.lossy", &body[..]));
        assert_eq!(letter.header("Bellwire-Drop-Reason").unwrap(), "queue-full");
    }
    publisher.exchange("PUB lossy 1\r\n5\r\n");
    assert_eq!(subscriber.receive(PATIENCE).unwrap().missed(), 3);
}

#[test]
fn a_pong_comes_though_what_it_waited_for_was_dropped_as_the_oldest() {
    let broker = start_with(|config| {
        config.nats.queue = QueueLimits { events: None, bytes: 500, overflow: Overflow::DropOldest }
    });
    let (mut client, large) = (Raw::connect(&broker, "SUB a 1\r\n"), "x".repeat(600));
    client.send(&format!("{}PING\r\nPUB a 600\r\n{large}\r\n", "PUB a 1\r\n1\r\n".repeat(3)));
    assert!(client.next().unwrap().ends_with(&large));
    assert_eq!(client.next().unwrap(), "PONG");
    assert_eq!(broker.hub().dropped().total(), 3);
}

#[test]
fn many_publishers_on_several_threads_keep_their_order() {
    let broker =
        start_with(|config| (config.runtime.threads, config.nats.queue.bytes) = (3.try_into().unwrap(), 100_000));
    let subscribers = [(); 2].map(|()| Raw::connect(&broker, "SUB * 1\r\n"));
    let publishers = ["0", "1", "2", "3"].map(|subject| (Raw::connect(&broker, ""), subject));
    publishers.iter().for_each(|(publisher, subject)| drop(flood(publisher, subject, 3000)));
    let check = |mut subscriber: Raw| {
        let mut next = [0; 4];
        while next != [3000; 4] {
            let message = subscriber.next().unwrap();
            let next = &mut next[usize::from(message.as_bytes()[4] - b'0')];
            assert_eq!(message.rsplit(' ').next(), Some(&*next.to_string()));
            *next += 1;
        }
    };
    thread::scope(|scope| subscribers.into_iter().for_each(|subscriber| drop(scope.spawn(|| check(subscriber)))));
}
