//! What each kind of answer does, and what the operator is told of it.

use std::time::{Duration, Instant};

use super::*;

const OK: &str = "204 No Content";

fn start(more: &str) -> (Scripted, Site) {
    let receiver = Scripted::new();
    let site = Site::start(&hook(&[&receiver.url], more));
    (receiver, site)
}

/// Posts more than the sockets' buffers hold, and then `next`.
fn start_with_large_event() -> (Scripted, Site, String) {
    let ((receiver, site), large) = (start("[http]\nmax_body = '32 MiB'"), "x".repeat(24 << 20));
    post(&site, &[&large, "next"]);
    (receiver, site, large)
}

#[test]
fn a_success_is_a_delivery_whatever_follows_its_status() {
    let (receiver, site) = start("");
    let many_headers = "Set-Cookie: a=b\r\n".repeat(150);
    for (number, rest) in [
        format!("200 OK\r\nContent-Length: 2000000\r\nConnection: close\r\n\r\n{}", "x".repeat(2_000_000)),
        "200 OK\r\nContent-Length: 100\r\n\r\ncut".into(),
        "200 OK\r\nTransfer-Encoding: chunked\r\n\r\nno chunk\r\n".into(),
        "100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 299 \r\n\r\n".into(),
        format!("200 OK\r\nFolded: a\r\n b\r\nSpaced : c\r\nno colon\r\n{many_headers}\r\n"),
        "202 Accepted\r\nRetry-After: 3600\r\n\r\n".into(),
        "200 OK\r\n\r\n".into(),
    ]
    .iter()
    .enumerate()
    {
        post(&site, &[&number.to_string()]);
        let mut call = receiver.call();
        assert_eq!(call.body(), number.to_string());
        call.send(&format!("HTTP/1.1 {rest}"));
    }
}

#[test]
fn a_body_that_never_ends_or_never_comes_is_not_waited_for() {
    let (receiver, site) = start("call_timeout = '1h'");
    post(&site, &["1", "2", "3"]);
    let mut endless = receiver.call();
    endless.send("HTTP/1.1 200 OK\r\n\r\n");
    eventually("the broker hangs up", || !endless.send(&"x".repeat(1000)));
    let mut silent = receiver.call();
    assert_eq!(silent.body(), "2");
    silent.send("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n");
    assert_eq!(receiver.answer(OK), "3");
}

#[test]
fn a_refusal_counts_though_the_receiver_hangs_up_on_the_request() {
    let (receiver, site, large) = start_with_large_event();
    receiver.call().send("HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n");
    assert!(site.process.stderr.find("a call failed").contains("it answered 413"));
    assert!(receiver.answer(OK) == large);
}

#[test]
fn a_receiver_that_accepts_before_it_reads_gets_the_whole_event() {
    for connection in ["close", "keep-alive"] {
        let (receiver, _site, large) = start_with_large_event();
        let mut call = receiver.call();
        call.send(&format!("HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\nConnection: {connection}\r\n\r\n"));
        std::thread::sleep(QUIET);
        assert!(call.body() == large);
        let following = if connection == "close" { receiver.call() } else { call.next() };
        assert_eq!(following.finish(OK), "next");
    }
}

#[test]
fn a_call_on_a_kept_connection_is_repeated_at_once_only_if_no_answer_began() {
    for (answer, logged) in [("", "closed a kept connection"), ("HTTP/1.1 2", "a call failed")] {
        let (receiver, site) = start("");
        post(&site, &["1", "2"]);
        let mut first = receiver.call();
        first.body();
        first.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok");
        let mut second = first.next();
        let id = second.header("webhook-id").map(String::from);
        assert_eq!(second.body(), "2");
        second.send(answer);
        drop(second);
        site.process.stderr.find(logged);
        assert_eq!(receiver.call().header("webhook-id"), id.as_deref());
    }
}

#[test]
fn retry_after_keeps_the_broker_away_for_that_long() {
    let (receiver, site) = start("");
    post(&site, &["1"]);
    let (call, start) = (receiver.call(), Instant::now());
    call.finish("429 Too Many Requests\r\nRetry-After: 1");
    let call = receiver.call();
    assert!(start.elapsed() >= Duration::from_secs(1));
    call.finish("503 Busy\r\nDate: Sun, 06 Nov 1994 08:00:00 GMT\r\nRetry-After: Sun, 06 Nov 1994 08:10:00 GMT");
    site.process.stderr.find("it answered 503 Service Unavailable, and is not called for 600 s");
}

#[test]
fn a_410_pauses_the_webhook_with_its_queue_until_a_reload() {
    let (receiver, site) = start("");
    post(&site, &["1", "2"]);
    assert_eq!(receiver.answer("410 Gone"), "1");
    site.process.stderr.find("410 Gone, and is paused");
    eventually("the status says so", || site.status().contains(r#""failure":"it answered 410 Gone, and is paused"#));
    post(&site, &["3"]);
    assert!(receiver.is_left_alone());
    site.reload(&hook(&[&receiver.url], ""));
    assert_eq!([(); 3].map(|()| receiver.answer(OK)), ["1", "2", "3"]);
    eventually("the status is clear", || site.status().contains(r#""failure":null"#));
}

#[test]
fn a_failure_is_logged_once_and_shown_until_calls_work_again() {
    let (receiver, site) = start("");
    post(&site, &["1"]);
    assert_eq!([(); 4].map(|()| receiver.answer("401 No")), ["1"; 4]);
    let line = site.process.stderr.find("webhook w");
    assert!(line.contains(&receiver.address) && line.contains("it answered 401 Unauthorized"), "{line}");
    assert!(output_of(bellwire().args(["status", "--server", &site.nats])).contains("it answered 401"));
    receiver.answer(OK);
    assert!(site.process.stderr.find("webhook w").contains("calls work again, after 4 failed"));
    eventually("the status is clear", || site.status().contains(r#""failure":null"#));
}

#[test]
fn an_address_that_flaps_logs_only_a_few_lines() {
    let (receiver, site) = start("");
    for _ in 0..20 {
        post(&site, &["1"]);
        assert_eq!(["500 Oops", OK].map(|status| receiver.answer(status)), ["1"; 2]);
    }
    site.process.signal(Signal::HUP);
    let lines = std::iter::repeat_with(|| site.process.stderr.next()).take_while(|line| !line.contains("reloaded"));
    assert_eq!(lines.filter(|line| line.contains("it answered 500")).count(), 5);
}

#[test]
fn each_failing_address_is_named_with_its_cause_and_no_secret_while_a_spare_works() {
    let (directory, [busy, spare]) = (certified(&["hook"]), [(); 2].map(|()| Scripted::new()));
    let (_untrusted, secure) = receiver(&[&directory.path().join("hook.pem"), &directory.path().join("hook.key")]);
    certify(directory.path(), "other", None);
    let urls = [&secure, &busy.url.replace("//", "//ann:private@"), &*spare.url];
    let site = Site::start_in(directory, &hook(&urls, "[tls]\nca = 'other.pem'"));
    post(&site, &["1"]);
    assert_eq!([busy.answer("503 Busy"), spare.answer(OK)], ["1"; 2]);
    let log = ["address 1", "address 2"].map(|address| site.process.stderr.find(address));
    assert!(log[0].contains("certificate") && log[1].contains("it answered 503"), "{log:?}");
    eventually("the status has both", || {
        ["certificate", "answered 503"].iter().all(|part| site.status().contains(part))
    });
    assert!(!(log.concat() + &site.status()).contains("private"));
}
