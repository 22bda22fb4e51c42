//! `POST /events/<subject>`.

use bellwire_core::{Action, Batch, Channel, Event, Identity, Refusal, subject};
use bellwire_net::http::{Request, Response};

use crate::cloudevents::{self, Message};
use crate::service::{Outcome, Server, refuse};

/// Whether an HTTP header belongs to the event, and not to the request that carries it.
pub(crate) fn is_of_event(name: &[u8]) -> bool {
    let starts =
        |prefix: &str| name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()));
    starts(cloudevents::PREFIX) || starts("bellwire-") || name.eq_ignore_ascii_case(b"content-type")
}

/// It answers once the events are accepted, and on disk if any are durable.
pub(crate) async fn answer(
    server: &Server,
    request: Request,
    subject: &[u8],
    who: &Identity,
    channel: &Channel,
) -> Outcome {
    subject::check(subject).or_else(|error| refuse(400, error.to_string()))?;
    if subject::has_wildcard(subject) {
        return refuse(400, "a subject to publish on has no wildcards");
    }
    if !server.shell.hub().allows(who, Action::Publish, [subject]) {
        return refused(Refusal::Denied);
    }
    let (head, body) = request.into_parts();
    if head.headers.get("content-encoding").is_some_and(|encoding| encoding != "identity") {
        return refuse(415, "a body cannot be compressed");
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
    let misused = |header| {
        server
            .shell
            .access()
            .complaints
            .warn(format_args!("{}: ignored a {header} header that is missing or not valid", channel.name()))
    };
    let published = async { server.store.publish(channel, who, batch, misused)?.accepted().await };
    published.await.or_else(refused)?;
    let mut done = Response::new(String::new().into());
    *done.status_mut() = 204.try_into().unwrap_or_default();
    Ok(done)
}

fn refused<T>(refusal: Refusal) -> Outcome<T> {
    let status = match refusal {
        Refusal::Denied => 403,
        Refusal::NotStored(_) => 507,
        Refusal::Full | Refusal::Closed | Refusal::Stopping => 503,
    };
    refuse(status, refusal.to_string())
}
