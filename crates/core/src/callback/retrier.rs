//! Calls one subscriber back, and decides after a failure when to call again and with what.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use super::failures::FailureLog;
use super::{Backoff, CallbackDriver, NO_ANSWER, Outcome, RetryPolicy, Timer};
use crate::named::Consumer;
use crate::queue::block::Run;
use crate::{DropReason, Inbox, Load};

/// An event that has failed this many times on its own may be the cause, so from then on later events are tried too.
const FAILURES_TO_SUSPECT: u32 = 8;
/// How many are tried after each of its failures. If the receiver is what is failing, that is all the extra load on it.
const PROBES_MAX: usize = 256;

/// Delivers the inbox's events through `driver`, in order, until the inbox ends, and returns why it
/// did. If the subscriber was closed, whatever is undelivered has been counted as dropped.
// As an `async fn`, its future would hold each argument twice, and there is one for every subscriber.
pub fn deliver<'a>(
    inbox: Inbox,
    driver: &'a mut dyn CallbackDriver,
    policy: RetryPolicy,
    timer: &'a mut dyn Timer,
) -> impl Future<Output = DropReason> + 'a {
    if let Some(address) = driver.address() {
        inbox.subscriber().set_address(Some(address.into()));
    }
    // An earlier driver's failure says nothing about this one.
    inbox.subscriber().set_failure(None);
    let mut retrier = Retrier { inbox, driver, policy, timer, events_max: usize::MAX, failures: None };
    async move {
        loop {
            if let Err(reason) = retrier.deliver_next().await {
                return retrier.inbox.close(reason);
            }
        }
    }
}

/// Closes a named subscriber unless another inbox takes over from this one within `timeout`.
pub async fn await_return(inbox: Inbox, timeout: Duration, timer: &mut dyn Timer) {
    let Some(deadline) = timer.now().checked_add(timeout) else { return };
    if pause_until(&inbox, timer, deadline).await.is_ok() {
        close(&inbox, DropReason::Unreachable, "it did not come back within its timeout");
    }
}

struct Retrier<'a> {
    inbox: Inbox,
    driver: &'a mut dyn CallbackDriver,
    policy: RetryPolicy,
    timer: &'a mut dyn Timer,
    /// After a failure, a named subscriber's parcels start at one event and double.
    events_max: usize,
    /// Made at the first failure, which most subscribers never have.
    failures: Option<Box<FailureLog>>,
}

impl Retrier<'_> {
    /// Waits for a parcel or a probe, and calls until some of it is settled.
    async fn deliver_next(&mut self) -> Result<(), DropReason> {
        self.take().await?;
        match self.call().await? {
            outcome if outcome.cause().is_none() => {
                self.events_max = self.events_max.saturating_mul(2);
                self.settle(&outcome);
                Ok(())
            }
            // Boxed, since this future would be half the size of every subscriber's.
            failure => Box::pin(self.persist(failure)).await,
        }
    }

    /// Goes on after a call has failed.
    async fn persist(&mut self, mut last: Outcome) -> Result<(), DropReason> {
        let timeout = self.policy.away_timeout.or(self.inbox.subscriber().options().stall_timeout);
        let mut backoff = Backoff::new(self.policy.first_pause, self.policy.longest_pause);
        let (mut declines, mut failures) = (0, 0_u32);
        let mut unavailable_since = None;
        let outcome = loop {
            let failed_at = self.timer.now();
            let mut retry_by = None;
            match last {
                // It is known to fail while others do not, so this says nothing about the subscriber.
                Outcome::Failed(_) if self.inbox.holds_retry() => {
                    self.inbox.set_aside(Some(failed_at));
                    if unavailable_since.is_none() {
                        break None;
                    }
                    self.take_by(failed_at + self.policy.longest_pause).await?;
                    last = self.call().await?;
                    continue;
                }
                Outcome::Gone(why) => return Err(self.give_up(DropReason::Disconnected, &why)),
                Outcome::Declined(_) if declines + 1 < self.policy.declines_max => declines += 1,
                outcome @ (Outcome::Unavailable(_) | Outcome::Failed(_)) => {
                    let why = outcome.cause().unwrap_or_default();
                    if matches!(outcome, Outcome::Failed(_)) && self.inbox.is_leased() && self.events_max == 1 {
                        failures = failures.saturating_add(1);
                        if failures >= FAILURES_TO_SUSPECT && self.try_others().await? {
                            break None;
                        }
                    }
                    let now = self.timer.now();
                    let since = *unavailable_since.get_or_insert(now);
                    if timeout.is_some_and(|timeout| now - since >= timeout) {
                        return Err(self.give_up(DropReason::Unreachable, why));
                    }
                    retry_by = if now - since >= self.policy.inactive_after {
                        self.inbox.set_active(false);
                        timeout.and_then(|timeout| since.checked_add(timeout))
                    } else {
                        since.checked_add(self.policy.inactive_after)
                    };
                }
                outcome => break Some(outcome),
            }
            if self.inbox.is_leased() {
                // Taking them anew lets higher priorities in, and expired events out.
                self.inbox.put_back();
                self.events_max = 1;
            }
            let retry_at = failed_at + backoff.pause();
            pause_until(&self.inbox, self.timer, retry_by.map_or(retry_at, |latest| latest.min(retry_at))).await?;
            // With nothing to send, a ping shows whether it is back.
            self.take_by(self.timer.now() + self.policy.longest_pause).await?;
            last = self.call().await?;
        };
        if unavailable_since.is_some() {
            self.inbox.set_active(true);
        }
        self.events_max = self.events_max.saturating_mul(2);
        if let Some(outcome) = outcome {
            self.settle(&outcome);
        }
        if failures >= FAILURES_TO_SUSPECT {
            self.inbox.put_back();
            self.inbox.with_consumer(Consumer::restore_unscheduled);
        }
        Ok(())
    }

    fn settle(&mut self, outcome: &Outcome) {
        match outcome {
            Outcome::Delivered => self.inbox.delivered(usize::MAX),
            Outcome::DeliveredFirst(count) => self.inbox.delivered(*count),
            Outcome::RefusedFirst(why) => self.inbox.dropped(1, DropReason::Refused, why),
            Outcome::Unconfirmed(why) => self.inbox.dropped(usize::MAX, DropReason::Unconfirmed, why),
            _ => self.inbox.dropped(usize::MAX, DropReason::Refused, outcome.cause().unwrap_or_default()),
        }
    }

    fn limit(&self) -> Load {
        let limit = self.driver.parcel_limit();
        Load { events: limit.events.min(self.events_max), ..limit }
    }

    /// Queues again what was set aside and is due. Returns when more will be.
    fn retry_due(&mut self) -> Option<Instant> {
        if !self.inbox.is_leased() || !self.inbox.parcel().is_empty() {
            return None;
        }
        self.inbox.resend_overdue(self.timer.now())
    }

    async fn take(&mut self) -> Result<(), DropReason> {
        let (limit, mut ping_at) = (self.limit(), None);
        poll_fn(|context| {
            loop {
                let retry_at = self.retry_due();
                if let taken @ Poll::Ready(_) = self.inbox.poll_take(context, limit) {
                    return taken;
                }
                ping_at = ping_at.or_else(|| Some(self.timer.now() + self.policy.ping_interval?));
                let Some(deadline) = retry_at.into_iter().chain(ping_at).min() else { return Poll::Pending };
                ready!(self.timer.poll_until(context, deadline));
                if Some(deadline) == ping_at {
                    return Poll::Ready(Ok(()));
                }
            }
        })
        .await?;
        if !self.policy.gather.is_zero() && (1..limit.events).contains(&self.inbox.parcel().len()) {
            let deadline = self.timer.now() + self.policy.gather;
            pause_until(&self.inbox, self.timer, deadline).await?;
            self.inbox.top_up(limit);
        }
        Ok(())
    }

    /// Takes what is queued, waiting until `deadline` at most for it to come from disk. Returns whether any did.
    async fn take_by(&mut self, deadline: Instant) -> Result<bool, DropReason> {
        let limit = self.limit();
        poll_fn(|context| match self.inbox.poll_take(context, limit) {
            Poll::Pending if self.inbox.subscriber().queued().events > 0 => {
                self.timer.poll_until(context, deadline).map(Ok)
            }
            Poll::Pending => Poll::Ready(Ok(())),
            ready => ready,
        })
        .await?;
        Ok(!self.inbox.parcel().is_empty())
    }

    /// The parcel's one event keeps failing, so this tries those behind it. Returns whether one of them succeeded.
    ///
    /// Those that fail too are set aside with no retry time. If the subscriber was only down, they then come in order.
    async fn try_others(&mut self) -> Result<bool, DropReason> {
        let suspect = self.inbox.take_parcel();
        for _ in 0..PROBES_MAX {
            if !self.take_by(self.timer.now() + self.policy.longest_pause).await? {
                break;
            }
            match self.call().await? {
                Outcome::Delivered => return self.try_suspect_again(suspect).await.map(|()| true),
                Outcome::Failed(_) => {
                    let now = self.inbox.holds_retry().then(|| self.timer.now());
                    self.inbox.set_aside(now);
                }
                refusal @ (Outcome::Refused(_) | Outcome::RefusedFirst(_)) => self.settle(&refusal),
                _ => break,
            }
        }
        Ok(false)
    }

    /// The parcel has just succeeded where `suspect` did not. If that fails once more it is the cause, and is set aside.
    async fn try_suspect_again(&mut self, suspect: VecDeque<Run>) -> Result<(), DropReason> {
        let witness = self.inbox.take_parcel();
        self.inbox.restore_parcel(suspect);
        match self.call().await? {
            Outcome::Failed(_) => {
                let now = self.timer.now();
                self.inbox.set_aside(Some(now));
                self.inbox.with_consumer(|consumer, _| consumer.schedule_unscheduled(now));
                self.inbox.restore_parcel(witness);
                self.inbox.delivered(usize::MAX);
            }
            // It was not the cause after all. The witness stays unsettled, and comes again in its place.
            Outcome::Delivered => self.inbox.delivered(usize::MAX),
            _ => {}
        }
        Ok(())
    }

    /// Makes one call. It is abandoned at its timeout, or a little after the inbox ends.
    async fn call(&mut self) -> Result<Outcome, DropReason> {
        let timeout = self.policy.call_timeout.or(self.inbox.subscriber().options().stall_timeout);
        let mut deadline = timeout.and_then(|timeout| self.timer.now().checked_add(timeout));
        let parcel = self.inbox.parcel();
        let mut call = if parcel.is_empty() { self.driver.ping() } else { self.driver.deliver(parcel) };
        let mut ended = None;
        let outcome = poll_fn(|context| {
            if let Poll::Ready(outcome) = call.as_mut().poll(context) {
                return Poll::Ready(Some(outcome));
            }
            if ended.is_none()
                && let Poll::Ready(reason) = self.inbox.poll_ended(context)
            {
                ended = Some(reason);
                deadline = Some(self.timer.now() + self.policy.closing_grace);
            }
            deadline.map_or(Poll::Pending, |deadline| self.timer.poll_until(context, deadline).map(|()| None))
        })
        .await;
        drop(call);
        let outcome = match (outcome, ended) {
            // The queue is another's now, and this one's failure says nothing about that one.
            (outcome, Some(reason))
                if self.inbox.is_leased() && outcome.as_ref().is_none_or(|outcome| outcome.cause().is_some()) =>
            {
                return Err(reason);
            }
            (Some(outcome), _) => outcome,
            (None, None) if self.inbox.is_leased() => Outcome::Unavailable(NO_ANSWER.into()),
            (None, ended) => {
                let reason = ended.unwrap_or_else(|| close(&self.inbox, DropReason::Stalled, NO_ANSWER));
                self.inbox.dropped(usize::MAX, DropReason::Unconfirmed, NO_ANSWER);
                return Err(reason);
            }
        };
        if ended.is_none() {
            self.report(&outcome);
        }
        Ok(outcome)
    }

    /// Puts a failure, or the end of one, in the log and the status.
    fn report(&mut self, outcome: &Outcome) {
        let of_addresses = self.driver.failure();
        let is_healthy = self.failures.is_none() && of_addresses.is_none() && outcome.cause().is_none();
        // One that is gone is closed next, which logs the cause.
        if is_healthy || matches!(outcome, Outcome::Gone(_)) {
            return;
        }
        let (subscriber, failures) = (self.inbox.subscriber(), self.failures.get_or_insert_default());
        if of_addresses.is_none() {
            failures.record(&subscriber.options().name, outcome, self.timer.now());
        }
        subscriber.set_failure(of_addresses.or_else(|| failures.cause().cloned()));
    }

    fn give_up(&mut self, reason: DropReason, why: &str) -> DropReason {
        let ended = close(&self.inbox, reason, why);
        if ended == reason {
            self.inbox.dropped(usize::MAX, reason, why);
        }
        ended
    }
}

async fn pause_until(inbox: &Inbox, timer: &mut dyn Timer, deadline: Instant) -> Result<(), DropReason> {
    poll_fn(|context| match inbox.poll_ended(context) {
        Poll::Ready(reason) => Poll::Ready(Err(reason)),
        Poll::Pending => timer.poll_until(context, deadline).map(Ok),
    })
    .await
}

fn close(inbox: &Inbox, reason: DropReason, why: &str) -> DropReason {
    let ended = inbox.close(reason);
    if ended == reason {
        log::warn!("{}: closed, {reason}: {}", inbox.subscriber().options().name, why.escape_debug());
    }
    ended
}
