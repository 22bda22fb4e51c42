//! xmlBlaster's sessions, topics, histories, and messages that wait for a login.

use bellwire::xmlblaster::code;

use crate::receivers::XMLRPC_PAIR;
use crate::socket_client::{Client, attribute, key, message};
use crate::{Fixture, Receivers, XMLBLASTER, publish};

const PERSISTENT: &str = "<persistent/>";
const CALLBACK: &str = "<callback type='SOCKET'/>";
/// For a session that outlives its connection and the broker.
const LASTING: &str = "<persistent/><callback type='SOCKET' retries='-1' delay='20'/>";

fn login(name: &str, qos: &str) -> Client {
    Client::open(XMLBLASTER).login(name, qos).unwrap()
}

fn logout(mut client: Client) {
    client.ask("disconnect", "", "").unwrap();
}

/// Returns the subscription's id.
fn subscribe_by_xpath(client: &mut Client, xpath: &str) -> String {
    let answer = client.ask("subscribe", &format!("<key queryType='XPATH'>{xpath}</key>"), PERSISTENT).unwrap();
    attribute(&answer[0].qos, "id").into()
}

fn publish_red(client: &mut Client, oid: &str, content: &str) {
    client.call("publish", &[message(&format!("<key oid='{oid}'><red/></key>"), content, PERSISTENT)]).unwrap();
}

fn send(client: &mut Client, content: &str, receivers: &[&str]) {
    let destination = |name| format!("<destination forceQueuing='true'>{name}</destination>");
    let destinations: String = receivers.iter().map(destination).collect();
    client.publish("letters", content, &format!("{PERSISTENT}{destinations}"));
}

/// Takes the next updates, and waits until the broker has read their answers.
#[track_caller]
fn expect(client: &mut Client, wanted: &[(&str, &str)]) {
    let mut updates = Vec::new();
    while updates.len() < wanted.len() {
        updates.extend(client.updates());
    }
    let found: Vec<_> = updates.iter().map(|update| (&*update.content, attribute(&update.qos, "id"))).collect();
    assert_eq!(found, wanted);
    client.history("nothing");
}

pub fn write(fixture: &mut Fixture) {
    let (mut joe, mut publisher) = (login("joe/1", LASTING), login("publisher", ""));
    fixture.remember("session", &joe.secret);
    fixture.remember("exact-subscription", joe.subscribe("news", PERSISTENT));
    fixture.remember("xpath-subscription", subscribe_by_xpath(&mut joe, "//key[red]"));
    fixture.remember("fleeting-subscription", joe.subscribe("fleeting", ""));
    publisher.publish("news", "handled", PERSISTENT);
    expect(&mut joe, &[("handled", fixture.id("exact-subscription"))]);
    drop(joe);
    publisher.publish("news", "queued", "<persistent/><clientProperty name='colour'>blue</clientProperty>");
    publish_red(&mut publisher, "rose", "found");
    publisher.publish("fleeting", "heard", "");
    send(&mut publisher, "direct", &["joe/1"]);

    let callbacks = XMLRPC_PAIR
        .map(|address| format!("<callback type='XMLRPC' retries='-1' delay='20'>http://{address}/</callback>"));
    let mut called = login("called/1", &format!("{PERSISTENT}<queue spread='all'>{}</queue>", callbacks.concat()));
    subscribe_by_xpath(&mut called, "//key[starts-with(@oid, 'called.')]");
    publisher.publish("called.first", "", "");
    publisher.publish("called.second", "", "");

    let discarding = "<queue maxEntries='1' onOverflow='discard'><callback retries='-1' delay='20'/></queue>";
    login("discarding/1", &format!("{PERSISTENT}{discarding}")).subscribe("flood", PERSISTENT);
    login("mourning/1", &format!("{PERSISTENT}{}", discarding.replace("discard", "deadMessage")))
        .subscribe("flood", PERSISTENT);
    publisher.publish("flood", "fills both queues", "");

    publisher.publish("short", "1", "<persistent/><topic><queue relating='history' maxEntries='3'/></topic>");
    for content in ["2", "3", "4"] {
        publisher.publish("short", content, PERSISTENT);
    }
    publisher.publish("fixed", "for good", "<persistent/><topic readonly='true'/>");
    publisher.publish("plain", "not stored", "");
    publisher.publish("erased", "gone", PERSISTENT);
    publisher.ask("erase", &key("erased"), "").unwrap();

    send(&mut publisher, "for both", &["ann", "bob/2"]);
    send(&mut publisher, "for ann", &["ann"]);
}

pub fn check_backlog(fixture: &Fixture, receivers: &Receivers) {
    let mut joe = login("joe/1", LASTING);
    let queued = joe.update();
    assert_eq!((&*queued.content, attribute(&queued.qos, "id")), ("queued", fixture.id("exact-subscription")));
    assert!(queued.qos.contains("blue") && queued.qos.contains("client/publisher"), "{queued:?}");
    let (found, heard) = (fixture.id("xpath-subscription"), fixture.id("fleeting-subscription"));
    expect(&mut joe, &[("found", found), ("heard", heard), ("direct", "__subId:PtP")]);
    for receiver in &receivers.xmlrpc_pair {
        receiver.expect(&["first", "second"]);
    }

    let mut ann = login("ann", CALLBACK);
    assert_eq!(ann.contents(2), ["for both", "for ann"]);
    assert_eq!(ann.history("news"), ["queued", "handled"]);
    logout(ann);
}

pub fn check_live(fixture: &Fixture, receivers: &Receivers, round: u32) {
    let (mut joe, mut ann) = (login("joe/1", LASTING), login("ann", CALLBACK));
    assert!(joe.welcome.contains("<reconnected/>") && joe.secret == fixture.id("session"), "{}", joe.welcome);
    ann.publish("fleeting", "unheard", "");
    ann.publish("news", "new", "");
    ann.publish("rose", "its key is the first one", "");
    publish_red(&mut ann, &format!("poppy{round}"), "in a new topic");
    let (exact, found) = (fixture.id("exact-subscription"), fixture.id("xpath-subscription"));
    expect(&mut joe, &[("new", exact), ("its key is the first one", found), ("in a new topic", found)]);

    publish(&format!("xb.called.{round}"), &["from NATS"]);
    for receiver in &receivers.xmlrpc_pair {
        receiver.expect(&[&round.to_string()]);
    }

    let newest_three = |last: u32| [last, last - 1, last - 2].map(|number| number.to_string());
    assert_eq!(ann.history("short"), newest_three(3 + round));
    ann.publish("short", &(4 + round).to_string(), PERSISTENT);
    assert_eq!(ann.history("short"), newest_three(4 + round));
    assert_eq!(ann.try_publish("fixed", "changed", "").unwrap_err(), code::READONLY);
    assert_eq!(["fixed", "plain", "erased"].map(|oid| ann.history(oid)).concat(), ["for good"]);

    // Of the two full queues, only one makes dead messages. Nothing that had waited for Ann comes before them.
    ann.subscribe("__sys__deadMessage", "");
    ann.publish_all("flood", &["a", "b"]);
    for content in ["a", "b"] {
        let dead = ann.update();
        assert!(dead.content == content && dead.qos.contains("client/mourning/1<"), "{dead:?}");
    }

    // Bob's message waits through the first run.
    if round == 2 {
        let mut bob = login("bob/2", CALLBACK);
        send(&mut ann, "last", &["bob/2"]);
        assert_eq!(bob.contents(2), ["for both", "last"]);
    }
    logout(ann);
}
