//! What an operator says of a webhook.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use bellwire_core::Spread;
use bellwire_net::http::Target;
use bellwire_net::http::header::{HeaderName, HeaderValue};
use bellwire_store::Interest;

use crate::publish::is_of_event;

const SECRET_BYTES_MIN: usize = 16;
const HOW_TO_MAKE_A_SECRET: &str = "make one with `bellwire token`, and take its first line";
/// An earlier manual printed this, so anybody could sign with it. It will do only for a trial on this machine.
const PUBLISHED_SECRET: &str = "MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
/// Besides the event's own headers, these are the broker's: they sign the call, or manage the connection.
const RESERVED_HEADERS: [&str; 13] = [
    "webhook-id",
    "webhook-signature",
    "webhook-timestamp",
    "connection",
    "content-encoding",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Somebody to call with events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Webhook {
    /// Its queue is kept under this.
    pub name: String,
    /// The subjects.
    pub pattern: String,
    /// Which events it wants of those.
    pub filter: Option<String>,
    /// Its addresses. A user and password in one are sent as Basic authentication.
    pub urls: Vec<String>,
    /// Whether those are tried in turn or all called.
    pub spread: Spread,
    /// What calls are signed with.
    pub secret: Secret,
    /// More headers for every call.
    pub headers: Headers,
    /// Whether a new queue is on disk, if the broker has a data directory.
    pub durable: bool,
    /// The most that a new queue holds. Later events are dropped for it, counted. In memory it is 64 MiB at most.
    pub backlog_bytes: usize,
    /// How long a call may take.
    pub call_timeout: Duration,
}

impl Webhook {
    /// A durable one, with no filter.
    pub fn new(name: &str, pattern: &str, urls: Vec<String>, secret: Secret) -> Self {
        Self {
            name: name.into(),
            pattern: pattern.into(),
            filter: None,
            urls,
            spread: Spread::InTurn,
            secret,
            headers: Headers::default(),
            durable: true,
            backlog_bytes: 4 << 30,
            call_timeout: Duration::from_secs(30),
        }
    }

    /// Says what is wrong with it, if anything.
    pub fn check(&self) -> Result<(), String> {
        self.interest().compile().map_err(|error| error.to_string())?;
        self.targets().map(drop)
    }

    pub(super) fn interest(&self) -> Interest {
        Interest { pattern: self.pattern.clone(), filter: self.filter.clone(), memo: String::new() }
    }

    pub(super) fn targets(&self) -> Result<Vec<Target>, String> {
        let targets = self.urls.iter().map(|url| url.parse()).collect::<Result<Vec<Target>, _>>()?;
        if targets.is_empty() {
            return Err("expected at least one URL".into());
        }
        if self.headers.0.contains_key("authorization") && targets.iter().any(Target::has_credentials) {
            return Err("give credentials in the URL or in an Authorization header, and not in both".into());
        }
        if PUBLISHED_SECRET.parse().as_ref() == Ok(&self.secret) && !targets.iter().all(Target::is_loopback) {
            return Err(format!("the secret for these URLs is a published example; {HOW_TO_MAKE_A_SECRET}"));
        }
        Ok(targets)
    }
}

/// A signing key. It parses from base64, with or without `whsec_` before it.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Vec<u8>);

impl Secret {
    pub(super) fn key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &self.0)
    }
}

impl FromStr for Secret {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match BASE64_STANDARD.decode(text.strip_prefix("whsec_").unwrap_or(text)) {
            Ok(key) if key.len() >= SECRET_BYTES_MIN => Ok(Self(key)),
            _ => Err(format!("expected at least {SECRET_BYTES_MIN} bytes in base64; {HOW_TO_MAKE_A_SECRET}")),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Secret").finish_non_exhaustive()
    }
}

/// Headers to send. Their values are often secrets, so those are never printed.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers(BTreeMap<String, String>);

impl Headers {
    /// Adds one. The error says why it cannot be sent.
    pub fn insert(&mut self, name: &str, value: &str) -> Result<(), String> {
        let name = HeaderName::from_str(name).map_err(|_| "a header's name has letters, digits and hyphens")?;
        if is_of_event(name.as_ref()) || RESERVED_HEADERS.contains(&name.as_str()) {
            return Err(format!("the broker decides the header {name}"));
        }
        if !value.is_ascii() || HeaderValue::from_str(value).is_err() {
            return Err(format!("the header {name} must be one line of printable ASCII"));
        }
        if self.0.contains_key(name.as_str()) {
            return Err(format!("the header {name} is given twice"));
        }
        self.0.insert(name.to_string(), value.trim().into());
        Ok(())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.0.keys()).finish()
    }
}
