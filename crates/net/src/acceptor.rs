use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;

use bellwire_core::Location;
use socket2::Socket;
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::watch;

use crate::link::Opener;
use crate::stream::Stream;
use crate::{Link, Shell};

/// A new connection, on the worker that will serve it.
pub struct Accepted {
    /// The connection.
    pub link: Link,
    /// Where the client is.
    pub client: Location,
    /// The user that its certificate proves, if any.
    pub user: Option<Arc<str>>,
    /// Which of our addresses it connected to.
    pub reached: Option<IpAddr>,
    /// Ready when the protocol stops, and the connection should be closed.
    pub stopped: Pin<Box<dyn Future<Output = ()>>>,
}

type Serve = dyn Fn(Accepted) -> Pin<Box<dyn Future<Output = ()>>> + Send + Sync;

/// Gives one protocol's connections to the workers, within the limit. Clones are the same acceptor.
#[derive(Clone)]
pub struct Acceptor {
    shell: Shell,
    serve: Arc<Serve>,
    refusal: Arc<[u8]>,
    stopping: watch::Sender<bool>,
    has_login: bool,
    #[cfg_attr(not(feature = "secure"), expect(dead_code))]
    starts_tls: bool,
}

impl Acceptor {
    /// `serve` runs for each connection. One beyond the limit is sent `refusal` and closed.
    pub fn new<F: Future<Output = ()> + 'static>(
        shell: &Shell,
        refusal: &[u8],
        serve: impl Fn(Accepted) -> F + Send + Sync + 'static,
    ) -> Self {
        let serve = Arc::new(move |accepted| Box::pin(serve(accepted)) as _);
        Self {
            shell: shell.clone(),
            serve,
            refusal: refusal.into(),
            stopping: watch::Sender::new(false),
            has_login: false,
            starts_tls: false,
        }
    }

    /// Says that its protocol checks logins, so that with users it is not limited to the allowed networks.
    pub fn with_login(self) -> Self {
        Self { has_login: true, ..self }
    }

    /// Has each TCP connection begin with TLS, if the settings ask that for `wire`.
    pub fn with_tls_of(self, wire: &str) -> Self {
        Self { starts_tls: self.shell.access().has_tls(wire), ..self }
    }

    /// A connection from within this process, which needs no listener.
    pub fn connect(&self) -> io::Result<std::os::unix::net::UnixStream> {
        let (theirs, ours) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        self.admit(ours.into(), Some(Location::InProcess)).map(|()| theirs)
    }

    /// Closes the listeners, and tells every connection.
    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }

    pub(crate) fn shell(&self) -> &Shell {
        &self.shell
    }

    pub(crate) fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let mut stopping = self.stopping.subscribe();
        async move { drop(stopping.wait_for(|&stopping| stopping).await) }
    }

    pub(crate) fn admit(&self, socket: Socket, client: Option<Location>) -> io::Result<()> {
        if *self.stopping.borrow() {
            return Err(io::Error::new(io::ErrorKind::NotConnected, "the broker has stopped"));
        }
        let peer = socket.peer_addr()?.as_socket().map(|peer| Location::Network(peer.ip()));
        if let Some(stranger) = peer.filter(|&peer| !self.shell.access().admits(peer, self.has_login)) {
            return Err(io::Error::other(format!("{stranger} is not in the allowed networks")));
        }
        let Some(permit) = self.shell.connections().take() else {
            let _ = rustix::net::send(&socket, &self.refusal, rustix::net::SendFlags::NOSIGNAL);
            return Err(io::Error::other("the limit on connections is reached"));
        };
        let acceptor = self.clone();
        self.shell.spawn(async move || {
            let accepted = acceptor.adopt(socket, client).ok();
            #[cfg(feature = "secure")]
            let accepted = match accepted {
                Some(accepted) if acceptor.starts_tls && peer.is_some() => Box::pin(acceptor.secure(accepted)).await,
                plain => plain,
            };
            if let Some(accepted) = accepted {
                (acceptor.serve)(accepted).await;
            }
            drop(permit);
        });
        Ok(())
    }

    #[cfg(feature = "secure")]
    async fn secure(&self, mut accepted: Accepted) -> Option<Accepted> {
        let shaken = self.shell.access().accept_tls(&mut accepted.link).await;
        let complain = |error| {
            self.shell.access().complaints.warn(format_args!("refused a client at {}: {error}", accepted.client))
        };
        shaken.map_err(complain).ok().map(|user| Accepted { user, ..accepted })
    }

    fn adopt(&self, socket: Socket, client: Option<Location>) -> io::Result<Accepted> {
        let [reached, peer] =
            [socket.local_addr()?, socket.peer_addr()?].map(|end| Some(end.as_socket()?.ip().to_canonical()));
        let (stream, location) = match peer {
            Some(peer) => (Stream::Tcp(TcpStream::from_std(socket.into())?), Location::Network(peer)),
            None => (Stream::Unix(UnixStream::from_std(socket.into())?), Location::UnixSocket),
        };
        let link = Link::new(stream, Opener::Peer, self.shell.inbound());
        Ok(Accepted {
            link,
            client: client.unwrap_or(location),
            user: None,
            reached,
            stopped: Box::pin(self.stopped()),
        })
    }
}
