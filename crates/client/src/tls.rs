//! TLS for a client. A thread stands between the server and a local socket, so that the rest of the client needs no locks for it.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use bellwire_net::TlsOptions;
use bellwire_net::rustls::ClientConnection;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::SendFlags;

const TURN_BYTES: usize = 64 << 10;

/// Gives the socket for the client to use. `greeting` is what the server has said in the clear.
pub(crate) fn start(
    mut server: TcpStream,
    host: &str,
    options: &TlsOptions,
    greeting: Vec<u8>,
) -> io::Result<UnixStream> {
    let name = host.to_owned().try_into().map_err(io::Error::other)?;
    let mut connection = ClientConnection::new(options.client_config()?, name).map_err(io::Error::other)?;
    while connection.is_handshaking() {
        connection.complete_io(&mut server).map_err(|error| options.explain(host, error))?;
    }
    let (theirs, ours) = UnixStream::pair()?;
    server.set_nonblocking(true).and(ours.set_nonblocking(true))?;
    let relay = Relay { connection, server, client: ours, plain: greeting, has_heard: false };
    let (host, options) = (host.to_owned(), options.clone());
    std::thread::Builder::new().name("bellwire tls".into()).spawn(move || relay.run(&host, &options)).map(|_| theirs)
}

struct Relay {
    connection: ClientConnection,
    server: TcpStream,
    client: UnixStream,
    /// What the client has not taken yet.
    plain: Vec<u8>,
    has_heard: bool,
}

/// Writes without SIGPIPE, which would end a C program.
struct Quiet<'a>(&'a TcpStream);

impl Write for Quiet<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::net::send(self.0, bytes, SendFlags::NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// It is `None` if the socket is not ready, and an error at its end.
fn progress(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
        Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => Ok(None),
        other => other.map(Some),
    }
}

impl Relay {
    fn run(mut self, host: &str, options: &TlsOptions) {
        self.connection.set_buffer_limit(None);
        let mut buffer = vec![0; TURN_BYTES];
        let Err(error) = std::iter::repeat(()).try_for_each(|()| self.turn(&mut buffer)) else { return };
        // A server refuses a client's certificate only after the client's side of the handshake has ended.
        let is_refused = !self.has_heard && error.kind() == io::ErrorKind::Other;
        if is_refused {
            self.plain.extend(format!("-ERR '{}'\r\n", options.explain(host, error)).bytes());
        }
        let _ = rustix::net::send(&self.client, &self.plain, SendFlags::NOSIGNAL);
        if is_refused {
            // The client reads that only once it has written its login.
            let _ = self.client.set_nonblocking(false).and_then(|()| io::copy(&mut self.client, &mut io::sink()));
        }
    }

    /// Each side is read only once the other has taken all that came before.
    fn turn(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        let (to_server, to_client) = (self.connection.wants_write(), !self.plain.is_empty());
        let events = |writes: bool, reads: bool| {
            (if writes { PollFlags::OUT } else { PollFlags::empty() })
                | if reads { PollFlags::IN } else { PollFlags::empty() }
        };
        let mut sockets = [
            PollFd::new(&self.server, events(to_server, !to_client)),
            PollFd::new(&self.client, events(to_client, !to_server)),
        ];
        rustix::io::retry_on_intr(|| poll(&mut sockets, None))?;
        let has_hung_up = |socket: &PollFd<'_>| socket.revents().intersects(PollFlags::HUP | PollFlags::ERR);
        if to_server && has_hung_up(&sockets[1]) || to_client && has_hung_up(&sockets[0]) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        if !to_server && let Some(length) = progress(self.client.read(buffer))? {
            self.connection.writer().write_all(&buffer[..length])?;
        }
        while self.connection.wants_write() && progress(self.connection.write_tls(&mut Quiet(&self.server)))?.is_some()
        {
        }
        if !to_client && progress(self.connection.read_tls(&mut self.server))?.is_some() {
            let length = self.connection.process_new_packets().map_err(io::Error::other)?.plaintext_bytes_to_read();
            self.has_heard |= length > 0;
            self.plain.resize(length, 0);
            self.connection.reader().read_exact(&mut self.plain)?;
        }
        if !self.plain.is_empty() {
            let sent = progress(rustix::net::send(&self.client, &self.plain, SendFlags::NOSIGNAL).map_err(Into::into))?;
            self.plain.drain(..sent.unwrap_or(0));
        }
        Ok(())
    }
}
