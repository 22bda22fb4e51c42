//! Proving who a client is.

use std::collections::BTreeMap;
use std::io;

use aws_lc_rs::digest::{SHA256, digest};

use crate::{Access, Proof, Turn, User};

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

/// Refuses a token that anybody could guess. No login is tried with an empty secret, whatever its hash.
pub(crate) fn check_secrets(users: &BTreeMap<String, User>) -> io::Result<()> {
    let empty = hash_token("");
    match users.iter().find(|(_, user)| user.token.as_ref() == Some(&empty)) {
        Some((name, _)) => Err(io::Error::other(format!(
            "the token of the user {name} is the hash of an empty text; make one with `bellwire token`"
        ))),
        None => Ok(()),
    }
}

impl Access {
    /// Who `credentials` prove the client to be, if anybody.
    pub async fn log_in(&self, credentials: Credentials) -> Option<Proof> {
        let (Credentials::Password(_, secret) | Credentials::Token(secret)) = &credentials;
        if secret.is_empty() {
            return None;
        }
        let (rules, quick) = (self.rules(), hash_token(secret));
        let users = &rules.options.users;
        let by_token = users.iter().find(|(_, user)| user.token.as_ref() == Some(&quick)).map(|(name, _)| name);
        let Credentials::Password(name, password) = credentials else {
            return by_token.map(|name| Proof::new(name, &quick));
        };
        if by_token == Some(&name) {
            return Some(Proof::new(&name, &quick));
        }
        let own = users.get(&name).and_then(|user| user.password.as_ref());
        let is_proven = || rules.proven.lock().get(&name) == Some(&quick);
        if !is_proven() {
            // An unknown user takes as long to refuse as a known one.
            let hash = own.or_else(|| users.values().find_map(|user| user.password.as_ref()))?.clone();
            let turn = Turn::wait(&name).await?;
            // When many of one user's clients come at once, the first does the work for all.
            if !is_proven() {
                let check =
                    move || password.len() <= PASSWORD_BYTES_MAX && bcrypt::verify(password, &hash).unwrap_or(false);
                let (is_right, _turn) = turn.run(check).await?;
                if !is_right || own.is_none() {
                    return None;
                }
                rules.proven.lock().insert(name.clone(), quick);
            }
        }
        Some(Proof::new(&name, own?))
    }

    /// The proof for a client whose certificate has just shown it to be `user`.
    pub fn proof_by_certificate(&self, user: &str) -> Option<Proof> {
        Some(Proof::new(user, self.rules().options.users.get(user)?.certificate.as_ref()?))
    }

    /// A proof for `user` under its present secret, for a stored login that has no record of its own.
    pub fn presumed_proof(&self, user: &str) -> Option<Proof> {
        let rules = self.rules();
        let User { password, token, .. } = rules.options.users.get(user)?;
        Some(Proof::new(user, password.as_ref().or(token.as_ref())?))
    }
}
