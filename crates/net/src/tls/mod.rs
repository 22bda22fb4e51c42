//! Certificates, and starting TLS on a connection.

mod certificate;
pub(crate) mod cipher;
mod failure;
mod identity;
mod pem;
mod remedy;
#[cfg(test)]
mod tests;
mod trust;

use std::future::poll_fn;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, io};

use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoClientAuth, ParsedCertificate};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};

pub(crate) use failure::Failure;
use trust::{ClientVerifier, Trust};

use crate::{Access, Transport};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The PEM files for TLS, and where it is used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsOptions {
    /// The broker's certificate chain and its key. It shows them to the servers that ask, too.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// The listeners that have TLS, if there is an identity: any of [`WIRES`](Self::WIRES).
    pub listeners: Vec<&'static str>,
    /// With this, clients must have a certificate that is in this file, or from an authority that is.
    pub client_authorities: Option<PathBuf>,
    /// Whether they may have none after all.
    pub client_optional: bool,
    /// The same for the servers that are called. By default, the system's authorities.
    pub authorities: Option<PathBuf>,
}

impl Default for TlsOptions {
    fn default() -> Self {
        Self {
            identity: None,
            listeners: Self::WIRES[..2].into(),
            client_authorities: None,
            client_optional: false,
            authorities: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Client,
    Server,
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if *self == Self::Client { "client" } else { "server" })
    }
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

impl TlsOptions {
    /// The listeners that can have TLS.
    pub const WIRES: [&'static str; 5] = ["nats", "http", "corba", "xmlblaster", "xmlrpc"];

    pub(crate) fn served(&self) -> Vec<&'static str> {
        Self::WIRES.into_iter().filter(|wire| self.identity.is_some() && self.listeners.contains(wire)).collect()
    }

    /// For calling servers.
    pub fn client_config(&self) -> io::Result<Arc<ClientConfig>> {
        let trust = self.authorities.as_deref().map_or_else(|| Ok(Trust::of_system()), Trust::read)?;
        client_config(trust, self.load_identity()?).map_err(io::Error::other)
    }

    /// Puts an error of a connection to `host` with that configuration in words that name the cause and its remedy.
    pub fn explain(&self, host: &str, error: io::Error) -> io::Error {
        Failure::explain(error, self, Some(host))
    }

    fn load_identity(&self) -> io::Result<Option<Arc<CertifiedKey>>> {
        self.identity.as_ref().map(|(chain, key)| identity::load(chain, key).map(Arc::new)).transpose()
    }

    fn client_verifier(&self) -> io::Result<Arc<dyn ClientCertVerifier>> {
        Ok(match &self.client_authorities {
            Some(path) => Arc::new(ClientVerifier::new(Trust::read(path)?, self.client_optional)),
            None => Arc::new(NoClientAuth),
        })
    }
}

fn server_config(identity: Arc<CertifiedKey>, clients: Arc<dyn ClientCertVerifier>) -> io::Result<Arc<ServerConfig>> {
    let builder = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?;
    let builder = builder.with_client_cert_verifier(clients);
    Ok(Arc::new(builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))))
}

fn client_config(trust: Trust, identity: Option<Arc<CertifiedKey>>) -> Result<Arc<ClientConfig>, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(trust));
    Ok(Arc::new(match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_no_client_auth(),
    }))
}

pub(crate) struct Configs {
    identity: Option<Arc<CertifiedKey>>,
    server: Option<Arc<ServerConfig>>,
    client_verifier: Arc<dyn ClientCertVerifier>,
    /// The system's authorities take time and memory, so they are read only when they are needed.
    client: OnceLock<Result<Arc<ClientConfig>, rustls::Error>>,
}

impl Configs {
    pub(crate) fn load(options: &TlsOptions) -> io::Result<Self> {
        let identity = options.load_identity()?;
        let client_verifier = options.client_verifier()?;
        let server = identity.clone().map(|identity| server_config(identity, client_verifier.clone())).transpose()?;
        let client = match &options.authorities {
            Some(path) => OnceLock::from(client_config(Trust::read(path)?, identity.clone())),
            None => OnceLock::new(),
        };
        if let (Some(identity), Some((chain, key))) = (&identity, &options.identity) {
            identity::warn_of_faults(identity, chain, key);
        }
        Ok(Self { identity, server, client_verifier, client })
    }

    fn client(&self) -> Result<Arc<ClientConfig>, rustls::Error> {
        self.client.get_or_init(|| client_config(Trust::of_system(), self.identity.clone())).clone()
    }
}

/// What a client showed in its handshake, which may be nothing.
pub(crate) struct ClientCertificates {
    chain: Vec<CertificateDer<'static>>,
    verified_by: Arc<dyn ClientCertVerifier>,
}

async fn shake_hands(
    transport: &mut Transport,
    connection: Result<impl Into<Connection>, rustls::Error>,
) -> io::Result<()> {
    let connection = connection.map_err(io::Error::other)?.into();
    let handshake = async {
        poll_fn(|context| transport.poll_send(context, &mut &[][..])).await?;
        transport.encrypt(connection)?;
        poll_fn(|context| transport.poll_handshake(context)).await
    };
    tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await?
}

impl Access {
    /// Starts TLS as the server. It gives the user that the client's certificate proves, if any.
    pub async fn accept_tls(&self, transport: &mut Transport) -> io::Result<Option<Arc<str>>> {
        let rules = self.rules();
        let connection = ServerConnection::new(rules.tls.server.clone().ok_or(io::ErrorKind::Unsupported)?);
        shake_hands(transport, connection).await.map_err(|error| Failure::explain(error, &rules.options.tls, None))?;
        let chain = transport.peer_certificates();
        let shown = chain.first().cloned();
        crate::transport::current::note_client_certificates(ClientCertificates {
            chain,
            verified_by: rules.tls.client_verifier.clone(),
        });
        let Some(shown) = shown else { return Ok(None) };
        let shown = ParsedCertificate::try_from(&shown).map_err(io::Error::other)?;
        let is_for = |name: &str| {
            ServerName::try_from(name).is_ok_and(|name| rustls::client::verify_server_name(&shown, &name).is_ok())
        };
        let user = rules.options.users.iter().find(|(_, user)| user.certificate.as_deref().is_some_and(is_for));
        Ok(user.map(|(name, _)| name.as_str().into()))
    }

    /// Whether a handshake with these would succeed under the present rules.
    pub(crate) fn trusts(&self, ClientCertificates { chain, verified_by }: &ClientCertificates) -> bool {
        let verifier = &self.rules().tls.client_verifier;
        match chain.split_first() {
            _ if Arc::ptr_eq(verifier, verified_by) || !verifier.offer_client_auth() => true,
            Some((own, intermediates)) => verifier.verify_client_cert(own, intermediates, UnixTime::now()).is_ok(),
            None => !verifier.client_auth_mandatory(),
        }
    }

    /// Starts TLS as a client of `host`.
    pub async fn connect_tls(&self, transport: &mut Transport, host: &str) -> io::Result<()> {
        let rules = self.rules();
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let connection = rules.tls.client().and_then(|config| ClientConnection::new(config, name));
        shake_hands(transport, connection).await.map_err(|error| rules.options.tls.explain(host, error))
    }
}
