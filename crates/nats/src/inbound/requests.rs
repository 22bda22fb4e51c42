//! The `$BW.` subjects that the broker answers itself.

use bellwire_net::STATUS_SUBJECT;
use serde_json::json;

use super::Inbound;
use crate::claims::CLAIM_SUBJECT;
use crate::codec::Frame;
use crate::confirmations::{Pending, Task};
use crate::durable::{self, Answer};
use crate::filters;
use crate::outbound::Outbound;
use crate::service::DEFINITIONS_SUBJECT;
use crate::streams::{self, dead_letters};

/// Answers can be far larger than their requests, so past this the rest of one read is refused.
const UNCONFIRMED_BYTES_MAX: usize = 32 << 20;

impl Inbound {
    /// Acts on a message if it is for the broker itself, and returns whether it was.
    pub(super) fn serve(&mut self, frame: &Frame<'_>, outbound: &mut Outbound) -> bool {
        let &Frame { subject, reply, body, .. } = frame;
        let answer = if let Some(rest) = subject.strip_prefix(durable::ACK_PREFIX.as_bytes()) {
            // What the client published before it acknowledged then reaches the disk no later.
            self.publish_batch(outbound);
            let awaited =
                durable::acknowledge(&self.server, &self.identity, rest, body, &outbound.feeds, &mut self.acknowledged);
            self.has_acknowledged |= awaited;
            let Some(named) = self.acknowledged.as_ref().filter(|_| awaited) else {
                return reply.is_empty()
                    || self.answer(reply, Err("that message is not awaiting an acknowledgement".into()));
            };
            if reply.is_empty() {
                return true;
            }
            Ok(Answer { commit: self.server.store.sync(named), ..Answer::new(json!({})) })
        } else if let Some(rest) = subject.strip_prefix(durable::REQUEST_PREFIX.as_bytes()) {
            self.publish_batch(outbound);
            self.unless_congested(|| {
                durable::answer(&self.server, &self.identity, rest, body).map_err(|error| error.to_string())
            })
        } else if let Some(rest) = subject.strip_prefix(streams::REQUEST_PREFIX.as_bytes()) {
            self.publish_batch(outbound);
            self.unless_congested(|| streams::requests::answer(&self.server.store, &self.identity, rest, body))
        } else if let Some(operation) = subject.strip_prefix(streams::DEAD_LETTERS_PREFIX.as_bytes()) {
            let task = dead_letters::task(&self.server, operation, body);
            return self.administer(reply, task, outbound);
        } else if let Some(operation) = subject.strip_prefix(streams::BACKUP_PREFIX.as_bytes()) {
            let task = self.backup.task(&self.server.store, &self.identity, operation, body);
            return self.administer(reply, task, outbound);
        } else if subject == durable::PUBLISHER_SUBJECT.as_bytes() {
            self.publish_batch(outbound);
            let last = self.server.store.last_sequence(&self.identity, &String::from_utf8_lossy(body));
            Ok(Answer::new(json!({ "last": last })))
        } else if subject == CLAIM_SUBJECT.as_bytes() {
            self.claims.take(body).map(|held| Answer::new(json!({ "held": held })))
        } else if subject == DEFINITIONS_SUBJECT.as_bytes() {
            self.unless_congested(|| Ok(Answer::new(json!({ "adl": self.server.definitions }))))
        } else if subject == STATUS_SUBJECT.as_bytes() {
            self.unless_congested(|| Ok(Answer::new(self.server.runtime.status())))
        } else if subject == filters::REQUEST_SUBJECT.as_bytes() {
            Ok(Answer::new(filters::answer(body)))
        } else {
            return false;
        };
        self.answer(reply, answer)
    }

    /// Has `task` run in its turn, if the client is an administrator.
    fn administer(&mut self, reply: &[u8], task: Result<Task, String>, outbound: &mut Outbound) -> bool {
        self.publish_batch(outbound);
        let pending = match self.check_admin().and_then(|()| self.unless_congested(|| task)) {
            Ok(task) => Pending::Task(reply.into(), task),
            Err(error) => Pending::Refusal(reply.into(), error),
        };
        self.confirmations.push(pending);
        true
    }

    fn unless_congested<T>(&self, answer: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
        if self.confirmations.bytes() < UNCONFIRMED_BYTES_MAX {
            answer()
        } else {
            Err("too many answers are waiting".into())
        }
    }

    fn answer(&mut self, reply: &[u8], answer: Result<Answer, String>) -> bool {
        let answer = answer.unwrap_or_else(|error| Answer::new(json!({ "error": error })));
        self.confirmations.push(Pending::Answer(reply.into(), answer));
        true
    }
}
