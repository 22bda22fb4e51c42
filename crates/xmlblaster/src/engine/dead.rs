//! Dead messages: the core's dead letters from sessions, published again on `__sys__deadMessage`.

use std::future::poll_fn;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bellwire_core::{
    Batch, DEAD_LETTER_PREFIX, DROP_DETAIL_HEADER, DROP_REASON_HEADER, DROPPED_BY_HEADER, DropReason, Event, Identity,
    Inbox, Load, Overflow, QueueLimits, SubscriberOptions,
};

use super::publish::Outgoing;
use super::receivers::Receiver;
use super::{Engine, State, Waits};
use crate::key::{SUBJECT_PREFIX, Subject, oid_of};
use crate::message::{FORMAT, Heading, own_name, time_text, write_headers};
use crate::qos::{Property, PublishQos, WhenLost};

static SUBJECT: LazyLock<Subject> =
    LazyLock::new(|| crate::key::subject_of("__sys__deadMessage").expect("it is short"));
const PARCEL: Load = Load { events: 256, bytes: 1 << 20 };

impl Engine {
    /// Subscribes to dead letters only while a session subscribes to dead messages, since they cost a copy.
    pub(super) fn follow_dead_letters(self: &Arc<Self>, state: &mut State) {
        if !state.topics.has_exact(&SUBJECT) {
            if let Some(subscriber) = state.dead_letter_subscriber.take() {
                subscriber.finish();
            }
            return;
        }
        if state.dead_letter_subscriber.is_none() {
            let queue = QueueLimits { overflow: Overflow::Reject, ..QueueLimits::default() };
            let inbox = self.runtime.hub().subscriber(SubscriberOptions {
                queue,
                ..SubscriberOptions::of(super::login::KIND, "xmlBlaster dead messages")
            });
            let letters = Subject::new(format!("{DEAD_LETTER_PREFIX}{SUBJECT_PREFIX}>")).expect("it is a pattern");
            let _ = inbox.subscriber().subscribe(0, letters);
            state.dead_letter_subscriber = Some(inbox.subscriber().clone());
            let engine = self.clone();
            self.runtime.spawn(move || engine.republish(inbox));
        }
    }

    async fn republish(self: Arc<Self>, mut inbox: Inbox) {
        while poll_fn(|context| inbox.poll_take(context, PARCEL)).await.is_ok() {
            let (mut outgoing, mut waits) = (
                Outgoing { channel: &self.channel, identity: &Identity::default(), batch: Batch::default() },
                Waits::default(),
            );
            for letter in inbox.parcel().iter() {
                let _ = self.add_dead_message(letter.event(), &mut outgoing.batch);
            }
            match outgoing.flush(&mut waits) {
                Ok(()) => inbox.delivered(usize::MAX),
                Err(error) => inbox.dropped(usize::MAX, DropReason::Shutdown, &error.message),
            }
            let _ = waits.finish().await;
            // Its receivers get their turn before their queues are filled.
            tokio::task::yield_now().await;
        }
    }

    fn add_dead_message(&self, letter: Event<'_>, batch: &mut Batch) -> Option<()> {
        let header = |name| letter.header(name).and_then(|value| str::from_utf8(value).ok());
        let reason = header(DROP_REASON_HEADER)?;
        let event = Event { subject: letter.subject.strip_prefix(DEAD_LETTER_PREFIX.as_bytes())?, ..letter };
        let Receiver { name, on_overflow, on_failure } = self.receivers.lock().get(header(DROPPED_BY_HEADER)?)?.clone();
        let choice = if reason == DropReason::QueueFull.as_str() { on_overflow } else { on_failure };
        if choice == WhenLost::Discard || reason == DropReason::Expired.as_str() || event.subject == SUBJECT.as_bytes()
        {
            return None;
        }
        let (node, heading, time) = (&self.options.node_id, Heading::of(&event), self.next_time());
        let json = self.runtime.hub().typed_value_of(&event).ok()?.map(|value| value.to_string().into());
        let unit = heading.unit(&event, json, node, || time, format_args!("")).ok()?;
        let properties = [
            ("__key", &*unit.key),
            ("__qos", &unit.qos),
            ("__oid", &oid_of(event.subject)?),
            ("__receiver", &name.absolute(node)),
            ("__rcvTimestamp", &time_text(heading.time.unwrap_or(time))),
            (
                "__deadMessageReason",
                &[reason].into_iter().chain(header(DROP_DETAIL_HEADER)).collect::<Vec<_>>().join(": "),
            ),
        ];
        let properties = properties.map(|(name, value)| Property::new(name, value.as_bytes())).into();
        let mut headers = String::new();
        write_headers(
            &own_name(node),
            time,
            "/>",
            &PublishQos { life: Some(Duration::ZERO), properties, ..PublishQos::default() },
            &mut headers,
        );
        batch
            .push(Event {
                headers: headers.as_bytes(),
                format: FORMAT,
                ..Event::new(SUBJECT.as_bytes(), &unit.content)
            })
            .ok()
    }
}
