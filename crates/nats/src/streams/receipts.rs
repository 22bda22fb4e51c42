//! What a publisher is told of the events that streams wanted.

use bellwire_core::subject::{self, Pattern};
use bellwire_core::{Append, Batch, Channel, Conflict, Event, Receipt, Subscriber};
use bellwire_net::ThrottledLog;
use bellwire_store::Store;
use serde::Serialize;

use crate::durable::error_message;
use crate::to_json;

#[derive(Serialize)]
struct Stored<'a> {
    stream: &'a str,
    seq: u64,
}

#[derive(Serialize)]
struct Duplicate<'a> {
    stream: &'a str,
    duplicate: bool,
}

#[derive(Serialize)]
struct Conflicted<'a> {
    error: &'a str,
    stream: &'a str,
    last: u64,
}

/// Answers at the events' reply subjects, once `append` is on disk. A conflict that cannot be told is logged.
pub(crate) fn tell(append: &Append, channel: &Channel, publisher: &Subscriber, log: &ThrottledLog) {
    let mut answers = Batch::default();
    for Receipt { event, stream, number } in append.receipts() {
        match number {
            Ok(_) if event.reply.is_empty() => {}
            // The reply subject has been in a batch before, so this one takes it too.
            Ok(seq) => _ = answers.push(Event::new(event.reply, &to_json(&Stored { stream, seq }))),
            Err(conflict) => {
                // It goes alone, to show whether it reached the client, and after the answers before it.
                send(std::mem::take(&mut answers), channel, publisher);
                let error = describe(stream, conflict);
                let body = to_json(&Conflicted { error: &error, stream, last: conflict.last });
                let (header, _) = error_message(&error);
                let answer = Batch::of(Event { headers: header.as_bytes(), ..Event::new(event.reply, &body) });
                if !answer.is_ok_and(|answer| channel.notify(publisher, answer)) {
                    log_conflict(&event, &error, channel, log);
                }
            }
        }
    }
    send(answers, channel, publisher);
}

/// The answer to an event that was sent before, if its subject is a stream's. Its number there is not known.
pub(crate) fn of_duplicate(store: &Store, event: &Event<'_>) -> Option<String> {
    let stream = store.stream_for(&Pattern::new(event.subject).ok()?).ok()?;
    let is_taken =
        !subject::is_private(event.subject) && stream.options().subjects.iter().any(|own| own.matches(event.subject));
    is_taken.then(|| to_json(&Duplicate { stream: stream.name(), duplicate: true }))
}

/// For a publisher that cannot be told anything.
pub(crate) fn log_conflicts(append: &Append, channel: &Channel, log: &ThrottledLog) {
    for Receipt { event, stream, number } in append.receipts() {
        if let Err(conflict) = number {
            log_conflict(&event, &describe(stream, conflict), channel, log);
        }
    }
}

fn describe(stream: &str, conflict: Conflict) -> String {
    format!("not stored in the stream {stream}: {conflict}")
}

fn log_conflict(event: &Event<'_>, error: &str, channel: &Channel, log: &ThrottledLog) {
    log.warn(format_args!("{}: an event on {} was {error}", channel.name(), subject::redact(event.subject)));
}

fn send(answers: Batch, channel: &Channel, publisher: &Subscriber) {
    if !answers.is_empty() {
        channel.notify(publisher, answers);
    }
}
