//! The limits of xmlBlaster.

use super::*;
use crate::blaster::{Client, Message, message};

fn logged_in(trial: &Trial, calls: impl FnOnce(&mut Client) -> bool) -> bool {
    let site = trial.site();
    let were_served = calls(&mut Client::open(&site.socket).login("joe", "").unwrap());
    site.survived(were_served)
}

fn is_published(trial: &Trial, key: &str) -> bool {
    logged_in(trial, |client| client.call("publish", &[message(key, "", "")]).is_ok())
}

fn is_let_in(trial: &Trial, qos: String) -> bool {
    let site = trial.site();
    let outcome = Client::open(&site.socket).call("connect", &[Message { qos, ..Message::default() }]);
    site.survived(outcome.is_ok())
}

fn are_kept(trial: &Trial, topics: usize, bytes: usize) -> bool {
    logged_in(trial, |client| {
        (0..topics).all(|oid| client.try_publish(&oid.to_string(), &"x".repeat(bytes), "").is_ok())
    })
}

pub const PROBES: &[(&str, Probe)] = &[
    ("An xmlBlaster call, once inflated", |trial, bytes| are_kept(trial, 1, bytes)),
    ("A key", |trial, bytes| is_published(trial, &padded("<key oid='a'>…</key>", bytes))),
    ("A login's QoS", |trial, bytes| is_let_in(trial, padded("<qos><!--…--></qos>", bytes))),
    ("Attributes on an element", |trial, count| {
        is_published(trial, &format!("<key><a{}/></key>", each(count, |name| format!(" a{name}=''"))))
    }),
    ("An XPath query", |trial, bytes| {
        let key = format!("<key queryType='XPATH'>{}</key>", padded("//key[@oid='…']", bytes));
        logged_in(trial, |client| client.ask("get", &key, "").is_ok())
    }),
    ("A login's callback addresses", |trial, count| {
        is_let_in(trial, format!("<qos>{}</qos>", "<callback type='SOCKET'/>".repeat(count)))
    }),
    ("Messages that wait for one user's login", |trial, count| {
        let to_ann = "<destination forceQueuing='true'>ann</destination>";
        logged_in(trial, |client| (0..count).all(|_| client.try_publish("a", "", to_ann).is_ok()))
    }),
    ("Topics", |trial, count| are_kept(trial, count, 0)),
    ("Memory for topics, histories and subscriptions", |trial, bytes| are_kept(trial, bytes >> 15, 32 << 10)),
];
