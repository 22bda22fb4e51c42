//! What a certificate says of itself, where webpki does not tell.

use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, UnixTime};
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::Decode;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, SubjectAltName};
use x509_cert::spki::ObjectIdentifier;

/// A certificate of any version.
pub(super) struct Certificate(CertificateInner<Raw>);

impl Certificate {
    pub(super) fn parse(der: &CertificateDer<'_>) -> Result<Self, CertificateError> {
        CertificateInner::from_der(der).map(Self).map_err(|_| CertificateError::BadEncoding)
    }

    pub(super) fn check_dates(&self, time: UnixTime) -> Result<(), CertificateError> {
        let validity = self.0.tbs_certificate().validity();
        let [not_before, not_after] =
            [validity.not_before, validity.not_after].map(|date| UnixTime::since_unix_epoch(date.to_unix_duration()));
        if time < not_before {
            return Err(CertificateError::NotValidYetContext { time, not_before });
        }
        if time > not_after {
            return Err(CertificateError::ExpiredContext { time, not_after });
        }
        Ok(())
    }

    /// One that lists no purposes is for all.
    pub(super) fn check_purpose(&self, purpose: ObjectIdentifier) -> Result<(), CertificateError> {
        match self.0.tbs_certificate().get_extension::<ExtendedKeyUsage>() {
            Ok(None) => Ok(()),
            Ok(Some((_, ExtendedKeyUsage(purposes)))) if purposes.contains(&purpose) => Ok(()),
            _ => Err(CertificateError::InvalidPurpose),
        }
    }

    pub(super) fn is_self_issued(&self) -> bool {
        self.0.tbs_certificate().issuer() == self.0.tbs_certificate().subject()
    }

    pub(super) fn says_ca_false(&self) -> bool {
        matches!(self.0.tbs_certificate().get_extension(), Ok(Some((_, BasicConstraints { ca: false, .. }))))
    }

    pub(super) fn has_alternative_names(&self) -> bool {
        !matches!(self.0.tbs_certificate().get_extension::<SubjectAltName>(), Ok(None))
    }

    /// Its common name, if that could be a host's.
    pub(super) fn host_name(&self) -> Option<String> {
        let name = self.0.tbs_certificate().subject().common_name().ok()??.value().into_owned();
        rustls::pki_types::ServerName::try_from(name.as_str()).is_ok().then_some(name)
    }
}
