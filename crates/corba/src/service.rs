use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bellwire_core::DropReason;
use bellwire_giop::{Orb, OrbOptions};
use bellwire_net::{Endpoint, HostPort, Listener, Service, Shell};

use crate::ChannelOptions;
use crate::channel::EventChannel;

/// The name and object key of the channel that is always there.
pub const DEFAULT_CHANNEL: &str = "EventService";
/// The port that a `corbaloc` with none means.
pub const DEFAULT_PORT: u16 = 2809;

/// How CORBA is served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CorbaOptions {
    /// Where to listen.
    pub listen: HostPort,
    /// A Unix socket to listen on too. Local omniORB and TAO clients prefer it.
    pub unix_socket: Option<PathBuf>,
    /// The default channel.
    pub channel: ChannelOptions,
    /// The ORB.
    pub orb: OrbOptions,
}

impl CorbaOptions {
    /// The defaults, listening on `listen`.
    pub fn new(listen: HostPort) -> Self {
        Self { listen, unix_socket: None, channel: ChannelOptions::default(), orb: OrbOptions::default() }
    }
}

/// The running CORBA listeners and their channel.
pub struct CorbaService {
    orb: Orb,
    address: HostPort,
    channel: Arc<EventChannel>,
}

impl CorbaService {
    /// Binds the listeners and serves the default channel.
    pub fn start(shell: &Shell, options: CorbaOptions) -> io::Result<Self> {
        let endpoints =
            [Endpoint::Tcp(options.listen.clone())].into_iter().chain(options.unix_socket.map(Endpoint::Unix));
        let listeners = endpoints.map(|endpoint| Listener::bind(&endpoint)).collect::<io::Result<Vec<_>>>()?;
        let address = HostPort { port: listeners[0].port(), ..options.listen };
        let orb = Orb::new(shell, &listeners, options.orb)?;
        let channel = EventChannel::create(&orb, DEFAULT_CHANNEL, options.channel)?;
        listeners.into_iter().for_each(|listener| orb.serve(listener));
        Ok(Self { orb, address, channel })
    }

    /// Where it listens, with the real port if 0 was asked for.
    pub fn address(&self) -> &HostPort {
        &self.address
    }

    /// The default channel's reference, as `IOR:…`.
    pub fn ior(&self) -> String {
        self.channel.reference().to_string()
    }

    /// The default channel's reference, as `corbaloc:…`.
    pub fn corbaloc(&self) -> String {
        format!("corbaloc::{}/{DEFAULT_CHANNEL}", self.orb.primary_address().unwrap_or(&self.address))
    }
}

impl Service for CorbaService {
    fn describe(&self) -> String {
        format!("CORBA on {}, channel {}", self.address, self.corbaloc())
    }

    fn close(&self) {
        self.channel.destroy(DropReason::Shutdown);
        self.orb.stop();
    }

    fn is_closed(&self) -> bool {
        self.channel.is_deserted()
    }
}
