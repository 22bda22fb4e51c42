//! CORBA channels, their proxies, and names.

use bellwire_giop::{ObjectRef, Writer};

use crate::by_hand::{self, Object, Supplier};
use crate::receivers::PUSH_CONSUMER;
use crate::{CORBA, Fixture, Receivers};

fn open(key: &str) -> Object {
    Object::open(&format!("corbaloc::{CORBA}/{key}"))
}

fn write_name(writer: &mut Writer<'_>, ids: &[&str]) {
    writer.u32(ids.len() as u32);
    for id in ids {
        writer.string(id).string("");
    }
}

fn bind(ids: &[&str], reference: &ObjectRef) {
    let arguments = |writer: &mut Writer<'_>| {
        write_name(writer, ids);
        reference.write(writer);
    };
    open("NameService").call("bind", arguments).unwrap();
}

fn resolve(ids: &[&str]) -> Result<String, String> {
    let found = open("NameService").follow_with("resolve", |writer| write_name(writer, ids))?;
    Ok(found.reference.to_string())
}

/// Makes a channel that takes one pull consumer.
fn create(name: &str) -> Object {
    let arguments = |writer: &mut Writer<'_>| {
        writer.u32(1).string("EventChannel").string("object interface").u32(2);
        writer.string("InsName").u32(18).u32(0).string(name);
        writer.string("MaxNumProxies").u32(5).u32(1);
    };
    open("omniEvents").follow_with("create_object", arguments).unwrap()
}

fn pull_proxy(channel: &str) -> Result<Object, String> {
    Object::open(channel).follow("for_consumers")?.follow("obtain_pull_supplier")
}

pub fn write(fixture: &mut Fixture) {
    let (kept, mut destroyed) = (create("kept").reference, create("destroyed"));
    let (channel, consumer) = (kept.to_string(), format!("corbaloc::1.2@{PUSH_CONSUMER}/consumer").parse().unwrap());
    by_hand::join(&channel, &consumer).unwrap();
    let mut disconnected = by_hand::join(&channel, &consumer).unwrap();
    disconnected.call("disconnect_push_supplier", |_| ()).unwrap();
    let mut puller = pull_proxy(&channel).unwrap();
    puller.call("connect_pull_consumer", ObjectRef::write_nil).unwrap();
    destroyed.call("destroy", |_| ()).unwrap();

    open("NameService").call("bind_new_context", |writer| write_name(writer, &["site"])).unwrap();
    bind(&["site", "events"], &kept);
    bind(&["site", "unbound"], &kept);
    open("NameService").call("unbind", |writer| write_name(writer, &["site", "unbound"])).unwrap();

    fixture.remember("supplier-proxy", Supplier::connect(&channel).0.reference);
    fixture.remember("pull-proxy", puller.reference);
    fixture.remember("disconnected-proxy", disconnected.reference);
    fixture.remember("destroyed-channel", destroyed.reference);
    fixture.remember("channel", channel);
}

pub fn check_live(fixture: &Fixture, receivers: &Receivers, round: u32) {
    assert_eq!(resolve(&["site", "events"]).as_deref(), Ok(fixture.id("channel")));
    assert_eq!(resolve(&["site", "unbound"]), Err("NotFound".into()));
    let exists = |name| Object::open(fixture.id(name)).exists();
    assert_eq!(["channel", "destroyed-channel", "disconnected-proxy"].map(exists), [true, false, false]);
    assert!(pull_proxy(fixture.id("channel")).is_err(), "it takes only one pull consumer");

    Supplier(Object::open(fixture.id("supplier-proxy"))).push_all([round]);
    receivers.push_consumer.expect(1..=round);
    let pulled = Object::open(fixture.id("pull-proxy")).call("pull", |_| ());
    assert_eq!(pulled, Ok([5, round].map(u32::to_be_bytes).concat()));
}
