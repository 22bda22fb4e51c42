//! Subscribers that the broker keeps, with their messages, while the program is away.

use std::time::Duration;

use bellwire_core::value::Value;
use bellwire_core::{Ack, Overflow};
use bellwire_nats::durable::{self, PUBLISHER_SUBJECT, QUEUE_PREFIX, REQUEST_PREFIX};
use bellwire_nats::streams::{Start, start_token};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::client::{CONFIRM_TIMEOUT, StoredSubscription};
use crate::session::DURABLE_SID;
use crate::{Client, Error, Message, Subscription, SubscriptionHandle};

/// A durable subscriber to [open](Client::open_durable). What is not given stays as it is, or has its default.
#[derive(Clone, Debug)]
pub struct Durable<'a> {
    name: &'a str,
    request: OpenRequest,
}

#[derive(Clone, Debug, Default, Serialize)]
struct OpenRequest {
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ack_wait_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    window: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_events: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    overflow: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    storage: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shared: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<JsonText>,
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    subscriptions: Vec<StoredSubscription>,
}

/// JSON that is sent as it is.
#[derive(Clone, Debug)]
struct JsonText(String);

impl Serialize for JsonText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(&self.0).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl<'a> Durable<'a> {
    /// The subscriber called `name`, which is like a subject with no wildcards.
    pub fn new(name: &'a str) -> Self {
        Self { name, request: OpenRequest::default() }
    }

    /// Adds a subscription. If any is given, these replace all that it had.
    pub fn subscribe<'s>(mut self, subscription: impl Into<Subscription<'s>>) -> Self {
        self.request.subscriptions.push(subscription.into().describe());
        self
    }

    /// Makes it a place in the stream that stores its one pattern, with no queue, filter or limits of its own.
    /// `start` counts only when the subscriber is made: one that exists goes on where it stopped.
    pub fn start(mut self, start: Start) -> Self {
        self.request.from = Some(start_token(&start));
        self
    }

    /// Has it deleted after this long with no client. By default, or with zero, it never is.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.request.timeout_ms = Some(milliseconds(timeout));
        self
    }

    /// How long an unacknowledged message waits to be sent again: 30 s by default, and with zero
    /// until the subscriber is next opened.
    pub fn ack_wait(mut self, wait: Duration) -> Self {
        self.request.ack_wait_ms = Some(milliseconds(wait));
        self
    }

    /// The most messages that may be unacknowledged. The default is 1,024.
    pub fn window(mut self, messages: u32) -> Self {
        self.request.window = Some(messages);
        self
    }

    /// The most messages that it queues.
    pub fn max_events(mut self, messages: u64) -> Self {
        self.request.max_events = Some(messages);
        self
    }

    /// The most bytes that it queues.
    pub fn max_bytes(mut self, bytes: u64) -> Self {
        self.request.max_bytes = Some(bytes);
        self
    }

    /// What it does beyond those limits. By default, new messages are dropped for it, counted.
    pub fn overflow(mut self, overflow: Overflow) -> Self {
        self.request.overflow = Some(overflow.as_str());
        self
    }

    /// Has all its clients receive at once, each message going to one of them. By default only the newest does.
    pub fn shared(mut self) -> Self {
        self.request.shared = Some(true);
        self
    }

    /// Keeps it in the broker's memory, so that it outlives connections but not the broker.
    pub fn in_memory(mut self) -> Self {
        self.request.storage = Some("memory");
        self
    }

    /// Keeps something of the program's with it, which the broker's `info` gives back.
    pub fn note(mut self, note: Value) -> Self {
        self.request.note = Some(JsonText(note.to_string()));
        self
    }

    /// The same for a type of the program's own, which [`Client::durable_info`] can read back.
    pub fn serialized_note(mut self, note: &impl Serialize) -> Result<Self, Error> {
        self.request.note = Some(JsonText(serde_json::to_string(note).map_err(unfit)?));
        Ok(self)
    }
}

pub(crate) fn milliseconds(duration: Duration) -> u64 {
    duration.as_micros().div_ceil(1000).min(i64::MAX as u128) as u64
}

fn unfit(error: serde_json::Error) -> Error {
    Error::Json(error.into())
}

fn request_subject(operation: &str, name: &str) -> String {
    format!("{REQUEST_PREFIX}{operation}.{name}")
}

impl Client {
    /// Makes or changes a durable subscriber, and receives its messages, taking over from any other
    /// client until this one leaves, unless it is [shared](Durable::shared). Each comes again until it is [acknowledged](Self::acknowledge).
    ///
    /// [`unsubscribe`](Self::unsubscribe) stops receiving, and leaves the subscriber queueing.
    pub fn open_durable(&self, durable: Durable<'_>) -> Result<SubscriptionHandle, Error> {
        let name = durable.name;
        self.define_durable(durable).and_then(|()| self.attach_durable(name))
    }

    /// Makes or changes a durable subscriber, and leaves its messages with whoever has them.
    pub fn define_durable(&self, Durable { name, request }: Durable<'_>) -> Result<(), Error> {
        self.call_broker(&request_subject("open", name), &serde_json::to_string(&request).map_err(unfit)?).map(drop)
    }

    /// Receives the messages of a durable subscriber that exists.
    pub fn attach_durable(&self, name: &str) -> Result<SubscriptionHandle, Error> {
        self.start_subscription(&format!("{QUEUE_PREFIX}{name}"), "", DURABLE_SID)
    }

    /// Deletes a durable subscriber. What it has queued is dropped, counted.
    pub fn delete_durable(&self, name: &str) -> Result<(), Error> {
        self.call_broker(&request_subject("delete", name), "{}").map(drop)
    }

    /// A durable subscriber's counters, settings, subscriptions and note, as far as `T` has fields for them.
    pub fn durable_info<T: DeserializeOwned>(&self, name: &str) -> Result<T, Error> {
        self.ask_broker(&request_subject("info", name), "{}")
    }

    /// Each durable subscriber's name and counters.
    pub fn list_durables(&self) -> Result<Vec<Value>, Error> {
        let answer = self.call_broker(&format!("{REQUEST_PREFIX}list"), "")?.value().map_err(|_| Error::NotBellwire)?;
        match answer.field("subscribers") {
            Some(Value::List(subscribers)) => Ok(subscribers.clone()),
            _ => Err(Error::NotBellwire),
        }
    }

    /// Sends any of the broker's requests about a durable subscriber, such as `info`, and returns its answer.
    pub fn manage_durable(&self, operation: &str, name: &str, request: &Value) -> Result<Value, Error> {
        self.call_broker(&request_subject(operation, name), &request.to_string())?
            .value()
            .map_err(|_| Error::NotBellwire)
    }

    /// The highest [sequence number](crate::Outgoing::sequence) that the broker has had from `publisher`, or 0.
    pub fn last_sequence(&self, publisher: &str) -> Result<u64, Error> {
        #[derive(Deserialize)]
        struct Answer {
            last: u64,
        }
        self.ask_broker(PUBLISHER_SUBJECT, publisher).map(|Answer { last }| last)
    }

    /// Tells the broker what to do with a durable subscriber's message. For any other it does nothing.
    pub fn acknowledge_with(&self, message: &Message, ack: Ack) -> Result<(), Error> {
        message.ack_subject().map_or(Ok(()), |subject| self.send_acknowledgement(subject, durable::body_of(ack)))
    }

    pub(crate) fn ask_broker<T: DeserializeOwned>(&self, subject: &str, body: &str) -> Result<T, Error> {
        serde_json::from_slice(self.call_broker(subject, body)?.body()).map_err(unfit)
    }

    /// Gives the broker's answer, unless that is a refusal.
    fn call_broker(&self, subject: &str, body: &str) -> Result<Message, Error> {
        #[derive(Deserialize)]
        struct Answer {
            error: Option<String>,
        }
        if !self.0.shared.wire.server().is_bellwire {
            return Err(Error::NotBellwire);
        }
        let answer = self.request(subject, body, CONFIRM_TIMEOUT)?;
        match serde_json::from_slice(answer.body()) {
            Ok(Answer { error: None }) => Ok(answer),
            Ok(Answer { error: Some(error) }) => Err(Error::Server(error)),
            Err(_) => Err(Error::NotBellwire),
        }
    }
}
