//! What waits for one subscriber, its limits, the memory budget, and what happens to an event that is dropped.
//!
//! Every subscriber has a [`Queue`], and each of its rules is here or in [`lanes`], whether its events are in memory
//! or stored.

pub(crate) mod block;
pub(crate) mod budget;
pub(crate) mod drops;
mod eviction;
pub(crate) mod inbox;
pub(crate) mod lanes;
pub(crate) mod limits;
pub(crate) mod subscriber;
pub(crate) mod watchdog;

use std::collections::VecDeque;

use crate::{Budget, Charge, Load, Overflow, QueueLimits};
use block::Run;
use lanes::Lanes;

/// An emptied queue keeps room for this many runs.
const RUNS_KEPT_MAX: usize = 32;

pub(crate) struct Queue {
    pub(crate) limits: QueueLimits,
    /// What waits, and what has been taken and not settled.
    pub(crate) load: Load,
    waiting: Waiting,
    /// The memory of `waiting` itself, which dominates when many queues share small events.
    ring: Charge,
    /// Events that were missed since the last that was queued.
    missed: u32,
}

enum Waiting {
    /// Without priorities, expiry or acknowledgements, events need no numbers and no times.
    InOrder(VecDeque<Run>),
    Lanes(Box<Lanes>),
}

impl Queue {
    pub(crate) fn new(limits: QueueLimits, lanes: Option<Lanes>, budget: &Budget) -> Self {
        let waiting = match lanes {
            Some(lanes) => Waiting::Lanes(Box::new(lanes)),
            None => Waiting::InOrder(VecDeque::with_capacity(1)),
        };
        Self { limits, load: Load::default(), waiting, ring: budget.charge(0), missed: 0 }
    }

    pub(crate) fn lanes(&mut self) -> Option<&mut Lanes> {
        match &mut self.waiting {
            Waiting::InOrder(_) => None,
            Waiting::Lanes(lanes) => Some(lanes),
        }
    }

    /// One event of any size is within every limit.
    pub(crate) fn exceeds(&self, capacity: Load) -> bool {
        self.load.events > 1 && !self.load.is_within(capacity)
    }

    /// How many of the first events of `run` it takes. Only a queue that rejects stops at its capacity. The others
    /// take them all, and then hold their publishers or drop their oldest.
    #[inline]
    pub(crate) fn room_for(&self, run: &Run, overflow: Overflow, capacity: impl FnOnce() -> Load) -> u32 {
        match overflow {
            Overflow::Block => run.len() as u32,
            Overflow::DropOldest if self.can_find_oldest(run.span.rule) => run.len() as u32,
            Overflow::DropOldest | Overflow::Reject => {
                run.count_within(capacity().less(self.load)).max((self.load.events == 0).into())
            }
        }
    }

    /// Queues events in memory.
    #[inline]
    pub(crate) fn push(&mut self, mut run: Run) {
        run.missed = std::mem::take(&mut self.missed);
        // The copy that it would repeat is one of those missed.
        run.span.repeats &= run.missed == 0;
        self.load += run.load();
        match &mut self.waiting {
            Waiting::InOrder(runs) => runs.push_back(run),
            Waiting::Lanes(lanes) => lanes.push(run),
        }
    }

    /// Has the next event that is queued say that so many were missed before it.
    pub(crate) fn note_missed(&mut self, events: u32) {
        self.missed = self.missed.saturating_add(events);
    }

    /// Moves about `limit` into `hand`: at least one event, with all its copies. Returns those that it found expired.
    #[inline]
    pub(crate) fn take(&mut self, limit: Load, hand: &mut VecDeque<Run>) -> Vec<Run> {
        match &mut self.waiting {
            Waiting::InOrder(runs) => {
                Run::take_within(runs, limit, hand);
                if shrink_if_empty(runs) {
                    self.charge_ring();
                }
                Vec::new()
            }
            Waiting::Lanes(lanes) => {
                let expired = lanes.take(limit, hand);
                self.pass_on_missed(&expired);
                self.charge_ring();
                expired
            }
        }
    }

    /// Removes the expired events that are first in their lanes, and returns them, still counted. So they do not
    /// fill the queue of a subscriber that is away.
    #[inline]
    pub(crate) fn expire(&mut self) -> Vec<Run> {
        let Some(lanes) = self.lanes() else { return Vec::new() };
        let expired = lanes.expire();
        self.pass_on_missed(&expired);
        expired
    }

    /// `gone` will not be delivered, so a later event must tell of what was missed before them.
    fn pass_on_missed(&mut self, gone: &[Run]) {
        for run in gone {
            self.note_missed(run.missed);
        }
    }

    /// Stops counting what has been delivered or dropped. The bytes of a queue that was found on disk are an estimate.
    pub(crate) fn remove(&mut self, load: Load) {
        self.load = if self.load.events == load.events { Load::default() } else { self.load.less(load) };
    }

    /// Removes all that waits in memory.
    pub(crate) fn clear(&mut self) -> Vec<Run> {
        self.ring.set(0);
        match &mut self.waiting {
            Waiting::InOrder(runs) => std::mem::take(runs).into(),
            Waiting::Lanes(lanes) => lanes.clear(),
        }
    }

    /// Charges the budget for the room that waiting runs now have.
    #[inline]
    pub(crate) fn charge_ring(&mut self) {
        self.ring.set(match &self.waiting {
            Waiting::InOrder(runs) => runs.capacity() * size_of::<Run>(),
            Waiting::Lanes(lanes) => lanes.ring_bytes(),
        });
    }
}

/// Returns whether it gave back memory.
fn shrink_if_empty<T>(ring: &mut VecDeque<T>) -> bool {
    let is_oversized = ring.is_empty() && ring.capacity() > RUNS_KEPT_MAX;
    if is_oversized {
        ring.shrink_to(RUNS_KEPT_MAX);
    }
    is_oversized
}
