//! Webhooks: named subscribers whose callback is a POST.

mod driver;
mod settings;

use std::collections::HashMap;
use std::error::Error;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bellwire_core::{
    Addresses, DropReason, Identity, Inbox, Location, Overflow, QueueLimits, RetryPolicy, Spread, deliver,
};
use bellwire_net::http::{Client, Target};
use bellwire_net::{Alarm, Permit, Quota, Runtime};
use bellwire_store::{Named, Profile, Store};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use driver::{Driver, Shared};
pub use settings::{Headers, Secret, Webhook};

/// The store's kind for webhooks.
const KIND: &str = "webhook";

/// The webhooks that are being called.
pub(crate) struct Webhooks {
    runtime: Runtime,
    store: Store,
    running: Mutex<HashMap<String, Running>>,
    /// Counts the jobs that have not ended.
    jobs: Quota,
}

/// One queue, and the URLs that it is delivered to.
#[derive(Clone, PartialEq)]
struct Consumer {
    settings: Webhook,
    /// True for the queue that a webhook's URLs shared before each had its own. It gets no new events.
    is_draining: bool,
}

struct Running {
    consumer: Consumer,
    shared: Arc<Shared>,
    /// Its task runs one job after another, so that a call in progress at a reload ends before the next begins.
    task: UnboundedSender<Job>,
}

/// Delivery with one version of the settings, until another takes over the queue.
struct Job {
    inbox: Inbox,
    settings: Webhook,
    targets: Vec<Target>,
    shared: Arc<Shared>,
    _permit: Option<Permit>,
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
        Self { runtime: runtime.clone(), store: store.clone(), running: Mutex::default(), jobs: Quota::new(usize::MAX) }
    }

    /// Calls just these from now on. One that is unchanged and not paused is left alone. If the store
    /// refuses any, the others are still started, and the error is the first refusal.
    pub(crate) fn set(&self, webhooks: &[Webhook]) -> io::Result<()> {
        let mut running = self.running.lock();
        let webhooks: Vec<_> = webhooks.iter().flat_map(|webhook| self.consumers_of(webhook)).collect();
        let is_wanted = |name: &str| webhooks.iter().any(|consumer| consumer.settings.name == name);
        running.retain(|name, _| is_wanted(name));
        for named in self.store.all(KIND).iter().filter(|named| !is_wanted(&named.profile().name)) {
            retire(named);
        }
        let mut outcome = Ok(());
        for consumer @ Consumer { settings: webhook, .. } in &webhooks {
            let before = running.get(&webhook.name);
            if before.is_some_and(|before| before.consumer == *consumer && !before.shared.has_paused.load(Relaxed)) {
                continue;
            }
            match self.start(consumer, before) {
                Ok(started) => _ = running.insert(webhook.name.clone(), started),
                Err(cause) => outcome = outcome.and(Err(error_of(webhook, cause))),
            }
        }
        outcome
    }

    /// When all of a webhook's URLs are called, each has a queue of its own, so that one that is down or slow
    /// misses nothing and holds up no other.
    fn consumers_of(&self, webhook: &Webhook) -> Vec<Consumer> {
        if webhook.spread == Spread::InTurn || webhook.urls.len() < 2 {
            return vec![Consumer { settings: webhook.clone(), is_draining: false }];
        }
        let own = |(url, number): (&String, usize)| Consumer {
            settings: Webhook {
                name: format!("{}#{number}", webhook.name),
                urls: vec![url.clone()],
                spread: Spread::InTurn,
                ..webhook.clone()
            },
            is_draining: false,
        };
        let has_backlog =
            self.store.find(KIND, &webhook.name).is_some_and(|named| named.subscriber().queued().events > 0);
        let backlog = has_backlog.then(|| Consumer { settings: webhook.clone(), is_draining: true });
        webhook.urls.iter().zip(1..).map(own).chain(backlog).collect()
    }

    fn start(&self, consumer: &Consumer, before: Option<&Running>) -> Result<Running, Box<dyn Error>> {
        let webhook = &consumer.settings;
        let (targets, named) = (webhook.targets()?, self.open(consumer)?);
        let shared = Arc::new(Shared {
            hub: self.runtime.hub().clone(),
            key: webhook.secret.key(),
            headers: webhook.headers.clone(),
            queue_id: named.memo().as_text().unwrap_or_default().into(),
            has_paused: false.into(),
        });
        let task = match before {
            Some(before) => {
                log::info!("{}: delivery starts again, with the reloaded settings", named.profile().label);
                before.task.clone()
            }
            None => self.spawn(),
        };
        let inbox = named.subscriber().attach(None);
        let job = Job { inbox, settings: webhook.clone(), targets, shared: shared.clone(), _permit: self.jobs.take() };
        task.send(job).map_err(|_| "the broker has stopped")?;
        Ok(Running { consumer: consumer.clone(), shared, task })
    }

    fn spawn(&self) -> UnboundedSender<Job> {
        let ((sender, mut jobs), runtime) = (unbounded_channel::<Job>(), self.runtime.clone());
        self.runtime.spawn(async move || {
            while let Some(job) = jobs.recv().await {
                job.run(&runtime).await;
            }
        });
        sender
    }

    /// The webhook's subscriber, which has just its subscription.
    fn open(&self, Consumer { settings: webhook, is_draining }: &Consumer) -> Result<Named, Box<dyn Error>> {
        let (stored, backlog) = (webhook.durable && self.store.has_disk(), webhook.backlog_bytes);
        let bytes = if stored { backlog } else { backlog.min(QueueLimits::default().bytes) };
        let profile = Profile {
            kind: KIND.into(),
            name: webhook.name.clone(),
            label: format!("webhook {}", webhook.name),
            identity: Identity::default(),
            limits: QueueLimits { events: None, bytes, overflow: Overflow::Reject },
            stored,
        };
        // Numbers start again in a new queue, so the ids of its calls have this too.
        let memo = || format!("{:016x}", fastrand::u64(..)).into();
        let named = self.store.find(KIND, &webhook.name).map_or_else(|| self.store.create(profile, memo()), Ok)?;
        let Profile { label, stored: was_stored, limits, .. } = named.profile();
        if (*was_stored, limits.bytes) != (stored, bytes) {
            log::warn!("{label} keeps the `durable` and `backlog` that it was made with; rename it to change them");
        }
        let tag = if *is_draining { None } else { Some(named.subscribe(webhook.interest())?) };
        for (other, _) in named.interests().into_iter().filter(|&(other, _)| Some(other) != tag) {
            named.unsubscribe(other);
        }
        Ok(named)
    }

    /// Lets calls in progress end, and makes no more.
    pub(crate) fn close(&self) {
        for named in self.store.all(KIND).iter().filter(|named| named.profile().stored) {
            named.subscriber().finish();
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.jobs.used() == 0
    }
}

/// Stops a webhook that is not in the settings, and keeps its queue unless that is empty.
fn retire(named: &Named) {
    for (tag, _) in named.interests() {
        named.unsubscribe(tag);
    }
    // Taking the queue ends the job that has it.
    drop(named.subscriber().attach(None));
    named.subscriber().set_failure(None);
    match named.subscriber().queued().events {
        0 => named.subscriber().close(DropReason::Disconnected),
        events => log::warn!(
            "{} is no longer in the settings; its {events} event(s) wait for it to come back",
            named.profile().label
        ),
    }
}

impl Job {
    async fn run(self, runtime: &Runtime) {
        let Self { inbox, settings, targets, shared, _permit } = self;
        let driver =
            |target| Box::new(Driver::new(Client::of(runtime, target, Location::InProcess), shared.clone())) as _;
        let (subscriber, drivers) = (inbox.subscriber().clone(), targets.into_iter().map(driver).collect());
        let mut addresses =
            Addresses::new(subscriber, drivers, settings.spread, settings.call_timeout, Box::<Alarm>::default());
        let for_ever = Some(Duration::MAX);
        let policy = RetryPolicy {
            longest_pause: Duration::from_secs(10),
            call_timeout: for_ever,
            away_timeout: for_ever,
            ..RetryPolicy::default()
        };
        deliver(inbox, &mut addresses, policy, &mut Alarm::default()).await;
    }
}
