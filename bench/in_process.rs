//! Events a second through each interface that an embedder calls. Prints one JSON line.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bellwire::client::Options;
use bellwire::corba::load_idl_type;
use bellwire::core::filter::Filter;
use bellwire::core::subject::Pattern;
use bellwire::core::{Batch, Format, Route, Subscription};
use bellwire::lwes::Builder;
use bellwire::{Broker, Config, Event, Receiver, SubscriberOptions, Value};
use bellwire_giop::any::Encoder;
use bellwire_giop::{Charset, TextEncoding};

const BATCH_EVENTS: usize = 256;
const BODY: [u8; 16] = [7; 16];

/// Repeats `step`, which says how many events it moved, for a second.
fn rate(mut step: impl FnMut() -> usize) -> Value {
    let (start, mut events) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_secs(1) {
        events += (0..64).map(|_| step()).sum::<usize>();
    }
    (events as f64 / start.elapsed().as_secs_f64()).round().into()
}

/// One thread publishes batches, cycling over `subjects`, and reads every event of them.
fn in_batches(broker: &Broker, mut receiver: Receiver, subjects: usize, body: &[u8]) -> Value {
    let subjects: Vec<_> = (0..subjects).map(|number| format!("load.ev.{number:06}")).collect();
    let (publisher, mut subjects) = (broker.publisher(), subjects.iter().cycle());
    rate(|| {
        let mut batch = Batch::with_capacity(BATCH_EVENTS, BATCH_EVENTS * (body.len() + 16));
        subjects
            .by_ref()
            .take(BATCH_EVENTS)
            .for_each(|subject| batch.push(Event::new(subject, black_box(body))).unwrap());
        pollster::block_on(async {
            publisher.send(batch).await.unwrap();
            receiver.next_batch(|event| _ = black_box(event)).await.unwrap()
        })
    })
}

fn one_at_a_time(broker: &Broker) -> Value {
    let (publisher, mut receiver) = (broker.publisher(), broker.subscribe("load.>").unwrap());
    rate(|| {
        publisher.publish("load.ev.000000", BODY).unwrap();
        black_box(receiver.receive().unwrap());
        1
    })
}

fn through_callbacks(broker: &Broker) -> Value {
    let [publisher, subscriber] = [(); 2].map(|()| broker.client(Options::default()).unwrap());
    subscriber.on_event(|_, message| !black_box(message.body()).is_empty());
    subscriber.subscribe("load.>").unwrap();
    rate(|| {
        (0..4096).for_each(|_| publisher.publish("load.ev.000000", &BODY).unwrap());
        (0..4096).for_each(|_| subscriber.dispatcher().dispatch(Duration::MAX).unwrap());
        4096
    })
}

/// Bodies of another protocol, from the broker's core to a client that gets them as JSON.
fn as_json(broker: &Broker, format: Format, body: &[u8]) -> Value {
    let (publisher, subscriber) = (broker.publisher(), broker.client(Options::default()).unwrap());
    subscriber.subscribe("load.>").unwrap();
    let mut batch = Batch::default();
    (0..1024).for_each(|_| batch.push(Event { format, ..Event::new("load.ev", body) }).unwrap());
    rate(|| {
        pollster::block_on(publisher.send(batch.clone())).unwrap();
        (0..batch.len()).filter(|_| subscriber.receive(Duration::MAX).unwrap().body().starts_with(b"{")).count()
    })
}

fn through_a_route() -> Value {
    let mut config = Config::default();
    let [from, to] = ["load.>", "copy.>"].map(|pattern| Pattern::new(pattern).unwrap());
    config.hub.routes.push(Route::new(from, to, None).unwrap());
    let broker = Broker::start(config).unwrap();
    in_batches(&broker, broker.subscribe("copy.>").unwrap(), 1, &BODY)
}

fn main() {
    let broker = Broker::start(Config::default()).unwrap();
    let all = || broker.subscribe("load.>").unwrap();
    let filter = Filter::new(r#"qty * price > 1000 and region = "EU""#).unwrap();
    let filtered = Subscription { filter: Some(Arc::new(filter)), ..Pattern::new("load.>").unwrap().into() };
    let order = br#"{"id":123456,"qty":30,"price":99.5,"region":"EU","note":"leave at the door"}"#;
    let text = TextEncoding { charset: Charset::Utf8, wide: None };
    let schema = load_idl_type("../../examples/reading.idl".as_ref(), "Lab::Reading").unwrap();
    let reading = Value::from_json(br#"{"sensor":7,"level":20.5,"scale":"celsius"}"#).unwrap();
    let any = Encoder::any(&reading, Some(&schema), text).unwrap();
    let datagram =
        Builder::new("").fill(b"Order", &Value::from_json(order).unwrap(), None).unwrap().as_bytes().to_vec();
    let rates = Value::fields([
        ("Batches of 256, one thread", in_batches(&broker, all(), 1, &BODY)),
        ("The same over 10,000 subjects", in_batches(&broker, all(), 10_000, &BODY)),
        ("The same with a filter on 76 B of JSON", {
            in_batches(&broker, broker.subscribe_with(filtered, SubscriberOptions::new("filtered")).unwrap(), 1, order)
        }),
        ("The same through a route", through_a_route()),
        ("One event a call, one thread", one_at_a_time(&broker)),
        ("Callback client to callback client", through_callbacks(&broker)),
        ("A CORBA struct to a client, as JSON", as_json(&broker, Encoder::layout(text).format(), &any)),
        ("An LWES event to a client, as JSON", as_json(&broker, bellwire_lwes::FORMAT, &datagram)),
    ]);
    println!("{rates}");
}
