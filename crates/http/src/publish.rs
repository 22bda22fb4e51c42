//! `POST /events/<subject>`, and the handshake that may come before it.

use bellwire_core::subject::{self, Pattern};
use bellwire_core::{Action, Batch, Channel, Event, Identity, Receipt, Refusal, Storing};
use bellwire_net::http::header::{self, HeaderValue};
use bellwire_net::http::{Request, no_content, refusal};
use bellwire_store::EXPECTED_HEADER;

use crate::cloudevents::{self, Message};
use crate::service::{EVENT_METHODS, Outcome, Server, refuse, with_header};

/// Whether an HTTP header belongs to the event, and not to the request that carries it.
pub(crate) fn is_of_event(name: &[u8]) -> bool {
    let starts =
        |prefix: &str| name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()));
    starts(cloudevents::PREFIX) || starts("bellwire-") || name.eq_ignore_ascii_case(b"content-type")
}

fn check(server: &Server, subject: &[u8], who: &Identity) -> Outcome<()> {
    subject::check(subject).or_else(|error| refuse(400, error.to_string()))?;
    if subject::has_wildcard(subject) {
        return refuse(400, "a subject to publish on has no wildcards");
    }
    if server.runtime.hub().check(who, Action::Publish, subject).is_err() {
        return refused(Refusal::Denied);
    }
    Ok(())
}

/// Answers `OPTIONS`. A sender of CloudEvents asks with it for leave to post, which it gets if it may publish.
pub(crate) fn handshake(server: &Server, request: &Request, subject: &[u8], who: &Identity) -> Outcome {
    let mut answer = with_header(no_content(), header::ALLOW, EVENT_METHODS);
    if let Some(origin) = request.headers().get("webhook-request-origin") {
        check(server, subject, who)?;
        answer.headers_mut().insert("webhook-allowed-origin", origin.clone());
        answer.headers_mut().insert("webhook-allowed-rate", HeaderValue::from_static("*"));
    }
    Ok(answer)
}

/// It answers once the events are accepted, and on disk if any are durable.
pub(crate) async fn answer(
    server: &Server,
    request: Request,
    subject: &[u8],
    who: &Identity,
    channel: &Channel,
) -> Outcome {
    check(server, subject, who)?;
    let (head, body) = request.into_parts();
    let is_identity = |coding: &HeaderValue| coding.as_bytes().eq_ignore_ascii_case(b"identity");
    if !head.headers.get_all(header::CONTENT_ENCODING).iter().all(is_identity) {
        let refusal = refusal(415, "a body cannot be compressed");
        return Err(with_header(refusal, header::ACCEPT_ENCODING, "identity").into());
    }
    if head.headers.get(header::CONTENT_TYPE).is_some_and(|value| cloudevents::is_unknown_format(value.as_bytes())) {
        return refuse(415, "only the JSON format of CloudEvents is taken");
    }
    let own = head.headers.iter().filter(|(name, _)| is_of_event(name.as_ref()));
    let headers = own
        .flat_map(|(name, value)| [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"])
        .collect::<Vec<&[u8]>>()
        .concat();
    let posted = Message { headers, body: body.read(server.options.body_bytes_max).await? };
    let mut batch = Batch::default();
    for Message { headers, body } in cloudevents::unpack(posted).or_else(|cause| refuse(400, cause))? {
        batch
            .push(Event { headers: &headers, ..Event::new(subject, &body) })
            .or_else(|error| refuse(413, error.to_string()))?;
    }
    if head.headers.contains_key(EXPECTED_HEADER) {
        check_condition(server, subject, &batch)?;
    }
    let misused = |header| {
        server
            .runtime
            .access()
            .throttled_log
            .warn(format_args!("{}: ignored a {header} header that is missing or not valid", channel.name()))
    };
    let published = server.store.publish(channel, who, batch, misused).or_else(refused)?;
    let stored = published.stored().await.or_else(refused)?;
    acknowledge(&stored, subject)
}

/// Refuses a request whose [`EXPECTED_HEADER`] could not be honoured.
fn check_condition(server: &Server, subject: &[u8], batch: &Batch) -> Outcome<()> {
    if batch.len() > 1 {
        return refuse(400, format!("{EXPECTED_HEADER} is for one event, and not for a batch"));
    }
    if !Pattern::new(subject).is_ok_and(|subject| server.store.stream_for(&subject).is_ok()) {
        return refuse(400, format!("{EXPECTED_HEADER} needs a subject that a stream stores"));
    }
    Ok(())
}

/// The answer has the number of the last event that was stored under `subject`, and so not of a route's copy.
fn acknowledge(stored: &[Storing], subject: &[u8]) -> Outcome {
    let mut answer = no_content();
    for Receipt { event, stream, number } in stored.iter().flat_map(|storing| storing.append.receipts()) {
        match number {
            Ok(number) if event.subject == subject => {
                answer.headers_mut().insert("bellwire-stream-sequence", number.into());
                if let Ok(name) = HeaderValue::from_str(stream) {
                    answer.headers_mut().insert("bellwire-stream", name);
                }
            }
            Ok(_) => {}
            Err(conflict) => {
                let mut refusal = refusal(409, &format!("not stored in the stream {stream}: {conflict}"));
                refusal.headers_mut().insert("bellwire-last-sequence", conflict.last.into());
                return Err(refusal.into());
            }
        }
    }
    Ok(answer)
}

fn refused<T>(refusal: Refusal) -> Outcome<T> {
    let status = match refusal {
        Refusal::Denied => 403,
        Refusal::NotStored(_) => 507,
        Refusal::Full | Refusal::Closed | Refusal::Stopping => 503,
    };
    refuse(status, refusal.to_string())
}
