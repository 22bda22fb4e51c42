//! The HTTP client that webhooks, XML-RPC and SOAP callbacks share.

use std::fmt;
use std::time::{Duration, Instant, SystemTime};

use bellwire_core::Location;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::body::{Body as _, Bytes, Incoming};
use hyper::header::{DATE, HeaderMap, RETRY_AFTER};
use tokio::task::{JoinHandle, spawn_local};

use super::connection::{Connection, Request};
use super::{Target, describe, read_body};
use crate::{Endpoint, Runtime, dial};

/// Answers to a broker's calls are acknowledgements and faults.
const ANSWER_BYTES_MAX: usize = 1 << 20;
/// A longer `Retry-After` counts as this long.
const RETRY_AFTER_MAX: Duration = Duration::from_secs(3600);
const USER_AGENT: &str = concat!("Bellwire/", env!("CARGO_PKG_VERSION"));

/// Posts to one URL for the client that named it. It keeps its connection, and follows no redirect.
/// It belongs to a task on one of the runtime's workers.
pub struct Client {
    runtime: Runtime,
    owner: Location,
    target: Target,
    /// It is taken out during a call, so that a call that is abandoned closes it.
    kept: Option<Kept>,
    /// Until when the server has asked not to be called, and how it said so.
    retry_after: Option<(Instant, String)>,
}

enum Kept {
    Idle(Connection),
    /// The last exchange is not over, though its status is known.
    Finishing(JoinHandle<Option<Connection>>),
}

/// An answer whose head has come. It prints as a sentence, such as `it answered 404 Not Found`.
pub struct Answer<'a> {
    client: &'a mut Client,
    status: StatusCode,
    retry_after: Option<Duration>,
    connection: Option<Connection>,
    body: Option<Incoming>,
}

impl Client {
    /// The address is judged as named by a client at `owner`. The error says what is wrong with `url`.
    pub fn new(runtime: &Runtime, url: &str, owner: Location) -> Result<Self, String> {
        Ok(Self::of(runtime, url.parse()?, owner))
    }

    /// The same for a URL that has been parsed.
    pub fn of(runtime: &Runtime, target: Target, owner: Location) -> Self {
        Self { runtime: runtime.clone(), owner, target, kept: None, retry_after: None }
    }

    /// Says what is wrong with `url`, if anything.
    pub fn check(url: &str) -> Result<(), String> {
        url.parse::<Target>().map(drop)
    }

    /// Where it connects to.
    pub fn endpoint(&self) -> &Endpoint {
        &self.target.endpoint
    }

    /// Returns once the status is known, whatever becomes of either body. Until a refusal's
    /// `Retry-After` has passed, it fails without calling.
    pub async fn post(&mut self, headers: &[(&str, &str)], body: Vec<u8>) -> Result<Answer<'_>, String> {
        if let Some((_, refusal)) = self.retry_after.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return Err(refusal.clone());
        }
        let request = self.request(headers, body.into())?;
        let (connection, response) = self.send(request).await?;
        let (head, body) = response.into_parts();
        let retry_after = retry_after(&head.headers, SystemTime::now()).filter(|_| !head.status.is_success());
        let answer =
            Answer { client: self, status: head.status, retry_after, connection: Some(connection), body: Some(body) };
        answer.client.retry_after = retry_after.map(|pause| (Instant::now() + pause, answer.to_string()));
        Ok(answer)
    }

    fn request(&self, headers: &[(&str, &str)], body: Bytes) -> Result<Request, String> {
        let Target { path_and_query, authority, authorization, .. } = &self.target;
        let mut request = hyper::Request::post(path_and_query).header("host", authority);
        // hyper sends no length for an empty body, and some servers answer that with 411.
        request = request.header("content-length", body.len());
        // With no `Accept-Encoding`, a server may compress its answer.
        let defaults = [("user-agent", USER_AGENT), ("accept-encoding", "identity")]
            .into_iter()
            .chain(authorization.as_deref().map(|credentials| ("authorization", credentials)))
            .filter(|(name, _)| !headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name)));
        for (name, value) in defaults.chain(headers.iter().copied()) {
            request = request.header(name, value);
        }
        request.body(Full::new(body)).map_err(|error| error.to_string())
    }

    async fn send(&mut self, request: Request) -> Result<(Connection, hyper::Response<Incoming>), String> {
        let kept = match self.kept.take() {
            Some(Kept::Idle(connection)) => Some(connection),
            Some(Kept::Finishing(task)) => match task.await.map_err(|error| error.try_into_panic()) {
                Ok(connection) => connection,
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                Err(Err(_cancelled)) => None,
            },
            None => None,
        };
        if let Some(mut connection) = kept.and_then(Connection::if_reusable) {
            match connection.send(request.clone()).await {
                Ok(response) => return Ok((connection, response)),
                // It has the request, so only the caller may decide to repeat that.
                Err(error) if connection.has_input() => return Err(describe(&error)),
                // A server may close an idle connection just as it is used again (RFC 9112, 9.3.1).
                Err(_) => self.runtime.access().throttled_log.warn(format_args!(
                    "{} closed a kept connection without answering, so the call is repeated on a new one",
                    self.endpoint()
                )),
            }
        }
        let mut connection = self.connect().await?;
        let response = connection.send(request).await.map_err(|error| describe(&error))?;
        Ok((connection, response))
    }

    async fn connect(&self) -> Result<Connection, String> {
        let endpoint = self.endpoint();
        let failed = |error| format!("cannot connect to {endpoint}: {error}");
        let mut transport = dial(&self.runtime, endpoint, self.owner).await.map_err(failed)?;
        if let (true, Some(address)) = (self.target.is_secure, endpoint.as_tcp()) {
            self.runtime.access().connect_tls(&mut transport, &address.host).await.map_err(failed)?;
        }
        Connection::new(transport).await.map_err(|error| describe(&error))
    }
}

/// The pause that an answer asks for, as seconds or as a date.
fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let value = text(RETRY_AFTER).filter(|value| !value.is_empty())?;
    let pause = if value.bytes().all(|byte| byte.is_ascii_digit()) {
        value.parse().map_or(Duration::MAX, Duration::from_secs)
    } else {
        // The date is by the server's clock, which may differ from ours.
        let now = text(DATE).and_then(|date| httpdate::parse_http_date(date).ok()).unwrap_or(now);
        httpdate::parse_http_date(value).ok()?.duration_since(now).ok()?
    };
    Some(pause.min(RETRY_AFTER_MAX))
}

impl Answer<'_> {
    /// Its status.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// Reads the body into `bytes`. If it is cut, slow or over 1 MiB, the error says so, and `bytes` has its start.
    pub async fn read(mut self, bytes: &mut Vec<u8>) -> Result<(), String> {
        let (mut connection, body) = self.connection.take().zip(self.body.take()).expect("it is read only once");
        let reading = read_body(body, bytes, ANSWER_BYTES_MAX, self.client.runtime.inbound());
        connection.run(reading).await.map_err(|(_, why)| why)?;
        self.connection = Some(connection);
        Ok(())
    }
}

impl Drop for Answer<'_> {
    /// Keeps the connection if it can, without making the caller wait for the rest of the exchange.
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        let unread = self.body.take().filter(|body| !body.is_end_stream());
        self.client.kept = match (connection.is_sending(), unread) {
            // After a refusal, the rest of the request is not wanted (RFC 9112, 9.5).
            (true, _) if !self.status.is_success() => None,
            (false, None) => connection.if_reusable().map(Kept::Idle),
            (_, unread) => Some(Kept::Finishing(spawn_local(connection.finish(unread)))),
        };
    }
}

impl fmt::Display for Answer<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "it answered {}", self.status.as_u16())?;
        if let Some(reason) = self.status.canonical_reason() {
            write!(formatter, " {reason}")?;
        }
        if let Some(pause) = self.retry_after {
            write!(formatter, ", and is not called for {} s (Retry-After)", pause.as_secs())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_by_the_servers_clock_and_is_bounded() {
        let now = httpdate::parse_http_date("Sun, 06 Nov 1994 08:00:00 GMT").unwrap();
        for (value, date, seconds) in [
            ("120", "", Some(120)),
            ("99999999999999999999999", "", Some(3600)),
            ("Sun, 06 Nov 1994 08:00:30 GMT", "", Some(30)),
            ("Sunday, 06-Nov-94 08:00:30 GMT", "", Some(30)),
            ("Sun Nov  6 08:00:30 1994", "", Some(30)),
            ("Sun, 06 Nov 1994 07:00:30 GMT", "Sun, 06 Nov 1994 07:00:00 GMT", Some(30)),
            ("Mon, 07 Nov 1994 08:00:00 GMT", "", Some(3600)),
            ("Sun, 06 Nov 1994 07:00:00 GMT", "", None),
            ("-1", "", None),
            ("soon", "", None),
            ("", "", None),
        ] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap()), (DATE, date.parse().unwrap())]);
            assert_eq!(retry_after(&headers, now), seconds.map(Duration::from_secs), "{value}");
        }
    }
}
