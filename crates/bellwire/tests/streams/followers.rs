//! Durable subscribers that are a place in a stream, and the retentions that depend on them.

use bellwire::client::{Ack, Durable};

use super::*;

const JOBS: &str = "[streams.jobs]\nsubjects = ['jobs.>']\nretention = 'work-queue'\n";

fn following(client: Client, name: &str, pattern: &str, start: Start) -> Client {
    client.open_durable(Durable::new(name).subscribe(pattern).start(start)).unwrap();
    client
}

/// Answers the next `count` messages with `ack`, and returns their stream numbers.
#[track_caller]
fn settle(client: &Client, count: usize, ack: Ack) -> Vec<u64> {
    let next = |_| {
        let message = client.receive(PATIENCE).unwrap();
        client.acknowledge_with(&message, ack).unwrap();
        message.stream_number().unwrap()
    };
    let numbers = (0..count).map(next).collect();
    client.flush(PATIENCE).unwrap();
    numbers
}

fn wait_for_events(server: &Server, stream: &str, events: u64) {
    let client = server.client();
    eventually("the stream has only what is unhandled", || client.stream_info(stream).unwrap().events == events);
}

#[test]
fn workers_share_a_work_queue_through_kills_of_a_worker_and_of_the_broker() {
    const WORK: &str = "sub jobs.> --durable workers --from 1 --shared";
    let server = Server::start(JOBS);
    let workers = [(); 2].map(|()| Process::start(&mut server.command(WORK)));
    for worker in &workers {
        worker.stderr.find("listening to jobs.>");
        worker.signal(Signal::STOP);
    }
    server.publish("jobs.a", 1..=10);
    std::thread::sleep(QUIET);
    let [killed, survivor] = workers;
    drop(killed);
    survivor.signal(Signal::CONT);
    let mut done = [(); 10].map(|()| serde_json::from_str::<Json>(&survivor.stdout.next()).unwrap()["seq"].as_u64());
    done.sort();
    assert_eq!(done, std::array::from_fn(|index| Some(index as u64 + 1)));
    wait_for_events(&server, "jobs", 0);
    drop(survivor);

    // Of these two, each holds two jobs when the broker is killed, and only the first has finished its own.
    let clients = [(); 2].map(|()| server.client());
    for client in &clients {
        client.open_durable(Durable::new("workers").window(2)).unwrap();
    }
    server.publish("jobs.b", 11..=14);
    let unfinished = numbers(&clients[1], 2);
    settle(&clients[0], 2, Ack::Handled);

    let server = server.kill_and_restart();
    let lines = server.lines(&format!("{WORK} --count 2"));
    assert_eq!((column(&lines, "/seq"), column(&lines, "/body/n")), (json!(unfinished), json!(unfinished)));
    wait_for_events(&server, "jobs", 0);
    assert_eq!(server.lines("stream info jobs")[0]["retention"], "work-queue");
    assert_has(server.failure("sub jobs.a --durable rival --from 1"), "share that one");
    assert_has(server.failure("sub jobs.a --durable late --last"), "from the first event");
    assert_has(server.reload(&JOBS.replace("work-queue", "limits")), "kept the old settings");
}

#[test]
fn each_start_counts_only_when_the_subscriber_is_made() {
    for storage in ["disk", "memory"] {
        let server = Server::start(&format!("{ORDERS}storage = '{storage}'"));
        server.publish("orders.a", 1..=2);
        server.publish("orders.b", 3..=4);
        let cases = [("number", "--from 2", 2), ("time", "--since 1h", 1), ("last", "--last", 2)];
        for (name, start, first) in cases {
            let lines = server.lines(&format!("sub orders.* --durable {name} {start} --count 1"));
            assert_eq!(lines, [json!({ "seq": first, "subject": "orders.a", "body": { "n": first } })]);
        }
        for ((name, start, _), second) in cases.into_iter().zip([3, 2, 4]) {
            assert_eq!(server.lines(&format!("sub orders.* --durable {name} {start} --count 1"))[0]["seq"], second);
        }
        let new = following(server.client(), "new", "orders.>", Start::New);
        server.publish("orders.a", 5..=5);
        assert_eq!(numbers(&new, 1), [5]);
        let info = &server.lines("durable info new")[0];
        assert_eq!(json!([info["stream"], info["storage"], info["queued"]]), json!(["orders", storage, 1]));

        server.lines("stream delete orders");
        assert!(matches!(new.receive(PATIENCE), Err(Error::Detached(cause)) if cause.contains("deleted")));
    }
}

#[test]
fn retention_by_interest_keeps_an_event_until_each_subscriber_has_handled_it() {
    let server = Server::start(&format!("{ORDERS}retention = 'interest'"));
    let [quick, slow] = ["quick", "slow"].map(|name| following(server.client(), name, "orders.>", Start::New));
    server.publish("orders.a", 1..=3);
    assert_eq!(settle(&quick, 3, Ack::Handled), [1, 2, 3]);
    assert_eq!(settle(&slow, 1, Ack::Handled), [1]);
    wait_for_events(&server, "orders", 2);
    server.lines("durable delete slow");
    wait_for_events(&server, "orders", 0);
}

#[test]
fn order_and_numbers_are_the_streams_whatever_a_publisher_says() {
    let server = Server::start(ORDERS);
    let (mut raw, ordinary) = (server.raw(), server.client());
    ordinary.open_durable(Durable::new("ordinary").subscribe("orders.>")).unwrap();
    let blocks = [
        "NATS/1.0\r\nbellwire-stream-sequence: 99\r\nBellwire-Missed: 9\r\nBellwire-Reply-To: x\r\nMine: 1\r\n\r\n",
        "NATS/1.0\r\nBellwire-Priority: 9\r\n\r\n",
        "Bellwire-Stream-Sequence: 99\r\n\r\n",
    ];
    raw.exchange(&blocks.map(|block| publish_with("orders.a _INBOX.secret", block, "x")).concat());
    raw.ask("$BW.durable.open.f", r#"{"subscriptions":["orders.>"],"from":1}"#);
    raw.send("SUB $BW.queue.f 7\r\n");
    for (number, kept) in (1..).zip(["Mine: 1\r\n", "Bellwire-Priority: 9\r\n", ""]) {
        let expected =
            format!("NATS/1.0\r\nBellwire-Stream: orders\r\nBellwire-Stream-Sequence: {number}\r\n{kept}\r\nx");
        assert_eq!(raw.next().split_once("\r\n").unwrap().1, expected);
        assert_eq!(ordinary.receive(PATIENCE).unwrap().stream_number(), None);
    }
}

#[test]
fn a_retried_dead_letter_has_no_number() {
    let server = Server::start(JOBS);
    server.publish("jobs.a", 1..=1);
    let worker = following(server.client(), "workers", "jobs.>", Start::Number(1));
    settle(&worker, 1, Ack::Never);
    eventually("it is a dead letter", || server.lines("dead list").len() == 1);
    server.lines("dead retry --all");
    let message = worker.receive(PATIENCE).unwrap();
    assert_eq!((message.stream_number(), message.body()), (None, &br#"{"n":1}"#[..]));
    assert_eq!(message.header("Bellwire-Stream").unwrap(), "jobs");
}

#[test]
fn it_receives_nothing_without_the_right_to_its_pattern() {
    let settings = |ann: &[&str]| {
        let own = ["$BW.durable.>", "$BW.ack.>"];
        format!("{ORDERS}{}{}", user("root", &[">"], &[">"]), user("ann", &own, &[ann, &["$BW.queue.>"]].concat()))
    };
    let server = Server::start(&settings(&["orders.a"]));
    let (root, ann) = (server.client_as("root@"), server.client_as("ann@"));
    for pattern in ["orders.>", "unstored"] {
        let refused = ann.define_durable(Durable::new("f").subscribe(pattern).start(Start::Number(9)));
        assert_has(refused.unwrap_err(), "permission to subscribe was denied");
    }
    for _ in 0..2 {
        root.publish_stored("orders.a", "", PATIENCE).unwrap();
    }
    ann.define_durable(Durable::new("f").subscribe("orders.a").start(Start::Number(1)).window(1)).unwrap();
    let mut raw = Raw(BufReader::new(connect(&server.nats)));
    raw.exchange("CONNECT {\"verbose\":false,\"headers\":true,\"auth_token\":\"ann\"}\r\n");
    raw.send("SUB $BW.queue.f 7\r\n");
    assert_has(raw.next(), "Sequence: 1\r\n");

    // The second event has been read from the stream by now, and only the window holds it back.
    assert_has(server.reload(&settings(&[])), "reloaded");
    root.publish_stored("orders.a", "", PATIENCE).unwrap();
    assert_has(raw.next(), "Permissions Violation for Subscription to \"orders.a\"");
    raw.send("PUB $BW.ack.f.1 0\r\n\r\n");
    std::thread::sleep(QUIET);
    assert_eq!(raw.exchange(""), [""; 0]);
    let info: Json = ann.durable_info("f").unwrap();
    assert_eq!(json!([info["suspended"], info["subscriptions"][0]["suspended"]]), json!([true, true]));

    server.reload(&settings(&["orders.a"]));
    for number in [2, 3] {
        assert_has(raw.next(), &format!("Sequence: {number}\r\n"));
        raw.send(&format!("PUB $BW.ack.f.{number} 0\r\n\r\n"));
    }
}

#[test]
fn what_it_cannot_honour_is_refused_with_the_cause() {
    let server = Server::start(&format!("{ORDERS}{JOBS}"));
    let mut raw = server.raw();
    let plain = json!({ "subscriptions": ["orders.>"], "from": 1 });
    assert_eq!(raw.ask("$BW.durable.open.old", &plain.to_string())["stream"], "orders");
    let mut assert_refused = |name: &str, key: &str, value: &Json, cause: &str| {
        let mut request = plain.clone();
        request[key] = value.clone();
        assert_has(&raw.ask(&format!("$BW.durable.open.{name}"), &request.to_string())["error"], cause);
    };
    for (key, value, cause) in [
        ("storage", json!("disk"), "no storage"),
        ("max_events", json!(5), "no max_events"),
        ("max_bytes", json!(5), "no max_bytes"),
        ("overflow", json!("block"), "no overflow"),
        ("subscriptions", json!([]), "exactly one pattern"),
        ("subscriptions", json!(["orders.a", "orders.b"]), "exactly one pattern"),
        ("subscriptions", json!([{ "pattern": "orders.>", "filter": "n > 1" }]), "no filter"),
        ("subscriptions", json!([{ "pattern": "orders.>", "id": 3 }]), "no subscription id"),
        ("from", json!(-1), "a start is"),
        ("from", json!("soon"), "a start is"),
        ("from", json!(null), "a start is"),
        ("from", json!("1@jobs"), "and not in jobs"),
    ] {
        for name in ["old", "new"] {
            assert_refused(name, key, &value, cause);
        }
    }
    assert_refused("new", "from", &json!(2), "ends at 0");
    for (pattern, cause) in [("other", "no stream"), ("*.a", "one stream at a time"), ("_INBOX.a.b", "never stored")] {
        assert_refused("new", "subscriptions", &json!([pattern]), cause);
    }
    for operation in ["subscribe", "unsubscribe"] {
        assert_has(&raw.ask(&format!("$BW.durable.{operation}.old"), r#""orders.>""#)["error"], "cannot be changed");
    }
    for arguments in ["", " --from 1", " --replace"] {
        assert_has(server.failure(&format!("sub orders.a --durable old{arguments}")), "old has orders.>");
    }
    raw.ask("$BW.durable.open.ordinary", r#"{"subscriptions":["orders.>"]}"#);
    assert_has(server.failure("sub orders.> --durable ordinary --from 1"), "takes no start");
    assert_eq!(column(&server.lines("durable list"), "/name"), json!(["old", "ordinary"]));
}
