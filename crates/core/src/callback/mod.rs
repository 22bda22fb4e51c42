//! The one state machine that calls subscribers back, whatever their protocol.

mod addresses;
mod backoff;
mod failures;
mod retrier;

use std::borrow::Cow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

pub use addresses::{Addresses, Spread};
pub use backoff::Backoff;
pub use retrier::{await_return, deliver};

use crate::{Load, Parcel};

const NO_ANSWER: &str = "the call got no answer";

/// What a call to a subscriber came to. The text says why, for the log, the status and the dead letter.
/// It must hold no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It handled the events, or answered the ping.
    Delivered,
    /// It handled this many of them, at least one. The rest were not sent.
    DeliveredFirst(usize),
    /// It is away or busy, and surely did not handle them. They are sent again until it expires.
    Unavailable(Cow<'static, str>),
    /// It surely did not handle them, perhaps because of what they are. They are sent a few more times.
    Declined(Cow<'static, str>),
    /// It was reached, and the call failed. They are sent again until it expires. A named
    /// subscriber sets one aside, to try it later, if it keeps failing while others succeed.
    Failed(Cow<'static, str>),
    /// It will never take these events.
    Refused(Cow<'static, str>),
    /// It can never be sent the first of them. The rest were not sent.
    RefusedFirst(Cow<'static, str>),
    /// It may have handled them, so they are not sent again.
    Unconfirmed(Cow<'static, str>),
    /// It says that it has gone for good.
    Gone(Cow<'static, str>),
}

impl Outcome {
    /// Why the call did not succeed, if it did not.
    pub fn cause(&self) -> Option<&str> {
        match self {
            Self::Delivered | Self::DeliveredFirst(_) => None,
            Self::Unavailable(why)
            | Self::Declined(why)
            | Self::Failed(why)
            | Self::Refused(why)
            | Self::RefusedFirst(why)
            | Self::Unconfirmed(why)
            | Self::Gone(why) => Some(why),
        }
    }
}

/// A call in progress. It is dropped unfinished if the subscriber hangs or is closed.
pub type Call<'a> = Pin<Box<dyn Future<Output = Outcome> + 'a>>;

/// All that a protocol supplies in order to call its subscribers. Calls never overlap.
pub trait CallbackDriver {
    /// The most that one call carries.
    fn parcel_limit(&self) -> Load {
        Load::ONE_EVENT
    }

    /// Where it calls, for the status. It must hold no secret.
    fn address(&self) -> Option<String> {
        None
    }

    /// For a driver with several addresses, which logs their failures itself: why any are failing.
    /// The status shows this in place of the last call's cause. It must hold no secret.
    fn failure(&self) -> Option<Arc<str>> {
        None
    }

    /// Sends the parcel. The outcome applies to all of it, unless it says otherwise.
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

/// How failed calls are repeated.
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
    /// How long a call may go unanswered; by default, for the subscriber's stall timeout. A named
    /// subscriber then counts as unavailable, and any other is closed.
    pub call_timeout: Option<Duration>,
    /// How long it may be unavailable before it is closed; by default, for its stall timeout.
    pub away_timeout: Option<Duration>,
    /// It is pinged whenever there has been nothing to send it for this long.
    pub ping_interval: Option<Duration>,
    /// How long a parcel that is not full waits for more events.
    pub gather: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            first_pause: Duration::from_millis(10),
            longest_pause: Duration::from_secs(1),
            inactive_after: Duration::from_secs(5),
            declines_max: 5,
            closing_grace: Duration::from_secs(2),
            call_timeout: None,
            away_timeout: None,
            ping_interval: None,
            gather: Duration::ZERO,
        }
    }
}
