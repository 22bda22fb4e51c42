//! The callback driver for a `PushConsumer`.

use bellwire_core::{Call, CallbackDriver, Delivery, NodeId, Outcome, Parcel};
use bellwire_giop::any::{self, AnyError, Layout};
use bellwire_giop::{Arguments, Body, CallError, Client, Completion, Exception, TextEncoding, Writer};

use crate::{federation, idl};

pub(crate) struct PushDriver {
    pub(crate) client: Client,
    /// Our channel's id, if the consumer is another Bellwire channel.
    pub(crate) sender: Option<NodeId>,
    pub(crate) said_it_is_gone: bool,
}

struct Push<'a> {
    delivery: Delivery<'a>,
    sender: Option<NodeId>,
}

impl Arguments for Push<'_> {
    fn encode(&self, text: TextEncoding, phase: Option<u8>) -> Result<Body<'_>, AnyError> {
        let event = self.delivery.event();
        let (layout, made) = match Layout::of(event.format) {
            Some(from) => {
                let to = from.for_receiver(text, phase)?;
                let transcode = || self.delivery.encoded(to.format(), || any::transcode(event.body, from, to));
                (to, (to != from).then(transcode).transpose()?)
            }
            None => {
                let (bytes, layout) = any::of_octets(event.body);
                (layout, Some(bytes.into()))
            }
        };
        Ok(Body { borrowed: event.body, made, little_endian: layout.little_endian, phase: layout.phase.unwrap_or(0) })
    }

    fn write_contexts(&self, writer: &mut Writer<'_>) -> u32 {
        self.sender.map(|sender| federation::write_via(writer, self.delivery.event().via, sender)).is_some().into()
    }
}

impl PushDriver {
    async fn call(&mut self, operation: &str, arguments: &dyn Arguments) -> Outcome {
        let outcome = self.client.call(operation, arguments).await.map_or_else(judge, |()| Outcome::Delivered);
        self.said_it_is_gone = matches!(outcome, Outcome::Gone(_));
        outcome
    }
}

impl CallbackDriver for PushDriver {
    fn deliver<'a>(&'a mut self, parcel: Parcel<'a>) -> Call<'a> {
        let push = Push { delivery: parcel.first().expect("a parcel is never empty"), sender: self.sender };
        Box::pin(async move { self.call("push", &push).await })
    }

    fn ping(&mut self) -> Call<'_> {
        Box::pin(self.call("_non_existent", &()))
    }
}

fn judge(error: CallError) -> Outcome {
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
