//! The Rust client, apart from callbacks.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use bellwire::client::{Error, Outgoing, Status, Subscription, Tcp};
use futures_util::StreamExt;

use super::support::in_own_network;
use super::*;

#[test]
fn values_headers_and_large_bodies_arrive_whole_over_tcp() {
    let broker = start();
    let client = Client::connect(&format!("nats://{}", address(&broker))).unwrap();
    let subscription = client.subscribe(Subscription::new("a.>").id(9)).unwrap();
    let value =
        Value::fields([("n", 7_u16.into()), ("raw", Value::Bytes(vec![0xFF; 700_000])), ("x", f32::INFINITY.into())]);
    client.publish("a.b", Outgoing::new(value.clone()).header("Colour", "red")).unwrap();
    let message = client.receive(PATIENCE).unwrap();
    assert_eq!((message.value(), message.subscription_ids()), (Ok(value), &[9][..]));
    assert_eq!(message.header("colour").unwrap(), "red");
    client.unsubscribe(subscription);
    client.publish("a.b", "").unwrap();
    assert!(matches!(client.receive(QUIET), Err(Error::Timeout)));
}

#[test]
fn mistakes_are_typed_errors_and_never_reach_the_wire() {
    let broker = start();
    let client = client(&broker);
    assert!(matches!(client.publish("a b", ""), Err(Error::Subject(_))));
    assert!(matches!(client.publish(&"a".repeat(4090), ""), Err(Error::Subject(_))));
    assert!(matches!(client.publish("a", Outgoing::new("").header("A", "b\r\nC: d")), Err(Error::Header(_))));
    assert!(matches!(client.publish("a", &vec![0; (1 << 20) + 1]), Err(Error::TooLarge(1_048_576))));
    assert!(matches!(client.subscribe(Subscription::new("a").group("g 1")), Err(Error::Subject(_))));
    assert!(
        matches!(client.subscribe(Subscription::new("a").filter("x >")), Err(Error::Filter(error)) if error.column == 4)
    );
    assert!(client.close().is_ok());
    assert!(matches!(client.publish("a", ""), Err(Error::Closed(_))));
    assert!(matches!(client.receive(PATIENCE), Err(Error::Closed(_))));
}

#[test]
fn a_request_gets_its_reply_or_says_why_not() {
    let broker = start();
    let (asker, responder) = (client(&broker), client(&broker));
    responder.subscribe("ask").unwrap();
    assert!(matches!(asker.request("nobody", "", PATIENCE), Err(Error::NoResponders)));
    assert!(matches!(asker.request("ask", "early", QUIET), Err(Error::Timeout)));
    responder.on_event(|client, request| client.reply(request, &request.body().to_ascii_uppercase()).is_ok());
    responder.dispatcher().set_threaded(true).unwrap();
    assert_eq!(asker.request("ask", "hi", PATIENCE).unwrap().body(), b"HI");
    assert!(matches!(asker.receive(Duration::ZERO), Err(Error::Timeout)), "the late reply is nobody's");
}

#[tokio::test]
async fn the_stream_yields_messages_and_ends_with_the_client() {
    let broker = start();
    let (subscriber, publisher) = (client(&broker), client(&broker));
    subscriber.subscribe("a").unwrap();
    let mut stream = subscriber.stream();
    std::thread::spawn(move || (0..100_u8).for_each(|number| publisher.publish("a", &[number]).unwrap()));
    let bodies: Vec<_> = stream.by_ref().take(100).map(|message| message.body()[0]).collect().await;
    assert!(bodies.into_iter().eq(0..100));
    subscriber.close().unwrap();
    assert!(stream.next_message().await.is_none());
}

#[test]
fn a_full_client_slows_the_publisher_loses_nothing_and_can_still_make_requests() {
    let broker = start_with(|config| (config.nats.queue.bytes, config.nats.stall_timeout) = (1 << 20, None));
    let mut options = Options::default();
    options.buffer_bytes = 100_000;
    let (subscriber, publisher) = (broker.client(options).unwrap(), client(&broker));
    subscriber.subscribe("a").unwrap();
    let publishing = std::thread::spawn(move || {
        (0..20_000).for_each(|number| publisher.publish("a", &format!("{number:>1000}")).unwrap())
    });
    std::thread::sleep(3 * QUIET);
    assert!(!publishing.is_finished());
    assert!(matches!(subscriber.request("nobody", "", PATIENCE), Err(Error::NoResponders)));
    assert!((0..20_000).all(|number| next_body(&subscriber).trim() == number.to_string()));
}

#[test]
fn it_reconnects_with_its_subscriptions_sends_what_it_buffered_and_owns_up_to_doubt() {
    in_own_network(|| {
        let serve = || start_with(|config| config.nats.listen = Some(HostPort::loopback(4222)));
        let (broker, (sender, statuses), mut options) = (serve(), mpsc::channel(), Options::default());
        options.on_status = Arc::new(move |status| _ = sender.send(status));
        options.reconnect_for = Duration::from_secs(3);
        let client = Client::connect_with(Tcp("127.0.0.1".into()), options).unwrap();
        client.subscribe(Subscription::new("a").filter("_body > 1")).unwrap();
        client.publish("elsewhere", "never flushed").unwrap();
        broker.stop();
        assert!(matches!(statuses.recv_timeout(PATIENCE), Ok(Status::Disconnected(_))));
        client.subscribe("b").unwrap();
        [("a", "1"), ("a", "2"), ("b", "3")].iter().for_each(|(subject, body)| client.publish(subject, body).unwrap());
        let broker = serve();
        assert_eq!(statuses.recv_timeout(PATIENCE), Ok(Status::Reconnected));
        assert_eq!([next_body(&client), next_body(&client)], ["2", "3"]);
        assert!(matches!(client.flush(PATIENCE), Err(Error::Unconfirmed)));
        assert!(client.flush(PATIENCE).is_ok());
        broker.stop();
        assert!(matches!(statuses.recv_timeout(PATIENCE), Ok(Status::Disconnected(_))));
        assert!(matches!((0..20).try_for_each(|_| client.publish("a", &vec![0; 1 << 20])), Err(Error::BufferFull)));
        assert!(matches!(client.receive(PATIENCE), Err(Error::Closed(why)) if why.contains("127.0.0.1:4222")));
    });
}

#[test]
fn a_server_that_is_not_nats_is_an_error_that_says_so() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || listener.accept().unwrap().0.write_all(b"SSH-2.0\r\n"));
    assert!(Client::connect(&address).is_err_and(|error| error.to_string().contains("not a NATS server")));
}
