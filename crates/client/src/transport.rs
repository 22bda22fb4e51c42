use std::io::{self, Read};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use bellwire_nats::Url;
use bellwire_nats::codec::ServerOp;
use bellwire_net::{Credentials, TlsOptions};

use crate::handshake::Info;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const GREETING_BYTES_MAX: usize = 32 << 10;

/// How a client reaches its broker. An embedded broker is one, so the client is the same there.
pub trait Transport: Send + Sync + 'static {
    /// Opens a blocking stream socket to the broker. It is called again to reconnect, unless it
    /// fails with [`io::ErrorKind::NotConnected`], which means that the broker has gone for good.
    fn connect(&self) -> io::Result<OwnedFd>;

    /// What to log in with.
    fn credentials(&self) -> Option<Credentials> {
        None
    }
}

/// A broker at `host`, `host:port` or `nats://user:password@host:port`. The port is 4222 unless given.
///
/// A token may stand in place of the user and password. TLS is used if the broker asks for it, with the
/// system's authorities, and `tls://` insists on it.
#[derive(Clone)]
pub struct Tcp(pub String);

/// The same, with other authorities, or with a client certificate.
#[derive(Clone, Debug)]
pub struct Tls(pub Tcp, pub TlsOptions);

impl Tcp {
    /// The address and the rest, unless they are not valid.
    pub fn url(&self) -> io::Result<Url> {
        self.0.parse().map_err(|cause| io::Error::new(io::ErrorKind::InvalidInput, cause))
    }

    fn connect_with(&self, tls: &TlsOptions, needs_tls: bool) -> io::Result<OwnedFd> {
        let mut url = self.url()?;
        url.needs_tls |= needs_tls;
        open(&url, tls).map_err(|error| io::Error::new(error.kind(), format!("{url}: {error}")))
    }
}

impl std::fmt::Debug for Tcp {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Tcp").field(&self.url().ok()).finish()
    }
}

fn open(url: &Url, tls: &TlsOptions) -> io::Result<OwnedFd> {
    let mut connected = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in (&*url.address.host, url.address.port).to_socket_addrs()? {
        connected = connected.or_else(|_: io::Error| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    let mut stream = connected?;
    stream.set_nodelay(true).and(stream.set_read_timeout(Some(CONNECT_TIMEOUT)))?;
    let mut greeting = peek_line(&stream)?;
    let info = match ServerOp::parse(&greeting) {
        Ok(Some((ServerOp::Info(json), _))) => serde_json::from_slice(json).map_err(io::Error::other)?,
        _ => Info::default(),
    };
    if !url.uses_tls(info.tls_required, info.tls_available)? {
        return Ok(stream.into());
    }
    stream.read_exact(&mut greeting)?;
    crate::tls::start(stream, &url.address.host, tls, greeting).map(Into::into)
}

/// The server's first line, which is left to be read. A peer that is not a NATS server may have no such line.
fn peek_line(stream: &TcpStream) -> io::Result<Vec<u8>> {
    let (mut line, start) = (vec![0; GREETING_BYTES_MAX], Instant::now());
    loop {
        let length = stream.peek(&mut line).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => io::Error::new(io::ErrorKind::TimedOut, "the server does not answer"),
            _ => error,
        })?;
        let end = line[..length].iter().position(|&byte| byte == b'\n');
        if end.is_some() || length == 0 || length == line.len() || start.elapsed() > CONNECT_TIMEOUT {
            line.truncate(end.map_or(length, |end| end + 1));
            return Ok(line);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

impl Transport for Tcp {
    fn connect(&self) -> io::Result<OwnedFd> {
        self.connect_with(&TlsOptions::default(), false)
    }

    fn credentials(&self) -> Option<Credentials> {
        self.url().ok()?.credentials
    }
}

impl Transport for Tls {
    fn connect(&self) -> io::Result<OwnedFd> {
        self.0.connect_with(&self.1, true)
    }

    fn credentials(&self) -> Option<Credentials> {
        self.0.credentials()
    }
}
