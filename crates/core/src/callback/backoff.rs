//! Growing pauses between attempts.

use std::time::Duration;

/// The pauses between attempts at anything that may fail for a while. Each is twice the one before.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    last: Option<Duration>,
}

impl Backoff {
    /// For reaching another server.
    pub const CONNECTING: Self = Self::new(Duration::from_millis(20), Duration::from_secs(2));

    /// Pauses that grow from `first` to `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, last: None }
    }

    /// Whether there has been no pause yet. Only the first failure is worth a line in the log.
    pub fn is_fresh(&self) -> bool {
        self.last.is_none()
    }

    /// The next pause.
    pub fn pause(&mut self) -> Duration {
        *self.last.insert(self.last.map_or(self.first, |last| last.saturating_mul(2).min(self.longest)))
    }
}
