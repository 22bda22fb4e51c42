//! Where a NATS server is, and how to log in to it.

use std::fmt;
use std::str::FromStr;

use bellwire_core::subject::unescape_token;
use bellwire_net::{Credentials, HostPort};
use serde::Serialize;

use crate::DEFAULT_PORT;

/// `[nats://|tls://][user:password@|token@]host[:port]`. It prints without its credentials.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    /// The server.
    pub address: HostPort,
    /// Whether to refuse a server that has no TLS. One that demands TLS gets it anyway.
    pub needs_tls: bool,
    /// What to log in with.
    pub credentials: Option<Credentials>,
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("nats", text.trim()));
        let needs_tls = scheme.eq_ignore_ascii_case("tls");
        let (login, place) = rest.rsplit_once('@').map_or((None, rest), |(login, place)| (Some(login), place));
        let place = place.trim_end_matches('/');
        // The error repeats nothing of the text: in a mistyped URL, a password can stand where the port should.
        let wrong =
            || "expected host:port, or a URL such as nats://user:password@host:port or tls://host:port".to_owned();
        if !needs_tls && !scheme.eq_ignore_ascii_case("nats") || place.is_empty() || place.contains('/') {
            return Err(wrong());
        }
        let decode = |part: &str| String::from_utf8_lossy(&unescape_token(part.as_bytes())).into_owned();
        let credentials = login.map(|login| match login.split_once(':') {
            Some((user, password)) => Credentials::Password(decode(user), decode(password)),
            None => Credentials::Token(decode(login)),
        });
        let address = HostPort::with_optional_port(place).map_err(|_| wrong())?;
        Ok(Self {
            address: HostPort { port: if address.port == 0 { DEFAULT_PORT } else { address.port }, ..address },
            needs_tls,
            credentials,
        })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(formatter)
    }
}

impl Url {
    /// Whether to start TLS with a server whose `INFO` has these flags. It fails if that is needed and not offered.
    pub fn uses_tls(&self, tls_required: bool, tls_available: bool) -> std::io::Result<bool> {
        if self.needs_tls && !tls_required && !tls_available {
            return Err(std::io::Error::other("the server does not offer TLS"));
        }
        Ok(self.needs_tls || tls_required)
    }
}

/// The fields of `CONNECT` that carry `credentials`, to be flattened into it.
pub fn login_fields(credentials: Option<&Credentials>) -> impl Serialize {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Login<'a> {
        Password { user: &'a str, pass: &'a str },
        Token { auth_token: &'a str },
    }
    credentials.map(|credentials| match credentials {
        Credentials::Password(user, pass) => Login::Password { user, pass },
        Credentials::Token(auth_token) => Login::Token { auth_token },
    })
}
