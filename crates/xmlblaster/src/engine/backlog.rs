//! The queues of a session's [targets](super::delivery) that have been down.
//!
//! A backlog is a consumer with no subscriptions. It has its session's label, limits and persistence, and that
//! session's name followed by `#` and its target's index.

use std::collections::BTreeMap;
use std::sync::Arc;

use bellwire_core::DropReason;
use bellwire_core::value::Value;
use bellwire_net::consumers::{Consumer, Consumers};
use bellwire_store::{CreateError, Profile};

use super::Login;

#[derive(Default)]
pub(super) struct Backlogs {
    /// The login that the session is being delivered to. It is `None` while that is held back.
    pub(super) login: Option<Arc<Login>>,
    by_target: BTreeMap<usize, Consumer>,
}

/// The name of a backlog's session and the index of its target, if `consumer` is a backlog.
pub(super) fn owner_of(consumer: &Consumer) -> Option<(&str, usize)> {
    let (session, target) = consumer.profile().name.split_once('#')?;
    Some((session, target.parse().ok()?))
}

impl Backlogs {
    pub(super) fn all(&self) -> impl Iterator<Item = (usize, &Consumer)> {
        let all = self.by_target.iter().map(|(&target, backlog)| (target, backlog));
        all.filter(|(_, backlog)| backlog.end_reason().is_none())
    }

    pub(super) fn get(&self, target: usize) -> Option<Consumer> {
        self.by_target.get(&target).filter(|backlog| backlog.end_reason().is_none()).cloned()
    }

    pub(super) fn create(
        &mut self,
        target: usize,
        consumers: &Consumers,
        session: &Consumer,
    ) -> Result<Consumer, CreateError> {
        let profile = Profile {
            name: format!("{}#{target}", session.profile().name),
            limits: session.limits(),
            ..session.profile().clone()
        };
        let backlog = consumers.create(profile, Value::Null)?;
        self.insert(target, backlog.clone());
        Ok(backlog)
    }

    pub(super) fn insert(&mut self, target: usize, backlog: Consumer) {
        self.by_target.insert(target, backlog);
    }

    /// Drops the backlogs of `first` and all later targets.
    pub(super) fn remove_from(&mut self, first: usize, reason: DropReason) {
        for backlog in self.by_target.split_off(&first).values() {
            backlog.remove(reason);
        }
    }

    pub(super) fn queued_events(&self) -> usize {
        self.all().map(|(_, backlog)| backlog.subscriber().queued().events).sum()
    }
}
