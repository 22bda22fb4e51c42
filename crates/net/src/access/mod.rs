//! Who may connect, and what they may do. Every protocol asks here.

pub(crate) mod callback_rule;
pub(crate) mod grant;
#[cfg(feature = "secure")]
pub(crate) mod login;
#[cfg(feature = "secure")]
pub(crate) mod login_queue;

use std::collections::BTreeMap;
use std::io;
use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bellwire_core::subject::{self, INBOX_PREFIX, Pattern, is_brokers_own};
use bellwire_core::{Action, Identity, Location, Permissions};
use ipnet::IpNet;
use parking_lot::RwLock;

use crate::access::grant::Watchers;
use crate::{HostPort, ThrottledLog};

/// The subjects that somebody may use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rights {
    /// Only a pattern that starts with `$BW.` covers the broker's own subjects.
    pub publish: Vec<Pattern>,
    /// A subscription must lie wholly within one of these.
    pub subscribe: Vec<Pattern>,
}

/// Somebody who may log in, in any of the ways that are set.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct User {
    /// The bcrypt hash of a password.
    pub password: Option<String>,
    /// The SHA-256 hash of a token, as `sha256:` and hex.
    pub token: Option<String>,
    /// A DNS name or address that its client certificate is for.
    pub certificate: Option<String>,
    /// What it may do.
    pub rights: Rights,
}

/// How access is set up. By default, whoever is on this machine may do anything.
#[derive(Clone, Default)]
pub struct AccessOptions {
    /// Whether a listener beyond loopback may serve anybody who reaches it.
    pub open: bool,
    /// Where clients that do not log in may be, besides on this machine.
    pub networks: Vec<IpNet>,
    /// What those may do. With `None` it is anything, or once there are users, only their own wires' subjects.
    pub guests: Option<Rights>,
    /// By name. With any, every protocol that has a login demands it.
    pub users: BTreeMap<String, User>,
    /// Certificates.
    #[cfg(feature = "secure")]
    pub tls: crate::TlsOptions,
}

pub(crate) struct Rules {
    pub(crate) options: AccessOptions,
    #[cfg(feature = "secure")]
    pub(crate) tls: crate::tls::Configs,
    /// By user, a quick hash of the password that last worked. An HTTP client sends it with every request.
    #[cfg(feature = "secure")]
    pub(crate) proven: parking_lot::Mutex<BTreeMap<String, String>>,
}

/// One broker's rules, which can be replaced while it runs.
pub struct Access {
    rules: RwLock<Arc<Rules>>,
    /// So that a broker with no users or guests' rights takes no lock to allow a publish.
    limits_subjects: AtomicBool,
    /// An embedder's own check, which applies as well.
    also: Option<Arc<dyn Permissions>>,
    /// For clients that are turned away.
    pub throttled_log: ThrottledLog,
    /// For refused operations, apart so that those cannot push failed logins out of the log.
    refusals: ThrottledLog,
    pub(crate) watchers: Watchers,
}

impl AccessOptions {
    /// Checks that the listener `wire` on `address` is not open to strangers by accident.
    pub fn check_listener(&self, wire: &str, address: &HostPort, has_login: bool) -> io::Result<()> {
        let is_guarded = self.open || !self.networks.is_empty() || has_login && !self.users.is_empty();
        // A name that cannot be found is left for binding to report.
        let is_local = || {
            (&*address.host, 0)
                .to_socket_addrs()
                .into_iter()
                .flatten()
                .all(|found| found.ip().to_canonical().is_loopback())
        };
        if is_guarded || is_local() {
            return Ok(());
        }
        let users = if has_login { "add users, " } else { "" };
        Err(io::Error::other(format!(
            "{wire} on {address} would serve anybody who can reach it; in the settings, {users}set access.networks or set access.open, or give --open"
        )))
    }
}

impl AccessOptions {
    /// Whether a client at `client` that has not logged in is let in.
    pub(crate) fn admits_guest(&self, client: Location) -> bool {
        let (Location::Network(address), false) = (client, client.is_local()) else { return true };
        self.networks.is_empty() || self.networks.iter().any(|network| network.contains(&address.to_canonical()))
    }

    /// The name that decides `who`'s rights. With no users, a name is only a claim.
    fn user_name<'a>(&self, who: &'a Identity) -> Option<&'a str> {
        who.user.as_deref().filter(|_| !self.users.is_empty())
    }

    fn allows(&self, who: &Identity, action: Action, subject: &[u8]) -> bool {
        if let Some(name) = self.user_name(who) {
            return self.users.get(name).is_some_and(|user| user.rights.allow(action, subject));
        }
        // A publisher was let in by its connection or its datagram, but a subscription can outlive that.
        if action == Action::Subscribe && !self.admits_guest(who.location) {
            return false;
        }
        match &self.guests {
            Some(rights) => rights.allow(action, subject),
            None => self.users.is_empty() || is_of_guests_wire(action, subject),
        }
    }
}

/// The subjects of the wires that have no login. An LWES client can only publish.
fn is_of_guests_wire(action: Action, subject: &[u8]) -> bool {
    subject.starts_with(b"cos.") || action == Action::Publish && subject.starts_with(b"lwes.")
}

impl Rights {
    fn allow(&self, action: Action, subject: &[u8]) -> bool {
        let in_inbox = subject.strip_prefix(INBOX_PREFIX).map(|rest| rest.splitn(2, |&byte| byte == b'.'));
        match (action, in_inbox.map(|mut tokens| (tokens.next(), tokens.next()))) {
            // A message that is delivered to one client arrives under the subject that follows.
            (Action::Publish, Some((_, Some([b't', b'o', b'.', delivered @ ..])))) => self.may_publish(delivered),
            // Requests need these. An inbox is as private as its name is hard to guess.
            (Action::Publish, Some(_)) => true,
            (Action::Subscribe, Some((Some(inbox), _))) if inbox != b"*" && inbox != b">" => true,
            (Action::Publish, None) => self.may_publish(subject),
            (Action::Subscribe, _) => self.subscribe.iter().any(|allowed| allowed.covers(subject)),
        }
    }

    fn may_publish(&self, subject: &[u8]) -> bool {
        let is_meant = |allowed: &&Pattern| !is_brokers_own(subject) || is_brokers_own(allowed.as_bytes());
        self.publish.iter().filter(is_meant).any(|allowed| allowed.matches(subject))
    }
}

impl Rules {
    fn new(options: AccessOptions) -> io::Result<Arc<Self>> {
        #[cfg(feature = "secure")]
        crate::access::login::check_secrets(&options.users)?;
        Ok(Arc::new(Self {
            #[cfg(feature = "secure")]
            tls: crate::tls::Configs::load(&options.tls)?,
            #[cfg(feature = "secure")]
            proven: Default::default(),
            options,
        }))
    }

    fn limits_subjects(&self) -> bool {
        self.options.guests.is_some() || !self.options.users.is_empty()
    }
}

impl Access {
    /// It fails if a certificate or a key cannot be used.
    pub fn new(options: AccessOptions, also: Option<Arc<dyn Permissions>>) -> io::Result<Arc<Self>> {
        let rules = Rules::new(options)?;
        Ok(Arc::new(Self {
            limits_subjects: rules.limits_subjects().into(),
            rules: rules.into(),
            also,
            throttled_log: ThrottledLog::default(),
            refusals: ThrottledLog::default(),
            watchers: Watchers::default(),
        }))
    }

    /// Replaces the rules, or on an error keeps them. Before it returns, every [watcher](Self::watch) has been called.
    pub fn replace(&self, options: AccessOptions) -> io::Result<()> {
        let new = Rules::new(options)?;
        let mut rules = self.rules.write();
        #[cfg(feature = "secure")]
        if new.options.tls.served() != rules.options.tls.served() {
            return Err(io::Error::other("which listeners have TLS cannot change without a restart"));
        }
        self.limits_subjects.store(new.limits_subjects(), Relaxed);
        *rules = new;
        drop(rules);
        self.watchers.call_all(self);
        Ok(())
    }

    pub(crate) fn rules(&self) -> Arc<Rules> {
        self.rules.read().clone()
    }

    /// Whether the listener `wire` has TLS.
    pub fn has_tls(&self, #[cfg_attr(not(feature = "secure"), expect(unused_variables))] wire: &str) -> bool {
        cfg_select! { feature = "secure" => self.rules().options.tls.served().contains(&wire), _ => false }
    }

    /// Whether a client at `client` must log in, if its protocol can.
    pub fn demands_login(&self, client: Location) -> bool {
        client != Location::InProcess && !self.rules.read().options.users.is_empty()
    }

    /// Whether to take a connection or a datagram from `client`.
    pub fn admits(&self, client: Location, has_login: bool) -> bool {
        let options = &self.rules.read().options;
        has_login && !options.users.is_empty() || options.admits_guest(client)
    }

    /// Whether `who` may subscribe to anything at all, apart from its own inboxes.
    pub fn may_subscribe(&self, who: &Identity) -> bool {
        let options = &self.rules.read().options;
        let has_any = |rights: &Rights| !rights.subscribe.is_empty();
        match options.user_name(who) {
            _ if who.is_broker() => true,
            Some(name) => options.users.get(name).is_some_and(|user| has_any(&user.rights)),
            None => options.guests.as_ref().is_none_or(has_any),
        }
    }
}

impl Permissions for Access {
    fn allows(&self, who: &Identity, action: Action, subject: &[u8]) -> bool {
        let is_unlimited = action == Action::Publish && !self.limits_subjects.load(Relaxed) || who.is_broker();
        (is_unlimited || self.rules.read().options.allows(who, action, subject))
            && self.also.as_ref().is_none_or(|also| also.allows(who, action, subject))
    }

    fn allows_all_publishing(&self, who: &Identity) -> bool {
        (!self.limits_subjects.load(Relaxed) || who.is_broker())
            && self.also.as_ref().is_none_or(|also| also.allows_all_publishing(who))
    }

    fn on_refusal(&self, who: &Identity, action: Action, subject: &[u8]) {
        let verb = if action == Action::Publish { "publish on" } else { "subscribe to" };
        self.refusals.warn(format_args!("refused: {who} may not {verb} {}", subject::redact(subject)));
        if let Some(also) = &self.also {
            also.on_refusal(who, action, subject);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rights_cover_their_patterns_and_ones_own_inbox_and_nothing_of_the_brokers() {
        let patterns = |list: &[&str]| list.iter().map(|text| Pattern::new(text).unwrap()).collect();
        let rights = Rights { publish: patterns(&["*.x", "$BW.status"]), subscribe: patterns(&["a.*.c", "b.>"]) };
        let allowed = |action, subjects: &'static str| -> Vec<_> {
            subjects.split(' ').filter(|subject| rights.allow(action, subject.as_bytes())).collect()
        };
        let published = allowed(Action::Publish, "a.x a.y $BW.x $BW.status _INBOX.k.1 _INBOX.k.to.a.x _INBOX.k.to.a.y");
        assert_eq!(published, ["a.x", "$BW.status", "_INBOX.k.1", "_INBOX.k.to.a.x"]);
        let subscribed =
            allowed(Action::Subscribe, "a.b.c a.*.c a.> a.*.* b b.* b.> > $BW.dead.b.c _INBOX.k.> _INBOX.*.1 _INBOX.>");
        assert_eq!(subscribed, ["a.b.c", "a.*.c", "b.*", "b.>", "_INBOX.k.>"]);
    }
}
