//! The one state machine that calls subscribers back, whatever their protocol.

use std::borrow::Cow;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::{DropReason, Inbox, Load, Parcel, Subscriber};

/// What a call to a subscriber came to. The text says why, for the log and the dead letter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It handled the events, or answered the ping.
    Delivered,
    /// It is away or busy, and surely did not handle them. They are sent again until it expires.
    Unavailable(Cow<'static, str>),
    /// It surely did not handle them, perhaps because of what they are. They are sent a few more times.
    Declined(Cow<'static, str>),
    /// It will never take these events.
    Refused(Cow<'static, str>),
    /// It may have handled them, so they are not sent again.
    Unconfirmed(Cow<'static, str>),
    /// It says that it has gone for good.
    Gone(Cow<'static, str>),
}

/// A call in progress. It is dropped unfinished if the subscriber hangs or is closed.
pub type Call<'a> = Pin<Box<dyn Future<Output = Outcome> + 'a>>;

/// All that a protocol supplies in order to call its subscribers. Calls never overlap.
pub trait CallbackDriver {
    /// The most that one call carries.
    fn parcel_limit(&self) -> Load {
        Load::ONE_EVENT
    }

    /// Sends the parcel. The outcome applies to all of it.
    fn deliver<'a>(&'a mut self, parcel: Parcel<'a>) -> Call<'a>;

    /// Checks that the subscriber is there.
    fn ping(&mut self) -> Call<'_>;
}

/// The clock that [`deliver`] runs on.
pub trait Timer {
    /// The time now.
    fn now(&self) -> Instant;

    /// Ready from `deadline` on. Each call replaces the deadline before it.
    fn poll_until(&mut self, context: &mut Context<'_>, deadline: Instant) -> Poll<()>;
}

/// How failed calls are repeated. A subscriber that stays unavailable, or leaves one call
/// unanswered, for its stall timeout is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    /// The pause before the first repeat. It doubles each time.
    pub first_pause: Duration,
    /// The longest pause.
    pub longest_pause: Duration,
    /// How long it may be unavailable before it turns inactive and stops holding up others.
    pub inactive_after: Duration,
    /// How many times one parcel may be declined before it counts as refused.
    pub declines_max: u32,
    /// How long a call in progress may go on once the subscriber is closed.
    pub closing_grace: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            first_pause: Duration::from_millis(10),
            longest_pause: Duration::from_secs(1),
            inactive_after: Duration::from_secs(5),
            declines_max: 5,
            closing_grace: Duration::from_secs(2),
        }
    }
}

/// Delivers the inbox's events through `driver`, in order, until the subscriber ends. Returns why
/// it did. Whatever is undelivered by then has been counted as dropped.
pub async fn deliver(
    inbox: Inbox,
    driver: &mut dyn CallbackDriver,
    policy: RetryPolicy,
    timer: &mut dyn Timer,
) -> DropReason {
    let subscriber = inbox.subscriber().clone();
    let mut courier = Courier { subscriber, inbox, driver, policy, timer };
    loop {
        if let Err(reason) = courier.deliver_next().await {
            courier.subscriber.close(reason);
            return reason;
        }
    }
}

struct Courier<'a> {
    subscriber: Subscriber,
    inbox: Inbox,
    driver: &'a mut dyn CallbackDriver,
    policy: RetryPolicy,
    timer: &'a mut dyn Timer,
}

impl Courier<'_> {
    /// Waits for a parcel or a probe, and calls until it is settled.
    async fn deliver_next(&mut self) -> Result<(), DropReason> {
        let limit = self.driver.parcel_limit();
        poll_fn(|context| self.inbox.poll_take(context, limit)).await?;
        let timeout = self.subscriber.options().stall_timeout;
        let mut pause = self.policy.first_pause;
        let mut declines = 0;
        let mut unavailable_since = None;
        let failure = loop {
            let started = self.timer.now();
            let mut retry_by = None;
            match self.call(timeout.and_then(|timeout| started.checked_add(timeout))).await? {
                Outcome::Delivered => break None,
                Outcome::Refused(why) => break Some((DropReason::Refused, why)),
                Outcome::Unconfirmed(why) => break Some((DropReason::Unconfirmed, why)),
                Outcome::Gone(why) => return Err(self.give_up(DropReason::Disconnected, &why)),
                Outcome::Declined(why) => {
                    declines += 1;
                    if declines >= self.policy.declines_max {
                        break Some((DropReason::Refused, why));
                    }
                }
                Outcome::Unavailable(why) => {
                    let since = *unavailable_since.get_or_insert(started);
                    let away = self.timer.now() - since;
                    if timeout.is_some_and(|timeout| away >= timeout) {
                        return Err(self.give_up(DropReason::Unreachable, &why));
                    }
                    if away >= self.policy.inactive_after {
                        self.subscriber.set_active(false);
                    } else {
                        retry_by = since.checked_add(self.policy.inactive_after);
                    }
                }
            }
            let retry_at = self.timer.now() + pause;
            self.pause_until(retry_by.map_or(retry_at, |latest| latest.min(retry_at))).await?;
            pause = (pause * 2).min(self.policy.longest_pause);
            // A probe gives way to events that arrived meanwhile.
            let _ = poll_fn(|context| Poll::Ready(self.inbox.poll_take(context, limit))).await;
        };
        if unavailable_since.is_some() {
            self.subscriber.set_active(true);
        }
        match failure {
            None => self.inbox.delivered(usize::MAX),
            Some((reason, why)) => self.inbox.dropped(usize::MAX, reason, &why),
        }
        Ok(())
    }

    /// Makes one call. It is abandoned at `deadline`, or a little after the subscriber is closed.
    async fn call(&mut self, mut deadline: Option<Instant>) -> Result<Outcome, DropReason> {
        let parcel = self.inbox.parcel();
        let mut call = if parcel.is_empty() { self.driver.ping() } else { self.driver.deliver(parcel) };
        let mut closed = None;
        let outcome = poll_fn(|context| {
            if let Poll::Ready(outcome) = call.as_mut().poll(context) {
                return Poll::Ready(Some(outcome));
            }
            if closed.is_none()
                && let Poll::Ready(reason) = self.subscriber.poll_closed(context)
            {
                closed = Some(reason);
                deadline = Some(self.timer.now() + self.policy.closing_grace);
            }
            deadline.map_or(Poll::Pending, |deadline| self.timer.poll_until(context, deadline).map(|()| None))
        })
        .await;
        drop(call);
        outcome.ok_or_else(|| {
            let why = "the call got no answer";
            let reason = closed.unwrap_or_else(|| self.close(DropReason::Stalled, why));
            self.inbox.dropped(usize::MAX, DropReason::Unconfirmed, why);
            reason
        })
    }

    async fn pause_until(&mut self, deadline: Instant) -> Result<(), DropReason> {
        poll_fn(|context| match self.subscriber.poll_closed(context) {
            Poll::Ready(reason) => Poll::Ready(Err(reason)),
            Poll::Pending => self.timer.poll_until(context, deadline).map(Ok),
        })
        .await
    }

    fn give_up(&mut self, reason: DropReason, why: &str) -> DropReason {
        self.close(reason, why);
        self.inbox.dropped(usize::MAX, reason, why);
        reason
    }

    fn close(&self, reason: DropReason, why: &str) -> DropReason {
        log::warn!("{}: closed, {reason}: {}", self.subscriber.options().name, why.escape_debug());
        self.subscriber.close(reason);
        reason
    }
}
