//! The steps between a channel and the queues: hooks, routes, queue rules and the router.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::Hub;
use crate::queue::block::{Block, Run};
use crate::routing::fan_out::{self, Audience, Routed, Source};
use crate::routing::republish::{Expansion, Routes, Routing};
use crate::subject::Pattern;
use crate::{Batch, Channel, DropReason, Event, QueueLimits, Route};

type HookFn = dyn Fn(&Hub, &Channel, &Batch) + Send + Sync;

/// A link in a list that only grows, so that publishers read it without a lock.
pub(super) struct Hook {
    call: Box<HookFn>,
    next: OnceLock<Box<Hook>>,
}

impl Hub {
    /// Has `call` run for every batch that is published from now on, before that is routed.
    ///
    /// It runs on the publisher's thread with none of the core's locks held. So it may subscribe, and that
    /// subscription gets the batch.
    pub fn before_routing(&self, call: impl Fn(&Hub, &Channel, &Batch) + Send + Sync + 'static) {
        let (mut place, mut hook) =
            (&self.0.first_hook, Box::new(Hook { call: Box::new(call), next: OnceLock::new() }));
        while let Err(refused) = place.set(hook) {
            (place, hook) = (&place.wait().next, refused);
        }
    }

    pub(crate) fn run_hooks(&self, channel: &Channel, batch: &Batch) {
        for hook in std::iter::successors(self.0.first_hook.get(), |hook| hook.next.get()) {
            (hook.call)(self, channel, batch);
        }
    }

    /// Replaces the routes, from the next batch on.
    pub fn set_routes(&self, routes: Vec<Route>) {
        let new = (!routes.is_empty()).then(|| Arc::new(Routes::new(routes)));
        let mut router = self.0.router.write();
        let old = std::mem::replace(&mut *self.0.routes.write(), new.clone());
        self.0.has_routes.store(new.is_some(), Relaxed);
        if let Some(demand) = &mut router.table.demand {
            for pattern in new.iter().flat_map(|routes| routes.sources()) {
                demand.get_mut().add(pattern);
            }
            for pattern in old.iter().flat_map(|routes| routes.sources()) {
                demand.get_mut().remove(pattern);
            }
        }
    }

    /// Whether there are any routes.
    #[inline]
    pub fn has_routes(&self) -> bool {
        self.0.has_routes.load(Relaxed)
    }

    #[inline]
    pub(super) fn routes(&self) -> Option<Arc<Routes>> {
        self.has_routes().then(|| self.0.routes.read().clone())?
    }

    fn routing(&self, channel: Option<&Channel>) -> Routing<'_> {
        Routing { decoders: &self.0.decoders, is_from_link: channel.is_some_and(Channel::is_link) }
    }

    /// Whether `is_wanted` holds for the target of any route.
    pub fn has_route_to(&self, is_wanted: impl Fn(&Pattern) -> bool) -> bool {
        self.routes().is_some_and(|routes| routes.targets().any(is_wanted))
    }

    /// The subjects that routes copy `event` to. A link's channel leaves out what the other broker has copied.
    pub fn subjects_of_copies(&self, event: &Event<'_>, channel: Option<&Channel>) -> Vec<Vec<u8>> {
        self.routes().map(|routes| routes.subjects_of_copies(event, self.routing(channel))).unwrap_or_default()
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
        let Expansion { events, refused, undecided } = self.routes()?.expand(block, self.routing(channel))?;
        let report = |originals: Batch, reason, why| {
            if !originals.is_empty() {
                self.report_drops(&"routes".into(), reason, why, &[Run::whole(Block::new(originals, &self.0.budget))]);
            }
        };
        report(refused, DropReason::Refused, "a copy's subject is too long, or there are too many copies");
        report(undecided, DropReason::Undecided, "");
        Some(Block::new(events, &self.0.budget))
    }

    /// Routes `batch` to stored queues alone, ahead of its turn with the others.
    pub(crate) fn route_to_stored(&self, batch: &Batch, channel: &Channel) -> Routed {
        if self.0.router.read().stored_members == 0 {
            return Routed::default();
        }
        let expanded = self
            .routes()
            .and_then(|routes| routes.expand(batch, self.routing(Some(channel))))
            .map(|expansion| expansion.events);
        let block = Block::new(expanded.unwrap_or_else(|| batch.clone()), &self.0.budget);
        self.route(&block, Source::Channel(channel, Audience::Stored))
    }

    pub(crate) fn route(&self, block: &Arc<Block>, source: Source<'_>) -> Routed {
        let routed = fan_out::route(self, &self.0.router.read(), block, source);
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
        for (subscriber, runs) in routed.expired.drain(..) {
            self.report_drops(&subscriber.options().name, DropReason::Expired, "", &runs);
        }
        for (subscriber, runs) in routed.crowded_out.drain(..) {
            let why = "the disk is short, and this backlog has its share of it";
            self.report_drops(&subscriber.options().name, DropReason::NotStored, why, &runs);
        }
        for (subscriber, reason, runs) in routed.withheld.drain(..) {
            subscriber.count_withheld(reason, runs.iter().map(Run::len).sum());
            self.report_drops(&subscriber.options().name, reason, "", &runs);
        }
        for (append, error) in routed.unstorable.drain(..) {
            append.fail(error);
        }
        routed
    }
}
