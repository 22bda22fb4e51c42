//! Reading certificates and keys from files, and saying what a file is if it is not the PEM that is needed.

use std::fmt::Display;
use std::io;
use std::path::Path;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::remedy::{convert, runtime_word};

/// The object identifier of PKCS #7 signed data, in DER.
const PKCS7_OID: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02";
/// The version that starts a PKCS #12 file, and the sequence that follows it.
const PKCS12_START: &[u8] = b"\x02\x01\x03\x30";
const DER_SEQUENCE: u8 = 0x30;

pub(super) fn unusable(path: &Path, cause: impl Display) -> io::Error {
    io::Error::other(format!("cannot use {}: {cause}", path.display()))
}

/// There is at least one, and each is well formed.
pub(super) fn read_certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let bytes = read(path)?;
    let damaged = |number: usize| {
        let show = format!("openssl storeutl -noout -certs {}", runtime_word(path));
        unusable(
            path,
            format_args!(
                "its certificate number {number} is damaged or cut short; copy it again, and check it with `{show}`"
            ),
        )
    };
    let mut certificates = Vec::new();
    for certificate in CertificateDer::pem_slice_iter(&bytes) {
        match certificate {
            Ok(certificate) if webpki::anchor_from_trusted_cert(&certificate).is_ok() => certificates.push(certificate),
            _ => return Err(damaged(certificates.len() + 1)),
        }
    }
    if certificates.is_empty() {
        return Err(unusable(path, why_no_certificate(&bytes, path)));
    }
    Ok(certificates)
}

pub(super) fn read_key(path: &Path) -> io::Result<PrivateKeyDer<'static>> {
    let bytes = read(path)?;
    PrivateKeyDer::from_pem_slice(&bytes).map_err(|_| unusable(path, why_no_key(&bytes, path)))
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let bytes = std::fs::read(path).map_err(|error| unusable(path, error))?;
    if bytes.starts_with(b"\xFF\xFE") || bytes.starts_with(b"\xFE\xFF") {
        let remedy = convert("iconv -f UTF-16 -t UTF-8 {in} -o {out}", path);
        return Err(unusable(path, format_args!("it is saved as UTF-16; {remedy}")));
    }
    if !contains(&bytes, b"-----BEGIN") {
        return Ok(bytes);
    }
    // Pasting indents lines. Before a block there may be a byte-order mark, or the end of a file that had no last newline.
    let text = String::from_utf8_lossy(&bytes).replace("-----BEGIN", "\n-----BEGIN");
    Ok(text.split(['\r', '\n']).map(str::trim).collect::<Vec<_>>().join("\n").into())
}

fn why_no_certificate(bytes: &[u8], path: &Path) -> String {
    let (form, command) = if contains(bytes, b"CERTIFICATE REQUEST-----") {
        let sign = "openssl x509 -req -in {in} -CA ca.pem -CAkey ca.key -copy_extensions copy -days 365 -out {out}";
        ("a request that no authority has signed yet", sign)
    } else if contains(bytes, b"BEGIN TRUSTED CERTIFICATE") {
        ("in OpenSSL's own form with trust settings", "openssl x509 -in {in} -out {out}")
    } else if contains(bytes, b"BEGIN PKCS7") {
        ("a PKCS #7 bundle", "openssl pkcs7 -print_certs -in {in} -out {out}")
    } else if contains(bytes, b" KEY-----") {
        return "it has a key and no certificate; are the two files swapped?".into();
    } else if starts_der_with(bytes, PKCS7_OID) {
        ("a PKCS #7 bundle", "openssl pkcs7 -print_certs -inform DER -in {in} -out {out}")
    } else if starts_der_with(bytes, PKCS12_START) {
        ("a PKCS #12 bundle", "openssl pkcs12 -nokeys -in {in} -out {out}")
    } else if bytes.first() == Some(&DER_SEQUENCE) {
        ("DER and not PEM", "openssl x509 -inform DER -in {in} -out {out}")
    } else {
        return "it has no line -----BEGIN CERTIFICATE-----, so it is no certificate in PEM form".into();
    };
    format!("it is {form}; {}", convert(command, path))
}

fn why_no_key(bytes: &[u8], path: &Path) -> String {
    let (form, command) = if contains(bytes, b"BEGIN ENCRYPTED PRIVATE KEY") || contains(bytes, b"4,ENCRYPTED") {
        ("encrypted with a pass phrase", "openssl pkey -in {in} -out {out}")
    } else if contains(bytes, b"PRIVATE KEY-----") {
        let check = format!("openssl pkey -noout -check -in {}", runtime_word(path));
        return format!(
            "its key is damaged, or is not RSA, ECDSA or Ed25519 in OpenSSL's form; check it with `{check}`"
        );
    } else if contains(bytes, b"-----BEGIN CERTIFICATE") {
        return "it has a certificate and no private key; are the two files swapped?".into();
    } else if starts_der_with(bytes, PKCS12_START) {
        ("a PKCS #12 bundle", "openssl pkcs12 -nocerts -nodes -in {in} -out {out}")
    } else if bytes.first() == Some(&DER_SEQUENCE) {
        ("DER and not PEM", "openssl pkey -inform DER -in {in} -out {out}")
    } else {
        return "it has no line -----BEGIN PRIVATE KEY-----, so it is no private key in PEM form".into();
    };
    format!("it is {form}; {}", convert(command, path))
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

/// Whether `bytes` are a sequence whose contents start with `part`. Its tag and length take up to five bytes.
fn starts_der_with(bytes: &[u8], part: &[u8]) -> bool {
    bytes.first() == Some(&DER_SEQUENCE) && contains(&bytes[..bytes.len().min(5 + part.len())], part)
}
