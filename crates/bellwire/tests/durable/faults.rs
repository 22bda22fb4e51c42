//! Kills, full disks and damaged files.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use rustix::process::Signal;

use super::*;

const PUBLISHERS: [&str; 3] = ["p0", "p1", "p2"];

/// Sends on from `confirmed` until the broker dies, and returns how far that then is.
fn publish_until_killed(client: Client, name: &str, mut confirmed: u64, mut random: fastrand::Rng) -> u64 {
    loop {
        let most = [1, 10, 200][random.usize(..3)];
        let through = confirmed + random.u64(1..=most);
        let send = |number| {
            let body = format!("{number}{}", " ".repeat(number as usize * 31 % 500));
            client.publish(&format!("load.{name}"), Outgoing::new(&body).sequence(name, number))
        };
        if (confirmed + 1..=through).try_for_each(send).and_then(|()| client.flush(PATIENCE)).is_err() {
            return confirmed;
        }
        confirmed = through;
    }
}

/// What a subscriber has had: by publisher, the message number that each event in turn came with.
#[derive(Default)]
struct Received(BTreeMap<String, Vec<u64>>);

impl Received {
    fn take(&mut self, client: &Client, timeout: Duration) -> Result<(), Error> {
        let message = client.receive(timeout)?;
        let (event, number) = (message.value().unwrap().as_integer().unwrap() as usize, message.number().unwrap());
        let numbers = self.0.entry(message.subject().strip_prefix("load.").unwrap().into()).or_default();
        assert!(event <= numbers.len() + 1, "{event} came after {}", numbers.len());
        numbers.resize(numbers.len().max(event), number);
        assert_eq!(numbers[event - 1], number, "{event} was queued twice");
        client.acknowledge(&message)
    }
}

/// `BELLWIRE_KILLS` sets how many there are.
#[test]
fn kills_under_load_lose_double_and_reorder_nothing() {
    let kills = std::env::var("BELLWIRE_KILLS").map_or(20, |count| count.parse().unwrap());
    let (directory, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(5));
    let (mut confirmed, mut subscribers) =
        ([0; PUBLISHERS.len()], ["often", "seldom"].map(|name| (name, Received::default())));
    let setup = Server::start(directory.path());
    subscribers.iter().for_each(|(name, _)| leave_durable(&setup.client(), name, "load.*"));
    drop(setup);
    for _ in 0..kills {
        let server = Server::start(directory.path());
        std::thread::scope(|scope| {
            for (name, confirmed) in PUBLISHERS.iter().zip(&mut confirmed) {
                let (client, random) = (server.client(), random.fork());
                scope.spawn(move || *confirmed = publish_until_killed(client, name, *confirmed, random));
            }
            for (name, received) in subscribers.iter_mut().filter(|(name, _)| *name == "often" || random.u8(..3) == 0) {
                let client = server.client();
                client.attach_durable(name).unwrap();
                scope.spawn(move || while received.take(&client, PATIENCE).is_ok() {});
            }
            std::thread::sleep(Duration::from_micros(random.u64(..130_000)));
            server.process.signal(Signal::KILL);
        });
    }
    let server = Server::start(directory.path());
    for (name, received) in &mut subscribers {
        let (client, backlog) = (server.client(), queued(&server.client(), name));
        client.attach_durable(name).unwrap();
        (0..backlog).for_each(|_| received.take(&client, PATIENCE).unwrap());
        let counts = PUBLISHERS.map(|publisher| received.0[publisher].len() as u64);
        assert!(
            counts.iter().zip(confirmed).all(|(&count, confirmed)| count >= confirmed),
            "{counts:?}, {confirmed:?}"
        );
    }
    println!("{kills} kills, {} acknowledged events", confirmed.iter().sum::<u64>());
}

/// Sends `bytes`, and returns all that is answered up to a `PONG` or the close.
fn exchange(server: &Server, bytes: &str) -> String {
    let (mut socket, mut answer) = (TcpStream::connect(&server.nats).unwrap(), Vec::new());
    write!(socket, "CONNECT {{\"verbose\":false,\"headers\":true}}\r\n{bytes}PING\r\n").unwrap();
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    socket.read_to_end(&mut answer).unwrap();
    String::from_utf8(answer).unwrap().split_once("\r\n").unwrap().1.into()
}

#[test]
fn a_full_file_system_refuses_only_the_longest_backlogs_events_keeps_the_old_ones_and_recovers() {
    let directory = tempdir().unwrap();
    let (serve, mut command) = (Server::command(directory.path()), Command::new("unshare"));
    command.args(["--map-root-user", "--mount", "sh", "-c", "mount -t tmpfs -o size=4m none \"$0\" && exec \"$@\""]);
    let server =
        Server::of(Process::start(command.arg(directory.path()).arg(serve.get_program()).args(serve.get_args())));
    let (publisher, body) = (server.client(), |number: usize| format!("{number:10000}"));
    leave_durable(&publisher, "q", "a");
    let publish = |client: &Client, number| {
        let body = body(number);
        let event = Outgoing::new(&body).sequence("p", number as u64 + 1);
        client.publish("a", event).and_then(|()| client.flush(PATIENCE))
    };
    let stored = (0..).take_while(|&number| publish(&publisher, number).is_ok()).count();
    assert!((200..420).contains(&stored), "{stored}");
    let large = "x".repeat(1_000_000);
    assert_eq!(exchange(&server, &format!("PUB a {}\r\n{large}\r\n", large.len())), "PONG\r\n");
    let headers = "NATS/1.0\r\nBellwire-Publisher: other\r\nBellwire-Sequence: 1\r\n\r\n";
    let told =
        exchange(&server, &format!("HPUB a {} {}\r\n{headers}{large}\r\n", headers.len(), headers.len() + large.len()));
    assert!(
        told.starts_with("INFO {") && told.ends_with("\"bellwire_error\":\"Not Stored: the disk is full\"}\r\n"),
        "{told}"
    );
    let told = exchange(&server, &format!("SUB me 1\r\nPUB a me {}\r\n{large}\r\n", large.len()));
    assert!(told.contains("Bellwire-Error: not stored: the disk is full\r\n") && told.ends_with("PONG\r\n"), "{told}");
    assert_eq!(exchange(&server, "SUB b 1\r\nPUB b 2\r\nhi\r\n"), "MSG b 1 2\r\nhi\r\nPONG\r\n");
    server.process.stderr.find("% of the room");
    server.process.stderr.find("the disk is short");
    let healthy = server.client();
    healthy.open_durable(Durable::new("healthy").subscribe("c")).unwrap();
    healthy.publish("c", &body(7)).unwrap();
    assert_eq!(bodies(&healthy, 1), [body(7)]);
    let subscriber = server.client();
    subscriber.attach_durable("q").unwrap();
    assert_eq!(bodies(&subscriber, stored), (0..stored).map(body).collect::<Vec<_>>());
    eventually("there is room again", || publish(&server.client(), stored).is_ok());
    assert_eq!(bodies(&subscriber, 1), [body(stored)]);
}

#[test]
fn a_corba_supplier_and_an_embedder_are_told_at_the_disk_limit() {
    let (broker, _directory) = embedded(|config| config.store.disk_limit = 10);
    leave_durable(&client(&broker), "q", ">");
    let supplier = support::omniorb::omniorb(&broker.corba().unwrap().ior(), "");
    assert_eq!(support::omniorb::supply(supplier, "common_long"), [("common_long".into(), "PERSIST_STORE".into())]);
    assert_eq!(
        broker.publisher().publish("a", "x").unwrap_err().to_string(),
        "it was not stored: the disk limit is reached"
    );
}

#[test]
fn a_second_broker_and_a_damaged_store_do_not_start() {
    let directory = tempdir().unwrap();
    let refusal = || {
        let mut process = Process::start(&mut Server::command(directory.path()));
        assert_eq!(process.wait().code(), Some(1));
        process.stderr.next()
    };
    let server = Server::start(directory.path());
    let client = server.client();
    leave_durable(&client, "q", "a");
    client.publish("a", "precious").and_then(|()| client.flush(PATIENCE)).unwrap();
    assert!(refusal().ends_with("another broker is using it"));
    server.process.signal(Signal::TERM);
    assert!({ server.process }.wait().success());
    let log = directory.path().join("0000000001.events");
    let mut bytes = std::fs::read(&log).unwrap();
    let place = bytes.windows(8).position(|window| window == b"precious").unwrap();
    bytes[place] = b'P';
    std::fs::write(&log, bytes).unwrap();
    assert!(refusal().contains("0000000001.events is damaged"));
    let server = Server::of(Process::start(Server::command(directory.path()).arg("--accept-damage")));
    let client = server.client();
    client.attach_durable("q").unwrap();
    server.process.stderr.find("dropped 1 event(s), damaged");
}
