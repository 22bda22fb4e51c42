//! Notices subscribers that hold up their publishers and make no progress.

use std::time::Instant;

use parking_lot::Mutex;

use crate::Subscriber;
use crate::notify::Notify;

/// Stops subscribers that hold up a channel and make no progress. It looks only at those that
/// hold one, so a broker with none needs no timer.
#[derive(Default)]
pub(crate) struct Watchdog {
    watched: Mutex<Vec<Watched>>,
    /// Asks for a sweep.
    pub(crate) alert: Notify,
}

struct Watched {
    subscriber: Subscriber,
    /// Its progress count, and when that was first seen.
    seen: Option<(u64, Instant)>,
}

impl Watchdog {
    pub(crate) fn watch(&self, subscriber: Subscriber) {
        self.watched.lock().push(Watched { subscriber, seen: None });
        self.alert.notify();
    }

    /// Breaks the cycle from the hub through its watched subscribers back to the hub.
    pub(crate) fn forget_all(&self) {
        let _watched = std::mem::take(&mut *self.watched.lock());
    }

    pub(crate) fn sweep(&self, now: Instant) {
        let mut watched = std::mem::take(&mut *self.watched.lock());
        watched.retain_mut(|Watched { subscriber, seen }| {
            let Some(progress) = subscriber.progress_while_blocking() else {
                return false;
            };
            seen.take_if(|(before, _)| *before != progress);
            let (_, since) = *seen.get_or_insert((progress, now));
            let stalled = subscriber.options().stall_timeout.is_some_and(|timeout| now - since >= timeout);
            if stalled {
                subscriber.end_stall();
            }
            !stalled
        });
        if !watched.is_empty() {
            self.watched.lock().append(&mut watched);
            self.alert.notify();
        }
    }
}
