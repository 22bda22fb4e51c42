//! Proving who a client is.

use std::io;
use std::sync::Arc;

use ring::digest::{SHA256, digest};

use crate::{Access, compute};

/// bcrypt looks at no more than this, so a longer password would have others that work too.
const PASSWORD_BYTES_MAX: usize = 72;
/// About 60 ms of one core for each login.
const BCRYPT_COST: u32 = 10;

/// What a client has sent to prove who it is.
#[derive(Clone, PartialEq, Eq)]
pub enum Credentials {
    /// A user's name and password. The password may also be that user's token.
    Password(String, String),
    /// A token alone.
    Token(String),
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Credentials")
    }
}

/// What to keep of `password`.
pub fn hash_password(password: &str) -> io::Result<String> {
    if !(1..=PASSWORD_BYTES_MAX).contains(&password.len()) {
        return Err(io::Error::other(format!("a password has 1 to {PASSWORD_BYTES_MAX} bytes")));
    }
    bcrypt::hash(password, BCRYPT_COST).map_err(io::Error::other)
}

/// What to keep of `token`. A token is random, so its hash need not be slow.
pub fn hash_token(token: &str) -> String {
    digest(&SHA256, token.as_bytes()).as_ref().iter().fold("sha256:".into(), |hex, byte| format!("{hex}{byte:02x}"))
}

impl Access {
    /// The user that `credentials` prove, if any.
    pub async fn log_in(&self, credentials: Credentials) -> Option<Arc<str>> {
        let rules = self.rules();
        let users = &rules.options.users;
        let (Credentials::Password(_, secret) | Credentials::Token(secret)) = &credentials;
        let quick = hash_token(secret);
        let by_token = users.iter().find(|(_, user)| user.token.as_ref() == Some(&quick)).map(|(name, _)| name);
        let Credentials::Password(name, password) = credentials else {
            return by_token.map(|name| name.as_str().into());
        };
        if by_token == Some(&name) || rules.proven.lock().get(&name) == Some(&quick) {
            return Some(name.into());
        }
        // An unknown user takes as long to refuse as a known one.
        let own = users.get(&name).and_then(|user| user.password.as_ref());
        let hash = own.or_else(|| users.values().find_map(|user| user.password.as_ref()))?.clone();
        let check = move || password.len() <= PASSWORD_BYTES_MAX && bcrypt::verify(password, &hash).unwrap_or(false);
        (compute(check).await? && own.is_some()).then(|| {
            rules.proven.lock().insert(name.clone(), quick);
            name.into()
        })
    }
}
