//! The requests that list, retry and drop stored dead letters. Each deals with one page, and says where to go on.

use std::future::poll_fn;

use bellwire_core::subject::Pattern;
use bellwire_core::value::Value;
use bellwire_core::{DROP_DETAIL_HEADER, DROP_REASON_HEADER, DROPPED_BY_HEADER, Event, Hub};
use bellwire_store::{Page, Store, StoredEvent, Stream, original_of};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Start, parse_request, unix_milliseconds};
use crate::confirmations::Task;
use crate::service::Server;
use crate::to_json;

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    List,
    Retry,
    Drop,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    from: Option<u64>,
    to: Option<u64>,
    consumer: Option<String>,
    #[serde(default)]
    all: bool,
}

#[derive(Default, Serialize)]
struct Outcome {
    /// How many were listed, retried or dropped.
    count: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    letters: Vec<Box<RawValue>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    failed: Vec<Failure>,
    /// The numbers that are still to be looked at.
    #[serde(skip_serializing_if = "Option::is_none")]
    rest: Option<Numbers>,
}

#[derive(Serialize)]
struct Failure {
    seq: u64,
    cause: String,
}

#[derive(Serialize)]
struct Numbers {
    from: u64,
    to: u64,
}

/// Checks a request to [`DEAD_LETTERS_PREFIX`](super::DEAD_LETTERS_PREFIX) followed by `operation`.
pub(crate) fn task(server: &Server, operation: &[u8], body: &[u8]) -> Result<Task, String> {
    let operation = match operation {
        b"list" => Operation::List,
        b"retry" => Operation::Retry,
        b"drop" => Operation::Drop,
        _ => return Err("the operations are list, retry and drop".into()),
    };
    let request: Request = parse_request(body)?;
    let has_choice = request.all || request.consumer.is_some() || request.from.is_some() || request.to.is_some();
    if operation != Operation::List && !has_choice {
        return Err("say which letters, with from and to, consumer, or all".into());
    }
    let (hub, store) = (server.runtime.hub().clone(), server.store.clone());
    Ok(Box::pin(async move { Ok(to_json(&perform(&hub, &store, operation, request).await?).into()) }))
}

async fn perform(hub: &Hub, store: &Store, operation: Operation, request: Request) -> Result<Outcome, String> {
    let mut outcome = Outcome::default();
    let Some(stream) = store.dead_letters() else { return Ok(outcome) };
    // A fixed end keeps a letter that is retried, and dies again, from being retried for ever.
    let (from, to) = (request.from.unwrap_or(0), request.to.unwrap_or(u64::MAX).min(stream.info().last));
    if from > to {
        return Ok(outcome);
    }
    let page = first_page(&stream, from).await?;
    let last_read = page.iter().last().map_or(to, |letter| letter.number);
    if !page.is_last && last_read < to {
        outcome.rest = Some(Numbers { from: last_read + 1, to });
    }
    let is_chosen = |letter: &StoredEvent<'_>| {
        letter.number <= to && request.consumer.as_deref().is_none_or(|name| was_dropped_by(&letter.event, name))
    };
    let mut retries = Vec::new();
    for letter in page.iter().filter(is_chosen) {
        match operation {
            Operation::List => {
                outcome.letters.extend(RawValue::from_string(describe(hub, letter).to_string()));
                outcome.count += 1;
            }
            Operation::Drop => outcome.count += stream.remove(letter.number..letter.number + 1),
            Operation::Retry => match store.retry_dead_letter(letter) {
                Ok(commit) => retries.push((letter.number, commit)),
                Err(error) => outcome.failed.push(Failure { seq: letter.number, cause: error.to_string() }),
            },
        }
    }
    for (seq, commit) in retries {
        match commit.await {
            Ok(()) => outcome.count += 1,
            Err(error) => outcome.failed.push(Failure { seq, cause: error.to_string() }),
        }
    }
    if operation != Operation::List && outcome.count > 0 {
        stream.sync().await.map_err(|error| format!("the change was not stored: {error}"))?;
    }
    Ok(outcome)
}

/// It is empty only if no letter is left from that number on.
async fn first_page(stream: &Stream, from: u64) -> Result<Page, String> {
    let mut reader = stream.read(Pattern::all(), Start::Number(from));
    loop {
        let page = poll_fn(|context| reader.poll_page(context)).await.map_err(|error| error.to_string())?;
        if page.is_last || !page.is_empty() {
            return Ok(page);
        }
    }
}

/// `name` is the consumer as a letter has it, or a durable subscriber's bare name.
fn was_dropped_by(letter: &Event<'_>, name: &str) -> bool {
    let consumer = letter.header(DROPPED_BY_HEADER).unwrap_or_default();
    consumer == name.as_bytes() || consumer.strip_prefix(b"durable subscriber ") == Some(name.as_bytes())
}

/// The event in its usual JSON form, after what is known of its end.
fn describe(hub: &Hub, StoredEvent { number, time, event }: StoredEvent<'_>) -> Value {
    let mut fields = vec![("seq".into(), number.into()), ("time_ms".into(), unix_milliseconds(time).into())];
    for (field, name) in
        [("reason", DROP_REASON_HEADER), ("consumer", DROPPED_BY_HEADER), ("detail", DROP_DETAIL_HEADER)]
    {
        if let Some(value) = event.header(name).filter(|value| !value.is_empty()) {
            fields.push((field.into(), Value::from(&*String::from_utf8_lossy(value))));
        }
    }
    let typed = hub.typed_value_of(&event).ok().flatten();
    if let Value::Fields(message) = Value::of_message(&Event { reply: b"", ..original_of(event) }, typed) {
        fields.extend(message);
    }
    Value::Fields(fields)
}
