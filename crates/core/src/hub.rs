use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use crate::block::{Block, Run};
use crate::drops::{self, DEAD_LETTER_TOKENS, DropLog};
use crate::observer::{Observation, Observer};
use crate::router::Router;
use crate::routes::Routes;
use crate::routing::{self, Audience, Routed, Source};
use crate::value::{self, Decoder, Value, ValueError};
use crate::watchdog::Watchdog;
use crate::{
    Action, Batch, Budget, Channel, DropCounts, DropReason, Event, Identity, Inbox, Keeping, Permissions, QueueLimits,
    QueueRule, Route, Storing, Subscriber, SubscriberOptions,
};

/// Drops are logged at most this often.
const LOG_INTERVAL: Duration = Duration::from_secs(1);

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
}

impl Default for HubOptions {
    fn default() -> Self {
        Self {
            memory_budget: 256 << 20,
            permissions: None,
            routes: Vec::new(),
            queue_rules: Vec::new(),
            decoders: Vec::new(),
        }
    }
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
    routes: Routes,
    queue_rules: Vec<QueueRule>,
    decoders: Vec<Decoder>,
    observation: OnceLock<Observation>,
    watchdog: Watchdog,
    drops: Mutex<DropLog>,
    last_logged: Mutex<Option<Instant>>,
    stopping: AtomicBool,
}

impl Hub {
    /// The pause between sweeps, and so the precision of stall timeouts.
    pub const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

    /// A hub with no channels or subscribers.
    pub fn new(options: HubOptions) -> Self {
        Self(Arc::new(Shared {
            router: RwLock::default(),
            budget: Budget::new(options.memory_budget),
            permissions: options.permissions,
            routes: Routes::new(options.routes),
            queue_rules: options.queue_rules,
            decoders: options.decoders,
            observation: OnceLock::new(),
            watchdog: Watchdog::default(),
            drops: Mutex::default(),
            last_logged: Mutex::default(),
            stopping: AtomicBool::new(false),
        }))
    }

    /// Makes a channel to publish through. `name` appears in logs and dead letters.
    pub fn channel(&self, name: impl Into<Arc<str>>, limits: QueueLimits) -> Channel {
        Channel::new(self.clone(), name.into(), limits)
    }

    /// Makes a subscriber, with no subscriptions yet.
    pub fn subscriber(&self, options: SubscriberOptions) -> Inbox {
        Inbox::new(self.0.router.write().join(|slot| Subscriber::new(self.clone(), slot, options, None)), None)
    }

    /// Makes a named subscriber, which is inactive until it is [attached](Subscriber::attach).
    /// A stored one never blocks, and the memory budget and queue rules do not limit it.
    pub fn named_subscriber(&self, options: SubscriberOptions, keeping: Keeping) -> Subscriber {
        self.0.router.write().join(|slot| Subscriber::new(self.clone(), slot, options, Some(keeping)))
    }

    /// Shows `observer` the events whose subjects start with `prefix`, which is a token and a dot.
    /// A hub has one observer, the first that it is given.
    pub fn observe(&self, prefix: &'static str, observer: Weak<dyn Observer>) {
        let prefix = prefix.as_bytes();
        self.0.observation.get_or_init(|| Observation {
            prefix,
            observer,
            has_copies: self.0.routes.may_lead_to(prefix),
        });
    }

    pub(crate) fn show_observer(&self, batch: &Batch) {
        if let Some(observation) = self.0.observation.get() {
            observation.show(batch, &self.0.routes, &self.0.decoders);
        }
    }

    /// Every subscriber that can still be routed to.
    pub fn subscribers(&self) -> Vec<Subscriber> {
        self.0.router.read().subscribers()
    }

    /// Decodes an event's body, whatever its format.
    pub fn value_of(&self, event: &Event<'_>) -> Result<Value, ValueError> {
        value::decode(&self.0.decoders, event)
    }

    /// The same, for a receiver that knows the type to expect: JSON numbers are kept as written,
    /// for that type to judge.
    pub fn value_to_fit(&self, event: &Event<'_>) -> Result<Value, ValueError> {
        match event.format.is_plain() {
            true => Value::of_plain(event.body, event.header(value::TYPE_HEADER).or(Some(b"*"))),
            false => self.value_of(event),
        }
    }

    /// All the events ever dropped, by any channel or subscriber.
    pub fn dropped(&self) -> DropCounts {
        self.0.drops.lock().totals
    }

    /// The memory that all queues share.
    pub fn budget(&self) -> &Budget {
        &self.0.budget
    }

    /// Ready when there is something to sweep, which on a healthy broker is never.
    pub fn poll_sweep_due(&self, context: &mut Context<'_>) -> Poll<()> {
        self.0.watchdog.poll_alert(context)
    }

    /// Closes stalled subscribers, and logs recent drops.
    pub fn sweep(&self, now: Instant) {
        self.0.watchdog.sweep(now);
        if self.0.drops.lock().is_flushed() {
            return;
        }
        let mut last_logged = self.0.last_logged.lock();
        if last_logged.is_some_and(|last| now - last < LOG_INTERVAL) {
            self.0.watchdog.alert();
        } else {
            *last_logged = Some(now);
            self.log_drops();
        }
    }

    /// Refuses all further batches. What has been accepted, or is waiting, is still delivered.
    pub fn stop_intake(&self) {
        self.0.stopping.store(true, Relaxed);
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.0.stopping.load(Relaxed)
    }

    /// Ends every subscription, leaving queued events to be taken, and logs the last drops.
    pub fn finish(&self) {
        let subscribers = self.subscribers();
        // First let held channels empty, so that each of their events is queued or counted.
        subscribers.iter().for_each(|subscriber| subscriber.set_active(false));
        subscribers.iter().for_each(Subscriber::finish);
        self.0.watchdog.forget_all();
        self.log_drops();
    }

    fn log_drops(&self) {
        let lines = self.0.drops.lock().take_lines();
        lines.iter().for_each(|line| log::warn!("{line}"));
    }

    pub(crate) fn router(&self) -> &RwLock<Router> {
        &self.0.router
    }

    pub(crate) fn watchdog(&self) -> &Watchdog {
        &self.0.watchdog
    }

    /// Whether `who` may perform `action` on all of `subjects`. Publishing and subscribing check this themselves.
    #[inline]
    pub fn allows<'a>(&self, who: &Identity, action: Action, subjects: impl IntoIterator<Item = &'a [u8]>) -> bool {
        let permissions = self.0.permissions.as_ref();
        permissions.is_none_or(|rules| subjects.into_iter().all(|subject| rules.allows(who, action, subject)))
    }

    /// Which queue rule applies to `subject`, from 1; 0 for none.
    #[inline]
    pub(crate) fn queue_rule_for(&self, subject: &[u8]) -> u16 {
        let mut rules = self.0.queue_rules.iter().zip(1..=u16::MAX);
        rules.find_map(|(rule, number)| rule.pattern.matches(subject).then_some(number)).unwrap_or(0)
    }

    pub(crate) fn queue_rule(&self, number: u16) -> Option<&QueueLimits> {
        Some(&self.0.queue_rules[usize::from(number.checked_sub(1)?)].limits)
    }

    /// `block` with the copies that routes make of its events, if they make any.
    pub(crate) fn apply_routes(&self, block: &Block) -> Option<Arc<Block>> {
        let (expanded, failed) = self.0.routes.expand(block, &self.0.decoders)?;
        if !failed.is_empty() {
            let why = "a copy's subject is too long, or there are too many copies";
            self.report_drops(
                &"routes".into(),
                DropReason::Refused,
                why,
                &[Run::whole(Block::new(failed, &self.0.budget))],
            );
        }
        Some(Block::new(expanded, &self.0.budget))
    }

    /// Routes `batch` to stored queues alone, ahead of its turn with the others.
    pub(crate) fn route_to_stored(&self, batch: &Batch, channel: &Channel) -> Option<Storing> {
        if self.0.router.read().stored_members == 0 {
            return None;
        }
        let expanded = self.0.routes.expand(batch, &self.0.decoders).map(|(expanded, _)| expanded);
        let block = Block::new(expanded.unwrap_or_else(|| batch.clone()), &self.0.budget);
        self.route(&block, Source::Channel(channel, Audience::Stored)).storing
    }

    pub(crate) fn route(&self, block: &Arc<Block>, source: Source<'_>) -> Routed {
        let routed = routing::route(self, &self.0.router.read(), block, source);
        self.follow_up(routed)
    }

    /// Does what could not be done while the router was locked.
    pub(crate) fn follow_up(&self, mut routed: Routed) -> Routed {
        for (subscriber, tag) in routed.spent.drain(..) {
            self.0.router.write().remove_if_spent(&subscriber, tag);
        }
        for (subscriber, runs) in routed.rejected.drain(..) {
            self.report_drops(&subscriber.options().name, DropReason::QueueFull, "", &runs);
        }
        routed.storing.iter().zip(routed.unstorable).for_each(|(storing, error)| storing.consignment.fail(error));
        routed
    }

    pub(crate) fn log_drop(&self, owner: &Arc<str>, reason: DropReason, detail: &str, events: usize) {
        self.0.drops.lock().record(owner, reason, detail, events);
        self.0.watchdog.alert();
    }

    /// The caller has counted `runs` as its own drops, and holds no router or subscriber lock.
    pub(crate) fn report_drops(&self, owner: &Arc<str>, reason: DropReason, detail: &str, runs: &[Run]) {
        let events = runs.iter().map(|run| run.span.events.len()).sum();
        if events == 0 {
            return;
        }
        self.log_drop(owner, reason, detail, events);
        self.offer_dead_letters(owner, reason, detail, runs);
    }

    pub(crate) fn wants_dead_letters(&self) -> bool {
        self.0.routes.reach_below(&DEAD_LETTER_TOKENS) || self.0.router.read().trie.reaches_below(&DEAD_LETTER_TOKENS)
    }

    pub(crate) fn offer_dead_letters(&self, owner: &str, reason: DropReason, detail: &str, runs: &[Run]) {
        if self.wants_dead_letters() {
            drops::dead_letters(owner, reason, detail, runs, |batch| {
                let block = Block::new(batch, &self.0.budget);
                self.route(&self.apply_routes(&block).unwrap_or(block), Source::Broker);
            });
        }
    }
}
