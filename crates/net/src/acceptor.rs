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
}

impl Acceptor {
    /// `serve` runs for each connection. One beyond the limit is sent `refusal` and closed.
    pub fn new<F: Future<Output = ()> + 'static>(
        shell: &Shell,
        refusal: &[u8],
        serve: impl Fn(Accepted) -> F + Send + Sync + 'static,
    ) -> Self {
        let serve = Arc::new(move |accepted| Box::pin(serve(accepted)) as _);
        Self { shell: shell.clone(), serve, refusal: refusal.into(), stopping: watch::Sender::new(false) }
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
        let Some(permit) = self.shell.connections().take() else {
            let _ = rustix::net::send(&socket, &self.refusal, rustix::net::SendFlags::NOSIGNAL);
            return Err(io::Error::other("the limit on connections is reached"));
        };
        let acceptor = self.clone();
        self.shell.spawn(async move || {
            if let Ok(accepted) = acceptor.adopt(socket, client) {
                (acceptor.serve)(accepted).await;
            }
            drop(permit);
        });
        Ok(())
    }

    fn adopt(&self, socket: Socket, client: Option<Location>) -> io::Result<Accepted> {
        let [reached, peer] =
            [socket.local_addr()?, socket.peer_addr()?].map(|end| Some(end.as_socket()?.ip().to_canonical()));
        let (stream, location) = match peer {
            Some(peer) => (Stream::Tcp(TcpStream::from_std(socket.into())?), Location::Network(peer)),
            None => (Stream::Unix(UnixStream::from_std(socket.into())?), Location::UnixSocket),
        };
        let link = Link::new(stream, Opener::Peer, self.shell.inbound());
        Ok(Accepted { link, client: client.unwrap_or(location), reached, stopped: Box::pin(self.stopped()) })
    }
}
