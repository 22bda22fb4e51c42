//! The server side: objects by key, and the listeners that reach them.

use std::borrow::Cow;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;

use bellwire_core::Identity;
use bellwire_net::{Acceptor, Endpoint, HostPort, Listener, Runtime, ThrottledLog};
use foldhash::HashMap;
use parking_lot::RwLock;

use crate::message::Contexts;
use crate::{Charset, Exception, ObjectRef, Reader, TextEncoding, Writer, connection};

/// No reference has this key.
const DEFAULT_KEY: &[u8] = b"";

/// How an [`Orb`] is set up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OrbOptions {
    /// The largest message, with all its fragments.
    pub message_bytes_max: usize,
    /// The charset that clients are asked to prefer. The other one is accepted too.
    pub charset: Charset,
    /// The address that references name in place of the listener's, as behind NAT. Port 0 is the listener's.
    pub advertised: Option<HostPort>,
    /// Another address that they name last.
    pub alternate: Option<HostPort>,
    /// Whether its TCP listener has TLS. The broker sets this from the settings for access.
    pub has_tls: bool,
}

impl Default for OrbOptions {
    fn default() -> Self {
        Self { message_bytes_max: 32 << 20, charset: Charset::Utf8, advertised: None, alternate: None, has_tls: false }
    }
}

/// A CORBA object. The ORB answers `_is_a` and `_non_existent` for it.
pub trait Servant: Send + Sync {
    /// The repository ids of its interface and then of that interface's bases.
    fn interfaces(&self) -> &[&str];

    /// Whether it has the interface with this repository id.
    fn is_a(&self, id: &[u8]) -> bool {
        self.interfaces().iter().any(|interface| interface.as_bytes() == id)
    }

    /// Performs an operation. It runs on a worker, so it must not block.
    fn invoke(self: Arc<Self>, call: &mut Invocation<'_, '_>) -> Result<Response, Exception>;
}

/// A request being served.
pub struct Invocation<'a, 'w> {
    /// The key of the object that is called.
    pub key: &'a [u8],
    /// The operation's name.
    pub operation: &'a [u8],
    /// Its arguments.
    pub arguments: Reader<'a>,
    /// How their text is encoded.
    pub text: TextEncoding,
    /// Where its results go.
    pub results: &'a mut Writer<'w>,
    /// Who is calling.
    pub caller: &'a Identity,
    pub(crate) contexts: Contexts<'a>,
    pub(crate) orb: &'a Orb,
    pub(crate) reached: Option<IpAddr>,
}

impl<'a> Invocation<'a, '_> {
    /// The data of the request's service context `id`.
    pub fn context(&self, id: u32) -> Option<&'a [u8]> {
        self.contexts.find(id)
    }

    /// Reads a `string` argument.
    pub fn read_text(&mut self) -> Result<Cow<'a, str>, Exception> {
        Ok(self.text.charset.decode(self.arguments.string()?))
    }

    /// Raises a declared exception that has members. No results may have been written.
    pub fn raise(&mut self, id: &str, members: impl FnOnce(&mut Writer<'_>)) -> Result<Response, Exception> {
        members(self.results.string(id));
        Ok(Response::Raised)
    }

    /// Adds to the results a reference to the object `key`, whose interface is `type_id`.
    pub fn return_reference(&mut self, type_id: &str, key: &[u8]) -> Result<Response, Exception> {
        self.orb.reference_via(type_id, key, self.reached).write(self.results);
        Ok(Response::Done)
    }

    /// Adds a `boolean` to the results.
    pub fn return_flag(&mut self, flag: bool) -> Result<Response, Exception> {
        self.results.u8(flag.into());
        Ok(Response::Done)
    }

    /// Makes references for this caller, from an interface and a key, after the call has been read.
    pub fn referrer(&self) -> impl Fn(&str, &[u8]) -> ObjectRef + use<> {
        let (orb, reached) = (self.orb.clone(), self.reached);
        move |type_id, key| orb.reference_via(type_id, key, reached)
    }
}

/// Gives an operation's results, or a declared exception with its id. Either is encoded in the
/// request's byte order, from a multiple of eight.
pub type Encoding = Pin<Box<dyn Future<Output = Result<Vec<u8>, Vec<u8>>>>>;

/// How an operation ended, short of an [`Exception`].
pub enum Response {
    /// The results are written.
    Done,
    /// What is written is an exception, by [`Invocation::raise`].
    Raised,
    /// The results are written, and are sent if this succeeds. The connection serves other requests meanwhile.
    Later(Pin<Box<dyn Future<Output = Result<(), Exception>>>>),
    /// Nothing is written, and this will give the reply. The connection serves other requests meanwhile.
    Encoded(Encoding),
    /// The same for an operation that has no effect until it is ready. It is dropped if the client gives up.
    Awaited(Pin<Box<dyn Future<Output = Result<Results, Exception>>>>),
}

/// An operation's results, from a multiple of eight. The reply takes their byte order.
pub struct Results {
    /// The results.
    pub bytes: Vec<u8>,
    /// Their byte order.
    pub little_endian: bool,
}

/// Serves objects on some listeners. Clones are the same ORB.
#[derive(Clone)]
pub struct Orb(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) runtime: Runtime,
    pub(crate) options: OrbOptions,
    pub(crate) throttled_log: ThrottledLog,
    endpoints: Vec<Endpoint>,
    /// The port, if it listens on every address and none is advertised in their place.
    wildcard_port: Option<u16>,
    objects: RwLock<HashMap<Vec<u8>, Arc<dyn Servant>>>,
}

impl Orb {
    /// Makes an ORB whose references will name `listeners`. Activate the objects that clients
    /// expect to find, and then give the listeners its [`acceptor`](Self::acceptor).
    pub fn new(runtime: &Runtime, listeners: &[Listener], options: OrbOptions) -> io::Result<Self> {
        for HostPort { host, .. } in [&options.advertised, &options.alternate].into_iter().flatten() {
            if host.parse().is_ok_and(|address: IpAddr| address.is_unspecified()) {
                let cause = format!("cannot advertise {host}: it would lead each client to its own machine");
                return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
            }
        }
        let wildcard = listeners.iter().find_map(Listener::wildcard).filter(|_| options.advertised.is_none());
        let mut endpoints = listeners.iter().map(Listener::advertised).collect::<io::Result<Vec<_>>>()?.concat();
        let own_port = listeners.first().map_or(0, Listener::port);
        let endpoint =
            |HostPort { host, port }| Endpoint::Tcp(HostPort { host, port: if port == 0 { own_port } else { port } });
        endpoints.retain(|endpoint| options.advertised.is_none() || endpoint.as_tcp().is_none());
        endpoints.extend([&options.advertised, &options.alternate].into_iter().flatten().cloned().map(endpoint));
        Ok(Self(Arc::new(Shared {
            runtime: runtime.clone(),
            options,
            throttled_log: ThrottledLog::default(),
            endpoints,
            wildcard_port: wildcard.map(|address| address.port()),
            objects: RwLock::default(),
        })))
    }

    /// What serves this ORB's connections. When it is stopped, each closes in good order once its
    /// requests are answered.
    pub fn acceptor(&self) -> Acceptor {
        let orb = self.clone();
        Acceptor::new(&self.0.runtime, &[], move |accepted| connection::serve(orb.clone(), accepted))
    }

    /// Serves `servant` under `key`.
    pub fn activate(&self, key: &[u8], servant: Arc<dyn Servant>) {
        self.0.objects.write().insert(key.into(), servant);
    }

    /// Serves `servant` under every key that has no other.
    pub fn activate_default(&self, servant: Arc<dyn Servant>) {
        self.activate(DEFAULT_KEY, servant);
    }

    /// Whether there is a servant for exactly this key.
    pub fn has(&self, key: &[u8]) -> bool {
        self.0.objects.read().contains_key(key)
    }

    /// Whether there is a [default](Self::activate_default) servant.
    pub fn has_default(&self) -> bool {
        self.has(DEFAULT_KEY)
    }

    /// Whether `reference` leads first to this ORB, for a client on this machine.
    pub fn is_reached_by(&self, reference: &ObjectRef) -> bool {
        let is_own_port = |endpoint: &Endpoint| endpoint.as_tcp().map(|tcp| tcp.port) == self.0.wildcard_port;
        let is_own = |endpoint| self.0.endpoints.contains(endpoint) || is_loopback(endpoint) && is_own_port(endpoint);
        reference.endpoints().first().is_some_and(is_own)
    }

    /// How it is set up.
    pub fn options(&self) -> &OrbOptions {
        &self.0.options
    }

    /// Makes the object `key` no longer exist.
    pub fn deactivate(&self, key: &[u8]) {
        let _servant = self.0.objects.write().remove(key);
    }

    /// A reference to the object `key`, whose interface is `type_id`.
    pub fn reference(&self, type_id: &str, key: &[u8]) -> ObjectRef {
        self.reference_via(type_id, key, None)
    }

    /// The TCP address that its references name first.
    pub fn primary_address(&self) -> Option<&HostPort> {
        self.0.endpoints.iter().find_map(Endpoint::as_tcp)
    }

    /// The runtime that it runs on.
    pub fn runtime(&self) -> &Runtime {
        &self.0.runtime
    }

    /// Keys such as `EventService` are the same in every broker, so only the addresses keep a client from another.
    ///
    /// The address that the client `reached` is known to work for it, so it goes first, even if the machine got it
    /// after the start. Loopback does not, since a local client may hand the reference to a remote one.
    fn reference_via(&self, type_id: &str, key: &[u8], reached: Option<IpAddr>) -> ObjectRef {
        let mut endpoints = self.0.endpoints.clone();
        if let Some(address) = reached.filter(|address| !address.is_loopback()) {
            // TAO's profile for a Unix socket names no host, so a remote client would try the path on its own.
            endpoints.retain(|endpoint| endpoint.as_tcp().is_some());
            if let Some(port) = self.0.wildcard_port {
                let first = Endpoint::Tcp(SocketAddr::new(address, port).into());
                endpoints.retain(|endpoint| *endpoint != first && !is_loopback(endpoint));
                endpoints.insert(0, first);
            }
        }
        ObjectRef::local(type_id, key, &endpoints, self.0.options.charset, self.0.options.has_tls)
    }

    pub(crate) fn find(&self, key: &[u8]) -> Option<Arc<dyn Servant>> {
        let objects = self.0.objects.read();
        // TAO 2.2 leaves the separator of `corbaloc:uiop:path|key` in the key.
        objects.get(key).or_else(|| objects.get(key.strip_prefix(b"|")?)).or_else(|| objects.get(DEFAULT_KEY)).cloned()
    }
}

fn is_loopback(endpoint: &Endpoint) -> bool {
    endpoint.as_tcp().is_some_and(|tcp| tcp.host.parse().is_ok_and(|address: IpAddr| address.is_loopback()))
}
