//! Server-sent events that are read from a stream. Their numbers are their ids, so a client can resume.

use std::io::Write;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bellwire_core::filter::Selector;
use bellwire_core::subject::Pattern;
use bellwire_core::{Event, Subscriber};
use bellwire_net::Runtime;
use bellwire_net::http::header::HeaderValue;
use bellwire_store::{Page, ReadError, Start, Store, StoredEvent, Stream, StreamReader};

use crate::service::{Outcome, Server, refuse};
use crate::sse::{self, End};

pub(crate) struct Replay {
    runtime: Runtime,
    store: Store,
    pattern: Pattern,
    filter: Option<Arc<dyn Selector>>,
    stream: String,
    reader: StreamReader,
    /// For a client that gave no start, the id to resume from if the connection breaks before its first event.
    first_id: Option<u64>,
}

/// The start that `?from=` asks for.
pub(crate) fn start_from(value: &str) -> Outcome<Start> {
    match value.parse::<u64>() {
        Ok(number) => Ok(Start::Number(number)),
        Err(_) if value == "last" => Ok(Start::LastPerSubject),
        Err(_) => refuse(400, "from is an event's number, or last"),
    }
}

/// The start that `Last-Event-ID` asks for.
pub(crate) fn start_after(id: &HeaderValue) -> Outcome<Start> {
    match id.to_str().ok().and_then(|id| id.parse::<u64>().ok()) {
        Some(number) => Ok(Start::Number(number.saturating_add(1))),
        None => refuse(400, "Last-Event-ID is an event's number"),
    }
}

/// The stream that stores all that `pattern` matches, or why there is none.
pub(crate) fn covering_stream(store: &Store, pattern: &Pattern) -> Result<Stream, String> {
    let stream = store.stream_to_read(pattern).map_err(|error| error.to_string())?;
    if !stream.options().subjects.iter().any(|own| own.covers(pattern.as_bytes())) {
        return Err(format!("the stream {} does not take all of these subjects", stream.name()));
    }
    Ok(stream)
}

impl Replay {
    /// With no `start` it has only new events.
    pub(crate) fn start(
        server: &Server,
        stream: &Stream,
        pattern: Pattern,
        filter: Option<Arc<dyn Selector>>,
        start: Option<Start>,
    ) -> Outcome<Self> {
        let last = stream.check_start(start.unwrap_or(Start::New)).or_else(|error| refuse(409, error.to_string()))?;
        Ok(Self {
            runtime: server.runtime.clone(),
            store: server.store.clone(),
            first_id: start.is_none().then_some(last),
            reader: stream.read(pattern.clone(), start.unwrap_or(Start::Number(last + 1))),
            pattern,
            filter,
            stream: stream.name().into(),
        })
    }

    /// Appends the next page's events, if there is one. If it appends nothing, the task is woken when there may be more.
    pub(crate) fn write_page(
        &mut self,
        context: &mut Context<'_>,
        client: &Subscriber,
        text: &mut Vec<u8>,
    ) -> Result<(), End> {
        let page = self.reader.poll_page(context).map_err(|error| match error {
            ReadError::Stopping => End::Stopping,
            error => End::NotStored(error.to_string()),
        })?;
        // Checking after the page is read keeps out every event that was published after a reload.
        if !client.may_subscribe(&self.pattern) {
            return Err(End::Denied);
        }
        if client.take_revoked().is_some()
            && !covering_stream(&self.store, &self.pattern).is_ok_and(|stream| stream.name() == self.stream)
        {
            return Err(End::NotStored(format!("the stream {} no longer takes all these subjects", self.stream)));
        }
        if let Some(id) = self.first_id.take() {
            let _ = write!(text, "id: {id}\n\n");
        }
        if let Poll::Ready(page) = page {
            self.write_events(&page, client, text);
            // A filter may pass nothing for many pages, and the worker has other connections to serve.
            let _ = pin!(tokio::task::yield_now()).poll(context);
        }
        Ok(())
    }

    fn write_events(&self, page: &Page, client: &Subscriber, text: &mut Vec<u8>) {
        let hub = self.runtime.hub();
        sse::write_missed(page.missed, text);
        for StoredEvent { number, event, .. } in page.iter() {
            let line = match hub.selects(self.filter.as_deref(), &event) {
                Ok(false) => continue,
                // The reply subject was for the publisher's receipt, and would give away its inbox.
                Ok(true) => sse::json_line(hub, &Event { reply: b"", ..event }).map_err(|error| error.to_string()),
                Err(undecided) => Err(undecided.to_string()),
            };
            match line {
                Ok(line) => {
                    let _ = writeln!(text, "id: {number}");
                    sse::write_data(&line, text);
                }
                Err(cause) => {
                    let (client, stream, log) =
                        (&client.options().name, &self.stream, &self.runtime.access().throttled_log);
                    log.warn(format_args!("{client} missed {number} of the stream {stream}: {cause}"));
                    sse::write_missed(1, text);
                }
            }
        }
    }
}
