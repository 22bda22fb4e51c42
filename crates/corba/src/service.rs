use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bellwire_core::DropReason;
use bellwire_giop::{Orb, OrbOptions};
use bellwire_net::{Acceptor, Endpoint, HostPort, Listener, Service, Shell};

use crate::ChannelOptions;
use crate::channel::EventChannel;
#[cfg(feature = "gateway")]
use crate::{
    gateway::{GATEWAY_KEY, Gateway},
    naming::{NAMING_KEY, Naming},
};

/// The name and object key of the channel that is always there.
pub const DEFAULT_CHANNEL: &str = "EventService";
/// The port that a `corbaloc` with none means.
pub const DEFAULT_PORT: u16 = 2809;

/// How CORBA is served.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CorbaOptions {
    /// Where to listen. With none, CORBA is not served.
    pub listen: Option<HostPort>,
    /// A Unix socket to listen on too. Local omniORB and TAO clients prefer it.
    pub unix_socket: Option<PathBuf>,
    /// The default channel.
    pub channel: ChannelOptions,
    /// More channels. Each one's name is its object key, and its subject is `cos.<name>`.
    pub more_channels: BTreeMap<String, ChannelOptions>,
    /// The event gateway.
    #[cfg(feature = "gateway")]
    pub gateway: crate::GatewayOptions,
    /// The ORB.
    pub orb: OrbOptions,
}

/// The running CORBA listeners and their channels.
pub struct CorbaService {
    orb: Orb,
    acceptor: Acceptor,
    address: HostPort,
    /// The default one is first.
    channels: Vec<Arc<EventChannel>>,
    #[cfg(feature = "gateway")]
    gateway: Arc<Gateway>,
}

impl CorbaService {
    /// Binds the listeners and serves the channels, if there is an address to listen on.
    pub fn start(
        shell: &Shell,
        #[cfg(feature = "gateway")] store: &bellwire_store::Store,
        mut options: CorbaOptions,
    ) -> io::Result<Option<Self>> {
        let Some(listen) = options.listen else { return Ok(None) };
        let endpoints = [Endpoint::Tcp(listen.clone())].into_iter().chain(options.unix_socket.map(Endpoint::Unix));
        let listeners = endpoints.map(|endpoint| Listener::bind(&endpoint)).collect::<io::Result<Vec<_>>>()?;
        let address = HostPort { port: listeners[0].port(), ..listen };
        let orb = Orb::new(shell, &listeners, options.orb)?;
        // A channel with one of these keys, which comes next, takes its place.
        #[cfg(feature = "gateway")]
        let gateway = {
            let gateway = Gateway::start(&orb, store, options.gateway);
            let channels = options.more_channels.keys().map(String::as_str).chain([DEFAULT_CHANNEL]);
            let channels = channels.map(|name| (name.into(), crate::idl::EVENT_CHANNEL.into()));
            let objects = channels.chain([(GATEWAY_KEY.into(), gateway.interface())]).collect();
            orb.activate(NAMING_KEY.as_bytes(), Arc::new(Naming(objects)));
            gateway
        };
        let default =
            (DEFAULT_CHANNEL.to_owned(), options.more_channels.remove(DEFAULT_CHANNEL).unwrap_or(options.channel));
        let channels = [default].into_iter().chain(options.more_channels);
        let channels =
            channels.map(|(name, options)| EventChannel::create(&orb, &name, options)).collect::<io::Result<_>>()?;
        let acceptor = orb.acceptor();
        listeners.into_iter().for_each(|listener| listener.accept(&acceptor));
        Ok(Some(Self {
            orb,
            acceptor,
            address,
            channels,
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
        self.channels[0].reference().to_string()
    }

    /// The default channel's reference, as `corbaloc:…`. Another's has its own name at the end.
    pub fn corbaloc(&self) -> String {
        format!("corbaloc::{}/{DEFAULT_CHANNEL}", self.orb.primary_address().unwrap_or(&self.address))
    }
}

impl Service for CorbaService {
    fn describe(&self) -> Option<String> {
        Some(format!("CORBA on {}, channel {}", self.address, self.corbaloc()))
    }

    fn close(&self) {
        self.channels.iter().for_each(|channel| channel.destroy(DropReason::Shutdown));
        #[cfg(feature = "gateway")]
        self.gateway.close();
        self.acceptor.stop();
    }

    fn is_closed(&self) -> bool {
        #[cfg(feature = "gateway")]
        if !self.gateway.is_closed() {
            return false;
        }
        self.channels.iter().all(|channel| channel.is_deserted())
    }
}
