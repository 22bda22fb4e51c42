use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use bellwire_core::{Location, QueueLimits};
use bellwire_net::{Acceptor, Endpoint, HostPort, Listener, Runtime, Service, ThrottledLog};
use bellwire_store::Store;

use crate::handshake::Info;
use crate::{connection, durable, errors};

/// The port that NATS clients try first.
pub const DEFAULT_PORT: u16 = 4222;
/// A request here is answered with the broker's event types and client groups.
pub const DEFINITIONS_SUBJECT: &str = "$BW.definitions";
/// What the settings and the status call this protocol.
pub(crate) const WIRE: &str = "nats";
/// Clients judge from this which features a server has, so it is the nats-server whose core we match.
const SPOKEN_VERSION: &str = "2.10.0";

/// How NATS is served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NatsOptions {
    /// Where to listen. With none, only clients in this process can connect.
    pub listen: Option<HostPort>,
    /// The largest message that a client may publish, with its headers.
    pub payload_bytes_max: usize,
    /// Each connection's queue.
    pub queue: QueueLimits,
    /// How long a connection may hold up publishers and read nothing; `None` for ever.
    pub stall_timeout: Option<Duration>,
    /// How long a client may be silent before it is pinged. It is closed after two unanswered pings.
    pub ping_interval: Duration,
}

impl Default for NatsOptions {
    fn default() -> Self {
        Self {
            listen: None,
            payload_bytes_max: 1 << 20,
            queue: QueueLimits::default(),
            stall_timeout: Some(Duration::from_secs(10)),
            ping_interval: Duration::from_secs(120),
        }
    }
}

/// What a service's connections share.
pub(crate) struct Server {
    pub(crate) runtime: Runtime,
    pub(crate) store: Store,
    pub(crate) options: NatsOptions,
    pub(crate) throttled_log: ThrottledLog,
    pub(crate) clients_seen: AtomicU64,
    pub(crate) claimed: parking_lot::Mutex<foldhash::HashSet<Vec<u8>>>,
    pub(crate) definitions: String,
    id: String,
}

impl Server {
    pub(crate) fn info(&self, client_id: u64, client: Location) -> Info<'_> {
        let (access, listen) = (self.runtime.access(), self.options.listen.as_ref());
        Info {
            server_id: &self.id,
            server_name: &self.id,
            version: SPOKEN_VERSION,
            bellwire: env!("CARGO_PKG_VERSION"),
            proto: 1,
            go: "none",
            host: listen.map_or("127.0.0.1", |address| &address.host),
            port: listen.map_or(0, |address| address.port),
            headers: true,
            max_payload: self.options.payload_bytes_max,
            client_id,
            client_ip: if let Location::Network(address) = client { Some(address) } else { None },
            tls_required: client != Location::InProcess && access.has_tls(WIRE),
            auth_required: access.demands_login(client),
            ldm: false,
            bellwire_error: None,
        }
    }
}

/// The running NATS service. Clones are the same service.
#[derive(Clone)]
pub struct NatsService {
    acceptor: Acceptor,
    address: Option<HostPort>,
}

impl NatsService {
    /// Binds the listener, if there is to be one, and serves clients. `definitions` is the answer on [`DEFINITIONS_SUBJECT`].
    pub fn start(runtime: &Runtime, store: &Store, mut options: NatsOptions, definitions: String) -> io::Result<Self> {
        let listener = options.listen.clone().map(|address| Listener::bind(&Endpoint::Tcp(address))).transpose()?;
        for (address, listener) in options.listen.iter_mut().zip(&listener) {
            address.port = listener.port();
        }
        let (address, id) = (options.listen.clone(), format!("BW{:032X}", fastrand::u128(..)));
        let (throttled_log, clients_seen, claimed) = Default::default();
        let server = Arc::new(Server {
            runtime: runtime.clone(),
            store: store.clone(),
            options,
            throttled_log,
            clients_seen,
            claimed,
            definitions,
            id,
        });
        durable::resume(runtime, store);
        let refusal = server.info(0, Location::InProcess).line() + &errors::line("maximum connections exceeded");
        let acceptor =
            Acceptor::new(runtime, refusal.as_bytes(), move |accepted| connection::serve(server.clone(), accepted))
                .with_login()
                .with_lame_duck_mode();
        let hub = runtime.hub().clone();
        runtime.spawn(async move || {
            hub.stop_announced().await;
            // Each connection then tells its client.
            for subscriber in hub.subscribers().iter().filter(|subscriber| subscriber.options().protocol == WIRE) {
                subscriber.probe();
            }
        });
        if let Some(listener) = listener {
            listener.accept(&acceptor);
        }
        Ok(Self { acceptor, address })
    }

    /// Where it listens, with the real port if 0 was asked for.
    pub fn address(&self) -> Option<&HostPort> {
        self.address.as_ref()
    }

    /// A connection from within this process.
    pub fn connect(&self) -> io::Result<UnixStream> {
        self.acceptor.connect()
    }
}

impl Service for NatsService {
    fn describe(&self) -> Option<String> {
        self.address.as_ref().map(|address| format!("NATS on {address}"))
    }

    fn close(&self) {
        self.acceptor.stop();
    }

    fn is_closed(&self) -> bool {
        true
    }
}
