//! Stopping a broker's protocols together, without losing what can still be delivered.

use std::time::{Duration, Instant};

use crate::Shell;

/// Draining ends when no backlog has shrunk for this long.
const DRAIN_PATIENCE: Duration = Duration::from_secs(2);
/// How long clients then get to take their last replies and goodbyes.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
const RECHECK_INTERVAL: Duration = Duration::from_millis(2);

/// A running protocol, as its broker sees it when stopping. The methods are called in order.
pub trait Service: Send + Sync {
    /// Refuses new events, and goes on delivering.
    fn stop_intake(&self);

    /// How many events its reachable subscribers have yet to get.
    fn backlog(&self) -> usize;

    /// Drops what is left, counted, and starts to say goodbye to its clients.
    fn close(&self);

    /// Whether its goodbyes are over. Accepted connections are waited for anyway.
    fn is_closed(&self) -> bool;
}

/// Drains `services` for at most `drain_timeout`, and closes them. It blocks the calling thread.
pub fn stop(shell: &Shell, services: &[&dyn Service], drain_timeout: Duration) {
    services.iter().for_each(|service| service.stop_intake());
    let mut least = (usize::MAX, Instant::now());
    wait_until(drain_timeout, || {
        let backlog = services.iter().map(|service| service.backlog()).sum();
        if backlog < least.0 {
            least = (backlog, Instant::now());
        }
        backlog == 0 || least.1.elapsed() >= DRAIN_PATIENCE
    });
    services.iter().for_each(|service| service.close());
    wait_until(CLOSE_TIMEOUT, || shell.connections().used() == 0 && services.iter().all(|service| service.is_closed()));
}

fn wait_until(limit: Duration, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() && start.elapsed() < limit {
        std::thread::sleep(RECHECK_INTERVAL);
    }
}
