use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;

use bellwire_core::Location;
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioTimer;

use super::{BUFFER_BYTES, SILENCE_MAX, read_body};
use crate::{Accepted, Acceptor, Link, Shell};

/// A request with its whole body.
pub type Request = hyper::Request<Vec<u8>>;
/// An answer in text.
pub type Response = hyper::Response<String>;

const BUSY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

/// An answer with the status 200.
pub fn response(content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// An answer with another status, and a line that says why.
pub fn refusal(status: u16, why: &str) -> Response {
    let mut response = response("text/plain; charset=utf-8", format!("{why}\n"));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response
}

/// Serves connections with `handle`, which is given each request and where its client is.
pub fn acceptor<F: Future<Output = Response> + 'static>(
    shell: &Shell,
    body_bytes_max: usize,
    handle: impl Fn(Request, Location) -> F + Send + Sync + 'static,
) -> Acceptor {
    let (handle, inbound) = (Arc::new(handle), shell.inbound().clone());
    Acceptor::new(shell, BUSY, move |Accepted { mut link, client, stopped, .. }| {
        let (handle, inbound) = (handle.clone(), inbound.clone());
        async move {
            let answer = async |request: hyper::Request<Incoming>| {
                let (head, body) = request.into_parts();
                Ok::<_, Infallible>(match read_body(body, body_bytes_max, &inbound).await {
                    Ok(body) => handle(Request::from_parts(head, body), client).await,
                    Err((status, why)) => refusal(status, &why),
                })
            };
            let mut builder = Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(SILENCE_MAX).max_buf_size(BUFFER_BYTES);
            // Old clients compare header names by case, and some close their half once they have asked.
            builder.title_case_headers(true).half_close(true);
            let mut connection = builder.serve_connection(&mut link, service_fn(answer));
            let mut stopped = Some(stopped);
            let _ = poll_fn(|context| {
                if stopped.take_if(|stopped| stopped.as_mut().poll(context).is_ready()).is_some() {
                    Pin::new(&mut connection).graceful_shutdown();
                }
                Pin::new(&mut connection).poll(context)
            })
            .await;
            drop(connection);
            link.close(Link::LINGER).await;
        }
    })
}
