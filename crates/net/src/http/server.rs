//! Serves HTTP on an accepted connection.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bellwire_core::{Budget, Identity};
use hyper::StatusCode;
use hyper::body::{Body as _, Bytes, Frame, Incoming, SizeHint};
use hyper::header::{CONNECTION, CONTENT_TYPE, HOST, HeaderValue, TRANSFER_ENCODING};
use hyper::http::uri::Authority;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioTimer;

use super::{BUFFER_BYTES, SILENCE_MAX, read_body, too_large};
use crate::{Accepted, Acceptor, Runtime, Transport};

/// A request, whose body is read only if the handler wants it.
pub type Request = hyper::Request<Unread>;
/// An answer.
pub type Response = hyper::Response<Body>;

const BUSY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

/// A request's body.
pub struct Unread(Incoming, Budget);

impl Unread {
    /// The error is the answer to give.
    pub async fn read(self, bytes_max: usize) -> Result<Vec<u8>, Response> {
        let mut bytes = Vec::new();
        let read = match self.0.size_hint().lower() > bytes_max as u64 {
            true => Err(too_large(bytes_max)),
            false => read_body(self.0, &mut bytes, bytes_max, &self.1).await,
        };
        read.map(|()| bytes).map_err(|(status, why)| closing(refusal(status, &why)))
    }
}

/// Gives an answer's next part, or `None` at its end.
pub type Parts = Box<dyn FnMut(&mut Context<'_>) -> Poll<Option<Vec<u8>>>>;

/// An answer's body.
pub enum Body {
    /// All of it.
    Whole(Vec<u8>),
    /// One that goes on.
    Stream(Parts),
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let part = match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready((!bytes.is_empty()).then(|| std::mem::take(bytes))),
            Self::Stream(next) => next(context),
        };
        part.map(|part| part.map(|bytes| Ok(Frame::data(bytes.into()))))
    }

    fn size_hint(&self) -> SizeHint {
        if let Self::Whole(bytes) = self { SizeHint::with_exact(bytes.len() as u64) } else { SizeHint::new() }
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Self::Whole(text.into())
    }
}

/// An answer with the status 200.
pub fn response(content_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// An answer with another status, and a line that says why.
pub fn refusal(status: u16, why: &str) -> Response {
    let mut response = response("text/plain; charset=utf-8", format!("{why}\n"));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response
}

/// An answer with the status 204.
pub fn no_content() -> Response {
    let mut response = Response::new(Body::Whole(Vec::new()));
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}

/// Tells the client that the connection ends, since the rest of its request will not be read.
fn closing(mut response: Response) -> Response {
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

/// Applies the rules of RFC 9112 that hyper leaves to its user. The error is a status and its cause.
/// A request with no `Host` is served, since hand-written clients leave it out.
fn check_head(request: &mut hyper::Request<Incoming>) -> Result<(), (u16, &'static str)> {
    let is_host = |host: &[u8]| host.is_empty() || !host.contains(&b'@') && Authority::try_from(host).is_ok();
    let mut hosts = request.headers().get_all(HOST).iter();
    if hosts.next().is_some_and(|host| !is_host(host.as_bytes())) || hosts.next().is_some() {
        return Err((400, "a request has one Host, with a name or an address"));
    }
    let mut codings = request.headers().get_all(TRANSFER_ENCODING).iter();
    if codings.any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked")) {
        return Err((501, "the only transfer coding is chunked"));
    }
    // A whole URL in the request line overrides `Host`.
    if let Some(host) = request.uri().authority().and_then(|authority| authority.as_str().parse().ok()) {
        request.headers_mut().insert(HOST, host);
    }
    Ok(())
}

/// Serves connections. `handler` makes each one's handler, given who its client is known to be.
pub fn acceptor<H: AsyncFn(Request) -> Response + 'static>(
    runtime: &Runtime,
    handler: impl Fn(Identity) -> H + Send + Sync + 'static,
) -> Acceptor {
    let (handler, inbound) = (Arc::new(handler), runtime.inbound().clone());
    Acceptor::new(runtime, BUSY, move |Accepted { mut transport, client, user, stopped, .. }| {
        let (handle, inbound) = (handler(Identity { user, location: client }), inbound.clone());
        async move {
            let answer = async |mut request: hyper::Request<Incoming>| {
                Ok::<_, Infallible>(match check_head(&mut request) {
                    Ok(()) => handle(request.map(|body| Unread(body, inbound.clone()))).await,
                    Err((status, why)) => closing(refusal(status, why)),
                })
            };
            let mut builder = Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(SILENCE_MAX).max_buf_size(BUFFER_BYTES);
            // The buffer's size alone lets a longer head through if its end comes in the same read.
            builder.max_header_size(BUFFER_BYTES);
            // Old clients compare header names by case, and some close their half once they have asked.
            builder.title_case_headers(true).half_close(true);
            let mut connection = builder.serve_connection(&mut transport, service_fn(answer));
            let mut stopped = Some(stopped);
            let _ = poll_fn(|context| {
                if stopped.take_if(|stopped| stopped.as_mut().poll(context).is_ready()).is_some() {
                    Pin::new(&mut connection).graceful_shutdown();
                }
                Pin::new(&mut connection).poll(context)
            })
            .await;
            drop(connection);
            transport.close(Transport::LINGER).await;
        }
    })
}
