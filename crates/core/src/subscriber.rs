use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use crate::block::{Block, Run};
use crate::census::Tally;
use crate::named::{Keeping, Ledger};
use crate::routing::Routed;
use crate::subject::Pattern;
use crate::{
    Action, Channel, Charge, DropCounts, DropReason, Hub, Identity, Load, Overflow, QueueLimits, SubscribeError,
    Subscription,
};
use crate::{Batch, Commit, routing};

/// An emptied queue keeps room for this many runs.
const RUNS_KEPT_MAX: usize = 32;

/// How a subscriber is set up.
#[derive(Clone, Debug)]
pub struct SubscriberOptions {
    /// What logs and dead letters call it. It must hold no secret.
    pub name: Arc<str>,
    /// What the status and the metrics group it under. With none, they leave it out.
    pub protocol: Cow<'static, str>,
    /// Whose permissions apply to its subscriptions.
    pub identity: Identity,
    /// Its queue, which includes the events being delivered.
    pub queue: QueueLimits,
    /// How long it may hold up publishers without progress before it is closed; `None` for ever.
    pub stall_timeout: Option<Duration>,
    /// Whether its queue can be read after the broker has stopped, so that stopping need not wait.
    pub outlives_broker: bool,
}

impl SubscriberOptions {
    /// The defaults: a blocking queue of 64 MiB, and a stall timeout of a minute.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self::of("in-process", name)
    }

    /// The same for a subscriber of `protocol`.
    pub fn of(protocol: impl Into<Cow<'static, str>>, name: impl Into<Arc<str>>) -> Self {
        Self {
            name: name.into(),
            protocol: protocol.into(),
            identity: Identity::default(),
            queue: QueueLimits::default(),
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
    slot: usize,
    options: SubscriberOptions,
    keeping: Option<Keeping>,
    tally: Arc<Tally>,
    state: Mutex<State>,
}

pub(crate) struct State {
    pub(crate) status: Status,
    runs: VecDeque<Run>,
    /// A named subscriber has this in place of `runs`.
    pub(crate) ledger: Option<Box<Ledger>>,
    /// The memory of `runs` itself, which dominates when many queues share small events.
    ring: Charge,
    /// `runs` and what the inbox has taken but not settled.
    pub(crate) queued: Load,
    /// Channels that put this queue over a limit, by queue rule, and wait for it to come back under.
    holding: Vec<(Channel, u16)>,
    /// Events rejected since the last that was queued.
    missed: u32,
    address: Option<Arc<str>>,
    watched: bool,
    probe_wanted: bool,
    pub(crate) wake_on_events: Option<Waker>,
    pub(crate) wake_on_close: Option<Waker>,
    pub(crate) matched: u64,
    delivered: u64,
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
    pub(crate) fn new(hub: Hub, slot: usize, options: SubscriberOptions, keeping: Option<Keeping>) -> Self {
        let state = Mutex::new(State {
            status: if keeping.is_some() { Status::Inactive } else { Status::Active },
            ledger: keeping.clone().map(|keeping| Box::new(Ledger::new(keeping))),
            runs: VecDeque::with_capacity(1),
            ring: hub.budget().charge(0),
            queued: Load::default(),
            holding: Vec::new(),
            missed: 0,
            address: None,
            watched: false,
            probe_wanted: false,
            wake_on_events: None,
            wake_on_close: None,
            matched: 0,
            delivered: 0,
            dropped: None,
            progress: 0,
        });
        Self(Arc::new(Shared { tally: hub.census().tally(&options.protocol), hub, slot, options, keeping, state }))
    }

    /// The options it was made with.
    pub fn options(&self) -> &SubscriberOptions {
        &self.0.options
    }

    /// Adds a subscription. Its events carry `tag`, which the caller chooses.
    pub fn subscribe(&self, tag: u32, subscription: impl Into<Subscription>) -> Result<(), SubscribeError> {
        let subscription = self.permitted(subscription.into())?;
        self.0.hub.router().write().subscribe(self, tag, subscription)
    }

    /// Adds one of the many patterns that share `tag`. They should not overlap, and the tag should
    /// not be one given to [`subscribe`](Self::subscribe).
    pub fn subscribe_also(&self, tag: u32, subscription: Subscription) -> Result<(), SubscribeError> {
        let subscription = self.permitted(subscription)?;
        self.0.hub.router().write().subscribe_also(self, tag, subscription)
    }

    /// Undoes one [`subscribe_also`](Self::subscribe_also).
    pub fn unsubscribe_from(&self, tag: u32, pattern: &Pattern) {
        self.0.hub.router().write().unsubscribe_from(self, tag, pattern);
    }

    fn permitted(&self, subscription: Subscription) -> Result<Subscription, SubscribeError> {
        let allowed = self.0.hub.allows(&self.0.options.identity, Action::Subscribe, [subscription.pattern.as_bytes()]);
        allowed.then_some(subscription).ok_or(SubscribeError::Denied)
    }

    /// Queues `batch` for this subscriber alone, as if it had matched `tag`. What has no room is
    /// dropped, counted. A stored queue has it once the commit ends.
    pub fn send(&self, tag: u32, batch: Batch) -> Option<Commit> {
        let hub = &self.0.hub;
        let block = Block::new(Some(batch).filter(|batch| !batch.is_empty())?, hub.budget());
        let Some(routed) = routing::route_directly(&hub.router().read(), &block, self, tag) else {
            hub.report_drops(&self.0.options.name, DropReason::Disconnected, "", &[Run::whole(block)]);
            return None;
        };
        hub.follow_up(routed).storing.map(|storing| storing.commit)
    }

    /// Ends the subscription with `tag`, if there is one. Its queued events stay queued.
    pub fn unsubscribe(&self, tag: u32) {
        self.unsubscribe_after(tag, 0);
    }

    /// Ends the subscription with `tag` once it has matched `count` events since it began.
    /// Returns whether it lives on for now.
    pub fn unsubscribe_after(&self, tag: u32, count: u64) -> bool {
        self.0.hub.router().write().unsubscribe_after(self, tag, count)
    }

    /// Whether it has a subscription with `tag`.
    pub fn is_subscribed(&self, tag: u32) -> bool {
        self.0.hub.router().read().is_subscribed(self, tag)
    }

    /// Keeps what is published through `channel` from it, or with `None` stops doing so.
    pub fn set_deaf_to(&self, channel: Option<&Channel>) {
        self.0.hub.router().write().set_deaf_to(self, channel.map(Channel::id));
    }

    /// Switches between [`Status::Active`] and [`Status::Inactive`].
    pub fn set_active(&self, active: bool) {
        self.switch(self.lock(), active);
    }

    pub(crate) fn switch(&self, mut state: MutexGuard<'_, State>, active: bool) {
        if matches!(state.status, Status::Active | Status::Inactive) {
            state.status = if active { Status::Active } else { Status::Inactive };
            self.unlock_and_release(state);
        }
    }

    /// Asks [`deliver`](crate::deliver) to ping the callback if there is nothing to send it.
    pub fn probe(&self) {
        let mut state = self.0.state.lock();
        state.probe_wanted = true;
        state.wake_on_events.take().into_iter().for_each(Waker::wake);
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
        let dead_letters = self.0.keeping.is_some() && self.0.hub.wants_dead_letters();
        let mut router = self.0.hub.router().write();
        let mut state = self.0.state.lock();
        match state.status {
            _ if state.end_of(lease).is_some() => return,
            Status::Finishing | Status::Closed(_) => {}
            Status::Active | Status::Inactive => router.leave(self),
        }
        drop(router);
        state.status = status;
        state.wake_all();
        let Status::Closed(reason) = status else {
            return self.unlock_and_release(state);
        };
        let mut runs = Vec::from(std::mem::take(&mut state.runs));
        state.ring.set(0);
        if let Some(ledger) = &mut state.ledger {
            runs = ledger.close(dead_letters);
        }
        if self.stored_queue().is_some() && state.queued.events > 0 {
            let events = std::mem::take(&mut state.queued).events;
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

    /// The channels that it is holding up.
    pub fn held_channels(&self) -> Vec<Channel> {
        self.lock().holding.iter().map(|(channel, _)| channel.clone()).collect()
    }

    /// Up to `most` of the patterns that it subscribes to.
    pub fn patterns(&self, most: usize) -> Vec<Pattern> {
        let router = self.0.hub.router().read();
        let member = router.members.get(self.slot()).filter(|member| member.subscriber == *self);
        member.iter().flat_map(|member| member.patterns()).take(most).cloned().collect()
    }

    /// What is waiting or being delivered.
    pub fn queued(&self) -> Load {
        self.0.state.lock().queued
    }

    /// The counters now.
    pub fn stats(&self) -> SubscriberStats {
        let state = self.0.state.lock();
        SubscriberStats {
            name: self.0.options.name.clone(),
            status: state.status,
            matched: state.matched,
            delivered: state.delivered,
            queued: state.queued,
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

    pub(crate) fn keeping(&self) -> Option<&Keeping> {
        self.0.keeping.as_ref()
    }

    /// The keeper's id for its queue, if that is stored.
    pub(crate) fn stored_queue(&self) -> Option<u64> {
        self.keeping().filter(|keeping| keeping.stored).map(|keeping| keeping.queue)
    }

    pub(crate) fn slot(&self) -> usize {
        self.0.slot
    }

    /// Queues one block's share. A blocking queue takes all of it, and if that puts it over its
    /// limit, holds the channel until it is back under. So no share is ever offered twice.
    pub(crate) fn offer(&self, runs: impl Iterator<Item = Run>, channel: Option<&Channel>, routed: &mut Routed) {
        let mut guard = self.0.state.lock();
        let state = &mut *guard;
        let holdable = channel.filter(|_| state.status == Status::Active);
        let (mut refused, mut full_rule, mut broken_rule) = (Vec::new(), None, None);
        for mut run in runs {
            let (offered, rule) = (run.span.events.len() as u32, run.span.rule);
            let blocks = holdable.is_some() && self.limits(rule).overflow == Overflow::Block;
            state.matched += u64::from(offered);
            let taken = match blocks {
                true => offered,
                false if full_rule == Some(rule) => 0,
                false => {
                    run.count_within(self.capacity(rule).less(state.queued)).max((state.queued.events == 0).into())
                }
            };
            if taken == offered {
                state.push(run);
            } else {
                if taken > 0 {
                    state.push(run.split_to(taken));
                }
                state.count_dropped(DropReason::QueueFull, run.span.events.len());
                state.missed = state.missed.saturating_add(offered - taken);
                refused.push(run);
                full_rule = Some(rule);
            }
            if blocks && broken_rule.is_none() && self.is_over_limit(state, rule) {
                broken_rule = Some(rule);
            }
        }
        state.ring.set(state.runs.capacity() * size_of::<Run>());
        if let Some((channel, rule)) = holdable.zip(broken_rule) {
            state.holding.push((channel.clone(), rule));
            routed.holds += 1;
            if !std::mem::replace(&mut state.watched, true) {
                self.0.hub.watchdog().watch(self.clone());
            }
        }
        let waker = state.wake_on_events.take();
        drop(guard);
        waker.into_iter().for_each(Waker::wake);
        if !refused.is_empty() {
            routed.rejected.push((self.clone(), refused));
        }
    }

    /// Moves about `limit` into `hand`: at least one event, with all its copies, or none for a probe.
    pub(crate) fn poll_take(
        &self,
        context: &mut Context<'_>,
        limit: Load,
        hand: &mut VecDeque<Run>,
    ) -> Poll<Result<(), DropReason>> {
        let state = &mut *self.0.state.lock();
        Run::take_within(&mut state.runs, limit, hand);
        if state.runs.is_empty() && state.runs.capacity() > RUNS_KEPT_MAX {
            state.runs.shrink_to(RUNS_KEPT_MAX);
            state.ring.set(state.runs.capacity() * size_of::<Run>());
        }
        state.poll_taken(context, !hand.is_empty())
    }

    pub(crate) fn count_delivered(&self, mut state: MutexGuard<'_, State>, load: Load) {
        state.remove_queued(load);
        state.delivered += load.events as u64;
        self.0.tally.delivered.fetch_add(load.events as u64, Relaxed);
        state.progress += 1;
        self.unlock_and_release(state);
    }

    /// For the watchdog: the progress count while this subscriber holds a channel. Once it holds
    /// none, it is no longer watched.
    pub(crate) fn progress_while_blocking(&self) -> Option<u64> {
        // Memory freed by other queues may have made room in this one.
        self.unlock_and_release(self.0.state.lock());
        let mut state = self.0.state.lock();
        state.watched = !state.holding.is_empty();
        state.watched.then_some(state.progress)
    }

    pub(crate) fn drop_runs(&self, mut state: MutexGuard<'_, State>, reason: DropReason, detail: &str, runs: &[Run]) {
        let load: Load = runs.iter().map(Run::load).sum();
        state.remove_queued(load);
        state.count_dropped(reason, load.events);
        state.progress += 1;
        MutexGuard::unlocked(&mut state, || self.0.hub.report_drops(&self.0.options.name, reason, detail, runs));
        self.unlock_and_release(state);
    }

    fn limits(&self, rule: u16) -> &QueueLimits {
        self.0.hub.queue_rule(rule).unwrap_or(&self.0.options.queue)
    }

    fn capacity(&self, rule: u16) -> Load {
        self.limits(rule).capacity(self.0.hub.budget())
    }

    fn is_over_limit(&self, state: &State, rule: u16) -> bool {
        state.queued.events > 1 && !state.queued.is_within(self.capacity(rule))
    }

    /// Lets held channels go on if there is room for them again, or if this subscriber may not block.
    fn unlock_and_release(&self, mut state: MutexGuard<'_, State>) {
        if state.holding.is_empty() {
            return;
        }
        let mut holding = std::mem::take(&mut state.holding);
        let may_go =
            |(_, rule): &mut (Channel, u16)| state.status != Status::Active || !self.is_over_limit(&state, *rule);
        let released: Vec<_> = holding.extract_if(.., may_go).collect();
        state.holding = holding;
        drop(state);
        released.iter().for_each(|(channel, _)| channel.release());
    }
}

impl State {
    pub(crate) fn count_dropped(&mut self, reason: DropReason, events: usize) {
        if events > 0 {
            self.dropped.get_or_insert_default().add(reason, events);
        }
    }

    fn push(&mut self, mut run: Run) {
        run.missed = std::mem::take(&mut self.missed);
        // The copy that it would repeat is one of those missed.
        run.span.repeats &= run.missed == 0;
        self.queued += run.load();
        match &mut self.ledger {
            Some(ledger) => ledger.push(run),
            None => self.runs.push_back(run),
        }
    }

    /// The bytes of a queue that was found on disk are an estimate.
    pub(crate) fn remove_queued(&mut self, load: Load) {
        self.queued = if self.queued.events == load.events { Load::default() } else { self.queued.less(load) };
    }

    pub(crate) fn wake_all(&mut self) {
        self.wake_on_events.take().into_iter().chain(self.wake_on_close.take()).for_each(Waker::wake);
    }

    pub(crate) fn poll_taken(&mut self, context: &Context<'_>, any: bool) -> Poll<Result<(), DropReason>> {
        if std::mem::take(&mut self.probe_wanted) || any {
            return Poll::Ready(Ok(()));
        }
        match self.status {
            Status::Closed(reason) => Poll::Ready(Err(reason)),
            Status::Finishing => Poll::Ready(Err(DropReason::Shutdown)),
            Status::Active | Status::Inactive => {
                remember(&mut self.wake_on_events, context);
                Poll::Pending
            }
        }
    }
}

pub(crate) fn remember(slot: &mut Option<Waker>, context: &Context<'_>) {
    match slot {
        Some(waker) => waker.clone_from(context.waker()),
        None => *slot = Some(context.waker().clone()),
    }
}
