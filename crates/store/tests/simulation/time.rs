//! The made-up clock, and wakers that only remember being woken.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

/// In milliseconds since the Unix epoch.
pub type Time = u64;

pub struct Clock {
    origin: Instant,
    elapsed: AtomicU64,
}

impl Clock {
    const START: Time = 1_800_000_000_000;

    pub fn new() -> Self {
        Self { origin: Instant::now(), elapsed: 0.into() }
    }

    pub fn time(&self) -> Time {
        Self::START + self.elapsed.load(Relaxed)
    }

    pub fn advance(&self, milliseconds: u64) {
        self.elapsed.fetch_add(milliseconds, Relaxed);
    }
}

impl bellwire_store::Clock for Clock {
    fn now(&self) -> Duration {
        Duration::from_millis(self.time())
    }

    fn instant(&self) -> Instant {
        self.origin + Duration::from_millis(self.elapsed.load(Relaxed))
    }
}

/// Stands for a task. One is polled only when it has been woken, so a lost wake-up shows as a hang.
pub struct Task(AtomicBool);

impl Task {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(true.into()))
    }

    /// Its waker, if it has been woken since the last call.
    pub fn take_turn(self: &Arc<Self>) -> Option<Waker> {
        self.0.swap(false, Relaxed).then(|| self.clone().into())
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}
