//! Logging in, logging in again, and logging out.

use std::sync::Arc;

use bellwire_core::value::Value;
use bellwire_core::{DropReason, Identity, Location};
use bellwire_net::Proof;
use bellwire_net::consumers::Consumer;
use bellwire_store::Profile;
use foldhash::HashMap;

use super::access::{Grant, denied};
use super::receivers::Receiver;
use super::{Call, Engine, Session, State, Waits, backlog};
use crate::callback::{self, Caller};
use crate::error::{Error, Result, code};
use crate::htpasswd::{self, Entry};
use crate::message::{now_nanos, time_text};
use crate::name::Name;
use crate::qos::ConnectQos;
use crate::socket::Line;
use crate::xml::{self, Element, Escaped};

/// The store's kind for sessions.
pub(super) const KIND: &str = "xmlblaster";
/// Who a login with no user is.
const ANONYMOUS: &str = "anonymous";

/// Who is logging in, as far as its wire knows.
pub(crate) struct Visitor {
    pub(crate) location: Location,
    /// Its connection, if that is SOCKET.
    pub(crate) line: Option<Arc<Line>>,
    /// The user and the password, if they came apart from the QoS.
    pub(crate) credentials: Option<(String, String)>,
}

impl Visitor {
    pub(crate) fn at(location: Location) -> Self {
        Self { location, line: None, credentials: None }
    }
}

/// A session's latest login.
pub(crate) struct Login {
    pub(crate) qos: ConnectQos,
    pub(crate) location: Location,
    pub(crate) line: Option<Arc<Line>>,
    pub(super) grant: Grant,
}

/// A login's outcome.
pub(crate) struct Welcome {
    pub(crate) session: Arc<Session>,
    /// The QoS to answer with, short of its end tag.
    qos: String,
}

impl Welcome {
    pub(crate) fn qos(&self, extra: &str) -> String {
        format!("{}{extra}</qos>", self.qos)
    }
}

impl Engine {
    pub(crate) async fn connect(self: Arc<Self>, qos: String, visitor: Visitor) -> Result<Welcome> {
        let Visitor { location, line, credentials } = visitor;
        let mut qos = ConnectQos::parse(&qos, self.options.queue_entries)?;
        if let Some((user, password)) = credentials {
            (qos.user, qos.password) = (Some(user).filter(|user| !user.is_empty()), password);
        }
        let user = qos.user.as_deref().map(Name::parse).transpose()?;
        let name = qos.name.clone().or(user.clone()).unwrap_or(Name { user: ANONYMOUS.into(), number: None });
        let user = user.map(|user| user.user).filter(|user| *user == name.user);
        let grant = self.authenticate(user, std::mem::take(&mut qos.password), location).await.inspect_err(|_| {
            self.throttled_log.warn(format_args!("xmlBlaster: refused a login as {name} from {location}"))
        })?;
        let login = Login { qos, location, line, grant };
        callback::check(&self, &login).await?;
        let mut waits = Waits::default();
        let (welcome, is_new) = self.open(name, login, &mut waits)?;
        if let Err(error) = waits.finish().await {
            if is_new {
                self.end(&mut self.state.lock(), &welcome.session, DropReason::NotStored);
            }
            return Err(error);
        }
        Ok(welcome)
    }

    /// Makes the session or resumes it. Returns whether it is new.
    fn open(self: &Arc<Self>, mut name: Name, login: Login, waits: &mut Waits) -> Result<(Welcome, bool)> {
        let state = &mut *self.state.lock();
        if state.closed {
            return Err(bellwire_core::Refusal::Stopping.into());
        }
        // The rules may have changed while the password was being checked.
        if !self.upholds(&login) {
            return Err(denied());
        }
        let (qos, mut others) = (&login.qos, state.users.get(&name.user).cloned().unwrap_or_default());
        // One that has just been given up may not have been taken out yet.
        for session in others.extract_if(.., |session| session.consumer.end_reason().is_some()) {
            self.end(state, &session, DropReason::Disconnected);
        }
        name.number = name.number.filter(|number| number.is_positive());
        let has_secret = |session: &Session| qos.secret.as_deref() == Some(&*session.secret());
        let is_meant =
            |session: &mut Arc<Session>| if name.number.is_some() { session.name == name } else { has_secret(session) };
        let resumed = others.extract_if(.., is_meant).next();
        if resumed.as_ref().is_some_and(|session| session.login().qos.same_client_only && !has_secret(session)) {
            return Err(Error::new(
                code::IDENTICAL_CLIENT,
                format_args!("only the client that made {name} may resume it"),
            ));
        }
        if qos.clear_sessions {
            for session in others.drain(..) {
                self.end(state, &session, DropReason::Disconnected);
            }
        }
        if resumed.is_none() && others.len() >= qos.sessions_max && name.user != ANONYMOUS {
            return Err(Error::new(
                code::MAX_SESSIONS,
                format_args!("{} has {} sessions already", name.user, others.len()),
            ));
        }
        let session = match resumed.clone() {
            Some(session) => {
                self.resume(state, &session, login)?;
                session
            }
            None => self.create(state, name, login)?,
        };
        let login = session.login();
        if session.is_stored() {
            session.consumer.set_memo(memo(&session, &login));
            waits.for_disk([session.consumer.sync()]);
        }
        let State { waiting, topics, .. } = state;
        waiting.hand_over(&session, topics, waits);
        let welcome = self.welcome(&session, &login.qos, resumed.is_some());
        self.begin(state, &session);
        Ok((welcome, resumed.is_none()))
    }

    fn resume(&self, state: &mut State, session: &Arc<Session>, login: Login) -> Result<()> {
        if session.is_locked() {
            // Whoever had the old password may have the old secret too.
            let secret = new_secret()?;
            state.sessions.remove(&*session.secret());
            state.sessions.insert(secret.clone(), session.clone());
            session.replace_secret(secret);
        }
        self.receivers.lock().update(&session.consumer.profile().label, Receiver::new(&session.name, &login.qos));
        session.set_limits(login.qos.queue);
        session.resume(login);
        self.recheck_subscriptions(state, session);
        Ok(())
    }

    pub(super) fn begin(self: &Arc<Self>, state: &mut State, session: &Arc<Session>) {
        let qos = &session.login().qos;
        if qos.addresses.iter().all(|address| address.active) {
            session.dispatch(self)
        } else {
            session.hold_back()
        }
        self.tidy_within(state, qos.timeout);
    }

    fn create(&self, state: &mut State, mut name: Name, login: Login) -> Result<Arc<Session>> {
        state.numbers_used += 1;
        name.number = name.number.or(Some(-state.numbers_used));
        let label = self.receivers.lock().label_for(&Receiver::new(&name, &login.qos));
        let profile = Profile {
            identity: Identity { user: Some(name.user.as_str().into()), location: login.location },
            limits: login.qos.queue,
            ..self.consumers.profile(new_secret()?, label, login.qos.persistent)
        };
        let consumer =
            self.consumers.create(profile, Value::Null).map_err(|error| Error::new(code::EXHAUSTED, error))?;
        Ok(self.enrol(state, name, consumer, login))
    }

    fn enrol(&self, state: &mut State, name: Name, consumer: Consumer, login: Login) -> Arc<Session> {
        let memo = consumer.memo();
        let secret = memo.field("secret").and_then(Value::as_text).unwrap_or(&consumer.profile().name).to_owned();
        self.receivers.lock().add(&consumer.profile().label, Receiver::new(&name, &login.qos));
        let session = Session::new(self, &secret, name, consumer, login);
        state.sessions.insert(secret, session.clone());
        state.users.entry(session.name.user.clone()).or_default().push(session.clone());
        session
    }

    fn welcome(&self, session: &Arc<Session>, qos: &ConnectQos, resumed: bool) -> Welcome {
        let node = &self.options.node_id;
        let qos = format!(
            "<qos><securityService type='htpasswd' version='1.0'><user>{}</user><passwd></passwd></securityService>{}{}\
             <instanceId>/xmlBlaster/node/{node}/instanceId/{}</instanceId>{}{}\
             <clientProperty name='__cbQueueNumOfEntries' type='long'>{}</clientProperty>\
             <clientProperty name='__rcvTimestampStr'>{}</clientProperty>",
            Escaped(&session.name.user),
            if session.is_stored() { "<persistent/>" } else { "" },
            if resumed { "<reconnected/>" } else { "" },
            self.started / 1_000_000,
            qos.session_element(&session.name.absolute(node), &session.secret()),
            qos.echoed,
            session.queued_events(),
            format_args!("{}Z", time_text(now_nanos())),
        );
        Welcome { session: session.clone(), qos }
    }

    /// Ends a session, and drops its queue for `reason`.
    pub(super) fn end(self: &Arc<Self>, state: &mut State, session: &Arc<Session>, reason: DropReason) {
        if !session.mark_ended() {
            return;
        }
        state.sessions.remove(&*session.secret());
        if let Some(others) = state.users.get_mut(&session.name.user) {
            others.retain(|other| !Arc::ptr_eq(other, session));
            if others.is_empty() {
                state.users.remove(&session.name.user);
            }
        }
        session.backlogs.lock().remove_from(0, reason);
        session.consumer.remove(reason);
        let subscriptions = std::mem::take(&mut *session.book.lock()).by_tag;
        for subscription in subscriptions.values() {
            let _ = state.topics.unsubscribe(subscription);
        }
        self.after_change(state);
        self.receivers.lock().end(&session.consumer.profile().label, state.dead_letter_subscriber.is_some());
    }

    /// Takes up the sessions that were stored.
    pub(super) fn restore_sessions(self: &Arc<Self>) {
        let state = &mut *self.state.lock();
        let entries = self.password_entries();
        let (mut sessions, mut backlogs) = (Vec::new(), HashMap::<String, Vec<_>>::default());
        for consumer in self.consumers.all() {
            match backlog::owner_of(&consumer) {
                Some((owner, target)) => backlogs.entry(owner.into()).or_default().push((target, consumer)),
                None => sessions.push(consumer),
            }
        }
        for consumer in sessions {
            let Some((name, login)) = self.read_memo(&consumer, entries.as_deref()) else {
                log::warn!("{}: ended, since its login was cut short", consumer.profile().label);
                consumer.remove(DropReason::Disconnected);
                continue;
            };
            state.numbers_used = state.numbers_used.max(-name.number.unwrap_or(0));
            let session = self.enrol(state, name, consumer, login);
            for (target, backlog) in backlogs.remove(&session.consumer.profile().name).unwrap_or_default() {
                session.backlogs.lock().insert(target, backlog);
            }
            self.restore_subscriptions(state, &session);
            self.recheck_session(state, &session, entries.as_deref());
            self.begin(state, &session);
        }
        for (_, orphan) in backlogs.values().flatten() {
            orphan.remove(DropReason::Disconnected);
        }
        self.after_change(state);
    }

    fn read_memo(&self, consumer: &Consumer, entries: Option<&[Entry]>) -> Option<(Name, Login)> {
        let memo = consumer.memo();
        let qos = ConnectQos::parse(memo.field("qos")?.as_text()?, self.options.queue_entries).ok()?;
        let (name, location) = (qos.name.clone()?, Consumer::read_client(memo.field("client")?)?);
        // A memo from before logins were recorded has neither fingerprint, and is taken at its word.
        let proof = match memo.field("proof").map(Value::as_text) {
            Some(recorded) => recorded.map(|text| Proof { user: name.user.as_str().into(), fingerprint: text.into() }),
            None => self.runtime.access().presumed_proof(&name.user),
        };
        let file_fingerprint = match memo.field("file_proof").map(Value::as_text) {
            Some(recorded) => recorded.map(String::from),
            None => entries.and_then(|entries| htpasswd::fingerprint_of(entries, &name.user)),
        };
        let rights = entries.and_then(|entries| htpasswd::rights_of(entries, &name.user)).unwrap_or_default();
        Some((name, Login { qos, location, line: None, grant: Grant { proof, file_fingerprint, rights } }))
    }
}

fn new_secret() -> Result<String> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(|error| Error::new(code::EXHAUSTED, error))?;
    Ok(format!("sessionId:{:032x}", u128::from_ne_bytes(random)))
}

/// All of a login but its password.
fn memo(session: &Session, Login { qos, location, grant, .. }: &Login) -> Value {
    let text = format!("<qos>{}{}</qos>", qos.session_element(&session.name.to_string(), ""), qos.echoed);
    Value::fields([
        ("qos", text.into()),
        ("client", Consumer::write_client(*location)),
        ("secret", (*session.secret()).into()),
        ("proof", grant.proof.as_ref().map_or(Value::Null, |proof| proof.fingerprint.as_str().into())),
        ("file_proof", grant.file_fingerprint.as_deref().map_or(Value::Null, Value::from)),
    ])
}

impl Login {
    pub(crate) fn caller<'a>(&'a self, engine: &'a Engine) -> Caller<'a> {
        Caller { runtime: &engine.runtime, client: self.location, line: self.line.as_ref() }
    }
}

impl Call<'_> {
    pub(super) fn disconnect(self, qos: &str) -> Result<()> {
        // Leaving must work, whatever the QoS.
        let all = xml::parse_qos(qos).is_ok_and(|qos| qos.root_element().flag("clearSessions") == Some(true));
        let state = &mut *self.engine.state.lock();
        let of_user = state.users.get(&self.session.name.user).filter(|_| all && self.session.name.user != ANONYMOUS);
        for session in of_user.cloned().unwrap_or_else(|| vec![self.session.clone()]) {
            self.engine.end(state, &session, DropReason::Disconnected);
            self.waits.for_disk([session.consumer.sync()]);
        }
        Ok(())
    }
}
