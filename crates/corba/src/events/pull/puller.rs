//! Fetching events from a pull supplier.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use bellwire_core::{Admission, DropReason, Identity, Outcome, Via};
use bellwire_giop::{Arguments, Body, CallError, Exception, ObjectRef, Reader, TextEncoding, Writer, any};
use tokio::sync::oneshot;

use crate::events::proxy::Proxy;
use crate::events::supplier::{self, Supplier};
use crate::events::{federation, push};

/// A supplier that has lost its right is looked at again no more often than this, since each refusal is logged.
const PERMISSION_RETRY_MIN: std::time::Duration = std::time::Duration::from_secs(1);

pub(crate) fn start_pulling(proxy: &Arc<Proxy>, peer: &ObjectRef, caller: &Identity) -> Result<Supplier, Exception> {
    proxy.callable_address(peer, caller)?;
    let (pulling, mut stopped) = oneshot::channel();
    let supplier = Supplier { pulling: Some(pulling), ..Supplier::new(Some(peer), caller.location) };
    let (proxy, peer, caller) = (proxy.clone(), peer.clone(), caller.clone());
    proxy.channel.orb().runtime().clone().spawn(async move || {
        let mut pulling = pin!(pull_until_gone(&proxy, peer, &caller));
        let ended = poll_fn(|context| match Pin::new(&mut stopped).poll(context) {
            Poll::Ready(_) => Poll::Ready(None),
            Poll::Pending => pulling.as_mut().poll(context).map(Some),
        });
        if let Some(why) = ended.await {
            proxy.channel.registry.throttled_log.warn(format_args!(
                "{}: disconnected: {}",
                proxy.name(),
                why.escape_debug()
            ));
            proxy.destroy(DropReason::Disconnected);
        }
    });
    Ok(supplier)
}

/// One call, which publishes the event that it gets.
struct Pull<'a> {
    proxy: &'a Proxy,
    caller: &'a Identity,
    waits: bool,
    federated: bool,
    /// How the event was taken, if there was one.
    taken: Cell<Option<Result<Admission, Exception>>>,
}

impl Pull<'_> {
    fn take(&self, results: &mut Reader<'_>, text: TextEncoding) -> Result<Option<Admission>, Exception> {
        let (body, layout) = any::read(results, text)?;
        if !self.waits && !results.boolean()? {
            return Ok(None);
        }
        let via = if self.federated {
            federation::read_via(results.u32().and_then(|_| results.octets())?)?
        } else {
            Via::default()
        };
        let own_queue = supplier::own_queue(self.proxy, via)?;
        supplier::publish(&self.proxy.channel, own_queue.as_ref(), self.caller, &body, layout, via).map(Some)
    }
}

impl Arguments for Pull<'_> {
    fn encode(&self, text: TextEncoding, phase: Option<u8>) -> Result<Body<'_>, String> {
        ().encode(text, phase)
    }

    fn write_contexts(&self, writer: &mut Writer<'_>) -> u32 {
        if self.federated {
            federation::write_via(writer, Via::default(), self.proxy.channel.id);
        }
        self.federated.into()
    }

    fn read_results(&self, results: &mut Reader<'_>, text: TextEncoding) {
        self.taken.set(self.take(results, text).transpose());
    }
}

/// Returns why it has given up. `pull` adds no delay and needs no polling, but some suppliers have only `try_pull`.
async fn pull_until_gone(proxy: &Proxy, peer: ObjectRef, caller: &Identity) -> String {
    let (channel, federated) = (&proxy.channel, federation::channel_of(&peer).is_some());
    let mut client = proxy.client(peer, caller.location);
    client.set_reply_limit(channel.orb().options().message_bytes_max);
    let (mut waits, mut failing_since, mut has_warned) = (true, None, false);
    let runtime = channel.orb().runtime();
    loop {
        // An event that is pulled and may not be published would be lost, so it stays with the supplier.
        if !runtime.access().admits(caller.location, false) || channel.permit(proxy.role, caller).is_err() {
            tokio::time::sleep(channel.options().pull_retry.max(PERMISSION_RETRY_MIN)).await;
            continue;
        }
        let pull = Pull { proxy, caller, waits, federated, taken: Cell::default() };
        match client.call(if waits { "pull" } else { "try_pull" }, &pull).await {
            Ok(()) => {
                if has_warned {
                    channel.registry.throttled_log.warn(format_args!("{}: pulling works again", proxy.name()));
                }
                (failing_since, has_warned) = (None, false);
            }
            Err(error) => {
                let is_raised = matches!(error, CallError::Raised(_));
                // An exception from `pull` may only mean that the supplier lacks it.
                if !(has_warned || waits && is_raised) {
                    let why = error.to_string();
                    channel.registry.throttled_log.warn(format_args!(
                        "{}: cannot pull: {}",
                        proxy.name(),
                        why.escape_debug()
                    ));
                    has_warned = true;
                }
                waits ^= is_raised;
                let timeout = channel.options().stall_timeout.filter(|_| !federated || channel.plan.journal.is_none());
                let is_overdue =
                    timeout.is_some_and(|timeout| failing_since.get_or_insert_with(Instant::now).elapsed() >= timeout);
                match push::judge(error) {
                    Outcome::Gone(why) => return why.into(),
                    outcome if is_overdue => return outcome.cause().unwrap_or_default().into(),
                    _ => {}
                }
            }
        }
        // The supplier has parted with the event, and cannot be told that it was refused.
        let refusal = match pull.taken.take() {
            Some(Ok(Admission::Accepted)) => continue,
            Some(Ok(Admission::Waiting(ticket))) => match ticket.await {
                Ok(()) => continue,
                Err(refusal) => Some(refusal.to_string()),
            },
            Some(Err(exception)) => (exception != supplier::FULL).then(|| exception.to_string()),
            None => None,
        };
        if let Some(why) = refusal {
            channel.master.count_dropped(1, DropReason::Refused, &why);
        }
        tokio::time::sleep(channel.options().pull_retry).await;
    }
}
