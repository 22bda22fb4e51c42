use std::path::Path;

use bellwire::client::{Client, Options, Outgoing};
use bellwire::lwes::udp::Heartbeat;
use bellwire::lwes::{Builder, Listener};
use bellwire::{Broker, Config, DropReason};

use crate::support::omniorb::omniorb;
use crate::support::{PATIENCE, Process, QUIET, eventually, in_own_network};
use crate::{GROUP, address, hear, listener, login, names, send};

/// A broker with these settings, in which `ESF` is the example file, and a NATS client of it.
fn start(settings: &str) -> (Broker, Client) {
    let esf = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/events.esf");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, settings.replace("ESF", &format!("{esf:?}"))).unwrap();
    let broker = Broker::start(Config::from_file(&file).unwrap()).unwrap();
    let client = broker.client(Options::default()).unwrap();
    (broker, client)
}

#[test]
fn an_event_reaches_nats_as_json_and_by_a_route_a_corba_consumer() {
    let (broker, client) = start(
        "lwes.listen = '127.0.0.1:0'\ncorba.listen = '127.0.0.1:0'\n\
         routes = [{ from = 'lwes.UserLogin', to = 'cos.EventService', filter = 'clientIP = \"10.0.0.1\"' }]",
    );
    let consumer = Process::start(omniorb(&broker.corba().unwrap().ior(), "").args(["consume", "plain"]));
    consumer.stdout.find("ready");
    client.subscribe("lwes.>").unwrap();
    send(broker.lwes_address().unwrap(), [login("bob"), b"\x04A::B\0\0".into()]);
    let message = client.receive(PATIENCE).unwrap();
    let body = String::from_utf8_lossy(message.body());
    assert!(
        body.starts_with(r#"{"username":"bob","password":18446744073709551615,"clientIP":"10.0.0.1","ReceiptTime":1"#),
        "{body}"
    );
    assert_eq!(
        (&*message.subject(), message.header("Bellwire-Type").as_deref()),
        ("lwes.UserLogin", Some("{*,u64,ip,*,ip,u16}"))
    );
    assert_eq!(client.receive(PATIENCE).unwrap().subject(), "lwes.A.B");
    let pushed = consumer.stdout.next();
    assert!(pushed.starts_with("{username: string bob;") && pushed.contains("clientIP: string 10.0.0.1;"), "{pushed}");
}

#[test]
fn json_goes_out_with_the_types_of_an_esf_or_becomes_a_dead_letter() {
    let (mut listener, to) = listener();
    let (_broker, client) = start(&format!(
        "lwes.emit = [{{ subject = 'logins.*', to = '{to}', esf = ESF, event = 'UserLogin' }}, {{ subject = 'a.>', to = '{to}' }}]"
    ));
    client.subscribe("$BW.dead.>").unwrap();
    for body in [
        r#"{"username":"a"}"#,
        r#"{"username":"b","password":-1}"#,
        r#"{"username":"c","password":1,"clientIP":"1.2.3.4"}"#,
    ] {
        client.publish("logins.eu", body).unwrap();
    }
    let detail = client.receive(PATIENCE).unwrap().header("Bellwire-Drop-Detail").unwrap().into_owned();
    assert_eq!(detail, "field password: -1 does not fit in uint64");
    let (name, fields) = hear(&mut listener, 2).remove(1).unwrap();
    assert_eq!((&*name, fields.signature().as_deref()), ("UserLogin", Some("{*,u64,ip,*,ip,u16}")));
    client.publish("a.b", Outgoing::new(r#"{"n":1}"#).header("Bellwire-Type", "{i16}")).unwrap();
    let (name, fields) = hear(&mut listener, 1).remove(0).unwrap();
    assert_eq!((&*name, fields.field("n")), ("a::b", Some(&1_i16.into())));
}

#[test]
fn a_broker_that_listens_and_emits_on_one_group_repeats_nothing() {
    in_own_network(|| {
        let (broker, client) = start(&format!(
            "access.open = true\n[lwes]\nlisten = '{GROUP}'\nemit = [{{ subject = 'lwes.>', to = '{GROUP}', heartbeat = '1h' }}]"
        ));
        let mut member = Listener::bind(&address(GROUP)).unwrap();
        client.subscribe("lwes.>").unwrap();
        send(address(GROUP).socket, [login("bob")]);
        assert_eq!(client.receive(PATIENCE).unwrap().subject(), "lwes.UserLogin");
        client.publish("lwes.Out", "{}").unwrap();
        assert_eq!(client.receive(PATIENCE).unwrap().subject(), "lwes.Out");
        assert!(client.receive(QUIET).is_err());
        broker.stop();
        assert_eq!(names(&mut member, 3), ["UserLogin", "Out", "System::Shutdown"]);
    });
}

#[test]
fn a_relayed_event_keeps_its_bytes_and_its_first_sender() {
    let (mut listener, to) = listener();
    let (broker, client) =
        start(&format!("[lwes]\nlisten = '127.0.0.1:0'\nemit = [{{ subject = 'lwes.>', to = '{to}' }}]"));
    client.subscribe("lwes.>").unwrap();
    send(broker.lwes_address().unwrap(), [b"\x01E\0\x02\x01a\x09\x02\x01a\x0D\0\0\0\x01x"]);
    assert_eq!(hear(&mut listener, 1).remove(0).unwrap().1, client.receive(PATIENCE).unwrap().value().unwrap());
}

#[test]
fn junk_invalid_events_and_heartbeat_gaps_are_counted_and_stop_nothing() {
    let (broker, client) = start("[lwes]\nlisten = '127.0.0.1:0'\nesf = ESF");
    client.subscribe("lwes.UserLogin").unwrap();
    let (mut heartbeat, mut startup) = Heartbeat::start(std::time::Duration::ZERO);
    let bytes = |event: &mut Builder| event.finish().unwrap().as_bytes().to_vec();
    let (nameless, beat) = (bytes(&mut Builder::new("UserLogin")), bytes(&mut heartbeat.add(5).unwrap()));
    send(broker.lwes_address().unwrap(), [bytes(&mut startup), Vec::new(), nameless, beat, login("bob")]);
    assert!(client.receive(PATIENCE).unwrap().body().starts_with(br#"{"username":"bob""#));
    let counted = || [DropReason::Malformed, DropReason::Missing].map(|reason| broker.hub().dropped().get(reason));
    eventually("they are counted", || counted() == [2, 4]);
}
