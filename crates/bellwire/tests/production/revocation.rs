//! What a change of the access settings does to things that last: stored subscribers, sessions and connections.

use bellwire::core::subject::Pattern;
use bellwire::core::{Identity, Location};
use bellwire::store::Profile;
use bellwire::{Broker, Config, HostPort, QueueLimits, Rights};

use super::by_hand::{Answer, Consumer, Object, Supplier};
use super::support::{OUTWARD_ADDRESS, in_own_network};
use super::*;

const PERSISTENT: &str = "<session name='ann/1'/><persistent/><callback type='SOCKET' retries='-1' delay='50'/>";

impl Site {
    /// Kills the broker, and starts another on its data.
    fn restart(self, settings: &str) -> Self {
        let Self { process, directory, .. } = self;
        drop(process);
        Self::start_in(directory, settings)
    }

    fn post_as_root(&self, subject: &str, body: &str) {
        assert_eq!(self.ask(&format!("POST /events/{subject}"), &bearer("root"), body).0, 204);
    }

    fn log_in_as_ann(&self, password: &str) -> Result<blaster::Client, String> {
        blaster::Client::open(&self.socket).login_with("ann", password, PERSISTENT)
    }
}

fn root() -> String {
    user("root", &[">", "$BW.>"], &[">"])
}

fn ask(client: &Client, subject: &str, body: &str) -> String {
    String::from_utf8(client.request(subject, body, PATIENCE).unwrap().body().to_vec()).unwrap()
}

#[test]
fn a_stored_subscription_is_suspended_counts_what_it_misses_and_resumes_also_over_a_restart() {
    let ann = |subjects| {
        root() + &user("ann", &["$BW.durable.>", "$BW.ack.>"], &["$BW.queue.N", "$BW.dead.>", "b", subjects])
    };
    let site = Site::start(&ann("a"));
    ask(&site.client("ann-token@"), "$BW.durable.open.N", r#"{"subscriptions":["a","b"]}"#);
    site.post_as_root("a", "before");
    site.reload(&ann("typo"));

    let site = [false, true].into_iter().fold(site, |site, restarts| {
        let site = if restarts { site.restart(&ann("typo")) } else { site };
        let letters = subscribed(site.client("ann-token@"), "$BW.dead.>");
        site.post_as_root("a", "missed");
        site.process.stderr.find("durable subscriber N: dropped 1 event(s), denied");
        let info = ask(&site.client("ann-token@"), "$BW.durable.info.N", "");
        assert!(info.contains(r#""dropped":1,"suspended":true"#), "{info}");
        assert!(info.contains(r#"[{"pattern":"a","id":0,"suspended":true},{"pattern":"b","id":0}]"#), "{info}");
        assert!(site.ask("GET /status", &bearer("root"), "").1.contains(r#""suspended":["a"]"#));
        assert!(letters.receive(QUIET).is_err(), "a dead letter would give her the event after all");
        site.post_as_root("b", "meanwhile");
        site
    });

    site.reload(&ann("a"));
    site.post_as_root("a", "after");
    let reader = subscribed(site.client("ann-token@"), "$BW.queue.N");
    assert_eq!([(); 4].map(|()| next(&reader)), ["a before", "b meanwhile", "b meanwhile", "a after"]);
}

#[test]
fn a_stored_corba_consumer_and_xmlblaster_subscription_start_suspended_and_resume() {
    let settings = |subscribe: &[&str]| {
        format!("access.guests.subscribe = {subscribe:?}\n{}{}", root(), user("ann", &[], subscribe))
    };
    let (site, consumer) = (Site::start(&settings(&[">"])), Consumer::listen(|_| Answer::Return));
    consumer.join(&site.channel());
    site.log_in_as_ann("ann-token").unwrap().subscribe("a", "<persistent/><initialUpdate>false</initialUpdate>");
    let publish = |site: &Site, number| {
        let typed = format!("{}Bellwire-Type: u32\r\n", bearer("root"));
        assert_eq!(site.ask("POST /events/cos.EventService", &typed, number).0, 204);
        site.post_as_root("xb.a", number);
    };

    let site = site.restart(&settings(&[]));
    publish(&site, "1");
    assert!(site.ask("GET /status", &bearer("root"), "").1.contains(r#""dropped_by_reason":{"denied":2}"#));
    site.reload(&settings(&[">"]));
    publish(&site, "2");
    consumer.expect([2]);
    assert_eq!(site.log_in_as_ann("ann-token").unwrap().contents(1), ["2"]);
}

#[test]
fn a_stored_session_keeps_its_queue_through_a_new_password_and_its_old_secret_stops_working() {
    let ann = |token: &str| root() + &user(token, &[], &["xb.>"]).replace(&format!("users.{token}"), "users.ann");
    let works = |site: &Site, secret: &str| {
        let mut client = blaster::Client::open(&site.socket);
        client.secret = secret.into();
        client.ask("get", &blaster::key("a"), "").is_ok()
    };
    for restarts in [false, true] {
        let site = Site::start(&ann("old"));
        let mut first = site.log_in_as_ann("old-token").unwrap();
        first.subscribe("a", "<persistent/>");
        assert!(works(&site, &first.secret));
        let site = if restarts { site.restart(&ann("new")) } else { site };
        site.reload(&ann("new"));
        site.post_as_root("xb.a", "kept");
        assert!(!works(&site, &first.secret) && site.log_in_as_ann("old-token").is_err());

        let mut second = site.log_in_as_ann("new-token").unwrap();
        assert_eq!(second.contents(1), ["kept"]);
        let site = site.restart(&ann("new"));
        assert!(!works(&site, &first.secret) && works(&site, &second.secret));
    }
}

#[test]
fn a_session_made_under_a_mere_name_does_not_inherit_the_rights_of_a_later_user() {
    let site = Site::start("");
    let mut impostor = site.log_in_as_ann("anything").unwrap();
    impostor.subscribe("a", "<persistent/>");
    let site = site.restart(&(root() + &user("ann", &[], &["xb.>"])));
    let mut client = blaster::Client::open(&site.socket);
    client.secret = impostor.secret.clone();
    assert!(client.ask("get", &blaster::key("a"), "").unwrap_err().contains("accessDenied"));
}

#[test]
fn the_password_file_is_checked_again_at_a_reload_and_limits_consuming() {
    const HASH: &str = "{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=";
    let (directory, settings) = (tempfile::tempdir().unwrap(), "xmlblaster.properties = 'x.properties'");
    let path = directory.path().join("passwords");
    let properties = format!("Security.Server.Plugin.htpasswd.secretfile={}", path.display());
    std::fs::write(directory.path().join("x.properties"), properties).unwrap();
    let write = |ann: &str| std::fs::write(&path, format!("ann:{HASH}{ann}\nbob:{HASH}\n")).unwrap();
    write("");
    let site = Site::start_in(directory, settings);
    let mut ann = site.log_in_as_ann("secret").unwrap();
    let mut bob = blaster::Client::open(&site.socket).login("bob", "").unwrap();
    for topic in ["a", "b"] {
        ann.subscribe(topic, "");
    }

    write(":get,subscribe(exact:b)");
    site.reload(settings);
    assert!(ann.ask("get", &blaster::key("a"), "").unwrap_err().contains("accessDenied"));
    let mut ann = site.log_in_as_ann("secret").unwrap();
    assert!(ann.update().qos.contains("<state id='ERASED' info='user.security.authorization.notAuthorized'/>"));
    for topic in ["a", "b"] {
        bob.publish(topic, topic, "");
    }
    assert_eq!(ann.contents(1), ["b"]);
    let consuming = "<querySpec type='QueueQuery'>consumable=true</querySpec>";
    let refusal = ann.ask("get", &blaster::key("__cmd:topic/b/?historyQueueEntries"), consuming).unwrap_err();
    assert!(refusal.contains("notAuthorized") && bob.history("b") == ["b"]);
}

#[test]
fn with_the_first_user_guests_keep_only_their_own_wires_subjects() {
    let site = Site::start("");
    let (consumer, mut supplier) = (Consumer::listen(|_| Answer::Return), Supplier::connect(&site.channel()));
    consumer.join(&site.channel());
    let mut guest = site.send("GET /events/a", "");
    let mut gateway = Object::open(&format!("corbaloc::{}/EventGateway", site.corba));
    let reply = gateway.call("registerCallback", |writer| {
        consumer.reference().write(writer);
        writer.u32(600);
    });
    let id = String::from_utf8(reply.unwrap()[4..36].into()).unwrap();
    let mut begin = |pattern| gateway.call("beginDelivery", |writer| _ = writer.string(&id).string(pattern)).is_ok();
    assert!(begin("orders.>"));
    assert!((&mut guest).lines().any(|line| line.unwrap() == ":"));

    site.reload(&root());
    assert!(guest.lines().any(|line| line.unwrap() == "event: denied"));
    assert_eq!(
        [">", "xb.>", "lwes.>", "_INBOX.k.>", "$BW.dead.>", "cos.Other"].map(begin),
        [false, false, false, false, false, true]
    );
    assert!(site.ask("GET /status", &bearer("root"), "").1.contains(r#""suspended":["orders.>"]"#));
    assert_eq!(Object::open(&site.channel()).call("destroy", |_| ()), Err("NO_PERMISSION".into()));
    let onlooker = subscribed(site.client("root-token@"), ">");
    supplier.push(7).unwrap();
    consumer.expect([7]);
    assert_eq!(next(&onlooker), "cos.EventService 7");
    site.emit("A");
    assert!(next(&onlooker).starts_with("lwes.A "));
}

#[test]
fn a_network_that_is_no_longer_allowed_loses_its_connections_and_its_callbacks() {
    in_own_network(|| {
        let [allowing, forbidding] =
            ["192.0.2.0/24", "10.0.0.0/8"].map(|network| format!("access.networks = ['{network}']"));
        let site = Site::start_on(&format!("{OUTWARD_ADDRESS}:0"), tempfile::tempdir().unwrap(), &allowing);
        let consumer = Consumer::listen_on(format!("{OUTWARD_ADDRESS}:0").parse().unwrap(), |_| Answer::Return);
        let proxy = consumer.join(&site.channel());
        let (mut nats, mut stream) =
            (BufReader::new(TcpStream::connect(&site.nats).unwrap()), site.send("GET /events/a", ""));
        nats.read_line(&mut String::new()).unwrap();
        stream.read_line(&mut String::new()).unwrap();
        let mut session = blaster::Client::open(&site.socket).login("ann", "").unwrap();

        std::fs::write(site.directory.path().join("s.toml"), forbidding).unwrap();
        site.process.signal(Signal::HUP);
        site.process.stderr.find("may no longer subscribe to cos.EventService; 1 subscription(s) suspended");
        assert_eq!(std::io::read_to_string(nats).unwrap(), "-ERR 'Authorization Violation'\r\n");
        assert!(std::io::read_to_string(stream).unwrap().contains("event: denied"));
        assert!(session.read().messages[0].qos.contains("accessDenied"));
        assert!(std::io::read_to_string(proxy.stream).unwrap().starts_with("GIOP"));
    });
}

#[test]
fn a_pull_supplier_on_a_network_that_is_no_longer_allowed_is_not_called_until_it_is_again() {
    in_own_network(|| {
        let allow = |network: &str| format!("access.networks = ['{network}']");
        let address = format!("{OUTWARD_ADDRESS}:0");
        let site = Site::start_on(&address, tempfile::tempdir().unwrap(), &allow("192.0.2.0/24"));
        let listener = std::net::TcpListener::bind(address).unwrap();
        let supplier: bellwire_giop::ObjectRef =
            format!("corbaloc::1.2@{}/supplier", listener.local_addr().unwrap()).parse().unwrap();
        let mut proxy =
            Object::open(&site.channel()).follow("for_suppliers").unwrap().follow("obtain_pull_consumer").unwrap();
        proxy.call("connect_pull_supplier", |writer| supplier.write(writer)).unwrap();
        let (mut stream, _) = listener.accept().unwrap();
        let pull = by_hand::receive(&mut stream).unwrap();

        site.reload(&allow("10.0.0.0/8"));
        let id = bellwire_giop::Reader::new(&pull[12..], pull[6] & 1 == 1, 4).u32().unwrap();
        // No exception, no service contexts, and an `any` that holds null.
        stream.write_all(&by_hand::message(by_hand::REPLY, |reply| _ = reply.u32(id).u32(0).u32(0).u32(0))).unwrap();
        stream.set_read_timeout(Some(4 * QUIET)).unwrap();
        assert_eq!(by_hand::receive(&mut stream), None);
        site.reload(&allow("192.0.2.0/24"));
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        assert!(by_hand::receive(&mut stream).is_some());
    });
}

fn guarded(mut config: Config) -> Config {
    let patterns = |texts: &[&str]| texts.iter().map(|text| Pattern::new(text).unwrap()).collect();
    config.access.guests = Some(Rights { publish: patterns(&["$BW.durable.>"]), subscribe: patterns(&["b"]) });
    config
}

#[test]
fn an_embedders_durable_subscriber_stays_its_own_after_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let config = guarded(Config::default().with_nats(HostPort::loopback(0)).with_data_dir(directory.path()));
    for queued in ["1", "2"] {
        let broker = Broker::start(config.clone()).unwrap();
        let own = broker.client(Default::default()).unwrap();
        if queued == "1" {
            ask(&own, "$BW.durable.open.N", r#"{"subscriptions":["a"]}"#);
        }
        own.publish("a", "x").unwrap();
        assert!(ask(&own, "$BW.durable.info.N", "").contains(&format!(r#""queued":{queued},"#)));
        let guest = Client::connect(&broker.nats_address().unwrap().to_string()).unwrap();
        assert!(ask(&guest, "$BW.durable.delete.N", "").contains("is another user's"));
    }
}

#[test]
fn a_corba_consumer_that_is_not_stored_is_told_and_a_users_callback_is_not_a_guests_to_change() {
    let config = Config::default().with_corba(HostPort::loopback(0));
    let (broker, consumer) = (Broker::start(config.clone()).unwrap(), Consumer::listen(|_| Answer::Return));
    let object = |key| format!("corbaloc::{}/{key}", broker.corba().unwrap().address());
    consumer.join(&object("EventService"));
    broker.reload(guarded(config)).unwrap();
    eventually("it is disconnected", || consumer.disconnects() == 1);

    let identity = Identity { user: Some("ann".into()), location: Location::UnixSocket };
    let [kind, name, label] = ["gateway", "id", "ann's"].map(String::from);
    let profile = Profile { kind, name, label, identity, limits: QueueLimits::default(), stored: false };
    broker.store().create(profile, Value::Null).unwrap();
    for operation in ["deregisterCallback", "reregisterCallback", "beginDelivery", "endDelivery"] {
        let outcome =
            Object::open(&object("EventGateway")).call(operation, |writer| _ = writer.string("id").string("b"));
        assert_eq!(outcome, Err("NO_PERMISSION".into()), "{operation}");
    }
}
