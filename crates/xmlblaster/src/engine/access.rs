//! Who may log in, and what becomes of sessions and subscriptions when that changes.

use std::path::Path;
use std::sync::Arc;

use bellwire_core::{DropReason, Location};
use bellwire_net::{Credentials, Proof, Turn};

use super::subscribe::Subscription;
use super::{Engine, Login, Method, Session, State};
use crate::error::{Error, Result, code};
use crate::htpasswd::{self, Entry, Rights};
use crate::key::{Query, Subject};
use crate::message::own_name;

/// What a login has shown.
#[derive(Clone, Default)]
pub(super) struct Grant {
    /// To the broker's users, if it has any.
    pub(super) proof: Option<Proof>,
    /// Stands for its line in the password file, if there is such a file.
    pub(super) file_fingerprint: Option<String>,
    /// What that line allows.
    pub(super) rights: Rights,
}

pub(super) fn denied() -> Error {
    Error::new(code::ACCESS_DENIED, "the user or the password is wrong, or the session is another user's")
}

/// A file that cannot be read lets nobody in.
fn read_password_file(path: &Path) -> Vec<Entry> {
    htpasswd::read(path).inspect_err(|error| log::error!("{error}")).unwrap_or_default()
}

impl Engine {
    /// The broker's users and the password file each have a say, if they are there.
    pub(super) async fn authenticate(
        &self,
        user: Option<String>,
        password: String,
        location: Location,
    ) -> Result<Grant> {
        let (access, mut grant) = (self.runtime.access(), Grant::default());
        if access.demands_login(location) {
            let credentials = Credentials::Password(user.clone().ok_or_else(denied)?, password.clone());
            grant.proof = Some(access.log_in(credentials).await.ok_or_else(denied)?);
        }
        let Some(path) = self.options.htpasswd.clone() else { return Ok(grant) };
        let user = user.ok_or_else(denied)?;
        let turn = Turn::wait(&user).await.ok_or_else(denied)?;
        let check = move || {
            let entries = read_password_file(&path);
            let rights = htpasswd::rights_of(&entries, &user);
            let file_fingerprint = htpasswd::fingerprint_of(&entries, &user);
            htpasswd::verify(&entries, &user, &password).then_some(Grant { file_fingerprint, rights: rights?, ..grant })
        };
        turn.run(check).await.and_then(|(grant, _)| grant).ok_or_else(denied)
    }

    /// The password file's lines, if there is such a file.
    pub(super) fn password_entries(&self) -> Option<Vec<Entry>> {
        self.options.htpasswd.as_deref().map(read_password_file)
    }

    /// Whether the broker's own rules would let `login` in again.
    pub(super) fn upholds(&self, login: &Login) -> bool {
        self.runtime
            .access()
            .upholds(&bellwire_net::Login { location: login.location, proof: login.grant.proof.clone() })
    }

    /// Applies the present rules and the password file to every session.
    pub(super) fn recheck_sessions(self: &Arc<Self>) {
        let entries = self.password_entries();
        let _gate = self.gate.write();
        let state = &mut *self.state.lock();
        for session in state.sessions.values().cloned().collect::<Vec<_>>() {
            self.recheck_session(state, &session, entries.as_deref());
        }
        self.after_change(state);
    }

    /// Ends a session whose login no longer holds. A stored one is locked instead, and keeps its queue.
    pub(super) fn recheck_session(
        self: &Arc<Self>,
        state: &mut State,
        session: &Arc<Session>,
        entries: Option<&[Entry]>,
    ) {
        let login = session.login();
        let is_in_file = entries.is_none_or(|entries| {
            htpasswd::fingerprint_of(entries, &session.name.user)
                .is_some_and(|fingerprint| Some(fingerprint) == login.grant.file_fingerprint)
        });
        let holds = is_in_file && self.upholds(&login);
        let was_locked = session.set_locked(!holds);
        if holds {
            self.recheck_subscriptions(state, session);
            if was_locked {
                self.begin(state, session);
            }
        } else if !was_locked {
            let effect = if session.is_stored() { "it is locked until it logs in again" } else { "it has ended" };
            log::warn!("xmlBlaster session {}: its login no longer holds, so {effect}", session.name);
            if let Some(line) = &login.line {
                line.revoke();
            }
            if !session.is_stored() {
                self.end(state, session, DropReason::Denied);
            }
        }
    }

    /// Gives XPaths the topics that they may now have, and takes away what is no longer allowed. The core
    /// suspends a stored session's subscriptions, so those stay.
    pub(super) fn recheck_subscriptions(&self, state: &mut State, session: &Arc<Session>) {
        let (login, subscriptions) = (session.login(), session.book.lock().live());
        for subscription in subscriptions {
            let is_in_file = login.grant.rights.allow(Method::Subscribe, || subscription.query.url());
            let mut has_lost_a_topic = false;
            for subject in state.topics.subjects_of(&subscription) {
                if is_in_file && subscription.may_receive(&subject) {
                    subscription.link_if_allowed(&subject);
                } else if (!is_in_file || !session.is_stored()) && subscription.unlink(&subject) {
                    self.tell_of_withdrawal(session, &subscription, &subject);
                    has_lost_a_topic = true;
                }
            }
            if !is_in_file || has_lost_a_topic && matches!(subscription.query, Query::Exact(_)) {
                log::warn!(
                    "xmlBlaster session {}: may no longer subscribe to {:?}",
                    session.name,
                    subscription.query.url()
                );
                state.end_subscription(session, &subscription);
            }
        }
    }

    /// The only way that xmlBlaster has to end a subscription from its side is to say that the topic is erased.
    fn tell_of_withdrawal(&self, session: &Session, subscription: &Subscription, subject: &Subject) {
        if subscription.qos.notify {
            let sender = own_name(&self.options.node_id);
            let notice = self.erase_notice(subject, &sender, session, code::NOT_AUTHORIZED, Vec::new());
            session.subscriber().send(subscription.tag, notice.into_batch());
        }
    }
}
