//! Getting and erasing.

use std::time::Duration;

use bellwire_core::{Action, Event};

use super::owned::Owned;
use super::receive::Reception;
use super::subscribe::Subscription;
use super::topics::Kept;
use super::{Call, Engine, Session, State, admin, bare};
use crate::Unit;
use crate::error::{Error, Result, code};
use crate::key::{Query, Subject, oid_of};
use crate::message::{FORMAT, Heading, NOTICE, write_headers};
use crate::qos::{Destination, Property, PublishQos, QueryQos};
use crate::xml::Escaped;

/// An erase notice carries the call's key and QoS to each subscriber, if they are no longer than this.
const QUOTED_BYTES_MAX: usize = 4096;

impl Engine {
    /// The answer to a get. One message is answered whatever its size.
    pub(super) fn units<'a>(&self, messages: impl Iterator<Item = &'a Kept>) -> Result<Vec<Unit<'static>>> {
        let (mut units, mut bytes) = (Vec::new(), 0);
        for kept in messages {
            if bytes > self.options.message_bytes_max {
                return Err(Error::new(
                    code::EXHAUSTED,
                    "the answer is too large; ask for fewer topics, or less of their history",
                ));
            }
            let event = kept.message.event();
            let typed = self.runtime.hub().typed_value_of(&event).map_err(Error::illegal)?;
            let json = typed.map(|value| value.to_string().into());
            let unit = Heading::of(&event).unit(&event, json, &self.options.node_id, || kept.time, format_args!(""));
            units.push(unit.map_err(Error::illegal)?.into_owned());
            bytes += units.last().map_or(0, Unit::len);
        }
        Ok(units)
    }
}

impl Call<'_> {
    /// The subjects that `query` means. What an XPath finds is narrowed to what the session may use.
    pub(super) fn permitted(&self, query: &Query, state: &State, action: Action) -> Result<Vec<Subject>> {
        let mut subjects = state.topics.find(query)?;
        if let Query::Exact(_) = query {
            self.check(action, &subjects[0])?;
        }
        subjects
            .retain(|subject| self.engine.runtime.hub().allows(self.session.identity(), action, [subject.as_bytes()]));
        Ok(subjects)
    }

    /// One that has to wait sets `reception`.
    pub(super) fn get(
        self,
        key: &str,
        qos_text: &str,
        reception: &mut Option<Reception>,
    ) -> Result<Vec<Unit<'static>>> {
        let (engine, query, qos) = (self.engine, Query::parse(key)?, QueryQos::parse(qos_text)?);
        let question = if let Query::Exact(oid) = &query { oid.strip_prefix(admin::PREFIX) } else { None };
        if let Some(wanted) =
            question.map(|question| Reception::read(question, qos_text, self.session)).transpose()?.flatten()
        {
            self.authorize(|| format!("exact:{}", wanted.oid))?;
            *reception = Some(wanted);
            return Ok(Vec::new());
        }
        self.authorize(|| query.url())?;
        let state = engine.state.lock();
        let subjects = self.permitted(&query, &state, Action::Subscribe)?;
        if let Some(question) = question {
            return engine.answer(&state, self.session, question).map(|unit| vec![unit]);
        }
        let topics = subjects.iter().filter_map(|subject| state.topics.get(subject));
        engine.units(topics.flat_map(|topic| qos.choose(topic.history())))
    }

    pub(super) fn erase(self, key: &str, qos: &str) -> Result<Vec<Unit<'static>>> {
        let (engine, query) = (self.engine, Query::parse(key)?);
        QueryQos::parse(qos)?;
        self.authorize(|| query.url())?;
        let _gate = engine.gate.write();
        let state = &mut *engine.state.lock();
        let mut answers = Vec::new();
        for subject in self.permitted(&query, state, Action::Publish)? {
            if state.topics.get(&subject).is_none() && !state.topics.has_exact(&subject) {
                continue;
            }
            let (oid, (wrote, subscriptions)) =
                (oid_of(subject.as_bytes()).unwrap_or_default(), state.topics.remove(&subject));
            if wrote {
                self.waits.for_disk([state.topics.storage.sync()]);
            }
            for (subscription, session) in
                subscriptions.iter().filter_map(|subscription| Some((subscription, subscription.session.upgrade()?)))
            {
                if subscription.qos.notify && subscription.may_receive(&subject) {
                    let notice =
                        engine.erase_notice(&subject, &self.session.sender, &session, "", quote_call(key, qos));
                    self.waits.for_disk(session.subscriber().send(subscription.tag, notice.into_batch()));
                }
                if let Subscription { query: Query::Exact(_), .. } = &**subscription {
                    state.end_subscription(&session, subscription);
                }
            }
            answers.push(bare(format!("<qos><key oid='{}'/><isErase/></qos>", Escaped(&oid))));
        }
        engine.after_change(state);
        Ok(answers)
    }
}

fn quote_call(key: &str, qos: &str) -> Vec<Property> {
    let parts = [("__eraseKey", key), ("__eraseQos", qos)].into_iter();
    parts
        .filter(|(_, text)| text.len() <= QUOTED_BYTES_MAX)
        .map(|(name, text)| Property::new(name, text.as_bytes()))
        .collect()
}

impl Engine {
    /// The message that tells `receiver` that it will get no more on `subject`. `info` may say why.
    pub(super) fn erase_notice(
        &self,
        subject: &Subject,
        sender: &str,
        receiver: &Session,
        info: &str,
        properties: Vec<Property>,
    ) -> Owned {
        let qos = PublishQos {
            state: Some(("ERASED".into(), info.into())),
            life: Some(Duration::ZERO),
            destinations: vec![Destination { name: receiver.name.clone(), force_queuing: false }],
            properties,
            ..PublishQos::default()
        };
        let oid = oid_of(subject.as_bytes()).unwrap_or_default();
        let (mut headers, content) = (format!("{NOTICE}: true\r\n"), format!("{}/topic/{oid}", self.options.node_id));
        write_headers(sender, self.next_time(), "/>", &qos, &mut headers);
        Owned::new(Event { headers: headers.as_bytes(), format: FORMAT, ..Event::new(subject.as_bytes(), &content) })
    }
}
