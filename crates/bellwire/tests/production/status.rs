//! The status page in a browser, `bellwire status`, metrics and the log.

use super::*;

/// A site whose CORBA consumer has stalled, and holds up a NATS publisher. The rest keeps it so.
fn with_stalled_consumer() -> (Site, (Process, TcpStream)) {
    let site = Site::start("[corba.channels.EventService]\nproxy_queue.events = 10\n");
    let consumer = consuming(omniorb(&site.channel(), ""));
    consumer.signal(Signal::STOP);
    // In one write they are one batch, all of which the consumer's queue takes.
    let mut publisher = TcpStream::connect(&site.nats).unwrap();
    let events = "PUB cos.EventService 1\r\n1\r\n".repeat(100);
    publisher.write_all(format!("CONNECT {{\"verbose\":false}}\r\n{events}").as_bytes()).unwrap();
    (site, (consumer, publisher))
}

#[test]
fn a_browser_finds_the_stalled_consumer_shows_markup_as_text_and_keeps_other_pages_out() {
    let (site, _stalled) = with_stalled_consumer();
    let onlooker = subscribed(site.client(""), "foreign.*");
    let seen = output_of(python("http/browser.py").arg(&site.http).arg(&site.nats));
    assert_eq!(seen, "stalled consumer\nmarkup\nother origin\n");
    site.ask("POST /events/foreign.last", "", "");
    assert_eq!(next(&onlooker), "foreign.last ");
}

#[test]
fn a_browser_shows_why_a_callback_fails() {
    // What the broker's own listener answers to a path that it lacks.
    let receiver = Site::start("");
    let settings = format!("subject = 'a'\nurls = ['http://{}/x']\nsecret = '{}'", receiver.http, "A".repeat(32));
    let site = Site::start(&format!("[webhooks.w]\n{settings}"));
    site.ask("POST /events/a", "", "");
    let row = output_of(python("http/failing.py").arg(&site.http));
    assert!(row.contains("webhook w") && row.contains("it answered 404 Not Found"), "{row}");
}

#[test]
fn the_log_says_why_a_corba_consumer_or_pull_supplier_fails() {
    let site = Site::start("");
    let peer = by_hand::Consumer::listen(|_| by_hand::Answer::Raise("TRANSIENT", 1));
    peer.join(&site.channel());
    by_hand::Supplier::connect(&site.channel()).push_all([1]);
    assert!(site.process.stderr.find("a call failed").contains("TRANSIENT"));

    // It speaks HTTP, so it answers no request.
    let supplier: bellwire_giop::ObjectRef = format!("corbaloc::{}/supplier", site.http).parse().unwrap();
    let admin = by_hand::Object::open(&site.channel()).follow("for_suppliers").unwrap();
    admin
        .follow("obtain_pull_consumer")
        .unwrap()
        .call("connect_pull_supplier", |writer| supplier.write(writer))
        .unwrap();
    assert!(site.process.stderr.find("cannot pull").contains("reply"));
}

#[test]
fn the_command_shows_who_holds_up_whom_as_a_table_and_as_json() {
    let (site, _stalled) = with_stalled_consumer();
    let status = |options: &[&str]| output_of(bellwire().args(["status", "--server", &site.nats]).args(options));
    eventually("it is held up", || site.status().contains(r#""blocking":["NATS"#));
    let table = status(&[]);
    let row = table.lines().skip_while(|line| !line.starts_with("SUBSCRIBER")).nth(1).unwrap();
    assert!(["corba", "127.0.0.1:", " 100 ", "NATS client"].iter().all(|part| row.contains(part)), "{table}");
    let json = Value::from_json(status(&["--json"]).as_bytes()).unwrap();
    let Some(Value::List(subscribers)) = json.field("subscribers") else { panic!("{json}") };
    let number = |name| subscribers[0].field(name).unwrap().to_string().parse::<f64>().unwrap();
    assert!(
        (number("queued"), number("fill"), number("rate")) == (100.0, 1.0, 0.0) && number("lag_s") >= 1.0,
        "{json}"
    );
}

#[test]
fn the_status_does_not_give_away_an_inboxs_name() {
    let site = Site::start("");
    let client = site.client("");
    eventually("its inbox is a busy subject", || {
        client.deliver(client.id(), "a", "").unwrap();
        site.status().contains(r#""subject":"_INBOX.…""#)
    });
    assert!(!site.status().contains(client.id()));
}

#[test]
fn the_official_parser_reads_the_metrics_and_clients_cannot_add_series() {
    let site = Site::start("[[queues]]\nsubject = 'full'\nevents = 1\noverflow = 'reject'\n");
    let metrics = || output_of(python("http/metrics.py").arg(&site.http));
    let client = subscribed(site.client(""), "a.*");
    let series = metrics().lines().count();
    for number in 0..30 {
        site.ask(&format!("POST /events/a.{number}"), "", "x");
        next(&client);
    }
    let _more = (0..5).map(|number| subscribed(site.client(""), &format!("b.{number}"))).collect::<Vec<_>>();
    std::net::UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"\x09bad", &site.lwes).unwrap();
    site.process.stderr.find("malformed");
    let after = metrics();
    assert_eq!(after.lines().count(), series);
    for sample in [
        "counter bellwire_accepted_events_total {} 30",
        "counter bellwire_delivered_events_total {'protocol': 'nats'} 30",
        "counter bellwire_dropped_events_total {'reason': 'malformed'} 1",
        "gauge bellwire_subscribers {'protocol': 'nats'} 6",
    ] {
        assert!(after.lines().any(|line| line == sample), "{sample} in {after}");
    }
}

#[test]
fn the_log_can_be_json_with_a_drops_details_as_fields() {
    let server = Process::start(bellwire().args(["serve", "--log-json", "--lwes", "127.0.0.1:0"]));
    let line = |text| Value::from_json(server.stderr.find(text).as_bytes()).unwrap();
    let address = line("LWES on").field("message").unwrap().as_text().unwrap().replace("LWES on ", "");
    std::net::UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"\x09bad", address).unwrap();
    let drop = line("malformed");
    assert_eq!(
        ["level", "reason", "events"].map(|name| drop.field(name).unwrap().to_string()),
        ["\"warn\"", "\"malformed\"", "1"]
    );
}
