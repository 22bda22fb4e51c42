//! One connection of the HTTP client.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{self, Builder, SendRequest};
use hyper::rt::{Read, ReadBufCursor, Write};
use tokio::time::timeout;

use super::BUFFER_BYTES;
use crate::Transport;

const HEADERS_MAX: usize = 500;
/// Firewalls forget idle connections without telling either end.
const IDLE_MAX: Duration = Duration::from_secs(60);
/// How long an unwanted body is read for the sake of keeping the connection.
const DISCARD_TIMEOUT: Duration = Duration::from_millis(200);
/// How long a request is still sent to a server that has accepted it before reading it.
const SEND_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) type Request = hyper::Request<Full<Bytes>>;

pub(super) struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// It does the reading and writing, until the connection closes.
    driver: Option<Box<http1::Connection<WatchedIo, Full<Bytes>>>>,
    progress: Rc<Progress>,
    last_used: Instant,
}

/// What hyper does not tell of an exchange.
#[derive(Default)]
struct Progress {
    has_input: Cell<bool>,
    /// Whether some of the request is waiting for room in the socket.
    is_sending: Cell<bool>,
}

struct WatchedIo {
    transport: Transport,
    progress: Rc<Progress>,
}

impl Connection {
    pub(super) async fn new(transport: Transport) -> hyper::Result<Self> {
        let progress = Rc::<Progress>::default();
        let mut builder = Builder::new();
        builder.title_case_headers(true).max_buf_size(BUFFER_BYTES).max_headers(HEADERS_MAX);
        // A flaw in a header that we do not need must not hide the status.
        builder
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .ignore_invalid_headers_in_responses(true);
        let (sender, driver) = builder.handshake(WatchedIo { transport, progress: progress.clone() }).await?;
        Ok(Self { sender, driver: Some(driver.into()), progress, last_used: Instant::now() })
    }

    /// Returns as soon as the final answer's head has come.
    pub(super) async fn send(&mut self, request: Request) -> hyper::Result<hyper::Response<Incoming>> {
        self.progress.has_input.set(false);
        let answering = self.sender.send_request(request);
        let answer = self.run(answering).await;
        self.last_used = Instant::now();
        answer
    }

    /// Whether anything has come since the last request.
    pub(super) fn has_input(&self) -> bool {
        self.progress.has_input.get()
    }

    pub(super) fn is_sending(&self) -> bool {
        self.progress.is_sending.get() && self.driver.is_some()
    }

    /// Reads and writes until `work` is done.
    pub(super) async fn run<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            self.drive(context);
            work.as_mut().poll(context)
        })
        .await
    }

    /// Sends the rest of the request, and discards the rest of the answer. It closes if either takes too long.
    pub(super) async fn finish(mut self, mut body: Option<Incoming>) -> Option<Self> {
        let limit = if self.is_sending() { SEND_TIMEOUT } else { DISCARD_TIMEOUT };
        let finishing = async {
            if let Some(body) = &mut body {
                while let Some(Ok(_)) = self.run(body.frame()).await {}
            }
            poll_fn(|context| {
                self.drive(context);
                if self.is_sending() { Poll::Pending } else { Poll::Ready(()) }
            })
            .await;
        };
        timeout(limit, finishing).await.ok()?;
        self.if_reusable()
    }

    pub(super) fn if_reusable(mut self) -> Option<Self> {
        self.drive(&mut Context::from_waker(Waker::noop()));
        (self.sender.is_ready() && self.last_used.elapsed() < IDLE_MAX).then_some(self)
    }

    fn drive(&mut self, context: &mut Context<'_>) {
        if self.driver.as_mut().is_some_and(|driver| Pin::new(&mut **driver).poll(context).is_ready()) {
            self.driver = None;
        }
    }
}

impl Read for WatchedIo {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if self.transport.input().is_empty() && !std::task::ready!(self.transport.poll_read(context))? {
            return Poll::Ready(Ok(()));
        }
        self.progress.has_input.set(true);
        Read::poll_read(Pin::new(&mut self.transport), context, buffer)
    }
}

impl Write for WatchedIo {
    /// A server that stops reading has often answered already, so a failed write is left for the read to notice.
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.transport).poll_write(context, bytes);
        self.progress.is_sending.set(written.is_pending());
        written.map(|written| Ok(written.unwrap_or(bytes.len())))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_shutdown(context)
    }
}
