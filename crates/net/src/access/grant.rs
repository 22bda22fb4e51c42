//! A right is checked for as long as it is used.
//!
//! Subscriptions are the core's to recheck. Whatever else goes on by the access rules, such as a
//! connection or a session, keeps a [`Login`] and [watches](Access::watch) the rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use bellwire_core::{Identity, Location};
use parking_lot::Mutex;

use crate::{Access, User};

/// How a client was let in on a wire that has logins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    /// Where it is.
    pub location: Location,
    /// Who it proved to be. A guest has none.
    pub proof: Option<Proof>,
}

/// A user, and the setting that its login matched. The login holds only while that setting stays the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proof {
    /// The user's name.
    pub user: Arc<str>,
    /// Stands for the setting, and reveals nothing of it, so it can be stored.
    pub fingerprint: String,
}

impl Login {
    /// A client that has not logged in.
    pub fn guest(location: Location) -> Self {
        Self { location, proof: None }
    }

    /// Whose rights it has.
    pub fn identity(&self) -> Identity {
        Identity { user: self.proof.as_ref().map(|proof| proof.user.clone()), location: self.location }
    }
}

impl Proof {
    #[cfg(feature = "secure")]
    pub(crate) fn new(user: &str, setting: &str) -> Self {
        Self { user: user.into(), fingerprint: crate::hash_token(setting) }
    }

    fn matches(&self, user: &User) -> bool {
        let mut settings = [&user.password, &user.token, &user.certificate].into_iter().flatten();
        cfg_select! {
            feature = "secure" => settings.any(|setting| crate::hash_token(setting) == self.fingerprint),
            _ => settings.any(|_| false),
        }
    }
}

type Watcher = Arc<dyn Fn(&Access) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Watchers(Arc<Mutex<(u64, BTreeMap<u64, Watcher>)>>);

impl Watchers {
    pub(crate) fn call_all(&self, access: &Access) {
        // They run unlocked, since one may end something that has a watch of its own.
        let all: Vec<_> = self.0.lock().1.values().cloned().collect();
        for watcher in all {
            watcher(access);
        }
    }
}

/// Keeps a [watcher](Access::watch) in force until it is dropped.
#[must_use = "dropping it ends the watch"]
pub struct Watch {
    watchers: Watchers,
    id: u64,
}

impl Drop for Watch {
    fn drop(&mut self) {
        let watcher = self.watchers.0.lock().1.remove(&self.id);
        // Only now, with the lock released, may what it owns be dropped.
        drop(watcher);
    }
}

impl Access {
    /// Whether `login` would be let in again under the present rules.
    pub fn upholds(&self, login: &Login) -> bool {
        let options = &self.rules().options;
        match &login.proof {
            _ if login.location == Location::InProcess => true,
            _ if options.users.is_empty() => options.admits_guest(login.location),
            Some(proof) => options.users.get(&*proof.user).is_some_and(|user| proof.matches(user)),
            None => false,
        }
    }

    /// Calls `watcher` after each change of the rules, on the thread that changes them. It is also
    /// called now, in case they have changed since the caller looked.
    pub fn watch(&self, watcher: impl Fn(&Self) + Send + Sync + 'static) -> Watch {
        let watcher: Watcher = Arc::new(watcher);
        let id = {
            let (ids_used, all) = &mut *self.watchers.0.lock();
            *ids_used += 1;
            all.insert(*ids_used, watcher.clone());
            *ids_used
        };
        watcher(self);
        Watch { watchers: self.watchers.clone(), id }
    }

    /// Closes `subscriber`, as denied, once `login` or the current connection's certificate would no longer be let in.
    #[cfg(feature = "secure")]
    pub fn close_when_revoked(&self, login: Login, subscriber: bellwire_core::Subscriber) -> Watch {
        let is_trusted = crate::transport::current::certificate_check();
        self.watch(move |access| {
            if !access.upholds(&login) || !is_trusted(access) {
                access
                    .throttled_log
                    .warn(format_args!("{}: closed, since its login no longer holds", subscriber.options().name));
                subscriber.close(bellwire_core::DropReason::Denied);
            }
        })
    }
}
