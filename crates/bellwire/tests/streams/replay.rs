//! Reading a stream over NATS: with a stock client, the Rust client and `bellwire sub`.

use std::time::{SystemTime, UNIX_EPOCH};

use bellwire::lwes::{Address, Builder, Emitter};
use futures_util::StreamExt;

use super::*;

fn replaying(client: Client, pattern: &str, start: Start) -> Client {
    client.replay(pattern, start).unwrap();
    client
}

#[test]
fn each_start_gives_its_events_and_then_the_new_ones() {
    for storage in ["disk", "memory"] {
        let server = Server::start(&format!("{ORDERS}storage = '{storage}'"));
        server.publish("orders.a", 1..=2);
        std::thread::sleep(QUIET / 10);
        let between = SystemTime::now();
        std::thread::sleep(QUIET / 10);
        server.publish("orders.b", 3..=4);
        let cases: [(_, _, &[u64]); 6] = [
            ("orders.>", Start::Number(0), &[1, 2, 3, 4, 5]),
            ("orders.a", Start::Number(2), &[2, 5]),
            ("orders.*", Start::Number(5), &[5]),
            ("orders.*", Start::Time(between), &[3, 4, 5]),
            (">", Start::LastPerSubject, &[2, 4, 5]),
            ("orders.>", Start::New, &[5]),
        ];
        let readers = cases.map(|(pattern, start, expected)| {
            let client = replaying(server.client(), pattern, start);
            assert_eq!(numbers(&client, expected.len() - 1), expected[..expected.len() - 1], "{start:?}");
            client
        });
        server.publish("orders.a", 5..=5);
        for client in readers {
            let message = client.receive(PATIENCE).unwrap();
            assert_eq!(
                (message.stream_number(), &*message.subject(), message.body()),
                (Some(5), "orders.a", &br#"{"n":5}"#[..])
            );
            assert!((between..=SystemTime::now()).contains(&message.stream_time().unwrap()));
        }
    }
}

#[tokio::test]
async fn a_stock_client_publishes_and_replays_with_a_filter() {
    let server = Server::start(ORDERS);
    let client = async_nats::connect(&server.nats).await.unwrap();
    let ask = async |subject: &'static str, body: String| -> Json {
        serde_json::from_slice(&client.request(subject, body.into()).await.unwrap().payload).unwrap()
    };
    for number in 1..=3 {
        assert_eq!(ask("orders.new", json!({ "n": number }).to_string()).await["seq"], number);
    }
    let filter = ask("$BW.filter", "n != 3".into()).await;
    let mut messages =
        client.subscribe(format!("$BW.replay.2.{}orders.>", filter["prefix"].as_str().unwrap())).await.unwrap();
    ask("orders.new", r#"{"n":4}"#.into()).await;
    for number in ["2", "4"] {
        let message = tokio::time::timeout(PATIENCE, messages.next()).await.unwrap().unwrap();
        assert_eq!((&*message.subject, &message.reply), ("orders.new", &None));
        assert_eq!(message.headers.unwrap().get("Bellwire-Stream-Sequence").unwrap().as_str(), number);
    }
}

#[test]
fn a_publisher_cannot_forge_the_brokers_headers() {
    let server = Server::start(ORDERS);
    let mut raw = server.raw();
    let forged =
        "bellwire-stream-sequence: 99\r\nBellwire-Stream-Next: 99\r\nBellwire-Missed: 9\r\nBellwire-Error: x\r\n";
    let cases = [
        (format!("NATS/1.0\r\n{forged}Mine: 1\r\n\r\n"), "Mine: 1\r\n"),
        (format!("NATS/1.0 503\r\n{forged}\r\n"), ""),
        ("no line end".into(), ""),
        ("NATS/1.0\r\nA: b\rBellwire-Missed: 9\r\nBellwire-Missed : 9\r\n\r\n".into(), "A: b Bellwire-Missed: 9\r\n"),
    ];
    raw.exchange(
        &cases.iter().map(|(block, _)| publish_with("orders.a _INBOX.secret", block, "x")).collect::<String>(),
    );
    raw.send("SUB $BW.replay.1.orders.> 7\r\n");
    for (number, (_, kept)) in (1..).zip(cases) {
        let message = raw.next();
        let [line, version, stream, sequence, time, rest] = message.splitn(6, "\r\n").collect::<Vec<_>>()[..] else {
            panic!()
        };
        assert_eq!((line.split(' ').count(), version, stream), (5, "NATS/1.0", "Bellwire-Stream: orders"));
        assert_eq!((sequence, rest), (&*format!("Bellwire-Stream-Sequence: {number}"), &*format!("{kept}\r\nx")));
        assert_has(time, "Bellwire-Stream-Time-Ms: ");
    }

    let live = server.client();
    live.subscribe("orders.>").unwrap();
    live.publish("orders.a", Outgoing::new("").header("Bellwire-Stream-Sequence", "99")).unwrap();
    assert_eq!(live.receive(PATIENCE).unwrap().stream_number(), None);
}

#[test]
fn another_wires_event_is_converted_as_for_a_live_subscriber() {
    let server = Server::start("streams.lwes.subjects = ['lwes.>']");
    let live = server.client();
    live.subscribe("lwes.>").unwrap();
    let mut emitter = Emitter::connect(&Address::new(server.lwes.parse().unwrap())).unwrap();
    emitter.emit(Builder::new("Login").set("n", 7_u16).finish().unwrap()).unwrap();
    let heard = live.receive(PATIENCE).unwrap();
    eventually("it is stored", || {
        live.purge_stream("lwes", Some(1)).is_ok() && live.stream_info("lwes").unwrap().last == 1
    });

    let server = server.kill_and_restart();
    let reader = server.client();
    reader.replay(Subscription::new("lwes.>").filter("n = 7").id(4), Start::Number(1)).unwrap();
    let read = reader.receive(PATIENCE).unwrap();
    assert_eq!(
        (read.subject(), read.value().unwrap(), read.subscription_ids()),
        (heard.subject(), heard.value().unwrap(), &[4][..])
    );
    assert_eq!(read.value().unwrap().field("n"), Some(&7_u16.into()));
}

#[test]
fn a_replay_that_cannot_be_is_refused_with_its_cause() {
    let server = Server::start(&format!("{ORDERS}[streams.quotes]\nsubjects = ['quotes.*']"));
    let mut raw = server.raw();
    for (arguments, cause) in [
        ("1.other", "no stream"),
        ("1.*.a", "quotes"),
        ("2.orders.>", "ends at 0"),
        ("1@quotes.orders.>", "and not in quotes"),
        ("soon.orders.>", "a start is"),
        ("since-x.orders.>", "a start is"),
        ("1", "not valid"),
        ("1.orders.>.a", "not valid"),
        ("1.$BW.where.KA.orders.>", "not valid"),
        ("1.orders.> workers", "queue group"),
    ] {
        let answers = raw.exchange(&format!("SUB $BW.replay.{arguments} 7\r\n"));
        assert_has(&answers[0], "\r\nBellwire-Error: ");
        assert_has(&body_of(&answers[0])["error"], cause);
    }
    let client = server.client();
    assert_has(client.replay("other", Start::New).unwrap_err(), "no stream");
    assert!(matches!(client.receive(QUIET), Err(Error::Timeout)));
    assert_has(server.failure("sub orders.> --from 9"), "ends at 0");
    assert_has(server.failure("sub orders.> --since 2027-01-04T09:30:00"), "with its offset");
    assert_has(server.failure("sub orders.> --from 1 --last"), "cannot be used with");
}

#[test]
fn unsubscribing_ends_a_replay_at_once_or_after_a_count() {
    let server = Server::start(ORDERS);
    server.publish("orders.a", 1..=5);
    let mut raw = server.raw();
    raw.send("SUB $BW.replay.1.orders.> 7\r\nUNSUB 7 2\r\nSUB $BW.replay.1.orders.> 8\r\nUNSUB 8\r\n");
    assert_eq!([raw.next(), raw.next()].map(|message| body_of(&message)), [json!({ "n": 1 }), json!({ "n": 2 })]);
    server.publish("orders.a", 6..=6);
    std::thread::sleep(QUIET);
    assert_eq!(raw.exchange(""), [""; 0]);
}

#[test]
fn a_stream_of_everything_opens_no_inbox_and_nothing_beyond_the_readers_rights() {
    let users = user("root", &[">", "$BW.>"], &[">"]) + &user("ann", &[], &["a.*"]);
    let server = Server::start(&format!("streams.all.subjects = ['>']\n{users}"));
    let (root, ann) = (server.client_as("root@"), server.client_as("ann@"));
    for subject in ["b.x", "_INBOX.k.1", "a.x.y"] {
        root.publish(subject, "secret").unwrap();
    }
    root.streams().unwrap();
    let number = root.publish_stored("a.x", "", PATIENCE).unwrap().number;
    for pattern in [">", "a.>", "*.x", "$BW.>", "_INBOX.>"] {
        assert_has(ann.replay(pattern, Start::Number(1)).unwrap_err(), "Permissions Violation");
    }
    assert_has(ann.replay("_INBOX.k.>", Start::Number(1)).unwrap_err(), "never stored");
    assert_eq!(numbers(&replaying(ann, "a.*", Start::Number(1)), 1), [number]);

    // The broker's own answers are not stored either.
    let root = replaying(root, ">", Start::Number(1));
    assert_eq!([(); 3].map(|()| root.receive(PATIENCE).unwrap().subject().into_owned()), ["b.x", "a.x.y", "a.x"]);
    assert_eq!(root.stream_info("all").unwrap().last, 3);
}

#[test]
fn a_reader_is_told_when_a_reload_takes_its_subjects_from_the_stream() {
    let server = Server::start("streams.orders.subjects = ['a', 'b']");
    let [ended, kept] = ["a", "b"].map(|subject| replaying(server.client(), subject, Start::New));
    server.reload("streams.orders.subjects = ['b']");
    assert!(matches!(ended.receive(PATIENCE), Err(Error::Detached(cause)) if cause.contains("no longer takes")));
    server.publish("b", 1..=1);
    assert_eq!(numbers(&kept, 1), [1]);

    // What a stream that has left the settings still has can be read to its end.
    server.reload("");
    let late = replaying(server.client(), "b", Start::Number(0));
    assert_eq!(numbers(&late, 1), [1]);
    assert!(matches!(late.receive(PATIENCE), Err(Error::Detached(cause)) if cause.contains("no longer takes")));
}

#[test]
fn a_reader_that_is_behind_gets_the_rest_of_a_stream_that_has_left_the_settings() {
    let server = Server::start(ORDERS);
    let (mut raw, publisher, body) = (server.raw(), server.client(), "x".repeat(100_000));
    raw.exchange("SUB $BW.replay.new.orders.> 7\r\n");
    for _ in 0..100 {
        publisher.publish_stored("orders.a", &body, PATIENCE).unwrap();
    }
    server.reload("");
    for number in 1..=100 {
        assert!(raw.next().contains(&format!("Sequence: {number}\r\n")), "{number} is missing");
    }
    assert_has(raw.next(), "no longer takes these subjects");
}

#[test]
fn a_slow_reader_holds_nobody_up_and_is_told_all_that_it_missed() {
    const COUNT: u64 = 4000;
    let server = Server::start(&format!("{ORDERS}max_events = 50"));
    let mut options = Options::default();
    options.buffer_bytes = 64 << 10;
    let reader =
        replaying(Client::connect_with(Tcp(server.nats.clone()), options).unwrap(), "orders.>", Start::Number(1));
    let (publisher, body) = (server.client(), vec![b'x'; 10_000]);
    for _ in 0..COUNT {
        publisher.publish("orders.a", &body).unwrap();
    }
    publisher.flush(PATIENCE).unwrap();
    let (mut last, mut missed) = (0, 0);
    while last < COUNT {
        let message = reader.receive(PATIENCE).unwrap();
        missed += message.missed();
        last += 1 + u64::from(message.missed());
        assert_eq!(message.stream_number(), Some(last));
    }
    assert!(missed > 0);
}

#[test]
fn sub_goes_on_with_no_gap_or_repeat_through_broken_connections_and_a_kill() {
    let server = Server::start(ORDERS);
    server.publish("orders.a", 1..=3000);
    let relay = Relay::to(&server.nats);
    relay.break_each_after(100_000);
    let mut reader =
        Process::start(&mut server.command(&format!("sub orders.> --from 2 --count 3009 --server {}", relay.address)));
    let expect = |numbers: RangeInclusive<u64>| {
        for number in numbers {
            let line: Json = serde_json::from_str(&reader.stdout.next()).unwrap();
            assert_eq!(
                line,
                json!({ "seq": number, "time_ms": line["time_ms"], "subject": "orders.a", "body": { "n": number } })
            );
        }
    };
    expect(2..=3000);
    relay.cut();
    server.publish("orders.a", 3001..=3005);
    let server = server.kill_and_restart();
    relay.aim(&server.nats);
    server.publish("orders.a", 3006..=3010);
    expect(3001..=3010);
    assert!(reader.wait().success());
}

#[test]
fn a_reader_that_has_had_nothing_yet_resumes_where_it_began() {
    let server = Server::start(ORDERS);
    server.publish("orders.other", 1..=2);
    let relay = Relay::to(&server.nats);
    let readers = [Start::New, Start::LastPerSubject]
        .map(|start| replaying(Client::connect(&relay.address).unwrap(), "orders.a", start));
    std::thread::sleep(QUIET);
    relay.cut();
    server.publish("orders.a", 3..=4);
    relay.aim(&server.nats);
    for reader in readers {
        assert_eq!(numbers(&reader, 2), [3, 4]);
    }
}

#[test]
fn sub_starts_at_a_time_or_at_the_last_events_and_says_what_is_gone() {
    let server = Server::start(&format!("{ORDERS}max_events = 3"));
    server.publish("orders.a", 1..=3);
    std::thread::sleep(QUIET / 10);
    server.publish("orders.b", 4..=4);
    let lines = server.lines("sub orders.> --since 10m --count 3");
    assert_eq!(column(&lines, "/seq"), json!([2, 3, 4]));
    let time = lines[2]["time_ms"].as_u64().unwrap();
    assert!(UNIX_EPOCH + Duration::from_millis(time) + PATIENCE > SystemTime::now());
    let local = jiff::Timestamp::from_millisecond(time as i64 + 7_200_000).unwrap().to_string().replace('Z', "+02:00");
    assert_eq!(server.lines(&format!("sub orders.> --since {local} --count 1")), lines[2..]);
    assert_eq!(server.lines("sub orders.> --last --count 2"), lines[1..]);
    let said = server.command("sub orders.> --from 1 --count 1").output().unwrap().stderr;
    assert_has(String::from_utf8(said).unwrap(), "missed up to 1 event(s)");
}
