//! Where every channel and subscriber reports what it drops.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Hub;
use crate::queue::block::{Block, Run};
use crate::queue::drops::{self, DEAD_LETTER_TOKENS};
use crate::routing::fan_out::Source;
use crate::{DropCounts, DropReason, Loss};

/// Drops are logged at most this often.
const LOG_INTERVAL: Duration = Duration::from_secs(1);

impl Hub {
    /// All the events ever dropped, by any channel or subscriber.
    pub fn dropped(&self) -> DropCounts {
        self.0.drops.lock().totals
    }

    /// The last few drops, oldest first.
    pub fn recent_losses(&self) -> Vec<(Instant, Loss)> {
        self.0.drops.lock().recent.clone()
    }

    pub(super) fn log_drops_if_due(&self, now: Instant) {
        if self.0.drops.lock().is_flushed() {
            return;
        }
        let mut last_logged = self.0.last_logged.lock();
        if last_logged.is_some_and(|last| now - last < LOG_INTERVAL) {
            self.0.watchdog.alert.notify();
        } else {
            *last_logged = Some(now);
            self.0.drops.lock().remember(now);
            self.log_drops();
        }
    }

    pub(super) fn log_drops(&self) {
        let (lines, unlisted) = self.0.drops.lock().take_lines();
        for line @ Loss { owner, reason, first_subject, events, .. } in &lines {
            log::warn!(dropped_by = &**owner, reason = reason.as_str(), events, subject = first_subject.as_str(); "{line}");
        }
        if unlisted > 0 {
            log::warn!(events = unlisted; "dropped {unlisted} more event(s) elsewhere");
        }
    }

    pub(crate) fn log_drop(&self, owner: &Arc<str>, reason: DropReason, detail: &str, events: usize) {
        self.log_drop_on(owner, reason, b"", detail, events);
    }

    fn log_drop_on(&self, owner: &Arc<str>, reason: DropReason, subject: &[u8], detail: &str, events: usize) {
        self.0.drops.lock().record(owner, reason, subject, detail, events);
        self.0.watchdog.alert.notify();
    }

    /// The caller has counted `runs` as its own drops, and holds no router or subscriber lock.
    pub(crate) fn report_drops(&self, owner: &Arc<str>, reason: DropReason, detail: &str, runs: &[Run]) {
        let Some(first) = runs.iter().find(|run| !run.span.events.is_empty()) else { return };
        let events = runs.iter().map(|run| run.span.events.len()).sum();
        self.log_drop_on(owner, reason, first.block.get(first.span.events.start).subject, detail, events);
        self.offer_dead_letters(owner, reason, detail, runs);
    }

    pub(crate) fn wants_dead_letters(&self) -> bool {
        self.routes().is_some_and(|routes| routes.reach_below(&DEAD_LETTER_TOKENS))
            || self.0.router.read().table.trie.reaches_below(&DEAD_LETTER_TOKENS)
    }

    pub(crate) fn offer_dead_letters(&self, owner: &str, reason: DropReason, detail: &str, runs: &[Run]) {
        // A user who may read dead letters would otherwise get the very events that it was denied.
        if reason != DropReason::Denied && self.wants_dead_letters() {
            drops::dead_letters(owner, reason, detail, runs, |batch| {
                let block = Block::new(batch, &self.0.budget);
                self.route(&self.apply_routes(&block, None).unwrap_or(block), Source::Broker);
            });
        }
    }
}
