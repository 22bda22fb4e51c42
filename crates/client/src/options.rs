use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use crate::Dispatcher;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How a client reaches its broker. An embedded broker is one, so the client is the same there.
pub trait Transport: Send + Sync + 'static {
    /// Opens a blocking stream socket to the broker. It is called again to reconnect, unless it
    /// fails with [`io::ErrorKind::NotConnected`], which means that the broker has gone for good.
    fn connect(&self) -> io::Result<OwnedFd>;
}

/// A broker at `host`, `host:port` or `nats://host:port`. The port is 4222 unless given.
#[derive(Clone, Debug)]
pub struct Tcp(pub String);

impl Tcp {
    /// `host` as `host:port`, with the default port unless it has one.
    pub fn with_port(host: &str) -> Self {
        let has_port = host.rsplit(']').next().is_some_and(|end| end.contains(':'));
        Self(if has_port { host.into() } else { format!("{host}:{}", bellwire_nats::DEFAULT_PORT) })
    }
}

impl Transport for Tcp {
    fn connect(&self) -> io::Result<OwnedFd> {
        let place = self.0.strip_prefix("nats://").unwrap_or(&self.0).trim_end_matches('/');
        if place.contains(['@', '/']) {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "expected host:port, with no credentials or other scheme",
            ));
        }
        let Self(place) = Self::with_port(place);
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{place}: {error}"));
        let mut connected = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in place.to_socket_addrs().map_err(named)? {
            connected = connected.or_else(|_: io::Error| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        let stream = connected.map_err(named)?;
        stream.set_nodelay(true)?;
        Ok(stream.into())
    }
}

/// A change in a client's connection.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It broke, for this reason. What is published for this client before it is back is not kept for it, except by durable subscribers.
    Disconnected(String),
    /// It is back, with all its subscriptions.
    Reconnected,
    /// The server reported an error.
    ServerError(String),
}

/// How a client is set up.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// What others call it, to [`deliver`](crate::Client::deliver) to it. By default it is random.
    pub id: Option<String>,
    /// Whether its own messages reach its own subscriptions.
    pub echo: bool,
    /// Whether it may send [`Outgoing::binary`](crate::Outgoing::binary) bodies, and gets them as they are and not as JSON.
    pub binary: bool,
    /// What runs its callbacks. Clients that share one are served by one loop. By default it has its own.
    pub dispatcher: Option<Dispatcher>,
    /// How long it tries to reconnect before it closes.
    pub reconnect_for: Duration,
    /// How many bytes of messages may wait in it, to be taken or to be sent.
    pub buffer_bytes: usize,
    /// Is told of changes, on the client's reading thread, which it must not keep waiting. By
    /// default they are logged.
    pub on_status: Arc<dyn Fn(Status) + Send + Sync>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            id: None,
            echo: true,
            binary: false,
            dispatcher: None,
            reconnect_for: Duration::from_secs(120),
            buffer_bytes: 8 << 20,
            on_status: Arc::new(|status| log::warn!("{status:?}")),
        }
    }
}
