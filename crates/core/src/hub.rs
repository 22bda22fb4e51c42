use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use crate::block::{Block, Run};
use crate::demand::Demand;
use crate::drops::{self, DEAD_LETTER_TOKENS, DropLog};
use crate::observer::{Observation, Observer};
use crate::router::Router;
use crate::routes::{Routes, Routing};
use crate::routing::{self, Audience, Routed, Source};
use crate::subject::Pattern;
use crate::value::{self, Decoder, Value, ValueError};
use crate::watchdog::Watchdog;
use crate::{
    Action, Batch, Budget, Census, Channel, DropCounts, DropReason, Event, Identity, Inbox, Keeping, Loss, Permissions,
    QueueLimits, QueueRule, Route, Storing, Subscriber, SubscriberOptions,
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
    routes: RwLock<Option<Arc<Routes>>>,
    /// So that a broker with none takes no lock for them.
    has_routes: AtomicBool,
    census: Census,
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
        let hub = Self(Arc::new(Shared {
            router: RwLock::default(),
            budget: Budget::new(options.memory_budget),
            permissions: options.permissions,
            routes: RwLock::default(),
            has_routes: false.into(),
            census: Census::default(),
            queue_rules: options.queue_rules,
            decoders: options.decoders,
            observation: OnceLock::new(),
            watchdog: Watchdog::default(),
            drops: Mutex::default(),
            last_logged: Mutex::default(),
            stopping: AtomicBool::new(false),
        }));
        hub.set_routes(options.routes);
        hub
    }

    /// Replaces the routes, from the next batch on.
    pub fn set_routes(&self, routes: Vec<Route>) {
        let new = (!routes.is_empty()).then(|| Arc::new(Routes::new(routes)));
        let mut router = self.0.router.write();
        let old = std::mem::replace(&mut *self.0.routes.write(), new.clone());
        self.0.has_routes.store(new.is_some(), Relaxed);
        if let Some(demand) = &mut router.table.demand {
            new.iter().flat_map(|routes| routes.sources()).for_each(|pattern| demand.get_mut().add(pattern));
            old.iter().flat_map(|routes| routes.sources()).for_each(|pattern| demand.get_mut().remove(pattern));
        }
    }

    /// Whether there are any routes.
    #[inline]
    pub fn has_routes(&self) -> bool {
        self.0.has_routes.load(Relaxed)
    }

    #[inline]
    fn routes(&self) -> Option<Arc<Routes>> {
        self.has_routes().then(|| self.0.routes.read().clone())?
    }

    fn routing(&self, channel: Option<&Channel>) -> Routing<'_> {
        Routing { decoders: &self.0.decoders, is_from_link: channel.is_some_and(Channel::is_link) }
    }

    /// The subjects that routes copy `event` to.
    pub fn subjects_of_copies(&self, event: &Event<'_>) -> Vec<Vec<u8>> {
        self.routes().iter().flat_map(|routes| routes.subjects_of_copies(event, self.routing(None))).collect()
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
        subscribed
            .chain(routes.iter().flat_map(|routes| routes.sources()))
            .chain(always)
            .for_each(|pattern| demand.add(pattern));
        (router.table.demand, router.table.link) = (Some(demand.into()), Some(link.slot() as u32));
    }

    /// Ready with the patterns that have begun or ceased to be wanted, and which. Only the last task to ask is woken.
    pub fn poll_demand(&self, context: &Context<'_>) -> Poll<Vec<(Pattern, bool)>> {
        self.0.router.read().table.demand.as_ref().map_or(Poll::Pending, |demand| demand.lock().poll_changes(context))
    }

    /// Ends the subscriptions that are no longer permitted, and logs each.
    pub fn recheck_permissions(&self) {
        let is_denied = |subscriber: &Subscriber, pattern: &Pattern| {
            !self.allows(&subscriber.options().identity, Action::Subscribe, [pattern.as_bytes()])
        };
        let ended = self.0.router.write().remove_if(is_denied);
        for (subscriber, pattern) in ended {
            log::warn!(
                "{}: may no longer subscribe to {}",
                subscriber.options().name,
                pattern.as_bytes().escape_ascii()
            );
        }
    }

    /// Its totals and its channels.
    pub fn census(&self) -> &Census {
        &self.0.census
    }

    /// The last few drops, oldest first.
    pub fn recent_losses(&self) -> Vec<(Instant, Loss)> {
        self.0.drops.lock().recent.clone()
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
    /// A stored one never blocks, and the memory budget and queue rules do not limit it.
    pub fn named_subscriber(&self, options: SubscriberOptions, keeping: Keeping) -> Subscriber {
        self.0.router.write().join(|slot| Subscriber::new(self.clone(), slot, options, Some(keeping)))
    }

    /// Shows `observer` the events whose subjects start with `prefix`, which is a token and a dot.
    /// A hub has one observer, the first that it is given.
    pub fn observe(&self, prefix: &'static str, observer: Weak<dyn Observer>) {
        self.0.observation.get_or_init(|| Observation { prefix: prefix.as_bytes(), observer });
    }

    pub(crate) fn show_observer(&self, batch: &Batch, channel: &Channel) {
        if let Some(observation) = self.0.observation.get() {
            observation.show(batch, self.routes().as_deref(), self.routing(Some(channel)));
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
            self.0.drops.lock().remember(now);
            self.log_drops();
        }
    }

    /// Refuses all further batches. What has been accepted, or is waiting, is still delivered.
    pub fn stop_intake(&self) {
        self.0.stopping.store(true, Relaxed);
    }

    /// Whether it has stopped taking batches.
    pub fn is_stopping(&self) -> bool {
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
        let (lines, unlisted) = self.0.drops.lock().take_lines();
        for line @ Loss { owner, reason, first_subject, events, .. } in &lines {
            log::warn!(dropped_by = &**owner, reason = reason.as_str(), events, subject = first_subject.as_str(); "{line}");
        }
        if unlisted > 0 {
            log::warn!(events = unlisted; "dropped {unlisted} more event(s) elsewhere");
        }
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
    pub(crate) fn apply_routes(&self, block: &Block, channel: Option<&Channel>) -> Option<Arc<Block>> {
        let (expanded, failed) = self.routes()?.expand(block, self.routing(channel))?;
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
        let expanded = self
            .routes()
            .and_then(|routes| routes.expand(batch, self.routing(Some(channel))))
            .map(|(expanded, _)| expanded);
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
        self.log_drop_on(owner, reason, b"", detail, events);
    }

    fn log_drop_on(&self, owner: &Arc<str>, reason: DropReason, subject: &[u8], detail: &str, events: usize) {
        self.0.drops.lock().record(owner, reason, subject, detail, events);
        self.0.watchdog.alert();
    }

    /// The caller has counted `runs` as its own drops, and holds no router or subscriber lock.
    pub(crate) fn report_drops(&self, owner: &Arc<str>, reason: DropReason, detail: &str, runs: &[Run]) {
        let Some(first) = runs.iter().find(|run| !run.span.events.is_empty()) else { return };
        let events = runs.iter().map(|run| run.span.events.len()).sum();
        self.log_drop_on(owner, reason, first.block.get(first.span.events.start).subject, detail, events);
        self.offer_dead_letters(owner, reason, detail, runs);
    }

    pub(crate) fn wants_dead_letters(&self) -> bool {
        self.routes().is_some_and(|routes| routes.reach_below(&DEAD_LETTER_TOKENS))
            || self.0.router.read().table.trie.reaches_below(&DEAD_LETTER_TOKENS)
    }

    pub(crate) fn offer_dead_letters(&self, owner: &str, reason: DropReason, detail: &str, runs: &[Run]) {
        if self.wants_dead_letters() {
            drops::dead_letters(owner, reason, detail, runs, |batch| {
                let block = Block::new(batch, &self.0.budget);
                self.route(&self.apply_routes(&block, None).unwrap_or(block), Source::Broker);
            });
        }
    }
}
