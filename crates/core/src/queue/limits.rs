//! How much a queue may hold, and what it does when it is full.

use std::iter::Sum;
use std::ops::{Add, AddAssign, SubAssign};

use crate::Budget;
use crate::subject::Pattern;

/// An amount of queued traffic. Bytes include a small overhead for each event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// The number of events.
    pub events: usize,
    /// Their size.
    pub bytes: usize,
}

impl Load {
    /// One event, of any size.
    pub const ONE_EVENT: Self = Self { events: 1, bytes: usize::MAX };

    pub(crate) const UNLIMITED: Self = Self { events: usize::MAX, bytes: usize::MAX };

    pub(crate) fn min(self, other: Self) -> Self {
        Self { events: self.events.min(other.events), bytes: self.bytes.min(other.bytes) }
    }

    /// What is left of this amount after `used`, or nothing.
    pub(crate) fn less(self, used: Self) -> Self {
        Self { events: self.events.saturating_sub(used.events), bytes: self.bytes.saturating_sub(used.bytes) }
    }

    pub(crate) fn is_within(self, limit: Self) -> bool {
        self.events <= limit.events && self.bytes <= limit.bytes
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { events: self.events + other.events, bytes: self.bytes + other.bytes }
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        self.events -= other.events;
        self.bytes -= other.bytes;
    }
}

impl Sum for Load {
    fn sum<I: Iterator<Item = Self>>(loads: I) -> Self {
        loads.fold(Self::default(), Add::add)
    }
}

/// What a full queue does with a new event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    /// The publisher waits.
    #[default]
    Block,
    /// The event is refused, and counted.
    Reject,
    /// The oldest events that are not being delivered make room, and are counted. This is for subscribers: a channel
    /// rejects instead.
    DropOldest,
}

impl Overflow {
    /// Every policy.
    pub const ALL: [Self; 3] = [Self::Block, Self::Reject, Self::DropOldest];

    /// The word that settings and requests use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Block => "block",
            Self::Reject => "reject",
            Self::DropOldest => "drop-oldest",
        }
    }
}

/// The size of a channel's or subscriber's queue. An empty queue takes an event of any size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueLimits {
    /// The most events, if they are counted.
    pub events: Option<usize>,
    /// The most bytes.
    pub bytes: usize,
    /// What happens beyond either.
    pub overflow: Overflow,
}

impl Default for QueueLimits {
    fn default() -> Self {
        Self { events: None, bytes: 64 << 20, overflow: Overflow::Block }
    }
}

impl QueueLimits {
    pub(crate) fn most(&self) -> Load {
        Load { events: self.events.unwrap_or(usize::MAX), bytes: self.bytes }
    }

    /// What the queue may hold now, given the memory that is left.
    pub(crate) fn capacity(&self, budget: &Budget) -> Load {
        Load { bytes: self.bytes.min(budget.allowance()), ..self.most() }
    }
}

/// Other limits for some subjects: any subscriber's queue takes these events only within them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueRule {
    /// The subjects.
    pub pattern: Pattern,
    /// The limits, which apply to all that the queue holds. To drop the oldest, it drops only events under this rule.
    pub limits: QueueLimits,
}
