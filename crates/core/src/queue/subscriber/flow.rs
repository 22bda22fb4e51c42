//! Events into a subscriber's queue and out of it, and the channels that wait while it is full.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use parking_lot::MutexGuard;

use super::{State, Status, Subscriber, remember};
use crate::queue::block::{Block, Run};
use crate::routing::fan_out::{self, Routed};
use crate::{Batch, Channel, Commit, DropReason, Load, Overflow, QueueLimits};

/// An emptied queue keeps room for this many runs.
const RUNS_KEPT_MAX: usize = 32;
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
        let storing = hub.follow_up(routed).storing?;
        Some(storing.refusal.map_or(storing.commit, |error| Commit::ended(Err(error))))
    }

    /// Queues one block's share. A blocking queue takes all of it, and if that puts it over its
    /// limit, holds the channel until it is back under. So no share is ever offered twice.
    pub(crate) fn offer(&self, runs: impl Iterator<Item = Run>, channel: Option<&Channel>, routed: &mut Routed) {
        let mut guard = self.0.state.lock();
        let state = &mut *guard;
        if state.lapses > 0 && !self.is_over_limit(state, 0) {
            state.lapses = 0;
        }
        let holdable = channel.filter(|_| state.status == Status::Active && state.lapses < LAPSES_MAX);
        let (mut refused, mut full_rule, mut broken_rule) = (Vec::new(), None, None);
        for mut run in runs {
            let (offered, rule) = (run.span.events.len() as u32, run.span.rule);
            let blocks = holdable.is_some() && self.limits_for(state, rule).overflow == Overflow::Block;
            state.matched += u64::from(offered);
            let taken = match blocks {
                true => offered,
                false if full_rule == Some(rule) => 0,
                false => run
                    .count_within(self.capacity(state, rule).less(state.queued))
                    .max((state.queued.events == 0).into()),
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
        if let Some(waker) = waker {
            waker.wake();
        }
        if !refused.is_empty() {
            routed.rejected.push((self.clone(), refused));
        }
    }

    /// Counts events that were for this subscriber, and were dropped before they reached its queue.
    pub(crate) fn count_withheld(&self, reason: DropReason, events: usize) {
        let mut state = self.lock();
        state.matched += events as u64;
        state.count_dropped(reason, events);
        state.missed = state.missed.saturating_add(events as u32);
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

    fn limits_for<'a>(&'a self, state: &'a State, rule: u16) -> &'a QueueLimits {
        self.0.hub.queue_rule(rule).unwrap_or(&state.limits)
    }

    fn capacity(&self, state: &State, rule: u16) -> Load {
        self.limits_for(state, rule).capacity(self.0.hub.budget())
    }

    fn is_over_limit(&self, state: &State, rule: u16) -> bool {
        state.queued.events > 1 && !state.queued.is_within(self.capacity(state, rule))
    }

    /// Lets held channels go on if there is room for them again, or if this subscriber may not block.
    pub(super) fn unlock_and_release(&self, mut state: MutexGuard<'_, State>) {
        if state.holding.is_empty() {
            return;
        }
        let mut holding = std::mem::take(&mut state.holding);
        let may_go =
            |(_, rule): &mut (Channel, u16)| state.status != Status::Active || !self.is_over_limit(&state, *rule);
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
