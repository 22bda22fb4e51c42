//! The number that a publisher gets back, and publishing on a condition.

use bellwire::core::Batch;
use bellwire::core::subject::Pattern;
use bellwire::store::StreamOptions;
use bellwire::{Broker, Config, Event};

use super::*;

fn expecting(subject_and_reply: &str, last: &str) -> String {
    publish_with(subject_and_reply, &format!("NATS/1.0\r\nBellwire-Expected-Sequence: {last}\r\n\r\n"), "x")
}

#[test]
fn each_request_is_answered_in_order_and_survives_a_kill() {
    let server = Server::start(&format!("{ORDERS}[streams.quotes]\nsubjects = ['quotes.*']\nstorage = 'memory'"));
    let mut raw = server.raw();
    let answers =
        raw.exchange("PUB orders.a _INBOX.me 0\r\n\r\nPUB orders.b 0\r\n\r\nPUB orders.c _INBOX.me 0\r\n\r\n");
    let answer = |number| format!("MSG _INBOX.me 0 27\r\n{{\"stream\":\"orders\",\"seq\":{number}}}");
    assert_eq!(answers, [answer(1), answer(3)]);
    assert_eq!(raw.ask("quotes.a", ""), json!({ "stream": "quotes", "seq": 1 }));
    assert_has(&raw.exchange("PUB other _INBOX.me 0\r\n\r\n")[0], "NATS/1.0 503");

    let server = server.kill_and_restart();
    assert_eq!(server.raw().ask("orders.d", "")["seq"], 4);
}

#[test]
fn a_conflict_is_told_or_else_logged() {
    let server = Server::start(ORDERS);
    let mut raw = server.raw();
    let script = ["0", "0", "1", "soon"].map(|last| expecting("orders.a _INBOX.me", last)).concat();
    let answers = raw.exchange(&script);
    let bodies: Vec<_> = answers.iter().map(|answer| body_of(answer)).collect();
    assert_eq!(column(&bodies, "/seq"), json!([1, null, 2, null]));
    assert_eq!(column(&bodies, "/last"), json!([null, 1, null, 2]));
    assert_has(&answers[1], "\r\nBellwire-Error: not stored in the stream orders: ");

    for subject_and_reply in ["orders.b", "orders.c _INBOX.unheard"] {
        assert_eq!(raw.exchange(&expecting(subject_and_reply, "9")), [""; 0]);
        server
            .process
            .stderr
            .find(&format!("an event on {} was not stored in the stream orders", &subject_and_reply[..8]));
    }
    assert_eq!(server.client().stream_info("orders").unwrap().last, 2);
}

#[test]
fn events_from_a_cluster_are_stored_and_their_conflicts_logged() {
    let cluster = Server::start("");
    let server = Server::start(&format!("cluster.join = ['nats://{}']\n{ORDERS}", cluster.nats));
    let (mut raw, client) = (cluster.raw(), server.client());
    eventually("the link is up", || {
        raw.exchange("PUB orders.a 0\r\n\r\n");
        client.stream_info("orders").unwrap().events > 0
    });
    raw.exchange(&expecting("orders.a", "0"));
    server.process.stderr.find("an event on orders.a was not stored in the stream orders");
}

#[test]
fn one_of_many_publishers_that_expect_a_number_wins() {
    let server = Server::start(ORDERS);
    let try_first =
        |client: Client| move || client.publish_stored("orders.a", Outgoing::new("x").expect_sequence(0), PATIENCE);
    let clients = [(); 8].map(|()| server.client());
    let outcomes = std::thread::scope(|scope| {
        clients.map(|client| scope.spawn(try_first(client))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(
        outcomes.iter().flatten().map(|receipt| (&*receipt.stream, receipt.number)).collect::<Vec<_>>(),
        [("orders", 1)]
    );
    assert_eq!(outcomes.iter().filter(|outcome| matches!(outcome, Err(Error::Conflict { last: 1 }))).count(), 7);
}

#[test]
fn a_message_that_is_sent_again_is_answered_and_stored_once() {
    let server = Server::start(ORDERS);
    let (client, message) = (server.client(), Outgoing::new("x").sequence("till", 1));
    assert_eq!(client.publish_stored("orders.a", message.clone(), PATIENCE).unwrap().number, 1);
    assert!(matches!(client.publish_stored("orders.a", message, PATIENCE), Err(Error::Duplicate)));
    assert_eq!(client.stream_info("orders").unwrap().last, 1);
}

#[test]
fn the_command_fails_unless_its_condition_is_met() {
    let server = Server::start(ORDERS);
    assert_eq!(server.lines("pub orders.a x -H Bellwire-Expected-Sequence:0"), [1]);
    assert_has(server.failure("pub orders.a x -H Bellwire-Expected-Sequence:0"), "last number is 1");
    assert_has(server.failure("pub other x -H Bellwire-Expected-Sequence:0"), "no stream");
}

#[test]
fn an_embedded_publisher_gets_numbers_and_conflicts() {
    let mut config = Config::default();
    let subjects = vec![Pattern::new("a.*").unwrap()];
    config.store.streams.push(StreamOptions {
        name: "a".into(),
        subjects,
        limits: Default::default(),
        retention: Default::default(),
        in_memory: true,
    });
    let broker = Broker::start(config).unwrap();
    let publisher = broker.publisher();
    publisher.publish("a.x", "").unwrap();
    assert_eq!(publisher.publish_stored(Event::new("a.x", "")).unwrap(), Some(2));
    assert_eq!(publisher.publish_stored(Event::new("b", "")).unwrap(), None);

    let stale = Event { headers: b"Bellwire-Expected-Sequence: 1\r\n", ..Event::new("a.x", "") };
    let (mut batch, mut numbers) = (Batch::of(stale).unwrap(), Vec::new());
    batch.push(Event::new("a.y", "")).unwrap();
    let outcome = pollster::block_on(publisher.send_stored(batch, |receipt| numbers.push(receipt.number.ok())));
    assert!(matches!(outcome, Err(bellwire::Error::Conflict(conflict)) if conflict.last == 2));
    assert_eq!(numbers, [None, Some(3)]);
}
