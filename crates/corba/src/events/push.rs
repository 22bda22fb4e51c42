//! The callback driver for a `PushConsumer`.

use std::sync::Arc;

use bellwire_core::value::ValueError;
use bellwire_core::{Call, CallbackDriver, Delivery, Event, Outcome, Parcel};
use bellwire_giop::any::{self, Encoder, Layout};
use bellwire_giop::{Arguments, Body, CallError, Client, Completion, Exception, TextEncoding, Writer};

use crate::events::channel::EventChannel;
use crate::events::federation;
use crate::idl;

pub(crate) struct PushDriver {
    pub(crate) client: Client,
    pub(crate) channel: Arc<EventChannel>,
    /// Whether the consumer is another Bellwire channel.
    pub(crate) federated: bool,
    pub(crate) said_it_is_gone: bool,
}

pub(crate) struct Push<'a> {
    pub(crate) delivery: Delivery<'a>,
    pub(crate) channel: &'a EventChannel,
    pub(crate) federated: bool,
}

impl Push<'_> {
    /// Makes an `any` of a body from another protocol.
    fn convert(&self, event: &Event<'_>, text: TextEncoding) -> Result<Vec<u8>, ValueError> {
        let event_type = self.channel.options().event_type.as_ref();
        let hub = self.channel.orb().runtime().hub();
        let value = if event_type.is_some() { hub.value_to_fit(event) } else { hub.value_of(event) };
        Encoder::any(&value?, event_type, text)
    }
}

impl Arguments for Push<'_> {
    fn encode(&self, text: TextEncoding, phase: Option<u8>) -> Result<Body<'_>, String> {
        let event = self.delivery.event();
        let (layout, made) = match Layout::of(event.format) {
            Some(from) => {
                let to = from.for_receiver(text, phase).map_err(|error| error.to_string())?;
                let transcode = || self.delivery.encoded(to.format(), || any::transcode(event.body, from, to));
                (to, (to != from).then(transcode).transpose().map_err(|error| error.to_string())?)
            }
            None => {
                let to = Encoder::layout(text);
                (
                    to,
                    Some(
                        self.delivery
                            .encoded(to.format(), || self.convert(&event, text))
                            .map_err(|error| error.to_string())?,
                    ),
                )
            }
        };
        Ok(Body { borrowed: event.body, made, little_endian: layout.little_endian, phase: layout.phase.unwrap_or(0) })
    }

    fn write_contexts(&self, writer: &mut Writer<'_>) -> u32 {
        if self.federated {
            federation::write_via(writer, self.delivery.event().via, self.channel.id);
        }
        self.federated.into()
    }
}

/// Notes whether the consumer said that it is gone.
async fn call(client: &mut Client, gone: &mut bool, operation: &str, arguments: &dyn Arguments) -> Outcome {
    let outcome = client.call(operation, arguments).await.map_or_else(judge, |()| Outcome::Delivered);
    *gone = matches!(outcome, Outcome::Gone(_));
    outcome
}

impl CallbackDriver for PushDriver {
    fn deliver<'a>(&'a mut self, parcel: Parcel<'a>) -> Call<'a> {
        let Self { client, channel, federated, said_it_is_gone } = self;
        let push = Push { delivery: parcel.first().expect("a parcel is never empty"), channel, federated: *federated };
        Box::pin(async move { call(client, said_it_is_gone, "push", &push).await })
    }

    fn ping(&mut self) -> Call<'_> {
        Box::pin(call(&mut self.client, &mut self.said_it_is_gone, "_non_existent", &()))
    }
}

pub(crate) fn judge(error: CallError) -> Outcome {
    let outcome = match &error {
        CallError::Unreachable(_) => Outcome::Unavailable,
        // An ORB that finds a message too large may just hang up.
        CallError::Interrupted => Outcome::Declined,
        CallError::Rejected | CallError::Unconvertible(_) => Outcome::Refused,
        CallError::NoAnswer(_) => Outcome::Unconfirmed,
        CallError::Raised(exception) if *exception == idl::DISCONNECTED => Outcome::Gone,
        CallError::Raised(Exception::User(_)) => Outcome::Unconfirmed,
        CallError::Raised(Exception::System(exception)) => match (&*exception.name, exception.completion) {
            ("OBJECT_NOT_EXIST", _) => Outcome::Gone,
            (_, Completion::Yes | Completion::Maybe) => Outcome::Unconfirmed,
            ("TRANSIENT" | "COMM_FAILURE" | "TIMEOUT" | "NO_RESOURCES" | "OBJ_ADAPTER", _) => Outcome::Unavailable,
            // The first is how a channel rejects. The others are about the event, and will recur.
            ("IMP_LIMIT" | "MARSHAL" | "DATA_CONVERSION" | "BAD_PARAM" | "BAD_TYPECODE", _) => Outcome::Refused,
            (_, Completion::No) => Outcome::Declined,
        },
    };
    outcome(error.to_string().into())
}
