//! Making and ending subscriptions.

use std::sync::atomic::Ordering::Relaxed;

use bellwire_core::filter::Filter;
use bellwire_core::subject::{self, Pattern};
use bellwire_nats::codec::ClientOp;
use bellwire_nats::filters;
use serde::Serialize;

use super::{CONFIRM_TIMEOUT, Client, check_line};
use crate::Error;

/// What to subscribe to. A pattern converts to one.
#[derive(Clone, Copy, Debug)]
pub struct Subscription<'a> {
    pattern: &'a str,
    pub(crate) id: u32,
    filter: Option<&'a str>,
    pub(crate) group: Option<&'a str>,
}

impl<'a> Subscription<'a> {
    /// Every message whose subject matches `pattern`, with the id 0.
    pub fn new(pattern: &'a str) -> Self {
        Self { pattern, id: 0, filter: None, group: None }
    }

    /// Gives it an id, which chooses its callback. Several may share one.
    pub fn id(self, id: u32) -> Self {
        Self { id, ..self }
    }

    /// Has the broker send only what passes `filter`, such as `qty > 10 and region = "EU"`.
    pub fn filter(self, filter: &'a str) -> Self {
        Self { filter: Some(filter), ..self }
    }

    /// Joins a queue group, of which one member gets each message.
    pub fn group(self, group: &'a str) -> Self {
        Self { group: Some(group), ..self }
    }

    /// As a durable subscriber's requests have it. The broker refuses a group there.
    pub(crate) fn describe(self) -> StoredSubscription {
        let Self { pattern, id, filter, group } = self;
        StoredSubscription {
            pattern: pattern.into(),
            id,
            filter: filter.map(String::from),
            group: group.map(String::from),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct StoredSubscription {
    pattern: String,
    id: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    filter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<String>,
}

impl<'a> From<&'a str> for Subscription<'a> {
    fn from(pattern: &'a str) -> Self {
        Self::new(pattern)
    }
}

/// Names a subscription in order to end it. Dropping this does not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubscriptionHandle {
    pub(crate) serial: u64,
    pub(crate) sid: String,
}

impl Client {
    /// Subscribes. If the client is connected, the subscription is in force when this returns.
    pub fn subscribe<'a>(&self, subscription: impl Into<Subscription<'a>>) -> Result<SubscriptionHandle, Error> {
        let subscription @ Subscription { id, group, .. } = subscription.into();
        self.start_subscription(&self.subject_of(&subscription)?, group.unwrap_or_default(), &id.to_string())
    }

    /// Checks a subscription, and gives its pattern with its filter's prefix.
    pub(crate) fn subject_of(
        &self,
        &Subscription { pattern, filter, group, .. }: &Subscription<'_>,
    ) -> Result<String, Error> {
        Pattern::new(pattern)?;
        group.map(|group| subject::check(group.as_bytes())).transpose()?;
        if filter.map(Filter::new).transpose()?.is_some() && !self.0.shared.wire.server().is_bellwire {
            return Err(Error::NoFilters);
        }
        Ok(filter.map(filters::prefix).unwrap_or_default() + pattern)
    }

    pub(crate) fn start_subscription(
        &self,
        pattern: &str,
        group: &str,
        mark: &str,
    ) -> Result<SubscriptionHandle, Error> {
        subject::check(pattern.as_bytes())?;
        check_line(&[pattern, group])?;
        self.send_subscription(self.make_handle(mark), pattern, group)
    }

    /// `mark` ends the sid, and so comes back with each message.
    pub(crate) fn make_handle(&self, mark: &str) -> SubscriptionHandle {
        let serial = self.0.subscriptions_made.fetch_add(1, Relaxed) + 1;
        SubscriptionHandle { serial, sid: format!("{serial}.{mark}") }
    }

    pub(crate) fn send_subscription(
        &self,
        handle: SubscriptionHandle,
        pattern: &str,
        group: &str,
    ) -> Result<SubscriptionHandle, Error> {
        let (wire, serial) = (&self.0.shared.wire, handle.serial);
        let subscribe =
            ClientOp::Subscribe { pattern: pattern.as_bytes(), group: group.as_bytes(), sid: handle.sid.as_bytes() };
        match self
            .0
            .shared
            .mailbox
            .urgently(|| wire.confirm(CONFIRM_TIMEOUT, || wire.change_subscription(serial, subscribe)))
        {
            Ok(()) => Ok(handle),
            Err(error) => {
                self.unsubscribe(handle);
                Err(error)
            }
        }
    }

    /// Ends a subscription. Messages already on their way still arrive.
    pub fn unsubscribe(&self, SubscriptionHandle { serial, sid }: SubscriptionHandle) {
        self.0.shared.replays.remove(serial);
        self.0.shared.wire.change_subscription(serial, ClientOp::Unsubscribe { sid: sid.as_bytes(), after: 0 });
    }
}
