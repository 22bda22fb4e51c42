//! Who a client is, and the question of what it may do. The answers are in `bellwire-net`.

use std::net::IpAddr;
use std::sync::Arc;

/// Permission to publish here is permission to act on what other users own.
pub const ADMIN_SUBJECT: &str = "$BW.admin";

/// Who is publishing or subscribing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// The name it logged in with, if its protocol has logins.
    pub user: Option<Arc<str>>,
    /// Where it connects from.
    pub location: Location,
}

impl Identity {
    /// Whether it is the broker, or the program that embeds it. That is the default identity.
    pub fn is_broker(&self) -> bool {
        self.location == Location::InProcess && self.user.is_none()
    }
}

impl std::fmt::Display for Identity {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.user.as_deref() {
            _ if self.is_broker() => formatter.write_str("the broker"),
            Some(user) => write!(formatter, "user {} at {}", user.escape_debug(), self.location),
            None => write!(formatter, "a guest at {}", self.location),
        }
    }
}

/// Where a client is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Location {
    /// In the broker's own process.
    #[default]
    InProcess,
    /// On a Unix socket.
    UnixSocket,
    /// At an IP address.
    Network(IpAddr),
}

impl Location {
    /// Whether the client is on the broker's machine, as far as its address shows.
    pub fn is_local(self) -> bool {
        match self {
            Self::InProcess | Self::UnixSocket => true,
            Self::Network(address) => address.to_canonical().is_loopback(),
        }
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::InProcess => formatter.write_str("this process"),
            Self::UnixSocket => formatter.write_str("a Unix socket"),
            Self::Network(address) => address.fmt(formatter),
        }
    }
}

/// What a client asks to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Publish on a subject.
    Publish,
    /// Subscribe with a pattern.
    Subscribe,
}

/// The one check that every publish and subscribe passes, whatever its protocol.
pub trait Permissions: Send + Sync {
    /// Whether `who` may perform `action` on `subject`, which is a pattern when subscribing.
    fn allows(&self, who: &Identity, action: Action, subject: &[u8]) -> bool;

    /// Whether `who` may publish on every subject, so that a batch's need not be asked about one by one.
    fn allows_all_publishing(&self, _who: &Identity) -> bool {
        false
    }

    /// Called when a client has been refused, so that it can be logged. Locks may be held.
    fn on_refusal(&self, _who: &Identity, _action: Action, _subject: &[u8]) {}
}

/// What becomes of a subscription when its subscriber loses the right to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnRevoked {
    /// The whole subscriber is closed, as [`Denied`](crate::DropReason::Denied).
    #[default]
    Close,
    /// The subscription ends. The owner learns of it from [`Subscriber::take_revoked`](crate::Subscriber::take_revoked).
    Unsubscribe,
    /// The subscription counts its events as [`Denied`](crate::DropReason::Denied), until the right returns.
    Suspend,
}
