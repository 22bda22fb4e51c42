//! A subscription that reads a stream from some start, and then follows it.

use std::io::Write;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bellwire_core::filter::Selector;
use bellwire_core::subject::Pattern;
use bellwire_core::{Action, Event, Identity, Subscription};
use bellwire_store::{Page, ReadError, StoredEvent, StreamReader};

use super::{NEXT_HEADER, NUMBER_HEADER, REPLAY_PREFIX, STREAM_HEADER, Start, TIME_HEADER, start, unix_milliseconds};
use crate::codec::{Frame, headers};
use crate::durable::error_message;
use crate::form::Former;
use crate::service::Server;
use crate::{errors, filters, reserved};

const DENIED: &str = "permission to subscribe was denied";

pub(crate) struct Replay {
    server: Arc<Server>,
    who: Identity,
    pub(crate) sid: Box<[u8]>,
    /// As the `SUB` had it.
    subject: Box<[u8]>,
    pattern: Pattern,
    filter: Option<Arc<dyn Selector>>,
    stream: String,
    reader: StreamReader,
    /// Once it has caught up, it has had all that is below this number.
    next: u64,
    /// Whether the client is still to be told that number.
    owes_position: bool,
    /// Events that are to be reported with the next message.
    missed: u64,
    /// How many messages it has had, and may have.
    sent: u64,
    pub(crate) messages_max: u64,
    /// Whether the last page reached the end of the stream.
    is_caught_up: bool,
    /// Whether the stream takes no more events on these subjects, so that there is nothing to follow.
    is_retired: bool,
    /// Set by a reload, so that rights are checked though no event comes.
    was_reloaded: bool,
}

/// Why a replay does not start, or ends.
enum Refusal {
    Denied,
    Other(String),
}

impl<T: ToString> From<T> for Refusal {
    fn from(cause: T) -> Self {
        Self::Other(cause.to_string())
    }
}

impl Refusal {
    /// What the client is sent. `was_running` says whether the subscription was in force until now.
    fn lines(self, former: &Former, subject: &[u8], sid: &[u8], was_running: bool) -> Vec<u8> {
        let (mut lines, cause) = match self {
            Self::Denied => {
                (errors::subscription_denied(subject, b"", was_running.then_some(sid)).into(), DENIED.into())
            }
            Self::Other(cause) => (Vec::new(), cause),
        };
        let (header, body) = error_message(&cause);
        write_notice(former, sid, &header, &body, &mut lines);
        lines
    }
}

impl Replay {
    /// Acts on a `SUB` whose subject starts with [`REPLAY_PREFIX`]. The error is what to answer with. `tells_position`
    /// is for Bellwire's own client, since any other would take that notice for an event.
    pub(crate) fn start(
        server: &Arc<Server>,
        who: &Identity,
        [subject, group, sid]: [&[u8]; 3],
        former: &Former,
        tells_position: bool,
    ) -> Result<Self, String> {
        let open = || {
            if !group.is_empty() {
                return Err("a stream cannot be read in a queue group; use a shared durable subscriber".into());
            }
            let mut parts = subject[REPLAY_PREFIX.len()..].splitn(2, |&byte| byte == b'.');
            let (start, wanted_stream) = parts.next().and_then(start::parse).ok_or(start::EXPECTED)?;
            let Subscription { pattern, filter, .. } =
                parts.next().and_then(filters::subscription).ok_or("the pattern or its filter is not valid")?;
            check_rights(server, who, &pattern, filter.is_some())?;
            let stream = server.store.stream_to_read(&pattern)?;
            start::check_name(&stream, wanted_stream)?;
            let last = stream.check_start(start)?;
            let start = if start == Start::New { Start::Number(last + 1) } else { start };
            Ok(Self {
                server: server.clone(),
                who: who.clone(),
                sid: sid.into(),
                subject: subject.into(),
                reader: stream.read(pattern.clone(), start),
                pattern,
                filter,
                stream: stream.name().into(),
                next: last + 1,
                owes_position: tells_position,
                missed: 0,
                sent: 0,
                messages_max: u64::MAX,
                is_caught_up: false,
                is_retired: false,
                was_reloaded: true,
            })
        };
        open().map_err(|refusal: Refusal| String::from_utf8_lossy(&refusal.lines(former, subject, sid, false)).into())
    }

    pub(crate) fn note_reload(&mut self) {
        self.was_reloaded = true;
    }

    /// Appends the messages of one page. It is ready with whether the replay goes on.
    pub(crate) fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        former: &Former,
        buffer: &mut Vec<u8>,
    ) -> Poll<bool> {
        if self.sent >= self.messages_max {
            return Poll::Ready(false);
        }
        match self.poll_allowed_page(context) {
            Poll::Ready(Ok(Some(page))) => {
                self.write_page(&page, former, buffer);
                Poll::Ready(true)
            }
            Poll::Ready(Ok(None)) => Poll::Ready(false),
            Poll::Ready(Err(refusal)) => {
                buffer.extend(refusal.lines(former, &self.subject, &self.sid, true));
                Poll::Ready(false)
            }
            Poll::Pending => Poll::Pending,
        }
    }

    /// It is `None` when the broker stops, which the client learns from the connection's end.
    fn poll_allowed_page(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Page>, Refusal>> {
        if std::mem::take(&mut self.was_reloaded) {
            self.apply_reload()?;
        }
        if self.is_retired && self.is_caught_up {
            return Poll::Ready(Err(format!("the stream {} no longer takes these subjects", self.stream).into()));
        }
        let page = match ready!(self.reader.poll_page(context)) {
            Err(ReadError::Stopping) => return Poll::Ready(Ok(None)),
            page => page?,
        };
        // Checking after the page is read keeps out every event that was published after a reload.
        check_rights(&self.server, &self.who, &self.pattern, self.filter.is_some())?;
        Poll::Ready(Ok(Some(page)))
    }

    fn apply_reload(&mut self) -> Result<(), Refusal> {
        check_rights(&self.server, &self.who, &self.pattern, self.filter.is_some())?;
        // If it has been deleted, the reader says so.
        let Some(stream) = self.server.store.stream(&self.stream) else { return Ok(()) };
        self.is_retired = !stream.options().subjects.iter().any(|own| own.overlaps(&self.pattern));
        if self.is_retired && self.is_caught_up && self.next <= stream.info().last {
            // More has been stored since it caught up. Only a new reader is sure to report the end again.
            self.reader = stream.read(self.pattern.clone(), Start::Number(self.next));
            self.is_caught_up = false;
        }
        Ok(())
    }

    fn write_page(&mut self, page: &Page, former: &Former, buffer: &mut Vec<u8>) {
        self.missed += page.missed;
        self.is_caught_up = page.is_last;
        let (mut own_headers, mut extra, mut block) = (Vec::new(), Vec::new(), Vec::new());
        for StoredEvent { number, time, event } in page.iter() {
            if self.sent >= self.messages_max {
                return;
            }
            self.next = self.next.max(number + 1);
            let converted = match former.hub.selects(self.filter.as_deref(), &event) {
                Ok(false) => continue,
                Ok(true) => former.convert_stored(&event).map_err(|error| error.to_string()),
                Err(undecided) => Err(undecided.to_string()),
            };
            let converted = match converted {
                Ok(converted) => converted,
                Err(cause) => {
                    let (who, stream) = (&self.who, &self.stream);
                    self.server
                        .throttled_log
                        .warn(format_args!("{who} missed {number} of the stream {stream}: {cause}"));
                    self.missed += 1;
                    continue;
                }
            };
            extra.clear();
            let (stream, time) = (&self.stream, unix_milliseconds(time));
            let _ =
                write!(extra, "{STREAM_HEADER}: {stream}\r\n{NUMBER_HEADER}: {number}\r\n{TIME_HEADER}: {time}\r\n");
            reserved::copy_others(&event, reserved::in_stream, &mut own_headers);
            // The reply subject was for the publisher's receipt, and would give away its inbox.
            let event = Event { reply: b"", ..event };
            let missed = std::mem::take(&mut self.missed).try_into().unwrap_or(u32::MAX);
            let frame = former.frame_parts(event, &own_headers, missed, converted.as_ref(), &mut extra, &mut block);
            frame.write_line(Some(&self.sid), buffer);
            frame.write_payload(buffer);
            self.sent += 1;
        }
        // A client that resumed from there would never hear of what it has missed.
        if self.owes_position && page.is_last && self.missed == 0 {
            self.owes_position = false;
            let lines = format!("{STREAM_HEADER}: {}\r\n{NEXT_HEADER}: {}\r\n", self.stream, self.next);
            write_notice(former, &self.sid, &lines, "", buffer);
        }
    }
}

fn check_rights(server: &Server, who: &Identity, pattern: &Pattern, has_filter: bool) -> Result<(), Refusal> {
    let hub = server.runtime.hub();
    let is_allowed = hub.check(who, Action::Subscribe, pattern.as_bytes()).is_ok()
        && (!has_filter || hub.check(who, Action::Publish, filters::REQUEST_SUBJECT.as_bytes()).is_ok());
    if is_allowed { Ok(()) } else { Err(Refusal::Denied) }
}

/// Writes a message that is no event.
fn write_notice(former: &Former, sid: &[u8], header_lines: &str, body: &str, buffer: &mut Vec<u8>) {
    let mut block = Vec::new();
    if former.takes_headers {
        headers::write_block(header_lines.as_bytes(), [b""; 2], &mut block);
    }
    let subject = REPLAY_PREFIX.trim_end_matches('.').as_bytes();
    let frame = Frame { subject, reply: b"", headers: &block, body: body.as_bytes() };
    frame.write_line(Some(sid), buffer);
    frame.write_payload(buffer);
}
