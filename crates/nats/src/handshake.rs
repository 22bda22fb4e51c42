//! The JSON of the server's `INFO` and of a client's `CONNECT`.

use std::net::IpAddr;

use bellwire_net::Credentials;
use serde::{Deserialize, Serialize};

#[derive(Serialize)]
pub(crate) struct Info<'a> {
    pub(crate) server_id: &'a str,
    pub(crate) server_name: &'a str,
    pub(crate) version: &'static str,
    /// Our own version, by which our clients know a Bellwire broker.
    pub(crate) bellwire: &'static str,
    pub(crate) proto: u8,
    /// Some clients refuse an `INFO` without it.
    pub(crate) go: &'static str,
    pub(crate) host: &'a str,
    pub(crate) port: u16,
    pub(crate) headers: bool,
    pub(crate) max_payload: usize,
    pub(crate) client_id: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) client_ip: Option<IpAddr>,
    #[serde(skip_serializing_if = "is_false")]
    pub(crate) tls_required: bool,
    #[serde(skip_serializing_if = "is_false")]
    pub(crate) auth_required: bool,
    /// Lame duck mode: the broker will stop soon.
    #[serde(skip_serializing_if = "is_false")]
    pub(crate) ldm: bool,
    /// Why the connection is about to close, when the client should connect again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) bellwire_error: Option<&'a str>,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

impl Info<'_> {
    pub(crate) fn line(&self) -> String {
        format!("INFO {}\r\n", crate::to_json(self))
    }
}

/// Clients send `null` for an option that they leave at its default.
#[derive(Deserialize)]
pub(crate) struct Connect {
    pub(crate) verbose: Option<bool>,
    pub(crate) pedantic: Option<bool>,
    pub(crate) echo: Option<bool>,
    pub(crate) headers: Option<bool>,
    pub(crate) no_responders: Option<bool>,
    pub(crate) protocol: Option<i64>,
    /// Whether it takes the copies of one event as one message.
    pub(crate) bellwire: Option<bool>,
    pub(crate) bellwire_binary: Option<bool>,
    user: Option<String>,
    pass: Option<String>,
    auth_token: Option<String>,
}

impl Connect {
    pub(crate) fn parse(json: &[u8]) -> Option<Self> {
        // Serde would take a list for the fields in their order.
        json.trim_ascii_start().starts_with(b"{").then(|| serde_json::from_slice(json).ok())?
    }

    pub(crate) fn credentials(self) -> Option<Credentials> {
        match [self.user, self.pass, self.auth_token].map(|text| text.filter(|text| !text.is_empty())) {
            [Some(user), Some(password), _] => Some(Credentials::Password(user, password)),
            [.., token] => token.map(Credentials::Token),
        }
    }
}
