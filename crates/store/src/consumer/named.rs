//! One named subscriber: who it is and what it subscribes to, in memory and as notes in the catalog.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use bellwire_core::filter::Filter;
use bellwire_core::subject::{Pattern, SubjectError};
use bellwire_core::value::Value;
use bellwire_core::{
    Backing, Commit, Identity, Location, OnRevoked, Overflow, QueueLimits, SourceError, StorageHandle, SubscribeError,
    Subscriber, SubscriberOptions, Subscription,
};
use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Stream;
use crate::catalog::{Notes, Owner};
use crate::log::Log;
use crate::log::reader::Job;
use crate::stream::follower::Follower;

/// The most subscriptions of one named subscriber, counting ended ones whose events may be queued.
const INTERESTS_MAX: usize = 16_384;
const PROFILE_KEY: &[u8] = b"p";
/// Its queue's limits. Without it, they are the profile's.
const LIMITS_KEY: &[u8] = b"l";
const MEMO_KEY: &[u8] = b"m";
/// Followed by the tag, big-endian.
const INTEREST_KEY: &[u8] = b"s";
/// Followed by its protocol's own key.
const NOTE_KEY: &[u8] = b"n";

/// What is fixed when a named subscriber is made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    /// The protocol that it belongs to. Each has its own names.
    pub kind: String,
    /// Its name, which may be a secret.
    pub name: String,
    /// What logs and dead letters call it.
    pub label: String,
    /// Whose permissions apply to its subscriptions.
    pub identity: Identity,
    /// Its queue, until [`Named::set_limits`] changes that.
    pub limits: QueueLimits,
    /// Whether it and its queue are on disk.
    pub stored: bool,
}

/// A profile in the format.
#[derive(Serialize, Deserialize)]
struct StoredProfile {
    kind: String,
    name: String,
    label: String,
    /// It is empty for the broker itself, or the program that embeds it.
    user: Option<String>,
    /// With none, it was on this machine.
    address: Option<IpAddr>,
    events_max: Option<usize>,
    bytes_max: usize,
}

/// A queue's limits in the format. A named subscriber's never makes publishers wait.
#[derive(Serialize, Deserialize)]
struct StoredLimits {
    events: Option<usize>,
    bytes: usize,
    #[serde(with = "StoredOverflow")]
    overflow: Overflow,
}

/// The order of these is part of the format.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Overflow")]
enum StoredOverflow {
    Reject,
    DropOldest,
    Block,
}

impl StoredProfile {
    fn identity(&self) -> Identity {
        match (self.user.as_deref(), self.address) {
            (Some(""), None) => Identity::default(),
            // The first release stored an embedder as it did a guest on a Unix socket. NATS has no such listener.
            (None, None) if self.kind == "nats" => Identity::default(),
            (user, address) => Identity {
                user: user.map(Into::into),
                location: address.map_or(Location::UnixSocket, Location::Network),
            },
        }
    }
}

/// A subscription that can be written down.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Interest {
    /// The subjects.
    pub pattern: String,
    /// Which events it wants of those.
    pub filter: Option<String>,
    /// Whatever its protocol needs to know of it.
    pub memo: String,
}

/// Why a named subscriber cannot have a subscription.
#[derive(Debug, thiserror::Error)]
pub enum InterestError {
    /// The pattern is not valid.
    #[error(transparent)]
    Pattern(#[from] SubjectError),
    /// The filter has a mistake.
    #[error(transparent)]
    Filter(#[from] SourceError),
    /// It has too many.
    #[error("a named subscriber is limited to {INTERESTS_MAX} subscriptions")]
    TooMany,
    /// It follows a stream.
    #[error("a subscriber that follows a stream has one pattern, which cannot be changed")]
    Fixed,
    /// The core refused it.
    #[error(transparent)]
    Refused(#[from] SubscribeError),
}

impl Interest {
    /// Checks the pattern and compiles the filter.
    pub fn compile(&self) -> Result<Subscription, InterestError> {
        let filter = self.filter.as_deref().map(Filter::new).transpose()?;
        Ok(Subscription { filter: filter.map(|filter| Arc::new(filter) as _), ..Pattern::new(&self.pattern)?.into() })
    }
}

/// A subscriber that outlives its connections. Clones are the same one.
///
/// Changes take effect at once, and are on disk by the next [`Store::sync`](crate::Store::sync).
/// Closing its [`subscriber`](Self::subscriber) removes it.
#[derive(Clone)]
pub struct Named(Arc<Inner>);

struct Inner {
    log: Weak<Log>,
    id: u64,
    profile: Profile,
    subscriber: Subscriber,
    /// With one, it has no subscriptions of its own.
    follower: Option<Arc<Follower>>,
    state: Mutex<State>,
}

struct State {
    memo: Value,
    /// By tag. An ended one stays while its events may be queued.
    interests: BTreeMap<u32, Interest>,
    ended: std::collections::BTreeSet<u32>,
    tags: HashMap<Interest, u32>,
}

fn encode(value: &impl Serialize) -> Option<Vec<u8>> {
    postcard::to_allocvec(value).ok()
}

fn encode_limits(QueueLimits { events, bytes, overflow }: QueueLimits) -> Option<Vec<u8>> {
    encode(&StoredLimits { events, bytes, overflow })
}

impl Named {
    pub(crate) fn new(log: &Arc<Log>, id: u64, profile: Profile, memo: Value, follower: Option<Follower>) -> Self {
        let options = SubscriberOptions {
            identity: profile.identity.clone(),
            on_revoked: OnRevoked::Suspend,
            queue: profile.limits,
            outlives_broker: profile.stored,
            ..SubscriberOptions::of(profile.kind.clone(), profile.label.as_str())
        };
        let backing = if profile.stored { Backing::Stored } else { Backing::Memory };
        let subscriber = log.hub.named_subscriber(options, StorageHandle { storage: log.clone(), queue: id, backing });
        let pattern = follower.as_ref().map(|follower| String::from_utf8_lossy(follower.pattern.as_bytes()).into());
        let interests = pattern.map(|pattern| (0, Interest { pattern, ..Interest::default() })).into_iter().collect();
        let state = Mutex::new(State { memo, interests, ended: Default::default(), tags: HashMap::default() });
        Self(Arc::new(Inner {
            log: Arc::downgrade(log),
            id,
            profile,
            subscriber,
            follower: follower.map(Arc::new),
            state,
        }))
    }

    /// Makes the one that `notes` describe, unless they are not valid.
    pub(crate) fn restore(log: &Arc<Log>, id: u64, notes: &Notes, follower: Option<Follower>) -> Option<Self> {
        let profile: StoredProfile = postcard::from_bytes(notes.get(PROFILE_KEY)?).ok()?;
        let identity = profile.identity();
        let StoredProfile { kind, name, label, events_max, bytes_max, .. } = profile;
        let StoredLimits { events, bytes, overflow } = match notes.get(LIMITS_KEY) {
            Some(note) => postcard::from_bytes(note).ok()?,
            None => StoredLimits { events: events_max, bytes: bytes_max, overflow: Overflow::Reject },
        };
        let limits = QueueLimits { events, bytes, overflow };
        let memo = Value::from_json(notes.get(MEMO_KEY)?).ok()?;
        let named = Self::new(log, id, Profile { kind, name, label, identity, limits, stored: true }, memo, follower);
        let mut state = named.0.state.lock();
        for (tag, note) in notes.iter().filter_map(|(key, note)| Some((key.strip_prefix(INTEREST_KEY)?, note))) {
            let tag = u32::from_be_bytes(tag.try_into().ok()?);
            let (interest, live): (Interest, bool) = postcard::from_bytes(note).ok()?;
            if !live {
                state.ended.insert(tag);
            } else if let Err(error) = interest.compile().and_then(|wanted| {
                Ok(named.subscriber().subscribe(tag, Subscription { is_restored: true, ..wanted })?)
            }) {
                log::warn!(
                    "{}: its subscription to {:?} is not in force: {error}",
                    named.profile().label,
                    interest.pattern
                );
            }
            state.tags.insert(interest.clone(), tag);
            state.interests.insert(tag, interest);
        }
        drop(state);
        Some(named)
    }

    /// Writes a new one's first notes.
    pub(crate) fn save(&self, log: &Log) {
        let Profile { kind, name, label, identity, limits, stored: true } = self.0.profile.clone() else { return };
        let address = if let Location::Network(address) = identity.location { Some(address) } else { None };
        let user = if identity.is_broker() { Some(String::new()) } else { identity.user.as_deref().map(Into::into) };
        let (events_max, bytes_max) = (limits.events, limits.bytes);
        let profile = encode(&StoredProfile { kind, name, label, user, address, events_max, bytes_max });
        let memo = self.memo().to_string().into();
        let source = self.follower().map(|follower| follower.note());
        log.change(|catalog| {
            catalog.define(self.owner());
            if let Some((key, note)) = source {
                catalog.note(self.owner(), key, note);
            }
            catalog.note(self.owner(), PROFILE_KEY.into(), profile);
            catalog.note(self.owner(), MEMO_KEY.into(), Some(memo));
            if limits.overflow != Overflow::Reject {
                catalog.note(self.owner(), LIMITS_KEY.into(), encode_limits(limits));
            }
        });
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    pub(crate) fn follower(&self) -> Option<Arc<Follower>> {
        self.0.follower.clone()
    }

    /// The stream that it follows, if it was [made on one](crate::Store::follow).
    pub fn stream(&self) -> Option<&Stream> {
        self.0.follower.as_ref().map(|follower| &follower.stream)
    }

    /// Has a follower's events counted, once it can be found.
    pub(crate) fn begin_to_follow(&self) {
        if let Some(follower) = self.follower() {
            follower.begin();
            let _ = follower.stream.log().read(Some(Job::Count { consumer: self.0.id }));
        }
    }

    /// Ends once its changes so far, acknowledgements included, are on disk.
    pub(crate) fn sync(&self) -> Commit {
        self.0.log.upgrade().filter(|_| self.0.profile.stored).map_or_else(|| Commit::ended(Ok(())), |log| log.sync())
    }

    fn owner(&self) -> Owner {
        Owner::Consumer(self.0.id)
    }

    /// Its queue's limits now.
    pub fn limits(&self) -> QueueLimits {
        self.subscriber().limits()
    }

    /// Changes its queue's limits.
    pub fn set_limits(&self, limits: QueueLimits) {
        let _one_at_a_time = self.0.state.lock();
        self.write(LIMITS_KEY.into(), encode_limits(limits));
        self.subscriber().set_limits(limits);
    }

    /// What was fixed when it was made.
    pub fn profile(&self) -> &Profile {
        &self.0.profile
    }

    /// The core's subscriber, to attach to, acknowledge through, count or close.
    pub fn subscriber(&self) -> &Subscriber {
        &self.0.subscriber
    }

    /// Whatever its protocol keeps with it, such as a callback address. It is stored as JSON.
    pub fn memo(&self) -> Value {
        self.0.state.lock().memo.clone()
    }

    /// Replaces the memo.
    pub fn set_memo(&self, memo: Value) {
        let mut state = self.0.state.lock();
        self.write(MEMO_KEY.into(), Some(memo.to_string().into()));
        state.memo = memo;
    }

    /// Its subscriptions, with their tags, oldest first.
    pub fn interests(&self) -> Vec<(u32, Interest)> {
        let state = self.0.state.lock();
        let live = state.interests.iter().filter(|(tag, _)| !state.ended.contains(tag));
        live.map(|(&tag, interest)| (tag, interest.clone())).collect()
    }

    /// The subscription that a queued event's tag stands for, though it may have ended.
    pub fn interest(&self, tag: u32) -> Option<Interest> {
        self.0.state.lock().interests.get(&tag).cloned()
    }

    /// The tag of a subscription that is in force.
    pub fn tag_of(&self, interest: &Interest) -> Option<u32> {
        let state = self.0.state.lock();
        state.tags.get(interest).copied().filter(|tag| !state.ended.contains(tag))
    }

    /// The tag of its first subscription whose pattern matches `subject`.
    pub(crate) fn tag_for(&self, subject: &[u8]) -> Option<u32> {
        let matches = |interest: &Interest| Pattern::new(&interest.pattern).is_ok_and(|it| it.matches(subject));
        self.interests().into_iter().find(|(_, interest)| matches(interest)).map(|(tag, _)| tag)
    }

    /// Adds a subscription, unless it has that very one. Returns its tag.
    pub fn subscribe(&self, interest: Interest) -> Result<u32, InterestError> {
        if self.0.follower.is_some() {
            return Err(InterestError::Fixed);
        }
        let state = &mut *self.0.state.lock();
        let tag = match state.tags.get(&interest) {
            Some(tag) if !state.ended.contains(tag) => return Ok(*tag),
            Some(&tag) => tag,
            None => {
                let next = state.interests.last_key_value().map_or(Some(0), |(tag, _)| tag.checked_add(1));
                while (state.interests.len() >= INTERESTS_MAX || self.subscriber().queued().events == 0)
                    && let Some(oldest) = state.ended.pop_first()
                {
                    state.interests.remove(&oldest).map(|interest| state.tags.remove(&interest));
                    self.write(key_of(oldest), None);
                }
                next.filter(|_| state.interests.len() < INTERESTS_MAX).ok_or(InterestError::TooMany)?
            }
        };
        self.subscriber().subscribe(tag, interest.compile()?)?;
        self.write(key_of(tag), encode(&(&interest, true)));
        state.ended.remove(&tag);
        state.tags.insert(interest.clone(), tag);
        state.interests.insert(tag, interest);
        Ok(tag)
    }

    /// Ends a subscription. Its queued events stay queued.
    pub fn unsubscribe(&self, tag: u32) {
        let state = &mut *self.0.state.lock();
        if let Some(interest) = state.interests.get(&tag).filter(|_| self.0.follower.is_none()) {
            self.subscriber().unsubscribe(tag);
            self.write(key_of(tag), encode(&(interest, false)));
            state.ended.insert(tag);
        }
    }

    /// Stores something of its protocol's under `key`, or with `None` removes that. It does nothing
    /// unless the subscriber is stored.
    pub fn note(&self, key: &[u8], value: Option<Vec<u8>>) {
        self.write([NOTE_KEY, key].concat(), value);
    }

    /// What [`note`](Self::note) has stored, by key.
    pub fn notes(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let Some(log) = self.0.log.upgrade() else { return Vec::new() };
        let catalog = log.catalog.lock();
        let notes = catalog.definitions.get(&self.owner()).into_iter().flatten();
        notes.filter_map(|(key, value)| Some((key.strip_prefix(NOTE_KEY)?.into(), value.clone()))).collect()
    }

    fn write(&self, key: Vec<u8>, value: Option<Vec<u8>>) {
        if let Some(log) = self.0.log.upgrade().filter(|_| self.0.profile.stored) {
            log.change(|catalog| catalog.note(self.owner(), key, value));
        }
    }
}

fn key_of(tag: u32) -> Vec<u8> {
    [INTEREST_KEY, &tag.to_be_bytes()].concat()
}
