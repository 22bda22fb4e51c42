//! Events coming in: a connected supplier, and its `push`.

use std::sync::Arc;
use std::time::Instant;

use bellwire_core::{Admission, Batch, Channel, Event, Location, Refusal};
use bellwire_giop::{Client, Exception, Invocation, ObjectRef, Response, any};

use crate::proxy::{self, Proxy, State};
use crate::{federation, idl};

pub(crate) struct Supplier {
    /// Whom to tell of a disconnect, and where the client that said so is.
    callback: Option<(ObjectRef, Location)>,
    pub(crate) last_push: Instant,
    /// A supplier that is another Bellwire channel does not share the master queue. If it did, two
    /// channels that feed each other could each be full of events waiting for the other.
    pub(crate) own_queue: Option<Channel>,
}

impl Supplier {
    pub(crate) fn new(reference: Option<ObjectRef>, client: Location) -> Self {
        Self { callback: reference.map(|reference| (reference, client)), last_push: Instant::now(), own_queue: None }
    }

    pub(crate) fn say_farewell(self, proxy: &Arc<Proxy>) {
        let Some((reference, owner)) = self.callback else { return };
        let proxy = proxy.clone();
        proxy.channel.orb.shell().clone().spawn(async move || {
            let mut client = Client::new(proxy.channel.orb.shell().clone(), reference, owner);
            proxy::farewell(&mut client, "disconnect_push_supplier").await;
        });
    }
}

pub(crate) fn push(proxy: &Proxy, call: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
    let channel = &proxy.channel;
    let via = federation::read_via(call)?;
    let own_queue = match &mut *proxy.state.lock() {
        State::Supplier(supplier) => {
            supplier.last_push = Instant::now();
            if !via.0.is_empty() && supplier.own_queue.is_none() {
                supplier.own_queue =
                    Some(channel.orb.shell().hub().channel(proxy.name(), channel.options.master_queue));
            }
            supplier.own_queue.clone()
        }
        State::Destroyed => return Err(idl::OBJECT_NOT_EXIST),
        State::Unconnected | State::Consumer(_) => return Err(idl::DISCONNECTED),
    };
    // This channel's consumers have had the event already.
    if via.contains(&channel.id) {
        return Ok(Response::Done);
    }
    let (body, layout) = any::read(&mut call.arguments, call.text)?;
    let event = Event { via, format: layout.format(), ..Event::new(channel.subject.as_bytes(), &body) };
    let batch =
        Batch::of(event).map_err(|_| Exception::because("IMP_LIMIT", "the event is too large or has come too far"))?;
    match own_queue.as_ref().unwrap_or(&channel.master).publish(call.caller, batch).map_err(exception)? {
        Admission::Accepted => Ok(Response::Done),
        Admission::Waiting(ticket) => Ok(Response::Later(Box::pin(async { ticket.await.map_err(exception) }))),
    }
}

fn exception(refusal: Refusal) -> Exception {
    match refusal {
        Refusal::Full => Exception::system("IMP_LIMIT"),
        Refusal::Denied => Exception::system("NO_PERMISSION"),
        Refusal::NotStored(_) => idl::NOT_STORED,
        Refusal::Closed => idl::OBJECT_NOT_EXIST,
        Refusal::Stopping => Exception::system("TRANSIENT"),
    }
}
