//! HTTP/1.1 on the shell's connections.

mod client;
mod server;

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bellwire_core::Budget;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::rt::ReadBufCursor;

pub use client::Client;
pub use hyper::header;
pub use server::{Body, Request, Response, Unread, acceptor, refusal, response};

use crate::Link;

/// How long a peer may take over a request's head. A body has as long, and a second more for each [`SLOWEST_RATE`] that has come.
const SILENCE_MAX: Duration = Duration::from_secs(20);
const SLOWEST_RATE: usize = 8 << 10;
/// The most that is read or written at once, and so the largest head.
const BUFFER_BYTES: usize = 64 << 10;

impl hyper::rt::Read for Link {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if self.input().is_empty() {
            ready!(Link::poll_read(&mut self, context))?;
        }
        let bytes = self.input().len().min(buffer.remaining());
        buffer.put_slice(&self.input()[..bytes]);
        self.consume(bytes);
        Poll::Ready(Ok(()))
    }
}

impl hyper::rt::Write for Link {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut rest = bytes;
        match self.poll_send(context, &mut rest)? {
            Poll::Pending if rest.len() == bytes.len() => Poll::Pending,
            _ => Poll::Ready(Ok(bytes.len() - rest.len())),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// That is left to [`Link::close`].
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// Reads a whole body. The error has a status for it, and the cause.
async fn read_body(mut body: Incoming, bytes_max: usize, inbound: &Budget) -> Result<Vec<u8>, (u16, String)> {
    let (mut bytes, mut charge) = (Vec::new(), inbound.charge(0));
    let start = tokio::time::Instant::now();
    loop {
        if body.size_hint().lower().saturating_add(bytes.len() as u64) > bytes_max as u64 {
            return Err((413, format!("a body is limited to {bytes_max} bytes")));
        }
        if !charge.try_set(bytes.len().saturating_sub(BUFFER_BYTES)) {
            return Err((503, "no memory is left for incomplete messages".into()));
        }
        match tokio::time::timeout_at(
            start + SILENCE_MAX + Duration::from_secs((bytes.len() / SLOWEST_RATE) as u64),
            body.frame(),
        )
        .await
        {
            Ok(Some(Ok(frame))) => bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data)),
            Ok(Some(Err(error))) => return Err((400, error.to_string())),
            Ok(None) => return Ok(bytes),
            Err(_) => return Err((408, "the body came too slowly".into())),
        }
    }
}
