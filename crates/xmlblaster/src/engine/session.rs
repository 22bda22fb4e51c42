//! A login session: its login, its queue and its subscriptions.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bellwire_core::{Channel, DropReason, Identity, QueueLimits, Subscriber};
use bellwire_net::consumers::Consumer;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::backlog::Backlogs;
use super::subscribe::Subscription;
use super::{Engine, Login};
use crate::name::Name;
use crate::xml::Escaped;

/// What a publisher may have accepted but not routed. More would only hide the back pressure.
const CHANNEL_BYTES: usize = 1 << 20;
/// How many ended subscriptions are remembered for the sake of their queued messages.
const ENDED_MAX: usize = 4096;

pub(crate) struct Session {
    pub(crate) name: Name,
    /// Its absolute name, escaped for XML.
    pub(crate) sender: String,
    pub(super) consumer: Consumer,
    pub(super) channel: Channel,
    state: Mutex<State>,
    pub(super) book: Mutex<Book>,
    pub(super) backlogs: Mutex<Backlogs>,
}

struct State {
    /// What its calls name it by.
    secret: Arc<str>,
    login: Arc<Login>,
    last_call: Instant,
    /// True while its login does not hold. It then takes no calls and makes none, and its messages queue.
    locked: bool,
    ended: bool,
}

/// A session's subscriptions. Tag 0 is for point-to-point messages.
#[derive(Default)]
pub(super) struct Book {
    /// It has ended ones too, while their messages may be queued.
    pub(super) by_tag: HashMap<u32, Arc<Subscription>>,
    pub(super) by_id: HashMap<String, u32>,
    pub(super) by_url: HashMap<String, HashSet<u32>>,
    pub(super) ended: VecDeque<u32>,
    pub(super) tags_used: u32,
}

impl Session {
    pub(super) fn new(engine: &Engine, secret: &str, name: Name, consumer: Consumer, login: Login) -> Arc<Self> {
        let limits = QueueLimits { bytes: CHANNEL_BYTES, ..QueueLimits::default() };
        Arc::new(Self {
            sender: Escaped(&name.absolute(&engine.options.node_id)).to_string(),
            name,
            channel: engine.runtime.hub().channel(&*consumer.profile().label, limits),
            consumer,
            state: Mutex::new(State {
                secret: secret.into(),
                login: login.into(),
                last_call: Instant::now(),
                locked: false,
                ended: false,
            }),
            book: Mutex::default(),
            backlogs: Mutex::default(),
        })
    }

    pub(crate) fn subscriber(&self) -> &Subscriber {
        self.consumer.subscriber()
    }

    /// Those in its own queue and in its backlogs.
    pub(super) fn queued_events(&self) -> usize {
        let backlogs = self.backlogs.lock();
        self.subscriber().queued().events + backlogs.queued_events()
    }

    pub(super) fn set_limits(&self, limits: QueueLimits) {
        let backlogs = self.backlogs.lock();
        self.consumer.set_limits(limits);
        for (_, backlog) in backlogs.all() {
            backlog.set_limits(limits);
        }
    }

    pub(super) fn identity(&self) -> &Identity {
        &self.consumer.profile().identity
    }

    pub(super) fn is_stored(&self) -> bool {
        self.consumer.profile().stored
    }

    pub(crate) fn login(&self) -> Arc<Login> {
        self.state.lock().login.clone()
    }

    pub(crate) fn secret(&self) -> Arc<str> {
        self.state.lock().secret.clone()
    }

    pub(crate) fn has_secret(&self, secret: &[u8]) -> bool {
        self.state.lock().secret.as_bytes() == secret
    }

    pub(super) fn replace_secret(&self, secret: String) {
        self.state.lock().secret = secret.into();
    }

    pub(super) fn resume(&self, login: Login) {
        let mut state = self.state.lock();
        (state.login, state.last_call, state.locked) = (login.into(), Instant::now(), false);
        self.subscriber().set_failure(None);
    }

    pub(super) fn is_locked(&self) -> bool {
        self.state.lock().locked
    }

    /// Returns whether it was locked before.
    pub(super) fn set_locked(&self, locked: bool) -> bool {
        let was_locked = std::mem::replace(&mut self.state.lock().locked, locked);
        if locked != was_locked {
            self.hold_back();
            self.subscriber().set_failure(locked.then(|| "its login no longer holds".into()));
        }
        was_locked
    }

    /// Notes a call, and returns the login that it is made under, unless the session is locked or has ended.
    pub(super) fn touch(&self) -> Option<Arc<Login>> {
        let mut state = self.state.lock();
        if state.ended || state.locked {
            return None;
        }
        state.last_call = Instant::now();
        Some(state.login.clone())
    }

    pub(super) fn time_left(&self) -> Option<Duration> {
        let state = self.state.lock();
        Some(state.login.qos.timeout?.saturating_sub(state.last_call.elapsed()))
    }

    /// Returns whether it had not ended before.
    pub(super) fn mark_ended(&self) -> bool {
        !std::mem::replace(&mut self.state.lock().ended, true)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.state.lock().ended
    }

    /// The id of the subscription that a queued message is for, escaped, and whether that is oneway.
    pub(crate) fn describe(&self, tag: u32) -> (Arc<str>, bool) {
        let book = self.book.lock();
        let unknown = || (if tag == 0 { "__subId:PtP" } else { "__subId:ended" }.into(), false);
        book.by_tag
            .get(&tag)
            .map_or_else(unknown, |subscription| (subscription.escaped_id.clone(), subscription.qos.oneway))
    }

    /// Forgets ended subscriptions, as far as no queued message can need them.
    pub(super) fn forget_ended(&self, book: &mut Book) {
        let kept = if self.queued_events() == 0 { 0 } else { ENDED_MAX };
        for tag in book.ended.drain(..book.ended.len().saturating_sub(kept)) {
            book.by_tag.remove(&tag);
            self.consumer.note(&tag.to_be_bytes(), None);
        }
    }

    /// Its SOCKET connection has closed, with no `disconnect`.
    pub(crate) fn on_line_closed(self: &Arc<Self>, engine: &Arc<Engine>) {
        let state = &mut *engine.state.lock();
        if state.closed || self.is_locked() {
            return;
        }
        if self.login().qos.addresses.is_empty() && self.name.number.is_some_and(i64::is_negative) {
            engine.end(state, self, DropReason::Disconnected);
        } else {
            self.subscriber().probe();
        }
    }
}
