//! Certificates, and starting TLS on a connection.

use std::future::poll_fn;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, ClientConnection, Connection, RootCertStore, ServerConfig, ServerConnection};

use crate::{Access, Link};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The PEM files for TLS, and where it is used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsOptions {
    /// The broker's certificate chain and its key. It shows them to the servers that ask, too.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// The listeners that have TLS, if there is an identity: any of [`WIRES`](Self::WIRES).
    pub listeners: Vec<&'static str>,
    /// With this, clients must have a certificate from one of these authorities.
    pub client_authorities: Option<PathBuf>,
    /// Whether they may have none after all.
    pub client_optional: bool,
    /// Whom to trust for the servers that the broker calls. By default, the system's authorities.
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

fn unusable<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> io::Error {
    move |error| io::Error::other(format!("cannot use {}: {error}", path.display()))
}

fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let all =
        CertificateDer::pem_slice_iter(&read_pem(path)?).collect::<Result<Vec<_>, _>>().map_err(unusable(path))?;
    if all.is_empty() { Err(unusable(path)("it has no certificate in PEM form")) } else { Ok(all) }
}

fn read_pem(path: &Path) -> io::Result<Vec<u8>> {
    Ok(std::fs::read_to_string(path).map_err(unusable(path))?.trim_start_matches('\u{FEFF}').into())
}

fn roots(path: &Path) -> io::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    certificates(path)?.into_iter().try_for_each(|root| roots.add(root)).map_err(unusable(path)).map(|()| roots)
}

fn key(path: &Path) -> io::Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(&read_pem(path)?)
        .map_err(|_| unusable(path)("it has no unencrypted private key in PEM form"))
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
        let system = || {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            Ok(roots)
        };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?;
        let builder = builder.with_root_certificates(self.authorities.as_deref().map_or_else(system, roots)?);
        Ok(Arc::new(match &self.identity {
            Some((chain, secret)) => {
                builder.with_client_auth_cert(certificates(chain)?, key(secret)?).map_err(unusable(secret))?
            }
            None => builder.with_no_client_auth(),
        }))
    }

    fn server_config(&self, (chain, secret): &(PathBuf, PathBuf)) -> io::Result<Arc<ServerConfig>> {
        let verifier = match &self.client_authorities {
            Some(path) => {
                let builder = WebPkiClientVerifier::builder_with_provider(roots(path)?.into(), provider());
                if self.client_optional { builder.allow_unauthenticated() } else { builder }
                    .build()
                    .map_err(unusable(path))?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?;
        let config = builder.with_client_cert_verifier(verifier).with_single_cert(certificates(chain)?, key(secret)?);
        config.map(Arc::new).map_err(unusable(secret))
    }
}

pub(crate) struct Configs {
    server: Option<Arc<ServerConfig>>,
    /// The system's authorities take time and memory, so they are read only when they are needed.
    client: OnceLock<Result<Arc<ClientConfig>, String>>,
}

impl Configs {
    pub(crate) fn load(options: &TlsOptions) -> io::Result<Self> {
        options.authorities.as_deref().map(roots).transpose()?;
        let server = options.identity.as_ref().map(|identity| options.server_config(identity)).transpose()?;
        Ok(Self { server, client: OnceLock::new() })
    }
}

async fn shake_hands(link: &mut Link, connection: Result<impl Into<Connection>, rustls::Error>) -> io::Result<()> {
    let connection = connection.map_err(io::Error::other)?.into();
    let handshake = async {
        poll_fn(|context| link.poll_send(context, &mut &[][..])).await?;
        link.encrypt(connection)?;
        poll_fn(|context| link.poll_handshake(context)).await
    };
    tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await?
}

impl Access {
    /// Starts TLS as the server. It gives the user that the client's certificate proves, if any.
    pub async fn accept_tls(&self, link: &mut Link) -> io::Result<Option<Arc<str>>> {
        let rules = self.rules();
        shake_hands(link, ServerConnection::new(rules.tls.server.clone().ok_or(io::ErrorKind::Unsupported)?)).await?;
        let Some(shown) = link.peer_certificate() else { return Ok(None) };
        let shown = ParsedCertificate::try_from(&shown).map_err(io::Error::other)?;
        let is_for = |name: &str| {
            ServerName::try_from(name).is_ok_and(|name| rustls::client::verify_server_name(&shown, &name).is_ok())
        };
        let user = rules.options.users.iter().find(|(_, user)| user.certificate.as_deref().is_some_and(is_for));
        Ok(user.map(|(name, _)| name.as_str().into()))
    }

    /// Starts TLS as a client of `host`.
    pub async fn connect_tls(&self, link: &mut Link, host: &str) -> io::Result<()> {
        let rules = self.rules();
        let config =
            rules.tls.client.get_or_init(|| rules.options.tls.client_config().map_err(|error| error.to_string()));
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        shake_hands(link, ClientConnection::new(config.clone().map_err(io::Error::other)?, name)).await
    }
}
