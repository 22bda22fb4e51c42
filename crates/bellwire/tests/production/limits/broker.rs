//! The limits that every wire shares, and those of durable subscribers and streams.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::*;

fn open(name: &str, settings: &str) -> String {
    request(&format!("$BW.durable.open.{name}"), settings)
}

/// Whether a subscription with a filter gets the body, whose field `a` is 1.
fn is_decoded(trial: &Trial, rest: &str) -> bool {
    let subscribe = format!("SUB $BW.where.{}.a 1\r\n", BASE64_URL_SAFE_NO_PAD.encode("a = 1"));
    let site = trial.site_with("nats.max_payload = '8 MiB'");
    let answers = site.nats().answers(&(subscribe + &publish("a", &format!(r#"{{"a":1,"b":{rest}}}"#))));
    site.survived(answers.unwrap().contains("MSG a"))
}

/// Whether an absent subscriber's queue takes `bytes`.
fn is_kept(trial: &Trial, storage: &str, bytes: usize) -> bool {
    let (site, event) = (trial.site(), publish("a", &"x".repeat(32 << 10)));
    let mut client = site.nats();
    assert!(client.takes(&open("q", &format!(r#"{{"subscriptions":["a"],"storage":"{storage}"}}"#))));
    let was_kept = (0..bytes >> 15).all(|_| client.takes(&event)) && !site.has_dropped();
    site.survived(was_kept)
}

pub const PROBES: &[(&str, Probe)] = &[
    ("Connections", |trial, count| {
        let (site, mut clients) = (trial.site(), Vec::new());
        let were_served = (0..count).all(|_| clients.push_mut(site.nats()).takes(""));
        site.survived(were_served)
    }),
    ("Memory for all queues", |trial, bytes| is_kept(trial, "memory", bytes)),
    ("Memory for incomplete or waiting input", |trial, bytes| {
        trial.site_with("nats.max_payload = '8 MiB'").takes(&publish("a", &"x".repeat(bytes)))
    }),
    ("A subject", |trial, bytes| {
        let site = trial.site();
        let status = site.ask(&format!("POST /events/{}", "x".repeat(bytes)), "", "").0;
        site.survived(status == 204)
    }),
    ("Tokens in a pattern", |trial, count| trial.site().takes(&format!("SUB {} 1\r\n", vec!["*"; count].join(".")))),
    ("Subscriptions of one subscriber", |trial, count| {
        trial.site().takes(&each(count, |sid| format!("SUB a {sid}\r\n")))
    }),
    ("Copies that routes make of one event", |trial, count| {
        let site = trial.site_with(&each(count, |to| format!("[[routes]]\nfrom = 'a'\nto = 'b.{to}'\n")));
        let were_made = site.nats().takes(&publish("a", "")) && !site.has_dropped();
        site.survived(were_made)
    }),
    ("A filter", |trial, bytes| trial.site().takes(&request("$BW.filter", &padded("a = \"…\"", bytes)))),
    ("Nesting in a filter", |trial, levels| {
        trial.site().takes(&request("$BW.filter", &format!("{}a = 1{}", "(".repeat(levels), ")".repeat(levels))))
    }),
    ("Nesting in JSON", |trial, levels| is_decoded(trial, &("[".repeat(levels - 1) + &"]".repeat(levels - 1)))),
    ("A body, once decoded for a filter or a crossing", |trial, bytes| {
        is_decoded(trial, &format!("[{}0]", "0,".repeat(bytes / 48)))
    }),
    ("Durable subscribers, gateway callbacks and xmlBlaster sessions", |trial, count| {
        trial.site().takes(&each(count, |name| open(&name.to_string(), "")))
    }),
    ("Events on disk", |trial, bytes| is_kept(trial, "disk", bytes)),
    ("A durable subscriber's name", |trial, bytes| trial.site().takes(&open(&"x".repeat(bytes), ""))),
    ("Its subscriptions", |trial, count| {
        let patterns: Vec<_> = (0..count).map(|number| format!("a.{number}")).collect();
        trial.site().takes(&open("q", &format!(r#"{{"subscriptions":{patterns:?}}}"#)))
    }),
    ("Its unacknowledged messages", |trial, count| trial.site().takes(&open("q", &format!(r#"{{"window":{count}}}"#)))),
    ("Its note", |trial, bytes| trial.site().takes(&open("q", &format!(r#"{{"note":{}}}"#, padded("\"…\"", bytes))))),
    ("Durable subscribers attached to one connection", |trial, count| {
        trial
            .site()
            .takes(&each(count, |name| open(&name.to_string(), "") + &format!("SUB $BW.queue.{name} {name}\r\n")))
    }),
    ("Memory for all streams in memory", |trial, bytes| {
        let site = trial.site_with("streams.a = { subjects = ['a'], storage = 'memory' }");
        let (mut client, event) = (site.nats(), publish("a", &"x".repeat(32 << 10)));
        let were_taken = (0..bytes >> 15).all(|_| client.takes(&event));
        let were_kept = were_taken && site.client("").stream_info("a").unwrap().events == bytes as u64 >> 15;
        site.survived(were_kept)
    }),
    ("Replays on one connection", |trial, count| {
        trial.site_with("streams.a.subjects = ['a']").takes(&each(count, |sid| format!("SUB $BW.replay.1.a {sid}\r\n")))
    }),
];
