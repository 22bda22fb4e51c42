//! Events into a subscriber's queue and out of it, and the channels that wait while it is full.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use parking_lot::MutexGuard;

use super::{State, Status, Subscriber, remember};
use crate::queue::block::{Block, Run};
use crate::routing::fan_out::{self, Routed};
use crate::{Batch, Channel, Commit, DropReason, Load, Overflow, QueueLimits};

/// A full queue takes one more batch each time that its subscriber comes back. After so many it rejects
/// until it has room, or one that comes and goes and takes nothing would grow without end.
const LAPSES_MAX: u8 = 3;

impl Subscriber {
    /// Queues `batch` for this subscriber alone, as if it had matched `tag`. What has no room is
    /// dropped, counted. A stored queue has it once the commit ends.
    pub fn send(&self, tag: u32, batch: Batch) -> Option<Commit> {
        let hub = &self.0.hub;
        let block = Block::new(Some(batch).filter(|batch| !batch.is_empty())?, hub.budget());
        let Some(routed) = fan_out::route_directly(&hub.router().read(), &block, self, tag) else {
            hub.report_drops(&self.0.options.name, DropReason::Disconnected, "", &[Run::whole(block)]);
            return None;
        };
        let storing = hub.follow_up(routed).storing.pop()?;
        Some(storing.refusal.map_or(storing.commit, |error| Commit::ended(Err(error))))
    }

    /// Queues one block's share. A blocking queue takes all of it, and if that puts it over its
    /// limit, holds the channel until it is back under. So no share is ever offered twice.
    pub(crate) fn offer(&self, runs: impl Iterator<Item = Run>, channel: Option<&Channel>, routed: &mut Routed) {
        let mut guard = self.0.state.lock();
        let state = &mut *guard;
        self.forgive_lapses(state);
        let expired = state.queue.expire();
        if !expired.is_empty() {
            state.drop_queued(DropReason::Expired, &expired);
            routed.expired.push((self.clone(), expired));
        }
        let (mut refused, mut full_rule, mut broken_rule) = (Vec::new(), None, None);
        for mut run in runs {
            let (offered, rule) = (run.len() as u32, run.span.rule);
            let overflow = self.overflow_for(state, rule, channel);
            state.matched += u64::from(offered);
            // Once one event has been rejected, a smaller one must not slip in behind it.
            let is_full = full_rule == Some(rule);
            let taken = if is_full { 0 } else { state.queue.room_for(&run, overflow, || self.capacity(state, rule)) };
            if taken == offered {
                state.queue.push(run);
            } else {
                if taken > 0 {
                    state.queue.push(run.split_to(taken));
                }
                state.count_dropped(DropReason::QueueFull, run.len());
                state.queue.note_missed(offered - taken);
                refused.push(run);
                full_rule = Some(rule);
            }
            match overflow {
                Overflow::Block if broken_rule.is_none() && self.is_over_limit(state, rule) => broken_rule = Some(rule),
                Overflow::Block | Overflow::Reject => {}
                Overflow::DropOldest => {
                    let evicted = self.evict(state, rule);
                    state.drop_queued(DropReason::QueueFull, &evicted);
                    refused.extend(evicted);
                }
            }
        }
        state.queue.charge_ring();
        if let Some((channel, rule)) = channel.zip(broken_rule) {
            self.hold(state, channel, rule, routed);
        }
        if let Some(consumer) = &mut state.consumer {
            consumer.wake_receivers();
        }
        let waker = state.wake_on_events.take();
        drop(guard);
        if let Some(waker) = waker {
            waker.wake();
        }
        if !refused.is_empty() {
            routed.rejected.push((self.clone(), refused));
        }
    }

    /// A queue that is within its limit may block again.
    #[inline]
    pub(crate) fn forgive_lapses(&self, state: &mut State) {
        if state.lapses > 0 && !self.is_over_limit(state, 0) {
            state.lapses = 0;
        }
    }

    /// What the queue does now with an event that it has no room for. It can block only a publisher's channel.
    #[inline]
    pub(crate) fn overflow_for(&self, state: &State, rule: u16, channel: Option<&Channel>) -> Overflow {
        let may_block = channel.is_some() && state.status == Status::Active && state.lapses < LAPSES_MAX;
        match self.limits_for(state, rule).overflow {
            Overflow::Block if !may_block => Overflow::Reject,
            overflow => overflow,
        }
    }

    pub(crate) fn hold(&self, state: &mut State, channel: &Channel, rule: u16, routed: &mut Routed) {
        state.holding.push((channel.clone(), rule));
        routed.holds += 1;
        if !std::mem::replace(&mut state.watched, true) {
            self.0.hub.watchdog().watch(self.clone());
        }
    }

    /// Removes the oldest events under `rule` that are beyond its limits, and returns them, still counted.
    fn evict(&self, state: &mut State, rule: u16) -> Vec<Run> {
        if !self.is_over_limit(state, rule) {
            return Vec::new();
        }
        // What was set aside is the oldest, and with nobody to retry it, it would stay for good.
        if state.status == Status::Inactive
            && let Some((consumer, lanes)) = state.named()
        {
            consumer.restore_all(lanes);
        }
        let capacity = self.capacity(state, rule);
        state.queue.evict(capacity, rule, self.0.hub.budget())
    }

    /// Drops the oldest events that are beyond the queue's own limits, if that is its policy.
    pub(crate) fn drop_excess(&self, mut state: MutexGuard<'_, State>) {
        let drops_oldest = state.queue.limits.overflow == Overflow::DropOldest && !state.is_closed();
        let evicted = if drops_oldest { self.evict(&mut state, 0) } else { Vec::new() };
        if !evicted.is_empty() {
            self.settle(state, evicted, Some((DropReason::QueueFull, "")));
        }
    }

    /// Counts events that were for this subscriber, and were dropped before they reached its queue.
    pub(crate) fn count_withheld(&self, reason: DropReason, events: usize) {
        let mut state = self.lock();
        state.matched += events as u64;
        state.count_dropped(reason, events);
        state.queue.note_missed(events as u32);
    }

    /// Moves about `limit` into `hand`: at least one event, with all its copies, or none for a probe.
    pub(crate) fn poll_take(
        &self,
        context: &mut Context<'_>,
        limit: Load,
        hand: &mut VecDeque<Run>,
    ) -> Poll<Result<(), DropReason>> {
        loop {
            let mut state = self.lock();
            let expired = state.queue.take(limit, hand);
            if expired.is_empty() {
                let taken = state.poll_taken(!hand.is_empty());
                if taken.is_pending() {
                    remember(&mut state.wake_on_events, context);
                }
                return taken;
            }
            self.drop_runs(state, DropReason::Expired, "", &expired);
            if !hand.is_empty() {
                return Poll::Ready(Ok(()));
            }
        }
    }

    /// Counts `runs`, which have left the queue, as delivered or as `dropped`, and tells the storage if there is one.
    pub(crate) fn settle(&self, state: MutexGuard<'_, State>, mut runs: Vec<Run>, dropped: Option<(DropReason, &str)>) {
        if let Some(handle) = self.handle() {
            runs = handle.settle(runs, dropped);
        }
        match dropped {
            Some((reason, detail)) => self.drop_runs(state, reason, detail, &runs),
            None => self.count_delivered(state, runs.iter().map(Run::load).sum()),
        }
    }

    pub(crate) fn count_delivered(&self, mut state: MutexGuard<'_, State>, load: Load) {
        state.queue.remove(load);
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

    /// For the watchdog: it has held a channel with no progress for its whole stall timeout.
    pub(crate) fn end_stall(&self) {
        let name = &self.0.options.name;
        let mut state = self.lock();
        if state.consumer.is_none() {
            drop(state);
            log::warn!("{name}: closed, because it held up publishers and took nothing");
            return self.close(DropReason::Stalled);
        }
        // Closing a named subscriber would destroy what it was made to keep.
        (state.lapses, state.watched) = (LAPSES_MAX, false);
        let held = std::mem::take(&mut state.holding);
        drop(state);
        log::warn!("{name}: it held up publishers and took nothing, so it misses new events until it has room");
        for (channel, _) in &held {
            channel.release();
        }
    }

    pub(crate) fn drop_runs(&self, mut state: MutexGuard<'_, State>, reason: DropReason, detail: &str, runs: &[Run]) {
        state.drop_queued(reason, runs);
        state.progress += 1;
        MutexGuard::unlocked(&mut state, || self.0.hub.report_drops(&self.0.options.name, reason, detail, runs));
        // The disk may refuse events while their channel is locked. The watchdog then lets held channels go on.
        if reason != DropReason::NotStored {
            self.unlock_and_release(state);
        }
    }

    fn limits_for<'a>(&'a self, state: &'a State, rule: u16) -> &'a QueueLimits {
        self.0.hub.queue_rule(rule).unwrap_or(&state.queue.limits)
    }

    /// Only a queue in memory is bound by the budget.
    pub(crate) fn capacity(&self, state: &State, rule: u16) -> Load {
        let limits = self.limits_for(state, rule);
        if self.stored_queue().is_some() { limits.most() } else { limits.capacity(self.0.hub.budget()) }
    }

    pub(crate) fn is_over_limit(&self, state: &State, rule: u16) -> bool {
        state.queue.exceeds(self.capacity(state, rule))
    }

    /// Lets held channels go on if there is room for them again, or if this subscriber may not block.
    pub(super) fn unlock_and_release(&self, mut state: MutexGuard<'_, State>) {
        if state.holding.is_empty() {
            return;
        }
        let mut holding = std::mem::take(&mut state.holding);
        let may_go = |&mut (_, rule): &mut (Channel, u16)| {
            let blocks = state.status == Status::Active && self.limits_for(&state, rule).overflow == Overflow::Block;
            !blocks || !self.is_over_limit(&state, rule)
        };
        let released: Vec<_> = holding.extract_if(.., may_go).collect();
        state.holding = holding;
        drop(state);
        for (channel, _) in &released {
            channel.release();
        }
    }
}

impl State {
    pub(crate) fn count_dropped(&mut self, reason: DropReason, events: usize) {
        if events > 0 {
            self.dropped.get_or_insert_default().add(reason, events);
        }
    }

    fn drop_queued(&mut self, reason: DropReason, runs: &[Run]) {
        let load: Load = runs.iter().map(Run::load).sum();
        self.queue.remove(load);
        self.count_dropped(reason, load.events);
    }

    pub(crate) fn holds(&self, channel: &Channel) -> bool {
        self.holding.iter().any(|(held, _)| held.id() == channel.id())
    }

    pub(crate) fn is_closed(&self) -> bool {
        matches!(self.status, Status::Closed(_))
    }

    /// Wakes whoever waits for events.
    pub(crate) fn wake_reader(&mut self) {
        if let Some(consumer) = &mut self.consumer {
            consumer.wake_receivers();
        } else if let Some(waker) = self.wake_on_events.take() {
            waker.wake();
        }
    }

    /// Wakes whoever waits for an inbox to end.
    pub(crate) fn wake_on_end(&mut self) {
        if let Some(waker) = self.wake_on_close.take() {
            waker.wake();
        }
    }

    pub(crate) fn wake_all(&mut self) {
        self.wake_reader();
        self.wake_on_end();
        if let Some(consumer) = &mut self.consumer {
            consumer.wake_all();
        }
    }

    /// The answer to an inbox that has taken `any` events, or none.
    pub(crate) fn poll_taken(&mut self, any: bool) -> Poll<Result<(), DropReason>> {
        if std::mem::take(&mut self.probe_wanted) || any {
            return Poll::Ready(Ok(()));
        }
        match self.status {
            Status::Closed(reason) => Poll::Ready(Err(reason)),
            Status::Finishing => Poll::Ready(Err(DropReason::Shutdown)),
            Status::Active | Status::Inactive => Poll::Pending,
        }
    }
}
