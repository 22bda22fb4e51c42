//! Events going out: a connected consumer, and the task that serves it.

use std::sync::Arc;
use std::time::Duration;

use bellwire_core::{Identity, Inbox, OnRevoked, RetryPolicy, Subscriber, SubscriberOptions, Subscription, deliver};
use bellwire_giop::{Exception, ObjectRef};
use bellwire_net::Alarm;

use crate::events::federation;
use crate::events::proxy::Proxy;
use crate::events::push::PushDriver;
use crate::idl;

/// Subscribes `consumer` to the proxy's channel and starts delivering to it.
pub(crate) fn start(proxy: &Arc<Proxy>, consumer: &ObjectRef, caller: &Identity) -> Result<Subscriber, Exception> {
    let place = proxy.callable_address(consumer, caller)?.to_string();
    let inbox = subscribe(proxy, &place, Some(consumer), caller)?;
    inbox.subscriber().set_address(Some(place.into()));
    let (subscriber, proxy, consumer) = (inbox.subscriber().clone(), proxy.clone(), consumer.clone());
    proxy.channel.orb().runtime().clone().spawn(move || serve(proxy, inbox, consumer));
    Ok(subscriber)
}

/// Makes the queue of a consumer at `place`, of either model.
pub(crate) fn subscribe(
    proxy: &Proxy,
    place: &str,
    consumer: Option<&ObjectRef>,
    caller: &Identity,
) -> Result<Inbox, Exception> {
    let channel = &proxy.channel;
    let inbox = channel.orb().runtime().hub().subscriber(SubscriberOptions {
        identity: caller.clone(),
        // The client of a stored proxy relies on never having to connect again.
        on_revoked: if channel.plan.journal.is_some() { OnRevoked::Suspend } else { OnRevoked::Close },
        queue: channel.options().proxy_queue,
        stall_timeout: channel.options().stall_timeout,
        ..SubscriberOptions::of("corba", format!("{} at {}", proxy.name(), place.escape_debug()))
    });
    let (toward, filter) = (consumer.and_then(federation::channel_of), channel.plan.filter.clone());
    let subscription =
        Subscription { toward, filter, is_restored: proxy.is_restored, ..channel.subject.clone().into() };
    inbox.subscriber().subscribe(0, subscription).map_err(|_| idl::NO_PERMISSION)?;
    Ok(inbox)
}

/// There may be many thousands of these futures, so what is seldom needed is boxed.
fn serve(proxy: Arc<Proxy>, inbox: Inbox, consumer: ObjectRef) -> impl Future<Output = ()> {
    let federated = federation::channel_of(&consumer).is_some();
    let client = proxy.client(consumer, inbox.subscriber().options().identity.location);
    let mut driver = PushDriver { client, channel: proxy.channel.clone(), federated, said_it_is_gone: false };
    // Another broker may be down for long, and nobody would join the channels again. Meanwhile it holds nobody up.
    let waits_for_ever = federated && proxy.channel.plan.journal.is_some();
    let policy =
        move || RetryPolicy { away_timeout: waits_for_ever.then_some(Duration::MAX), ..RetryPolicy::default() };
    async move {
        let mut alarm = Alarm::default();
        proxy.destroy(deliver(inbox, &mut driver, policy(), &mut alarm).await);
        if !driver.said_it_is_gone {
            Box::pin(proxy.farewell(&mut driver.client)).await;
        }
    }
}
