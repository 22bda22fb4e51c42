use std::time::Duration;

use bellwire_core::subject::Pattern;
use bellwire_core::{CallbackDriver, Hub, Identity, Inbox, RetryPolicy, Subscriber, Subscription, deliver};
use bellwire_net::{Access, Alarm, Runtime, Service, Workers};

use crate::config::Exposure;
use crate::{Config, Error, Publisher, QueueLimits, Receiver, SubscriberOptions};

/// A running broker. It shares nothing with any other in the process. Dropping it stops it.
pub struct Broker {
    runtime: Runtime,
    workers: Option<Workers>,
    drain_timeout: Duration,
    exposures: Vec<Exposure>,
    #[cfg(feature = "nats")]
    cluster: Option<bellwire_nats::ClusterService>,
    #[cfg(feature = "http")]
    http: bellwire_http::HttpService,
    #[cfg(feature = "corba")]
    corba: Option<bellwire_corba::CorbaService>,
    #[cfg(feature = "lwes")]
    lwes: bellwire_lwes::broker::LwesService,
    #[cfg(feature = "nats")]
    nats: bellwire_nats::NatsService,
    #[cfg(feature = "xmlblaster")]
    xmlblaster: Option<bellwire_xmlblaster::XmlBlasterService>,
    #[cfg(feature = "store")]
    store: OpenStore,
}

/// Closes the store last of all, also when starting fails.
#[cfg(feature = "store")]
struct OpenStore(bellwire_store::Store);

#[cfg(feature = "store")]
impl Drop for OpenStore {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// How a client reaches a broker in its own process.
#[cfg(feature = "nats")]
struct InProcess(bellwire_nats::NatsService);

#[cfg(feature = "nats")]
impl bellwire_client::Transport for InProcess {
    fn connect(&self) -> std::io::Result<std::os::fd::OwnedFd> {
        self.0.connect().map(Into::into)
    }
}

impl Broker {
    /// Starts the threads and listeners. Clients can connect as soon as it returns.
    pub fn start(config: Config) -> Result<Self, Error> {
        let decoders = [
            #[cfg(feature = "corba")]
            bellwire_corba::DECODER,
            #[cfg(feature = "lwes")]
            bellwire_lwes::DECODER,
            #[cfg(feature = "nats")]
            bellwire_core::value::binary::DECODER,
        ];
        let exposures = config.exposures();
        config.check_access(&exposures)?;
        let mut hub = config.hub;
        let access = Access::new(config.access, hub.permissions.take())?;
        hub.permissions = Some(access.clone());
        hub.decoders.extend::<[bellwire_core::value::Decoder; _]>(decoders);
        let hub = Hub::new(hub);
        #[cfg(feature = "store")]
        let store = OpenStore(bellwire_store::Store::open(&hub, config.store)?);
        let (runtime, workers) = Runtime::start(hub, access, config.runtime)?;
        Ok(Self {
            // Each comes before those that could publish what its subscribers want, as far as that can be.
            #[cfg(feature = "nats")]
            cluster: bellwire_nats::ClusterService::start(&runtime, config.cluster)?,
            #[cfg(feature = "xmlblaster")]
            xmlblaster: bellwire_xmlblaster::XmlBlasterService::start(&runtime, &store.0, config.xmlblaster)?,
            #[cfg(feature = "http")]
            http: bellwire_http::HttpService::start(&runtime, &store.0, config.http)?,
            #[cfg(feature = "nats")]
            nats: bellwire_nats::NatsService::start(&runtime, &store.0, config.nats, config.aw.to_string())?,
            #[cfg(feature = "corba")]
            corba: bellwire_corba::CorbaService::start(
                &runtime,
                #[cfg(feature = "omnievents")]
                &store.0,
                config.corba,
            )?,
            #[cfg(feature = "lwes")]
            lwes: bellwire_lwes::broker::LwesService::start(&runtime, config.lwes)?,
            #[cfg(feature = "store")]
            store,
            runtime,
            workers: Some(workers),
            drain_timeout: config.drain_timeout,
            exposures,
        })
    }

    /// Takes the access settings, the routes, the streams and the webhooks from `config`, and reads the certificates again.
    /// Clients stay connected, and lose the subscriptions that they may no longer have.
    /// After an error, nothing has changed.
    pub fn reload(&self, config: Config) -> Result<(), Error> {
        config.check_access(&self.exposures)?;
        #[cfg(feature = "http")]
        config.http.check()?;
        #[cfg(feature = "store")]
        self.store.0.check_streams(&config.store.streams)?;
        self.runtime.access().replace(config.access)?;
        // This comes before the recheck, which has each reader see whether its stream still has its subjects.
        #[cfg(feature = "store")]
        if let Err(error) = self.store.0.set_streams(&config.store.streams) {
            log::error!("kept the old streams: {error}");
        }
        self.hub().set_routes(config.hub.routes);
        self.hub().recheck_permissions();
        // The rest is in force by now, so this is no failure of the reload.
        #[cfg(feature = "http")]
        if let Err(error) = self.http.set_webhooks(&config.http.webhooks) {
            log::error!("cannot start {error}");
        }
        Ok(())
    }

    /// What the status page shows. The first after a pause has no rates.
    pub fn status(&self) -> crate::Value {
        self.runtime.status()
    }

    /// The HTTP service, which knows its address if it has one.
    #[cfg(feature = "http")]
    pub fn http(&self) -> &bellwire_http::HttpService {
        &self.http
    }

    /// The CORBA service, which has the channel's IOR, if one was configured.
    #[cfg(feature = "corba")]
    pub fn corba(&self) -> Option<&bellwire_corba::CorbaService> {
        self.corba.as_ref()
    }

    /// The xmlBlaster service, which knows its addresses, if one was configured.
    #[cfg(feature = "xmlblaster")]
    pub fn xmlblaster(&self) -> Option<&bellwire_xmlblaster::XmlBlasterService> {
        self.xmlblaster.as_ref()
    }

    /// Where LWES events are heard, if a listener was configured.
    #[cfg(feature = "lwes")]
    pub fn lwes_address(&self) -> Option<std::net::SocketAddrV4> {
        self.lwes.address()
    }

    /// Where NATS clients can connect, if a listener was configured.
    #[cfg(feature = "nats")]
    pub fn nats_address(&self) -> Option<&crate::HostPort> {
        self.nats.address()
    }

    /// A callback client of this broker, exactly as one over the network would be. It needs no listener.
    #[cfg(feature = "nats")]
    pub fn client(&self, options: bellwire_client::Options) -> Result<bellwire_client::Client, bellwire_client::Error> {
        bellwire_client::Client::connect_with(InProcess(self.nats.clone()), options)
    }

    /// A line for each listener, saying where it listens.
    pub fn describe(&self) -> Vec<String> {
        let texts: Vec<_> = self.services().iter().filter_map(|service| service.describe()).collect();
        texts.iter().flat_map(|text| text.lines()).map(String::from).collect()
    }

    /// A publisher with a channel of its own, so that no other can hold it up.
    pub fn publisher(&self) -> Publisher {
        Publisher {
            hub: self.hub().clone(),
            channel: self.hub().channel("in-process publisher", QueueLimits::default()),
            identity: Identity::default(),
            #[cfg(feature = "store")]
            store: self.store.0.clone(),
        }
    }

    /// Receives the events whose subjects match `pattern`, with the default queue.
    pub fn subscribe(&self, pattern: &str) -> Result<Receiver, Error> {
        self.subscribe_with(
            Pattern::new(pattern)?.into(),
            SubscriberOptions::new(format!("in-process subscriber to {pattern}")),
        )
    }

    /// Receives the events of `subscription`, which may have a filter or a group.
    pub fn subscribe_with(&self, subscription: Subscription, options: SubscriberOptions) -> Result<Receiver, Error> {
        let inbox = self.inbox(subscription, SubscriberOptions { outlives_broker: true, ..options })?;
        Ok(Receiver::new(inbox, self.hub().clone()))
    }

    /// Has the broker deliver the events that match `pattern` through your own `driver`, with the
    /// retries and accounting that every protocol gets. The driver runs on one of the broker's
    /// threads, inside a tokio runtime, and must not block.
    pub fn subscribe_driver(
        &self,
        pattern: &str,
        options: SubscriberOptions,
        mut driver: impl CallbackDriver + Send + 'static,
    ) -> Result<Subscriber, Error> {
        let inbox = self.inbox(Pattern::new(pattern)?.into(), options)?;
        let subscriber = inbox.subscriber().clone();
        self.runtime.spawn(async move || {
            deliver(inbox, &mut driver, RetryPolicy::default(), &mut Alarm::default()).await;
        });
        Ok(subscriber)
    }

    /// The streams, and the named subscribers for a protocol of your own that has them.
    #[cfg(feature = "store")]
    pub fn store(&self) -> &bellwire_store::Store {
        &self.store.0
    }

    /// The core, with every subscriber's counters.
    pub fn hub(&self) -> &Hub {
        self.runtime.hub()
    }

    /// Refuses new events, delivers what is queued, tells the clients, and ends the threads. It
    /// blocks meanwhile. A [`Receiver`] can still be read to the end of its queue.
    pub fn stop(self) {}

    fn services(&self) -> Vec<&dyn Service> {
        let services: [Option<&dyn Service>; _] = [
            #[cfg(feature = "corba")]
            self.corba.as_ref().map(|service| service as _),
            #[cfg(feature = "nats")]
            Some(&self.nats),
            #[cfg(feature = "lwes")]
            Some(&self.lwes),
            #[cfg(feature = "xmlblaster")]
            self.xmlblaster.as_ref().map(|service| service as _),
            #[cfg(feature = "http")]
            Some(&self.http),
            #[cfg(feature = "nats")]
            self.cluster.as_ref().map(|service| service as _),
        ];
        services.into_iter().flatten().collect()
    }

    fn inbox(&self, subscription: Subscription, options: SubscriberOptions) -> Result<Inbox, Error> {
        let inbox = self.hub().subscriber(options);
        inbox.subscriber().subscribe(0, subscription)?;
        Ok(inbox)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        bellwire_net::stop(&self.runtime, &self.services(), self.drain_timeout);
        drop(self.workers.take());
        self.hub().finish();
    }
}
