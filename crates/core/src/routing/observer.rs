//! For a protocol that must know of an event before its subscribers are found.

use std::sync::Weak;

use crate::routing::republish::{Routes, Routing};
use crate::{Batch, Event};

/// Sees events as they are published. It runs on the publisher's thread with none of the core's
/// locks held, so it may subscribe, and that subscription gets the event.
pub trait Observer: Send + Sync {
    /// `is_copy` says that a route made the event.
    fn observe(&self, event: Event<'_>, is_copy: bool);
}

pub(crate) struct Observation {
    pub(crate) prefix: &'static [u8],
    pub(crate) observer: Weak<dyn Observer>,
}

impl Observation {
    pub(crate) fn show(&self, batch: &Batch, routes: Option<&Routes>, how: Routing<'_>) {
        let routes = routes.filter(|routes| routes.may_lead_to(self.prefix));
        let is_wanted = routes.is_some() || batch.stretches().any(|(subject, _)| subject.starts_with(self.prefix));
        let Some(observer) = is_wanted.then(|| self.observer.upgrade()).flatten() else { return };
        let show = |event: Event<'_>, is_copy| {
            if event.subject.starts_with(self.prefix) {
                observer.observe(event, is_copy);
            }
        };
        for event in batch.iter() {
            show(event, false);
            if let Some(routes) = routes {
                for subject in routes.subjects_of_copies(&event, how) {
                    show(Event { subject: &subject, ..event }, true);
                }
            }
        }
    }
}
