//! The callback driver for a gateway `Callback`.

use std::cell::Cell;

use bellwire_core::{Call, CallbackDriver, Hub, Load, Outcome, Parcel};
use bellwire_giop::any::Encoder;
use bellwire_giop::{Arguments, Body, CallError, Client, Exception, TextEncoding, Writer};

use super::message::Types;

/// A call with more than one event stays under this, a quarter of what omniORB takes by default.
const CALL_BYTES_MAX: usize = 512 << 10;
/// An event grows as it is encoded, so less than that is taken from the queue.
const PARCEL: Load = Load { events: 1024, bytes: 128 << 10 };

pub(super) struct GatewayDriver<'a> {
    pub(super) client: Client,
    pub(super) hub: &'a Hub,
    pub(super) types: &'a Types,
}

/// An `EventSeq` of as many of the parcel's first events as fit, and can be converted.
struct Events<'a> {
    parcel: Parcel<'a>,
    hub: &'a Hub,
    types: &'a Types,
    encoded: Cell<usize>,
}

impl Arguments for Events<'_> {
    fn encode(&self, text: TextEncoding, _: Option<u8>) -> Result<Body<'_>, String> {
        let (mut bytes, mut count) = (vec![0; 4], 0_u32);
        for event in self.parcel.iter().map(|delivery| delivery.event()) {
            let start = bytes.len();
            let mut encoder = Encoder::new(Writer::new(&mut bytes, true, start), text);
            match self.hub.value_of(&event).and_then(|body| self.types.write_event(&mut encoder, &event, &body)) {
                Err(error) if count == 0 => return Err(error.to_string()),
                Ok(()) if count == 0 || bytes.len() <= CALL_BYTES_MAX => count += 1,
                _ => {
                    bytes.truncate(start);
                    break;
                }
            }
        }
        bytes[..4].copy_from_slice(&count.to_le_bytes());
        self.encoded.set(count as usize);
        Ok(Body { borrowed: &[], made: Some(bytes.into()), little_endian: true, phase: 0 })
    }
}

impl CallbackDriver for GatewayDriver<'_> {
    fn parcel_limit(&self) -> Load {
        PARCEL
    }

    fn deliver<'a>(&'a mut self, parcel: Parcel<'a>) -> Call<'a> {
        let events = Events { parcel, hub: self.hub, types: self.types, encoded: Cell::new(0) };
        Box::pin(async move {
            match self.client.call("deliverEvents", &events).await {
                Ok(()) if events.encoded.get() == parcel.len() => Outcome::Delivered,
                Ok(()) => Outcome::DeliveredFirst(events.encoded.get()),
                Err(error) => judge(error),
            }
        })
    }

    fn ping(&mut self) -> Call<'_> {
        Box::pin(async { self.client.call("_non_existent", &()).await.map_or_else(judge, |()| Outcome::Delivered) })
    }
}

/// No error ends a registration, since its client may come back with a new object.
fn judge(error: CallError) -> Outcome {
    let outcome = match &error {
        CallError::Unconvertible(_) => Outcome::RefusedFirst,
        CallError::Unreachable(_) => Outcome::Unavailable,
        CallError::Raised(Exception::System(exception)) if exception.name == "OBJECT_NOT_EXIST" => Outcome::Unavailable,
        _ => Outcome::Failed,
    };
    outcome(error.to_string().into())
}
