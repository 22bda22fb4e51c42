//! Connecting to one of the cluster's servers.

use std::io;
use std::time::Duration;

use bellwire_core::Location;
use bellwire_net::{Endpoint, Transport, dial};
use serde::{Deserialize, Serialize};

use super::Member;
use crate::codec::{ClientOp, ServerOp};
use crate::{Url, login_fields};

const TIMEOUT: Duration = Duration::from_secs(5);
const DISCOVERED_MAX: usize = 256;

/// What the link needs of a server's `INFO`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Info {
    tls_required: bool,
    tls_available: bool,
    max_payload: Option<i64>,
    connect_urls: Option<Vec<String>>,
    /// Why a server that is another Bellwire is about to close the connection.
    pub(super) bellwire_error: Option<String>,
}

#[derive(Serialize)]
struct Connect<L> {
    verbose: bool,
    pedantic: bool,
    echo: bool,
    headers: bool,
    tls_required: bool,
    protocol: u8,
    name: &'static str,
    lang: &'static str,
    version: &'static str,
    #[serde(flatten)]
    login: L,
}

pub(super) struct Connection {
    pub(super) server: Url,
    pub(super) transport: Transport,
    pub(super) payload_bytes_max: usize,
}

pub(super) async fn connect(member: &mut Member, server: Url) -> io::Result<Connection> {
    tokio::time::timeout(TIMEOUT, shake_hands(member, server)).await?
}

async fn shake_hands(member: &mut Member, server: Url) -> io::Result<Connection> {
    let mut transport = dial(&member.runtime, &Endpoint::Tcp(server.address.clone()), Location::InProcess).await?;
    let info = next(&mut transport).await?.ok_or(io::ErrorKind::InvalidData)?;
    let has_tls = server.uses_tls(info.tls_required, info.tls_available)?;
    if has_tls {
        // Servers name each other by address, and their certificates seldom do.
        let is_named =
            member.options.servers.contains(&server) || server.address.host.parse::<std::net::IpAddr>().is_err();
        let host = if is_named { &server.address.host } else { &member.options.servers[0].address.host };
        member.runtime.access().connect_tls(&mut transport, host).await?;
    }
    let connect = serde_json::to_vec(&Connect {
        verbose: false,
        pedantic: false,
        echo: false,
        headers: true,
        tls_required: has_tls,
        protocol: 1,
        name: "bellwire",
        lang: "rust",
        version: env!("CARGO_PKG_VERSION"),
        login: login_fields(server.credentials.as_ref()),
    })?;
    ClientOp::Connect(&connect).write(&mut transport.output());
    ClientOp::Ping.write(&mut transport.output());
    // Credentials that have gone over TLS must not go to another server without it.
    let server = Url { needs_tls: has_tls, ..server };
    member.discover(&server, &info);
    while let Some(info) = next(&mut transport).await? {
        member.discover(&server, &info);
    }
    let payload_bytes_max = info.max_payload.and_then(|bytes| bytes.try_into().ok());
    Ok(Connection { server, transport, payload_bytes_max: payload_bytes_max.unwrap_or(usize::MAX) })
}

/// Reads on to an `INFO`, or to a `PONG`, which gives `None`.
async fn next(transport: &mut Transport) -> io::Result<Option<Info>> {
    loop {
        let parsed = ServerOp::parse(transport.input()).map_err(|_| io::Error::other("it is not a NATS server"))?;
        let Some((operation, length)) = parsed else {
            if !transport.read().await? {
                return Err(io::Error::other("it closed the connection"));
            }
            continue;
        };
        let found = match operation {
            ServerOp::Info(json) => Some(Some(serde_json::from_slice(json).map_err(io::Error::other)?)),
            ServerOp::Pong => Some(None),
            ServerOp::Error(text) => {
                return Err(io::Error::other(format!("it said: {}", String::from_utf8_lossy(text))));
            }
            _ => None,
        };
        transport.consume(length);
        if let Some(found) = found {
            return Ok(found);
        }
    }
}

impl Member {
    /// Takes note of the servers that `server` names in `info`.
    pub(super) fn discover(&mut self, server: &Url, info: &Info) {
        let Some(addresses) = &info.connect_urls else { return };
        let urls =
            addresses.iter().filter_map(|address| Some(Url { address: address.parse().ok()?, ..server.clone() }));
        self.discovered = urls
            .filter(|url| self.options.servers.iter().all(|known| known.address != url.address))
            .take(DISCOVERED_MAX)
            .collect();
    }
}
