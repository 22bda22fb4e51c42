//! `GET /events/<pattern>`, as server-sent events.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bellwire_core::filter::{Filter, Selector, Undecided};
use bellwire_core::subject::Pattern;
use bellwire_core::value::Value;
use bellwire_core::{
    Action, DropReason, Event, Format, Hub, Inbox, Load, Overflow, QueueLimits, SubscribeError, SubscriberOptions,
    Subscription, Timer,
};
use bellwire_net::http::header::HeaderValue;
use bellwire_net::http::{Body, Request, response};
use bellwire_net::{Alarm, Login, Watch};
use parking_lot::Mutex;

use crate::replay::{self, Replay};
use crate::service::{Outcome, Server, refuse};
use crate::sse::{self, End};

/// A stream is an onlooker, so it holds nobody up.
const QUEUE: QueueLimits = QueueLimits { events: None, bytes: 8 << 20, overflow: Overflow::Reject };
const PARCEL: Load = Load { events: usize::MAX, bytes: 32 << 10 };
/// The key that streams share an event's line under.
const JSON_LINE: Format = Format { codec: 2, variant: 1 };
/// A comment this often keeps proxies from closing a quiet stream, and shows whether its client has gone.
const QUIET_MAX: Duration = Duration::from_secs(15);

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

pub(crate) fn answer(server: &Server, request: &Request, pattern: &[u8], login: Login) -> Outcome {
    let (mut filter, mut per_second, mut start) = (None, None, None);
    for (name, value) in form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()) {
        match &*name {
            "filter" => filter = Some(Filter::new(&value).or_else(|error| refuse(400, error.to_string()))?),
            "sample" => {
                per_second = Some(value.parse().or_else(|_| refuse(400, "sample is a number of events a second"))?)
            }
            "from" => start = Some(replay::start_from(&value)?),
            _ => return refuse(400, "the parameters are filter, sample and from"),
        }
    }
    // A client that reconnects asks for the same URL, so the header outranks `from`.
    if let Some(id) = request.headers().get("last-event-id").filter(|id| !id.is_empty()) {
        start = Some(replay::start_after(id)?);
    }
    let filter: Option<Arc<dyn Selector>> = match per_second {
        Some(per_second) => Some(Arc::new(Sampler { filter, per_second, second: (Instant::now(), 0).into() })),
        None => filter.map(|filter| Arc::new(filter) as _),
    };
    let (hub, pattern) =
        (server.runtime.hub().clone(), Pattern::new(pattern).or_else(|error| refuse(400, error.to_string()))?);
    let options = SubscriberOptions::of("http", format!("HTTP stream to {}", login.location));
    let inbox = hub.subscriber(SubscriberOptions { identity: login.identity(), queue: QUEUE, ..options });
    if hub.check(&login.identity(), Action::Subscribe, pattern.as_bytes()).is_err() {
        return refuse(403, SubscribeError::Denied.to_string());
    }
    let replay = match (replay::covering_stream(&server.store, &pattern), per_second, start) {
        (_, Some(_), Some(_)) => return refuse(400, "a sample is of live events, so it has no start"),
        (Err(cause), None, Some(_)) => return refuse(409, format!("these events cannot be replayed: {cause}")),
        (Ok(stored), None, start) => Some(Replay::start(server, &stored, pattern, filter, start)?),
        (_, _, None) => {
            let subscription = Subscription { filter, ..pattern.into() };
            inbox.subscriber().subscribe(0, subscription).or_else(|error| refuse(403, error.to_string()))?;
            None
        }
    };
    let watch = server.runtime.access().close_when_revoked(login, inbox.subscriber().clone());
    let mut stream = Stream {
        hub,
        inbox,
        replay,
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
    /// With a replay it has no subscription, and only brings news of a reload or a stop.
    inbox: Inbox,
    replay: Option<Replay>,
    _watch: Watch,
    alarm: Alarm,
    speak_by: Instant,
    /// How many drops the client has been told of.
    told: u64,
    has_ended: bool,
}

impl Stream {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Vec<u8>>> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        let mut text = Vec::new();
        let outcome = match (self.inbox.poll_take(context, PARCEL), &mut self.replay) {
            (Poll::Ready(Err(DropReason::Denied)), _) => Err(End::Denied),
            (Poll::Ready(Err(_)), _) => Err(End::Stopping),
            (_, Some(replay)) => replay.write_page(context, self.inbox.subscriber(), &mut text),
            (Poll::Ready(Ok(())), None) => {
                self.write_parcel(&mut text);
                // The queue may have more, so even a parcel that gave no text must not end in a wait.
                self.speak_by = Instant::now();
                Ok(())
            }
            // What was dropped at the end of a burst has no later event to be reported with.
            (Poll::Pending, None) => {
                let missed = self.inbox.subscriber().stats().dropped.total().saturating_sub(self.told);
                self.told += missed;
                sse::write_missed(missed, &mut text);
                Ok(())
            }
        };
        if let Err(end) = outcome {
            self.has_ended = true;
            end.write(&mut text);
        } else if text.is_empty() {
            ready!(self.alarm.poll_until(context, self.speak_by));
        }
        self.speak_by = Instant::now() + QUIET_MAX;
        Poll::Ready(Some(if text.is_empty() { b":\n\n".into() } else { text }))
    }

    fn write_parcel(&mut self, text: &mut Vec<u8>) {
        let (mut count, mut refusal) = (0, None);
        let mut untold = self.inbox.subscriber().stats().dropped.total().saturating_sub(self.told);
        for delivery in self.inbox.parcel().iter() {
            let line = match delivery.encoded(JSON_LINE, || sse::json_line(&self.hub, &delivery.event())) {
                Ok(line) => line,
                Err(error) => {
                    refusal = Some(error);
                    break;
                }
            };
            let missed = untold.min(delivery.missed().into());
            untold -= missed;
            self.told += missed;
            sse::write_missed(missed, text);
            sse::write_data(&line, text);
            count += 1;
        }
        self.inbox.delivered(count);
        if let Some(error) = refusal {
            self.inbox.dropped(1, DropReason::Refused, &error.to_string());
        }
    }
}
