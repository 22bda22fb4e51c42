//! A TCP or Unix socket.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

/// A connected socket of either family.
pub(crate) enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
}

impl Stream {
    /// Reads into the spare capacity of `buffer`.
    pub(crate) fn poll_read(&mut self, context: &mut Context<'_>, buffer: &mut Vec<u8>) -> Poll<io::Result<usize>> {
        match self {
            Self::Tcp(stream) => pin!(stream.read_buf(buffer)).poll(context),
            Self::Unix(stream) => pin!(stream.read_buf(buffer)).poll(context),
        }
    }

    pub(crate) fn poll_write(&mut self, context: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        // `sendmsg` rather than `writev`, which would raise SIGPIPE in a host that is not Rust.
        let send = |socket: BorrowedFd<'_>| {
            let sent = rustix::net::sendmsg(socket, parts, &mut Default::default(), rustix::net::SendFlags::NOSIGNAL);
            sent.map_err(io::Error::from)
        };
        loop {
            let sent = match self {
                Self::Tcp(stream) => {
                    std::task::ready!(stream.poll_write_ready(context))?;
                    stream.try_io(tokio::io::Interest::WRITABLE, || send(stream.as_fd()))
                }
                Self::Unix(stream) => {
                    std::task::ready!(stream.poll_write_ready(context))?;
                    stream.try_io(tokio::io::Interest::WRITABLE, || send(stream.as_fd()))
                }
            };
            if !sent.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                return Poll::Ready(sent);
            }
        }
    }

    pub(crate) fn poll_shutdown(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self {
            Self::Tcp(stream) => Pin::new(stream).poll_shutdown(context),
            Self::Unix(stream) => Pin::new(stream).poll_shutdown(context),
        }
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Tcp(stream) => stream.as_fd(),
            Self::Unix(stream) => stream.as_fd(),
        }
    }
}
