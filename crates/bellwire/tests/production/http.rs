//! Publishing and subscribing over HTTP.

use super::*;

const BINARY: &str = "ce-specversion: 1.0\r\nce-id: 1\r\nce-source: s\r\nce-type: t\r\n";

#[test]
fn what_is_posted_reaches_other_wires_and_theirs_reaches_a_stream() {
    let site = Site::start("");
    let (client, consumer) =
        (subscribed(site.client(""), "é.>"), Process::start(omniorb(&site.channel(), "").args(["consume", "plain"])));
    consumer.stdout.find("ready");
    let mut stream = site.stream("/events/%3E?filter=level+%3E+1", "");
    assert_eq!(
        site.ask("POST /events/%C3%A9.a", "Content-Type: text/x-a\r\nCookie: private\r\n", "one\ntwo"),
        (204, "".into())
    );
    let message = client.receive(PATIENCE).unwrap();
    assert_eq!(
        (message.body(), message.header("content-type"), message.header("cookie")),
        (&b"one\ntwo"[..], Some("text/x-a".into()), None)
    );

    site.ask("POST /events/cos.EventService", "", "{\n\"level\": 2}");
    assert!(consumer.stdout.next().contains("level"));
    assert_eq!(stream.next().unwrap(), r#"{"subject":"cos.EventService","body":{"level":2}}"#);
    let mut stream = site.stream("/events/cos.*", "");
    supply(omniorb(&site.channel(), ""), "common_struct");
    assert!(
        stream.next().unwrap().ends_with(r#""body":{"quality":1,"latitude":-2.25,"year":3,"serial":-1099511627776}}"#)
    );
}

#[test]
fn the_cloudevents_sdk_gets_back_what_it_sent_in_each_mode() {
    let site = Site::start("");
    assert_eq!(output_of(python("http/cloud.py").arg(&site.http)), "binary\nstructured\nbatch\n");
}

#[test]
fn a_posted_cloudevent_has_its_media_type_where_the_nats_binding_wants_it() {
    let site = Site::start("");
    let client = subscribed(site.client(""), "a");
    site.ask("POST /events/a", &format!("{BINARY}Content-Type: text/xml\r\n"), "<a/>");
    assert_eq!(client.receive(PATIENCE).unwrap().header("ce-datacontenttype"), Some("text/xml".into()));
}

fn head_of(answer: BufReader<TcpStream>) -> String {
    answer.lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

#[test]
fn the_cloudevents_handshake_gives_leave_only_to_one_who_may_publish() {
    let site = Site::start(&user("ann", &["a"], &[]));
    let handshake = |target: &str, login: &str| {
        head_of(site.send(&format!("OPTIONS {target}"), &format!("WebHook-Request-Origin: grid.example\r\n{login}")))
    };
    for head in [handshake("/events/a", &bearer("ann")), handshake("/events/a?access_token=ann-token", "")] {
        let wanted = ["204", "Allowed-Origin: grid.example", "Allowed-Rate: *", "Allow: GET, HEAD, POST"];
        assert!(wanted.iter().all(|part| head.contains(part)), "{head}");
    }
    for (head, status) in [(handshake("/events/b", &bearer("ann")), "403"), (handshake("/events/a", ""), "401")] {
        assert!(head.contains(status) && !head.contains("Allowed"), "{head}");
    }
    let post = |token, login| site.ask(&format!("POST /events/a?access_token={token}"), login, "").0;
    assert_eq!([post("ann-token", ""), post("wrong", ""), post("ann-token", &bearer("ann"))], [204, 401, 400]);
}

#[test]
fn head_and_options_are_answered_wherever_get_is() {
    let site = Site::start("");
    for path in ["/", "/status", "/events/a"] {
        assert_eq!(site.ask(&format!("HEAD {path}"), "", ""), (200, "".into()));
        assert!(head_of(site.send(&format!("OPTIONS {path}"), "")).contains("Allow: GET, HEAD"));
    }
    assert_eq!(site.ask("OPTIONS *", "", "").0, 204);
}

#[test]
fn a_bad_request_is_refused_with_its_cause_and_publishes_nothing() {
    let site = Site::start("http.max_body = '1 KiB'");
    let client = subscribed(site.client(""), ">");
    let [structured, batch] =
        ["", "-batch"].map(|kind| format!("Content-Type: application/cloudevents{kind}+json\r\n"));
    let good = r#"{"specversion":"1.0","id":"1","source":"s","type":"t"}"#;
    for (line, headers, body, status, cause) in [
        ("POST /events/a..b", "", "", 400, "empty"),
        ("POST /events/a%20b", "", "", 400, "space"),
        ("POST /events/a.*", "", "", 400, "no wildcards"),
        ("POST /events/a", "Content-Encoding: gzip\r\n", "", 415, "compressed"),
        ("POST /events/a", "ce-specversion: 1.0\r\n", "", 400, "needs the attribute id"),
        ("POST /events/a", &structured, &good.replace("1.0", "0.3"), 400, "only CloudEvents 1.0"),
        ("POST /events/a", &structured, &good.replace("\"id\"", r#""a\r\nb":1,"id""#), 400, "no attribute's name"),
        ("POST /events/a", &batch, &format!("[{good},{{}}]"), 400, "event 2: "),
        ("GET /events/a?filter=%3E", "", "", 400, "expected"),
        ("PUT /events/a", "", "", 405, "GET, HEAD, POST"),
        ("BREW /events/a", "", "", 501, "GET, HEAD, POST"),
        ("POST /events/a", "Host: localhost\r\nHost: localhost\r\n", "", 400, "one Host"),
        ("POST /events/a", "Host: local host\r\n", "", 400, "one Host"),
        ("POST http://rebound.example/events/a", "", "", 403, "name"),
        ("POST /events/a", "Transfer-Encoding: gzip, chunked\r\n", "", 501, "chunked"),
        ("POST /events/a", "Content-Type: application/cloudevents+avro\r\n", "", 415, "only the JSON format"),
        ("POST /events/a", &format!("{BINARY}ce-subject: %C0%A0\r\n"), "", 400, "ce-subject is not UTF-8"),
        ("POST /status", "", "", 405, "GET"),
        ("GET /nothing", "", "", 404, "/events/SUBJECT"),
    ] {
        let answer = site.ask(line, headers, body);
        assert!(answer.0 == status && answer.1.contains(cause), "{line} {body}: {answer:?}");
    }
    let first_line = |stream: BufReader<TcpStream>| stream.lines().next().unwrap().unwrap();
    assert!(
        first_line(site.send("POST /events/a", "Content-Length: 1025\r\n")).contains("413"),
        "before any of the body"
    );
    let mut chunked = site.send("POST /events/a", "Transfer-Encoding: chunked\r\n");
    write!(chunked.get_mut(), "401\r\n{}\r\n", "x".repeat(1025)).unwrap();
    assert!(first_line(chunked).contains("413"));
    assert!(first_line(site.send("POST /events/a", &format!("A: {}\r\n", "x".repeat(70_000)))).contains("431"));
    site.ask("POST /events/last", "", &"x".repeat(1024));
    assert!(next(&client).starts_with("last x"));
}

#[test]
fn a_slow_head_or_body_is_given_up() {
    let site = Site::start("");
    let (mut head, mut body) =
        (TcpStream::connect(&site.http).unwrap(), site.send("POST /events/a", "Content-Length: 9\r\n"));
    head.write_all(b"POST /events/a HT").unwrap();
    head.set_read_timeout(Some(PATIENCE)).unwrap();
    body.get_mut().write_all(b"x").unwrap();
    assert!(body.lines().next().unwrap().unwrap().contains("408"));
    head.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn a_page_from_elsewhere_is_refused_even_under_a_name_that_points_here() {
    let site = Site::start("http.hosts = ['Events.Example']");
    for (headers, is_taken) in [
        ("Origin: http://elsewhere.example\r\n", false),
        ("Origin: null\r\n", false),
        ("Origin: http://127.0.0.1:1\r\n", false),
        ("Sec-Fetch-Site: same-site\r\n", false),
        ("Host: rebound.example\r\nOrigin: http://rebound.example\r\n", false),
        ("Host: events.example:80\r\nOrigin: http://events.example:80\r\n", true),
        ("Host: localhost\r\nSec-Fetch-Site: same-origin\r\n", true),
    ] {
        let statuses = ["POST /events/a", "GET /status"].map(|line| site.ask(line, headers, "").0);
        assert_eq!(statuses, if is_taken { [204, 200] } else { [403, 403] }, "{headers}");
    }
}

#[test]
fn a_stream_that_is_not_read_holds_nobody_up_and_is_told_what_it_missed() {
    const EVENTS: i128 = 4000;
    let site = Site::start("");
    let (stream, client) = (site.stream("/events/a", ""), site.client(""));
    (0..EVENTS).for_each(|_| client.publish("a", &"x".repeat(10_000)).unwrap());
    client.flush(PATIENCE).unwrap();
    let (mut got, mut missed) = (0, 0);
    for data in stream {
        match Value::from_json(data.as_bytes()).ok().as_ref().and_then(|event| event.field("count")?.as_integer()) {
            Some(count) => missed += count,
            None => got += 1,
        }
        if got + missed >= EVENTS {
            break;
        }
    }
    assert!(missed > 0 && got + missed == EVENTS, "{got} and {missed}");
}
