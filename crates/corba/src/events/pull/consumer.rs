//! A pull consumer's queue, and its `pull` and `try_pull`.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bellwire_core::{DropReason, Identity, Inbox, Load, Subscriber};
use bellwire_giop::{Arguments, Exception, Invocation, ObjectRef, Response, Results, TextEncoding, Writer};
use parking_lot::Mutex;

use crate::events::channel::EventChannel;
use crate::events::proxy::{Proxy, State};
use crate::events::push::Push;
use crate::events::{consumer, federation};
use crate::idl;

pub(crate) struct PullConsumer {
    pub(crate) subscriber: Subscriber,
    /// Calls that overlap take turns.
    inbox: tokio::sync::Mutex<Inbox>,
    last_pull: Mutex<Instant>,
}

/// What the results of one call are to be like.
#[derive(Clone, Copy)]
struct Form {
    text: TextEncoding,
    waits: bool,
    federated: bool,
}

impl PullConsumer {
    pub(crate) fn start(
        proxy: &Arc<Proxy>,
        consumer: Option<&ObjectRef>,
        caller: &Identity,
    ) -> Result<Arc<Self>, Exception> {
        let inbox = consumer::subscribe(proxy, &caller.location.to_string(), consumer, caller)?;
        let subscriber = inbox.subscriber().clone();
        let pull_consumer =
            Self { subscriber: subscriber.clone(), inbox: inbox.into(), last_pull: Instant::now().into() };
        let (proxy, consumer, owner) = (proxy.clone(), consumer.cloned(), caller.location);
        proxy.channel.orb().runtime().clone().spawn(async move || {
            proxy.destroy(poll_fn(|context| subscriber.poll_closed(context)).await);
            if let Some(consumer) = consumer {
                proxy.farewell(&mut proxy.client(consumer, owner)).await;
            }
        });
        Ok(Arc::new(pull_consumer))
    }

    /// It is `None` during a pull.
    pub(crate) fn last_pull(&self) -> Option<Instant> {
        self.inbox.try_lock().ok().map(|_| *self.last_pull.lock())
    }

    async fn take(&self, channel: &EventChannel, form: Form) -> Result<Results, Exception> {
        // With another call waiting, there is no event.
        let inbox = if form.waits { Some(self.inbox.lock().await) } else { self.inbox.try_lock().ok() };
        let Some(mut inbox) = inbox else { return Ok(no_event()) };
        let taken = poll_fn(|context| match poll_event(&mut inbox, context, channel, form) {
            Poll::Pending if !form.waits => Poll::Ready(Ok(no_event())),
            taken => taken,
        })
        .await;
        *self.last_pull.lock() = Instant::now();
        taken.map_err(|_| if channel.is_suspended() { idl::TRANSIENT } else { idl::DISCONNECTED })
    }
}

/// An empty `any`, and false.
fn no_event() -> Results {
    Results { bytes: vec![0; 5], little_endian: true }
}

fn poll_event(
    inbox: &mut Inbox,
    context: &mut Context<'_>,
    channel: &EventChannel,
    form: Form,
) -> Poll<Result<Results, DropReason>> {
    loop {
        ready!(inbox.poll_take(context, Load::ONE_EVENT))?;
        let Some(delivery) = inbox.parcel().first() else { continue };
        let encoded = Push { delivery, channel, federated: false }.encode(form.text, Some(0)).map(|body| {
            let mut bytes = Vec::with_capacity(body.len() + 1);
            let mut writer = Writer::new(&mut bytes, body.little_endian, 0);
            writer.raw(&body).raw(if form.waits { &[] } else { &[1] });
            if form.federated {
                federation::write_via(&mut writer, delivery.event().via, channel.id);
            }
            Results { bytes, little_endian: body.little_endian }
        });
        match encoded {
            Ok(results) => {
                inbox.delivered(1);
                return Poll::Ready(Ok(results));
            }
            Err(why) => inbox.dropped(1, DropReason::Refused, &why),
        }
    }
}

pub(crate) fn serve(proxy: &Proxy, call: &Invocation<'_, '_>) -> Result<Response, Exception> {
    let consumer = match &*proxy.state.lock() {
        State::PullConsumer(consumer) => consumer.clone(),
        State::Destroyed => return Err(proxy.channel.absence()),
        _ => return Err(idl::DISCONNECTED),
    };
    let federated = call.context(federation::VIA_CONTEXT_ID).is_some();
    let (channel, form) =
        (proxy.channel.clone(), Form { text: call.text, waits: call.operation == b"pull", federated });
    Ok(Response::Awaited(Box::pin(async move { consumer.take(&channel, form).await })))
}
