//! The official Python, Node, C and Rust clients. Each ends by outliving a restart of the broker.

use std::process::Command;

use futures_util::{FutureExt, StreamExt};

use super::support::{Process, built, in_own_network, installed, interop, output_of};
use super::*;

const URL: &str = "nats://127.0.0.1:4222";

fn on_the_usual_port() -> Broker {
    start_with(|config| config.nats.listen = Some(HostPort::loopback(4222)))
}

fn passes_every_step(client: impl FnOnce() -> Command) {
    in_own_network(|| {
        let broker = on_the_usual_port();
        let mut client = Process::start(client().arg(URL));
        assert_eq!(
            [(); 4].map(|()| client.stdout.next()),
            ["publish and subscribe", "headers", "queue group", "request"]
        );
        broker.stop();
        let _restarted = on_the_usual_port();
        assert_eq!(client.stdout.next(), "reconnect");
        assert!(client.wait().success());
    });
}

#[test]
fn python() {
    passes_every_step(|| {
        let mut python = Command::new(installed("python/bin/python"));
        python.arg(interop("nats/client.py"));
        python
    });
}

#[test]
fn python_connects_again_after_trouble_that_may_pass_and_hears_of_a_coming_stop() {
    let directory = tempfile::tempdir().unwrap();
    let broker = start_with(|config| {
        (config.nats.queue.bytes, config.nats.stall_timeout) = (1 << 20, Some(QUIET));
        config.store.set_directory(directory.path());
        config.store.disk_limit = 10;
    });
    let mut python = Command::new(installed("python/bin/python"));
    let mut python =
        Process::start(python.arg(interop("nats/troubles.py")).arg(format!("nats://{}", address(&broker))));
    assert_eq!(python.stdout.next(), "subscribed");
    let publisher = client(&broker);
    while broker.hub().dropped().get(DropReason::Stalled) == 0 {
        publisher.publish("flood", &vec![0; 100_000]).unwrap();
        publisher.flush(PATIENCE).unwrap();
    }
    python.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    assert_eq!(python.stdout.next(), "back after being slow");
    assert_eq!(python.stdout.next(), "back after a publish that was not stored, and not acknowledged");

    broker.hub().announce_stop();
    assert_eq!(python.stdout.next(), "warned of the stop");
    assert_eq!(TcpStream::connect(address(&broker)).unwrap().read(&mut [0]).unwrap(), 0);
    assert!(python.wait().success());
}

#[test]
fn node() {
    passes_every_step(|| {
        let mut node = Command::new("node");
        node.arg(interop("nats/client.cjs")).env("NODE_PATH", installed("node_modules"));
        node
    });
}

#[test]
fn c() {
    let source = [interop("nats/client.c")];
    passes_every_step(|| {
        Command::new(built("nats-c-client", &source, |directory| {
            let options = ["-Wall", "-Wextra", "-Werror", "-o", "nats-c-client", "-lnats", "-pthread"];
            output_of(Command::new("cc").args(&source).args(options).current_dir(directory));
        }))
    });
}

#[test]
fn rust() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    in_own_network(|| runtime.block_on(async { tokio::time::timeout(PATIENCE, async_nats_steps()).await.unwrap() }));
}

async fn async_nats_steps() {
    let broker = on_the_usual_port();
    let client = async_nats::connect(URL).await.unwrap();
    let mut events = client.subscribe("rs.events.*").await.unwrap();
    for number in 0..1000 {
        client.publish("rs.events.a", number.to_string().into()).await.unwrap();
    }
    for number in 0..1000 {
        assert_eq!(events.next().await.unwrap().payload, number.to_string());
    }

    let mut headers = async_nats::HeaderMap::new();
    headers.insert("Colour", "red");
    client.publish_with_headers("rs.events.b", headers.clone(), "body".into()).await.unwrap();
    assert_eq!(events.next().await.unwrap().headers, Some(headers));

    let join = || client.queue_subscribe("rs.work", "workers".into());
    let workers = [join().await.unwrap(), join().await.unwrap()];
    for subject in ["rs.work"; 200].into_iter().chain(["rs.events.c"]) {
        client.publish(subject, "".into()).await.unwrap();
    }
    events.next().await.unwrap();
    let waiting = |mut worker: async_nats::Subscriber| {
        std::iter::from_fn(|| tokio::task::unconstrained(worker.next()).now_or_never()?).count()
    };
    let [one, other] = workers.map(waiting);
    assert!(one + other == 200 && one > 0 && other > 0);

    let (mut requests, responder) = (client.subscribe("rs.echo").await.unwrap(), client.clone());
    tokio::spawn(async move {
        while let Some(request) = requests.next().await {
            responder.publish(request.reply.unwrap(), request.payload).await.unwrap();
        }
    });
    assert_eq!(client.request("rs.echo", "hi".into()).await.unwrap().payload, "hi");
    let unanswered = client.request("rs.nobody", "".into()).await.unwrap_err();
    assert_eq!(unanswered.kind(), async_nats::RequestErrorKind::NoResponders);

    tokio::task::spawn_blocking(|| broker.stop()).await.unwrap();
    let _restarted = on_the_usual_port();
    assert_eq!(client.request("rs.echo", "again".into()).await.unwrap().payload, "again");
}
