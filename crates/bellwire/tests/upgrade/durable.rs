//! Durable subscribers, and publishers' sequence numbers.

use std::time::Duration;

use bellwire::Value;
use bellwire::client::{Client, Durable, Message, Outgoing, Subscription};

use crate::{PATIENCE, client, publish};

const BULK_EVENTS: usize = 900;
/// The queue `bulk` has acknowledged this many, and every seventh of the rest.
const BULK_ACKNOWLEDGED: usize = 600;
/// The queue `sparse` wants one in this many.
const SPARSE_STEP: usize = 100;
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

struct Queue {
    client: Client,
    name: &'static str,
}

impl Queue {
    fn attach(name: &'static str) -> Self {
        let client = client();
        client.attach_durable(name).unwrap();
        Self { client, name }
    }

    #[track_caller]
    fn receive(&self) -> Message {
        self.client.receive(PATIENCE).expect(self.name)
    }

    /// Receives and acknowledges messages with these bodies.
    #[track_caller]
    fn take(&self, bodies: &[impl AsRef<str>]) -> Vec<Message> {
        let mut messages = Vec::new();
        for body in bodies {
            let message = self.receive();
            assert_eq!(String::from_utf8_lossy(message.body()).trim_end(), body.as_ref(), "in {}", self.name);
            self.client.acknowledge(&message).unwrap();
            messages.push(message);
        }
        self.client.flush(PATIENCE).unwrap();
        messages
    }

    /// The same for all that it has.
    #[track_caller]
    fn drain(self, bodies: &[impl AsRef<str>]) -> Vec<Message> {
        let messages = self.take(bodies);
        assert_eq!(queued(self.name), 0, "in {}", self.name);
        messages
    }
}

fn info(name: &str) -> Value {
    client().manage_durable("info", name, &Value::fields([])).unwrap()
}

fn queued(name: &str) -> usize {
    info(name).field("queued").unwrap().as_integer().unwrap() as usize
}

fn is_left_in_bulk(number: usize) -> bool {
    number >= BULK_ACKNOWLEDGED && !number.is_multiple_of(7)
}

fn left_in_bulk() -> Vec<String> {
    (0..BULK_EVENTS).filter(|&number| is_left_in_bulk(number)).map(|number| number.to_string()).collect()
}

/// Fills several segments, and leaves a few events in each of the older ones.
pub fn write_bulk() {
    let publisher = client();
    publisher.define_durable(Durable::new("bulk").subscribe("bulk.*")).unwrap();
    publisher.define_durable(Durable::new("sparse").subscribe("bulk.rare")).unwrap();
    let bulk = Queue::attach("bulk");
    for number in 0..BULK_EVENTS {
        let subject = if number.is_multiple_of(SPARSE_STEP) { "bulk.rare" } else { "bulk.common" };
        publisher.publish(subject, &format!("{number:<1500}")).unwrap();
        publisher.flush(PATIENCE).unwrap();
        let message = bulk.receive();
        if !is_left_in_bulk(number) {
            bulk.client.acknowledge(&message).unwrap();
        }
    }
    bulk.client.flush(PATIENCE).unwrap();
}

pub fn write() {
    let client = client();
    let define = |durable| client.define_durable(durable).unwrap();

    define(Durable::new("ranked").subscribe("ranked").note("a note".into()));
    for (body, priority) in [("low", 0), ("usual", 5), ("handled", 9), ("urgent", 9), ("high", 7), ("usual too", 5)] {
        client.publish("ranked", Outgoing::new(body).priority(priority)).unwrap();
    }
    client.publish("ranked", Outgoing::new("stale").time_to_live(Duration::from_millis(1))).unwrap();
    client.publish("ranked", Outgoing::new("lasting").time_to_live(CENTURY).header("Colour", "red")).unwrap();
    client.flush(PATIENCE).unwrap();
    Queue::attach("ranked").take(&["handled"]);

    let large = Subscription::new("orders.*").filter("n > 10").id(1);
    let overlapping = Durable::new("overlapping").subscribe(large).subscribe(Subscription::new("orders.new").id(2));
    define(overlapping.subscribe(Subscription::new("ended").id(3)));
    define(Durable::new("filtered").subscribe(Subscription::new("orders.*").filter("n > 10")));
    publish("orders.new", &[r#"{"n":1}"#, r#"{"n":11}"#]);
    publish("orders.old", &[r#"{"n":2}"#, r#"{"n":12}"#]);
    publish("ended", &["before its end"]);
    let ended = Value::fields([("pattern", "ended".into()), ("id", 3.into())]);
    client.manage_durable("unsubscribe", "overlapping", &ended).unwrap();

    define(Durable::new("partial").subscribe("partial"));
    define(Durable::new("limited").subscribe("partial").max_events(2));
    define(Durable::new("deleted").subscribe("partial"));
    publish("partial", &["0", "1", "2", "3", "4", "5"]);
    client.delete_durable("deleted").unwrap();
    let partial = Queue::attach("partial");
    let messages = [(); 6].map(|()| partial.receive());
    for index in [0, 2, 3, 5] {
        partial.client.acknowledge(&messages[index]).unwrap();
    }
    partial.client.flush(PATIENCE).unwrap();

    define(Durable::new("numbered").subscribe("numbered"));
    define(Durable::new("typed").subscribe("typed"));
    client.publish("numbered", Outgoing::new("first").sequence("till", 41)).unwrap();
    client.publish("numbered", Outgoing::new("second").sequence("scale", 7)).unwrap();
    client.publish("typed", Outgoing::typed(&Value::I16(-7))).unwrap();
    client.flush(PATIENCE).unwrap();
}

pub fn check_backlog() {
    assert_eq!(["bulk", "partial", "limited"].map(queued), [left_in_bulk().len(), 2, 2]);
    Queue::attach("bulk").drain(&left_in_bulk());
    let sparse: Vec<_> = (0..BULK_EVENTS).step_by(SPARSE_STEP).map(|number| number.to_string()).collect();
    Queue::attach("sparse").drain(&sparse);

    // New events take their places among the old.
    let client = client();
    client.publish("ranked", Outgoing::new("new").priority(7)).unwrap();
    client.flush(PATIENCE).unwrap();
    let ranked = Queue::attach("ranked").drain(&["urgent", "high", "new", "usual", "usual too", "lasting", "low"]);
    assert_eq!((&*ranked[5].subject(), ranked[5].header("Colour").as_deref()), ("ranked", Some("red")));

    let overlapping =
        Queue::attach("overlapping").drain(&[r#"{"n":1}"#, r#"{"n":11}"#, r#"{"n":12}"#, "before its end"]);
    assert_eq!(overlapping.iter().map(sorted_ids).collect::<Vec<_>>(), [&[2][..], &[1, 2], &[1], &[3]]);
    Queue::attach("filtered").drain(&[r#"{"n":11}"#, r#"{"n":12}"#]);
    Queue::attach("partial").drain(&["1", "4"]);
    Queue::attach("limited").drain(&["0", "1"]);
    Queue::attach("numbered").drain(&["first", "second"]);
    assert_eq!(Queue::attach("typed").drain(&["-7"])[0].value(), Ok(Value::I16(-7)));
}

fn sorted_ids(message: &Message) -> Vec<u32> {
    let mut ids = message.subscription_ids().to_vec();
    ids.sort_unstable();
    ids
}

pub fn check_live(round: u32) {
    let client = client();
    let all = client.list_durables().unwrap();
    let names: Vec<_> = all.iter().map(|durable| durable.field("name").unwrap().as_text().unwrap()).collect();
    assert_eq!(
        names,
        ["bulk", "filtered", "limited", "numbered", "overlapping", "partial", "ranked", "sparse", "typed"]
    );
    assert_eq!(names.iter().map(|name| queued(name)).collect::<Vec<_>>(), [0; 9]);
    assert_eq!(info("ranked").field("note"), Some(&"a note".into()));

    publish("ended", &["after its end"]);
    publish("orders.new", &[r#"{"n":3}"#, r#"{"n":13}"#]);
    let overlapping = Queue::attach("overlapping").drain(&[r#"{"n":3}"#, r#"{"n":13}"#]);
    assert_eq!(overlapping.iter().map(sorted_ids).collect::<Vec<_>>(), [&[2][..], &[1, 2]]);
    Queue::attach("filtered").drain(&[r#"{"n":13}"#]);

    publish("partial", &["a", "b", "c"]);
    Queue::attach("partial").drain(&["a", "b", "c"]);
    Queue::attach("limited").drain(&["a", "b"]);

    let last = 40 + u64::from(round);
    assert_eq!(["till", "scale"].map(|name| client.last_sequence(name).unwrap()), [last, 7]);
    client.publish("numbered", Outgoing::new("duplicate").sequence("till", last)).unwrap();
    client.publish("numbered", Outgoing::new("next").sequence("till", last + 1)).unwrap();
    client.flush(PATIENCE).unwrap();
    Queue::attach("numbered").drain(&["next"]);
}

pub fn acknowledge_part_of_the_backlog() {
    Queue::attach("bulk").take(&left_in_bulk()[..100]);
    Queue::attach("ranked").take(&["urgent", "high", "usual"]);
    Queue::attach("overlapping").take(&[r#"{"n":1}"#, r#"{"n":11}"#]);
    let partial = Queue::attach("partial");
    partial.receive();
    partial.take(&["4"]);
    publish("partial", &["new"]);
}

pub fn check_rest_of_the_backlog() {
    Queue::attach("bulk").drain(&left_in_bulk()[100..]);
    Queue::attach("ranked").drain(&["usual too", "lasting", "low"]);
    Queue::attach("overlapping").drain(&[r#"{"n":12}"#, "before its end"]);
    Queue::attach("filtered").drain(&[r#"{"n":11}"#, r#"{"n":12}"#]);
    Queue::attach("partial").drain(&["1", "new"]);
}
