//! Which of the clients that are attached to one durable subscriber receives: the newest, for as long as it stays.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Waker};

use foldhash::HashMap;
use parking_lot::Mutex;

/// One subscriber's clients, in the order that they came, with the wakers of those that stand by.
type Line = BTreeMap<u64, Option<Waker>>;

/// By subscriber id.
#[derive(Clone, Default)]
pub(crate) struct Lines(Arc<Mutex<HashMap<usize, Line>>>);

/// One client's place. Dropping it wakes the client that is then the newest.
pub(super) struct Place {
    lines: Lines,
    subscriber: usize,
    number: u64,
}

impl Lines {
    pub(super) fn join(&self, subscriber: usize) -> Place {
        let mut lines = self.0.lock();
        let line = lines.entry(subscriber).or_default();
        let number = line.last_key_value().map_or(0, |(last, _)| last + 1);
        line.insert(number, None);
        Place { lines: self.clone(), subscriber, number }
    }
}

impl Place {
    /// Whether it is the newest. If not, the task is woken when it is.
    pub(super) fn is_newest(&self, context: &Context<'_>) -> bool {
        let mut lines = self.lines.0.lock();
        let line = lines.entry(self.subscriber).or_default();
        line.insert(self.number, Some(context.waker().clone()));
        line.last_key_value().is_some_and(|(last, _)| *last == self.number)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut lines = self.lines.0.lock();
        let line = lines.entry(self.subscriber).or_default();
        line.remove(&self.number);
        match line.last_key_value() {
            Some((_, Some(waker))) => waker.wake_by_ref(),
            Some((_, None)) => {}
            None => _ = lines.remove(&self.subscriber),
        }
    }
}
