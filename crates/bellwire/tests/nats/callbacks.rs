//! The Rust client's callback model.

use std::sync::mpsc;
use std::time::Duration;

use bellwire::client::{Dispatcher, Error, Message, Outgoing, Subscription};

use super::*;

/// A client whose callbacks say their names.
struct Rig {
    client: Client,
    other: Client,
    names: (mpsc::Sender<&'static str>, mpsc::Receiver<&'static str>),
    broker: Broker,
}

impl Rig {
    fn new() -> Self {
        let broker = start();
        let rig = Self { client: client(&broker), other: client(&broker), names: mpsc::channel(), broker };
        rig.client.on_event(rig.callback("general", true));
        rig
    }

    fn callback(&self, name: &'static str, succeeds: bool) -> impl FnMut(&Client, &Message) -> bool + Send + use<> {
        let names = self.names.0.clone();
        move |_, _| names.send(name).is_ok() && succeeds
    }

    fn subscribe(&self, pattern: &str, id: u32) {
        self.client.subscribe(Subscription::new(pattern).id(id)).unwrap();
    }

    /// The callbacks that the next message goes to.
    fn dispatch(&self) -> Vec<&'static str> {
        self.client.dispatcher().dispatch(PATIENCE).unwrap();
        self.names.1.try_iter().collect()
    }

    fn route(&self, subject: &str) -> Vec<&'static str> {
        self.other.publish(subject, "").unwrap();
        self.dispatch()
    }
}

#[test]
fn each_matching_subscription_calls_its_callback_and_the_general_one_gets_what_is_left_once() {
    let rig = Rig::new();
    rig.client.on_subscription(1, rig.callback("one", true)).unwrap();
    [("a.*", 1), ("*.x", 1), ("*.y", 2), ("b.y", 3)].into_iter().for_each(|(pattern, id)| rig.subscribe(pattern, id));
    assert_eq!(rig.route("a.z"), ["one"]);
    assert_eq!(rig.route("a.x"), ["one", "one"]);
    assert_eq!(rig.route("a.y"), ["one", "general"]);
    assert_eq!(rig.route("b.y"), ["general"]);
    rig.client.on_subscription(1, rig.callback("replaced", true)).unwrap();
    assert_eq!(rig.route("a.z"), ["replaced"]);
    rig.client.cancel_subscription_callback(1);
    assert_eq!(rig.route("a.x"), ["general"]);
}

#[test]
fn a_delivered_message_has_no_ids_and_goes_to_the_general_callback() {
    let rig = Rig::new();
    (0..2).for_each(|_| rig.other.deliver(rig.client.id(), "direct.one", "").unwrap());
    assert_eq!(rig.dispatch(), ["general"]);
    let message = rig.client.receive(PATIENCE).unwrap();
    assert_eq!((&*message.subject(), message.subscription_ids()), ("direct.one", &[][..]));
}

#[test]
fn a_tag_callback_comes_first_displaces_only_the_general_one_and_may_end_at_the_last_reply() {
    let (rig, tag) = (Rig::new(), 77);
    rig.client.on_subscription(1, rig.callback("one", true)).unwrap();
    rig.client.on_tag(tag, true, rig.callback("tag", true)).unwrap();
    [("own", 1), ("own", 2)].into_iter().for_each(|(pattern, id)| rig.subscribe(pattern, id));
    rig.client.publish("own", Outgoing::new("").tag(tag)).unwrap();
    assert_eq!(rig.dispatch(), ["tag", "one"]);
    rig.other.subscribe("ask").unwrap();
    rig.client.publish("ask", Outgoing::new("").tag(tag)).unwrap();
    let request = rig.other.receive(PATIENCE).unwrap();
    for reply in [Outgoing::new("1").more_to_come(), Outgoing::new("2"), Outgoing::new("late")] {
        rig.other.reply(&request, reply).unwrap();
    }
    assert_eq!([rig.dispatch(), rig.dispatch(), rig.dispatch()], [["tag"], ["tag"], ["general"]]);
}

#[test]
fn a_message_is_acknowledged_only_if_every_callback_returns_true() {
    let rig = Rig::new();
    rig.client.on_subscription(1, rig.callback("fails", false)).unwrap();
    [("*", 0), ("bad", 1)].into_iter().for_each(|(pattern, id)| rig.subscribe(pattern, id));
    rig.client.dispatcher().set_threaded(true).unwrap();
    assert!(matches!(rig.other.publish_acknowledged("bad", "", QUIET), Err(Error::Timeout)));
    assert!(rig.other.publish_acknowledged("good", "", PATIENCE).is_ok());
    assert_eq!(rig.names.1.try_iter().collect::<Vec<_>>(), ["fails", "general", "general"]);
    rig.client.dispatcher().set_threaded(false).unwrap();
}

#[test]
fn specific_callbacks_need_the_general_one_and_without_any_messages_wait() {
    let rig = Rig::new();
    rig.client.cancel_callbacks();
    assert!(matches!(rig.client.on_subscription(1, |_, _| true), Err(Error::NoGeneralCallback)));
    assert!(matches!(rig.client.on_tag(1, false, |_, _| true), Err(Error::NoGeneralCallback)));
    rig.subscribe("a", 0);
    rig.other.publish("a", "").unwrap();
    assert!(matches!(rig.client.dispatcher().dispatch(QUIET), Err(Error::Timeout)));
    rig.client.on_event(rig.callback("later", true));
    assert_eq!(rig.dispatch(), ["later"]);
}

#[test]
fn one_dispatcher_serves_its_clients_by_turns() {
    let (rig, dispatcher) = (Rig::new(), Dispatcher::new().unwrap());
    let clients = ["a", "b"].map(|name| {
        let mut options = Options::default();
        options.dispatcher = Some(dispatcher.clone());
        let client = rig.broker.client(options).unwrap();
        client.on_event(rig.callback(name, true));
        client.subscribe(name).unwrap();
        (0..2).for_each(|_| client.publish(name, "").unwrap());
        client.flush(PATIENCE).unwrap();
        client
    });
    (0..4).for_each(|_| clients[0].dispatcher().dispatch(Duration::ZERO).unwrap());
    assert_eq!(rig.names.1.try_iter().collect::<String>(), "abab");
}

#[test]
fn the_main_loop_stops_from_a_callback_another_thread_or_in_advance_and_is_not_reentrant() {
    let rig = Rig::new();
    let dispatcher = rig.client.dispatcher();
    dispatcher.stop();
    assert!(dispatcher.main_loop().is_ok());
    rig.client.on_event(|client, _| {
        assert!(matches!(client.dispatcher().dispatch(Duration::ZERO), Err(Error::BadState)));
        assert!(matches!(client.dispatcher().main_loop(), Err(Error::BadState)));
        client.dispatcher().stop();
        true
    });
    rig.other.deliver(rig.client.id(), "a", "").unwrap();
    assert!(dispatcher.main_loop().is_ok());
    std::thread::scope(|scope| {
        let looping = scope.spawn(|| dispatcher.main_loop());
        std::thread::sleep(QUIET);
        dispatcher.stop();
        assert!(looping.join().unwrap().is_ok());
    });
    dispatcher.interrupt();
    assert!(matches!(dispatcher.dispatch(PATIENCE), Err(Error::Interrupted)));
}

#[test]
fn threaded_mode_excludes_the_others_and_a_waiting_receive_suspends_callbacks() {
    let rig = Rig::new();
    let dispatcher = rig.client.dispatcher();
    assert!(matches!(dispatcher.set_threaded(false), Err(Error::BadState)));
    dispatcher.set_threaded(true).unwrap();
    assert!(dispatcher.set_threaded(true).is_err() && dispatcher.main_loop().is_err());
    std::thread::scope(|scope| {
        let receiving = scope.spawn(|| next_body(&rig.client));
        std::thread::sleep(QUIET);
        ["taken", "dispatched"].iter().for_each(|body| rig.other.deliver(rig.client.id(), "a", body).unwrap());
        assert_eq!(receiving.join().unwrap(), "taken");
    });
    assert_eq!(rig.names.1.recv_timeout(PATIENCE), Ok("general"));
    dispatcher.set_threaded(false).unwrap();
    assert!(matches!(dispatcher.dispatch(Duration::ZERO), Err(Error::Timeout)));
}

#[test]
fn a_lost_broker_ends_the_main_loop_with_an_error_after_the_last_message() {
    let Rig { client, other, names, broker } = Rig::new();
    other.deliver(client.id(), "a", "").unwrap();
    other.flush(PATIENCE).unwrap();
    broker.stop();
    assert!(matches!(client.dispatcher().main_loop(), Err(Error::Closed(_))));
    assert_eq!(names.1.try_iter().count(), 1);
}
