//! `bellwire dead`, and its requests.

use bellwire::client::{Ack, Durable};

use super::*;

/// A client of the durable subscriber `name`, which has the subject `a`.
fn consumer(server: &Server, name: &str) -> Client {
    let client = server.client();
    client.open_durable(Durable::new(name).subscribe("a")).unwrap();
    client
}

/// Answers the next `count` messages with `ack`, and returns their fields `n`.
fn settle(client: &Client, count: usize, ack: Ack) -> Vec<u64> {
    let next = |_| {
        let message = client.receive(PATIENCE).unwrap();
        client.acknowledge_with(&message, ack).unwrap();
        serde_json::from_slice::<Json>(message.body()).unwrap()["n"].as_u64().unwrap()
    };
    let numbers = (0..count).map(next).collect();
    client.flush(PATIENCE).unwrap();
    numbers
}

#[test]
fn a_letter_outlives_a_kill_and_is_retried_for_its_consumer_alone() {
    let server = Server::start("");
    assert_eq!(server.lines("dead list"), [""; 0]);
    let [billing, audit] = ["billing", "audit"].map(|name| consumer(&server, name));
    server.publish("a", 1..=2);
    settle(&billing, 2, Ack::Never);
    settle(&audit, 2, Ack::Handled);

    let server = server.kill_and_restart();
    let letters = server.lines("dead list");
    assert_eq!(column(&letters, "/seq"), json!([1, 2]));
    let fields = ["consumer", "reason", "subject", "body", "headers"].map(|name| &letters[1][name]);
    assert_eq!(json!(fields), json!(["durable subscriber billing", "refused", "a", { "n": 2 }, null]));
    assert_has(http::request(&server, "GET /metrics", "", ""), "\nbellwire_dead_letters 2\n");

    let [billing, audit] = ["billing", "audit"].map(|name| consumer(&server, name));
    audit.subscribe("a").unwrap();
    server.lines("dead retry 2");
    assert_eq!(settle(&billing, 1, Ack::Handled), [2]);
    assert!(matches!(audit.receive(QUIET), Err(Error::Timeout)));
    assert_eq!(server.kill_and_restart().lines("dead list"), letters[..1]);
}

#[test]
fn letters_are_chosen_by_number_by_consumer_or_all() {
    let server = Server::start("");
    let consumers = ["billing", "audit"].map(|name| consumer(&server, name));
    server.publish("a", 1..=3);
    for consumer in &consumers {
        settle(consumer, 3, Ack::Never);
    }
    let listed = |arguments| column(&server.lines(arguments), "/seq");
    assert_eq!(listed("dead list --consumer audit"), json!([4, 5, 6]));
    assert_eq!(listed("dead list 2 6"), json!([2, 6]));
    assert_has(server.failure("dead drop"), "required");
    assert_has(&server.raw().ask("$BW.letters.drop", "{}")["error"], "say which letters");
    assert_has(server.failure("dead drop 1 --consumer audit"), "dead letter 1: there is no such letter");
    server.lines("dead drop 5");
    for gone in ["dead retry 5", "dead drop 0", "dead list 7"] {
        assert_has(server.failure(gone), "there is no such letter");
    }
    server.lines("dead drop --consumer billing");
    assert_eq!(listed("dead list"), json!([4, 6]));
    server.lines("dead drop --all");
    assert_eq!(listed("dead list"), json!([]));
}

#[test]
fn many_pages_of_letters_are_each_retried_once_though_they_die_again() {
    const COUNT: usize = 10_000;
    let server = Server::start("");
    let billing = consumer(&server, "billing");
    server.publish("a", 1..=COUNT as u64);
    let numbers = settle(&billing, COUNT, Ack::Never);
    assert_eq!(column(&server.lines("dead list"), "/body/n"), json!(numbers));
    let mut retry = Process::start(&mut server.command("dead retry --all"));
    assert_eq!(settle(&billing, COUNT, Ack::Never), numbers);
    retry.stderr.find(&format!("retried {COUNT} dead"));
    assert!(retry.wait().success());
    assert_eq!(column(&server.lines("dead list"), "/body/n"), json!(numbers));
}

#[test]
fn a_letter_whose_consumer_is_gone_stays_until_that_is_back() {
    let server = Server::start("");
    let billing = consumer(&server, "billing");
    server.publish("a", 1..=1);
    server.lines("durable delete billing");
    drop(billing);
    eventually("the queue is among the letters", || server.lines("dead list").len() == 1);
    assert_has(server.failure("dead retry --all"), "dead letter 1: ");
    let billing = consumer(&server, "billing");
    server.lines("dead retry --all");
    assert_eq!(settle(&billing, 1, Ack::Handled), [1]);
}

#[test]
fn the_settings_limit_the_letters_or_keep_none() {
    for (settings, kept) in
        [("dead_letters.max_events = 2", json!([2, 3])), ("dead_letters.enabled = false", json!([]))]
    {
        let server = Server::start(settings);
        let billing = consumer(&server, "billing");
        server.publish("a", 1..=3);
        settle(&billing, 3, Ack::Never);
        assert_eq!(column(&server.lines("dead list"), "/body/n"), kept);
    }
}
