//! HTTP/1.1 on the runtime's connections.

mod client;
mod connection;
mod server;
mod target;

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bellwire_core::Budget;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::rt::ReadBufCursor;

pub use client::{Answer, Client};
pub use hyper::{StatusCode, header};
pub use server::{Body, Request, Response, Unread, acceptor, no_content, refusal, response};
pub use target::Target;

use crate::Transport;

/// How long a peer may take over a request's head. A body has as long, and a second more for each [`SLOWEST_RATE`] that has come.
const SILENCE_MAX: Duration = Duration::from_secs(20);
const SLOWEST_RATE: usize = 8 << 10;
/// The most that is read or written at once, and so the largest head.
const BUFFER_BYTES: usize = 64 << 10;

impl hyper::rt::Read for Transport {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if self.input().is_empty() {
            ready!(Transport::poll_read(&mut self, context))?;
        }
        let bytes = self.input().len().min(buffer.remaining());
        buffer.put_slice(&self.input()[..bytes]);
        self.consume(bytes);
        Poll::Ready(Ok(()))
    }
}

impl hyper::rt::Write for Transport {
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

    /// That is left to [`Transport::close`].
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// Why a body was not read to its end: a status for that, and the cause.
type BodyError = (u16, String);

fn too_large(bytes_max: usize) -> BodyError {
    (413, format!("a body is limited to {bytes_max} bytes"))
}

/// Reads a whole body into `bytes`. After an error, that has as much as came.
async fn read_body(
    mut body: Incoming,
    bytes: &mut Vec<u8>,
    bytes_max: usize,
    inbound: &Budget,
) -> Result<(), BodyError> {
    let (mut charge, start) = (inbound.charge(0), tokio::time::Instant::now());
    loop {
        if bytes.len() > bytes_max {
            return Err(too_large(bytes_max));
        }
        if !charge.try_set(bytes.len().saturating_sub(BUFFER_BYTES)) {
            return Err((503, "no memory is left for incomplete messages".into()));
        }
        let deadline = start + SILENCE_MAX + Duration::from_secs((bytes.len() / SLOWEST_RATE) as u64);
        match tokio::time::timeout_at(deadline, body.frame()).await {
            Ok(Some(Ok(frame))) => bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data)),
            Ok(Some(Err(error))) => return Err((400, describe(&error))),
            Ok(None) => return Ok(()),
            Err(_) => return Err((408, "the body came too slowly".into())),
        }
    }
}

/// hyper's own text leaves out the cause, such as a reset or a TLS alert.
fn describe(error: &hyper::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}
