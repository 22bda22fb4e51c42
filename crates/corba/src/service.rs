//! Starts and stops the CORBA listener and all that it serves.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bellwire_giop::{Orb, OrbOptions};
use bellwire_net::{Acceptor, Endpoint, HostPort, Listener, Runtime, Service};

use crate::events::registry::ChannelRegistry;
#[cfg(feature = "gateway")]
use crate::gateway::Gateway;
use crate::objects::DEFAULT_CHANNEL;
use crate::{ChannelOptions, idl};
#[cfg(feature = "omnievents")]
use crate::{FACTORY_KEY, omnievents::directory::Directory};

/// The port that a `corbaloc` with none means.
pub const DEFAULT_PORT: u16 = 2809;
const WIRE: &str = "corba";
/// The most proxies of all channels together, unless one channel's own limit is higher.
const PROXIES_MAX: usize = 131_072;

/// How CORBA is served.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CorbaOptions {
    /// Where to listen. With none, CORBA is not served.
    pub listen: Option<HostPort>,
    /// A Unix socket to listen on too. Local omniORB and TAO clients prefer it.
    pub unix_socket: Option<PathBuf>,
    /// That socket's permission bits, whatever the umask. By default `0o600`: only this user may connect.
    pub unix_socket_mode: Option<u32>,
    /// The default channel.
    pub channel: ChannelOptions,
    /// More channels. Each one's name is its object key, and its subject is `cos.<name>`.
    pub more_channels: BTreeMap<String, ChannelOptions>,
    /// The channel factory.
    #[cfg(feature = "omnievents")]
    pub factory: crate::FactoryOptions,
    /// The naming service.
    #[cfg(feature = "omnievents")]
    pub naming: crate::NamingOptions,
    /// The event gateway.
    #[cfg(feature = "gateway")]
    pub gateway: crate::GatewayOptions,
    /// The ORB.
    pub orb: OrbOptions,
}

/// The running CORBA listeners and their channels.
pub struct CorbaService {
    registry: Arc<ChannelRegistry>,
    acceptor: Acceptor,
    address: HostPort,
    #[cfg(feature = "omnievents")]
    directory: Directory,
    #[cfg(feature = "gateway")]
    gateway: Arc<Gateway>,
}

impl CorbaService {
    /// Binds the listeners and serves the channels, if there is an address to listen on.
    pub fn start(
        runtime: &Runtime,
        #[cfg(feature = "omnievents")] store: &bellwire_store::Store,
        mut options: CorbaOptions,
    ) -> io::Result<Option<Self>> {
        let Some(listen) = options.listen else { return Ok(None) };
        let endpoints = [Endpoint::Tcp(listen.clone())].into_iter().chain(options.unix_socket.map(Endpoint::Unix));
        let bind = |endpoint| Listener::bind_with_mode(&endpoint, options.unix_socket_mode);
        let listeners = endpoints.map(bind).collect::<io::Result<Vec<_>>>()?;
        let address = HostPort { port: listeners[0].port(), ..listen };
        options.more_channels.entry(DEFAULT_CHANNEL.into()).or_insert(options.channel);
        let channels = options.more_channels;
        let proxies_max =
            channels.values().fold(PROXIES_MAX, |most, channel| most.max(channel.proxies_max.saturating_mul(2)));
        options.orb.has_tls = runtime.access().has_tls(WIRE);
        let registry = ChannelRegistry::new(Orb::new(runtime, &listeners, options.orb)?, proxies_max);

        #[cfg(feature = "gateway")]
        let gateway = Gateway::start(&registry.orb, store, options.gateway);
        #[cfg(feature = "omnievents")]
        let directory = {
            let listings = cfg_select! { feature = "gateway" => gateway.listings(), _ => Vec::new() };
            Directory::start(&registry, store, channels, listings, (options.factory, options.naming))?
        };
        #[cfg(not(feature = "omnievents"))]
        for (name, options) in channels {
            let channel = crate::events::channel::EventChannel::create(
                &registry,
                &name,
                crate::events::channel::Plan { options, ..Default::default() },
            )?;
            registry.channels.lock().insert(name.into(), channel);
        }

        let acceptor = registry.orb.acceptor().with_tls_of(WIRE);
        for listener in listeners {
            listener.accept(&acceptor);
        }
        Ok(Some(Self {
            registry,
            acceptor,
            address,
            #[cfg(feature = "omnievents")]
            directory,
            #[cfg(feature = "gateway")]
            gateway,
        }))
    }

    /// Where it listens, with the real port if 0 was asked for.
    pub fn address(&self) -> &HostPort {
        &self.address
    }

    /// The default channel's reference, as `IOR:…`.
    pub fn ior(&self) -> String {
        self.registry.orb.reference(idl::EVENT_CHANNEL, DEFAULT_CHANNEL.as_bytes()).to_string()
    }

    /// The channel factory's reference, as `IOR:…`.
    #[cfg(feature = "omnievents")]
    pub fn factory_ior(&self) -> String {
        self.registry.orb.reference(crate::omnievents::factory::INTERFACES[0], FACTORY_KEY.as_bytes()).to_string()
    }

    /// The default channel's reference, as `corbaloc:…`. Another's has its own name at the end.
    pub fn corbaloc(&self) -> String {
        format!("corbaloc::{}/{DEFAULT_CHANNEL}", self.registry.orb.primary_address().unwrap_or(&self.address))
    }
}

impl Service for CorbaService {
    fn describe(&self) -> Option<String> {
        Some(format!("CORBA on {}, channel {}", self.address, self.corbaloc()))
    }

    fn close(&self) {
        self.registry.close();
        #[cfg(feature = "omnievents")]
        self.directory.close();
        #[cfg(feature = "gateway")]
        self.gateway.close();
        self.acceptor.stop();
    }

    fn is_closed(&self) -> bool {
        let parts = [
            self.registry.proxies.used() == 0,
            #[cfg(feature = "omnievents")]
            self.directory.is_closed(),
            #[cfg(feature = "gateway")]
            self.gateway.is_closed(),
        ];
        !parts.contains(&false)
    }
}
