//! The core through its public API, with made-up time and no executor.

mod delivery;
mod model;
mod queue_settings;
mod queues;
mod routing;
mod seeds;
mod simulation;

use std::task::{Context, Poll, Waker};

use bellwire_core::subject::Pattern;
use bellwire_core::{
    Admission, Batch, Channel, Event, Hub, Identity, Inbox, Load, Overflow, QueueLimits, Refusal, SubscriberOptions,
};
use seeds::{for_each_seed, is_replay};

const EVERYTHING: Load = Load { events: usize::MAX, bytes: usize::MAX };

fn context() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

fn limits(events: usize, overflow: Overflow) -> QueueLimits {
    QueueLimits { events: Some(events), overflow, ..QueueLimits::default() }
}

fn subscribe(hub: &Hub, pattern: &str, queue: QueueLimits) -> Inbox {
    let inbox = hub.subscriber(SubscriberOptions { queue, ..SubscriberOptions::new(pattern) });
    inbox.subscriber().subscribe(0, Pattern::new(pattern).unwrap()).unwrap();
    inbox
}

fn publish(channel: &Channel, subject: &str, body: &str) -> Result<Admission, Refusal> {
    channel.publish(&Identity::default(), Batch::of(Event::new(subject, body)).unwrap())
}

fn accepted(channel: &Channel, subject: &str, body: &str) -> bool {
    matches!(publish(channel, subject, body), Ok(Admission::Accepted))
}

/// Takes and confirms events until there are none, and returns what `view` makes of each.
fn drain<T>(inbox: &mut Inbox, view: impl Fn(Event<'_>) -> T) -> Vec<T> {
    let mut seen = Vec::new();
    while inbox.poll_take(&mut context(), EVERYTHING) == Poll::Ready(Ok(())) {
        seen.extend(inbox.parcel().iter().map(|delivery| view(delivery.event())));
        inbox.delivered(usize::MAX);
    }
    seen
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

fn bodies(inbox: &mut Inbox) -> Vec<String> {
    drain(inbox, |event| text(event.body))
}
