//! Topics with their histories, and which subscriptions are to which.
//!
//! An XPath is matched when it or a topic is made, and its subscription is then given that topic's
//! subject in the core. So publishing to a known topic costs the same however many XPaths there are.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bellwire_core::{Commit, Event};
use foldhash::{HashMap, HashSet};
use tokio::sync::Notify;

use super::owned::Owned;
use super::storage::{MessageKey, Place, Storage, StoredMessage, TopicDefinition};
use super::subscribe::Subscription;
use crate::XmlBlasterOptions;
use crate::error::{Error, Result, code};
use crate::key::{Query, Subject, oid_of, subject_of};
use crate::message::{Heading, now_nanos};
use crate::qos::TopicQos;
use crate::xpath::{TooCostly, Tree, XPath};

/// The most XPath steps for one query over all topics, and for one new topic under all subscriptions.
const STEPS_MAX: usize = 100_000_000;
/// About what a topic takes besides its key, and what the core and this take for a subscription to one.
const TOPIC_BYTES: usize = 400;
const LINK_BYTES: usize = 250;

/// By serial number.
type Subscriptions = HashMap<u64, Arc<Subscription>>;

pub(super) struct Topics {
    by_subject: HashMap<Subject, Topic>,
    /// Subscriptions by oid, which need no topic.
    exact: HashMap<Subject, Subscriptions>,
    /// Each with the subjects that it matches.
    searching: HashMap<u64, (Arc<Subscription>, HashSet<Subject>)>,
    /// Topics that may have something to expire, or may have to go.
    unsteady: HashSet<Subject>,
    /// How soon the latest of those needs looking at.
    pub(super) tidy_within: Option<Duration>,
    pub(super) storage: Storage,
    pub(super) memory: Memory,
    topics_max: usize,
}

pub(super) struct Memory {
    pub(super) used: usize,
    pub(super) limit: usize,
}

pub(super) struct Topic {
    /// When it was made.
    time: u64,
    pub(super) qos: TopicQos,
    /// That of its first message.
    key: String,
    tree: Option<Tree>,
    /// Oldest first.
    history: VecDeque<Kept>,
    found_by: Subscriptions,
    /// Wakes those who wait for its history to grow.
    pub(super) grown: Option<Arc<Notify>>,
    stored: bool,
    last_used: Instant,
}

pub(super) struct Kept {
    pub(super) message: Owned,
    pub(super) time: u64,
    life: Option<Duration>,
    place: Option<Place>,
}

impl Memory {
    fn has_room(&self, bytes: usize) -> bool {
        self.used + bytes <= self.limit
    }

    /// Fails unless `bytes` would fit once `freed` had been given back.
    pub(super) fn check_room(&self, bytes: usize, freed: usize) -> Result<()> {
        if self.used - freed + bytes > self.limit {
            return Err(Error::new(code::EXHAUSTED, "the broker's memory for topics and subscriptions is used up"));
        }
        Ok(())
    }

    fn take(&mut self, bytes: usize) -> Result<()> {
        self.check_room(bytes, 0)?;
        self.used += bytes;
        Ok(())
    }
}

/// How much is left of a `life` that began at `time`.
pub(super) fn life_left(time: u64, life: Option<Duration>) -> Option<Duration> {
    Some(life?.saturating_sub(Duration::from_nanos(now_nanos().saturating_sub(time))))
}

impl Kept {
    fn release(self, memory: &mut Memory, storage: &Storage) {
        memory.used -= self.message.bytes();
        if let Some(place) = self.place {
            storage.remove_message(place);
        }
    }
}

impl Topic {
    /// Its messages that have not expired, newest first.
    pub(super) fn history(&self) -> impl Iterator<Item = &Kept> {
        self.history.iter().rev().filter(|kept| life_left(kept.time, kept.life) != Some(Duration::ZERO))
    }

    fn bytes(&self, subject: &Subject) -> usize {
        TOPIC_BYTES + subject.as_bytes().len() + self.key.len() + self.tree.as_ref().map_or(0, Tree::bytes)
    }
}

fn link_bytes(subject: &Subject) -> usize {
    LINK_BYTES + 4 * subject.as_bytes().len()
}

impl Topics {
    /// Starts with the stored topics. They come back though the limits may have been lowered since.
    pub(super) fn restore(options: &XmlBlasterOptions, storage: Storage) -> Self {
        let (by_subject, exact, searching, unsteady, tidy_within) = Default::default();
        let (memory, topics_max) = (Memory { used: 0, limit: usize::MAX }, usize::MAX);
        let mut topics = Self { by_subject, exact, searching, unsteady, tidy_within, storage, memory, topics_max };
        for (time, TopicDefinition { subject, key, qos }) in topics.storage.read_topics() {
            if let Ok(subject) = Subject::new(subject)
                && topics.create(&subject, key, qos, time, |_| ()).is_ok()
                && let Some(topic) = topics.by_subject.get_mut(&subject)
            {
                topic.stored = true;
            }
        }
        (topics.memory.limit, topics.topics_max) = (options.topic_bytes_max, options.topics_max);
        topics
    }

    /// Adds the next stored message to its topic's history.
    pub(super) fn restore_message(&mut self, StoredMessage { key, message, place, .. }: StoredMessage) {
        let (subject, life) = (Subject::new(message.event().subject).ok(), Heading::of(&message.event()).life);
        let Some((topic, subject)) = subject.and_then(|subject| Some((self.by_subject.get_mut(&subject)?, subject)))
        else {
            return self.storage.remove_message(place);
        };
        self.memory.used += message.bytes();
        topic.history.push_back(Kept { message, time: key.time, life, place: Some(place) });
        // A kill can come between storing a message and removing the one that it replaced.
        if topic.history.len() > topic.qos.history_max
            && let Some(oldest) = topic.history.pop_front()
        {
            oldest.release(&mut self.memory, &self.storage);
        }
        self.unsettle(&subject, life);
    }

    pub(super) fn get(&self, subject: &Subject) -> Option<&Topic> {
        self.by_subject.get(subject)
    }

    pub(super) fn get_mut(&mut self, subject: &Subject) -> Option<&mut Topic> {
        self.by_subject.get_mut(subject)
    }

    /// Removes the messages with these times from a topic's history.
    pub(super) fn consume(&mut self, subject: &Subject, times: &HashSet<u64>) {
        let Some(topic) = self.by_subject.get_mut(subject) else { return };
        let (taken, left) = std::mem::take(&mut topic.history).into_iter().partition(|kept| times.contains(&kept.time));
        topic.history = left;
        for kept in taken {
            kept.release(&mut self.memory, &self.storage);
        }
        let delay = topic.qos.destroy_delay;
        self.unsettle(subject, delay);
    }

    pub(super) fn subjects(&self) -> impl ExactSizeIterator<Item = &Subject> {
        self.by_subject.keys()
    }

    pub(super) fn has_exact(&self, subject: &Subject) -> bool {
        self.exact.contains_key(subject)
    }

    /// Makes a topic, and subscribes to it the XPaths that match `key`. Those that take too long are left out.
    pub(super) fn create(
        &mut self,
        subject: &Subject,
        key: String,
        qos: TopicQos,
        time: u64,
        mut left_out: impl FnMut(&Subscription),
    ) -> Result<()> {
        if self.by_subject.len() >= self.topics_max {
            return Err(Error::new(
                code::EXHAUSTED,
                format_args!("the broker has {} topics, which is its limit", self.topics_max),
            ));
        }
        let is_system = oid_of(subject.as_bytes()).is_none_or(|oid| oid.starts_with("__sys__"));
        let tree = (qos.searchable && !is_system).then(|| Tree::of(&key)).transpose()?;
        let (mut found_by, mut steps) = (Subscriptions::default(), STEPS_MAX);
        for (tree, (subscription, _)) in
            tree.iter().flat_map(|tree| self.searching.values().map(move |searching| (tree, searching)))
        {
            let Query::XPath(xpath) = &subscription.query else { continue };
            match xpath.selects(tree, &mut steps) {
                Ok(true) => _ = found_by.insert(subscription.serial, subscription.clone()),
                Ok(false) => {}
                Err(TooCostly) => left_out(subscription),
            }
        }
        let topic = Topic {
            time,
            qos,
            key,
            tree,
            history: VecDeque::new(),
            grown: None,
            found_by,
            stored: false,
            last_used: Instant::now(),
        };
        self.memory.take(topic.bytes(subject) + topic.found_by.len() * link_bytes(subject))?;
        for (serial, subscription) in &topic.found_by {
            subscription.link_if_allowed(subject);
            self.searching.get_mut(serial).map(|(_, subjects)| subjects.insert(subject.clone()));
        }
        self.by_subject.insert(subject.clone(), topic);
        self.unsettle(subject, qos.destroy_delay);
        Ok(())
    }

    /// Has the topic looked at within `pause`.
    fn unsettle(&mut self, subject: &Subject, pause: Option<Duration>) {
        if pause.is_some() && self.by_subject.contains_key(subject) {
            self.unsteady.insert(subject.clone());
            self.tidy_within = self.tidy_within.into_iter().chain(pause).min();
        }
    }

    /// Changes a topic's settings, and with `persistent` stores it. Returns whether it wrote a note.
    pub(super) fn configure(&mut self, subject: &Subject, qos: Option<TopicQos>, persistent: bool) -> bool {
        let Some(topic) = self.by_subject.get_mut(subject) else { return false };
        let (was_stored, before) = (topic.stored, topic.qos);
        topic.qos = qos.map_or(before, |qos| TopicQos { searchable: before.searchable, ..qos });
        topic.stored |= persistent && self.storage.has_disk();
        topic.last_used = Instant::now();
        let (changed, delay) = (topic.qos != before, topic.qos.destroy_delay);
        let writes = topic.stored && (changed || !was_stored);
        if writes {
            let definition =
                TopicDefinition { subject: subject.as_bytes().into(), key: topic.key.clone(), qos: topic.qos };
            self.storage.write_topic(topic.time, Some(definition));
        }
        self.unsettle(subject, delay.filter(|_| changed));
        writes
    }

    /// Adds a message to a topic's history, where older ones make room for it. Returns what stores it, if anything.
    pub(super) fn record(
        &mut self,
        subject: &Subject,
        event: Event<'_>,
        time: u64,
        life: Option<Duration>,
        persistent: bool,
    ) -> Result<Option<Commit>> {
        let Self { by_subject, memory, storage, .. } = self;
        let Some(topic) = by_subject.get_mut(subject).filter(|topic| topic.qos.history_max > 0) else {
            return Ok(None);
        };
        let message = Owned::new(event);
        let bytes = message.bytes();
        if !memory.has_room(bytes) {
            let history_bytes = topic.history.iter().map(|kept| kept.message.bytes()).sum();
            memory.check_room(bytes, history_bytes)?;
        }
        // It is stored before any is removed, so that a full disk leaves the history as it was.
        let stored = if persistent && storage.has_disk() {
            Some(storage.add_message(MessageKey::at(time), None, event)?)
        } else {
            None
        };
        let (place, commit) = stored.unzip();
        while (topic.history.len() >= topic.qos.history_max || !memory.has_room(bytes))
            && let Some(oldest) = topic.history.pop_front()
        {
            oldest.release(memory, storage);
        }
        memory.used += bytes;
        topic.history.push_back(Kept { message, time, life, place });
        if let Some(grown) = topic.grown.take() {
            grown.notify_waiters();
        }
        self.unsettle(subject, life);
        Ok(commit)
    }

    /// The subjects that `query` means, oldest topic first.
    pub(super) fn find(&self, query: &Query) -> Result<Vec<Subject>> {
        match query {
            Query::Exact(oid) => Ok(vec![subject_of(oid)?]),
            Query::XPath(xpath) => self.search(xpath),
        }
    }

    fn search(&self, xpath: &XPath) -> Result<Vec<Subject>> {
        let (mut found, mut steps) = (Vec::new(), STEPS_MAX);
        for (subject, topic) in &self.by_subject {
            let selected = topic.tree.as_ref().map_or(Ok(false), |tree| xpath.selects(tree, &mut steps));
            if selected.map_err(|TooCostly| {
                Error::new(code::INVALID_QUERY, format_args!("the XPath {} takes too much work", xpath.text()))
            })? {
                found.push((topic.time, subject));
            }
        }
        found.sort_unstable_by_key(|&(time, _)| time);
        Ok(found.into_iter().map(|(_, subject)| subject.clone()).collect())
    }

    /// The subjects that a live subscription means, whether or not it may have them.
    pub(super) fn subjects_of(&self, subscription: &Subscription) -> Vec<Subject> {
        match &subscription.query {
            Query::Exact(oid) => subject_of(oid).into_iter().collect(),
            Query::XPath(_) => self
                .searching
                .get(&subscription.serial)
                .into_iter()
                .flat_map(|(_, subjects)| subjects)
                .cloned()
                .collect(),
        }
    }

    /// Starts a subscription, and returns the subjects that it has for now.
    pub(super) fn subscribe(&mut self, subscription: &Arc<Subscription>) -> Result<Vec<Subject>> {
        let mut subjects = self.find(&subscription.query)?;
        let bytes = subscription.bytes() + subjects.iter().map(link_bytes).sum::<usize>();
        self.memory.take(bytes)?;
        if let Query::Exact(_) = subscription.query {
            subscription.link(&subjects[0]).inspect_err(|_| self.memory.used -= bytes)?;
            self.exact.entry(subjects[0].clone()).or_default().insert(subscription.serial, subscription.clone());
            return Ok(subjects);
        }
        for subject in &subjects {
            self.by_subject
                .get_mut(subject)
                .map(|topic| topic.found_by.insert(subscription.serial, subscription.clone()));
        }
        self.searching.insert(subscription.serial, (subscription.clone(), subjects.iter().cloned().collect()));
        subjects.retain(|subject| subscription.link_if_allowed(subject));
        Ok(subjects)
    }

    /// Ends a subscription, if it has not ended. Returns when each topic that its XPath matched was made.
    pub(super) fn unsubscribe(&mut self, subscription: &Subscription) -> Vec<u64> {
        let serial = subscription.serial;
        let subjects: Vec<_> = match &subscription.query {
            Query::XPath(_) => match self.searching.remove(&serial) {
                Some((_, subjects)) => subjects.into_iter().collect(),
                None => return Vec::new(),
            },
            Query::Exact(oid) => {
                let Some(subject) = subject_of(oid)
                    .ok()
                    .filter(|subject| self.exact.get_mut(subject).is_some_and(|all| all.remove(&serial).is_some()))
                else {
                    return Vec::new();
                };
                if self.exact[&subject].is_empty() {
                    self.exact.remove(&subject);
                    self.configure(&subject, None, false);
                    self.unsettle(&subject, self.get(&subject).and_then(|topic| topic.qos.destroy_delay));
                }
                vec![subject]
            }
        };
        self.memory.used -= subscription.bytes() + subjects.iter().map(link_bytes).sum::<usize>();
        let unlink = |subject: &Subject| {
            let was_linked = subscription.unlink(subject);
            let topic = self.by_subject.get_mut(subject)?;
            topic.found_by.remove(&serial).filter(|_| was_linked).map(|_| topic.time)
        };
        subjects.iter().filter_map(unlink).collect()
    }

    /// Removes a topic. Returns whether that wrote a note, and the subscriptions that it had,
    /// oldest first, of which those by oid have yet to be ended.
    pub(super) fn remove(&mut self, subject: &Subject) -> (bool, Vec<Arc<Subscription>>) {
        let mut subscriptions: Vec<_> =
            self.exact.get(subject).into_iter().flat_map(Subscriptions::values).cloned().collect();
        let topic = self.by_subject.remove(subject);
        let stored = topic.as_ref().is_some_and(|topic| topic.stored);
        if let Some(topic) = topic {
            self.unsteady.remove(subject);
            self.memory.used -= topic.bytes(subject) + topic.found_by.len() * link_bytes(subject);
            for kept in topic.history {
                kept.release(&mut self.memory, &self.storage);
            }
            if stored {
                self.storage.write_topic(topic.time, None);
            }
            for (serial, subscription) in topic.found_by {
                subscription.unlink(subject);
                self.searching.get_mut(&serial).map(|(_, subjects)| subjects.remove(subject));
                subscriptions.push(subscription);
            }
        }
        subscriptions.sort_by_key(|subscription| subscription.serial);
        (stored, subscriptions)
    }

    /// Lets expired messages go, and topics that have long been empty. Returns how soon there may be more.
    pub(super) fn tidy(&mut self) -> Option<Duration> {
        for subject in std::mem::take(&mut self.unsteady) {
            let Some(topic) = self.by_subject.get_mut(&subject) else { continue };
            for kept in std::mem::take(&mut topic.history) {
                if life_left(kept.time, kept.life) == Some(Duration::ZERO) {
                    kept.release(&mut self.memory, &self.storage);
                    topic.last_used = Instant::now();
                } else {
                    topic.history.push_back(kept);
                }
            }
            let is_unused = topic.history.is_empty() && !self.exact.contains_key(&subject);
            let left = topic
                .qos
                .destroy_delay
                .filter(|_| is_unused)
                .map(|delay| delay.saturating_sub(topic.last_used.elapsed()));
            let next_expiry = topic.history.iter().filter_map(|kept| life_left(kept.time, kept.life)).min();
            if left == Some(Duration::ZERO) {
                drop(self.remove(&subject))
            } else {
                self.unsettle(&subject, left.or(next_expiry))
            }
        }
        self.tidy_within.take()
    }
}
