//! What the comparison with nats-server cannot show: timing, limits, and Bellwire's own additions.

use std::sync::Arc;
use std::time::Duration;

use bellwire::core::{Action, Identity, Permissions};

use super::*;

#[test]
fn info_has_what_the_strictest_client_needs() {
    let broker = start();
    let info = Value::from_json(&Raw::open(&address(&broker)).info.as_bytes()[5..]).unwrap();
    for name in [
        "server_id",
        "server_name",
        "version",
        "proto",
        "go",
        "host",
        "headers",
        "max_payload",
        "client_id",
        "client_ip",
    ] {
        assert!(info.field(name).is_some(), "{name}");
    }
    assert_eq!(info.field("port"), Some(&Value::I64(broker.nats_address().unwrap().port.into())));
}

#[test]
fn a_conversation_sent_one_byte_at_a_time_gets_the_same_answers_in_order() {
    let (broker, script) = (start(), "SUB a 1\r\nPUB a 2\r\nhi\r\nUNSUB 1\r\nSUB b 1\r\nPUB b r 0\r\n\r\n");
    let mut slow = Raw::open(&address(&broker));
    for at in 0..script.len() {
        slow.send(&script[at..=at]);
        std::thread::sleep(Duration::from_millis(1));
    }
    let wanted = ["+OK", "+OK", "MSG a 1 2\r\nhi", "+OK", "+OK", "+OK", "MSG b 1 r 0\r\n"];
    assert_eq!(slow.exchange("UNSUB 1\r\n")[..7], wanted);
    assert_eq!(Raw::open(&address(&broker)).exchange(script), wanted);
}

#[test]
fn a_pong_follows_a_backlog_of_small_and_large_messages_even_after_the_unsubscribe() {
    let broker = start();
    let (mut subscriber, mut publisher) = (Raw::connect(&broker, "SUB a first\r\n"), Raw::connect(&broker, ""));
    let bodies: Vec<_> =
        (0..300).map(|number| format!("{number:>4}").repeat([1, 17_500, 225, 75_000, 16_384][number % 5])).collect();
    bodies.iter().for_each(|body| publisher.send(&format!("PUB a {}\r\n{body}\r\n", body.len())));
    publisher.exchange("");
    let got = subscriber.exchange("UNSUB first\r\nSUB b second\r\n");
    assert!(got.into_iter().eq(bodies.iter().map(|body| format!("MSG a first {}\r\n{body}", body.len()))));
}

#[test]
fn a_queue_group_shares_one_copy_across_connections_and_patterns() {
    let broker = start();
    let mut members =
        ["SUB a.b g 1\r\n", "SUB a.* g 1\r\n", "SUB > g 1\r\nUNSUB 1 3\r\n"].map(|first| Raw::connect(&broker, first));
    Raw::connect(&broker, &"PUB a.b 0\r\n\r\n".repeat(400));
    let [one, two, counted] = members.each_mut().map(|member| member.exchange("").len());
    assert!(one > 100 && two > 100 && counted == 3 && one + two == 397);
}

#[test]
fn a_request_that_reaches_nobody_is_answered_to_its_sender_alone() {
    let broker = start();
    let (mut asker, mut other) = (Raw::connect(&broker, "SUB r 1\r\n"), Raw::connect(&broker, "SUB r 1\r\n"));
    assert_eq!(asker.exchange("PUB x r 0\r\n\r\n"), ["HMSG r 1 33 33\r\nNATS/1.0 503\r\nNats-Subject: x\r\n\r\n"]);
    assert!(other.exchange("").is_empty());
}

#[test]
fn a_message_on_an_impossible_subject_is_counted() {
    let broker = start();
    Raw::connect(&broker, "PUB a..b 0\r\n\r\n");
    assert_eq!(broker.hub().dropped().get(DropReason::Refused), 1);
}

#[test]
fn a_silent_client_is_pinged_twice_and_closed_and_one_that_answers_stays() {
    let broker = start_with(|config| config.nats.ping_interval = Duration::from_millis(100));
    let (mut silent, mut alive) = (Raw::connect(&broker, ""), Raw::connect(&broker, ""));
    for _ in 0..4 {
        assert_eq!(alive.next().unwrap(), "PING");
        alive.send("PONG\r\n");
    }
    assert_eq!(std::iter::from_fn(|| silent.next()).collect::<Vec<_>>(), ["PING", "PING", "-ERR 'Stale Connection'"]);
}

#[test]
fn a_connection_beyond_the_limit_is_told_so_after_info() {
    let broker = start_with(|config| config.runtime.connections_max = 1);
    let _first = Raw::connect(&broker, "");
    let mut second = Raw::open(&address(&broker));
    assert_eq!(
        (&second.info.clone()[..4], second.next(), second.next()),
        ("INFO", Some("-ERR 'maximum connections exceeded'".into()), None)
    );
}

#[test]
fn a_denial_is_reported_and_costs_only_that_operation() {
    struct NoSecrets;
    impl Permissions for NoSecrets {
        fn allows(&self, _: &Identity, _: Action, subject: &[u8]) -> bool {
            subject != b"secret"
        }
    }
    let broker = start_with(|config| config.hub.permissions = Some(Arc::new(NoSecrets)));
    let answers = Raw::connect(&broker, "SUB * 1\r\n")
        .exchange("SUB secret 2\r\nPUB a 0\r\n\r\nPUB secret 0\r\n\r\nPUB b 0\r\n\r\n");
    let denied = |what| format!("-ERR 'Permissions Violation for {what} to \"secret\"'");
    assert_eq!(answers, [denied("Subscription"), "MSG a 1 0\r\n".into(), denied("Publish"), "MSG b 1 0\r\n".into()]);
    let client = client(&broker);
    assert!(matches!(client.subscribe("secret"), Err(bellwire::client::Error::Server(_))));
    client.publish("secret", "").unwrap();
    assert!(client.flush(PATIENCE).is_err_and(|error| error.to_string().contains("Publish to")));
    assert!(client.flush(PATIENCE).is_ok());
}

#[test]
fn any_client_can_ask_for_a_filter_and_subscribe_with_it() {
    let broker = start();
    let mut raw = Raw::connect(&broker, "SUB r 1\r\n");
    let mut ask = |filter: &str| {
        let answer = raw.exchange(&format!("PUB $BW.filter r {}\r\n{filter}\r\n", filter.len())).remove(0);
        Value::from_json(answer.split_once("\r\n").unwrap().1.as_bytes()).unwrap()
    };
    assert_eq!(ask("n > > 1").field("column"), Some(&Value::I64(5)));
    let prefix = ask("n > 1").field("prefix").unwrap().as_text().unwrap().to_owned();
    let script = format!(
        "SUB {prefix}a.* 2\r\nPUB a.x 7\r\n{{\"n\":1}}\r\nPUB a.y 7\r\n{{\"n\":2}}\r\nPUB a.z 1\r\n?\r\nSUB $BW.where.Pg.a 3\r\n"
    );
    assert_eq!(raw.exchange(&script), ["MSG a.y 2 7\r\n{\"n\":2}", "-ERR 'Invalid Subject'"]);
}

#[test]
fn stopping_writes_out_the_backlog_and_never_confirms_what_it_refuses() {
    let broker = start();
    let (mut subscriber, mut publisher) = (Raw::connect(&broker, "SUB a 1\r\n"), Raw::connect(&broker, ""));
    let message = format!("PUB a 10000\r\n{}\r\n", "x".repeat(10_000));
    publisher.exchange(&message.repeat(3000));
    broker.hub().stop_intake();
    publisher.send(&format!("{message}PING\r\n"));
    let hub = broker.hub().clone();
    eventually("it is refused", || hub.dropped().get(DropReason::Shutdown) == 1);
    let stopping = std::thread::spawn(move || broker.stop());
    assert_eq!((std::iter::from_fn(|| subscriber.next()).count(), publisher.next()), (3000, None));
    drop((subscriber, publisher));
    stopping.join().unwrap();
}
