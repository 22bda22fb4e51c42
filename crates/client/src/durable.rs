//! Subscribers that the broker keeps, with their messages, while the program is away.

use std::time::Duration;

use bellwire_core::Verdict;
use bellwire_core::value::Value;
use bellwire_nats::durable::{self, PUBLISHER_SUBJECT, QUEUE_PREFIX, REQUEST_PREFIX};

use crate::client::CONFIRM_TIMEOUT;
use crate::session::DURABLE_SID;
use crate::{Client, Error, Message, Subscription, SubscriptionHandle};

/// A durable subscriber to [open](Client::open_durable). What is not given stays as it is, or has its default.
#[derive(Clone, Debug)]
pub struct Durable<'a> {
    name: &'a str,
    subscriptions: Vec<Value>,
    settings: Vec<(&'static str, Value)>,
}

impl<'a> Durable<'a> {
    /// The subscriber called `name`, which is like a subject with no wildcards.
    pub fn new(name: &'a str) -> Self {
        Self { name, subscriptions: Vec::new(), settings: Vec::new() }
    }

    /// Adds a subscription. If any is given, these replace all that it had.
    pub fn subscribe<'s>(mut self, subscription: impl Into<Subscription<'s>>) -> Self {
        self.subscriptions.push(subscription.into().describe());
        self
    }

    /// Has it deleted after this long with no client. By default, or with zero, it never is.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with("timeout_ms", milliseconds(timeout))
    }

    /// How long an unacknowledged message waits to be sent again: 30 s by default, and with zero
    /// until the subscriber is next opened.
    pub fn ack_wait(self, wait: Duration) -> Self {
        self.with("ack_wait_ms", milliseconds(wait))
    }

    /// The most messages that may be unacknowledged. The default is 1,024.
    pub fn window(self, messages: u32) -> Self {
        self.with("window", messages.into())
    }

    /// The most messages that it queues. Later ones are dropped for it, counted.
    pub fn max_events(self, messages: u64) -> Self {
        self.with("max_events", messages.into())
    }

    /// Keeps it in the broker's memory, so that it outlives connections but not the broker.
    pub fn in_memory(self) -> Self {
        self.with("storage", "memory".into())
    }

    /// Keeps something of the program's with it, which the broker's `info` gives back.
    pub fn note(self, note: Value) -> Self {
        self.with("note", note)
    }

    fn with(mut self, key: &'static str, value: Value) -> Self {
        self.settings.retain(|(known, _)| *known != key);
        self.settings.push((key, value));
        self
    }
}

pub(crate) fn milliseconds(duration: Duration) -> Value {
    (duration.as_micros().div_ceil(1000).min(i64::MAX as u128) as u64).into()
}

impl Client {
    /// Makes or changes a durable subscriber, and receives its messages, taking over from any other
    /// client. Each comes again until it is [acknowledged](Self::acknowledge).
    ///
    /// [`unsubscribe`](Self::unsubscribe) stops receiving, and leaves the subscriber queueing.
    pub fn open_durable(&self, durable: Durable<'_>) -> Result<SubscriptionHandle, Error> {
        let name = durable.name;
        self.define_durable(durable).and_then(|()| self.attach_durable(name))
    }

    /// Makes or changes a durable subscriber, and leaves its messages with whoever has them.
    pub fn define_durable(&self, Durable { name, subscriptions, settings }: Durable<'_>) -> Result<(), Error> {
        let subscriptions = (!subscriptions.is_empty()).then(|| ("subscriptions", subscriptions.into()));
        self.manage_durable("open", name, &Value::fields(settings.into_iter().chain(subscriptions))).map(drop)
    }

    /// Receives the messages of a durable subscriber that exists.
    pub fn attach_durable(&self, name: &str) -> Result<SubscriptionHandle, Error> {
        self.start_subscription(&format!("{QUEUE_PREFIX}{name}"), "", DURABLE_SID)
    }

    /// Deletes a durable subscriber. What it has queued is dropped, counted.
    pub fn delete_durable(&self, name: &str) -> Result<(), Error> {
        self.manage_durable("delete", name, &Value::fields([])).map(drop)
    }

    /// Each durable subscriber's name and counters.
    pub fn list_durables(&self) -> Result<Vec<Value>, Error> {
        match self.ask_broker(&format!("{REQUEST_PREFIX}list"), "")?.field("subscribers") {
            Some(Value::List(subscribers)) => Ok(subscribers.clone()),
            _ => Err(Error::NotBellwire),
        }
    }

    /// Sends any of the broker's requests about a durable subscriber, such as `info`, and returns its answer.
    pub fn manage_durable(&self, operation: &str, name: &str, request: &Value) -> Result<Value, Error> {
        self.ask_broker(&format!("{REQUEST_PREFIX}{operation}.{name}"), &request.to_string())
    }

    /// The highest [sequence number](crate::Outgoing::sequence) that the broker has had from `publisher`, or 0.
    pub fn last_sequence(&self, publisher: &str) -> Result<u64, Error> {
        let answer = self.ask_broker(PUBLISHER_SUBJECT, publisher)?;
        answer.field("last").and_then(|last| last.as_integer()?.try_into().ok()).ok_or(Error::NotBellwire)
    }

    /// Tells the broker what to do with a durable subscriber's message. For any other it does nothing.
    pub fn judge(&self, message: &Message, verdict: Verdict) -> Result<(), Error> {
        message.ack_subject().map_or(Ok(()), |subject| self.send_acknowledgement(subject, durable::body_of(verdict)))
    }

    pub(crate) fn ask_broker(&self, subject: &str, body: &str) -> Result<Value, Error> {
        if !self.0.shared.wire.server().is_bellwire {
            return Err(Error::NotBellwire);
        }
        let answer = self.request(subject, body, CONFIRM_TIMEOUT)?.value().map_err(|_| Error::NotBellwire)?;
        answer
            .field("error")
            .and_then(Value::as_text)
            .map(|error| Err(Error::Server(error.into())))
            .unwrap_or(Ok(answer))
    }
}
