use std::time::Duration;

use crate::{HubOptions, ShellOptions};

/// Everything that a [`Broker`](crate::Broker) starts from. The default has no listeners.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// Event types and client groups, for programs on the webMethods Broker's C API.
    #[cfg(feature = "nats")]
    pub aw: bellwire_aw::Definitions,
    /// CORBA channels. They are served only if there is an address for them.
    #[cfg(feature = "corba")]
    pub corba: bellwire_corba::CorbaOptions,
    /// The LWES listener, if it has an address, and emitters.
    #[cfg(feature = "lwes")]
    pub lwes: bellwire_lwes::broker::LwesOptions,
    /// NATS clients. There is a listener for them only if it has an address.
    #[cfg(feature = "nats")]
    pub nats: bellwire_nats::NatsOptions,
    /// xmlBlaster. It is served only if there is an address for one of its wires.
    #[cfg(feature = "xmlblaster")]
    pub xmlblaster: bellwire_xmlblaster::XmlBlasterOptions,
    /// Where durable subscribers are kept. By default there is no data directory, so there are none.
    #[cfg(feature = "store")]
    pub store: bellwire_store::StoreOptions,
    /// Memory, routes, queue rules and permissions.
    pub hub: HubOptions,
    /// Threads, connections and callback addresses.
    pub shell: ShellOptions,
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
            hub: HubOptions::default(),
            shell: ShellOptions::default(),
            drain_timeout: Duration::from_secs(30),
        }
    }
}

impl Config {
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
