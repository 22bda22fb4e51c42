//! Drivers, several addresses, and what happens when callbacks fail.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use bellwire::xmlblaster::{Callback, Reply, Unit};

use super::client::{key, message};
use super::peers::Receiver;
use super::*;

fn start_with_relay(relay: Option<&Receiver>) -> Broker {
    start_with(|config| {
        let settings = config.xmlblaster.drivers.settings("EMAIL");
        settings.extend(relay.map(|relay| ("mail.smtp.url".into(), relay.address.clone())));
        settings.insert("mail.allowedDomains".into(), "example.org".into());
    })
}

fn fails_over(kinds: [&'static str; 2]) {
    let describer = start();
    let wsdl = format!("http://{}/callback.wsdl", address(&describer, Wire::XmlRpc));
    let detail = |kind| if kind == "SOAP" { &wsdl } else { "" };
    let [first, second] =
        [(kinds[0], 20), (kinds[1], 30)].map(|(kind, count)| Receiver::start(kind, count, detail(kind)));
    let broker = start_with_relay(kinds.iter().position(|&kind| kind == "EMAIL").map(|place| [&first, &second][place]));
    let mut client = subscriber(&broker, "joe", &(first.callback("") + &second.callback("")), "t");
    client.publish_all("t", &numbers(0..50));
    assert_eq!((first.contents(20), second.contents(30)), (numbers(0..20), numbers(20..50)));
    assert_eq!(broker.hub().dropped().total(), 0);
}

#[test]
fn xmlrpc_fails_over_to_corba() {
    fails_over(["XMLRPC", "IOR"]);
}

#[test]
fn corba_fails_over_to_rmi() {
    fails_over(["IOR", "RMI"]);
}

#[test]
fn rmi_fails_over_to_soap() {
    fails_over(["RMI", "SOAP"]);
}

#[test]
fn soap_fails_over_to_email() {
    fails_over(["SOAP", "EMAIL"]);
}

#[test]
fn email_fails_over_to_xmlrpc() {
    fails_over(["EMAIL", "XMLRPC"]);
}

#[test]
fn socket_fails_over_to_xmlrpc() {
    let (broker, second) = (start(), Receiver::start("XMLRPC", 30, ""));
    let mut first = subscriber(&broker, "joe", &format!("{CALLBACK}{}", second.callback("")), "t");
    login(&broker, "publisher", "").publish_all("t", &numbers(0..50));
    assert_eq!(first.contents(20), numbers(0..20));
    first.next_call();
    drop(first);
    assert_eq!(second.contents(30), numbers(20..50));
}

#[test]
fn an_address_that_hangs_is_left_for_the_next() {
    let (broker, second) = (start(), Receiver::start("XMLRPC", 2, ""));
    let mut first = subscriber(
        &broker,
        "joe",
        &format!("<queue callTimeout='1000'>{CALLBACK}{}</queue>", second.callback("")),
        "t",
    );
    first.publish_all("t", &["a", "b"]);
    assert_eq!(second.contents(2), ["a", "b"]);
}

#[test]
fn every_address_is_called_if_the_qos_says_so() {
    let (broker, other) = (start(), Receiver::start("IOR", 10, ""));
    let mut client =
        subscriber(&broker, "joe", &format!("<queue spread='all'>{CALLBACK}{}</queue>", other.callback("")), "t");
    client.publish_all("t", &numbers(0..10));
    assert_eq!((client.contents(10), other.contents(10)), (numbers(0..10), numbers(0..10)));
}

#[test]
fn what_a_callback_refuses_is_a_dead_message_and_delivery_goes_on() {
    for kind in ["XMLRPC", "IOR", "RMI"] {
        let (broker, receiver) = (start(), Receiver::start(kind, 2, ""));
        let (mut dead, mut client) =
            (dead_messages(&broker), subscriber(&broker, "joe/1", &receiver.callback(""), "t"));
        client.publish_all("t", &["a", "refuse", "b"]);
        assert_eq!(receiver.contents(2), ["a", "b"]);
        let letter = dead.update();
        assert!(letter.content == "refuse" && letter.qos.contains("client/joe/1<"), "{letter:?}");
        assert!(letter.qos.contains(code::UPDATE_ERROR) && letter.qos.contains("name='__oid'>t<"), "{letter:?}");
    }
}

#[test]
fn a_fault_with_no_code_holds_delivery_back_until_it_is_turned_on() {
    let (broker, receiver) = (start(), Receiver::start("XMLRPC", 9, ""));
    let mut client = subscriber(&broker, "joe/1", &receiver.callback(""), "t");
    client.publish_all("t", &["fail", "later"]);
    assert_eq!(receiver.contents(1), ["fail"]);
    std::thread::sleep(QUIET);
    client.publish("__cmd:client/joe/1/?dispatcherActive=true", "", "");
    assert_eq!((receiver.contents(1), broker.hub().dropped().total()), (vec!["fail".into()], 0));
}

#[test]
fn with_no_retries_the_queue_dies_with_the_connection() {
    for (on_failure, is_dead) in [("deadMessage", true), ("discard", false)] {
        let broker = start();
        let mut dead = dead_messages(&broker);
        let mut gone =
            subscriber(&broker, "joe/1", &format!("<queue onFailure='{on_failure}'>{CALLBACK}</queue>"), "t");
        gone.publish_all("t", &["a", "b"]);
        drop(gone);
        eventually("both are counted", || broker.hub().dropped().total() == 2);
        assert!(!login(&broker, "joe/1", CALLBACK).welcome.contains("<reconnected/>"));
        if !is_dead {
            std::thread::sleep(QUIET);
            dead.publish_all("__sys__deadMessage", &["c", "d"]);
        }
        assert_eq!(dead.contents(2), if is_dead { ["a", "b"] } else { ["c", "d"] });
    }
}

#[test]
fn a_session_that_replaces_another_of_its_name_has_its_own_choice_of_dead_messages() {
    let broker = start();
    let (mut dead, mut publisher) = (dead_messages(&broker), login(&broker, "publisher", ""));
    for (on_failure, content) in [("discard", "a"), ("deadMessage", "b"), ("discard", "c"), ("deadMessage", "d")] {
        let mut joe =
            subscriber(&broker, "joe/1", &format!("<queue onFailure='{on_failure}'>{CALLBACK}</queue>"), content);
        publisher.publish(content, content, "");
        joe.ask("disconnect", "", "").unwrap();
    }
    for content in ["b", "d"] {
        let letter = dead.update();
        assert!(letter.content == content && letter.qos.contains("client/joe/1<"), "{letter:?}");
    }
}

#[test]
fn the_latest_login_decides_the_queues_size_and_whether_an_overflow_makes_dead_messages() {
    let broker = start();
    let (mut dead, mut publisher) = (dead_messages(&broker), login(&broker, "publisher", ""));
    let queue = |size, choice| format!("<queue maxEntries='{size}' onOverflow='{choice}'>{PATIENT}</queue>");
    let _first = subscriber(&broker, "joe/1", &queue(9, "discard"), "t");
    let _second = login(&broker, "joe/1", &queue(1, "deadMessage"));
    publisher.publish_all("t", &["queued", "dead"]);
    assert_eq!(dead.update().content, "dead");
}

#[test]
fn delivery_goes_on_after_an_outage_and_ends_after_the_retries() {
    let (broker, listener) = (start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let callback = |retries| {
        format!(
            "<callback type='XMLRPC' retries='{retries}' delay='20'>http://{}/</callback>",
            listener.local_addr().unwrap()
        )
    };
    let mut client = subscriber(&broker, "joe", &callback(-1), "t");
    client.publish("t", "kept", "");
    (0..5).for_each(|_| drop(listener.accept()));
    let result = "200 OK\r\n\r\n<methodResponse><params><param><value/></param></params></methodResponse>";
    assert!(answer_call(&listener, "</methodCall>", result).contains("a2VwdA=="));
    eventually("it is delivered", || {
        broker.hub().subscribers().iter().any(|subscriber| subscriber.stats().delivered == 1)
    });

    subscriber(&broker, "ann", &callback(3), "u").publish("u", "lost", "");
    listener.set_nonblocking(true).unwrap();
    eventually("it is given up", || {
        (listener.accept().is_ok(), broker.hub().dropped().get(DropReason::Unreachable) == 1).1
    });
}

/// Answers a call with `answer` and hangs up. Returns the call, which must end with `end`.
fn answer_call(listener: &TcpListener, end: &str, answer: &str) -> String {
    let (mut stream, mut call, mut part) = (listener.accept().unwrap().0, String::new(), [0; 4096]);
    while !call.trim_end().ends_with(end) {
        let length = stream.read(&mut part).unwrap();
        assert!(length > 0, "{call}");
        call += &String::from_utf8_lossy(&part[..length]);
    }
    // The broker may hang up first.
    let _ = write!(stream, "HTTP/1.1 {answer}");
    call
}

#[test]
fn an_http_callback_is_judged_by_its_status_and_the_start_of_a_cut_or_huge_answer() {
    let cut = |body: &str| format!("200 OK\r\nContent-Length: 9000000\r\n\r\n{body}");
    let (huge, too_large) = ("x".repeat(2 << 20), "413 Too Large\r\nContent-Length: 9\r\n\r\n".to_owned());
    for (kind, answer, delivered_and_refused) in [
        ("XMLRPC", cut("<methodResponse><params>"), (1, 0)),
        ("XMLRPC", cut(&format!("<methodResponse><params><param><value>{huge}")), (1, 0)),
        ("XMLRPC", cut("<methodResponse><fault>errorCode=user.update.error and"), (0, 1)),
        ("XMLRPC", "204 No Content\r\n\r\n".into(), (1, 0)),
        ("XMLRPC", too_large.clone(), (0, 1)),
        ("SOAP", cut(""), (1, 0)),
        ("SOAP", cut(&huge), (1, 0)),
        ("SOAP", too_large, (0, 1)),
    ] {
        let (broker, listener) = (start(), TcpListener::bind("127.0.0.1:0").unwrap());
        let url = format!("http://ann:pw@{}/", listener.local_addr().unwrap());
        let mut client =
            subscriber(&broker, "joe", &format!("<callback type='{kind}' retries='-1'>{url}</callback>"), "t");
        client.publish("t", "a", "");
        let call = answer_call(&listener, if kind == "SOAP" { "Envelope>" } else { "</methodCall>" }, &answer);
        assert!(call.contains("Authorization: Basic YW5uOnB3\r\n") && call.contains("User-Agent: Bellwire/"), "{call}");
        eventually(&format!("{kind} settles it after {answer:.80}"), || {
            let delivered = broker.hub().subscribers().iter().map(|subscriber| subscriber.stats().delivered).sum();
            (delivered, broker.hub().dropped().get(DropReason::Refused)) == delivered_and_refused
        });
    }
}

/// A relay that gives `reply` to the line `refused`, or to one that starts so. It reports each `QUIT`.
fn start_with_refusing_relay(refused: &'static str, reply: &'static str) -> (Broker, mpsc::Receiver<()>) {
    let (listener, (quit, quits)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("smtp://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok);
            for line in std::iter::once("greeting".to_owned()).chain(lines) {
                let usual = match line.split(' ').next().unwrap() {
                    "greeting" => "220",
                    "EHLO" | "NOOP" | "MAIL" | "RCPT" | "." => "250",
                    "DATA" => "354",
                    "QUIT" => "221",
                    _ => continue,
                };
                let _ = write!(stream, "{} relay\r\n", if line.starts_with(refused) { reply } else { usual });
                if line == "QUIT" {
                    let _ = quit.send(());
                }
            }
        }
    });
    let broker = start_with(|config| {
        let settings = [("mail.smtp.url".into(), url), ("mail.allowedDomains".into(), "example.org".into())];
        config.xmlblaster.drivers.settings("EMAIL").extend(settings);
    });
    (broker, quits)
}

const MAIL_CALLBACK: &str = "<callback type='EMAIL' retries='-1'>ops@example.org</callback>";

#[test]
fn a_relays_refusal_of_anything_but_the_message_leaves_the_update_to_the_next_address() {
    for (refused, reply) in
        [("greeting", "554"), ("MAIL", "552"), ("RCPT", "554"), ("RCPT", "552"), ("DATA", "554"), (".", "451")]
    {
        let (broker, _) = start_with_refusing_relay(refused, reply);
        let mut client = subscriber(&broker, "joe", &format!("{MAIL_CALLBACK}{CALLBACK}"), "t");
        client.publish_all("t", &["a", "b"]);
        assert_eq!(client.contents(2), ["a", "b"], "{reply} to {refused}");
        let failure = broker.hub().subscribers().iter().find_map(|subscriber| subscriber.failure()).unwrap();
        assert!(failure.starts_with("address 1 (EMAIL): ") && failure.contains(reply), "{failure}");
    }
}

#[test]
fn a_message_that_the_relay_refuses_for_good_is_given_up_and_the_next_is_sent() {
    for reply in ["550", "552", "554"] {
        let (broker, quits) = start_with_refusing_relay(".", reply);
        let mut client = subscriber(&broker, "joe", MAIL_CALLBACK, "t");
        client.publish_all("t", &["a", "b"]);
        eventually("both are refused", || broker.hub().dropped().get(DropReason::Refused) == 2);
        quits.recv_timeout(PATIENCE).unwrap();
    }
}

#[test]
fn a_full_queue_makes_dead_messages_or_holds_the_publisher() {
    let broker = start();
    let (mut dead, mut publisher) = (dead_messages(&broker), login(&broker, "publisher", ""));
    let mut slow = subscriber(&broker, "slow", &format!("<queue maxEntries='2'>{CALLBACK}</queue>"), "t");
    let mut blocking =
        subscriber(&broker, "blocking", &format!("<queue maxEntries='2' onOverflow='block'>{CALLBACK}</queue>"), "u");
    publisher.publish_all("t", &numbers(0..5));
    assert_eq!((dead.contents(3), slow.contents(2)), (numbers(2..5), numbers(0..2)));
    publisher.publish_all("u", &numbers(0..50));
    assert_eq!(blocking.contents(50), numbers(0..50));
}

#[test]
fn oneway_messages_keep_their_order() {
    let broker = start();
    let mut client = subscriber(&broker, "joe", "<queue maxEntries='-1'><callback oneway='true'/></queue>", "t");
    let mut publisher = login(&broker, "publisher", "");
    numbers(0..5000).iter().for_each(|number| publisher.send("publishOneway", &[message(&key("t"), number, "")]));
    assert_eq!(client.next_call().method, "updateOneway");
    assert_eq!(client.contents(4999), numbers(1..5000));
}

#[test]
fn burst_mode_collects_updates_and_an_idle_callback_is_pinged() {
    let broker = start();
    let mut client =
        subscriber(&broker, "joe", "<callback><burstMode collectTime='1500' maxEntries='3'/></callback>", "t");
    client.publish_all("t", &numbers(0..3));
    assert_eq!(client.updates().len(), 3);
    assert_eq!(login(&broker, "ann", "<callback pingInterval='20'/>").next_call().method, "ping");
}

#[test]
fn addresses_that_may_not_be_called_fail_the_login() {
    let relay = Receiver::start("EMAIL", 0, "");
    let (broker, without_relay) = (
        start_with_relay(Some(&relay)),
        start_with(|config| config.runtime.callbacks.deny = vec!["127.0.0.0/8".parse().unwrap()]),
    );
    for (broker, kind, text, refusal) in [
        (&broker, "EMAIL", "ops@elsewhere.example", code::NOT_AUTHORIZED),
        (&broker, "EMAIL", "ops%elsewhere.example@example.org", code::NOT_AUTHORIZED),
        (&broker, "EMAIL", "ops@example.org&#13;&#10;Bcc: x@example.org", code::CONFIGURATION),
        (&broker, "XMLRPC", "file:///callback", code::CONFIGURATION),
        (&broker, "IOR", "IOR:00", code::CONFIGURATION),
        (&broker, "PIGEON", "loft", code::CONFIGURATION),
        (&without_relay, "EMAIL", "ops@example.org", code::CONFIGURATION),
        (&without_relay, "SOAP", &relay.address.replace("smtp", "http"), code::NOT_AUTHORIZED),
        (&without_relay, "RMI", &(relay.address.replace("smtp", "rmi") + "/x"), code::NOT_AUTHORIZED),
    ] {
        let outcome = Client::open(&address(broker, Wire::Socket))
            .login("joe", &format!("<callback type='{kind}'>{text}</callback>"));
        assert_eq!(outcome.err().as_deref(), Some(refusal), "{text}");
    }
}

#[test]
fn a_driver_can_be_added_from_outside() {
    struct Forwarder(mpsc::Sender<String>, String);
    impl Callback for Forwarder {
        fn update<'a>(&'a mut self, updates: &'a [Unit<'a>], _: bool) -> Reply<'a> {
            self.0.send(format!("{} {}", self.1, updates[0].content.escape_ascii())).unwrap();
            self.ping()
        }

        fn ping(&mut self) -> Reply<'_> {
            Box::pin(async { Ok(()) })
        }
    }
    let (sender, updates) = mpsc::channel();
    let broker = start_with(|config| {
        config
            .xmlblaster
            .drivers
            .register("pigeon", move |address, _, _| Ok(Box::new(Forwarder(sender.clone(), address.text.clone()))));
    });
    subscriber(&broker, "joe", "<callback type='Pigeon'>loft</callback>", "t").publish("t", "coo", "");
    assert_eq!(updates.recv_timeout(PATIENCE).unwrap(), "loft coo");
}
