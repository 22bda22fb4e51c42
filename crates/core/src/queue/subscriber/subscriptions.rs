//! What a subscriber wants.

use std::sync::atomic::Ordering::Relaxed;

use super::Subscriber;
use crate::subject::Pattern;
use crate::{Action, Channel, OnRevoked, SubscribeError, Subscription};

impl Subscriber {
    /// Adds a subscription. Its events carry `tag`, which the caller chooses.
    pub fn subscribe(&self, tag: u32, subscription: impl Into<Subscription>) -> Result<(), SubscribeError> {
        self.0.hub.router().write().subscribe(self, tag, subscription.into())
    }

    /// Adds one of the many patterns that share `tag`. They should not overlap, and the tag should
    /// not be one given to [`subscribe`](Self::subscribe).
    pub fn subscribe_also(&self, tag: u32, subscription: Subscription) -> Result<(), SubscribeError> {
        self.0.hub.router().write().subscribe_also(self, tag, subscription)
    }

    /// Undoes one [`subscribe_also`](Self::subscribe_also). Returns whether there was such a subscription.
    pub fn unsubscribe_from(&self, tag: u32, pattern: &Pattern) -> bool {
        self.0.hub.router().write().unsubscribe_from(self, tag, pattern)
    }

    /// Whether it has the right to subscribe with `pattern`.
    pub fn may_subscribe(&self, pattern: &Pattern) -> bool {
        self.0.hub.allows(&self.0.options.identity, Action::Subscribe, [pattern.as_bytes()])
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
        router.member(self).iter().flat_map(|member| member.patterns()).take(most).cloned().collect()
    }

    /// The subscriptions that are [suspended](crate::OnRevoked::Suspend), by tag.
    pub fn suspended(&self) -> Vec<(u32, Pattern)> {
        let router = self.0.hub.router().read();
        let mut all: Vec<_> = router.member(self).iter().flat_map(|member| &member.suspended).cloned().collect();
        all.sort_by_key(|&(tag, _)| tag);
        all
    }

    /// If permissions have been [rechecked](crate::Hub::recheck_permissions) since the last call, gives the
    /// subscriptions that lost their right. A recheck wakes the task that waits on the inbox.
    #[inline]
    pub fn take_revoked(&self) -> Option<Vec<(u32, Pattern)>> {
        let was_rechecked = self.0.was_rechecked.load(Relaxed) && self.0.was_rechecked.swap(false, Relaxed);
        was_rechecked.then(|| std::mem::take(&mut self.lock().revoked).into())
    }

    pub(crate) fn note_recheck(&self, revoked: Vec<(u32, Pattern)>) {
        let mut state = self.lock();
        let mut all = std::mem::take(&mut state.revoked).into_vec();
        if self.0.options.on_revoked == OnRevoked::Suspend {
            // Nobody may be attached to take them, so only the latest are kept.
            all.clear();
        }
        all.extend(revoked);
        state.revoked = all.into();
        self.0.was_rechecked.store(true, Relaxed);
        state.wake_all();
    }
}
