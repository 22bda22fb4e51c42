//! Tells the operator why calls to an address fail, and when they work again.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Outcome;

/// An address logs a lasting failure once in this time, and at most [`WARNINGS_MAX`] failures in all.
const LOG_INTERVAL: Duration = Duration::from_secs(60);
const WARNINGS_MAX: u32 = 5;
/// A cause may quote the peer.
const CAUSE_CHARS_MAX: usize = 300;

/// The failures of one callback address.
#[derive(Default)]
pub(super) struct FailureLog {
    /// Why the last call failed, if it did.
    cause: Option<Arc<str>>,
    failures_in_a_row: u64,
    /// The last warning and its time, unless a recovery has been logged since.
    logged: Option<(Arc<str>, Instant)>,
    interval_start: Option<Instant>,
    warnings_in_interval: u32,
}

impl FailureLog {
    pub(super) fn cause(&self) -> Option<&Arc<str>> {
        self.cause.as_ref()
    }

    /// Records a call to the address that the log calls `name`.
    pub(super) fn record(&mut self, name: impl Display, outcome: &Outcome, now: Instant) {
        let Some(cause) = outcome.cause().map(printable) else {
            if self.logged.take().is_some() {
                log::info!("{name}: calls work again, after {} failed attempt(s)", self.failures_in_a_row);
            }
            (self.cause, self.failures_in_a_row) = (None, 0);
            return;
        };
        self.failures_in_a_row += 1;
        // These end in a drop, which is logged with its cause.
        let is_drop = matches!(outcome, Outcome::Refused(_) | Outcome::RefusedFirst(_) | Outcome::Unconfirmed(_));
        if !is_drop && self.admit_warning(&cause, now) {
            match self.failures_in_a_row {
                1 => log::warn!("{name}: a call failed: {cause}"),
                count => log::warn!("{name}: {count} attempts in a row failed: {cause}"),
            }
        }
        self.cause = Some(cause);
    }

    /// Returns whether to log `cause` now, and counts it if so.
    fn admit_warning(&mut self, cause: &Arc<str>, now: Instant) -> bool {
        if self.interval_start.is_none_or(|start| now - start >= LOG_INTERVAL) {
            (self.interval_start, self.warnings_in_interval) = (Some(now), 0);
        }
        let is_repeat = self.logged.as_ref().is_some_and(|(last, at)| last == cause && now - *at < LOG_INTERVAL);
        if is_repeat || self.warnings_in_interval == WARNINGS_MAX {
            return false;
        }
        self.warnings_in_interval += 1;
        self.logged = Some((cause.clone(), now));
        true
    }
}

/// The start of `text`, as one line.
fn printable(text: &str) -> Arc<str> {
    let letters = text.chars().take(CAUSE_CHARS_MAX);
    letters.map(|letter| if letter.is_control() { ' ' } else { letter }).collect::<String>().into()
}
