use std::task::{Context, Poll, Waker};
use std::time::Instant;

use parking_lot::Mutex;

use crate::subscriber::remember;
use crate::{DropReason, Subscriber};

/// Closes subscribers that hold up a channel and make no progress. It looks only at those that
/// hold one, so a broker with none needs no timer.
#[derive(Default)]
pub(crate) struct Watchdog(Mutex<State>);

#[derive(Default)]
struct State {
    watched: Vec<Watched>,
    alerted: bool,
    waker: Option<Waker>,
}

struct Watched {
    subscriber: Subscriber,
    /// Its progress count, and when that was first seen.
    seen: Option<(u64, Instant)>,
}

impl Watchdog {
    pub(crate) fn watch(&self, subscriber: Subscriber) {
        self.0.lock().watched.push(Watched { subscriber, seen: None });
        self.alert();
    }

    /// Breaks the cycle from the hub through its watched subscribers back to the hub.
    pub(crate) fn forget_all(&self) {
        let _watched = std::mem::take(&mut self.0.lock().watched);
    }

    /// Asks for a sweep.
    pub(crate) fn alert(&self) {
        let mut state = self.0.lock();
        state.alerted = true;
        state.waker.take().into_iter().for_each(Waker::wake);
    }

    pub(crate) fn poll_alert(&self, context: &mut Context<'_>) -> Poll<()> {
        let mut state = self.0.lock();
        if std::mem::take(&mut state.alerted) {
            return Poll::Ready(());
        }
        remember(&mut state.waker, context);
        Poll::Pending
    }

    pub(crate) fn sweep(&self, now: Instant) {
        let mut watched = std::mem::take(&mut self.0.lock().watched);
        watched.retain_mut(|Watched { subscriber, seen }| {
            let Some(progress) = subscriber.progress_while_blocking() else {
                return false;
            };
            seen.take_if(|(before, _)| *before != progress);
            let (_, since) = *seen.get_or_insert((progress, now));
            let options = subscriber.options();
            let stalled = options.stall_timeout.is_some_and(|timeout| now - since >= timeout);
            if stalled {
                log::warn!("{}: closed, because it held up publishers and took nothing", options.name);
                subscriber.close(DropReason::Stalled);
            }
            !stalled
        });
        let mut state = self.0.lock();
        state.watched.append(&mut watched);
        state.alerted |= !state.watched.is_empty();
    }
}
