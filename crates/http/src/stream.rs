//! `GET /events/<pattern>`, as server-sent events.

use std::io::Write;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bellwire_core::filter::{Filter, Selector, Undecided};
use bellwire_core::subject::Pattern;
use bellwire_core::value::{Value, ValueError};
use bellwire_core::{
    DropReason, Event, Format, Hub, Inbox, Load, Overflow, QueueLimits, SubscriberOptions, Subscription, Timer,
};
use bellwire_net::http::header::HeaderValue;
use bellwire_net::http::{Body, response};
use bellwire_net::{Alarm, Login, Watch};
use parking_lot::Mutex;

use crate::service::{Outcome, Server, refuse};

/// A stream is an onlooker, so it holds nobody up.
const QUEUE: QueueLimits = QueueLimits { events: None, bytes: 8 << 20, overflow: Overflow::Reject };
const PARCEL: Load = Load { events: usize::MAX, bytes: 32 << 10 };
/// The key that streams share an event's line under.
const JSON_LINE: Format = Format { codec: 2, variant: 1 };
/// A comment this often keeps proxies from closing a quiet stream, and shows whether its client has gone.
const QUIET_MAX: Duration = Duration::from_secs(15);

/// The last event of a stream whose client has lost its login or its right.
const DENIED: &str = "event: denied\ndata: {\"error\":\"permission to subscribe was withdrawn\"}\n\n";

/// Passes so many events in each second, of those that pass its filter.
struct Sampler {
    filter: Option<Filter>,
    per_second: u32,
    second: Mutex<(Instant, u32)>,
}

impl Selector for Sampler {
    fn selects<'v>(&self, event: &Event<'_>, body: &dyn Fn() -> Option<&'v Value>) -> Result<bool, Undecided> {
        let (start, passed) = &mut *self.second.lock();
        if start.elapsed() >= Duration::from_secs(1) {
            (*start, *passed) = (Instant::now(), 0);
        }
        let passes =
            *passed < self.per_second && self.filter.as_ref().map_or(Ok(true), |filter| filter.selects(event, body))?;
        *passed += u32::from(passes);
        Ok(passes)
    }
}

pub(crate) fn answer(server: &Server, query: &str, pattern: &[u8], login: Login) -> Outcome {
    let (mut filter, mut per_second) = (None, None);
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        match &*name {
            "filter" => filter = Some(Filter::new(&value).or_else(|error| refuse(400, error.to_string()))?),
            "sample" => {
                per_second = Some(value.parse().or_else(|_| refuse(400, "sample is a number of events a second"))?)
            }
            _ => return refuse(400, "the parameters are filter and sample"),
        }
    }
    let filter: Option<Arc<dyn Selector>> = match per_second {
        Some(per_second) => Some(Arc::new(Sampler { filter, per_second, second: (Instant::now(), 0).into() })),
        None => filter.map(|filter| Arc::new(filter) as _),
    };
    let (hub, pattern) =
        (server.runtime.hub().clone(), Pattern::new(pattern).or_else(|error| refuse(400, error.to_string()))?);
    let options = SubscriberOptions::of("http", format!("HTTP stream to {}", login.location));
    let inbox = hub.subscriber(SubscriberOptions { identity: login.identity(), queue: QUEUE, ..options });
    inbox
        .subscriber()
        .subscribe(0, Subscription { filter, ..pattern.into() })
        .or_else(|error| refuse(403, error.to_string()))?;
    let watch = server.runtime.access().close_when_revoked(login, inbox.subscriber().clone());
    let mut stream = Stream {
        hub,
        inbox,
        _watch: watch,
        alarm: Alarm::default(),
        speak_by: Instant::now(),
        told: 0,
        has_ended: false,
    };
    let mut answer = response("text/event-stream", Body::Stream(Box::new(move |context| stream.poll_next(context))));
    // Without this, nginx holds events back until its buffer is full.
    answer.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    Ok(answer)
}

struct Stream {
    hub: Hub,
    inbox: Inbox,
    _watch: Watch,
    alarm: Alarm,
    speak_by: Instant,
    /// How many drops the client has been told of.
    told: u64,
    has_ended: bool,
}

impl Stream {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Vec<u8>>> {
        let mut text = Vec::new();
        match self.inbox.poll_take(context, PARCEL) {
            Poll::Ready(Ok(())) => self.write_parcel(&mut text),
            Poll::Ready(Err(DropReason::Denied)) if !self.has_ended => {
                self.has_ended = true;
                text.extend_from_slice(DENIED.as_bytes());
            }
            Poll::Ready(Err(_)) => return Poll::Ready(None),
            // What was dropped at the end of a burst has no later event to be reported with.
            Poll::Pending => match self.inbox.subscriber().stats().dropped.total().saturating_sub(self.told) {
                0 => ready!(self.alarm.poll_until(context, self.speak_by)),
                missed => write_missed(missed, &mut self.told, &mut text),
            },
        }
        self.speak_by = Instant::now() + QUIET_MAX;
        Poll::Ready(Some(if text.is_empty() { b":\n\n".into() } else { text }))
    }

    fn write_parcel(&mut self, text: &mut Vec<u8>) {
        let (mut count, mut refusal) = (0, None);
        let mut untold = self.inbox.subscriber().stats().dropped.total().saturating_sub(self.told);
        for delivery in self.inbox.parcel().iter() {
            let event = delivery.event();
            let encode = || {
                let mut line = Vec::with_capacity(event.body.len() + 128);
                Value::of_message(&event, self.hub.typed_value_of(&event)?).write_json(&mut line);
                Ok::<_, ValueError>(line)
            };
            let line = match delivery.encoded(JSON_LINE, encode) {
                Ok(line) => line,
                Err(error) => {
                    refusal = Some(error);
                    break;
                }
            };
            if let missed @ 1.. = untold.min(delivery.missed().into()) {
                untold -= missed;
                write_missed(missed, &mut self.told, text);
            }
            text.extend_from_slice(b"data: ");
            text.extend_from_slice(&line);
            text.extend_from_slice(b"\n\n");
            count += 1;
        }
        self.inbox.delivered(count);
        if let Some(error) = refusal {
            self.inbox.dropped(1, DropReason::Refused, &error.to_string());
        }
    }
}

fn write_missed(count: u64, told: &mut u64, text: &mut Vec<u8>) {
    *told += count;
    let _ = write!(text, "event: missed\ndata: {{\"count\":{count}}}\n\n");
}
