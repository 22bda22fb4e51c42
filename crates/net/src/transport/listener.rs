//! Listening sockets, for TCP and Unix paths.

use std::fs::Permissions;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, UnixListener};

use crate::{Acceptor, Endpoint, HostPort, ThrottledLog};

const BACKLOG: i32 = 4096;
/// Whoever can connect to a Unix socket counts as a local client.
const OWNER_ONLY: u32 = 0o600;
/// After a failed accept, most likely for want of file descriptors, others get time to close.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);
/// With megabytes unsent in the kernel, a slow reader would seem to make no progress for a long time.
const UNSENT_BYTES_MAX: u32 = 256 << 10;
/// The kernel starts probing a silent peer after this long, so that a vanished one is closed.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(120);

/// A bound socket that is not accepting yet.
pub struct Listener {
    socket: Socket,
    endpoint: Endpoint,
    file: Option<SocketFile>,
}

/// Removes a Unix socket's file when its listener ends.
struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

impl Listener {
    /// Binds `endpoint`. A Unix socket is for this user only. The error names the endpoint.
    pub fn bind(endpoint: &Endpoint) -> io::Result<Self> {
        Self::bind_with_mode(endpoint, None)
    }

    /// The same, but a Unix socket's file gets the permission bits `mode`, if any, whatever the umask.
    pub fn bind_with_mode(endpoint: &Endpoint, mode: Option<u32>) -> io::Result<Self> {
        let bound = match endpoint {
            Endpoint::Tcp(address) => Self::bind_tcp(address),
            Endpoint::Unix(path) => Self::bind_unix(path, mode.unwrap_or(OWNER_ONLY)),
        };
        bound.map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {endpoint}: {error}")))
    }

    fn bind_tcp(HostPort { host, port }: &HostPort) -> io::Result<Self> {
        let address = (host.as_str(), *port).to_socket_addrs()?.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        // Accepted sockets inherit these three.
        socket.set_tcp_notsent_lowat(UNSENT_BYTES_MAX)?;
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_AFTER))?;
        socket.bind(&address.into())?;
        listen(&socket)?;
        let port = socket.local_addr()?.as_socket().map_or(*port, |bound| bound.port());
        Ok(Self { socket, endpoint: Endpoint::Tcp(HostPort { host: host.clone(), port }), file: None })
    }

    fn bind_unix(path: &Path, mode: u32) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let abandoned = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
            && std::os::unix::net::UnixStream::connect(&path)
                .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused);
        if abandoned {
            std::fs::remove_file(&path)?;
        }
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // Linux creates the file with the socket's own mode less the umask, so it is never wider than `mode`.
        rustix::fs::fchmod(&socket, rustix::fs::Mode::from_raw_mode(mode))?;
        socket.bind(&SockAddr::unix(&path)?)?;
        let file = SocketFile(path.clone());
        std::fs::set_permissions(&path, Permissions::from_mode(mode))?;
        listen(&socket)?;
        Ok(Self { socket, endpoint: Endpoint::Unix(path), file: Some(file) })
    }

    /// The real port, even if 0 was asked for. A Unix socket has 0.
    pub fn port(&self) -> u16 {
        self.endpoint.as_tcp().map_or(0, |address| address.port)
    }

    /// Its address, if that is `0.0.0.0` or `::`.
    pub fn wildcard(&self) -> Option<SocketAddr> {
        self.socket.local_addr().ok()?.as_socket().filter(|bound| bound.ip().is_unspecified())
    }

    /// The endpoints to tell clients. For a wildcard they are this machine's addresses, without those that would lead
    /// a client elsewhere to its own machine, unless there are no others.
    pub fn advertised(&self) -> io::Result<Vec<Endpoint>> {
        let Some(wildcard) = self.wildcard() else { return Ok(vec![self.endpoint.clone()]) };
        let mut interfaces = if_addrs::get_if_addrs()?;
        interfaces.retain(|interface| !interface.is_link_local() && (wildcard.is_ipv6() || interface.ip().is_ipv4()));
        let widest = interfaces.iter().map(Scope::of).max();
        let chosen = interfaces.iter().filter(|interface| Some(Scope::of(interface)) == widest);
        Ok(chosen.map(|interface| Endpoint::Tcp(SocketAddr::new(interface.ip(), wildcard.port()).into())).collect())
    }

    /// Has `acceptor` serve each connection, until it is stopped.
    pub fn accept(self, acceptor: &Acceptor) {
        let acceptor = acceptor.clone();
        acceptor.runtime().clone().spawn(async move || {
            let Self { socket, endpoint, file: _file } = self;
            let (mut accepting, mut stopped) =
                (pin!(accept_forever(socket, &endpoint, &acceptor)), pin!(acceptor.stopped()));
            let ended = std::future::poll_fn(|context| match stopped.as_mut().poll(context) {
                Poll::Ready(()) => Poll::Ready(Ok(())),
                Poll::Pending => accepting.as_mut().poll(context),
            });
            if let Err(error) = ended.await {
                log::error!("{endpoint}: no longer accepting connections: {error}");
            }
        });
    }
}

/// Where an interface's address means this machine.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Machine,
    /// Also in its containers and virtual machines. Other machines have the same address, such as Docker's 172.17.0.1.
    Guests,
    Network,
}

impl Scope {
    fn of(interface: &if_addrs::Interface) -> Self {
        const GUEST_BRIDGES: [&str; 8] =
            ["docker", "podman", "cni-podman", "virbr", "lxcbr", "lxdbr", "vboxnet", "vmnet"];
        let name = &interface.name;
        // A router's `br-lan` is a real network, and Docker's `br-0123456789ab` is not.
        let is_docker_id = |id: &str| id.len() == 12 && id.bytes().all(|digit| digit.is_ascii_hexdigit());
        if interface.is_loopback() {
            Self::Machine
        } else if GUEST_BRIDGES.iter().any(|kind| name.starts_with(kind))
            || name.strip_prefix("br-").is_some_and(is_docker_id)
        {
            Self::Guests
        } else {
            Self::Network
        }
    }
}

fn listen(socket: &Socket) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    socket.listen(BACKLOG)
}

/// A listener that a worker is waiting on.
enum Listening {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listening {
    /// The connection is not tied to this worker, since another may serve it.
    async fn accept(&self) -> io::Result<Socket> {
        match self {
            Self::Tcp(listener) => listener.accept().await?.0.into_std().map(Socket::from),
            Self::Unix(listener) => listener.accept().await?.0.into_std().map(Socket::from),
        }
    }
}

async fn accept_forever(socket: Socket, endpoint: &Endpoint, acceptor: &Acceptor) -> io::Result<()> {
    let listening = match endpoint {
        Endpoint::Tcp(_) => Listening::Tcp(TcpListener::from_std(socket.into())?),
        Endpoint::Unix(_) => Listening::Unix(UnixListener::from_std(socket.into())?),
    };
    let throttled_log = ThrottledLog::default();
    loop {
        match listening.accept().await {
            Ok(socket) => {
                if let Err(error) = acceptor.admit(socket, None) {
                    throttled_log.warn(format_args!("{endpoint}: refused a connection: {error}"));
                }
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                throttled_log.warn(format_args!("{endpoint}: cannot accept a connection: {error}"));
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
