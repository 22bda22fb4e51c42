//! The commands that messages give for mending a certificate or a key. None overwrites the file that it mends.

use std::net::IpAddr;
use std::path::Path;

/// How to run `command`, whose `{in}` is the file at `path` and whose `{out}` is a new one beside it.
pub(super) fn convert(command: &str, path: &Path) -> String {
    let file = runtime_word(path);
    let command = command.replace("{out}", "{in}.new").replace("{in}", &file);
    format!("`{command}` writes a file to use in its place")
}

/// How to sign the certificate in `chain` again with `key`, with the same names.
pub(super) fn sign_again(chain: &Path, key: &Path) -> String {
    // OpenSSL 4 signs only requests.
    let options = format!("-copy_extensions copy -key {}", runtime_word(key));
    let command =
        format!("openssl x509 -x509toreq -in {{in}} {options} | openssl x509 -req {options} -days 365 -out {{out}}");
    format!("get a new one from its authority, or to sign it yourself, {}", convert(&command, chain))
}

/// How to make a certificate for `name`, which every TLS library takes, from `key`.
pub(super) fn issue(name: &str, key: &Path, certificate: &Path) -> String {
    let kind = if name.parse::<IpAddr>().is_ok() { "IP" } else { "DNS" };
    format!(
        "`openssl req -x509 -key {} -subj /CN={name} -addext subjectAltName={kind}:{name} \
         -addext basicConstraints=CA:FALSE -days 365 -out {}.new` makes a self-signed one to use in its place, \
         and with `-CA ca.pem -CAkey ca.key` one from your authority",
        runtime_word(key),
        runtime_word(certificate),
    )
}

pub(super) fn runtime_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|letter| letter.is_alphanumeric() || "/._-+".contains(letter));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
