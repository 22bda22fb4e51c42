//! Whether the broker is working, stopping or broken.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Poll;

use event_listener::Event;

use super::Hub;
use crate::DropReason;

#[derive(Default)]
pub(super) struct Health {
    stop_announced: AtomicBool,
    stopping: AtomicBool,
    failure: OnceLock<String>,
    /// Notified when a stop is announced, and when the broker fails.
    changed: Event,
}

impl Health {
    async fn wait_for<'a, T>(&'a self, check: impl Fn(&'a Self) -> Option<T>) -> T {
        loop {
            // Listening first, so that a change just after the check is not missed.
            let changed = self.changed.listen();
            if let Some(found) = check(self) {
                return found;
            }
            changed.await;
        }
    }
}

impl Hub {
    /// Announces that the broker will stop soon, so that clients can move to another. Events are still accepted.
    pub fn announce_stop(&self) {
        self.0.health.stop_announced.store(true, SeqCst);
        self.0.health.changed.notify(usize::MAX);
    }

    /// Whether a stop has been announced.
    #[inline]
    pub fn is_stop_announced(&self) -> bool {
        self.0.health.stop_announced.load(SeqCst)
    }

    /// Waits until a stop has been announced. Any number of tasks may wait, and may cancel their wait.
    pub async fn stop_announced(&self) {
        self.0.health.wait_for(|health| health.stop_announced.load(SeqCst).then_some(())).await;
    }

    /// Refuses all further batches. What has been accepted, or is waiting, is still delivered.
    pub fn stop_intake(&self) {
        self.0.health.stopping.store(true, Relaxed);
    }

    /// Whether it has stopped taking batches.
    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.0.health.stopping.load(Relaxed)
    }

    /// Records that a part of the broker has died, and refuses all further batches and those that are waiting.
    /// The first cause is kept. The caller holds none of the hub's locks.
    pub fn fail(&self, cause: String) {
        log::error!("the broker has failed: {cause}");
        if self.0.health.failure.set(cause).is_err() {
            return;
        }
        self.stop_intake();
        self.0.health.changed.notify(usize::MAX);
        // What holds up a channel may never move again.
        for channel in self.metrics().channels() {
            channel.close(DropReason::Shutdown);
        }
    }

    /// Runs `work`, which is the broker's `part`. If that panics, the broker [fails](Self::fail), and this is `None`.
    pub fn catch_panic<T>(&self, part: &str, work: impl FnOnce() -> T) -> Option<T> {
        match catch_unwind(AssertUnwindSafe(work)) {
            Ok(output) => Some(output),
            Err(payload) => {
                let formatted = payload.downcast_ref::<String>().map(String::as_str);
                let message = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
                self.fail(format!("{part} panicked: {message}"));
                None
            }
        }
    }

    /// Why the broker has failed, if it has.
    pub fn failure(&self) -> Option<&str> {
        self.0.health.failure.get().map(String::as_str)
    }

    /// Waits until the broker has failed, and returns the cause.
    pub async fn failed(&self) -> &str {
        self.0.health.wait_for(|health| health.failure.get()).await
    }

    /// Waits for `future`, or gives the cause if the broker fails before that is ready.
    pub async fn unless_failed<T>(&self, future: impl Future<Output = T>) -> Result<T, &str> {
        let (mut future, mut failed) = (pin!(future), pin!(self.failed()));
        poll_fn(|context| match future.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => failed.as_mut().poll(context).map(Err),
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::HubOptions;

    #[test]
    fn an_announced_stop_wakes_every_waiter_and_intake_goes_on() {
        let hub = Hub::new(HubOptions::default());
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| pollster::block_on(hub.stop_announced()));
            }
            assert!(!hub.is_stop_announced());
            hub.announce_stop();
        });
        assert!(hub.is_stop_announced() && !hub.is_stopping());
    }
}
