//! Subscribing and unsubscribing.

use std::sync::{Arc, Weak};

use bellwire_core::filter::{Selector, Undecided};
use bellwire_core::value::Value;
use bellwire_core::{Action, Batch, Event, SubscribeError, Subscriber};
use serde::{Deserialize, Serialize};

use super::session::Book;
use super::{Call, Engine, Session, State, bare};
use crate::Unit;
use crate::error::{Error, Result, code};
use crate::key::{Query, Subject};
use crate::message::{self, FORMAT, later_headers};
use crate::qos::QueryQos;
use crate::xml::Escaped;

pub(super) struct Subscription {
    /// When it was made.
    pub(super) serial: u64,
    pub(super) tag: u32,
    id: String,
    pub(super) escaped_id: Arc<str>,
    pub(super) query: Query,
    pub(super) qos: QueryQos,
    pub(super) session: Weak<Session>,
    subscriber: Subscriber,
    filter: Option<Arc<dyn Selector>>,
    /// Whether it was stored before a restart.
    is_restored: bool,
}

/// A stored session's note of one, under its tag. It is part of the store's format.
#[derive(Serialize, Deserialize)]
struct Note {
    id: String,
    key: String,
    qos: String,
    is_live: bool,
}

/// Passes all but one session's messages.
struct NotFrom(String);

impl Selector for NotFrom {
    fn selects<'v>(&self, event: &Event<'_>, _: &dyn Fn() -> Option<&'v Value>) -> Result<bool, Undecided> {
        Ok(event.format != FORMAT || event.header(message::SENDER) != Some(self.0.as_bytes()))
    }
}

impl Subscription {
    fn new(engine: &Engine, session: &Arc<Session>, tag: u32, query: Query, qos: QueryQos) -> Self {
        let serial = engine.next_time();
        let id = qos
            .id
            .clone()
            .unwrap_or_else(|| format!("__subId:{}{serial}", if let Query::XPath(_) = query { "XPATH" } else { "" }));
        Self {
            serial,
            tag,
            escaped_id: Escaped(&id).to_string().into(),
            id,
            query,
            filter: (!qos.local).then(|| Arc::new(NotFrom(session.sender.clone())) as _),
            qos,
            session: Arc::downgrade(session),
            subscriber: session.subscriber().clone(),
            is_restored: false,
        }
    }

    /// About the memory that it takes. An XPath is far larger compiled than written.
    pub(super) fn bytes(&self) -> usize {
        600 + 4 * self.id.len() + if let Query::XPath(xpath) = &self.query { 40 * xpath.text().len() } else { 0 }
    }

    pub(super) fn link(&self, subject: &Subject) -> Result<()> {
        let wanted = bellwire_core::Subscription {
            filter: self.filter.clone(),
            is_restored: self.is_restored,
            ..subject.clone().into()
        };
        self.subscriber.subscribe_also(self.tag, wanted).map_err(|error| {
            Error::new(if error == SubscribeError::Denied { code::NOT_AUTHORIZED } else { code::EXHAUSTED }, error)
        })
    }

    pub(super) fn may_receive(&self, subject: &Subject) -> bool {
        self.subscriber.may_subscribe(subject)
    }

    /// For a topic that an XPath has found. One that is not allowed is left out, as if it did not exist.
    /// Returns whether it has been linked now.
    pub(super) fn link_if_allowed(&self, subject: &Subject) -> bool {
        self.may_receive(subject) && self.link(subject).is_ok()
    }

    /// Returns whether it was linked.
    pub(super) fn unlink(&self, subject: &Subject) -> bool {
        self.subscriber.unsubscribe_from(self.tag, subject)
    }

    fn save(&self, session: &Session, is_live: bool) {
        if !session.is_stored() {
            return;
        }
        let key = match &self.query {
            Query::Exact(oid) => format!("<key oid='{}'/>", Escaped(oid)),
            Query::XPath(xpath) => format!("<key queryType='XPATH'>{}</key>", Escaped(xpath.text())),
        };
        let QueryQos { local, notify, oneway, persistent, .. } = self.qos;
        let qos = format!(
            "<qos><local>{local}</local><notify>{notify}</notify><updateOneway>{oneway}</updateOneway><persistent>{persistent}</persistent></qos>"
        );
        session.consumer.note(
            &self.tag.to_be_bytes(),
            postcard::to_allocvec(&Note { id: self.id.clone(), key, qos, is_live }).ok(),
        );
    }
}

impl Book {
    fn add(&mut self, subscription: &Arc<Subscription>) {
        self.by_tag.insert(subscription.tag, subscription.clone());
        self.by_id.insert(subscription.id.clone(), subscription.tag);
        self.by_url.entry(subscription.query.url()).or_default().insert(subscription.tag);
    }

    pub(super) fn live(&self) -> Vec<Arc<Subscription>> {
        self.by_id.values().map(|tag| self.by_tag[tag].clone()).collect()
    }

    /// The live ones with this id, or else to these topics, oldest first.
    fn find(&self, id: Option<&str>, url: Option<&str>) -> Vec<Arc<Subscription>> {
        let by_url = || url.and_then(|url| self.by_url.get(url)).into_iter().flatten().collect();
        let mut tags: Vec<_> = id.and_then(|id| self.by_id.get(id)).map_or_else(by_url, |tag| vec![tag]);
        tags.sort_unstable();
        tags.into_iter().map(|tag| self.by_tag[tag].clone()).collect()
    }
}

impl Call<'_> {
    pub(super) fn subscribe(self, key: &str, qos: &str) -> Result<String> {
        let Self { engine, session, login, .. } = self;
        let (query, qos) = (Query::parse(key)?, QueryQos::parse(qos)?);
        self.authorize(|| query.url())?;
        if login.qos.addresses.is_empty() {
            return Err(Error::new(code::NO_CALLBACK, "a session with no callback address cannot subscribe"));
        }
        let _gate = engine.gate.write();
        let state = &mut *engine.state.lock();
        let mut book = session.book.lock();
        let once = (!qos.multi_subscribe || !login.qos.duplicate_updates).then(|| query.url());
        let earlier = book.find(qos.id.as_deref(), once.as_deref()).into_iter().next();
        let (subscription, subjects) = match &earlier {
            Some(earlier) if earlier.query.url() != query.url() => {
                return Err(Error::illegal(format_args!("{} is a subscription to other topics", earlier.id)));
            }
            Some(earlier) => (earlier.clone(), self.permitted(&query, state, Action::Subscribe)?),
            None if session.has_ended() => return Err(super::no_session()),
            None => {
                let tag = book
                    .tags_used
                    .checked_add(1)
                    .ok_or_else(|| Error::new(code::EXHAUSTED, "the session has subscribed too often"))?;
                let subscription = Arc::new(Subscription::new(engine, session, tag, query, qos));
                let subjects = state.topics.subscribe(&subscription)?;
                book.tags_used = tag;
                book.add(&subscription);
                subscription.save(session, true);
                (subscription, subjects)
            }
        };
        drop(book);
        engine.after_change(state);
        if subscription.qos.initial_update {
            self.waits.for_disk(
                session.subscriber().send(subscription.tag, initial_updates(state, &subscription, &subjects)),
            );
        }
        self.waits.for_disk([session.consumer.sync()]);
        let warning = if earlier.is_some() { "<state id='WARNING'/>" } else { "" };
        Ok(format!("<qos>{warning}<subscribe id='{}'/><isSubscribe/></qos>", subscription.escaped_id))
    }

    /// The key has a subscription's id as its oid, or is one that was subscribed with.
    pub(super) fn unsubscribe(self, key: &str) -> Result<Vec<Unit<'static>>> {
        let query = Query::parse(key)?;
        let state = &mut *self.engine.state.lock();
        let id = if let Query::Exact(oid) = &query { Some(&**oid) } else { None };
        let (subscriptions, mut ids) = (self.session.book.lock().find(id, Some(&query.url())), Vec::new());
        subscriptions.iter().try_for_each(|subscription| self.authorize(|| subscription.query.url()))?;
        for subscription in subscriptions {
            let children = state.end_subscription(self.session, &subscription);
            ids.push(subscription.escaped_id.to_string());
            ids.extend(children.into_iter().map(|time| format!("{}:{time}", subscription.escaped_id)));
        }
        self.engine.after_change(state);
        self.waits.for_disk([self.session.consumer.sync()]);
        Ok(ids.into_iter().map(|id| bare(format!("<qos><subscribe id='{id}'/><isUnSubscribe/></qos>"))).collect())
    }
}

fn initial_updates(state: &State, subscription: &Subscription, subjects: &[Subject]) -> Batch {
    let mut batch = Batch::default();
    for topic in subjects.iter().filter_map(|subject| state.topics.get(subject)) {
        for kept in subscription.qos.choose(topic.history()) {
            let event = kept.message.event();
            if subscription.filter.as_ref().is_none_or(|filter| filter.selects(&event, &|| None) == Ok(true)) {
                // All histories together are far smaller than a batch may be.
                let _ = batch.push(Event { headers: &later_headers(&event, kept.time, true), ..event });
            }
        }
    }
    batch
}

impl State {
    /// Returns when each topic that its XPath matched was made.
    pub(super) fn end_subscription(&mut self, session: &Session, subscription: &Subscription) -> Vec<u64> {
        let children = self.topics.unsubscribe(subscription);
        let (book, url) = (&mut *session.book.lock(), subscription.query.url());
        book.by_id.remove(&subscription.id);
        if book.by_url.get_mut(&url).is_some_and(|tags| tags.remove(&subscription.tag) && tags.is_empty()) {
            book.by_url.remove(&url);
        }
        book.ended.push_back(subscription.tag);
        subscription.save(session, false);
        session.forget_ended(book);
        children
    }
}

impl Engine {
    /// Only persistent subscriptions go on, but the queue may have messages for any.
    pub(super) fn restore_subscriptions(&self, state: &mut State, session: &Arc<Session>) {
        let book = &mut *session.book.lock();
        for (tag, note) in session.consumer.notes() {
            let read = || {
                let Note { id, key, qos, is_live } = postcard::from_bytes(&note).ok()?;
                let qos = QueryQos { id: Some(id), ..QueryQos::parse(&qos).ok()? };
                let (tag, query) = (u32::from_be_bytes(tag.try_into().ok()?), Query::parse(&key).ok()?);
                let subscription =
                    Subscription { is_restored: true, ..Subscription::new(self, session, tag, query, qos) };
                Some((Arc::new(subscription), is_live))
            };
            let Some((subscription, is_live)) = read() else { continue };
            book.tags_used = subscription.tag;
            let failed = |error: &Error| {
                log::warn!("{}: its subscription {} has ended: {}", session.name, subscription.id, error.message)
            };
            if is_live
                && subscription.qos.persistent
                && state.topics.subscribe(&subscription).inspect_err(failed).is_ok()
            {
                book.add(&subscription);
            } else {
                book.by_tag.insert(subscription.tag, subscription.clone());
                book.ended.push_back(subscription.tag);
            }
        }
        session.forget_ended(book);
    }

    /// Follows any change to the subscriptions.
    pub(super) fn after_change(self: &Arc<Self>, state: &mut State) {
        let pause = state.topics.tidy_within.take();
        self.tidy_within(state, pause);
        self.follow_dead_letters(state);
    }
}
