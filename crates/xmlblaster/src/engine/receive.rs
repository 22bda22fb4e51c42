//! A `get` that waits for a topic's messages, and may take them away. The Java client's `request`
//! and `receive` are made of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bellwire_core::{Action, Refusal};

use super::{Engine, Method, Session, no_session};
use crate::Unit;
use crate::error::{Error, Result};
use crate::key::{Subject, subject_of};
use crate::xml::{self, Element};

/// How soon it is noticed that the caller has gone, or that the broker is stopping.
const RECHECK_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Reception {
    pub(super) oid: String,
    subject: Subject,
    session: Arc<Session>,
    /// It waits for this many, and gives no more.
    count: usize,
    consumes: bool,
    deadline: Option<Instant>,
}

impl Reception {
    /// Reads a get of `__cmd:topic/OID/?historyQueueEntries`, if `question` is that.
    pub(super) fn read(question: &str, qos: &str, session: &Arc<Session>) -> Result<Option<Self>> {
        let Some(oid) = question.strip_prefix("topic/").and_then(|rest| rest.strip_suffix("/?historyQueueEntries"))
        else {
            return Ok(None);
        };
        let terms = xml::parse_qos(qos)?.root_element().child("querySpec").map(Element::own_text).unwrap_or_default();
        let term = |name: &str| terms.split('&').find_map(|term| term.trim().strip_prefix(name)?.strip_prefix('='));
        let number = |name, usual: i64| {
            term(name).map_or(Ok(usual), str::parse).map_err(|_| Error::illegal(format_args!("{name} is not a number")))
        };
        let delay = number("waitingDelay", 0)?.try_into().ok().map(Duration::from_millis);
        Ok(Some(Self {
            oid: oid.into(),
            subject: subject_of(oid)?,
            session: session.clone(),
            count: number("maxEntries", 1)?.try_into().unwrap_or(usize::MAX),
            consumes: term("consumable").is_some_and(|word| word.eq_ignore_ascii_case("true")),
            deadline: delay.and_then(|delay| Instant::now().checked_add(delay)),
        }))
    }

    /// Taking messages away changes the topic, so that needs the right to publish there as well.
    fn check(&self, engine: &Engine) -> Result<()> {
        let (hub, who, subject) = (engine.runtime.hub(), self.session.identity(), self.subject.as_bytes());
        hub.check(who, Action::Subscribe, subject)?;
        if self.consumes {
            hub.check(who, Action::Publish, subject)?;
            let (login, url) = (self.session.login(), || format!("exact:{}", self.oid));
            if !login.grant.rights.allow(Method::Publish, url) && !login.grant.rights.allow(Method::Erase, url) {
                return Err(Refusal::Denied.into());
            }
        }
        Ok(())
    }

    pub(super) async fn finish(self, engine: Arc<Engine>) -> Result<Vec<Unit<'static>>> {
        let was_on_line = self.session.login().line.clone().filter(|line| !line.is_closed());
        loop {
            let left =
                self.deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
            let grown = {
                let state = &mut *engine.state.lock();
                // What is taken for a caller that has gone would be lost.
                if state.closed
                    || self.session.has_ended()
                    || self.session.is_locked()
                    || was_on_line.iter().any(|line| line.is_closed())
                {
                    return Err(no_session());
                }
                self.check(&engine)?;
                let topic = state.topics.get_mut(&self.subject);
                let topic = topic.ok_or_else(|| Error::illegal(format_args!("there is no topic {}", self.oid)))?;
                if left.is_zero() || topic.history().count() >= self.count {
                    let chosen: Vec<_> = topic.history().take(self.count).collect();
                    let (times, units) =
                        (chosen.iter().map(|kept| kept.time).collect(), engine.units(chosen.into_iter())?);
                    if self.consumes {
                        state.topics.consume(&self.subject, &times);
                        engine.after_change(state);
                    }
                    return Ok(units);
                }
                topic.grown.get_or_insert_default().clone().notified_owned()
            };
            let _ = tokio::time::timeout(left.min(RECHECK_INTERVAL), grown).await;
        }
    }
}
