//! Admits a listener's connections, and runs a protocol's task for each.

use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use bellwire_core::Location;
use parking_lot::Mutex;
use socket2::Socket;
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{oneshot, watch};

use crate::transport::Opener;
use crate::transport::stream::Stream;
use crate::{Login, Runtime, Transport};

/// A new connection, on the worker that will serve it.
pub struct Accepted {
    /// The connection.
    pub transport: Transport,
    /// Where the client is.
    pub client: Location,
    /// The user that its certificate proves, if any.
    pub user: Option<Arc<str>>,
    /// Which of our addresses it connected to.
    pub reached: Option<IpAddr>,
    /// Ready when the connection should be closed.
    pub stopped: Pin<Box<dyn Future<Output = Closing>>>,
}

/// Why the broker closes a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closing {
    /// Its protocol is stopping.
    Stopping,
    /// The access rules have changed, and would no longer let it in.
    Revoked,
}

type Serve = dyn Fn(Accepted) -> Pin<Box<dyn Future<Output = ()>>> + Send + Sync;

/// Gives one protocol's connections to the workers, within the limit. Clones are the same acceptor.
#[derive(Clone)]
pub struct Acceptor {
    runtime: Runtime,
    serve: Arc<Serve>,
    refusal: Arc<[u8]>,
    stopping: watch::Sender<bool>,
    has_login: bool,
    leaves_at_announcement: bool,
    #[cfg_attr(not(feature = "secure"), expect(dead_code))]
    starts_tls: bool,
}

impl Acceptor {
    /// `serve` runs for each connection. One beyond the limit is sent `refusal` and closed.
    pub fn new<F: Future<Output = ()> + 'static>(
        runtime: &Runtime,
        refusal: &[u8],
        serve: impl Fn(Accepted) -> F + Send + Sync + 'static,
    ) -> Self {
        let serve = Arc::new(move |accepted| Box::pin(serve(accepted)) as _);
        Self {
            runtime: runtime.clone(),
            serve,
            refusal: refusal.into(),
            stopping: watch::Sender::new(false),
            has_login: false,
            leaves_at_announcement: false,
            starts_tls: false,
        }
    }

    /// Says that its protocol checks logins, so that with users it is not limited to the allowed networks.
    pub fn with_login(self) -> Self {
        Self { has_login: true, ..self }
    }

    /// Refuses new clients once a stop has been announced, for a protocol whose clients then try another server.
    pub fn with_lame_duck_mode(self) -> Self {
        Self { leaves_at_announcement: true, ..self }
    }

    /// Has each TCP connection begin with TLS, if the settings ask that for `wire`.
    pub fn with_tls_of(self, wire: &str) -> Self {
        Self { starts_tls: self.runtime.access().has_tls(wire), ..self }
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

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.runtime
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
        if let Some(stranger) = peer.filter(|&peer| !self.runtime.access().admits(peer, self.has_login)) {
            return Err(io::Error::other(format!("{stranger} is not in the allowed networks")));
        }
        if peer.is_some() && self.leaves_at_announcement && self.runtime.hub().is_stop_announced() {
            return Err(io::Error::other("the broker is about to stop"));
        }
        let Some(permit) = self.runtime.connections().take() else {
            let _ = rustix::net::send(&socket, &self.refusal, rustix::net::SendFlags::NOSIGNAL);
            return Err(io::Error::other("the limit on connections is reached"));
        };
        let acceptor = self.clone();
        self.runtime.spawn(async move || {
            if let Ok(accepted) = acceptor.adopt(socket, client) {
                cfg_select! {
                    feature = "secure" => {
                        let starts_tls = acceptor.starts_tls && peer.is_some();
                        crate::transport::current::scope(accepted.transport.probe(), acceptor.secure_and_serve(accepted, starts_tls)).await
                    }
                    _ => acceptor.serve(accepted).await,
                }
            }
            drop(permit);
        });
        Ok(())
    }

    /// Serves a connection for as long as its address and its certificate are let in.
    async fn serve(&self, mut accepted: Accepted) {
        let (access, client, has_login) = (self.runtime.access(), accepted.client, self.has_login);
        let (proof, is_trusted) = cfg_select! {
            feature = "secure" => (
                accepted.user.as_deref().and_then(|user| access.proof_by_certificate(user)),
                crate::transport::current::certificate_check(),
            ),
            _ => (None, |_: &crate::Access| true),
        };
        let login = accepted.user.as_ref().map(|_| Login { location: client, proof });
        let (revoke, mut revoked) = oneshot::channel();
        let revoke = Mutex::new(Some(revoke));
        let _watch = access.watch(move |access| {
            let holds = access.admits(client, has_login)
                && is_trusted(access)
                && login.as_ref().is_none_or(|login| access.upholds(login));
            if let Some(revoke) = revoke.lock().take_if(|_| !holds) {
                access.throttled_log.warn(format_args!("closed a connection from {client}, which is no longer let in"));
                let _ = revoke.send(());
            }
        });
        let mut stopping = accepted.stopped;
        accepted.stopped = Box::pin(poll_fn(move |context| match Pin::new(&mut revoked).poll(context) {
            Poll::Ready(_) => Poll::Ready(Closing::Revoked),
            Poll::Pending => stopping.as_mut().poll(context),
        }));
        (self.serve)(accepted).await;
    }

    #[cfg(feature = "secure")]
    async fn secure_and_serve(&self, mut accepted: Accepted, starts_tls: bool) {
        let access = self.runtime.access();
        if starts_tls {
            accepted.user = match Box::pin(access.accept_tls(&mut accepted.transport)).await {
                Ok(user) => user,
                // A health check connects and leaves.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return,
                Err(error) => {
                    return access.throttled_log.warn(format_args!("refused a client at {}: {error}", accepted.client));
                }
            };
        }
        self.serve(accepted).await;
    }

    fn adopt(&self, socket: Socket, client: Option<Location>) -> io::Result<Accepted> {
        let [reached, peer] =
            [socket.local_addr()?, socket.peer_addr()?].map(|end| Some(end.as_socket()?.ip().to_canonical()));
        let (stream, location) = match peer {
            Some(peer) => (Stream::Tcp(TcpStream::from_std(socket.into())?), Location::Network(peer)),
            None => (Stream::Unix(UnixStream::from_std(socket.into())?), Location::UnixSocket),
        };
        let transport = Transport::new(stream, Opener::Peer, self.runtime.inbound());
        let stopped = self.stopped();
        Ok(Accepted {
            transport,
            client: client.unwrap_or(location),
            user: None,
            reached,
            stopped: Box::pin(async {
                stopped.await;
                Closing::Stopping
            }),
        })
    }
}
