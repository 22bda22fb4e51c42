//! Whether the broker is working, stopping or broken.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Hub;

#[derive(Default)]
pub(super) struct Health {
    stopping: AtomicBool,
    failure: OnceLock<String>,
}

impl Hub {
    /// Refuses all further batches. What has been accepted, or is waiting, is still delivered.
    pub fn stop_intake(&self) {
        self.0.health.stopping.store(true, Relaxed);
    }

    /// Whether it has stopped taking batches.
    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.0.health.stopping.load(Relaxed)
    }

    /// Records that a part of the broker has died, and refuses all further batches. The first cause is kept.
    pub fn fail(&self, cause: String) {
        log::error!("the broker has failed: {cause}");
        self.0.health.failure.get_or_init(|| cause);
        self.stop_intake();
    }

    /// Why the broker has failed, if it has.
    pub fn failure(&self) -> Option<&str> {
        self.0.health.failure.get().map(String::as_str)
    }
}
