//! Stopping a broker's protocols together, without losing what can still be delivered.

use std::time::{Duration, Instant};

use bellwire_core::{DropReason, Status};

use crate::Runtime;

/// Draining ends when no subscriber has taken an event for this long.
const DRAIN_PATIENCE: Duration = Duration::from_secs(2);
/// How long clients then get to take their last replies and goodbyes.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
const RECHECK_INTERVAL: Duration = Duration::from_millis(2);

/// A running protocol, as its broker sees it.
pub trait Service: Send + Sync {
    /// Lines for people that say where it listens, if it does.
    fn describe(&self) -> Option<String>;

    /// Starts to say goodbye to its clients, once there is nothing more to deliver.
    fn close(&self);

    /// Whether its goodbyes are over. Accepted connections are waited for anyway.
    fn is_closed(&self) -> bool;
}

/// Refuses new events, delivers the queued ones for at most `drain_timeout`, and closes
/// `services`. What is left is dropped, counted. It blocks the calling thread.
pub fn stop(runtime: &Runtime, services: &[&dyn Service], drain_timeout: Duration) {
    let hub = runtime.hub();
    hub.stop_intake();
    let mut last_progress = (0, Instant::now());
    wait_until(drain_timeout, || {
        let (mut settled, mut drained) = (0, true);
        for subscriber in hub.subscribers() {
            let stats = subscriber.stats();
            settled += stats.delivered + stats.dropped.total();
            let can_wait = stats.status != Status::Active || subscriber.options().outlives_broker;
            drained &= stats.blocking == 0 && (stats.queued.events == 0 || can_wait);
        }
        if settled != last_progress.0 {
            last_progress = (settled, Instant::now());
            // A channel that was just let go may be moving its backlog, so look once more.
            return false;
        }
        drained || last_progress.1.elapsed() >= DRAIN_PATIENCE
    });
    for service in services {
        service.close();
    }
    let remaining = hub.subscribers().into_iter().filter(|subscriber| !subscriber.options().outlives_broker);
    for subscriber in remaining {
        subscriber.close(DropReason::Shutdown);
    }
    wait_until(CLOSE_TIMEOUT, || {
        runtime.connections().used() == 0 && services.iter().all(|service| service.is_closed())
    });
}

fn wait_until(limit: Duration, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() && start.elapsed() < limit {
        std::thread::sleep(RECHECK_INTERVAL);
    }
}
