//! `bellwire stream`, its requests and the metrics.

use super::*;

#[test]
fn streams_are_listed_with_their_contents_and_limits() {
    let server = Server::start(&format!(
        "{ORDERS}max_events = 3\nmax_age = '1h'\n[streams.a]\nsubjects = ['a']\nstorage = 'memory'"
    ));
    server.publish("orders.new", 1..=5);
    let listed = server.lines("stream list");
    assert_eq!(column(&listed, "/name"), json!(["a", "orders"]));
    assert_eq!(column(&listed, "/storage"), json!(["memory", "disk"]));
    assert_eq!(server.lines("stream info orders"), listed[1..]);
    let fields =
        ["subjects", "events", "first", "last", "max_events", "max_age_ms", "max_bytes"].map(|name| &listed[1][name]);
    assert_eq!(json!(fields), json!([["orders.>"], 3, 3, 5, 3, 3_600_000, null]));

    let metrics = http::request(&server, "GET /metrics", "", "");
    assert_has(&metrics, "\nbellwire_stream_events{stream=\"orders\"} 3\n");
    assert_has(&metrics, "\nbellwire_stream_last_sequence{stream=\"orders\"} 5\n");
    assert_has(&metrics, &format!("\nbellwire_stream_bytes{{stream=\"orders\"}} {}\n", listed[1]["bytes"]));
}

#[test]
fn what_is_removed_stays_removed_after_a_kill() {
    let server = Server::start(ORDERS);
    server.publish("orders.new", 1..=6);
    server.lines("stream purge orders --before 3");
    server.lines("stream remove orders 5");
    assert_has(server.failure("stream remove orders 5"), "has no event 5");
    let server = server.kill_and_restart();
    assert_eq!(column(&server.lines("sub orders.> --from 1 --count 3"), "/seq"), json!([3, 4, 6]));

    assert_eq!(server.client().purge_stream("orders", None).unwrap(), 3);
    let server = server.kill_and_restart();
    assert_eq!(server.client().stream_info("orders").unwrap().events, 0);
    assert_eq!(server.raw().ask("orders.new", "")["seq"], 7);
}

#[test]
fn deleting_ends_the_readers_and_a_reload_makes_the_stream_anew() {
    let server = Server::start(ORDERS);
    server.publish("orders.new", 1..=2);
    let mut reader = Process::start(&mut server.command("sub orders.> --from 2"));
    reader.stdout.find(r#""seq":2"#);
    let said = server.command("stream delete orders").output().unwrap().stderr;
    assert_has(String::from_utf8(said).unwrap(), "with 2 event(s)\nbellwire: it is still in the settings");
    server.process.stderr.find("not stored until the next reload");
    reader.stderr.find("deleted");
    assert_eq!(reader.wait().code(), Some(1));
    assert_has(server.failure("stream info orders"), "there is no stream called orders");
    server.reload(ORDERS);
    assert_eq!(server.client().stream_info("orders").unwrap().events, 0);
}

#[test]
fn a_bad_request_is_refused_and_removes_nothing() {
    let server = Server::start(ORDERS);
    server.publish("orders.new", 1..=2);
    let mut raw = server.raw();
    for (subject, body, cause) in [
        ("purge", "", "a stream's name"),
        ("purge.other", "", "no stream called other"),
        ("empty.orders", "", "the operations are"),
        ("purge.orders", r#"{"befor":2}"#, "unknown field `befor`"),
        ("purge.orders", r#"{"before":-1}"#, "invalid value"),
        ("purge.orders", "[2]", "a JSON object"),
        ("remove.orders", "", "missing field `seq`"),
        ("remove.orders", r#"{"seq":18446744073709551615}"#, "has no event"),
    ] {
        assert_has(&raw.ask(&format!("$BW.stream.{subject}"), body)["error"], cause);
    }
    assert_eq!(raw.ask("$BW.stream.info.orders", "")["events"], 2);
}
