//! A limit on how many of something there may be at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Counts things of one kind, such as connections, up to a limit. Clones share the count.
#[derive(Clone, Debug)]
pub struct Quota {
    limit: usize,
    used: Arc<AtomicUsize>,
}

/// One place in a [`Quota`], given back when dropped.
#[derive(Debug)]
pub struct Permit(Arc<AtomicUsize>);

impl Quota {
    /// A quota of `limit` places.
    pub fn new(limit: usize) -> Self {
        Self { limit, used: Arc::default() }
    }

    /// Takes a place, if one is free.
    pub fn take(&self) -> Option<Permit> {
        self.used.fetch_update(Relaxed, Relaxed, |used| (used < self.limit).then_some(used + 1)).ok()?;
        Some(Permit(self.used.clone()))
    }

    /// The places taken.
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
