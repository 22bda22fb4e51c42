//! The rights that a connection needs beyond those that the core checks, and what it is told when it loses one.

use bellwire_core::{ADMIN_SUBJECT, Action};

use super::Inbound;
use crate::codec::Frame;
use crate::durable::{self, QUEUE_PREFIX};
use crate::outbound::Outbound;
use crate::streams::backup::BackupSession;
use crate::{errors, filters};

impl Inbound {
    /// The core would refuse a whole batch for one message, so each is checked here first. The error is the line to send.
    #[inline]
    pub(super) fn check_publish(&self, frame: &Frame<'_>) -> Result<(), String> {
        let hub = self.server.runtime.hub();
        if self.batch.last_subject() != Some(frame.subject)
            && hub.check(&self.identity, Action::Publish, frame.subject).is_err()
        {
            return Err(errors::publish_denied(frame.subject));
        }
        if !frame.reply.is_empty() && hub.check_reply(&self.identity, frame.reply).is_err() {
            return Err(errors::reply_denied(frame.reply));
        }
        Ok(())
    }

    pub(super) fn may_filter(&self) -> bool {
        self.server.runtime.hub().check(&self.identity, Action::Publish, filters::REQUEST_SUBJECT.as_bytes()).is_ok()
    }

    /// Dead letters and backups hold anybody's events.
    pub(super) fn check_admin(&self) -> Result<(), String> {
        let checked = self.server.runtime.hub().check(&self.identity, Action::Publish, ADMIN_SUBJECT.as_bytes());
        checked.map_err(|_| format!("this needs permission to publish on {ADMIN_SUBJECT}"))
    }

    /// Whether it may receive from the durable subscriber `name`.
    pub(super) fn may_attach(&self, name: &[u8]) -> bool {
        let subject = [QUEUE_PREFIX.as_bytes(), name].concat();
        self.server.runtime.hub().check(&self.identity, Action::Subscribe, &subject).is_ok()
            && !durable::is_anothers(&self.server, &self.identity, name)
    }

    /// After a change of permissions, ends what the connection may no longer have, and tells the client.
    #[inline]
    pub(crate) fn recheck_permissions(&mut self, outbound: &mut Outbound) {
        if let Some(revoked) = self.subscriber.take_revoked() {
            self.acknowledged = None;
            let mut lines = outbound.subscriptions.revoke(&self.subscriber, revoked, || self.may_filter());
            outbound.feeds.retain_mut(|feed| {
                let may_stay = self.may_attach(feed.name.as_bytes());
                if !may_stay {
                    let subject = format!("{QUEUE_PREFIX}{}", feed.name);
                    lines += &errors::subscription_denied(subject.as_bytes(), b"", Some(&feed.sid));
                }
                may_stay
            });
            for replay in &mut outbound.replays {
                replay.note_reload();
            }
            if !self.server.runtime.hub().allows(&self.identity, Action::Publish, [ADMIN_SUBJECT.as_bytes()]) {
                self.backup = BackupSession::default();
            }
            if !lines.is_empty() {
                outbound.say(lines);
            }
        }
    }
}
