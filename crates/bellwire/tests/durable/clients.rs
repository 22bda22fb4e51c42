//! The three ways to be a durable subscriber: the Rust client, the command, and any NATS client.

use std::process::Command;
use std::sync::mpsc;

use bellwire::Overflow;
use bellwire::client::Ack;

use super::support::interop;
use super::*;

#[test]
fn the_official_python_client_needs_nothing_but_requests_and_replies() {
    let (broker, _directory) = embedded(|_| ());
    let mut python = Command::new(super::support::installed("python/bin/python"));
    python.arg(interop("nats/durable.py")).arg(format!("nats://{}", broker.nats_address().unwrap()));
    assert_eq!(output_of(&mut python), "away\nredelivery\nverdicts\nduplicates\nerrors\n");
}

#[test]
fn a_callback_that_returns_false_gets_the_message_again_with_its_ids_and_reply_subject() {
    let (broker, _directory) = embedded(|_| ());
    let (worker, asker, (sender, calls)) = (client(&broker), client(&broker), mpsc::channel());
    worker.on_event(|_, _| true);
    let answer = move |client: &Client, message: &bellwire::client::Message| {
        sender.send((message.number(), message.is_redelivered(), message.subscription_ids().to_vec())).unwrap();
        message.is_redelivered() && client.reply(message, "done").is_ok()
    };
    worker.on_subscription(7, answer).unwrap();
    let durable =
        Durable::new("work").subscribe(Subscription::new("jobs.*").id(7)).subscribe(Subscription::new("jobs.>").id(8));
    worker.open_durable(durable.ack_wait(Duration::from_millis(50))).unwrap();
    worker.dispatcher().set_threaded(true).unwrap();
    assert_eq!(asker.request("jobs.a", "x", PATIENCE).unwrap().body(), b"done");
    let (first, second) = (calls.recv().unwrap(), calls.recv().unwrap());
    assert_eq!((first.0, first.1, second.0, second.1), (Some(1), false, Some(1), true));
    assert!(second.2 == [7, 8] || second.2 == [8, 7]);
    eventually("it is acknowledged", || queued(&asker, "work") == 0);
    worker.dispatcher().set_threaded(false).unwrap();
}

#[test]
fn a_second_client_takes_over_and_the_first_is_told() {
    let (broker, _directory) = embedded(|_| ());
    let (first, second) = (client(&broker), client(&broker));
    first.open_durable(Durable::new("q").subscribe("a")).unwrap();
    ["1", "2"].iter().for_each(|body| first.publish("a", body).unwrap());
    assert_eq!((bodies(&first, 1), first.receive(PATIENCE).unwrap().body()), (vec!["1".into()], &b"2"[..]));
    first.flush(PATIENCE).unwrap();
    second.open_durable(Durable::new("q")).unwrap();
    assert!(matches!(first.receive(PATIENCE), Err(Error::Detached(why)) if why.contains("taken over")));
    let again = second.receive(PATIENCE).unwrap();
    second.acknowledge_with(&again, Ack::Never).unwrap();
    second.flush(PATIENCE).unwrap();
    assert_eq!((again.body(), broker.hub().dropped().get(DropReason::Refused)), (&b"2"[..], 1));
    first.delete_durable("q").unwrap();
    assert!(matches!(second.receive(PATIENCE), Err(Error::Detached(why)) if why.contains("deleted")));
}

#[test]
fn the_client_before_goes_on_when_the_newer_one_leaves() {
    let (broker, _directory) = embedded(|_| ());
    let [first, second, third] = [(); 3].map(|()| client(&broker));
    first.open_durable(Durable::new("q").subscribe("a")).unwrap();
    for (newer, older) in [(&second, &first), (&third, &second)] {
        newer.open_durable(Durable::new("q")).unwrap();
        assert!(matches!(older.receive(PATIENCE), Err(Error::Detached(why)) if why.contains("taken over")));
    }
    first.publish("a", "1").unwrap();
    first.flush(PATIENCE).unwrap();
    for newest in [third, second] {
        assert_eq!(newest.receive(PATIENCE).unwrap().body(), b"1");
        assert!(matches!(first.receive(QUIET), Err(Error::Timeout)));
        newest.close().unwrap();
    }
    assert_eq!(bodies(&first, 1), ["1"]);
}

#[test]
fn clients_of_a_shared_subscriber_divide_its_messages_after_a_restart_too() {
    let (broker, directory) = embedded(|_| ());
    client(&broker).define_durable(Durable::new("q").subscribe("a").shared()).unwrap();
    broker.stop();
    let broker = Broker::start(Config::default().with_data_dir(directory.path())).unwrap();
    let [leaving, staying] = [(); 2].map(|()| client(&broker));
    for worker in [&leaving, &staying] {
        worker.open_durable(Durable::new("q").window(3)).unwrap();
        worker.flush(PATIENCE).unwrap();
    }
    (0..6).for_each(|number| staying.publish("a", &*number.to_string()).unwrap());
    let [left, handled] = [&leaving, &staying].map(|worker| [(); 3].map(|()| worker.receive(PATIENCE).unwrap()));
    staying.acknowledge_with(&handled[2], Ack::HandledThrough).unwrap();
    assert_eq!(queued(&staying, "q"), 3);
    leaving.close().unwrap();
    assert_eq!(bodies(&staying, 3), left.map(|message| String::from_utf8_lossy(message.body()).into_owned()));
    assert_eq!(queued(&staying, "q"), 0);
    let refusal = staying.manage_durable("open", "q", &Value::fields([("shared", "yes".into())]));
    assert!(matches!(refusal, Err(Error::Server(why)) if why == "shared must be true or false"));
}

#[test]
fn what_a_stuck_client_of_a_shared_subscriber_holds_goes_to_the_others() {
    let (broker, _directory) = embedded(|_| ());
    let [stuck, working] = [(); 2].map(|()| client(&broker));
    stuck.open_durable(Durable::new("q").subscribe("a").shared().ack_wait(QUIET)).unwrap();
    (0..20).for_each(|number| stuck.publish("a", &*number.to_string()).unwrap());
    stuck.receive(PATIENCE).unwrap();
    working.open_durable(Durable::new("q")).unwrap();
    let mut received = std::collections::BTreeSet::new();
    while received.len() < 20 {
        received.extend(bodies(&working, 1));
    }
    eventually("they are acknowledged", || queued(&working, "q") == 0);
}

#[test]
fn limits_and_the_overflow_policy_can_be_changed_and_outlive_a_restart() {
    let (broker, directory) = embedded(|_| ());
    let publish = |client: &Client, numbers: std::ops::Range<u8>| {
        numbers.for_each(|number| client.publish("a", &*number.to_string()).unwrap());
        client.flush(PATIENCE).unwrap();
    };
    let before = client(&broker);
    before.define_durable(Durable::new("q").subscribe("a").max_events(5)).unwrap();
    publish(&before, 0..7);
    before.define_durable(Durable::new("q").max_events(3).overflow(Overflow::DropOldest)).unwrap();
    eventually("the oldest have gone", || queued(&before, "q") == 3);
    let open =
        |client: &Client, json: &str| client.manage_durable("open", "q", &Value::from_json(json.as_bytes()).unwrap());
    assert!(
        matches!(open(&before, r#"{"max_events":1,"overflow":"spill"}"#), Err(Error::Server(why)) if why.contains("drop-oldest"))
    );
    broker.stop();
    let broker = Broker::start(Config::default().with_data_dir(directory.path())).unwrap();
    let after = client(&broker);
    publish(&after, 7..8);
    eventually("the oldest has gone", || queued(&after, "q") == 3);
    let described = open(&after, r#"{"max_events":null}"#).unwrap().to_string();
    assert!(described.contains(r#""max_events":null,"max_bytes":null,"overflow":"drop-oldest""#), "{described}");
    publish(&after, 8..9);
    after.attach_durable("q").unwrap();
    assert_eq!(bodies(&after, 4), ["3", "4", "7", "8"]);
}

#[test]
fn the_status_has_the_age_of_a_queues_oldest_event_from_the_first_look_and_after_a_restart() {
    let (broker, directory) = embedded(|_| ());
    let publisher = client(&broker);
    publisher.define_durable(Durable::new("on-disk").subscribe("a")).unwrap();
    publisher.define_durable(Durable::new("in-memory").subscribe("a").in_memory()).unwrap();
    publisher.publish("a", "old").unwrap();
    publisher.flush(PATIENCE).unwrap();
    std::thread::sleep(Duration::from_millis(1010));
    let lagging = |broker: &Broker| {
        let status = client(broker).request("$BW.status", "", PATIENCE).unwrap().value().unwrap();
        let Some(Value::List(rows)) = status.field("subscribers") else { panic!("{status}") };
        rows.iter().filter(|row| row.field("lag_s").unwrap().as_integer() >= Some(1)).count()
    };
    assert_eq!(lagging(&broker), 2);
    broker.stop();
    assert_eq!(lagging(&Broker::start(Config::default().with_data_dir(directory.path())).unwrap()), 1);
}

#[test]
fn the_command_changes_a_subscribers_subscriptions_only_when_asked_to() {
    let (broker, _directory) = embedded(|_| ());
    let (service, address) = (client(&broker), broker.nats_address().unwrap().to_string());
    leave_durable(&service, "q", "orders.>");
    let sub = |words: &str| {
        let mut command = bellwire();
        command.args(["sub", "--durable", "q", "--server", &address]).args(words.split(' '));
        command
    };
    let refusal = sub("other --count 0").output().unwrap();
    let message = String::from_utf8(refusal.stderr).unwrap();
    assert!(!refusal.status.success() && message.contains("q subscribes to orders.>"), "{message}");
    let publish = || {
        ["other", "orders.new"].iter().for_each(|subject| service.publish(subject, "1").unwrap());
        service.flush(PATIENCE).unwrap();
    };
    publish();
    assert_eq!(output_of(&mut sub("--count 1")), "{\"subject\":\"orders.new\",\"body\":1}\n");
    output_of(&mut sub("other --replace --count 0"));
    publish();
    assert_eq!(output_of(&mut sub("other --count 1")), "{\"subject\":\"other\",\"body\":1}\n");
    assert_eq!(queued(&service, "q"), 0);
}

#[test]
fn priorities_times_to_live_and_other_protocols_types_survive_a_restart() {
    let (broker, directory) = embedded(|_| ());
    let publisher = client(&broker);
    leave_durable(&publisher, "q", ">");
    let mut supplier = support::omniorb::omniorb(&broker.corba().unwrap().ior(), "");
    let samples = output_of(supplier.args(["supply", "common_long"]));
    publisher.publish("a", Outgoing::new("stale").time_to_live(Duration::from_millis(1))).unwrap();
    publisher.publish("a", Outgoing::new("urgent").priority(9)).unwrap();
    publisher.publish("a", "last").unwrap();
    publisher.close().unwrap();
    broker.stop();
    let broker = Broker::start(Config::default().with_data_dir(directory.path())).unwrap();
    let subscriber = client(&broker);
    subscriber.attach_durable("q").unwrap();
    let [urgent, typed, last] = [(); 3].map(|()| subscriber.receive(PATIENCE).unwrap());
    assert_eq!(
        (urgent.body(), typed.value(), last.body()),
        (&b"urgent"[..], Ok(Value::I32(-7)), &b"last"[..]),
        "{samples}"
    );
    assert_eq!(broker.hub().dropped().get(DropReason::Expired), 1);
}

#[test]
fn one_that_stays_away_past_its_timeout_is_deleted() {
    let (broker, _directory) = embedded(|_| ());
    let (client, onlooker) = (client(&broker), client(&broker));
    onlooker.subscribe("$BW.dead.>").unwrap();
    let handle = client.open_durable(Durable::new("q").subscribe("a").timeout(QUIET)).unwrap();
    client.publish("a", "unread").unwrap();
    std::thread::sleep(2 * QUIET);
    assert_eq!(queued(&client, "q"), 1);
    client.unsubscribe(handle);
    let letter = onlooker.receive(PATIENCE).unwrap();
    assert_eq!((letter.body(), letter.header("Bellwire-Drop-Reason")), (&b"unread"[..], Some("unreachable".into())));
    assert_eq!(client.list_durables().unwrap(), []);
}

#[test]
fn with_no_data_directory_only_memory_is_offered() {
    let broker = Broker::start(Config::default()).unwrap();
    let client = client(&broker);
    assert!(
        matches!(client.open_durable(Durable::new("q")), Err(Error::Server(why)) if why.contains("no data directory"))
    );
    client.unsubscribe(client.open_durable(Durable::new("q").subscribe("a").in_memory()).unwrap());
    client.publish("a", "kept").unwrap();
    client.attach_durable("q").unwrap();
    assert_eq!(bodies(&client, 1), ["kept"]);
}

#[test]
fn the_command_goes_on_where_it_stopped_in_the_users_state_directory() {
    let home = tempdir().unwrap();
    let start = || {
        let arguments = ["serve", "--nats", "127.0.0.1:0", "--corba", "127.0.0.1:0"];
        Server::of(Process::start(bellwire().args(arguments).env_remove("XDG_STATE_HOME").env("HOME", home.path())))
    };
    let run =
        |server: &Server, words: &str| output_of(bellwire().args(words.split(' ')).args(["--server", &server.nats]));
    let (server, directory) = (start(), home.path().join(".local/state/bellwire"));
    run(&server, "pub a.b unwanted");
    assert!(!directory.exists());
    assert_eq!(run(&server, "sub a.> --durable mine --count 0"), "");
    (1..=4).for_each(|number| _ = run(&server, &format!("pub a.b {number}")));
    assert_eq!(run(&server, "sub a.> --durable mine --count 1"), "{\"subject\":\"a.b\",\"body\":1}\n");
    assert!(directory.join("state").exists());
    drop(server);
    let server = start();
    assert_eq!(
        // The first run was sent more than it printed.
        run(&server, "sub a.> --durable mine --count 2").replace(r#""headers":{"Bellwire-Redelivered":"1"},"#, ""),
        "{\"subject\":\"a.b\",\"body\":2}\n{\"subject\":\"a.b\",\"body\":3}\n"
    );
    assert!(run(&server, "durable list").starts_with(r#"{"name":"mine","storage":"disk","#));
    assert!(run(&server, "durable info mine").contains(r#""queued":1,"#));
    assert_eq!(run(&server, "durable delete mine") + &run(&server, "durable list"), "");
}

#[test]
fn a_binary_body_is_kept_for_binary_clients_and_is_typed_json_for_the_rest() {
    let (broker, _directory) = embedded(|_| ());
    let mut options = Options::default();
    options.binary = true;
    let (binary, plain) = (broker.client(options).unwrap(), client(&broker));
    let fields = vec![("n".into(), 7_i16.into()), ("due".into(), Value::Time("2027-01-02".into()))];
    let record = bellwire::core::value::binary::encode(&fields);
    leave_durable(&plain, "kept", "a");
    plain.subscribe(Subscription::new("a").filter("n = 7")).unwrap();
    binary.subscribe("a").unwrap();
    for body in [&b"\x01n"[..], &record, &record] {
        binary.publish("a", Outgoing::binary(body).header("Key", "value")).unwrap();
        assert_eq!(binary.receive(PATIENCE).unwrap().binary(), Some(body));
    }
    let message = plain.receive(PATIENCE).unwrap();
    assert_eq!(
        (message.body(), message.header("Key").as_deref()),
        (&br#"{"n":7,"due":"2027-01-02"}"#[..], Some("value"))
    );
    assert_eq!(message.value(), Ok(Value::Fields(fields)));
    binary.open_durable(Durable::new("kept").subscribe("a")).unwrap();
    assert_eq!(
        [(); 2].map(|()| binary.receive(PATIENCE).unwrap().binary().map(Vec::from)),
        [Some(b"\x01n".into()), Some(record)]
    );
}
