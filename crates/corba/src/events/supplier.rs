//! Events coming in: a connected supplier, and its `push`.

use std::sync::Arc;
use std::time::Instant;

use bellwire_core::{Admission, Batch, Channel, Event, Identity, Location, Refusal, Via};
use bellwire_giop::any::{self, Layout};
use bellwire_giop::{Exception, Invocation, ObjectRef, Response};
use tokio::sync::oneshot;

use crate::events::channel::EventChannel;
use crate::events::federation;
use crate::events::proxy::{Proxy, State};
use crate::idl;

pub(crate) struct Supplier {
    /// Whom to tell of a disconnect, and where the client that said so is.
    pub(crate) callback: Option<(ObjectRef, Location)>,
    pub(crate) last_push: Instant,
    /// A supplier that is another Bellwire channel does not share the master queue. If it did, two
    /// channels that feed each other could each be full of events waiting for the other.
    pub(crate) own_queue: Option<Channel>,
    /// Dropping it stops the task that pulls from a pull supplier.
    pub(crate) pulling: Option<oneshot::Sender<()>>,
}

impl Supplier {
    pub(crate) fn new(reference: Option<&ObjectRef>, client: Location) -> Self {
        let callback = reference.map(|reference| (reference.clone(), client));
        Self { callback, last_push: Instant::now(), own_queue: None, pulling: None }
    }

    pub(crate) fn say_farewell(self, proxy: &Arc<Proxy>) {
        drop(self.pulling);
        let Some((reference, owner)) = self.callback else { return };
        let proxy = proxy.clone();
        proxy
            .channel
            .orb()
            .runtime()
            .clone()
            .spawn(async move || proxy.farewell(&mut proxy.client(reference, owner)).await);
    }
}

pub(crate) fn push(proxy: &Proxy, call: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
    let via = federation::read_via(call.context(federation::VIA_CONTEXT_ID).unwrap_or_default())?;
    let own_queue = own_queue(proxy, via)?;
    let (body, layout) = any::read(&mut call.arguments, call.text)?;
    match publish(&proxy.channel, own_queue.as_ref(), call.caller, &body, layout, via)? {
        Admission::Accepted => Ok(Response::Done),
        Admission::Waiting(ticket) => {
            let channel = proxy.channel.clone();
            Ok(Response::Later(Box::pin(async move { ticket.await.map_err(|refusal| exception(&channel, refusal)) })))
        }
    }
}

/// Checks that the supplier is connected, and gives the queue for an event with `via` unless that is the master.
#[inline]
pub(crate) fn own_queue(proxy: &Proxy, via: Via<'_>) -> Result<Option<Channel>, Exception> {
    let channel = &proxy.channel;
    match &mut *proxy.state.lock() {
        State::Supplier(supplier) => {
            supplier.last_push = Instant::now();
            if !via.0.is_empty() && supplier.own_queue.is_none() {
                supplier.own_queue =
                    Some(channel.orb().runtime().hub().channel(proxy.name(), channel.options().master_queue));
            }
            Ok(supplier.own_queue.clone())
        }
        State::Destroyed => Err(channel.absence()),
        _ => Err(idl::DISCONNECTED),
    }
}

#[inline]
pub(crate) fn publish(
    channel: &EventChannel,
    own_queue: Option<&Channel>,
    who: &Identity,
    body: &[u8],
    layout: Layout,
    via: Via<'_>,
) -> Result<Admission, Exception> {
    // This channel's consumers have had the event already.
    if via.contains(&channel.id) {
        return Ok(Admission::Accepted);
    }
    let event = Event { via, format: layout.format(), ..Event::new(channel.subject.as_bytes(), body) };
    let batch =
        Batch::of(event).map_err(|_| Exception::because("IMP_LIMIT", "the event is too large or has come too far"))?;
    own_queue.unwrap_or(&channel.master).publish(who, batch).map_err(|refusal| exception(channel, refusal))
}

/// The channel has counted what it refuses with this.
pub(crate) const FULL: Exception = Exception::system("IMP_LIMIT");

fn exception(channel: &EventChannel, refusal: Refusal) -> Exception {
    match refusal {
        Refusal::Full => FULL,
        Refusal::Denied => idl::NO_PERMISSION,
        Refusal::NotStored(_) => idl::NOT_STORED,
        Refusal::Closed => channel.absence(),
        Refusal::Stopping => idl::TRANSIENT,
    }
}
