//! Webhooks: consumers whose callback is a POST.

mod driver;
mod settings;

use std::collections::HashMap;
use std::error::Error;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bellwire_core::{Addresses, CallbackDriver, DropReason, Location, Overflow, QueueLimits, RetryPolicy, Spread};
use bellwire_net::consumers::{Callback, Consumer, Consumers, DeliveryTask};
use bellwire_net::http::{Client, Target};
use bellwire_net::{Alarm, Runtime};
use bellwire_store::{Profile, Store};
use parking_lot::Mutex;

use driver::{Driver, Shared};
pub use settings::{Headers, Secret, Webhook};

/// The store's kind for webhooks.
const KIND: &str = "webhook";

/// The webhooks that are being called.
pub(crate) struct Webhooks {
    runtime: Runtime,
    consumers: Consumers,
    running: Mutex<HashMap<String, Running>>,
}

/// One queue, and the URLs that it is delivered to.
#[derive(Clone, PartialEq)]
struct Definition {
    settings: Webhook,
    /// True for the queue that a webhook's URLs shared before each had its own. It gets no new events.
    is_draining: bool,
}

struct Running {
    definition: Definition,
    shared: Arc<Shared>,
    task: DeliveryTask,
}

/// A queue's URLs, as one version of the settings has them.
struct Urls {
    runtime: Runtime,
    targets: Vec<Target>,
    spread: Spread,
    call_timeout: Duration,
    shared: Arc<Shared>,
}

/// Says what is wrong with any of `webhooks`.
pub(crate) fn check(webhooks: &[Webhook]) -> io::Result<()> {
    for webhook in webhooks {
        webhook.check().map_err(|cause| error_of(webhook, cause))?;
        let owner = webhook.name.rsplit_once('#').map(|(owner, _)| owner);
        if webhooks.iter().any(|other| other.spread == Spread::All && owner == Some(&other.name)) {
            return Err(error_of(webhook, "this name is that of one URL's queue in another webhook"));
        }
    }
    Ok(())
}

fn error_of(webhook: &Webhook, cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("webhook {}: {cause}", webhook.name))
}

impl Webhooks {
    pub(crate) fn new(runtime: &Runtime, store: &Store) -> Self {
        Self { runtime: runtime.clone(), consumers: Consumers::new(runtime, store, KIND), running: Mutex::default() }
    }

    /// Calls just these from now on. One that is unchanged and not paused is left alone. If the store
    /// refuses any, the others are still started, and the error is the first refusal.
    pub(crate) fn set(&self, webhooks: &[Webhook]) -> io::Result<()> {
        let mut running = self.running.lock();
        let wanted: Vec<_> = webhooks.iter().flat_map(|webhook| self.definitions_of(webhook)).collect();
        let is_wanted = |name: &str| wanted.iter().any(|definition| definition.settings.name == name);
        running.retain(|name, _| is_wanted(name));
        for consumer in self.consumers.all().iter().filter(|consumer| !is_wanted(&consumer.profile().name)) {
            retire(consumer);
        }
        let mut outcome = Ok(());
        for definition @ Definition { settings: webhook, .. } in &wanted {
            let is_current =
                |before: &Running| before.definition == *definition && !before.shared.has_paused.load(Relaxed);
            if !running.get(&webhook.name).is_some_and(is_current)
                && let Err(cause) = self.start(definition, &mut running)
            {
                outcome = outcome.and(Err(error_of(webhook, cause)));
            }
        }
        outcome
    }

    /// When all of a webhook's URLs are called, each has a queue of its own, so that one that is down or slow
    /// misses nothing and holds up no other.
    fn definitions_of(&self, webhook: &Webhook) -> Vec<Definition> {
        if webhook.spread == Spread::InTurn || webhook.urls.len() < 2 {
            return vec![Definition { settings: webhook.clone(), is_draining: false }];
        }
        let own = |(url, number): (&String, usize)| Definition {
            settings: Webhook {
                name: format!("{}#{number}", webhook.name),
                urls: vec![url.clone()],
                spread: Spread::InTurn,
                ..webhook.clone()
            },
            is_draining: false,
        };
        let has_backlog =
            self.consumers.find(&webhook.name).is_some_and(|consumer| consumer.subscriber().queued().events > 0);
        let backlog = has_backlog.then(|| Definition { settings: webhook.clone(), is_draining: true });
        webhook.urls.iter().zip(1..).map(own).chain(backlog).collect()
    }

    fn start(&self, definition: &Definition, running: &mut HashMap<String, Running>) -> Result<(), Box<dyn Error>> {
        let webhook = &definition.settings;
        let (targets, consumer) = (webhook.targets()?, self.open(definition)?);
        let shared = Arc::new(Shared {
            hub: self.runtime.hub().clone(),
            key: webhook.secret.key(),
            headers: webhook.headers.clone(),
            queue_id: consumer.memo().as_text().unwrap_or_default().into(),
            has_paused: false.into(),
        });
        let earlier = running.remove(&webhook.name).map(|before| before.task);
        if earlier.is_some() {
            log::info!("{}: delivery starts again, with the reloaded settings", consumer.profile().label);
        }
        let (runtime, spread, call_timeout) = (self.runtime.clone(), webhook.spread, webhook.call_timeout);
        // The receiver is most likely the same, and must not get two calls at once.
        let task =
            consumer.deliver_after(earlier, Urls { runtime, targets, spread, call_timeout, shared: shared.clone() });
        running.insert(webhook.name.clone(), Running { definition: definition.clone(), shared, task });
        Ok(())
    }

    /// The webhook's consumer, which has just its subscription.
    fn open(&self, Definition { settings: webhook, is_draining }: &Definition) -> Result<Consumer, Box<dyn Error>> {
        let profile =
            self.consumers.profile(webhook.name.clone(), format!("webhook {}", webhook.name), webhook.durable);
        let is_to_be_stored = profile.stored;
        // Numbers may start again in a new queue, so the ids of its calls have this too.
        let memo = || format!("{:016x}", fastrand::u64(..)).into();
        let consumer = self.consumers.find(&webhook.name).map_or_else(|| self.consumers.create(profile, memo()), Ok)?;
        let Profile { label, stored, .. } = consumer.profile();
        if *stored != is_to_be_stored {
            log::warn!("{label} keeps the `durable` that it was made with; rename it to change that");
        }
        let bytes =
            if *stored { webhook.backlog_bytes } else { webhook.backlog_bytes.min(QueueLimits::default().bytes) };
        consumer.set_limits(QueueLimits { events: None, bytes, overflow: Overflow::Reject });
        let tag = if *is_draining { None } else { Some(consumer.subscribe(webhook.interest())?) };
        for (other, _) in consumer.interests().into_iter().filter(|&(other, _)| Some(other) != tag) {
            consumer.unsubscribe(other);
        }
        Ok(consumer)
    }

    /// Lets calls in progress end, and makes no more.
    pub(crate) fn close(&self) {
        self.consumers.close();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.consumers.is_closed()
    }
}

/// Stops a webhook that is not in the settings, and keeps its queue unless that is empty.
fn retire(consumer: &Consumer) {
    for (tag, _) in consumer.interests() {
        consumer.unsubscribe(tag);
    }
    consumer.pause();
    consumer.subscriber().set_failure(None);
    match consumer.subscriber().queued().events {
        0 => consumer.remove(DropReason::Disconnected),
        events => log::warn!(
            "{} is no longer in the settings; its {events} event(s) wait for it to come back",
            consumer.profile().label
        ),
    }
}

impl Callback for Urls {
    fn policy(&self) -> RetryPolicy {
        // `Addresses` times each URL's call.
        let for_ever = Some(Duration::MAX);
        RetryPolicy {
            longest_pause: Duration::from_secs(10),
            call_timeout: for_ever,
            away_timeout: for_ever,
            ..RetryPolicy::default()
        }
    }

    fn driver(&self, consumer: &Consumer) -> Box<dyn CallbackDriver> {
        let driver = |target: &Target| {
            let client = Client::of(&self.runtime, target.clone(), Location::InProcess);
            Box::new(Driver::new(client, self.shared.clone())) as _
        };
        let (subscriber, drivers) = (consumer.subscriber().clone(), self.targets.iter().map(driver).collect());
        Box::new(Addresses::new(subscriber, drivers, self.spread, self.call_timeout, Box::<Alarm>::default()))
    }
}
