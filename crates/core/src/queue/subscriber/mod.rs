//! One subscriber: its queue, its state and its counters.

mod flow;
mod subscriptions;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use crate::hub::metrics::Tally;
use crate::named::{Backing, Consumer, StorageHandle};
use crate::queue::Queue;
use crate::queue::lanes::{Kind, Lanes};
use crate::subject::Pattern;
use crate::{Channel, DropCounts, DropReason, Hub, Identity, Load, OnRevoked, QueueLimits};

/// How a subscriber is set up.
#[derive(Clone, Debug)]
pub struct SubscriberOptions {
    /// What logs and dead letters call it. It must hold no secret.
    pub name: Arc<str>,
    /// What the status and the metrics group it under. With none, they leave it out.
    pub protocol: Cow<'static, str>,
    /// Whose permissions apply to its subscriptions.
    pub identity: Identity,
    /// What becomes of a subscription that those no longer allow.
    pub on_revoked: OnRevoked,
    /// Its queue, which includes the events being delivered, until [`Subscriber::set_limits`] changes that.
    pub queue: QueueLimits,
    /// Whether events of a higher [priority](crate::PRIORITY_HEADER) come first. For a named subscriber they always do.
    pub priorities: bool,
    /// Whether events that outlive their [time to live](crate::TTL_HEADER) are dropped. For a named subscriber they
    /// always are.
    pub expiry: bool,
    /// How long it may hold up publishers without progress before it is closed; `None` for ever. A named subscriber
    /// is not closed, but rejects until it has room.
    pub stall_timeout: Option<Duration>,
    /// Whether its queue can be read after the broker has stopped, so that stopping need not wait.
    pub outlives_broker: bool,
}

impl SubscriberOptions {
    /// The defaults: a blocking queue of 64 MiB in the order published, and a stall timeout of a minute.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self::of("in-process", name)
    }

    /// The same for a subscriber of `protocol`.
    pub fn of(protocol: impl Into<Cow<'static, str>>, name: impl Into<Arc<str>>) -> Self {
        Self {
            name: name.into(),
            protocol: protocol.into(),
            identity: Identity::default(),
            on_revoked: OnRevoked::default(),
            queue: QueueLimits::default(),
            priorities: false,
            expiry: false,
            stall_timeout: Some(Duration::from_secs(60)),
            outlives_broker: false,
        }
    }
}

/// Where a subscriber is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It is taking events.
    Active,
    /// It is away or unreachable. It queues to its limit and then rejects, so it blocks nobody.
    Inactive,
    /// It gets no new events, and closes once its queue has been taken.
    Finishing,
    /// It has ended, and its queue was dropped for this reason.
    Closed(DropReason),
}

/// A subscriber's counters, in events. Always `matched = delivered + queued + dropped`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubscriberStats {
    /// Its name.
    pub name: Arc<str>,
    /// Its status.
    pub status: Status,
    /// Routed to it, once for each matching subscription.
    pub matched: u64,
    /// Known to have arrived.
    pub delivered: u64,
    /// Waiting, or being delivered.
    pub queued: Load,
    /// Given up.
    pub dropped: DropCounts,
    /// How many channels it is holding up.
    pub blocking: usize,
}

/// Manages a subscriber from any thread. Its events come out of its [`Inbox`](crate::Inbox).
#[derive(Clone)]
pub struct Subscriber(Arc<Shared>);

struct Shared {
    hub: Hub,
    slot: u32,
    options: SubscriberOptions,
    handle: Option<Box<StorageHandle>>,
    tally: Arc<Tally>,
    /// Outside the lock, since a connection looks at it in every turn.
    was_rechecked: AtomicBool,
    state: Mutex<State>,
}

pub(crate) struct State {
    pub(crate) status: Status,
    pub(crate) queue: Queue,
    /// A named subscriber has one.
    pub(crate) consumer: Option<Box<Consumer>>,
    /// Channels that put this queue over a limit, by queue rule, and wait for it to come back under.
    holding: Vec<(Channel, u16)>,
    /// How often it has turned inactive while it held channels, since it was last within its limit.
    lapses: u8,
    /// Whether a stored queue has been offered any event since the start.
    pub(crate) has_admitted: bool,
    address: Option<Arc<str>>,
    failure: Option<Arc<str>>,
    /// Subscriptions that have lost their right, until the owner takes the list.
    revoked: Box<[(u32, Pattern)]>,
    watched: bool,
    probe_wanted: bool,
    /// A named subscriber's consumer has one for each inbox instead.
    wake_on_events: Option<Waker>,
    pub(crate) wake_on_close: Option<Waker>,
    pub(crate) matched: u64,
    pub(crate) delivered: u64,
    /// Most subscribers never drop any.
    dropped: Option<Box<DropCounts>>,
    /// Counts settlements. A stalled subscriber is one for which this stands still.
    progress: u64,
}

impl PartialEq for Subscriber {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Subscriber {
    pub(crate) fn new(hub: Hub, slot: usize, options: SubscriberOptions, handle: Option<StorageHandle>) -> Self {
        let named = handle.clone().filter(|handle| handle.backing != Backing::Stream);
        let SubscriberOptions { priorities: has_priorities, expiry, .. } = options;
        let kind = match &named {
            Some(handle) => Some(Kind::Named(handle.clone())),
            None if has_priorities || expiry => {
                Some(Kind::Unnamed { has_priorities, clock: expiry.then_some(hub.clock()) })
            }
            None => None,
        };
        let state = Mutex::new(State {
            status: if named.is_some() { Status::Inactive } else { Status::Active },
            queue: Queue::new(options.queue, kind.map(Lanes::new), hub.budget()),
            consumer: named.map(|handle| Box::new(Consumer::new(handle))),
            holding: Vec::new(),
            lapses: 0,
            has_admitted: false,
            address: None,
            failure: None,
            revoked: Box::default(),
            watched: false,
            probe_wanted: false,
            wake_on_events: None,
            wake_on_close: None,
            matched: 0,
            delivered: 0,
            dropped: None,
            progress: 0,
        });
        let tally = hub.metrics().tally(&options.protocol);
        let handle = handle.map(Box::new);
        Self(Arc::new(Shared { hub, slot: slot as u32, options, handle, tally, was_rechecked: false.into(), state }))
    }

    /// The options it was made with.
    pub fn options(&self) -> &SubscriberOptions {
        &self.0.options
    }

    /// Its queue's limits now.
    pub fn limits(&self) -> QueueLimits {
        self.lock().queue.limits
    }

    /// Changes its queue's limits. What is queued beyond them stays, unless it is to drop its oldest.
    pub fn set_limits(&self, limits: QueueLimits) {
        let mut state = self.lock();
        state.queue.limits = limits;
        self.drop_excess(state);
        self.unlock_and_release(self.lock());
    }

    /// Switches between [`Status::Active`] and [`Status::Inactive`].
    pub fn set_active(&self, active: bool) {
        self.switch(self.lock(), active);
    }

    pub(crate) fn switch(&self, mut state: MutexGuard<'_, State>, active: bool) {
        if matches!(state.status, Status::Active | Status::Inactive) {
            state.lapses = state.lapses.saturating_add((!active && !state.holding.is_empty()).into());
            state.status = if active { Status::Active } else { Status::Inactive };
            self.unlock_and_release(state);
        }
    }

    /// Asks [`deliver`](crate::deliver) to ping the callback if there is nothing to send it.
    pub fn probe(&self) {
        let mut state = self.0.state.lock();
        state.probe_wanted = true;
        state.wake_reader();
    }

    /// Ends all subscriptions, and closes the subscriber once its queue has been taken.
    pub fn finish(&self) {
        self.end(Status::Finishing, None);
    }

    /// Ends the subscriber now, and drops its queue for `reason`.
    pub fn close(&self, reason: DropReason) {
        self.end(Status::Closed(reason), None);
    }

    /// Does nothing if `lease` is no longer the one in force.
    pub(crate) fn end(&self, status: Status, lease: Option<u64>) {
        let stored = self.handle().filter(|handle| handle.is_stored());
        let dead_letters = status != Status::Closed(DropReason::Denied)
            && stored.is_some_and(|handle| handle.storage.keeps_dead_letters() || self.0.hub.wants_dead_letters());
        let mut router = self.0.hub.router().write();
        let mut state = self.0.state.lock();
        match state.status {
            _ if self.end_of(&state, lease).is_some() => return,
            Status::Finishing | Status::Closed(_) => {}
            Status::Active | Status::Inactive => router.leave(self),
        }
        drop(router);
        state.status = status;
        state.wake_all();
        let Status::Closed(reason) = status else {
            return self.unlock_and_release(state);
        };
        if let Some((consumer, lanes)) = state.named() {
            consumer.close(lanes);
        }
        let runs = state.queue.clear();
        if let Some((_, lanes)) = state.named() {
            if !dead_letters {
                lanes.forget_unfetched();
            }
            lanes.drain_next();
        }
        if stored.is_some() && state.queue.load.events > 0 {
            let events = std::mem::take(&mut state.queue.load).events;
            state.count_dropped(reason, events);
            self.0.hub.log_drop(&self.0.options.name, reason, "", events);
        }
        self.drop_runs(state, reason, "", &runs);
    }

    /// No other subscriber has this while this one exists.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Says where it is being called, for the status. It must hold no secret.
    pub fn set_address(&self, address: Option<Arc<str>>) {
        self.lock().address = address;
    }

    /// Where it is being called.
    pub fn address(&self) -> Option<Arc<str>> {
        self.lock().address.clone()
    }

    /// Says why calls to it are failing, or with `None` that they work again. It must hold no secret.
    pub fn set_failure(&self, cause: Option<Arc<str>>) {
        self.lock().failure = cause;
    }

    /// Why calls to it are failing, if they are.
    pub fn failure(&self) -> Option<Arc<str>> {
        self.lock().failure.clone()
    }

    /// The channels that it is holding up.
    pub fn held_channels(&self) -> Vec<Channel> {
        self.lock().holding.iter().map(|(channel, _)| channel.clone()).collect()
    }

    /// What is waiting or being delivered.
    pub fn queued(&self) -> Load {
        self.0.state.lock().queue.load
    }

    /// The counters now.
    pub fn stats(&self) -> SubscriberStats {
        let state = self.0.state.lock();
        SubscriberStats {
            name: self.0.options.name.clone(),
            status: state.status,
            matched: state.matched,
            delivered: state.delivered,
            queued: state.queue.load,
            dropped: state.dropped.as_deref().copied().unwrap_or_default(),
            blocking: state.holding.len(),
        }
    }

    /// Ready, with the reason, once the subscriber is closed. Only the last task to ask is woken.
    pub fn poll_closed(&self, context: &mut Context<'_>) -> Poll<DropReason> {
        self.poll_end_of(None, context)
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }

    pub(crate) fn hub(&self) -> &Hub {
        &self.0.hub
    }

    pub(crate) fn handle(&self) -> Option<&StorageHandle> {
        self.0.handle.as_deref()
    }

    /// The storage's id for its queue, if its events go to the storage.
    pub(crate) fn stored_queue(&self) -> Option<u64> {
        self.handle().filter(|handle| handle.backing != Backing::Memory).map(|handle| handle.queue)
    }

    pub(crate) fn slot(&self) -> usize {
        self.0.slot as usize
    }
}

pub(crate) fn remember(slot: &mut Option<Waker>, context: &Context<'_>) {
    match slot {
        Some(waker) => waker.clone_from(context.waker()),
        None => *slot = Some(context.waker().clone()),
    }
}
