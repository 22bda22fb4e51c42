//! `[access]` and `[users]`.

use bellwire_core::subject::Pattern;
use bellwire_net::AccessOptions;
use ipnet::IpNet;
use serde::Deserialize;

use super::values::{Setting, Table, Text, set};
#[cfg(feature = "secure")]
use super::{
    source::{Read, Source},
    values::{FromText, Named},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Access {
    open: Option<bool>,
    networks: Option<Vec<Text<IpNet>>>,
    guests: Option<Table<Rights>>,
}

impl Access {
    pub(super) fn apply(self, options: &mut AccessOptions) {
        set(&mut options.open, self.open);
        set(&mut options.networks, self.networks);
        options.guests = self.guests.map(|Table(rights)| rights.build());
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rights {
    #[serde(default)]
    publish: Vec<Text<Pattern>>,
    #[serde(default)]
    subscribe: Vec<Text<Pattern>>,
}

impl Rights {
    fn build(self) -> bellwire_net::Rights {
        bellwire_net::Rights { publish: self.publish.into_value(), subscribe: self.subscribe.into_value() }
    }
}

#[cfg(feature = "secure")]
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct User {
    password: Option<Text<PasswordHash>>,
    token: Option<Text<TokenHash>>,
    certificate: Option<String>,
    #[serde(default)]
    publish: Vec<Text<Pattern>>,
    #[serde(default)]
    subscribe: Vec<Text<Pattern>>,
}

#[cfg(feature = "secure")]
pub(super) fn add_users(users: Named<User>, options: &mut AccessOptions, source: &Source<'_>) -> Read<()> {
    for (name, table) in users {
        let place = table.span();
        let Table(User { password, token, certificate, publish, subscribe }) = table.into_inner();
        let user = bellwire_net::User {
            password: password.map(|Text(hash)| hash.0),
            token: token.map(|Text(hash)| hash.0),
            certificate,
            rights: Rights { publish, subscribe }.build(),
        };
        if name.is_empty() || name.contains(|letter: char| letter.is_control() || letter == ':') {
            return Err(source.error_at(place, "a user's name is not empty, and has no colons or control characters"));
        }
        if user.password.is_none() && user.token.is_none() && user.certificate.is_none() {
            return Err(source.error_at(place, "a user needs a password, a token or a certificate"));
        }
        if user.token.is_some() && options.users.values().any(|other| other.token == user.token) {
            return Err(source.error_at(place, "another user has the same token"));
        }
        options.users.insert(name, user);
    }
    Ok(())
}

#[cfg(feature = "secure")]
struct PasswordHash(String);

#[cfg(feature = "secure")]
impl FromText for PasswordHash {
    fn from_text(text: &str) -> Result<Self, impl std::fmt::Display> {
        let is_bcrypt = text.len() == 60 && ["$2a$", "$2b$", "$2y$"].iter().any(|kind| text.starts_with(kind));
        if is_bcrypt { Ok(Self(text.into())) } else { Err("expected a hash, as `bellwire password` prints it") }
    }
}

#[cfg(feature = "secure")]
struct TokenHash(String);

#[cfg(feature = "secure")]
impl FromText for TokenHash {
    fn from_text(text: &str) -> Result<Self, impl std::fmt::Display> {
        match text.strip_prefix("sha256:") {
            Some(hex) if hex.len() == 64 && hex.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
                Ok(Self(text.to_ascii_lowercase()))
            }
            _ => Err("expected a hash, as `bellwire token` prints it"),
        }
    }
}
