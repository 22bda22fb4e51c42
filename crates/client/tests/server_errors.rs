//! What the client tells its user when a server reports trouble.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bellwire_client::{Client, Error, Options, Status, Tcp};

const PATIENCE: Duration = Duration::from_secs(20);

/// A client of a server that says `line` after the handshake, and then hangs up unless it `stays`.
fn client_that_hears(line: &'static str, stays: bool) -> (Client, mpsc::Receiver<Status>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let socket = listener.accept().unwrap().0;
        (&socket).write_all(b"INFO {\"max_payload\":100,\"bellwire\":true}\r\n").unwrap();
        let mut pings = BufReader::new(&socket).lines().map_while(Result::ok).filter(|line| line == "PING");
        pings.next().unwrap();
        write!(&socket, "PONG\r\n{line}\r\n").unwrap();
        while stays && pings.next().is_some() {
            (&socket).write_all(b"PONG\r\n").unwrap();
        }
    });
    let (sender, statuses) = mpsc::channel();
    let mut options = Options::default();
    options.reconnect_for = Duration::ZERO;
    options.on_status = Arc::new(move |status| _ = sender.send(status));
    (Client::connect_with(Tcp(address), options).unwrap(), statuses)
}

#[test]
fn the_reason_for_a_close_is_reported_from_an_error_or_an_info() {
    for (line, reason) in [
        ("-ERR 'Authorization Violation'", "Authorization Violation"),
        (r#"INFO {"bellwire_error": "Slow Consumer"}"#, "Slow Consumer"),
        (r#"INFO {"max_payload":1,"bellwire_error":"Not Stored: the disk is full"}"#, "Not Stored: the disk is full"),
    ] {
        let (client, statuses) = client_that_hears(line, false);
        let said = format!("the server said: {reason}");
        assert_eq!(statuses.recv_timeout(PATIENCE), Ok(Status::ServerError(reason.into())));
        assert_eq!(statuses.recv_timeout(PATIENCE), Ok(Status::Disconnected(said.clone())));
        assert!(matches!(client.receive(PATIENCE), Err(Error::Closed(why)) if why == said));
    }
}

#[test]
fn an_ended_subscription_is_reported_and_the_connection_goes_on() {
    let line = r#"-ERR 'Permissions Violation for Subscription to "x" using queue "q" (sid "3")'"#;
    let (client, statuses) = client_that_hears(line, true);
    let reason = line.split('\'').nth(1).unwrap();
    assert_eq!(statuses.recv_timeout(PATIENCE), Ok(Status::ServerError(reason.into())));
    assert!(matches!(client.flush(PATIENCE), Err(Error::Server(text)) if text == reason));
    client.flush(PATIENCE).unwrap();
}
