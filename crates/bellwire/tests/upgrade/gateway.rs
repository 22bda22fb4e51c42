//! Gateway callbacks: one that is called where it was, and one whose client comes back with a new object.

use bellwire_giop::{ObjectRef, Writer};

use crate::by_hand::{Object, Outcome};
use crate::receivers::{GATEWAY_CALLBACK, NEW_GATEWAY_CALLBACK};
use crate::{CORBA, Fixture, Receivers, publish};

const TIMEOUT_SECONDS: u32 = 86_400;
/// Nothing listens here.
const ABANDONED: &str = "127.0.0.1:9000";

fn call(operation: &str, arguments: impl FnOnce(&mut Writer<'_>)) -> Outcome {
    Object::open(&format!("corbaloc::{CORBA}/EventGateway")).call(operation, arguments)
}

fn write_registration(writer: &mut Writer<'_>, address: &str) {
    format!("corbaloc::1.2@{address}/callback").parse::<ObjectRef>().unwrap().write(writer);
    writer.u32(TIMEOUT_SECONDS);
}

/// Returns its id.
fn register(address: &str, subjects: &[&str]) -> String {
    let reply = call("registerCallback", |writer| write_registration(writer, address)).unwrap();
    let id = String::from_utf8(reply[4..reply.len() - 1].into()).unwrap();
    for subject in subjects {
        call("beginDelivery", |writer| _ = writer.string(&id).string(subject)).unwrap();
    }
    id
}

fn reregister(id: &str) -> Outcome {
    call("reregisterCallback", |writer| write_registration(writer.string(id), NEW_GATEWAY_CALLBACK))
}

fn publish_to(subjects: &[&str]) {
    for subject in subjects {
        publish(&format!("gateway.{subject}"), &["1"]);
    }
}

pub fn write(fixture: &mut Fixture) {
    let staying = register(GATEWAY_CALLBACK, &["gateway.a.*", "gateway.a.twice", "gateway.ended"]);
    let moving = register(ABANDONED, &["gateway.b.*"]);
    let gone = register(GATEWAY_CALLBACK, &["gateway.>"]);
    publish_to(&["a.first", "b.first", "a.twice", "ended", "b.second"]);
    call("endDelivery", |writer| _ = writer.string(&staying).string("gateway.ended")).unwrap();
    call("deregisterCallback", |writer| _ = writer.string(&gone)).unwrap();
    fixture.remember("moving-callback", moving);
    fixture.remember("deregistered-callback", gone);
}

pub fn check_backlog(fixture: &Fixture, receivers: &Receivers) {
    receivers.gateway_callback.expect(&["a.first", "a.twice", "a.twice", "ended"]);
    reregister(fixture.id("moving-callback")).unwrap();
    receivers.new_gateway_callback.expect(&["b.first", "b.second"]);
}

pub fn check_live(fixture: &Fixture, receivers: &Receivers, round: u32) {
    assert_eq!(reregister(fixture.id("deregistered-callback")), Err("InvalidCallbackId".into()));
    let (a, b) = (format!("a.{round}"), format!("b.{round}"));
    publish_to(&["ended", "a.twice", &a, &b]);
    receivers.gateway_callback.expect(&["a.twice", "a.twice", &a]);
    receivers.new_gateway_callback.expect(&[&b]);
}
