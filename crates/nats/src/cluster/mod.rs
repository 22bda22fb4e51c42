//! The link to a NATS cluster, in which the broker is one client with echo off.
//!
//! Outward it is a subscriber to what is exported. Inward it has a channel of its own, and subscribes to what
//! the broker's subscribers want. All those subscriptions are in one queue group, so the cluster sends a
//! message once however they overlap.

mod envelope;
mod handshake;
mod session;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use bellwire_core::subject::Pattern;
use bellwire_core::{Backoff, Channel, DropReason, Inbox, NodeId, QueueLimits, SubscriberOptions, Subscription};
use bellwire_net::{Quota, Runtime, Service};
use foldhash::HashMap;

use crate::Url;
use crate::form::Former;

const NAME: &str = "the cluster link";
const CHANNEL_BYTES: usize = 4 << 20;

/// How the broker joins a NATS cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterOptions {
    /// Some of its servers, which name the others. With none, there is no link.
    pub servers: Vec<Url>,
    /// What is sent to it. The broker's own `$BW.` subjects never are.
    pub export: Vec<Pattern>,
    /// What is asked of it even while nobody subscribes to that.
    pub import: Vec<Pattern>,
    /// What waits for it. While it cannot be reached, a full queue rejects.
    pub queue: QueueLimits,
}

impl Default for ClusterOptions {
    fn default() -> Self {
        Self {
            servers: Vec::new(),
            export: Pattern::new(">").into_iter().collect(),
            import: Vec::new(),
            queue: QueueLimits::default(),
        }
    }
}

/// What lasts from one connection to the next.
struct Member {
    runtime: Runtime,
    options: ClusterOptions,
    id: NodeId,
    inbox: Inbox,
    channel: Channel,
    former: Former,
    /// The sid of each pattern that is wanted.
    wanted: HashMap<Pattern, u64>,
    sids_used: u64,
    /// The servers that the cluster has named.
    discovered: Vec<Url>,
}

/// The running link.
pub struct ClusterService {
    servers: Vec<Url>,
    running: Arc<Quota>,
}

impl ClusterService {
    /// Starts to connect, if there are servers to connect to. The broker works without them meanwhile.
    pub fn start(runtime: &Runtime, options: ClusterOptions) -> std::io::Result<Option<Self>> {
        if options.servers.is_empty() {
            return Ok(None);
        }
        let (hub, id) = (runtime.hub(), fastrand::u64(..).to_be_bytes());
        // It has its own way of finding that a server has stalled, and must never be closed for good.
        let subscriber =
            SubscriberOptions { queue: options.queue, stall_timeout: None, ..SubscriberOptions::of("cluster", NAME) };
        let (inbox, channel) = (
            hub.subscriber(subscriber),
            hub.link_channel(NAME, QueueLimits { bytes: CHANNEL_BYTES, ..QueueLimits::default() }),
        );
        inbox.set_active(false);
        inbox.subscriber().set_deaf_to(Some(&channel));
        for (pattern, tag) in options.export.iter().zip(0..) {
            inbox.subscriber().subscribe(tag, Subscription::from(pattern.clone())).map_err(std::io::Error::other)?;
        }
        hub.track_demand(inbox.subscriber(), &options.import);
        let service = Self { servers: options.servers.clone(), running: Quota::new(1).into() };
        let former = Former { hub: hub.clone(), takes_headers: true, takes_binary: false };
        let (wanted, discovered) = Default::default();
        let member =
            Member { runtime: runtime.clone(), options, id, inbox, channel, former, wanted, sids_used: 0, discovered };
        let place = service.running.take();
        runtime.spawn(async move || drop((member.run().await, place)));
        Ok(Some(service))
    }
}

impl Member {
    async fn run(mut self) {
        let subscriber = self.inbox.subscriber().clone();
        loop {
            let connected = {
                let mut connecting = pin!(self.connect());
                poll_fn(|context| match subscriber.poll_closed(context) {
                    Poll::Ready(_) => Poll::Ready(None),
                    Poll::Pending => connecting.as_mut().poll(context).map(Some),
                })
                .await
            };
            let Some(connection) = connected else { return };
            let server = connection.server.clone();
            log::info!("joined the cluster at {server}");
            subscriber.set_address(Some(server.to_string().into()));
            self.inbox.set_active(true);
            let (cause, unconfirmed) = session::run(&mut self, connection).await;
            self.inbox.set_active(false);
            subscriber.set_address(None);
            if unconfirmed > 0 {
                self.channel.count_dropped(
                    unconfirmed,
                    DropReason::Unconfirmed,
                    "they were on their way when the link broke",
                );
            }
            let Some(cause) = cause else { return };
            log::warn!("lost the cluster at {server}: {cause}; what it publishes until the link is back is missed");
        }
    }

    /// Tries each server in turn, for ever.
    async fn connect(&mut self) -> handshake::Connection {
        let mut backoff = Backoff::CONNECTING;
        loop {
            let mut servers: Vec<_> = self.options.servers.iter().chain(&self.discovered).cloned().collect();
            fastrand::shuffle(&mut servers[usize::from(self.discovered.is_empty())..]);
            let mut causes = Vec::new();
            for server in servers {
                match handshake::connect(self, server.clone()).await {
                    Ok(connection) => return connection,
                    Err(error) => causes.push(format!("{server}: {error}")),
                }
            }
            if backoff.is_fresh() {
                log::warn!("cannot join the cluster yet, and will keep trying: {}", causes.join("; ").escape_debug());
            }
            tokio::time::sleep(backoff.pause()).await;
        }
    }
}

impl Service for ClusterService {
    fn describe(&self) -> Option<String> {
        Some(format!(
            "joining the NATS cluster at {}",
            self.servers.iter().map(Url::to_string).collect::<Vec<_>>().join(", ")
        ))
    }

    /// It ends when its subscriber is closed.
    fn close(&self) {}

    fn is_closed(&self) -> bool {
        self.running.used() == 0
    }
}
