//! Named subscribers and the store, through their public API.

mod callbacks;
mod crashes;
mod damage;
mod dead_letters;
mod faulty_disk;
mod followers;
mod format_2;
mod migration;
mod queues;
mod sharing;
mod space;
mod streams;

use std::future::poll_fn;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bellwire_core::value::Value;
use bellwire_core::{
    Ack, Admission, Batch, Channel, DropReason, Event, Hub, HubOptions, Identity, Inbox, Load, Overflow, QueueLimits,
    Refusal, StorageError, Window,
};
use bellwire_store::{Disk, Interest, Named, OpenError, Profile, Store, StoreOptions};
use faulty_disk::FaultyDisk;
use pollster::block_on;

const EVERYTHING: Load = Load { events: usize::MAX, bytes: usize::MAX };

/// A hub with a store. Dropping it is a clean stop.
struct Rig {
    hub: Hub,
    store: Store,
    channel: Channel,
}

impl Rig {
    fn open(options: StoreOptions) -> Result<Self, OpenError> {
        let hub = Hub::new(HubOptions::default());
        let store = Store::open(&hub, options)?;
        Ok(Self { channel: hub.channel("test", QueueLimits::default()), hub, store })
    }

    fn on(disk: &FaultyDisk) -> Self {
        Self::limited(disk, StoreOptions::default().disk_limit)
    }

    /// Segments are a thirty-second of the limit.
    fn limited(disk: &FaultyDisk, disk_limit: u64) -> Self {
        let disk: Arc<dyn Disk> = Arc::new(disk.clone());
        Self::open(StoreOptions { disk: Some(disk), disk_limit, ..StoreOptions::default() }).unwrap()
    }

    fn profile(name: &str, stored: bool) -> Profile {
        let limits = QueueLimits { events: None, bytes: usize::MAX, overflow: Overflow::Reject };
        Profile {
            kind: "test".into(),
            name: name.into(),
            label: name.into(),
            identity: Identity::default(),
            limits,
            stored,
        }
    }

    fn create(&self, profile: Profile, patterns: &[&str]) -> Named {
        let named = self.store.create(profile, Value::Null).unwrap();
        for pattern in patterns {
            named.subscribe(Interest { pattern: (*pattern).into(), ..Interest::default() }).unwrap();
        }
        block_on(self.store.sync(&named)).unwrap();
        named
    }

    fn durable(&self, name: &str, patterns: &[&str]) -> Named {
        self.create(Self::profile(name, true), patterns)
    }

    fn find(&self, name: &str) -> Named {
        self.store.find("test", name).unwrap()
    }

    /// Starts to publish, and returns the wait for the outcome.
    fn send(&self, batch: Batch) -> impl Future<Output = Result<(), Refusal>> + use<> {
        let published =
            self.store.publish(&self.channel, &Identity::default(), batch, |header| panic!("{header}")).unwrap();
        async move {
            for original in published.originals {
                original.await?;
            }
            if let Admission::Waiting(ticket) = published.admission { ticket.await } else { Ok(()) }
        }
    }

    fn try_publish(&self, subject: &str, headers: &str, body: &str) -> Result<(), Refusal> {
        block_on(self.send(Batch::of(Event { headers: headers.as_bytes(), ..Event::new(subject, body) }).unwrap()))
    }

    fn publish(&self, subject: &str, bodies: impl IntoIterator<Item: AsRef<str>>) {
        let mut batch = Batch::default();
        bodies.into_iter().for_each(|body| batch.push(Event::new(subject, body.as_ref())).unwrap());
        block_on(self.send(batch)).unwrap();
    }

    fn dead_letters(&self) -> Inbox {
        let inbox = self.hub.subscriber(bellwire_core::SubscriberOptions::new("dead letters"));
        inbox.subscriber().subscribe(0, bellwire_core::subject::Pattern::new("$BW.dead.>").unwrap()).unwrap();
        inbox
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.store.close();
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.into()).unwrap()
}

/// Waits for events, and leaves them unacknowledged. Returns their numbers and bodies.
fn take(inbox: &mut Inbox, limit: Load) -> Vec<(u64, String)> {
    block_on(poll_fn(|context| inbox.poll_take(context, limit))).unwrap();
    let taken = inbox.parcel().iter().map(|delivery| (delivery.number(), text(delivery.event().body))).collect();
    inbox.sent(usize::MAX);
    taken
}

/// Takes and acknowledges all that is queued.
fn drain(named: &Named) -> Vec<String> {
    let (mut inbox, mut bodies) = (named.subscriber().attach(None), Vec::new());
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    eventually("the queue is empty", || {
        while inbox.poll_take(&mut context, EVERYTHING).is_ready() {
            bodies.extend(inbox.parcel().iter().map(|delivery| text(delivery.event().body)));
            inbox.delivered(usize::MAX);
        }
        named.subscriber().queued().events == 0
    });
    bodies
}

#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(30), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
}

#[track_caller]
fn assert_balanced(named: &Named) {
    let stats = named.subscriber().stats();
    assert_eq!(stats.matched, stats.delivered + stats.queued.events as u64 + stats.dropped.total(), "{stats:?}");
}

fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}
