//! Webhooks: one with a filter, and one that calls both of its URLs.

use crate::receivers::{WEBHOOK, WEBHOOK_PAIR};
use crate::{Receivers, publish};

const SECRET: &str = "whsec_b25seSBmb3IgQmVsbHdpcmUncyB0ZXN0";

pub fn settings() -> String {
    let [first, second] = WEBHOOK_PAIR;
    format!(
        "[webhooks.one]\nsubject = 'hooked'\nfilter = 'n > 1'\nurls = ['http://{WEBHOOK}/']\nsecret = '{SECRET}'\n\
         [webhooks.both]\nsubject = 'hooked'\ncall = 'all'\nurls = ['http://{first}/', 'http://{second}/']\nsecret = '{SECRET}'"
    )
}

const BACKLOG: [&str; 3] = [r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":3}"#];

pub fn write() {
    publish("hooked", &BACKLOG);
}

pub fn check_backlog(receivers: &Receivers) {
    receivers.webhook.expect(&BACKLOG[1..]);
    for receiver in &receivers.webhook_pair {
        receiver.expect(&BACKLOG);
    }
}

pub fn check_live(receivers: &Receivers, round: u32) {
    let new = format!(r#"{{"n":1{round}}}"#);
    publish("hooked", &[r#"{"n":0}"#, &new]);
    receivers.webhook.expect(&[&new]);
    for receiver in &receivers.webhook_pair {
        receiver.expect(&[r#"{"n":0}"#, &new]);
    }
}
