//! Which patterns have subscribers, for a link that must ask another broker for them.

use std::task::{Context, Poll, Waker};

use foldhash::{HashMap, HashSet};

use crate::subject::Pattern;

#[derive(Default)]
pub(crate) struct Demand {
    counts: HashMap<Pattern, usize>,
    changed: HashSet<Pattern>,
    waker: Option<Waker>,
}

impl Demand {
    pub(crate) fn add(&mut self, pattern: &Pattern) {
        let count = self.counts.entry(pattern.clone()).or_default();
        *count += 1;
        if *count == 1 {
            self.note(pattern);
        }
    }

    pub(crate) fn remove(&mut self, pattern: &Pattern) {
        match self.counts.get_mut(pattern) {
            Some(1) => _ = (self.counts.remove(pattern), self.note(pattern)),
            Some(count) => *count -= 1,
            None => {}
        }
    }

    /// A second change undoes the first, so this stays small however long nobody asks.
    fn note(&mut self, pattern: &Pattern) {
        if !self.changed.remove(pattern) {
            self.changed.insert(pattern.clone());
        }
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    pub(crate) fn poll_changes(&mut self, context: &Context<'_>) -> Poll<Vec<(Pattern, bool)>> {
        crate::queue::subscriber::remember(&mut self.waker, context);
        let changes: Vec<_> =
            self.changed.drain().map(|pattern| (pattern.clone(), self.counts.contains_key(&pattern))).collect();
        if changes.is_empty() { Poll::Pending } else { Poll::Ready(changes) }
    }
}
