//! Webhooks, to a receiver that checks them with the Standard Webhooks and CloudEvents libraries.

mod answers;
mod requests;
mod scripted;
mod settings;

use super::*;
use scripted::Scripted;

const SECRET: &str = "whsec_b25seSBmb3IgQmVsbHdpcmUncyB0ZXN0";

/// It prints each event's type and data. It refuses the data `refuse`, and ends without answering `end`.
fn receiver(options: &[&Path]) -> (Process, String) {
    let process = Process::start(python("http/receiver.py").arg(SECRET).args(options));
    let url = process.stdout.next();
    (process, url)
}

fn hook(urls: &[&str], more: &str) -> String {
    format!("[webhooks.w]\nsubject = '*.*'\nurls = {urls:?}\nsecret = '{SECRET}'\n{more}")
}

fn post(site: &Site, bodies: &[&str]) {
    bodies
        .iter()
        .for_each(|body| assert_eq!(site.ask("POST /events/a.b", "Content-Type: text/plain\r\n", body).0, 204));
}

#[test]
fn events_of_any_wire_come_signed_and_the_next_address_takes_over_in_order() {
    let directory = certified(&["hook"]);
    let file = |name| directory.path().join(name);
    let ((first, plain), (second, secure)) = (receiver(&[]), receiver(&[&file("hook.pem"), &file("hook.key")]));
    let site = Site::start_in(directory, &hook(&[&plain, &secure], "[tls]\nca = 'ca.pem'"));
    supply(omniorb(&site.channel(), ""), "union_no_member");
    assert_eq!(first.stdout.next(), "cos.EventService {'_d': False}");
    post(&site, &["1", "end", "2", "3"]);
    assert_eq!([(); 2].map(|()| first.stdout.next()), ["a.b 1", "a.b end"]);
    assert_eq!([(); 3].map(|()| second.stdout.next()), ["a.b end", "a.b 2", "a.b 3"]);
    eventually("the status has its address", || site.status().contains(secure.split('/').nth(2).unwrap()));
}

#[test]
fn all_addresses_can_be_called_and_a_publisher_cannot_forge_headers() {
    let ((first, one), (second, two)) = (receiver(&[]), receiver(&[]));
    let site = Site::start(&hook(&[&one, &two], "call = 'all'\nfilter = 'n > 1'"));
    let client = site.client("");
    client.publish("a.b", r#"{"n":1}"#).unwrap();
    let forged = bellwire::client::Outgoing::from(r#"{"n":2}"#)
        .header("webhook-id", "x")
        .header("Content-Length", "1")
        .header("ce-type", "own");
    client.publish("a.b", forged).unwrap();
    assert_eq!([first, second].map(|receiver| receiver.stdout.next()), ["own {'n': 2}"; 2]);
}

#[test]
fn its_queue_outlives_an_outage_and_a_kill() {
    let (frozen, nowhere) = receiver(&[]);
    frozen.signal(Signal::STOP);
    let site = Site::start(&hook(&[&nowhere], ""));
    post(&site, &["1", "2", "3"]);
    let (Site { process, directory, .. }, (receiver, url)) = (site, receiver(&[]));
    drop(process);
    let _site = Site::start_in(directory, &hook(&[&url], ""));
    assert_eq!([(); 3].map(|()| receiver.stdout.next()), ["a.b 1", "a.b 2", "a.b 3"]);
}

#[test]
fn an_event_that_is_refused_while_others_are_taken_is_tried_again_later() {
    let receiver = Scripted::new();
    let site = Site::start(&hook(&[&receiver.url], ""));
    post(&site, &["hard", "1", "2"]);
    let mut taken = Vec::new();
    while taken.len() < 3 {
        let mut call = receiver.call();
        let body = call.body();
        let is_taken = body != "hard" || taken.len() == 2;
        let status = if is_taken { "204 No Content" } else { "500 Internal Server Error" };
        call.send(&format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"));
        taken.extend(is_taken.then_some(body));
    }
    assert_eq!(taken, ["1", "2", "hard"]);
}

#[test]
fn with_all_called_an_address_that_is_down_holds_up_no_other_and_misses_nothing() {
    let ((working, one), (frozen, nowhere)) = (receiver(&[]), receiver(&[]));
    frozen.signal(Signal::STOP);
    let site = Site::start(&hook(&[&one, &nowhere], "call = 'all'"));
    post(&site, &["1", "2", "3"]);
    assert_eq!([(); 3].map(|()| working.stdout.next()), ["a.b 1", "a.b 2", "a.b 3"]);
    let (Site { process, directory, .. }, (back, two)) = (site, receiver(&[]));
    drop(process);
    let _site = Site::start_in(directory, &hook(&[&one, &two], "call = 'all'"));
    assert_eq!([(); 3].map(|()| back.stdout.next()), ["a.b 1", "a.b 2", "a.b 3"]);
}

#[test]
fn a_queue_that_its_addresses_shared_is_delivered_to_all_once_each_has_its_own() {
    let (frozen, nowhere) = receiver(&[]);
    frozen.signal(Signal::STOP);
    let site = Site::start(&hook(&[&nowhere], ""));
    post(&site, &["old"]);
    let (Site { process, directory, .. }, (first, one), (second, two)) = (site, receiver(&[]), receiver(&[]));
    drop(process);
    let site = Site::start_in(directory, &hook(&[&one, &two], "call = 'all'"));
    assert_eq!([&first, &second].map(|receiver| receiver.stdout.next()), ["a.b old"; 2]);
    post(&site, &["new", "last"]);
    assert_eq!(
        [&first, &first, &second, &second].map(|receiver| receiver.stdout.next()),
        ["a.b new", "a.b last"].repeat(2)[..]
    );
}
