//! Logging in, logging in again, and logging out.

use std::sync::Arc;

use bellwire_core::value::Value;
use bellwire_core::{DropReason, Identity, Location};
use bellwire_net::Credentials;
use bellwire_store::{Named, Profile};

use super::{Call, Engine, Session, State, Waits, dead};
use crate::callback::{self, Caller};
use crate::error::{Error, Result, code};
use crate::htpasswd::{self, Entry, Rights};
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
    pub(super) rights: Rights,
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
        let rights = self
            .authenticate(user.filter(|user| user.user == name.user), std::mem::take(&mut qos.password), location)
            .await;
        let rights = rights.inspect_err(|_| {
            self.complaints.warn(format_args!("xmlBlaster: refused a login as {name} from {location}"))
        })?;
        let login = Login { qos, location, line, rights };
        callback::check(&self, &login).await?;
        let mut waits = Waits::default();
        let (welcome, is_new) = self.open(name, login, &mut waits)?;
        if let Err(error) = waits.finish().await {
            is_new.then(|| self.end(&mut self.state.lock(), &welcome.session, DropReason::NotStored));
            return Err(error);
        }
        Ok(welcome)
    }

    /// The broker's users and the password file each have a say, if they are there.
    async fn authenticate(&self, name: Option<Name>, password: String, location: Location) -> Result<Rights> {
        let denied =
            || Error::new(code::ACCESS_DENIED, "the user or the password is wrong, or the session is another user's");
        let user = || name.clone().map(|name| name.user).ok_or_else(denied);
        if self.shell.access().demands_login(location) {
            self.shell.access().log_in(Credentials::Password(user()?, password.clone())).await.ok_or_else(denied)?;
        }
        let Some(path) = self.options.htpasswd.clone() else { return Ok(Rights::default()) };
        let user = user()?;
        let check = move || {
            let entries = htpasswd::read(&path).inspect_err(|error| log::error!("{error}")).ok()?;
            htpasswd::verify(&entries, &user, &password).then(|| htpasswd::rights_of(&entries, &user))?
        };
        bellwire_net::compute(check).await.flatten().ok_or_else(denied)
    }

    /// Makes the session or resumes it. Returns whether it is new.
    fn open(self: &Arc<Self>, mut name: Name, login: Login, waits: &mut Waits) -> Result<(Welcome, bool)> {
        let state = &mut *self.state.lock();
        if state.closed {
            return Err(bellwire_core::Refusal::Stopping.into());
        }
        let (qos, mut others) = (&login.qos, state.users.get(&name.user).cloned().unwrap_or_default());
        // One that has just been given up may not have been taken out yet.
        for session in others
            .extract_if(.., |session| matches!(session.subscriber().stats().status, bellwire_core::Status::Closed(_)))
        {
            self.end(state, &session, DropReason::Disconnected);
        }
        name.number = name.number.filter(|number| number.is_positive());
        let has_secret = |session: &Session| qos.secret.as_ref() == Some(&session.secret);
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
            others.drain(..).for_each(|session| self.end(state, &session, DropReason::Disconnected));
        }
        if resumed.is_none() && others.len() >= qos.sessions_max && name.user != ANONYMOUS {
            return Err(Error::new(
                code::MAX_SESSIONS,
                format_args!("{} has {} sessions already", name.user, others.len()),
            ));
        }
        let session = match resumed.clone() {
            Some(session) => (session.resume(login), session).1,
            None => self.create(state, name, login)?,
        };
        let login = session.login();
        if session.is_stored() {
            session.named.set_memo(memo(&session, &login));
            waits.for_disk([self.store.sync(&session.named)]);
        }
        let State { waiting, topics, .. } = state;
        waiting.hand_over(&session, topics, waits);
        let welcome = self.welcome(&session, &login.qos, resumed.is_some());
        self.begin(state, &session);
        Ok((welcome, resumed.is_none()))
    }

    fn begin(self: &Arc<Self>, state: &mut State, session: &Arc<Session>) {
        let qos = &session.login().qos;
        if qos.addresses.iter().all(|address| address.active) {
            session.dispatch(self)
        } else {
            session.hold_back()
        }
        self.tidy_within(state, qos.timeout);
    }

    fn create(&self, state: &mut State, mut name: Name, login: Login) -> Result<Arc<Session>> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|error| Error::new(code::EXHAUSTED, error))?;
        state.numbers_used += 1;
        name.number = name.number.or(Some(-state.numbers_used));
        let profile = Profile {
            kind: KIND.into(),
            name: format!("sessionId:{:032x}", u128::from_ne_bytes(random)),
            label: dead::label(&name, &login.qos),
            identity: Identity { user: Some(name.user.as_str().into()), location: login.location },
            limits: login.qos.queue,
            stored: login.qos.persistent && self.store.has_disk(),
        };
        let named = self.store.create(profile, Value::Null).map_err(|error| Error::new(code::EXHAUSTED, error))?;
        Ok(self.enrol(state, name, named, login))
    }

    fn enrol(&self, state: &mut State, name: Name, named: Named, login: Login) -> Arc<Session> {
        let session = Session::new(self, named.profile().name.clone(), name, named, login);
        state.sessions.insert(session.secret.clone(), session.clone());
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
            qos.session_element(&session.name.absolute(node), &session.secret),
            qos.echoed,
            session.subscriber().queued().events,
            format_args!("{}Z", time_text(now_nanos())),
        );
        Welcome { session: session.clone(), qos }
    }

    /// Ends a session, and drops its queue for `reason`.
    pub(super) fn end(self: &Arc<Self>, state: &mut State, session: &Arc<Session>, reason: DropReason) {
        if !session.mark_ended() {
            return;
        }
        state.sessions.remove(&session.secret);
        if let Some(others) = state.users.get_mut(&session.name.user) {
            others.retain(|other| !Arc::ptr_eq(other, session));
            others.is_empty().then(|| state.users.remove(&session.name.user));
        }
        session.subscriber().close(reason);
        let subscriptions = std::mem::take(&mut *session.book.lock()).by_tag;
        subscriptions.values().for_each(|subscription| _ = state.topics.unsubscribe(subscription));
        self.after_change(state);
    }

    /// Takes up the topics, messages and sessions that were stored.
    pub(super) fn restore(self: &Arc<Self>) {
        let state = &mut *self.state.lock();
        state.topics.restore();
        state.waiting.restore(&mut state.topics);
        let entries = self.options.htpasswd.as_deref().map(|path| htpasswd::read(path).unwrap_or_default());
        for named in self.store.all(KIND) {
            let Some((name, login)) = self.read_memo(&named, entries.as_deref()) else {
                log::warn!(
                    "{}: ended, since its user may no longer log in, or its login was cut short",
                    named.profile().label
                );
                named.subscriber().close(DropReason::Disconnected);
                continue;
            };
            state.numbers_used = state.numbers_used.max(-name.number.unwrap_or(0));
            let session = self.enrol(state, name, named, login);
            self.restore_subscriptions(state, &session);
            self.begin(state, &session);
        }
        self.after_change(state);
    }

    fn read_memo(&self, named: &Named, entries: Option<&[Entry]>) -> Option<(Name, Login)> {
        let memo = named.memo();
        let qos = ConnectQos::parse(memo.field("qos")?.as_text()?, self.options.queue_entries).ok()?;
        let (name, address) = (qos.name.clone()?, memo.field("client")?.as_text().map(str::parse).transpose().ok()?);
        let rights = entries.map_or(Some(Rights::default()), |entries| htpasswd::rights_of(entries, &name.user))?;
        Some((
            name,
            Login { qos, location: address.map_or(Location::UnixSocket, Location::Network), line: None, rights },
        ))
    }
}

/// All of a login but its password.
fn memo(session: &Session, Login { qos, location, .. }: &Login) -> Value {
    let text = format!("<qos>{}{}</qos>", qos.session_element(&session.name.to_string(), ""), qos.echoed);
    let client = if let Location::Network(address) = location { address.to_string().into() } else { Value::Null };
    Value::fields([("qos", text.into()), ("client", client)])
}

impl Login {
    pub(crate) fn caller<'a>(&'a self, engine: &'a Engine) -> Caller<'a> {
        Caller { shell: &engine.shell, client: self.location, line: self.line.as_ref() }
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
            self.waits.for_disk([self.engine.store.sync(&session.named)]);
        }
        Ok(())
    }
}
