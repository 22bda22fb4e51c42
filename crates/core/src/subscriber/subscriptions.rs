//! What a subscriber wants.

use super::Subscriber;
use crate::subject::Pattern;
use crate::{Action, Channel, SubscribeError, Subscription};

impl Subscriber {
    /// Adds a subscription. Its events carry `tag`, which the caller chooses.
    pub fn subscribe(&self, tag: u32, subscription: impl Into<Subscription>) -> Result<(), SubscribeError> {
        let subscription = self.permitted(subscription.into())?;
        self.0.hub.router().write().subscribe(self, tag, subscription)
    }

    /// Adds one of the many patterns that share `tag`. They should not overlap, and the tag should
    /// not be one given to [`subscribe`](Self::subscribe).
    pub fn subscribe_also(&self, tag: u32, subscription: Subscription) -> Result<(), SubscribeError> {
        let subscription = self.permitted(subscription)?;
        self.0.hub.router().write().subscribe_also(self, tag, subscription)
    }

    /// Undoes one [`subscribe_also`](Self::subscribe_also).
    pub fn unsubscribe_from(&self, tag: u32, pattern: &Pattern) {
        self.0.hub.router().write().unsubscribe_from(self, tag, pattern);
    }

    fn permitted(&self, subscription: Subscription) -> Result<Subscription, SubscribeError> {
        let allowed = self.0.hub.allows(&self.0.options.identity, Action::Subscribe, [subscription.pattern.as_bytes()]);
        allowed.then_some(subscription).ok_or(SubscribeError::Denied)
    }

    /// Ends the subscription with `tag`, if there is one. Its queued events stay queued.
    pub fn unsubscribe(&self, tag: u32) {
        self.unsubscribe_after(tag, 0);
    }

    /// Ends the subscription with `tag` once it has matched `count` events since it began.
    /// Returns whether it lives on for now.
    pub fn unsubscribe_after(&self, tag: u32, count: u64) -> bool {
        self.0.hub.router().write().unsubscribe_after(self, tag, count)
    }

    /// Whether it has a subscription with `tag`.
    pub fn is_subscribed(&self, tag: u32) -> bool {
        self.0.hub.router().read().is_subscribed(self, tag)
    }

    /// Keeps what is published through `channel` from it, or with `None` stops doing so.
    pub fn set_deaf_to(&self, channel: Option<&Channel>) {
        self.0.hub.router().write().set_deaf_to(self, channel.map(Channel::id));
    }

    /// Up to `most` of the patterns that it subscribes to.
    pub fn patterns(&self, most: usize) -> Vec<Pattern> {
        let router = self.0.hub.router().read();
        let member = router.members.get(self.slot()).filter(|member| member.subscriber == *self);
        member.iter().flat_map(|member| member.patterns()).take(most).cloned().collect()
    }
}
