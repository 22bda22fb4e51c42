//! The limits of CORBA.

use bellwire::core::{Batch, Event, Via};
use bellwire_giop::Writer;

use super::*;
use crate::by_hand::{Object, REPLY, Supplier, receive};

const ANY: u32 = 11;
const STRUCT: u32 = 15;
const SEQUENCE: u32 = 19;
const LONG: u32 = 3;

fn is_pushed(trial: &Trial, any: impl FnOnce(&mut Writer<'_>)) -> bool {
    let site = trial.site();
    let outcome = Supplier::connect(&site.channel()).0.call("push", any);
    site.survived(outcome.is_ok())
}

/// Whether a push of `bytes` in all is answered, if its last byte comes after a pause.
fn is_answered(trial: &Trial, bytes: usize, milliseconds: usize) -> bool {
    let site = trial.site();
    let Supplier(mut proxy) = Supplier::connect(&site.channel());
    let push = |length| proxy.request("push", true, |any| _ = any.u32(18).u32(0).string("x".repeat(length)));
    let message = push(bytes - push(0).len());
    let mut connection = Plain(BufReader::new(proxy.stream.try_clone().unwrap()));
    connection.send(&message[..bytes - 1]).pause(milliseconds).send(&message[bytes - 1..]);
    site.survived(receive(&mut proxy.stream).is_some_and(|answer| answer[7] == REPLY))
}

pub fn is_silence_borne(trial: &Trial, milliseconds: usize) -> bool {
    is_answered(trial, 200, milliseconds)
}

fn nested_sequences(writer: &mut Writer<'_>, levels: usize) {
    match levels {
        0 => _ = writer.u32(LONG),
        _ => {
            writer.u32(SEQUENCE).encapsulation(|inner| {
                nested_sequences(inner, levels - 1);
                inner.u32(0);
            });
        }
    }
}

/// Whether `count` proxies can be connected at once.
fn are_connected(trial: &Trial, count: usize, [admin, obtain, connect]: [&str; 3]) -> bool {
    let site = trial.site();
    let connect =
        |_| Object::open(&site.channel()).follow(admin)?.follow(obtain)?.call(connect, |nil| _ = nil.string("").u32(0));
    let outcome = (0..count).map(connect).collect::<Result<Vec<_>, _>>();
    site.survived(outcome.is_ok())
}

/// Whether the object with `key` takes all the `calls`.
fn are_served<T>(
    trial: &Trial,
    key: &str,
    mut calls: impl Iterator<Item = T>,
    call: impl Fn(&mut Object, T) -> bool,
) -> bool {
    let site = trial.site();
    let mut object = Object::open(&format!("corbaloc::{}/{key}", site.corba));
    site.survived(calls.all(|each| call(&mut object, each)))
}

fn is_created(factory: &mut Object, name: String) -> bool {
    factory.call("create_channel", |writer| _ = writer.string(name)).is_ok()
}

/// A name that is not refused as too large may yet not be found.
fn is_bound(context: &mut Object, name: Vec<String>) -> bool {
    let itself = context.reference.clone();
    let outcome = context.call("bind", |writer| {
        writer.u32(name.len() as u32);
        name.iter().for_each(|id| _ = writer.string(id).string(""));
        itself.write(writer);
    });
    outcome.is_ok() || outcome == Err("NotFound".into())
}

pub const PROBES: &[(&str, Probe)] = &[
    ("A GIOP message, with all its fragments", |trial, bytes| is_answered(trial, bytes, 0)),
    ("A TypeCode", |trial, bytes| {
        let members =
            |inner: &mut Writer<'_>| _ = inner.string("").string("").u32(1).string("x".repeat(bytes)).u32(LONG);
        is_pushed(trial, |any| _ = any.u32(STRUCT).encapsulation(members).u32(7))
    }),
    ("Nesting in a TypeCode", |trial, levels| {
        is_pushed(trial, |any| {
            nested_sequences(any, levels);
            any.u32(0);
        })
    }),
    ("Nesting in an `any`", |trial, levels| {
        is_pushed(trial, |any| (0..levels).map(|_| ANY).chain([LONG, 7]).for_each(|word| _ = any.u32(word)))
    }),
    ("Channels that a federated event passes", |_, hops| {
        Batch::of(Event { via: Via(&vec![[0; 8]; hops]), ..Event::new("a", "") }).is_ok()
    }),
    ("A channel's suppliers, and likewise its consumers", |trial, count| {
        are_connected(trial, count, ["for_suppliers", "obtain_push_consumer", "connect_push_supplier"])
    }),
    ("A channel's pull consumers", |trial, count| {
        are_connected(trial, count, ["for_consumers", "obtain_pull_supplier", "connect_pull_consumer"])
    }),
    ("Channels", |trial, count| are_served(trial, "omniEvents", (1..count).map(|name| format!("c{name}")), is_created)),
    ("A channel's name", |trial, bytes| are_served(trial, "omniEvents", ["x".repeat(bytes)].into_iter(), is_created)),
    ("Bindings and contexts in the naming service", |trial, count| {
        are_served(trial, "NameService", (0..count).map(|name| vec![name.to_string()]), is_bound)
    }),
    ("A component of a name", |trial, bytes| {
        are_served(trial, "NameService", [vec!["x".repeat(bytes)]].into_iter(), is_bound)
    }),
    ("Components in a name", |trial, count| {
        are_served(trial, "NameService", [vec!["x".into(); count]].into_iter(), is_bound)
    }),
];
