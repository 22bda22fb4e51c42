//! From subjects to an emitter.

use std::future::poll_fn;

use bellwire_core::value::ValueError;
use bellwire_core::{DropReason, Event, Format, Hub, Inbox, Load};

use super::Emission;
use super::names::name_of;
use crate::codec::DATAGRAM_BYTES_MAX;
use crate::{Builder, Emitter, FORMAT};

const PARCEL: Load = Load { events: 256, bytes: 1 << 20 };

/// Sends until the subscriber is closed. Emitters that give events the same name and types have the same `form`.
pub(super) fn run(hub: &Hub, mut inbox: Inbox, mut emitter: Emitter, emission: &Emission, form: u16) {
    let mut builder = Builder::new("");
    while pollster::block_on(poll_fn(|context| inbox.poll_take(context, PARCEL))).is_ok() {
        let before = emitter.sent();
        let queued = inbox.parcel().iter().try_for_each(|delivery| {
            let event = delivery.event();
            let queued = match event.format {
                FORMAT if event.body.len() <= DATAGRAM_BYTES_MAX => emitter.queue(event.body),
                FORMAT => return Err("with its receipt fields it is too large for a datagram".into()),
                _ => {
                    let convert = || datagram(hub, &event, emission, &mut builder);
                    let shared = delivery.encoded(Format { variant: form, ..FORMAT }, convert);
                    emitter.queue(&shared.map_err(|error| error.to_string())?)
                }
            };
            queued.map_err(|error| error.to_string())
        });
        // Whichever of these failed first is about the first event that was not sent.
        let outcome = emitter.flush().map_err(|error| error.to_string()).and(queued);
        inbox.delivered((emitter.sent() - before) as usize);
        if let Err(cause) = outcome {
            inbox.dropped(1, DropReason::Refused, &cause);
        }
    }
}

fn datagram(hub: &Hub, event: &Event<'_>, emission: &Emission, builder: &mut Builder) -> Result<Vec<u8>, ValueError> {
    let esf = emission.esf.as_deref();
    let value = if esf.is_some() { hub.value_to_fit(event) } else { hub.value_of(event) }?;
    let name = emission.event.clone().map_or_else(|| name_of(event.subject, esf), String::into_bytes);
    Ok(builder.fill(&name, &value, esf)?.as_bytes().into())
}
