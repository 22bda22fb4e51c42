//! The memory that all queues share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use crate::notify::Notify;

/// A backlog may be this many times the memory still free. So one alone can use 16/17 of the
/// budget, and as more compete, the largest is always the first to be refused.
const SHARE_OF_FREE: usize = 16;
/// Less than this is not worth giving back to the system.
const PEAK_BYTES_MIN: usize = 1 << 20;

/// A number of bytes shared by many holders, with Choudhury and Hahne's dynamic threshold: no
/// holder is compared with another, yet the largest is the first to count as full.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Account>);

#[derive(Debug)]
struct Account {
    limit: usize,
    used: AtomicUsize,
    /// About the most that has been used since the budget last drained.
    peak: AtomicUsize,
    drained: Notify,
}

impl Budget {
    /// A budget of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Account { limit, used: 0.into(), peak: 0.into(), drained: Notify::default() }))
    }

    /// All the bytes that there are.
    pub fn limit(&self) -> usize {
        self.0.limit
    }

    /// The bytes now charged.
    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// Whether more than half is used.
    pub fn is_tight(&self) -> bool {
        self.used() > self.0.limit / 2
    }

    /// The most that one holder may have at present.
    pub fn allowance(&self) -> usize {
        self.0.limit.saturating_sub(self.used()).saturating_mul(SHARE_OF_FREE)
    }

    /// Ready once most of what was in use has been freed. Only the last task to ask is woken.
    pub fn poll_drained(&self, context: &mut Context<'_>) -> Poll<()> {
        self.0.drained.poll(context)
    }

    /// Counts `bytes` as used until the charge is changed or dropped.
    pub fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { budget: self.clone(), bytes: 0 };
        charge.set(bytes);
        charge
    }
}

/// Some bytes counted against a [`Budget`].
#[derive(Debug)]
pub struct Charge {
    budget: Budget,
    bytes: usize,
}

impl Charge {
    /// The bytes charged.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Changes the amount.
    pub fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            let (account, change) = (&self.budget.0, bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes)));
            let (used, peak) =
                (account.used.fetch_add(change, Relaxed).wrapping_add(change), account.peak.load(Relaxed));
            let has_drained = peak >= PEAK_BYTES_MIN && used < peak / 4;
            if used > peak || has_drained {
                account.peak.store(used, Relaxed);
            }
            if has_drained {
                account.drained.notify();
            }
        }
    }

    /// Changes the amount, unless that would grow it past what the budget allows one holder.
    #[must_use]
    pub fn try_set(&mut self, bytes: usize) -> bool {
        let before = self.bytes;
        self.set(bytes);
        let allowed = bytes <= before || bytes <= self.budget.allowance();
        if !allowed {
            self.set(before);
        }
        allowed
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_holder_is_refused_first_and_the_total_holds() {
        let budget = Budget::new(1700);
        let (mut large, mut small) = (budget.charge(0), budget.charge(0));
        assert!(large.try_set(1600) && !large.try_set(1601));
        assert!(small.try_set(90) && !small.try_set(100));
        assert_eq!(budget.used(), 1690);
        drop(large);
        assert_eq!(budget.used(), 90);
    }
}
