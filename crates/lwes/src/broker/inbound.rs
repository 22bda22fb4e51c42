//! From the listener to subjects.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};

use bellwire_core::{Action, Batch, Channel, DropReason, Identity, Location, Refusal};
use bellwire_net::Runtime;

use super::subject_of;
use crate::{Esf, Event, FORMAT, Listener, Loss};

/// Publishes until the listener is stopped. What `own_senders` sent came from this broker.
pub(super) fn run(
    runtime: &Runtime,
    mut listener: Listener,
    channel: &Channel,
    esf: Option<&Esf>,
    own_senders: Vec<SocketAddrV4>,
) {
    let (mut name, mut subject) = (Vec::new(), subject_of(b""));
    let mut last_load = Batch::default().load();
    // One batch has the events of many senders, all of them guests.
    let guest = Identity { user: None, location: Location::Network(Ipv4Addr::UNSPECIFIED.into()) };
    let is_heard = |sender: SocketAddrV4| {
        let is_admitted = runtime.access().admits(Location::Network((*sender.ip()).into()), false);
        if !is_admitted {
            channel.count_dropped(1, DropReason::Refused, &format!("{} is not in the allowed networks", sender.ip()));
        }
        is_admitted && !own_senders.contains(&sender)
    };
    loop {
        let mut batch = Batch::with_capacity(last_load.events, last_load.bytes);
        let mut add = |event: Event<'_>| {
            if let Some(esf) = esf.filter(|_| !event.name().starts_with(b"System::")) {
                esf.check(&event).map_err(|error| format!("{}: {error}", event.name().escape_ascii()))?;
            }
            if event.name() != name {
                (name, subject) = (event.name().into(), subject_of(event.name()));
            }
            if !runtime.hub().allows(&guest, Action::Publish, [subject.as_ref()]) {
                channel.count_dropped(
                    1,
                    DropReason::Refused,
                    &format!("guests may not publish {}", name.escape_ascii()),
                );
                return Ok(());
            }
            let event =
                bellwire_core::Event { format: FORMAT, ..bellwire_core::Event::new(&subject, event.as_bytes()) };
            batch.push(event).map_err(|error| error.to_string())
        };
        let received = listener.receive_from(None, |receipt| is_heard(receipt.sender), &mut |heard| match heard {
            Ok(event) => add(event).unwrap_or_else(|cause| channel.count_dropped(1, DropReason::Malformed, &cause)),
            Err(loss) => count(&loss, channel),
        });
        last_load = batch.load();
        match channel.publish(&Identity::default(), batch) {
            Err(refusal) if refusal != Refusal::Full && last_load.events > 0 => {
                let reason = if refusal == Refusal::Denied { DropReason::Refused } else { DropReason::Shutdown };
                channel.count_dropped(last_load.events, reason, &refusal.to_string());
            }
            _ => {}
        }
        match received {
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return,
            Err(error) => return runtime.hub().fail(format!("the LWES listener cannot receive: {error}")),
        }
    }
}

fn count(loss: &Loss, channel: &Channel) {
    let reason = match loss {
        Loss::Overrun(_) => DropReason::Overrun,
        Loss::Undecodable(..) => DropReason::Malformed,
        Loss::Gap(..) => DropReason::Missing,
    };
    channel.count_dropped(loss.count() as usize, reason, &loss.to_string());
}
