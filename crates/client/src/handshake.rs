//! The JSON of a server's `INFO` and of the client's `CONNECT`.

use std::io;

use bellwire_nats::codec::ClientOp;
use bellwire_nats::login_fields;
use bellwire_net::Credentials;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::Options;
use crate::wire::ServerInfo;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Info {
    pub(crate) tls_required: bool,
    pub(crate) tls_available: bool,
    max_payload: Option<i64>,
    bellwire: Option<IgnoredAny>,
    /// Why the broker is about to close the connection. After an `-ERR` that they do not know, other clients would
    /// not reconnect.
    pub(crate) bellwire_error: Option<String>,
}

impl Info {
    pub(crate) fn server(&self) -> ServerInfo {
        ServerInfo {
            payload_bytes_max: self.max_payload.and_then(|bytes| bytes.try_into().ok()).unwrap_or(usize::MAX),
            is_bellwire: self.bellwire.is_some(),
        }
    }
}

#[derive(Serialize)]
struct Connect<L> {
    verbose: bool,
    pedantic: bool,
    echo: bool,
    headers: bool,
    no_responders: bool,
    bellwire: bool,
    bellwire_binary: bool,
    protocol: u8,
    lang: &'static str,
    version: &'static str,
    #[serde(flatten)]
    login: L,
}

pub(crate) fn connect_line(options: &Options, credentials: Option<&Credentials>) -> io::Result<Vec<u8>> {
    let connect = Connect {
        verbose: false,
        pedantic: false,
        echo: options.echo,
        headers: true,
        no_responders: true,
        bellwire: true,
        bellwire_binary: options.binary,
        protocol: 1,
        lang: "rust",
        version: env!("CARGO_PKG_VERSION"),
        login: login_fields(credentials),
    };
    let mut line = Vec::new();
    ClientOp::Connect(&serde_json::to_vec(&connect)?).write(&mut line);
    Ok(line)
}
