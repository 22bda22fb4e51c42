//! Our own certificate chain and key.

use std::io;
use std::path::Path;

use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::sign::CertifiedKey;

use super::certificate::Certificate;
use super::pem::{read_certificates, read_key, unusable};
use super::remedy::{convert, issue, runtime_word, sign_again};
use super::{failure, provider};

/// Checks that the key fits. rustls's own check cannot read a version 1 certificate, which it can serve all the same.
pub(super) fn load(chain_path: &Path, key_path: &Path) -> io::Result<CertifiedKey> {
    let chain = read_certificates(chain_path)?;
    let key = provider().key_provider.load_private_key(read_key(key_path)?).map_err(|_| {
        let remedy = convert("openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out {out}", key_path);
        let kinds = "RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519";
        unusable(key_path, format_args!("the key is not {kinds}; {remedy}, which needs a new certificate"))
    })?;
    let fits = |certificate: &CertificateDer<'_>| {
        webpki::anchor_from_trusted_cert(certificate)
            .is_ok_and(|anchor| key.public_key() == Some(webpki::spki_for_anchor(&anchor)))
    };
    match chain.iter().position(fits) {
        Some(0) => Ok(CertifiedKey::new(chain, key)),
        Some(index) => {
            let sort = format!(
                "openssl pkcs12 -export -in {{in}} -inkey {} -passout pass: | openssl pkcs12 -passin pass: -nokeys -out {{out}}",
                runtime_word(key_path)
            );
            let cause = format!("the certificate for the key must come first, and is number {}", index + 1);
            Err(unusable(chain_path, format_args!("{cause}; {}", convert(&sort, chain_path))))
        }
        None => {
            let cause = format!("its certificate is not for the key in {}", key_path.display());
            let remedy = sign_again(chain_path, key_path);
            Err(unusable(chain_path, format_args!("{cause}; name the key that it was made with, or {remedy}")))
        }
    }
}

/// Logs why clients may refuse `identity`. It is served all the same, since others may not, and a broker that does not
/// start would stop the wires that have no TLS too.
pub(super) fn warn_of_faults(identity: &CertifiedKey, chain_path: &Path, key_path: &Path) {
    let Some(Ok(certificate)) = identity.cert.first().map(Certificate::parse) else { return };
    let file = chain_path.display();
    if let Err(error) = certificate.check_dates(UnixTime::now()) {
        log::warn!("the certificate in {file} {}; {}", failure::fault(&error), sign_again(chain_path, key_path));
    }
    if !certificate.has_alternative_names() {
        let remedy = issue(certificate.host_name().as_deref().unwrap_or("NAME"), key_path, chain_path);
        log::warn!("the certificate in {file} has no subjectAltName, so many clients will refuse it; {remedy}");
    }
}
