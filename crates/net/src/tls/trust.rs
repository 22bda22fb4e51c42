//! Which peers' certificates are trusted: those that an authority has issued, and those that are listed themselves.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, RootCertStore, SignatureScheme,
};
use webpki::{EndEntityCert, KeyUsage};
use x509_cert::der::oid::db::rfc5280::{ID_KP_CLIENT_AUTH, ID_KP_SERVER_AUTH};

use super::certificate::Certificate;
use super::pem::read_certificates;
use super::{Role, provider};

#[derive(Debug)]
pub(super) struct Trust {
    listed: Vec<CertificateDer<'static>>,
    authorities: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub(super) fn read(path: &Path) -> io::Result<Self> {
        read_certificates(path).map(Self::new)
    }

    pub(super) fn of_system() -> Self {
        Self::new(rustls_native_certs::load_native_certs().certs)
    }

    fn new(listed: Vec<CertificateDer<'static>>) -> Self {
        let mut authorities = RootCertStore::empty();
        authorities.add_parsable_certificates(listed.iter().filter(|der| may_issue(der)).cloned());
        Self { listed, authorities, algorithms: provider().signature_verification_algorithms }
    }

    /// Checks all but the name and the handshake's signature.
    fn verify(
        &self,
        peer: Role,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let (usage, purpose) = match peer {
            Role::Server => (KeyUsage::server_auth(), ID_KP_SERVER_AUTH),
            Role::Client => (KeyUsage::client_auth(), ID_KP_CLIENT_AUTH),
        };
        let (end_entity, anchors) = (EndEntityCert::try_from(shown).map_err(to_rustls)?, &self.authorities.roots);
        match end_entity.verify_for_usage(self.algorithms.all, anchors, intermediates, now, usage, None, None) {
            Ok(_) => Ok(()),
            // It needs no issuer, and may say CA:TRUE, as `openssl req -x509` makes it.
            Err(_) if self.listed.contains(shown) => {
                let certificate = Certificate::parse(shown)?;
                certificate.check_dates(now)?;
                certificate.check_purpose(purpose)
            }
            Err(webpki::Error::CaUsedAsEndEntity) if Certificate::parse(shown)?.is_self_issued() => {
                Err(CertificateError::UnknownIssuer)
            }
            Err(error) => Err(to_rustls(error)),
        }
    }
}

/// webpki lets any trust anchor issue, so one listed client could otherwise pass for another.
fn may_issue(der: &CertificateDer<'_>) -> bool {
    !Certificate::parse(der).is_ok_and(|certificate| certificate.says_ca_false())
}

/// The kind of error decides which alert the peer gets.
fn to_rustls(error: webpki::Error) -> CertificateError {
    match error {
        webpki::Error::CertExpired { time, not_after } => CertificateError::ExpiredContext { time, not_after },
        webpki::Error::InvalidCertValidity => CertificateError::Expired,
        webpki::Error::CertNotValidYet { time, not_before } => {
            CertificateError::NotValidYetContext { time, not_before }
        }
        webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer,
        webpki::Error::InvalidSignatureForPublicKey => CertificateError::BadSignature,
        webpki::Error::RequiredEkuNotFoundContext(_) => CertificateError::InvalidPurpose,
        other => CertificateError::Other(OtherError(Arc::new(other))),
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(Role::Server, shown, intermediates, now)?;
        rustls::client::verify_server_name(&ParsedCertificate::try_from(shown)?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, shown, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, shown, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Asks clients for a certificate.
#[derive(Debug)]
pub(super) struct ClientVerifier {
    trust: Trust,
    /// The issuers that clients are told of, to choose a certificate by.
    hints: Vec<DistinguishedName>,
    is_optional: bool,
}

impl ClientVerifier {
    pub(super) fn new(trust: Trust, is_optional: bool) -> Self {
        let mut hints = trust.authorities.subjects();
        for der in trust.listed.iter().filter(|der| !may_issue(der)) {
            if let Ok(listed) = EndEntityCert::try_from(der) {
                hints.push(DistinguishedName::in_sequence(listed.issuer()));
            }
        }
        Self { trust, hints, is_optional }
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        !self.is_optional
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.trust.verify(Role::Client, shown, intermediates, now)?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.verify_tls12_signature(message, shown, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.verify_tls13_signature(message, shown, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.trust.supported_verify_schemes()
    }
}
