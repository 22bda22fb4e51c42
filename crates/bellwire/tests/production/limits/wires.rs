//! The limits of NATS, HTTP and LWES, and how long each wire waits.

use std::net::UdpSocket;

use super::*;

/// Whether an HTTP request is answered with success, if there is a pause between its two parts.
fn is_served(trial: &Trial, first: &str, milliseconds: usize, second: &str) -> bool {
    let site = trial.site();
    let status = Plain::to(&site.http).send(first).pause(milliseconds).send(second).line();
    site.survived(status.is_some_and(|line| line[9..].starts_with("20")))
}

fn post(length: usize) -> String {
    format!("POST /events/a HTTP/1.0\r\nContent-Length: {length}\r\n\r\n")
}

pub const PROBES: &[(&str, Probe)] = &[
    ("A NATS message", |trial, bytes| trial.site().takes(&publish("a", &"x".repeat(bytes)))),
    ("A NATS line, after its verb", |trial, bytes| trial.site().takes(&format!("SUB {}\r\n", padded("… 1", bytes)))),
    ("Names that one connection claims", |trial, count| {
        trial.site().takes(&each(count, |name| request("$BW.claim", &name.to_string())))
    }),
    ("An HTTP head", |trial, bytes| is_served(trial, &padded("GET /healthz HTTP/1.0\r\nA: …\r\n\r\n", bytes), 0, "")),
    ("An HTTP body", |trial, bytes| is_served(trial, &post(bytes), 0, &"x".repeat(bytes))),
    ("An LWES event, which is all that UDP carries", |trial, bytes| {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let site = trial.site_with(&format!("[[lwes.emit]]\nsubject = 'a'\nto = '{}'", socket.local_addr().unwrap()));
        let overhead = b"\x01a\0\x01\x01s\x05\0\0".len();
        let text = publish("a", &format!(r#"{{"s":"{}"}}"#, "x".repeat(bytes - overhead)));
        assert!(site.nats().takes(&(text + &publish("a", "{}"))));
        site.survived(socket.recv(&mut vec![0; 1 << 16]).unwrap() == bytes)
    }),
];

pub const WAITS: &[(&str, Probe)] = &[
    ("A TLS handshake", |trial, wait| {
        let site = trial.site_in(certified(&["own"]), "tls = { certificate = 'own.pem', key = 'own.key' }");
        // Until it gives up, what is not TLS gets an alert.
        let alert = Plain::to(&site.http).pause(wait).send("\x16\x03\x01\0\x04\x01\0\0\0").line();
        site.survived(alert.is_some())
    }),
    ("The wait for a NATS login", |trial, wait| {
        let site = trial.site_with(&user("ann", &[], &[]));
        let is_in = Plain::to(&site.nats).pause(wait).takes("CONNECT {\"auth_token\":\"ann-token\"}\r\n");
        site.survived(is_in)
    }),
    ("The wait for an HTTP head", |trial, wait| is_served(trial, "GET /healthz HTTP/1.0\r\n", wait, "\r\n")),
    ("The wait for an HTTP body, with 1 s more for each 8 KiB", |trial, wait| is_served(trial, &post(1), wait, "x")),
    ("Silence inside a GIOP message", super::corba::is_silence_borne),
];
