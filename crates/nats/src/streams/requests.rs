//! The requests that describe, purge and delete streams.

use bellwire_core::Identity;
use bellwire_store::{Retention, Store, Stream};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::parse_request;
use crate::durable::Answer;
use crate::to_json;

#[derive(Serialize)]
struct Listing {
    streams: Vec<Description>,
}

#[derive(Serialize)]
struct Description {
    name: String,
    subjects: Vec<String>,
    storage: &'static str,
    retention: &'static str,
    events: u64,
    bytes: u64,
    first: u64,
    last: u64,
    max_events: Option<u64>,
    max_bytes: Option<u64>,
    max_age_ms: Option<u64>,
    max_events_per_subject: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Purge {
    before: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Remove {
    seq: u64,
}

impl Description {
    fn of(stream: &Stream) -> Self {
        let (options, info) = (stream.options(), stream.info());
        Self {
            name: options.name,
            subjects: options
                .subjects
                .iter()
                .map(|pattern| String::from_utf8_lossy(pattern.as_bytes()).into())
                .collect(),
            storage: if options.in_memory { "memory" } else { "disk" },
            retention: match options.retention {
                Retention::Limits => "limits",
                Retention::Interest => "interest",
                Retention::WorkQueue => "work-queue",
            },
            events: info.events,
            bytes: info.bytes,
            first: info.first,
            last: info.last,
            max_events: options.limits.events,
            max_bytes: options.limits.bytes,
            max_age_ms: options.limits.age.map(|age| age.as_millis() as u64),
            max_events_per_subject: options.limits.events_per_subject,
        }
    }
}

/// Performs a request to [`REQUEST_PREFIX`](super::REQUEST_PREFIX) followed by `rest`.
pub(crate) fn answer(store: &Store, who: &Identity, rest: &[u8], body: &[u8]) -> Result<Answer, String> {
    let rest = String::from_utf8_lossy(rest);
    if rest == "list" {
        return Ok(Answer::new(to_json(&Listing { streams: store.streams().iter().map(Description::of).collect() })));
    }
    let (operation, name) = rest.split_once('.').ok_or("expected an operation and then a stream's name")?;
    let stream = store.stream(name).ok_or_else(|| format!("there is no stream called {name}"))?;
    let removed = match operation {
        "info" => return Ok(Answer::new(to_json(&Description::of(&stream)))),
        "purge" => stream.remove(0..parse_request::<Purge>(body)?.before.unwrap_or(u64::MAX)),
        "remove" => {
            let Remove { seq } = parse_request(body)?;
            match stream.remove(seq..seq.saturating_add(1)) {
                0 => return Err(format!("the stream {name} has no event {seq}")),
                removed => removed,
            }
        }
        "delete" => {
            if !stream.options().subjects.is_empty() {
                log::warn!(
                    "the stream {name} is being deleted, so its subjects are not stored until the next reload or start"
                );
            }
            let events = stream.info().events;
            stream.delete();
            events
        }
        _ => return Err("the operations are list, info, purge, remove and delete".into()),
    };
    if operation != "remove" {
        log::info!("{who} asked to {operation} the stream {name}, which removed {removed} event(s)");
    }
    Ok(Answer { commit: stream.sync(), ..Answer::new(json!({ "removed": removed })) })
}
