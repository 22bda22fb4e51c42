//! Posting to a stream, and server-sent events that resume.

use super::*;

/// It is HTTP/1.0, so that the answer is not in chunks. `headers` are whole lines.
fn send(server: &Server, line: &str, headers: &str, body: &str) -> BufReader<TcpStream> {
    let mut socket = connect(&server.http);
    write!(socket, "{line} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    BufReader::new(socket)
}

/// The whole answer.
pub fn request(server: &Server, line: &str, headers: &str, body: &str) -> String {
    std::io::read_to_string(send(server, line, headers, body)).unwrap()
}

struct Events(BufReader<TcpStream>);

impl Events {
    #[track_caller]
    fn open(server: &Server, path: &str, headers: &str) -> Self {
        let mut events = Self(send(server, &format!("GET /events/{path}"), headers, ""));
        assert_has(events.next(), " 200 OK");
        events
    }

    /// The lines up to the next empty one, unless they are a comment. It is empty at the end.
    fn next(&mut self) -> String {
        let lines = (&mut self.0).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        match lines.collect::<Vec<_>>().join("\n") {
            comment if comment == ":" => self.next(),
            lines => lines,
        }
    }
}

fn live(subject: &str, number: u64) -> String {
    format!(r#"data: {{"subject":"{subject}","body":{{"n":{number}}}}}"#)
}

fn stored(subject: &str, number: u64) -> String {
    format!("id: {number}\n{}", live(subject, number))
}

#[test]
fn a_post_gets_its_number_or_a_conflict() {
    let server = Server::start(&format!(
        "{ORDERS}[streams.copies]\nsubjects = ['copy']\n[[routes]]\nfrom = 'orders.a'\nto = 'copy'"
    ));
    server.publish("orders.b", 1..=1);
    let answer = request(&server, "POST /events/orders.a", "", "x");
    for part in [" 204 ", "\r\nBellwire-Stream: orders\r\n", "\r\nBellwire-Stream-Sequence: 2\r\n"] {
        assert_has(&answer, part);
    }
    let answer = request(&server, "POST /events/other", "", "x");
    assert!(answer.contains(" 204 ") && !answer.contains("Bellwire-Stream"), "{answer}");

    let expecting = "Bellwire-Expected-Sequence: 1\r\n";
    assert_has(request(&server, "POST /events/orders.b", expecting, "x"), "Sequence: 3\r\n");
    let answer = request(&server, "POST /events/orders.b", expecting, "x");
    for part in [" 409 ", "\r\nBellwire-Last-Sequence: 3\r\n", "not stored in the stream orders"] {
        assert_has(&answer, part);
    }
    assert_has(request(&server, "POST /events/other", expecting, "x"), "needs a subject that a stream stores");

    let event = json!({ "specversion": "1.0", "id": "1", "source": "s", "type": "t" });
    let (batch, kind) = (json!([event, event]).to_string(), "Content-Type: application/cloudevents-batch+json\r\n");
    assert_has(request(&server, "POST /events/orders.b", &format!("{kind}{expecting}"), &batch), "not for a batch");
    assert_has(request(&server, "POST /events/orders.b", kind, &batch), "Sequence: 5\r\n");
}

#[test]
fn events_have_ids_and_resume_after_a_kill() {
    let server = Server::start(ORDERS);
    server.publish("orders.a", 1..=1);
    let mut events = Events::open(&server, "orders.*", "");
    server.publish("orders.a", 2..=2);
    assert_eq!([events.next(), events.next()], ["id: 1".into(), stored("orders.a", 2)]);
    server.publish("orders.a", 3..=4);

    let server = server.kill_and_restart();
    let mut resumed = Events::open(&server, "orders.*?from=1&filter=n!%3D4", "Last-Event-ID: 2\r\n");
    assert_eq!(Events::open(&server, "orders.*?from=1", "").next(), stored("orders.a", 1));
    assert_eq!(Events::open(&server, "orders.*?from=last", "").next(), stored("orders.a", 4));
    server.publish("orders.b", 5..=5);
    assert_eq!([resumed.next(), resumed.next()], [stored("orders.a", 3), stored("orders.b", 5)]);
}

#[test]
fn a_filter_that_passes_little_reaches_the_end_of_a_long_stream() {
    let server = Server::start(ORDERS);
    server.publish("orders.a", 1..=30_000);
    assert_eq!(Events::open(&server, "orders.a?from=1&filter=n%3D30000", "").next(), stored("orders.a", 30_000));
    assert_eq!(column(&server.lines("sub orders.a --from 1 --filter n=30000 --count 1"), "/seq"), json!([30_000]));
}

#[test]
fn events_that_are_gone_are_reported_as_missed() {
    let server = Server::start(&format!("{ORDERS}max_events = 1"));
    server.publish("orders.a", 1..=4);
    let mut events = Events::open(&server, "orders.a", "Last-Event-ID: 1\r\n");
    assert_eq!([events.next(), events.next()], ["event: missed\ndata: {\"count\":2}".into(), stored("orders.a", 4)]);
}

#[test]
fn a_wider_pattern_and_a_sample_are_live() {
    let server = Server::start(ORDERS);
    let [mut wide, mut sample] = ["*.a", "orders.a?sample=5"].map(|path| Events::open(&server, path, ""));
    server.publish("orders.a", 1..=1);
    server.publish("other.a", 2..=2);
    assert_eq!([wide.next(), wide.next()], [live("orders.a", 1), live("other.a", 2)]);
    assert_eq!(sample.next(), live("orders.a", 1));
}

#[test]
fn a_start_that_cannot_be_honoured_is_refused_with_its_cause() {
    let server = Server::start(ORDERS);
    for (path, id, status, cause) in [
        ("*.a", "0", 409, "does not take all"),
        ("other", "0", 409, "no stream"),
        ("other?from=1", "", 409, "no stream"),
        ("_INBOX.k.1", "0", 409, "never stored"),
        ("orders.a", "1", 409, "ends at 0"),
        ("orders.a", "18446744073709551615", 409, "ends at 0"),
        ("orders.a", "x", 400, "Last-Event-ID is"),
        ("orders.a?from=-1", "", 400, "from is"),
        ("orders.a?sample=1", "0", 400, "a sample"),
    ] {
        let answer = request(&server, &format!("GET /events/{path}"), &format!("Last-Event-ID: {id}\r\n"), "");
        assert!(answer.contains(&format!(" {status} ")) && answer.contains(cause), "{path}: {answer}");
    }
}

#[test]
fn a_reader_is_told_when_its_stream_stops_covering_it_or_is_deleted() {
    let server = Server::start(ORDERS);
    let [mut narrowed, mut deleted] =
        ["orders.*?from=1", "orders.a?from=1"].map(|path| Events::open(&server, path, ""));
    server.reload("streams.orders.subjects = ['orders.a']");
    assert_has(narrowed.next(), "event: ended\ndata: {\"error\":\"the stream orders no longer takes all");
    server.publish("orders.a", 1..=1);
    assert_eq!(deleted.next(), stored("orders.a", 1));
    server.lines("stream delete orders");
    assert_has(deleted.next(), "event: ended\n");
    assert_eq!([narrowed.next(), deleted.next()], ["", ""]);
}

#[test]
fn readers_do_not_keep_the_broker_from_stopping() {
    let mut server = Server::start(&format!("drain_timeout = '1h'\n{ORDERS}"));
    let (mut events, client) = (Events::open(&server, "orders.a?from=1", ""), server.client());
    client.replay("orders.a", Start::New).unwrap();
    server.process.signal(Signal::TERM);
    assert!(server.process.wait().success());
    assert_eq!(events.next(), "");
}
