//! Events of other protocols, and the copies that routes make, have topics and histories too.
//!
//! They are recorded before they are routed. A new topic's XPath subscriptions then get its first event as any
//! subscription would: in its publisher's order, and on disk before that publisher is answered.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bellwire_core::subject::Pattern;
use bellwire_core::{Batch, Channel, Event, Hub};

use super::{Engine, Waits};
use crate::key::{SUBJECT_PREFIX, oid_of, subject_of};
use crate::message::{FORMAT, Heading};
use crate::qos::PublishQos;

fn is_topic(subject: &[u8]) -> bool {
    subject.starts_with(SUBJECT_PREFIX.as_bytes())
}

fn may_be_topic(target: &Pattern) -> bool {
    is_topic(target.as_bytes()) || matches!(target.as_bytes(), [b'*' | b'>', ..])
}

/// Every batch of every protocol comes here, and most have nothing to record.
fn record_batch(engine: &Weak<Engine>, hub: &Hub, channel: &Channel, batch: &Batch) {
    let may_be_copied = hub.has_route_to(may_be_topic);
    if !may_be_copied && !batch.stretches().any(|(subject, _)| is_topic(subject)) {
        return;
    }
    let Some(engine) = engine.upgrade() else { return };
    for event in batch.iter() {
        // A session's own message was recorded by the call that published it.
        if event.format != FORMAT {
            engine.record(event);
        }
        if may_be_copied {
            for subject in hub.subjects_of_copies(&event, Some(channel)) {
                engine.record(Event { subject: &subject, ..event });
            }
        }
    }
}

impl Engine {
    pub(super) fn record_foreign_events(self: &Arc<Self>) {
        let engine = Arc::downgrade(self);
        self.runtime.hub().before_routing(move |hub, channel, batch| record_batch(&engine, hub, channel, batch));
    }

    fn record(&self, event: Event<'_>) {
        let Some(oid) = oid_of(event.subject) else { return };
        // Another spelling of an oid, or a wildcard, names no topic.
        let Some(subject) = subject_of(&oid).ok().filter(|subject| subject.as_bytes() == event.subject) else { return };
        let heading = Heading::of(&event);
        let qos = PublishQos {
            life: if heading.is_addressed { Some(Duration::ZERO) } else { heading.life },
            ..PublishQos::default()
        };
        let (key, time) = (|| heading.key(&oid, !event.format.is_plain()), self.next_time());
        if let Err(error) = self.admit(&mut self.state.lock(), &subject, key, &event, &qos, time, &mut Waits::default())
        {
            self.throttled_log.warn(format_args!(
                "xmlBlaster: an event on {oid:?} is in no history, and XPaths may miss it: {}",
                error.message
            ));
        }
    }
}
