//! Publishing: to a topic's subscribers, and point to point.

use std::sync::Arc;
use std::time::Duration;

use bellwire_core::{Action, Admission, Batch, Channel, Event, Identity};

use super::owned::Owned;
use super::storage::MessageKey;
use super::{Call, Engine, Login, Method, Session, State, Wait, Waits, admin, bare};
use crate::Unit;
use crate::error::{Error, Result, code};
use crate::key::{Key, Subject, subject_of};
use crate::message::{FORMAT, write_headers};
use crate::qos::{Destination, PublishQos, TopicQos};
use crate::xml::Escaped;

impl Login {
    pub(super) fn takes_ptp(&self) -> bool {
        self.qos.takes_ptp && !self.qos.addresses.is_empty()
    }
}

/// Messages on their way to one channel.
pub(super) struct Outgoing<'a> {
    pub(super) channel: &'a Channel,
    pub(super) identity: &'a Identity,
    pub(super) batch: Batch,
}

impl Outgoing<'_> {
    pub(super) fn flush(&mut self, waits: &mut Waits) -> Result<()> {
        if !self.batch.is_empty()
            && let Admission::Waiting(ticket) = self.channel.publish(self.identity, std::mem::take(&mut self.batch))?
        {
            waits.0.push(Wait::Channel(ticket));
        }
        Ok(())
    }
}

impl Call<'_> {
    /// It stops at a message that fails, unless the call is oneway.
    pub(super) fn publish(mut self, units: &[Unit<'_>]) -> Result<Vec<Unit<'static>>> {
        let (engine, session, is_oneway) = (self.engine, self.session, self.method == Method::PublishOneway);
        let _gate = engine.gate.read();
        let batch = Batch::with_capacity(
            units.len(),
            units.iter().map(|unit| unit.len() + 2 * session.sender.len() + 64).sum(),
        );
        let (mut outgoing, mut answers, mut headers) =
            (Outgoing { channel: &session.channel, identity: session.identity(), batch }, Vec::new(), String::new());
        for unit in units {
            match self.publish_one(unit, &mut outgoing, &mut headers) {
                Ok(_) if is_oneway => {}
                Ok((oid, time)) => answers.push(bare(format!(
                    "<qos><key oid='{}'/><rcvTimestamp nanos='{time}'/><isPublish/></qos>",
                    Escaped(&oid)
                ))),
                Err(error) if is_oneway => engine.count_refused(1, &error),
                Err(error) => return outgoing.flush(self.waits).and(Err(error)),
            }
        }
        outgoing.flush(self.waits).map(|()| answers)
    }

    /// Returns the message's oid and time.
    fn publish_one(
        &mut self,
        unit: &Unit<'_>,
        outgoing: &mut Outgoing<'_>,
        headers: &mut String,
    ) -> Result<(String, u64)> {
        let engine = self.engine;
        let (Key { mut oid, rest }, qos) =
            (Key::parse(&unit.key)?, PublishQos::parse(&unit.qos, engine.options.history)?);
        let time = engine.next_time();
        if oid.is_empty() {
            oid = format!("{}-{time}", engine.options.node_id);
        }
        self.authorize(|| format!("exact:{oid}"))?;
        let subject = subject_of(&oid)?;
        self.check(Action::Publish, &subject)?;
        if let Some(command) = oid.strip_prefix(admin::PREFIX) {
            return engine.command(self.session, command).map(|()| (oid, time));
        }
        if !qos.destinations.is_empty() {
            // It does not go through the channel, and must not overtake what does.
            outgoing.flush(self.waits)?;
        }
        headers.clear();
        write_headers(&self.session.sender, time, &rest, &qos, headers);
        let event =
            Event { headers: headers.as_bytes(), format: FORMAT, ..Event::new(subject.as_bytes(), &unit.content) };
        let state = &mut *engine.state.lock();
        let receivers =
            qos.destinations.iter().map(|destination| state.receivers(destination)).collect::<Result<Vec<_>>>()?;
        let is_for_topic = qos.subscribable || qos.destinations.is_empty();
        let key = || format!("<key oid='{}'{rest}", Escaped(&oid));
        if is_for_topic && engine.admit(state, &subject, key, &event, &qos, time, self.waits)? {
            outgoing.batch.push(event).map_err(|error| Error::new(code::EXHAUSTED, error))?;
        }
        for ((destination, sessions), number) in qos.destinations.iter().zip(receivers).zip(1..) {
            if sessions.is_empty() {
                let key = MessageKey { time, destination: number };
                self.waits.for_disk(state.waiting.add(
                    &destination.name,
                    event,
                    key,
                    qos.persistent,
                    &mut state.topics,
                )?);
            }
            for session in &sessions {
                self.waits.for_disk(session.subscriber().send(0, Owned::new(event).into_batch()));
            }
        }
        Ok((oid, time))
    }
}

impl State {
    /// The sessions that a destination means. With none, the message is to wait.
    fn receivers(&self, Destination { name, force_queuing }: &Destination) -> Result<Vec<Arc<Session>>> {
        let all = self.users.get(&name.user).into_iter().flatten();
        let meant: Vec<_> = all.filter(|session| name.number.is_none() || session.name == *name).collect();
        if meant.is_empty() && !force_queuing {
            return Err(Error::new(
                code::UNKNOWN_DESTINATION,
                format_args!("{name} is not logged in, and forceQueuing is not set"),
            ));
        }
        if !meant.is_empty() && meant.iter().all(|session| !session.login().qos.takes_ptp) {
            return Err(Error::new(code::PTP_DENIED, format_args!("{name} takes no point-to-point messages")));
        }
        Ok(meant.into_iter().filter(|session| session.login().takes_ptp()).cloned().collect())
    }
}

impl Engine {
    /// Makes the message's topic if need be, and records it there. Returns whether subscribers are to get it.
    #[expect(clippy::too_many_arguments, reason = "they are one message's parts")]
    pub(super) fn admit(
        &self,
        state: &mut State,
        subject: &Subject,
        key: impl FnOnce() -> String,
        event: &Event<'_>,
        qos: &PublishQos,
        time: u64,
        waits: &mut Waits,
    ) -> Result<bool> {
        let topics = &mut state.topics;
        let latest = topics.get(subject).map(|topic| (topic.qos.readonly, topic.history().next()));
        match latest {
            None => {
                let settings = qos.topic.unwrap_or(TopicQos::usual(self.options.history));
                // Its note's key is its time, which must not be its first message's.
                topics.create(subject, key(), settings, self.next_time(), |subscription| {
                    self.throttled_log.warn(format_args!(
                        "xmlBlaster: a new topic is left out of {}, which takes too much work",
                        subscription.query.url()
                    ));
                })?;
            }
            Some((true, Some(_))) => return Err(Error::new(code::READONLY, "the topic is read-only")),
            Some((_, Some(latest)))
                if !qos.force_update && qos.destinations.is_empty() && latest.message.event().body == event.body =>
            {
                return Ok(false);
            }
            Some(_) => {}
        }
        let is_kept = !qos.administrative && qos.destinations.is_empty() && qos.life != Some(Duration::ZERO);
        let new_qos = qos.topic.filter(|_| qos.administrative);
        if topics.configure(subject, new_qos, qos.persistent && (is_kept || qos.administrative)) {
            waits.for_disk([topics.storage.sync()]);
        }
        if is_kept {
            waits.for_disk(topics.record(subject, *event, time, qos.life, qos.persistent)?);
        }
        let pause = topics.tidy_within.take();
        self.tidy_within(state, pause);
        Ok(!qos.administrative)
    }
}
