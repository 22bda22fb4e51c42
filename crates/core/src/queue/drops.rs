//! What happens to an event that is given up: a count, a line in the log and a dead letter.

use std::fmt::{self, Write};
use std::sync::Arc;
use std::time::Instant;

use crate::queue::block::Run;
use crate::{Batch, Event};

/// A dropped event is offered again on this prefix followed by its subject.
pub const DEAD_LETTER_PREFIX: &str = "$BW.dead.";
/// The header that says why a dead letter was dropped.
pub const DROP_REASON_HEADER: &str = "Bellwire-Drop-Reason";
/// The header that names the subscriber or channel that dropped it.
pub const DROPPED_BY_HEADER: &str = "Bellwire-Dropped-By";
/// The header that says more about why, if there is more to say.
pub const DROP_DETAIL_HEADER: &str = "Bellwire-Drop-Detail";
/// The prefix as the router sees it.
pub(crate) const DEAD_LETTER_TOKENS: [&[u8]; 2] = [b"$BW", b"dead"];
/// Dead letters for a whole lost queue are routed in batches of about this size.
const DEAD_LETTER_BATCH_BYTES: usize = 64 << 10;
/// The most lines that one round of logging writes before it sums up the rest.
const LOG_LINES_MAX: usize = 8;
const RECENT_MAX: usize = 32;

/// Why an event was given up, or a subscriber closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DropReason {
    /// The channel was full and set to reject.
    ChannelFull,
    /// The subscriber's queue was full, and it was inactive, or set to reject or to drop its oldest.
    QueueFull,
    /// The subscriber will never take this event: it is too large, say, or cannot be converted.
    Refused,
    /// The event was sent, but nothing shows that it was handled. Resending could repeat it.
    Unconfirmed,
    /// The subscriber left, or its channel was destroyed.
    Disconnected,
    /// The subscriber could not be reached for its whole timeout.
    Unreachable,
    /// The subscriber made no progress for its whole stall timeout.
    Stalled,
    /// The broker stopped.
    Shutdown,
    /// The kernel dropped a datagram, because the broker was behind.
    Overrun,
    /// A datagram was not a valid event.
    Malformed,
    /// Its publisher counts it as sent, but it never came.
    Missing,
    /// Its time to live ran out while it was queued.
    Expired,
    /// Its publisher had used its sequence number, or a higher one.
    Duplicate,
    /// It could not be written to disk.
    NotStored,
    /// It could not be read back from disk.
    Damaged,
    /// Another inbox took over a named subscriber's queue. Nothing is dropped for this.
    Replaced,
    /// The subscriber had lost its login, or the right to the subscription.
    Denied,
    /// A filter could not be worked out for it, so nobody knows whether it was wanted.
    Undecided,
}

impl DropReason {
    /// Every reason.
    pub const ALL: [Self; 18] = [
        Self::ChannelFull,
        Self::QueueFull,
        Self::Refused,
        Self::Unconfirmed,
        Self::Disconnected,
        Self::Unreachable,
        Self::Stalled,
        Self::Shutdown,
        Self::Overrun,
        Self::Malformed,
        Self::Missing,
        Self::Expired,
        Self::Duplicate,
        Self::NotStored,
        Self::Damaged,
        Self::Replaced,
        Self::Denied,
        Self::Undecided,
    ];

    /// The word that logs and dead letters use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ChannelFull => "channel-full",
            Self::QueueFull => "queue-full",
            Self::Refused => "refused",
            Self::Unconfirmed => "unconfirmed",
            Self::Disconnected => "disconnected",
            Self::Unreachable => "unreachable",
            Self::Stalled => "stalled",
            Self::Shutdown => "shutdown",
            Self::Overrun => "overrun",
            Self::Malformed => "malformed",
            Self::Missing => "missing",
            Self::Expired => "expired",
            Self::Duplicate => "duplicate",
            Self::NotStored => "not-stored",
            Self::Damaged => "damaged",
            Self::Replaced => "replaced",
            Self::Denied => "denied",
            Self::Undecided => "undecided",
        }
    }
}

impl fmt::Display for DropReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// Dropped events, by reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DropCounts([u64; DropReason::ALL.len()]);

impl DropCounts {
    /// How many were dropped for `reason`.
    pub fn get(&self, reason: DropReason) -> u64 {
        self.0[reason as usize]
    }

    /// How many were dropped in all.
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    pub(crate) fn add(&mut self, reason: DropReason, events: usize) {
        self.0[reason as usize] += events as u64;
    }
}

/// The broker's totals, and the drops that have not been logged yet.
#[derive(Default)]
pub(crate) struct DropLog {
    pub(crate) totals: DropCounts,
    /// Oldest first.
    pub(crate) recent: Vec<(Instant, Loss)>,
    lines: Vec<Loss>,
    unlisted: usize,
}

/// Events that one subscriber or channel has dropped for one reason, at about one time.
#[derive(Clone, Debug)]
pub struct Loss {
    /// Its name.
    pub owner: Arc<str>,
    /// Why.
    pub reason: DropReason,
    /// The first one's subject, if it had got as far as having one.
    pub first_subject: String,
    /// More about why the first was dropped, if there is more to say.
    pub first_detail: String,
    /// How many.
    pub events: usize,
}

impl DropLog {
    pub(crate) fn record(&mut self, owner: &Arc<str>, reason: DropReason, subject: &[u8], detail: &str, events: usize) {
        self.totals.add(reason, events);
        if let Some(line) = self.lines.iter_mut().find(|line| line.reason == reason && line.owner == *owner) {
            line.events += events;
        } else if self.lines.len() < LOG_LINES_MAX {
            let first_subject = crate::subject::redact(subject);
            self.lines.push(Loss {
                owner: owner.clone(),
                reason,
                first_subject,
                first_detail: one_line(detail),
                events,
            });
        } else {
            self.unlisted += events;
        }
    }

    /// Keeps what has not been logged yet as having happened at `now`.
    pub(crate) fn remember(&mut self, now: Instant) {
        self.recent.extend(self.lines.iter().map(|line| (now, line.clone())));
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_MAX));
    }

    pub(crate) fn is_flushed(&self) -> bool {
        self.lines.is_empty()
    }

    /// What has been recorded since the last call, and how many more events there were no lines for.
    pub(crate) fn take_lines(&mut self) -> (Vec<Loss>, usize) {
        (std::mem::take(&mut self.lines), std::mem::take(&mut self.unlisted))
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { owner, reason, first_detail, events, .. } = self;
        let separator = if first_detail.is_empty() { "" } else { ": " };
        write!(formatter, "{}: dropped {events} event(s), {reason}{separator}{first_detail}", one_line(owner))
    }
}

/// Copies `runs` under the dead-letter prefix, with headers that say why, and calls `route` on
/// each batch. A dead letter never gets a dead letter of its own.
pub(crate) fn dead_letters(owner: &str, reason: DropReason, detail: &str, runs: &[Run], mut route: impl FnMut(Batch)) {
    let mut why = format!("{DROP_REASON_HEADER}: {reason}\r\n{DROPPED_BY_HEADER}: {}\r\n", one_line(owner));
    if !detail.is_empty() {
        let _ = write!(why, "{DROP_DETAIL_HEADER}: {}\r\n", one_line(detail));
    }
    let mut batch = Batch::default();
    for event in runs.iter().flat_map(|run| run.span.events.clone().map(|index| run.block.get(index))) {
        // The header finds one that a route has given another subject.
        if event.subject.starts_with(DEAD_LETTER_PREFIX.as_bytes()) || event.header(DROP_REASON_HEADER).is_some() {
            continue;
        }
        let subject = [DEAD_LETTER_PREFIX.as_bytes(), event.subject].concat();
        let own_headers = event.header_lines().flat_map(|(name, value)| [name, b": ", value, b"\r\n"]);
        let headers = [why.as_bytes()].into_iter().chain(own_headers).collect::<Vec<_>>().concat();
        // Only a subject too long for the prefix fails. That drop is still counted and logged.
        let _ = batch.push(Event { subject: &subject, headers: &headers, reply: b"", ..event });
        if batch.load().bytes >= DEAD_LETTER_BATCH_BYTES {
            route(std::mem::take(&mut batch));
        }
    }
    if !batch.is_empty() {
        route(batch);
    }
}

/// Keeps a peer's text from starting a new header or log line.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_drops_makes_few_lines_that_add_up() {
        let mut log = DropLog::default();
        for number in 0..1000 {
            log.record(&format!("s{}", number % 10).into(), DropReason::Refused, b"a", "too\nbig", 2);
        }
        let (lines, unlisted) = log.take_lines();
        assert_eq!((lines.len(), unlisted), (LOG_LINES_MAX, 400));
        assert_eq!(lines[0].to_string(), "s0: dropped 200 event(s), refused: too big");
        assert_eq!(log.totals.total(), 2000);
        assert!(log.is_flushed());
    }
}
