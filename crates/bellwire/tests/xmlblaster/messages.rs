//! Topics, subscriptions and what messages carry.

use bellwire::core::{Route, subject::Pattern};

use super::client::{key, message};
use super::*;

const RACK: &str = "<key queryType='XPATH'>//rack[@row &gt; 2]</key>";

fn publish_in_row(client: &mut Client, oid: &str, row: u8) {
    client.call("publish", &[message(&format!("<key oid='{oid}'><rack row='{row}'/></key>"), oid, "")]).unwrap();
}

#[test]
fn an_xpath_finds_old_and_new_topics_by_their_first_keys() {
    let broker = start();
    let mut client = login(&broker, "joe", CALLBACK);
    publish_in_row(&mut client, "old", 3);
    publish_in_row(&mut client, "low", 1);
    let id = attribute(&client.ask("subscribe", RACK, "").unwrap()[0].qos, "id").to_owned();
    publish_in_row(&mut client, "low", 9);
    publish_in_row(&mut client, "new", 4);
    let (old, new) = (client.update(), client.update());
    assert!(old.qos.contains("__isInitialUpdate") && !new.qos.contains("__isInitialUpdate"));
    assert_eq!((&*new.key, attribute(&new.qos, "id")), ("<key oid='new'><rack row='4'/></key>", &*id));
    assert_eq!(client.ask("erase", RACK, "").unwrap().len(), 2);
    assert!([client.update(), client.update()].iter().all(|notice| notice.qos.contains("ERASED")));
    publish_in_row(&mut client, "old", 5);
    assert_eq!(client.update().content, "old", "an XPath outlives its topics");
    assert_eq!(client.ask("unSubscribe", &key(&id), "").unwrap().len(), 2);
    publish_in_row(&mut client, "old", 5);
    client.subscribe("low", "");
    assert_eq!(client.update().content, "low");
}

#[test]
fn histories_follow_the_qos() {
    let broker = start();
    let mut client = login(&broker, "joe", CALLBACK);
    client.publish_all("t", &numbers(0..12));
    assert_eq!(client.history("t"), numbers(2..12).into_iter().rev().collect::<Vec<_>>());
    client.subscribe("t", "<history numEntries='3' newestFirst='false'/>");
    assert_eq!(client.contents(3), numbers(9..12));
    client.publish("brief", "a", "<expiration lifeTime='50'/>");
    client.publish("brief", "b", "<expiration lifeTime='0'/>");
    eventually("it expires", || client.history("brief").is_empty());
    client.publish("fixed", "a", "<topic readonly='true'/>");
    assert_eq!(client.try_publish("fixed", "b", "").unwrap_err(), code::READONLY);
    ["a", "a", "b"].iter().for_each(|content| client.publish("same", content, "<forceUpdate>false</forceUpdate>"));
    assert_eq!(client.history("same"), ["b", "a"]);
}

#[test]
fn subscriptions_follow_the_qos() {
    let broker = start();
    let (mut client, mut other) = (login(&broker, "joe", CALLBACK), login(&broker, "ann", ""));
    other.publish("t", "before", "");
    let qos = "<initialUpdate>false</initialUpdate><local>false</local><notify>false</notify><multiSubscribe>false</multiSubscribe>";
    client.subscribe("t", qos);
    assert!(client.ask("subscribe", &key("t"), qos).unwrap()[0].qos.contains("WARNING"));
    client.publish("t", "own", "");
    other.publish("t", "other's", "<clientProperty name='a' type='int'>1</clientProperty><priority>HIGH</priority>");
    other.ask("erase", &key("t"), "").unwrap();
    other.publish("t", "after the erase", "");
    other.publish("u", "last", "<destination>joe</destination>");
    let update = client.update();
    for part in ["<clientProperty name='a' type='int'>1<", "<priority>HIGH<", "<sender>/node/xmlBlaster/client/ann/-2<"]
    {
        assert!(update.qos.contains(part), "{part} in {update:?}");
    }
    assert_eq!(client.update().content, "last");
}

#[test]
fn a_queue_gives_higher_priorities_first_and_drops_only_what_must_expire() {
    let broker = start();
    let mut client = subscriber(&broker, "joe/1", "<callback dispatcherActive='false'/>", "t");
    client.publish("t", "low", "<priority>1</priority>");
    client.publish("t", "expired", "<expiration lifeTime='1' forceDestroy='true'/>");
    client.publish("t", "late", "<expiration lifeTime='1'/>");
    client.publish("t", "high", "<priority>MAX</priority>");
    std::thread::sleep(QUIET);
    client.publish("__cmd:client/joe/1/?dispatcherActive=true", "", "");
    assert_eq!(
        (client.contents(3), broker.hub().dropped().get(DropReason::Expired)),
        (["high", "late", "low"].map(String::from).into(), 1)
    );
}

#[test]
fn point_to_point_reaches_a_user_or_a_session_or_waits() {
    let broker = start();
    let mut sender = login(&broker, "sender", "");
    assert_eq!(sender.try_publish("t", "", "<destination>joe</destination>").unwrap_err(), code::UNKNOWN_DESTINATION);
    sender.publish("t", "waited", "<destination forceQueuing='true'>joe</destination>");
    let (mut first, mut second) = (login(&broker, "joe/1", CALLBACK), login(&broker, "joe/2", CALLBACK));
    sender.publish("t", "one", "<destination>client/joe/session/2</destination>");
    sender.publish("t", "all", "<destination>joe</destination>");
    assert_eq!([first.contents(2), second.contents(2)], [["waited", "all"], ["one", "all"]]);
    let _deaf = login(&broker, "deaf", &format!("<ptp>false</ptp>{CALLBACK}"));
    assert_eq!(sender.try_publish("t", "", "<destination>deaf</destination>").unwrap_err(), code::PTP_DENIED);
    assert!(sender.history("t").is_empty());
}

#[test]
fn topics_are_subjects_in_both_directions() {
    let route = Route::new(Pattern::new("alarms.*").unwrap(), Pattern::new("xb.routed.*").unwrap(), None).unwrap();
    let broker = start_with(|config| config.hub.routes.push(route));
    let (nats, mut client) = (broker.client(Default::default()).unwrap(), login(&broker, "joe", CALLBACK));
    let mut everything = broker.subscribe("xb.>").unwrap();
    client.publish("a b.c", "out", "<clientProperty name='Rack'>3</clientProperty>");
    let heard = everything.receive().unwrap();
    assert_eq!(
        (heard.event().subject, heard.event().header("Rack"), heard.event().body),
        (&b"xb.a%20b.c"[..], Some(&b"3"[..]), &b"out"[..])
    );

    client
        .ask("subscribe", "<key queryType='XPATH'>//key[starts-with(@oid, 'routed') or @oid = 'new']</key>", "")
        .unwrap();
    nats.publish("alarms.fan", "copied").unwrap();
    nats.flush(PATIENCE).unwrap();
    let headers = b"XmlBlaster-Qos: <forged/>\r\nNote: <b>\r\n";
    let mut batch = bellwire::core::Batch::default();
    batch.push(bellwire::Event { headers, ..bellwire::Event::new("xb.new", "in") }).unwrap();
    drop(broker.hub().channel("test", Default::default()).publish(&Default::default(), batch).unwrap());
    assert_eq!(client.update().key, key("routed.fan"));
    let update = client.update();
    assert!(
        update.qos.contains("name='Note'") && !update.qos.contains("<forged") && !update.qos.contains("<b>"),
        "{update:?}"
    );
    assert_eq!(client.history("new"), ["in"]);
}

#[test]
fn a_get_can_wait_for_a_reply_and_take_it_away() {
    let broker = start();
    let (mut asker, mut answerer) = (login(&broker, "asker", ""), login(&broker, "answerer", ""));
    let entries = key("__cmd:topic/reply/?historyQueueEntries");
    let waiting = |delay| format!("<querySpec>maxEntries=1&amp;consumable=true&amp;waitingDelay={delay}</querySpec>");
    asker.publish("reply", "", "<administrative/>");
    assert!(asker.ask("get", &entries, &waiting(20)).unwrap().is_empty());
    asker.send("get", &[message(&entries, "", &waiting(-1))]);
    asker.call("ping", &[]).unwrap();
    answerer.publish("reply", "42", "");
    assert_eq!(asker.read().messages[0].content, "42");
    assert!(answerer.history("reply").is_empty());

    asker.send("get", &[message(&entries, "", &waiting(-1))]);
    drop(asker);
    eventually("the asker has gone", || broker.hub().subscribers().len() == 1);
    answerer.publish("reply", "unread", "");
    std::thread::sleep(QUIET);
    assert_eq!(answerer.history("reply"), ["unread"]);
}
