//! The session layer that every wire leads to.
//!
//! Locks are taken in the order `gate`, `state`, and then a session's `book`, `backlogs` and
//! `state`. Publishing to the core may
//! [record events](foreign), so it is never done under `state`.

mod access;
mod admin;
mod backlog;
mod dead;
mod delivery;
mod foreign;
mod login;
mod owned;
mod publish;
mod query;
mod receive;
mod receivers;
mod session;
mod spread;
mod storage;
mod subscribe;
mod topics;
mod upgrade;
mod waiting;

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bellwire_core::{Action, Channel, Commit, DropReason, QueueLimits, Subscriber, Ticket};
use bellwire_net::consumers::Consumers;
use bellwire_net::{Runtime, ThrottledLog, Watch};
use bellwire_store::Store;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

pub(crate) use login::{Login, Visitor};
pub(crate) use session::Session;

use crate::error::{Error, Result, code};
use crate::key::Subject;
use crate::message::now_nanos;
use crate::{Unit, XmlBlasterOptions, qos};
use receivers::Receivers;
use storage::Storage;
use topics::Topics;
use waiting::Waiting;

/// Sessions and topics are looked over at most this often.
const TIDY_INTERVAL: Duration = Duration::from_millis(200);

/// What a session can be asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    Publish,
    PublishArray,
    PublishOneway,
    Subscribe,
    Unsubscribe,
    Get,
    Erase,
    Disconnect,
}

impl Method {
    pub(crate) fn named(name: &str) -> Option<Self> {
        use Method::*;
        let names =
            ["publish", "publishArr", "publishOneway", "subscribe", "unSubscribe", "get", "erase", "disconnect"];
        let methods = [Publish, PublishArray, PublishOneway, Subscribe, Unsubscribe, Get, Erase, Disconnect];
        names.iter().position(|known| known.eq_ignore_ascii_case(name)).map(|index| methods[index])
    }

    /// The one that a password file's word on this one is about.
    pub(crate) fn right(self) -> Self {
        if matches!(self, Self::PublishArray | Self::PublishOneway) { Self::Publish } else { self }
    }
}

pub(crate) struct Engine {
    pub(crate) runtime: Runtime,
    pub(crate) options: XmlBlasterOptions,
    pub(crate) throttled_log: ThrottledLog,
    consumers: Consumers,
    /// When it started. Clients tell a restart by it.
    started: u64,
    last_time: AtomicU64,
    /// Publishers hold it from recording a message to routing it, and subscribing takes it alone.
    /// So a new subscription gets each message once: as an initial update, or as it is published.
    gate: RwLock<()>,
    state: Mutex<State>,
    tidy_sooner: Notify,
    /// For dead messages.
    channel: Channel,
    receivers: Mutex<Receivers>,
    access_watch: OnceLock<Watch>,
}

struct State {
    /// By secret.
    sessions: HashMap<String, Arc<Session>>,
    users: HashMap<String, Vec<Arc<Session>>>,
    numbers_used: i64,
    topics: Topics,
    waiting: Waiting,
    /// Takes dead letters, while anybody wants dead messages.
    dead_letter_subscriber: Option<Subscriber>,
    tidy_at: Option<Instant>,
    closed: bool,
}

/// What must happen before a call may be answered.
enum Wait {
    Channel(Ticket),
    Disk(Commit),
}

#[derive(Default)]
struct Waits(Vec<Wait>);

impl Waits {
    fn for_disk(&mut self, commit: impl IntoIterator<Item = Commit>) {
        self.0.extend(commit.into_iter().map(Wait::Disk));
    }

    async fn finish(self) -> Result<()> {
        for wait in self.0 {
            match wait {
                Wait::Channel(ticket) => ticket.await?,
                Wait::Disk(commit) => commit.await?,
            }
        }
        Ok(())
    }
}

/// An answer that is a QoS alone.
fn bare(qos: impl Into<std::borrow::Cow<'static, str>>) -> Unit<'static> {
    Unit { qos: qos.into(), ..Unit::default() }
}

/// Takes up the stored topics, their histories, and the messages that wait for a login.
fn restore_messages(store: &Store, options: &XmlBlasterOptions) -> io::Result<(Topics, Waiting)> {
    let storage = Storage::open(store);
    let unreadable =
        |error: io::Error| io::Error::new(error.kind(), format!("cannot read xmlBlaster's stored messages: {error}"));
    let mut messages = storage.read_messages().map_err(unreadable)?;
    messages.extend(upgrade::move_notes_to_archive(&storage, &messages));
    messages.sort_by_key(|stored| stored.key);
    let (mut topics, mut waiting) = (Topics::restore(options, storage), Waiting::default());
    for mut stored in messages {
        match stored.receiver.take() {
            Some(receiver) => waiting.restore(receiver, stored, &mut topics),
            None => topics.restore_message(stored),
        }
    }
    Ok((topics, waiting))
}

impl Engine {
    pub(crate) fn start(runtime: &Runtime, store: &Store, options: XmlBlasterOptions) -> io::Result<Arc<Self>> {
        let (topics, waiting) = restore_messages(store, &options)?;
        let state = State {
            sessions: HashMap::default(),
            users: HashMap::default(),
            numbers_used: 0,
            topics,
            waiting,
            dead_letter_subscriber: None,
            tidy_at: None,
            closed: false,
        };
        let engine = Arc::new(Self {
            runtime: runtime.clone(),
            options,
            throttled_log: ThrottledLog::default(),
            consumers: Consumers::new(runtime, store, login::KIND),
            started: now_nanos(),
            last_time: AtomicU64::new(0),
            gate: RwLock::default(),
            state: Mutex::new(state),
            tidy_sooner: Notify::new(),
            channel: runtime.hub().channel("xmlBlaster", QueueLimits::default()),
            receivers: Mutex::default(),
            access_watch: OnceLock::new(),
        });
        engine.restore_sessions();
        let watcher = Arc::downgrade(&engine);
        engine.access_watch.get_or_init(|| {
            runtime.access().watch(move |_| {
                if let Some(engine) = watcher.upgrade() {
                    engine.recheck_sessions();
                }
            })
        });
        engine.record_foreign_events();
        let tidier = engine.clone();
        runtime.spawn(async move || {
            loop {
                match tidier.tidy() {
                    Some(pause) => _ = tokio::time::timeout(pause, tidier.tidy_sooner.notified()).await,
                    None => tidier.tidy_sooner.notified().await,
                }
                tokio::time::sleep(TIDY_INTERVAL).await;
            }
        });
        Ok(engine)
    }

    /// The time in nanoseconds since the Unix epoch. No two messages get the same.
    pub(crate) fn next_time(&self) -> u64 {
        let later = |last: u64, now: u64| now.max(last + 1);
        let now = now_nanos();
        later(self.last_time.fetch_update(Relaxed, Relaxed, |last| Some(later(last, now))).unwrap_or(now), now)
    }

    pub(crate) fn session(&self, secret: &str) -> Result<Arc<Session>> {
        self.state.lock().sessions.get(secret).cloned().ok_or_else(no_session)
    }

    /// Acts at once, so that calls take effect in the order made. The future has the answers, each
    /// a QoS unless it is to `get`, once the disk and any full queue have taken their part.
    pub(crate) fn perform(
        self: &Arc<Self>,
        session: Result<Arc<Session>>,
        method: Method,
        units: &[Unit<'_>],
    ) -> impl Future<Output = Result<Vec<Unit<'static>>>> + use<> {
        let (mut waits, nothing, mut reception) = (Waits::default(), Unit::default(), None);
        let Unit { key, qos, .. } = units.first().unwrap_or(&nothing);
        let answers = session.and_then(|session| {
            let login = session.touch().ok_or_else(no_session)?;
            let call = Call { engine: self, session: &session, login: &login, method, waits: &mut waits };
            match method {
                Method::Publish | Method::PublishArray | Method::PublishOneway => call.publish(units),
                Method::Subscribe => call.subscribe(key, qos).map(|answer| vec![bare(answer)]),
                Method::Unsubscribe => call.unsubscribe(key),
                Method::Get => call.get(key, qos, &mut reception),
                Method::Erase => call.erase(key, qos),
                Method::Disconnect => call.disconnect(qos).map(|()| vec![bare(qos::OK)]),
            }
        });
        let oneway = (method == Method::PublishOneway).then(|| (self.clone(), units.len()));
        let receiving = reception.map(|reception| Box::pin(reception.finish(self.clone())));
        async move {
            if let Some(receiving) = receiving {
                return receiving.await;
            }
            // A oneway call's single messages are counted where they fail.
            if let (Some((engine, count)), Err(error)) = (&oneway, &answers) {
                engine.count_refused(*count, error);
            }
            waits.finish().await.and(answers)
        }
    }

    /// For messages whose publisher cannot be told.
    pub(crate) fn count_refused(&self, messages: usize, error: &Error) {
        self.channel.count_dropped(messages, DropReason::Refused, &error.to_string());
    }

    /// Has sessions and topics looked over within `pause`.
    fn tidy_within(&self, state: &mut State, pause: Option<Duration>) {
        let at = pause.and_then(|pause| Instant::now().checked_add(pause));
        if at.is_some_and(|at| state.tidy_at.is_none_or(|planned| at < planned)) {
            state.tidy_at = at;
            self.tidy_sooner.notify_one();
        }
    }

    /// Ends what has timed out, and returns how long it is until more may.
    fn tidy(self: &Arc<Self>) -> Option<Duration> {
        let state = &mut *self.state.lock();
        let timed_out: Vec<_> =
            state.sessions.values().filter(|session| session.time_left() == Some(Duration::ZERO)).cloned().collect();
        for session in timed_out {
            log::info!("xmlBlaster session {}: timed out", session.name);
            self.end(state, &session, DropReason::Disconnected);
        }
        let pause = state.sessions.values().filter_map(|session| session.time_left()).chain(state.topics.tidy()).min();
        state.tidy_at = pause.and_then(|pause| Instant::now().checked_add(pause));
        pause
    }

    /// Stored sessions make no more calls, and stay as they are for the next start.
    pub(crate) fn close(&self) {
        let state = &mut *self.state.lock();
        state.closed = true;
        self.consumers.close();
        if let lost @ 1.. = state.waiting.count_unstored() {
            self.channel.count_dropped(lost, DropReason::Shutdown, "they were waiting for a login");
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.consumers.is_closed()
    }
}

fn no_session() -> Error {
    Error::new(code::ACCESS_DENIED, "the session id is not valid; log in again")
}

/// One call of one session.
struct Call<'a> {
    engine: &'a Arc<Engine>,
    session: &'a Arc<Session>,
    login: &'a Login,
    method: Method,
    waits: &'a mut Waits,
}

impl Call<'_> {
    /// Asks the password file. `url` names the topics.
    fn authorize(&self, url: impl Fn() -> String) -> Result<()> {
        let refusal = || {
            Error::new(code::NOT_AUTHORIZED, format_args!("{} may not make this call on {}", self.session.name, url()))
        };
        self.login.grant.rights.allow(self.method, &url).then_some(()).ok_or_else(refusal)
    }

    /// Asks the broker's own permissions.
    fn check(&self, action: Action, subject: &Subject) -> Result<()> {
        Ok(self.engine.runtime.hub().check(self.session.identity(), action, subject.as_bytes())?)
    }
}
