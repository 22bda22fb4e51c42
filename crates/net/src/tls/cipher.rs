//! The TLS records of one connection.

use std::cell::RefCell;
use std::io::{self, BufRead, IoSlice, Write};
use std::task::{Context, Poll, ready};

use crate::tls::Failure;
use crate::transport::stream::Stream;

/// The most that is read, or sealed, at once.
const TURN_BYTES: usize = 128 << 10;

thread_local! {
    static SEALED_INPUT: RefCell<Vec<u8>> = RefCell::default();
}

pub(crate) struct Cipher {
    pub(crate) connection: rustls::Connection,
    /// So many of the caller's bytes are sealed and not yet sent. They are reported only once they
    /// are, so that what a transport calls sent is with the kernel, as it is without TLS.
    sealed: usize,
    /// What came with the end of the handshake.
    early: Vec<u8>,
}

/// Lets rustls write to a socket that is polled.
struct Outlet<'a, 'w>(&'a mut Stream, &'a mut Context<'w>);

impl Write for Outlet<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        if let Poll::Ready(written) = self.0.poll_write(self.1, parts) {
            written
        } else {
            Err(io::ErrorKind::WouldBlock.into())
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Cipher {
    pub(crate) fn new(mut connection: rustls::Connection) -> Self {
        connection.set_buffer_limit(Some(TURN_BYTES));
        Self { connection, sealed: 0, early: Vec::new() }
    }

    pub(crate) fn poll_flush(&mut self, context: &mut Context<'_>, stream: &mut Stream) -> Poll<io::Result<()>> {
        while self.connection.wants_write() {
            match self.connection.write_tls(&mut Outlet(stream, context)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Poll::Pending,
                written => written?,
            };
        }
        Poll::Ready(Ok(()))
    }

    /// After `Pending`, it must be offered the same bytes again.
    pub(crate) fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut Stream,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.sealed == 0 {
            ready!(self.poll_flush(context, stream))?;
            self.sealed = self.connection.writer().write_vectored(parts)?;
        }
        self.poll_flush(context, stream).map_ok(|()| std::mem::take(&mut self.sealed))
    }

    pub(crate) fn poll_handshake(&mut self, context: &mut Context<'_>, stream: &mut Stream) -> Poll<io::Result<()>> {
        loop {
            ready!(self.poll_flush(context, stream))?;
            if !self.connection.is_handshaking() {
                return Poll::Ready(Ok(()));
            }
            let mut early = std::mem::take(&mut self.early);
            let opened = self.poll_open(context, stream, &mut early);
            self.early = early;
            if !ready!(opened)? && self.connection.is_handshaking() {
                return Poll::Ready(Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "the peer hung up during the TLS handshake",
                )));
            }
        }
    }

    pub(crate) fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut Stream,
        buffer: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        let before = buffer.len();
        buffer.extend(std::mem::take(&mut self.early));
        while buffer.len() == before && ready!(self.poll_open(context, stream, buffer))? {}
        Poll::Ready(Ok(buffer.len() - before))
    }

    /// Reads once, and adds to `plain` what whole records have. It gives `false` at the end of the stream.
    fn poll_open(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut Stream,
        plain: &mut Vec<u8>,
    ) -> Poll<io::Result<bool>> {
        SEALED_INPUT.with_borrow_mut(|sealed| {
            sealed.clear();
            sealed.reserve(TURN_BYTES);
            let (mut is_open, mut rest) = (ready!(stream.poll_read(context, sealed))? > 0, &sealed[..]);
            while is_open && !rest.is_empty() {
                self.connection.read_tls(&mut rest)?;
                let state = self.connection.process_new_packets().map_err(|error| {
                    // The alert tells the peer why.
                    let _ = self.poll_flush(context, stream);
                    Failure::of(&self.connection, error)
                })?;
                let mut reader = self.connection.reader();
                while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
                    plain.extend_from_slice(chunk);
                    let length = chunk.len();
                    reader.consume(length);
                }
                is_open = !state.peer_has_closed();
            }
            Poll::Ready(Ok(is_open))
        })
    }
}
