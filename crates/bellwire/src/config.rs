use std::time::Duration;

use crate::{AccessOptions, HubOptions, RuntimeOptions};

/// Everything that a [`Broker`](crate::Broker) starts from. The default has no listeners.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// Who may connect, and what they may do.
    pub access: AccessOptions,
    /// Event types and client groups, for programs on the webMethods Broker's C API.
    #[cfg(feature = "nats")]
    pub aw: bellwire_aw::Definitions,
    /// CORBA channels. They are served only if there is an address for them.
    #[cfg(feature = "corba")]
    pub corba: bellwire_corba::CorbaOptions,
    /// The link to a NATS cluster, if it has servers.
    #[cfg(feature = "nats")]
    pub cluster: bellwire_nats::ClusterOptions,
    /// The HTTP listener, if it has an address, and webhooks.
    #[cfg(feature = "http")]
    pub http: bellwire_http::HttpOptions,
    /// The LWES listener, if it has an address, and emitters.
    #[cfg(feature = "lwes")]
    pub lwes: bellwire_lwes::broker::LwesOptions,
    /// NATS clients. There is a listener for them only if it has an address.
    #[cfg(feature = "nats")]
    pub nats: bellwire_nats::NatsOptions,
    /// xmlBlaster. It is served only if there is an address for one of its wires.
    #[cfg(feature = "xmlblaster")]
    pub xmlblaster: bellwire_xmlblaster::XmlBlasterOptions,
    /// Streams, and where they and durable subscribers are kept. By default there is no data directory.
    #[cfg(feature = "store")]
    pub store: bellwire_store::StoreOptions,
    /// Memory, routes, queue rules and permissions.
    pub hub: HubOptions,
    /// Threads, connections and callback addresses.
    pub runtime: RuntimeOptions,
    /// The longest that stopping waits for queued events to be delivered.
    pub drain_timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            #[cfg(feature = "nats")]
            aw: bellwire_aw::Definitions::default(),
            #[cfg(feature = "corba")]
            corba: bellwire_corba::CorbaOptions::default(),
            #[cfg(feature = "lwes")]
            lwes: bellwire_lwes::broker::LwesOptions::default(),
            #[cfg(feature = "nats")]
            nats: bellwire_nats::NatsOptions::default(),
            #[cfg(feature = "store")]
            store: bellwire_store::StoreOptions::default(),
            #[cfg(feature = "xmlblaster")]
            xmlblaster: bellwire_xmlblaster::XmlBlasterOptions::default(),
            #[cfg(feature = "nats")]
            cluster: bellwire_nats::ClusterOptions::default(),
            #[cfg(feature = "http")]
            http: bellwire_http::HttpOptions::default(),
            access: AccessOptions::default(),
            hub: HubOptions::default(),
            runtime: RuntimeOptions::default(),
            drain_timeout: Duration::from_secs(30),
        }
    }
}

/// A listener's name and address, and whether its protocol has a login.
pub(crate) type Exposure = (&'static str, crate::HostPort, bool);

impl Config {
    /// Checks all that can be without starting a broker: that no listener is open by accident, the streams and the certificates.
    pub fn check(&self) -> Result<(), crate::Error> {
        self.check_access(&self.exposures())?;
        #[cfg(feature = "store")]
        bellwire_store::StreamOptions::check_all(&self.store.streams)?;
        Ok(bellwire_net::Access::new(self.access.clone(), None).map(drop)?)
    }

    pub(crate) fn check_access(&self, exposures: &[Exposure]) -> std::io::Result<()> {
        exposures
            .iter()
            .try_for_each(|(wire, address, has_login)| self.access.check_listener(wire, address, *has_login))
    }

    /// The listeners that only the access settings can guard.
    pub(crate) fn exposures(&self) -> Vec<Exposure> {
        let own: [(_, &Option<crate::HostPort>, _); _] = [
            #[cfg(feature = "corba")]
            ("CORBA", &self.corba.listen, false),
            #[cfg(feature = "http")]
            ("HTTP", &self.http.listen, true),
            #[cfg(feature = "lwes")]
            ("LWES", &self.lwes.listen, false),
            #[cfg(feature = "nats")]
            ("NATS", &self.nats.listen, true),
        ];
        let all = own.into_iter().map(|(wire, address, has_login)| (wire, address.clone(), has_login));
        #[cfg(feature = "xmlblaster")]
        let all = all.chain({
            let mut options = self.xmlblaster.clone();
            let unguarded = bellwire_xmlblaster::Wire::ALL.into_iter().filter(|_| self.xmlblaster.htpasswd.is_none());
            unguarded.map(move |wire| ("xmlBlaster", options.listener(wire).take(), true))
        });
        all.filter_map(|(wire, address, has_login)| Some((wire, address?, has_login))).collect()
    }

    /// Keeps durable subscribers and their events in the directory at `path`, which is made if need be.
    #[cfg(feature = "store")]
    pub fn with_data_dir(mut self, path: impl Into<std::path::PathBuf>) -> Self {
        self.store.set_directory(path);
        self
    }

    /// Serves the CORBA event channel on `listen`.
    #[cfg(feature = "corba")]
    pub fn with_corba(mut self, listen: crate::HostPort) -> Self {
        self.corba.listen = Some(listen);
        self
    }

    /// Serves HTTP events and the status page on `listen`.
    #[cfg(feature = "http")]
    pub fn with_http(mut self, listen: crate::HostPort) -> Self {
        self.http.listen = Some(listen);
        self
    }

    /// Listens for LWES events on `listen`, which may be a group.
    #[cfg(feature = "lwes")]
    pub fn with_lwes(mut self, listen: crate::HostPort) -> Self {
        self.lwes.listen = Some(listen);
        self
    }

    /// Serves xmlBlaster's SOCKET protocol on `listen`.
    #[cfg(feature = "xmlblaster")]
    pub fn with_xmlblaster(mut self, listen: crate::HostPort) -> Self {
        self.xmlblaster.socket = Some(listen);
        self
    }

    /// Serves NATS clients on `listen`.
    #[cfg(feature = "nats")]
    pub fn with_nats(mut self, listen: crate::HostPort) -> Self {
        self.nats.listen = Some(listen);
        self
    }
}
