//! The questions that every protocol asks about rights, and what a change of rights does to subscriptions.

use super::Hub;
use crate::subject::is_brokers_own;
use crate::{ADMIN_SUBJECT, Action, Batch, DropReason, Identity, OnRevoked, Refusal};

impl Hub {
    /// Whether `who` may perform `action` on `subject`. Use it to narrow a list, and [`check`](Self::check) to refuse.
    #[inline]
    pub fn allows<'a>(&self, who: &Identity, action: Action, subjects: impl IntoIterator<Item = &'a [u8]>) -> bool {
        let permissions = self.0.permissions.as_ref();
        permissions.is_none_or(|rules| subjects.into_iter().all(|subject| rules.allows(who, action, subject)))
    }

    /// As [`allows`](Self::allows), and a refusal is logged. Publishing and subscribing call this themselves.
    #[inline]
    pub fn check(&self, who: &Identity, action: Action, subject: &[u8]) -> Result<(), Refusal> {
        match &self.0.permissions {
            Some(rules) if !rules.allows(who, action, subject) => {
                rules.on_refusal(who, action, subject);
                Err(Refusal::Denied)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn check_batch(&self, who: &Identity, batch: &Batch) -> Result<(), Refusal> {
        if self.0.permissions.as_ref().is_some_and(|rules| !rules.allows_all_publishing(who)) {
            for (subject, _) in batch.stretches() {
                self.check(who, Action::Publish, subject)?;
            }
        }
        Ok(())
    }

    /// Checks that `who` may ask for answers on `reply`.
    ///
    /// Whoever answers publishes there with its own rights, so `who` must be able to do the same. On one of
    /// the broker's own subjects the answer would be a command in the answerer's name.
    #[inline]
    pub fn check_reply(&self, who: &Identity, reply: &[u8]) -> Result<(), Refusal> {
        self.check(who, Action::Publish, reply)?;
        if is_brokers_own(reply) { self.check(who, Action::Publish, ADMIN_SUBJECT.as_bytes()) } else { Ok(()) }
    }

    /// Whether `who` may use or change something that `owner` made, such as a durable subscriber or a session.
    pub fn may_act_for(&self, who: &Identity, owner: &Identity) -> bool {
        let is_owner = who.user == owner.user && who.is_broker() == owner.is_broker();
        is_owner || self.allows(who, Action::Publish, [ADMIN_SUBJECT.as_bytes()])
    }

    /// Applies changed permissions to every subscription, as its subscriber's [`OnRevoked`] says, and logs each change.
    pub fn recheck_permissions(&self) {
        let rechecked = self.0.router.write().recheck();
        for (subscriber, changes) in rechecked {
            let (name, on_revoked) = (&subscriber.options().name, subscriber.options().on_revoked);
            if let Some((_, pattern)) = changes.revoked.first() {
                let effect = if on_revoked == OnRevoked::Suspend { "suspended" } else { "ended" };
                let (pattern, count) = (pattern.redacted(), changes.revoked.len());
                log::warn!("{name}: may no longer subscribe to {pattern}; {count} subscription(s) {effect}");
            }
            if let Some(pattern) = changes.resumed.first() {
                let (pattern, count) = (pattern.redacted(), changes.resumed.len());
                log::info!("{name}: may subscribe to {pattern} again; {count} subscription(s) resumed");
            }
            if on_revoked == OnRevoked::Close && !changes.revoked.is_empty() {
                subscriber.close(DropReason::Denied);
            } else {
                subscriber.note_recheck(changes.revoked);
            }
        }
    }
}
