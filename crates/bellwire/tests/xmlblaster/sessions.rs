//! Logging in, coming back, passwords and persistence.

use super::client::key;
use super::*;

#[test]
fn a_numbered_session_resumes_with_its_secret_subscriptions_and_queue() {
    let broker = start();
    let mut first = subscriber(&broker, "joe/3", PATIENT, "t");
    assert!(!first.welcome.contains(">secret<"), "{}", first.welcome);
    first.publish_all("t", &["unanswered", "queued"]);
    first.next_call();
    let secret = first.secret.clone();
    drop(first);
    let mut again = login(&broker, "joe/3", PATIENT);
    assert!(again.welcome.contains("<reconnected/>") && again.secret == secret);
    again.publish("t", "new", "");
    assert!(again.update().qos.contains("<redeliver>"));
    assert_eq!(again.contents(2), ["queued", "new"]);
}

#[test]
fn sessions_are_limited_cleared_and_timed_out() {
    let broker = start();
    let try_login = |name, more| Client::open(&address(&broker, Wire::Socket)).login(name, more);
    let mut first = login(&broker, "joe/1", "<session reconnectSameClientOnly='true'/>");
    assert_eq!(try_login("joe/1", "").err().unwrap(), code::IDENTICAL_CLIENT);
    assert_eq!(try_login("joe", "<session maxSessions='1'/>").err().unwrap(), code::MAX_SESSIONS);
    let mut brief = try_login("joe", "<session maxSessions='1' clearSessions='true' timeout='50'/>").unwrap();
    eventually("it times out", || broker.hub().subscribers().is_empty());
    for client in [&mut first, &mut brief] {
        assert_eq!(client.try_publish("t", "", "").unwrap_err(), code::ACCESS_DENIED);
    }
}

#[test]
fn a_password_file_decides_who_logs_in_and_what_they_may_do() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let hash = "{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=";
    std::fs::write(&file, format!("\u{FEFF}joe:{hash}\r\n\r\n# reads only\r\nann:{hash}:!publish,erase\r\n")).unwrap();
    let broker = start_with(|config| config.xmlblaster.htpasswd = Some(file.path().into()));
    let open = || Client::open(&address(&broker, Wire::Socket));
    for (name, password, more) in
        [("joe", "wrong", ""), ("nobody", "secret", ""), ("", "", ""), ("ann", "secret", "<session name='joe/1'/>")]
    {
        assert_eq!(open().login_with(name, password, more).err().unwrap(), code::ACCESS_DENIED);
    }
    login(&broker, "joe", "").publish("t", "a", "");
    let mut ann = login(&broker, "ann", "");
    assert_eq!(ann.try_publish("t", "b", "").unwrap_err(), code::NOT_AUTHORIZED);
    assert_eq!(ann.history("t"), ["a"]);
}

#[test]
fn what_is_persistent_survives_a_kill() {
    const PERSISTENT: &str = "<persistent/>";
    let directory = tempfile::tempdir().unwrap();
    let run = || {
        let process = Process::start(
            bellwire().args(["serve", "--xmlblaster", "127.0.0.1:0", "--data-dir"]).arg(directory.path()),
        );
        let address = process.stderr.find("SOCKET on").rsplit(' ').next().unwrap().to_owned();
        (process, move |name: &str, more: &str| Client::open(&address).login(name, more).unwrap())
    };
    let (process, login) = run();
    let mut client = login("joe/1", &format!("{PERSISTENT}{PATIENT}"));
    let id = attribute(
        &client.ask("subscribe", "<key queryType='XPATH'>//key[@oid='t']</key>", PERSISTENT).unwrap()[0].qos,
        "id",
    )
    .to_owned();
    client.subscribe("fleeting", "");
    client.publish("t", "queued", PERSISTENT);
    client.publish("erased", "", PERSISTENT);
    client.ask("erase", &key("erased"), "").unwrap();
    client.publish("plain", "", "");
    client.publish("u", "waiting", "<persistent/><destination forceQueuing='true'>ann</destination>");
    drop(process);

    let (_process, login) = run();
    let mut ann = login("ann", CALLBACK);
    assert_eq!([ann.history("t"), ann.history("erased"), ann.history("plain")].concat(), ["queued"]);
    assert_eq!(ann.update().content, "waiting");
    ann.publish("fleeting", "unheard", "");
    ann.publish("t", "while away", "");
    let mut client = login("joe/1", &format!("{PERSISTENT}{PATIENT}"));
    let update = client.update();
    assert_eq!((&*update.content, attribute(&update.qos, "id")), ("queued", &*id));
    assert_eq!(client.update().content, "while away");
}

#[test]
fn an_xpath_has_the_first_events_of_other_protocols_topics_in_order_and_on_disk() {
    let directory = tempfile::tempdir().unwrap();
    let settings = directory.path().join("bellwire.toml");
    std::fs::write(&settings, "[[routes]]\nfrom = 'alarms.*'\nto = 'xb.copy.*'").unwrap();
    let run = || {
        let mut command = bellwire();
        command.args(["serve", "--xmlblaster", "127.0.0.1:0", "--nats", "127.0.0.1:0", "--config"]).arg(&settings);
        let process = Process::start(command.arg("--data-dir").arg(directory.path().join("data")));
        let [nats, socket] =
            ["NATS on", "SOCKET on"].map(|wire| process.stderr.find(wire).rsplit(' ').next().unwrap().to_owned());
        let client = Client::open(&socket).login("joe/1", &format!("<persistent/>{PATIENT}")).unwrap();
        (process, nats, client)
    };
    let (process, nats, mut client) = run();
    client.subscribe("known", "<persistent/>");
    client.ask("subscribe", "<key queryType='XPATH'>//key[@oid != 'known']</key>", "<persistent/>").unwrap();
    let publisher = bellwire::client::Client::connect(&nats).unwrap();
    for (number, subject) in ["xb.known", "xb.new", "xb.known", "alarms.fan", "xb.new", "xb.newer"].iter().enumerate() {
        publisher.publish(subject, &number.to_string()).unwrap();
    }
    publisher.flush(PATIENCE).unwrap();
    assert_eq!([client.history("new"), client.history("copy.fan")].concat(), ["4", "1", "3"]);
    publisher.close().unwrap();
    drop(process);

    let (_process, _, mut client) = run();
    assert_eq!(client.contents(6), numbers(0..6));
}
