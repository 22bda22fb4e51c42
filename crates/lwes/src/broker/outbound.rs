//! From subjects to an emitter.

use std::future::poll_fn;

use bellwire_core::value::ValueError;
use bellwire_core::{DropReason, Hub, Inbox, Load};

use super::Emission;
use super::names::name_of;
use crate::codec::DATAGRAM_BYTES_MAX;
use crate::{Builder, Emitter, FORMAT};

const PARCEL: Load = Load { events: 256, bytes: 1 << 20 };

/// Sends until the subscriber is closed.
pub(super) fn run(hub: &Hub, mut inbox: Inbox, mut emitter: Emitter, emission: &Emission) {
    let mut builder = Builder::new("");
    while pollster::block_on(poll_fn(|context| inbox.poll_take(context, PARCEL))).is_ok() {
        let before = emitter.sent();
        let queued = inbox.parcel().iter().try_for_each(|delivery| {
            let datagram = datagram(hub, delivery.event(), emission, &mut builder);
            emitter.queue(datagram.map_err(|error| error.to_string())?).map_err(|error| error.to_string())
        });
        // Whichever of these failed first is about the first event that was not sent.
        let outcome = emitter.flush().map_err(|error| error.to_string()).and(queued);
        inbox.delivered((emitter.sent() - before) as usize);
        if let Err(cause) = outcome {
            inbox.dropped(1, DropReason::Refused, &cause);
        }
    }
}

fn datagram<'a>(
    hub: &Hub,
    event: bellwire_core::Event<'a>,
    emission: &Emission,
    builder: &'a mut Builder,
) -> Result<&'a [u8], ValueError> {
    let esf = emission.esf.as_deref();
    let value = match event.format {
        FORMAT if event.body.len() <= DATAGRAM_BYTES_MAX => return Ok(event.body),
        FORMAT => return Err(ValueError::new("with its receipt fields it is too large for a datagram")),
        _ if esf.is_some() => hub.value_to_fit(&event)?,
        _ => hub.value_of(&event)?,
    };
    let name = emission.event.clone().map_or_else(|| name_of(event.subject, esf), String::into_bytes);
    Ok(builder.fill(&name, &value, esf)?.as_bytes())
}
