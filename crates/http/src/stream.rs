//! `GET /events/<pattern>`, as server-sent events.

use std::io::Write;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bellwire_core::filter::{Filter, Selector};
use bellwire_core::subject::Pattern;
use bellwire_core::value::{Value, ValueError};
use bellwire_core::{
    DropReason, Event, Format, Hub, Identity, Inbox, Load, Overflow, QueueLimits, SubscriberOptions, Subscription,
    Timer,
};
use bellwire_net::Alarm;
use bellwire_net::http::{Body, response};
use parking_lot::Mutex;

use crate::service::{Outcome, Server, refuse};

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
    fn selects<'v>(&self, event: &Event<'_>, body: &dyn Fn() -> Option<&'v Value>) -> bool {
        let (start, passed) = &mut *self.second.lock();
        if start.elapsed() >= Duration::from_secs(1) {
            (*start, *passed) = (Instant::now(), 0);
        }
        let passes = *passed < self.per_second && self.filter.as_ref().is_none_or(|filter| filter.selects(event, body));
        *passed += u32::from(passes);
        passes
    }
}

pub(crate) fn answer(server: &Server, query: &str, pattern: &[u8], who: Identity) -> Outcome {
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
        (server.shell.hub().clone(), Pattern::new(pattern).or_else(|error| refuse(400, error.to_string()))?);
    let options = SubscriberOptions::of("http", format!("HTTP stream to {}", who.location));
    let inbox = hub.subscriber(SubscriberOptions { identity: who, queue: QUEUE, ..options });
    inbox
        .subscriber()
        .subscribe(0, Subscription { filter, ..pattern.into() })
        .or_else(|error| refuse(403, error.to_string()))?;
    let mut stream = Stream { hub, inbox, alarm: Alarm::default(), speak_by: Instant::now(), told: 0 };
    Ok(response("text/event-stream", Body::Stream(Box::new(move |context| stream.poll_next(context)))))
}

struct Stream {
    hub: Hub,
    inbox: Inbox,
    alarm: Alarm,
    speak_by: Instant,
    /// How many drops the client has been told of.
    told: u64,
}

impl Stream {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Vec<u8>>> {
        let mut text = Vec::new();
        match self.inbox.poll_take(context, PARCEL) {
            Poll::Ready(Ok(())) => self.write_parcel(&mut text),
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
        refusal.into_iter().for_each(|error| self.inbox.dropped(1, DropReason::Refused, &error.to_string()));
    }
}

fn write_missed(count: u64, told: &mut u64, text: &mut Vec<u8>) {
    *told += count;
    let _ = write!(text, "event: missed\ndata: {{\"count\":{count}}}\n\n");
}
