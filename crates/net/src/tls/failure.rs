//! Why a handshake failed, in words that say whose certificate is at fault and how to mend it.

use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use rustls::pki_types::UnixTime;
use rustls::{AlertDescription, CertificateError, Error, InvalidMessage};
use x509_cert::der::DateTime;

use super::remedy::{issue, runtime_word, sign_again};
use super::{Role, TlsOptions};

/// The most that is repeated of the names in a peer's certificate.
const NAMES_CHARS_MAX: usize = 200;

/// An error of rustls, with what is known of its connection.
#[derive(Debug)]
pub(crate) struct Failure {
    error: Error,
    peer: Role,
    /// The name that a server was expected to have.
    host: Option<String>,
    /// Without them, a message names the setting in place of the file.
    options: Option<TlsOptions>,
}

impl Failure {
    pub(crate) fn of(connection: &rustls::Connection, error: Error) -> io::Error {
        let peer = match connection {
            rustls::Connection::Client(_) => Role::Server,
            rustls::Connection::Server(_) => Role::Client,
        };
        io::Error::new(io::ErrorKind::InvalidData, Self { error, peer, host: None, options: None })
    }

    /// Adds the files' names to `error`, if it is one of TLS. `host` is the peer's, if that is a server.
    pub(super) fn explain(error: io::Error, options: &TlsOptions, host: Option<&str>) -> io::Error {
        let cause = error.get_ref().and_then(|inner| match inner.downcast_ref::<Self>() {
            Some(failure) => Some(&failure.error),
            None => inner.downcast_ref::<Error>(),
        });
        let Some(cause) = cause else { return error };
        let peer = if host.is_some() { Role::Server } else { Role::Client };
        let failure = Self { error: cause.clone(), peer, host: host.map(String::from), options: Some(options.clone()) };
        io::Error::new(error.kind(), failure)
    }

    fn trusted_file(&self) -> Option<&Path> {
        let options = self.options.as_ref()?;
        if self.peer == Role::Server { options.authorities.as_deref() } else { options.client_authorities.as_deref() }
    }

    /// We refused the peer's certificate. Its files are on its own machine, so the commands have made-up names for them.
    fn refusal_by_us(&self, error: &CertificateError) -> String {
        let peer = self.peer;
        let (certificate, key) = (format!("{peer}.pem"), format!("{peer}.key"));
        let (certificate, key) = (Path::new(&certificate), Path::new(&key));
        let remedy = match (error, self.trusted_file()) {
            (CertificateError::UnknownIssuer | CertificateError::BadSignature, Some(file)) => format!(
                "`openssl x509 -in issuer.pem >> {}` trusts its authority, or itself if it is self-signed, \
                 and the {peer} must send any intermediate certificates",
                runtime_word(file)
            ),
            (CertificateError::UnknownIssuer | CertificateError::BadSignature, None) => {
                "only the system's authorities are trusted: name its authority's certificate, or itself if it is \
                 self-signed, in tls.ca or --ca; `openssl x509 -noout -issuer -in server.pem` shows which that is"
                    .into()
            }
            (CertificateError::NotValidYetContext { .. }, _) => {
                format!("check the clocks, or {}", sign_again(certificate, key))
            }
            (CertificateError::Expired | CertificateError::ExpiredContext { .. }, _) => sign_again(certificate, key),
            _ => issue(self.host.as_deref().unwrap_or("NAME"), key, certificate),
        };
        format!("the {peer}'s certificate {}; {remedy}", fault(error))
    }

    /// The peer refused ours, and `alert` is all that it tells.
    fn refusal_by_peer(&self, alert: AlertDescription) -> Option<String> {
        let (peer, identity) = (self.peer, self.options.as_ref().and_then(|options| options.identity.as_ref()));
        let (chain, key) =
            identity.map_or(("chain.pem".as_ref(), "key.pem".as_ref()), |(chain, key)| (&**chain, &**key));
        let ours = identity.map_or("tls.certificate".into(), |(chain, _)| chain.display().to_string());
        let show = |what| format!("`openssl x509 -noout {what} -in {}`", runtime_word(chain));
        let cause = match alert {
            AlertDescription::CertificateRequired => {
                let remedy = "give one with --certificate and --key, or tls.certificate and tls.key";
                return Some(format!("the {peer} demands a certificate (alert {alert:?}); {remedy}"));
            }
            AlertDescription::UnknownCA | AlertDescription::DecryptError => {
                format!(
                    "it must trust the issuer that {} shows, and be sent any intermediate certificates",
                    show("-issuer")
                )
            }
            AlertDescription::CertificateExpired => format!("it is out of date: {}", sign_again(chain, key)),
            AlertDescription::BadCertificate
            | AlertDescription::CertificateUnknown
            | AlertDescription::UnsupportedCertificate => format!(
                "{} must show version 3, a subjectAltName with the name that is expected, and no CA:TRUE unless it is \
                 self-signed; if not, {}",
                show("-text"),
                issue("NAME", key, chain)
            ),
            _ => return None,
        };
        Some(format!("the {peer} refused the certificate in {ours} (alert {alert:?}); {cause}"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let explanation = match &self.error {
            Error::InvalidCertificate(error) => Some(self.refusal_by_us(error)),
            Error::AlertReceived(alert) => self.refusal_by_peer(*alert),
            Error::NoCertificatesPresented => {
                Some(format!("the {} showed no certificate, and one is demanded", self.peer))
            }
            Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
                Some(format!("the {} does not speak TLS", self.peer))
            }
            _ => None,
        };
        write!(formatter, "TLS: {}", explanation.unwrap_or_else(|| self.error.to_string()))
    }
}

impl std::error::Error for Failure {}

/// What is wrong, as it follows "the certificate".
pub(super) fn fault(error: &CertificateError) -> String {
    match error {
        CertificateError::UnknownIssuer => "is not from a trusted authority (UnknownIssuer)".into(),
        CertificateError::BadSignature => "has a signature that does not verify, as from another authority with a \
                                           trusted one's name, or from an RSA key of under 2048 bits"
            .into(),
        CertificateError::Expired => "ends before it starts".into(),
        CertificateError::ExpiredContext { not_after, .. } => format!("expired at {}", date(*not_after)),
        CertificateError::NotValidYetContext { not_before, .. } => format!("is not valid until {}", date(*not_before)),
        CertificateError::NotValidForNameContext { presented, .. } if presented.is_empty() => {
            "has no subjectAltName, and its common name does not count".into()
        }
        CertificateError::NotValidForNameContext { expected, presented } => {
            let names = presented.join(", ").replace(char::is_control, " ");
            format!("is not for {}, but for {names:.NAMES_CHARS_MAX$}", expected.to_str())
        }
        CertificateError::InvalidPurpose => "has an extendedKeyUsage that does not allow this use".into(),
        CertificateError::Other(other) => match other.0.downcast_ref() {
            Some(webpki::Error::UnsupportedCertVersion) => "is of version 1, which has no subjectAltName".into(),
            Some(webpki::Error::CaUsedAsEndEntity) => "says CA:TRUE, which is only for authorities".into(),
            Some(webpki::Error::UnsupportedSignatureAlgorithmContext(_)) => {
                "is signed with an algorithm that is not accepted, such as SHA-1".into()
            }
            _ => format!("is not valid ({other})"),
        },
        other => format!("is not valid ({other})"),
    }
}

fn date(time: UnixTime) -> String {
    let date = DateTime::from_unix_duration(Duration::from_secs(time.as_secs()));
    date.map_or_else(|_| format!("{} s after 1970", time.as_secs()), |date| date.to_string())
}
