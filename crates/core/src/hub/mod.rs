//! The hub, which joins one broker's channels, subscribers and rules.

mod bodies;
mod dispatch;
mod health;
mod losses;
pub(crate) mod metrics;
mod permissions;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock, OnceLock};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

pub use bodies::Json;
use parking_lot::{Mutex, RwLock};

use crate::queue::drops::DropLog;
use crate::queue::watchdog::Watchdog;
use crate::routing::demand::Demand;
use crate::routing::republish::Routes;
use crate::routing::table::Router;
use crate::subject::Pattern;
use crate::value::Decoder;
use crate::{
    Budget, Channel, Inbox, Metrics, Permissions, QueueLimits, QueueRule, Route, StorageHandle, Subscriber,
    SubscriberOptions,
};

/// How a [`Hub`] is set up.
#[derive(Clone)]
pub struct HubOptions {
    /// The memory that all queues share, in bytes.
    pub memory_budget: usize,
    /// Who may publish and subscribe; `None` allows everything.
    pub permissions: Option<Arc<dyn Permissions>>,
    /// What is republished under other subjects.
    pub routes: Vec<Route>,
    /// Queue limits by subject. The first that matches applies.
    pub queue_rules: Vec<QueueRule>,
    /// How to read bodies that are not plain bytes.
    pub decoders: Vec<Decoder>,
    /// The time since any fixed moment, for unnamed subscribers with [expiry](SubscriberOptions::expiry).
    pub clock: fn() -> Duration,
}

impl Default for HubOptions {
    fn default() -> Self {
        Self {
            memory_budget: 256 << 20,
            permissions: None,
            routes: Vec::new(),
            queue_rules: Vec::new(),
            decoders: Vec::new(),
            clock: monotonic_time,
        }
    }
}

fn monotonic_time() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

/// One broker's subject space and memory. Clones are the same hub.
///
/// Its owner calls [`sweep`](Self::sweep), at most every [`SWEEP_INTERVAL`](Self::SWEEP_INTERVAL),
/// whenever [`poll_sweep_due`](Self::poll_sweep_due) is ready, and [`finish`](Self::finish) at the end.
#[derive(Clone)]
pub struct Hub(Arc<Shared>);

struct Shared {
    router: RwLock<Router>,
    budget: Budget,
    permissions: Option<Arc<dyn Permissions>>,
    routes: RwLock<Option<Arc<Routes>>>,
    /// So that a broker with none takes no lock for them.
    has_routes: AtomicBool,
    metrics: Metrics,
    queue_rules: Vec<QueueRule>,
    decoders: Vec<Decoder>,
    first_hook: OnceLock<Box<dispatch::Hook>>,
    clock: fn() -> Duration,
    watchdog: Watchdog,
    drops: Mutex<DropLog>,
    last_logged: Mutex<Option<Instant>>,
    health: health::Health,
}

impl Hub {
    /// The pause between sweeps, and so the precision of stall timeouts.
    pub const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

    /// A hub with no channels or subscribers.
    pub fn new(options: HubOptions) -> Self {
        let hub = Self(Arc::new(Shared {
            router: RwLock::default(),
            budget: Budget::new(options.memory_budget),
            permissions: options.permissions,
            routes: RwLock::default(),
            has_routes: false.into(),
            metrics: Metrics::default(),
            queue_rules: options.queue_rules,
            decoders: options.decoders,
            first_hook: OnceLock::new(),
            clock: options.clock,
            watchdog: Watchdog::default(),
            drops: Mutex::default(),
            last_logged: Mutex::default(),
            health: health::Health::default(),
        }));
        hub.set_routes(options.routes);
        hub
    }

    /// Starts to follow which patterns are wanted: `always`, the routes' sources, and those of every subscriber but `link`.
    /// That one gets no dead letters from now on, since they would fill its queue in an outage.
    pub fn track_demand(&self, link: &Subscriber, always: &[Pattern]) {
        let (mut router, mut demand) = (self.0.router.write(), Demand::default());
        let subscribed = router
            .members
            .iter()
            .filter(|(_, member)| member.subscriber != *link)
            .flat_map(|(_, member)| member.patterns());
        let routes = self.routes();
        for pattern in subscribed.chain(routes.iter().flat_map(|routes| routes.sources())).chain(always) {
            demand.add(pattern);
        }
        (router.table.demand, router.table.link) = (Some(demand.into()), Some(link.slot() as u32));
    }

    /// Ready with the patterns that have begun or ceased to be wanted, and which. Only the last task to ask is woken.
    pub fn poll_demand(&self, context: &Context<'_>) -> Poll<Vec<(Pattern, bool)>> {
        self.0.router.read().table.demand.as_ref().map_or(Poll::Pending, |demand| demand.lock().poll_changes(context))
    }

    /// Its totals and its channels.
    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    /// Makes a channel to publish through. `name` appears in logs and dead letters.
    pub fn channel(&self, name: impl Into<Arc<str>>, limits: QueueLimits) -> Channel {
        Channel::new(self.clone(), name.into(), limits, false)
    }

    /// The same for events from another broker, whose [`ROUTED_HEADER`](crate::ROUTED_HEADER) is heeded.
    pub fn link_channel(&self, name: impl Into<Arc<str>>, limits: QueueLimits) -> Channel {
        Channel::new(self.clone(), name.into(), limits, true)
    }

    /// Makes a subscriber, with no subscriptions yet.
    pub fn subscriber(&self, options: SubscriberOptions) -> Inbox {
        Inbox::new(self.0.router.write().join(|slot| Subscriber::new(self.clone(), slot, options, None)), None)
    }

    /// Makes a named subscriber, which is inactive until it is [attached](Subscriber::attach).
    /// The memory budget and queue rules do not limit a stored one.
    pub fn named_subscriber(&self, options: SubscriberOptions, handle: StorageHandle) -> Subscriber {
        self.0.router.write().join(|slot| Subscriber::new(self.clone(), slot, options, Some(handle)))
    }

    /// Every subscriber that can still be routed to.
    pub fn subscribers(&self) -> Vec<Subscriber> {
        self.0.router.read().subscribers()
    }

    /// The memory that all queues share.
    pub fn budget(&self) -> &Budget {
        &self.0.budget
    }

    /// Ready when there is something to sweep, which on a healthy broker is never.
    pub fn poll_sweep_due(&self, context: &mut Context<'_>) -> Poll<()> {
        self.0.watchdog.alert.poll(context)
    }

    /// Stops stalled subscribers from holding up publishers, and logs recent drops.
    pub fn sweep(&self, now: Instant) {
        self.0.watchdog.sweep(now);
        self.log_drops_if_due(now);
    }

    /// Ends every subscription, leaving queued events to be taken, and logs the last drops.
    pub fn finish(&self) {
        let subscribers = self.subscribers();
        // First let held channels empty, so that each of their events is queued or counted.
        for subscriber in &subscribers {
            subscriber.set_active(false);
        }
        subscribers.iter().for_each(Subscriber::finish);
        self.0.watchdog.forget_all();
        self.log_drops();
    }

    pub(crate) fn clock(&self) -> fn() -> Duration {
        self.0.clock
    }

    pub(crate) fn router(&self) -> &RwLock<Router> {
        &self.0.router
    }

    pub(crate) fn watchdog(&self) -> &Watchdog {
        &self.0.watchdog
    }
}
