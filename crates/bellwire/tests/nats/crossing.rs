//! Events between omniORB and NATS clients.

use bellwire::client::{Outgoing, Subscription};
use bellwire::corba::{ChannelOptions, load_idl_type};

use super::support::omniorb::{consuming, omniorb, supply};
use super::support::{Process, interop};
use super::*;

const UTF_8: &str = "-ORBnativeCharCodeSet UTF-8";

/// Each sample of the omniORB peer that has a type of its own, with that type and its JSON.
const SAMPLES: [(&str, &str, &str); 12] = [
    ("common_struct", "Fix", r#"{"quality":1,"latitude":-2.25,"year":3,"serial":-1099511627776}"#),
    ("enum", "Band", r#""uhf""#),
    ("wide_among_doubles", "Mixed", r#"{"narrow":"üß","a":0.1,"letter":"Ж","wide":"日","b":0.2}"#),
    ("wide_char_sequence", "Letters", r#"["Ж","З","И"]"#),
    ("array", "Grid", "[[0.1,0.2,0.3],[0.4,0.5,0.6]]"),
    ("recursive", "Tree", r#"{"weight":0.1,"branches":[{"weight":0.2,"branches":[]},{"weight":0.2,"branches":[]}]}"#),
    ("union_negative_label", "ByShort", r#"{"_d":-1,"d":0.1}"#),
    ("union_second_label", "ByShort", r#"{"_d":3,"s":"shared"}"#),
    ("union_enum", "ByBand", r#"{"_d":"vhf","f":{"quality":1,"latitude":-2.25,"year":3,"serial":-1099511627776}}"#),
    ("union_no_member", "ByFlag", r#"{"_d":false}"#),
    ("union_char", "ByLetter", r#"{"_d":"b","b":0.2}"#),
    ("union_long_long", "ByHuge", r#"{"_d":5000000000,"d":0.3}"#),
];

/// A broker with a channel named for each of those types, and the place of its channels.
fn with_typed_channels() -> (Broker, String) {
    let broker = start_with(|config| {
        config.corba.listen = Some(HostPort::loopback(0));
        for (_, name, _) in SAMPLES {
            let event_type = Some(load_idl_type(&interop("omniorb/kinds.idl"), &format!("Kinds::{name}")).unwrap());
            config.corba.more_channels.insert(name.into(), ChannelOptions { event_type, ..ChannelOptions::default() });
        }
    });
    let place = format!("corbaloc::{}/", broker.corba().unwrap().address());
    (broker, place)
}

#[test]
fn every_kind_of_any_arrives_as_plain_json_or_as_a_dead_letter_that_says_why() {
    let ((broker, place), mut seen) = (with_typed_channels(), std::collections::HashMap::new());
    let subscriber = client(&broker);
    ["cos.*", "$BW.dead.>"].iter().for_each(|&pattern| drop(subscriber.subscribe(pattern).unwrap()));
    let samples = supply(omniorb(&format!("{place}EventService"), UTF_8), "");
    let (letters, events): (Vec<_>, Vec<_>) = samples
        .iter()
        .map(|_| subscriber.receive(PATIENCE).unwrap())
        .partition(|message| message.subject().starts_with('$'));
    let uncarried = ["typecode", "nested_anys", "value_cycle", "value_of_an_undescribed_subtype"];
    for ((name, _), event) in samples.iter().filter(|(name, _)| !uncarried.contains(&&**name)).zip(&events) {
        seen.insert(&**name, String::from_utf8(event.body().to_vec()).unwrap());
    }
    let link = r#"{"x":0.1,"tag":"a","next":{"x":0.2,"tag":"b","next":null}}"#;
    let untyped = [
        ("null", "null"),
        ("ulonglong", "18446744073709551614"),
        ("utf8_string", r#""日€""#),
        ("exception", r#"{"code":7,"when":0.7}"#),
        ("fixed_odd", "-123.45"),
        ("value_shared", &format!(r#"{{"a":{link},"b":{link}}}"#)),
        ("value_box_of_string", r#""boxed""#),
        ("abstract_interface", r#"{"known":{"radius":0.6},"figure":{"radius":0.7}}"#),
    ];
    for (name, json) in SAMPLES.map(|(name, _, json)| (name, json)).into_iter().chain(untyped) {
        assert_eq!(seen[name], json, "{name}");
    }
    let details: Vec<_> = letters.iter().map(|letter| letter.header("Bellwire-Drop-Detail").unwrap()).collect();
    assert!(details.len() == 4 && details[2] == "field next: a valuetype contains itself", "{details:?}");
    assert_eq!(events[4].value().unwrap().field("year"), Some(&Value::I16(3)));
}

#[test]
fn json_on_a_typed_channel_is_the_very_event_that_an_omniorb_supplier_would_push() {
    let (broker, place) = with_typed_channels();
    let publisher = client(&broker);
    let forms = supply(omniorb(&format!("{place}EventService"), UTF_8), "");
    for (sample, name, json) in SAMPLES {
        let consumer = consuming(omniorb(&format!("{place}{name}"), UTF_8));
        publisher.publish(&format!("cos.{name}"), json).unwrap();
        assert_eq!(consumer.stdout.next(), forms.iter().find(|(known, _)| known == sample).unwrap().1, "{sample}");
    }
}

#[test]
fn json_that_does_not_fit_is_a_dead_letter_that_names_the_field_and_costs_nobody_else() {
    let (broker, place) = with_typed_channels();
    let (consumer, subscriber, onlooker) =
        (consuming(omniorb(&format!("{place}Fix"), "")), client(&broker), client(&broker));
    subscriber.subscribe("cos.Fix").unwrap();
    onlooker.subscribe("$BW.dead.cos.Fix").unwrap();
    let bodies = [&SAMPLES[0].2.replace("\"year\":3", "\"year\":70000"), "not json", SAMPLES[0].2];
    bodies.iter().for_each(|body| subscriber.publish("cos.Fix", body).unwrap());
    assert_eq!([(); 3].map(|()| next_body(&subscriber)), bodies);
    let letters = [(); 2].map(|()| onlooker.receive(PATIENCE).unwrap());
    assert_eq!(letters[0].header("Bellwire-Drop-Detail").unwrap(), "field year: 70000 does not fit in i16");
    assert!(
        letters[1].header("Bellwire-Drop-Detail").unwrap().contains("not JSON") && letters[1].body() == b"not json"
    );
    assert!(consumer.stdout.next().contains(':'));
    assert_eq!(broker.hub().dropped().get(DropReason::Refused), 2);
}

#[test]
fn json_on_any_other_channel_is_what_an_orbs_own_stubs_can_extract() {
    let (broker, place) = with_typed_channels();
    for options in [UTF_8, "-ORBmaxGIOPVersion 1.0"] {
        let consumer = Process::start(omniorb(&format!("{place}EventService"), options).args(["consume", "plain"]));
        consumer.stdout.find("ready");
        for (message, seen) in [
            (Outgoing::new("42"), "long long 42"),
            (Outgoing::new("hello"), "5 octets"),
            (
                Outgoing::new(r#"{"a":"x","b":[1,2],"c":{"d":0.5}}"#),
                "{a: string x;b: 2 long longs;c: {d: double 0.500000;};}",
            ),
            (Outgoing::new(Value::Bytes(vec![1, 2])), "2 octets"),
            (Outgoing::new(Value::I16(1)), "2"),
        ] {
            client(&broker).publish("cos.EventService", message).unwrap();
            assert_eq!(consumer.stdout.next(), seen);
        }
    }
}

#[test]
fn a_filter_and_the_embedding_api_read_a_corba_struct() {
    let (broker, place) = with_typed_channels();
    let (subscriber, mut receiver) = (client(&broker), broker.subscribe("cos.*").unwrap());
    subscriber.subscribe(Subscription::new("cos.*").filter("latitude < 0 and year = 3")).unwrap();
    supply(omniorb(&format!("{place}EventService"), "-ORBmaxGIOPVersion 1.0"), "common");
    assert_eq!(next_body(&subscriber), SAMPLES[0].2);
    let values = [(); 3].map(|()| receiver.receive().unwrap().value().unwrap());
    assert_eq!(values, [Value::I32(-7), Value::F64(0.1), "café".into()]);
    broker
        .publisher()
        .publish_value("cos.Other", &Value::fields([("latitude", (-1_f32).into()), ("year", 3_u8.into())]))
        .unwrap();
    assert_eq!(subscriber.receive(PATIENCE).unwrap().value().unwrap().field("year"), Some(&Value::U8(3)));
}
