//! Events going out: a connected consumer, and the task that serves it.

use std::sync::Arc;

use bellwire_core::{Identity, Inbox, RetryPolicy, Subscriber, SubscriberOptions, Subscription, deliver};
use bellwire_giop::{Client, Exception, ObjectRef};
use bellwire_net::Alarm;

use crate::federation;
use crate::proxy::{self, Proxy};
use crate::push::PushDriver;

/// Subscribes `consumer` to the proxy's channel and starts delivering to it.
pub(crate) fn start(proxy: &Arc<Proxy>, consumer: ObjectRef, caller: &Identity) -> Result<Subscriber, Exception> {
    let channel = &proxy.channel;
    let shell = channel.orb.shell();
    let endpoints = consumer.endpoints();
    if endpoints.is_empty() {
        return Err(Exception::because("BAD_PARAM", "the consumer's reference has no IIOP address"));
    }
    let Some(endpoint) = endpoints.iter().find(|endpoint| shell.callbacks().might_allow(caller.location, endpoint))
    else {
        return Err(Exception::because("NO_PERMISSION", "this client may not have the consumer's address called"));
    };
    let inbox = shell.hub().subscriber(SubscriberOptions {
        name: format!("{} at {}", proxy.name(), endpoint.to_string().escape_debug()).into(),
        identity: caller.clone(),
        queue: channel.options.proxy_queue,
        stall_timeout: channel.options.stall_timeout,
        outlives_broker: false,
    });
    let subscriber = inbox.subscriber().clone();
    let subscription = Subscription { toward: federation::channel_of(&consumer), ..channel.subject.clone().into() };
    subscriber.subscribe(0, subscription).map_err(|_| Exception::system("NO_PERMISSION"))?;
    let proxy = proxy.clone();
    shell.spawn(move || serve(proxy, inbox, consumer));
    Ok(subscriber)
}

async fn serve(proxy: Arc<Proxy>, inbox: Inbox, consumer: ObjectRef) {
    let federated = federation::channel_of(&consumer).is_some();
    let client =
        Client::new(proxy.channel.orb.shell().clone(), consumer, inbox.subscriber().options().identity.location);
    let mut driver = PushDriver { client, channel: proxy.channel.clone(), federated, said_it_is_gone: false };
    let reason = deliver(inbox, &mut driver, RetryPolicy::default(), &mut Alarm::default()).await;
    proxy.destroy(reason);
    if !driver.said_it_is_gone {
        proxy::farewell(&mut driver.client, "disconnect_push_consumer").await;
    }
}
