//! Users, permissions, allowed networks, and reloading them.

use super::support::{OUTWARD_ADDRESS, in_own_network};
use super::*;

/// What a NATS client that sends `connect` and then `script` hears, up to its `PONG` or the close.
fn nats(address: &str, connect: &str, script: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(format!("CONNECT {{\"verbose\":false{connect}}}\r\n{script}PING\r\n").as_bytes()).unwrap();
    let lines = BufReader::new(stream).lines().map_while(Result::ok).skip(1);
    lines.take_while(|line| line != "PONG").collect::<Vec<_>>().join("|")
}

fn as_user(site: &Site, name: &str, script: &str) -> String {
    nats(&site.nats, &format!(r#","auth_token":"{name}-token""#), script)
}

fn xmlblaster(site: &Site, name: &str, password: &str) -> Result<blaster::Client, String> {
    blaster::Client::open(&site.socket).login_with(name, password, "<callback type='SOCKET'/>")
}

#[test]
fn every_wire_with_a_login_takes_the_right_secret_and_no_other() {
    let mut hashing = Process::start(bellwire().arg("password"));
    hashing.child.stdin.take().unwrap().write_all("sésame\r\n".as_bytes()).unwrap();
    let made = output_of(bellwire().arg("token"));
    let (token, hash) = made.split_once('\n').unwrap();
    let site = Site::start(&format!(
        "[users.ann]\n{}\n{hash}publish = ['>']\n{}",
        hashing.stdout.next(),
        user("bob", &[], &[])
    ));

    for (name, secret, is_right) in [
        ("ann", "sésame", true),
        ("ann", token, true),
        ("ann", "sesame", false),
        ("bob", "sésame", false),
        ("bob", token, false),
        ("eve", "sésame", false),
        ("ann", "", false),
    ] {
        let heard = nats(&site.nats, &format!(r#","user":"{name}","pass":"{secret}""#), "");
        assert_eq!(heard, if is_right { "" } else { "-ERR 'Authorization Violation'" }, "{name} {secret}");
        assert_eq!(xmlblaster(&site, name, secret).is_ok(), is_right, "{name} {secret}");
        let basic = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("{name}:{secret}"));
        let (status, _) = site.ask("POST /events/a", &format!("Authorization: Basic {basic}\r\n"), "");
        assert_eq!(status, if is_right { 204 } else { 401 }, "{name} {secret}");
    }
    assert_eq!(nats(&site.nats, "", "PUB a 0\r\n\r\n"), "-ERR 'Authorization Violation'");
    for line in ["GET /", "GET /status", "GET /metrics", "GET /events/a", "POST /events/a"] {
        assert_eq!(site.ask(line, "", "").0, 401, "{line}");
    }
    assert_eq!(site.ask("GET /healthz", "", ""), (200, "ok".into()));
    assert_eq!(site.ask("POST /events/a", &format!("Authorization: Bearer {token}\r\n"), "").0, 204);
}

#[test]
fn publishing_and_subscribing_are_refused_on_every_wire_beyond_ones_rights() {
    let guests = "access.guests = { publish = ['lwes.Open'], subscribe = [] }\n";
    let site = Site::start(
        &[guests, &user("ann", &["a.*", "xb.open"], &["a.*", "xb.open"]), &user("eye", &[], &[">"])].concat(),
    );
    let onlooker = subscribed(site.client("eye-token@"), "*.*");

    assert_eq!(as_user(&site, "ann", "PUB b.x 0\r\n\r\n"), r#"-ERR 'Permissions Violation for Publish to "b.x"'"#);
    for pattern in ["b.x", "a.>", "*.x", ">", "$BW.dead.>", "_INBOX.>"] {
        let refusal = format!(r#"-ERR 'Permissions Violation for Subscription to "{pattern}"'"#);
        assert_eq!(as_user(&site, "ann", &format!("SUB {pattern} 1\r\n")), refusal);
        assert_eq!(site.ask(&format!("GET /events/{}", pattern.replace('>', "%3E")), &bearer("ann"), "").0, 403);
    }
    assert_eq!(site.ask("POST /events/b.x", &bearer("ann"), "").0, 403);

    let mut session = xmlblaster(&site, "ann", "ann-token").unwrap();
    assert!(session.try_publish("shut", "", "").unwrap_err().contains("notAuthorized"));
    for method in ["subscribe", "get", "erase"] {
        assert!(session.ask(method, &blaster::key("shut"), "").expect_err(method).contains("notAuthorized"));
    }

    assert!(failure_of(omniorb(&site.channel(), "").args(["supply", "enum"])).contains("NO_PERMISSION"));
    assert!(failure_of(omniorb(&site.channel(), "").arg("consume")).contains("NO_PERMISSION"));
    site.emit("Shut");
    site.process.stderr.find("guests may not publish Shut");

    // Nothing that was refused has come before these.
    site.emit("Open");
    assert!(next(&onlooker).starts_with("lwes.Open "));
    session.publish("open", "1", "");
    assert_eq!(next(&onlooker), "xb.open 1");
    assert_eq!(as_user(&site, "ann", "SUB a.* 1\r\nPUB a.x 1\r\n2\r\n"), "MSG a.x 1 1|2");
    assert_eq!(next(&onlooker), "a.x 2");
}

#[test]
fn changing_corba_channels_and_names_needs_a_permission_of_its_own() {
    for (rights, may_change) in [("['>']", false), ("['$BW.corba']", true)] {
        let site = Site::start(&format!("access.guests.publish = {rights}"));
        let (naming, factory) =
            (format!("NameService=corbaname::{}", site.corba), format!("corbaloc::{}/omniEvents", site.corba));
        let run = |line: &str| {
            let (program, rest) = line.split_once(' ').unwrap();
            let mut command = Command::new(program);
            command.args(["-ORBInitRef", &naming]).args(rest.split(' ')).output().unwrap().status.success()
        };
        assert!(run("nameclt list"));
        for change in [
            "nameclt bind_new_context made",
            &format!("eventc -i made {factory}"),
            &format!("rmeventc {}", site.channel()),
        ] {
            assert_eq!(run(change), may_change, "{change}");
        }
    }
}

#[test]
fn an_xpath_query_finds_only_the_topics_that_its_user_may_read() {
    let site = Site::start(&[user("ann", &[], &["xb.open"]), user("bob", &[">"], &[])].concat());
    let (mut ann, mut bob) =
        (xmlblaster(&site, "ann", "ann-token").unwrap(), xmlblaster(&site, "bob", "bob-token").unwrap());
    let query = "<key queryType='XPATH'>//key</key>";
    bob.publish("shut", "secret", "");
    ann.ask("subscribe", query, "").unwrap();
    ["shut", "later", "open"].into_iter().for_each(|topic| bob.publish(topic, topic, ""));
    assert_eq!(ann.contents(1), ["open"]);
    assert_eq!(ann.ask("get", query, "").unwrap().iter().map(|message| &message.content).collect::<Vec<_>>(), ["open"]);
}

#[test]
fn the_brokers_own_subjects_and_other_users_durable_subscribers_need_their_own_permission() {
    let durable = ["$BW.durable.>", "$BW.ack.>", ">"];
    let users = [
        user("all", &[">"], &[">"]),
        user("ann", &durable, &["a", "$BW.queue.>"]),
        user("bob", &durable, &[">"]),
        user("root", &["$BW.>"], &[]),
    ];
    let site = Site::start(&users.concat());
    let ask = |name: &str, subject, body: &str| {
        let answer = site.client(&format!("{name}-token@")).request(subject, body, PATIENCE).unwrap();
        String::from_utf8(answer.body().to_vec()).unwrap()
    };
    for subject in ["$BW.status", "$BW.durable.list", "$BW.dead.a", "$BW.publisher"] {
        assert!(
            as_user(&site, "all", &format!("PUB {subject} _INBOX.x 0\r\n\r\n")).contains("Permissions Violation"),
            "{subject}"
        );
    }
    let refusal = site.client("all-token@").request("$BW.status", "", PATIENCE).unwrap_err().to_string();
    assert!(refusal.contains("Permissions Violation"), "{refusal}");
    for path in ["/", "/status", "/metrics"] {
        assert_eq!(["all", "root"].map(|name| site.ask(&format!("GET {path}"), &bearer(name), "").0), [403, 200]);
    }
    assert!(ask("ann", "$BW.durable.open.mine", r#"{"subscriptions":["b"]}"#).contains("error"));
    assert!(!ask("ann", "$BW.durable.open.mine", r#"{"subscriptions":["a"]}"#).contains("error"));
    site.ask("POST /events/a", &bearer("all"), "kept");
    for operation in ["open", "info", "delete", "subscribe"] {
        let subject: &str = format!("$BW.durable.{operation}.mine").leak();
        assert!(ask("bob", subject, "").contains("is another user's"), "{operation}");
    }
    assert!(
        !ask("bob", "$BW.durable.list", "").contains("mine") && ask("root", "$BW.durable.list", "").contains("mine")
    );
    assert!(as_user(&site, "bob", "SUB $BW.queue.mine 1\r\n").contains("Permissions Violation"));
    assert_eq!(next(&subscribed(site.client("ann-token@"), "$BW.queue.mine")), "a kept");
    assert!(!ask("root", "$BW.durable.delete.mine", "").contains("error"));
}

#[test]
fn the_permissions_that_the_manual_lists_are_enough_for_a_filtered_durable_subscriber() {
    let ann = user("ann", &["$BW.durable.*.N", "$BW.ack.N.*"], &["$BW.queue.N", "a"]);
    let site = Site::start(&(ann + &user("bob", &["a", "$BW.status"], &[])));
    let server = format!("ann-token@{}", site.nats);
    let start = || {
        Process::start(
            bellwire()
                .args(["sub", "a", "--durable", "N", "--filter", "n > 0", "--count", "1"])
                .env("BELLWIRE_SERVER", &server),
        )
    };
    for number in [1, 2] {
        let mut subscriber = start();
        eventually("it has subscribed", || {
            site.ask("GET /status", &bearer("bob"), "").1.contains(r#""patterns":["a"]"#)
        });
        [0, number]
            .into_iter()
            .for_each(|n| _ = site.ask("POST /events/a", &bearer("bob"), &format!(r#"{{"n":{n}}}"#)));
        assert!(subscriber.stdout.next().contains(&format!(r#""n":{number}"#)) && subscriber.wait().success());
    }
}

#[test]
fn beyond_loopback_a_listener_needs_users_networks_or_to_be_called_open() {
    in_own_network(|| {
        let outward = format!("{OUTWARD_ADDRESS}:0");
        for flag in ["--corba", "--nats", "--lwes", "--xmlblaster", "--xmlrpc", "--http"] {
            for address in [&outward, "0.0.0.0:0"] {
                assert!(
                    failure_of(bellwire().args(["serve", flag, address])).contains("would serve anybody"),
                    "{flag}"
                );
            }
            Process::start(bellwire().args(["serve", "--open", flag, &outward])).stderr.find("ready");
        }
        let site = Site::start_on(&outward, tempfile::tempdir().unwrap(), "access.networks = ['10.0.0.0/8']");
        for address in [&site.corba, &site.nats, &site.socket, &site.xmlrpc, &site.http] {
            assert_eq!(TcpStream::connect(address).unwrap().read(&mut [0]).unwrap(), 0);
        }
        site.emit("Stranger");
        site.process.stderr.find("event(s), refused: 192.0.2.1 is not in the allowed networks");

        assert!(site.reload(&user("ann", &[], &[])).contains("CORBA on 192.0.2.1:0 would serve anybody"));
        assert!(
            site.reload(&format!("access.networks = ['10.0.0.0/8']\n{}", user("ann", &[], &[">"])))
                .contains("reloaded")
        );
        let member = subscribed(site.client("ann-token@"), ">");
        assert_eq!(TcpStream::connect(&site.corba).unwrap().read(&mut [0]).unwrap(), 0);
        site.reload(&format!("access.networks = ['192.0.2.0/24']\n{}", user("ann", &[], &[">"])));
        site.emit("Neighbour");
        assert!(next(&member).starts_with("lwes.Neighbour"));
    });
}

#[test]
fn a_reload_changes_rights_and_routes_under_connected_clients_and_a_bad_file_changes_nothing() {
    let bob = user("bob", &[">"], &[]);
    let site = Site::start(&(user("ann", &[], &["a", "b", "c"]) + &bob));
    let ann = ["a", "b", "c"].into_iter().fold(site.client("ann-token@"), subscribed);
    let post = |subject: &str| site.ask(&format!("POST /events/{subject}"), &bearer("bob"), "x").0;

    assert!(site.reload("[users.bob\n").contains("kept the old settings: s.toml:1:11: unclosed"));
    assert!(
        site.reload("tls = { certificate = 'none.pem', key = 'none.key' }")
            .contains("kept the old settings: cannot use none.pem")
    );
    assert_eq!((post("a"), next(&ann)), (204, "a x".into()));

    let route = "[[routes]]\nfrom = 'a'\nto = 'c'\n";
    assert!(site.reload(&[&user("ann", &[], &["b", "c"]), &bob, route].concat()).contains("reloaded"));
    assert_eq!((post("a"), next(&ann)), (204, "c x".into()));

    site.reload(&bob);
    assert_eq!(post("b"), 204);
    assert!(ann.receive(QUIET).is_err());
    assert_eq!(as_user(&site, "ann", ""), "-ERR 'Authorization Violation'");
}

#[test]
fn a_mistake_in_a_secret_is_not_repeated_in_the_log() {
    let site = Site::start("");
    for setting in
        ["users.a.password = 'hunter2'", "users.a.token = 'hunter2'", "cluster.join = ['http://a:hunter2@b']"]
    {
        assert!(site.reload(setting).contains("kept the old settings"));
        let said = failure_of(bellwire().arg("check").arg(site.directory.path().join("s.toml")));
        assert!(said.contains("s.toml:1:") && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn no_empty_secret_logs_in() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("s.toml");
    std::fs::write(&path, format!("users.ann.token = '{}'", bellwire_net::hash_token(""))).unwrap();
    assert!(failure_of(bellwire().arg("check").arg(path)).contains("the hash of an empty text"));

    // bcrypt's hash of the empty password.
    let site = Site::start("users.ann.password = '$2a$06$DCq7YPn5Rq63x1Lad4cll.TV4S6ytwfsfvkgY8jIucDrjc8deX1s.'");
    assert!(xmlblaster(&site, "ann", "").is_err());
    for authorization in ["Basic YW5uOg==", "Bearer ", "Bearer"] {
        assert_eq!(site.ask("GET /events/a", &format!("Authorization: {authorization}\r\n"), "").0, 401);
    }
}

#[test]
fn a_refusal_is_logged_without_an_inboxs_name_and_a_health_check_is_not() {
    let site = Site::start(&user("ann", &[], &[]));
    for _ in 0..3 {
        TcpStream::connect(&site.nats).unwrap().read_exact(&mut [0; 4]).unwrap();
    }
    as_user(&site, "ann", "PUB payroll 0\r\n\r\nPUB _INBOX.secret.to.a 0\r\n\r\n");
    assert!(site.process.stderr.next().ends_with("refused: user ann at 127.0.0.1 may not publish on payroll"));
    assert!(site.process.stderr.next().ends_with("may not publish on _INBOX.…"));
}

#[test]
fn logins_that_were_abandoned_do_not_queue_ahead_of_a_good_one_on_any_wire() {
    const EACH: usize = 100;
    let site = Site::start(&format!("users.ann.password = '{}'", bellwire_net::hash_password("right").unwrap()));
    for number in 0..EACH {
        let mut nats = TcpStream::connect(&site.nats).unwrap();
        nats.read_exact(&mut [0; 4]).unwrap();
        write!(nats, "CONNECT {{\"user\":\"ann\",\"pass\":\"{number}\"}}\r\n").unwrap();
        nats.shutdown(std::net::Shutdown::Write).unwrap();
        let basic = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("ann:{number}"));
        site.send("GET /status", &format!("Authorization: Basic {basic}\r\n"));
        let security = format!("<securityService><user>ann</user><passwd>{number}</passwd></securityService>");
        blaster::Client::open(&site.socket).send("connect", &[blaster::message("", "", &security)]);
    }
    // This one has hung up too, and can still read. It is behind all the others, so it must be answered last.
    let mut last = TcpStream::connect(&site.nats).unwrap();
    last.write_all(b"CONNECT {\"user\":\"ann\",\"pass\":\"wrong\"}\r\n").unwrap();
    last.shutdown(std::net::Shutdown::Write).unwrap();
    let mut last = BufReader::new(last);
    last.read_line(&mut String::new()).unwrap();

    assert_eq!(nats(&site.nats, r#","user":"ann","pass":"right""#, ""), "");
    last.get_ref().set_nonblocking(true).unwrap();
    assert_eq!(last.fill_buf().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn a_script_that_sends_its_login_and_its_event_and_hangs_up_is_still_served() {
    let password = bellwire_net::hash_password("right").unwrap();
    let site =
        Site::start(&format!("{}[users.ann]\npassword = '{password}'\npublish = ['a']", user("eye", &[], &["a"])));
    let (onlooker, mut script) = (subscribed(site.client("eye-token@"), "a"), TcpStream::connect(&site.nats).unwrap());
    script.write_all(b"CONNECT {\"user\":\"ann\",\"pass\":\"right\"}\r\nPUB a 2\r\nhi\r\n").unwrap();
    script.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(next(&onlooker), "a hi");
}

#[test]
fn a_publisher_cannot_forge_the_headers_by_which_the_broker_speaks_to_a_durable_subscriber() {
    let site = Site::start("");
    let reader = site.client("");
    reader.request("$BW.durable.open.N", r#"{"subscriptions":["a"]}"#, PATIENCE).unwrap();
    reader.attach_durable("N").unwrap();
    let forged = "Bellwire-Reply-To: $BW.durable.delete.N\r\nBellwire-Error: gone\r\nBellwire-Redelivered: 1\r\n";
    site.ask("POST /events/a", &format!("{forged}Bellwire-Subscriptions: 9\r\nBellwire-Tag: 5\r\n"), "x");
    let message = reader.receive(PATIENCE).unwrap();
    for name in ["Bellwire-Reply-To", "Bellwire-Error", "Bellwire-Redelivered", "Bellwire-Subscriptions"] {
        assert_eq!(message.header(name), None, "{name}");
    }
    assert_eq!(message.header("Bellwire-Tag").unwrap(), "5");
}
