//! `[tls]`.

use std::fmt::Display;

use bellwire_net::TlsOptions;
use serde::Deserialize;
use toml::Spanned;

use super::source::{Read, Source};
use super::values::{FromText, Text, choice, set};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Tls {
    certificate: Option<Spanned<Text<PemFile>>>,
    key: Option<Spanned<Text<PemFile>>>,
    listeners: Option<Spanned<Vec<Text<Wire>>>>,
    client_ca: Option<Spanned<Text<PemFile>>>,
    client_optional: Option<bool>,
    ca: Option<Spanned<Text<PemFile>>>,
}

impl Tls {
    pub(super) fn apply(self, options: &mut TlsOptions, source: &Source<'_>) -> Read<()> {
        let file = |name: Spanned<Text<PemFile>>| source.file(name.into_inner().0.0);
        match (self.certificate, self.key) {
            (Some(chain), Some(key)) => options.identity = Some((file(chain), file(key))),
            (Some(alone), None) | (None, Some(alone)) => {
                return Err(source.error(&alone, "`certificate` and `key` go together"));
            }
            (None, None) => {
                let listeners = self.listeners.as_ref().map(Spanned::span);
                if let Some(place) = listeners.or(self.client_ca.as_ref().map(Spanned::span)) {
                    return Err(source.error_at(place, "this needs `certificate` and `key`"));
                }
            }
        }
        if let Some(listeners) = self.listeners {
            options.listeners = listeners.into_inner().into_iter().map(|Text(Wire(name))| name).collect();
        }
        options.client_authorities = self.client_ca.map(file);
        set(&mut options.client_optional, self.client_optional);
        options.authorities = self.ca.map(file);
        Ok(())
    }
}

struct PemFile(String);

impl FromText for PemFile {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        // A key that was pasted here would be logged, as the name of a file that cannot be read.
        if text.contains("-----BEGIN") {
            Err("expected a file's name, not its contents")
        } else {
            Ok(Self(text.into()))
        }
    }
}

struct Wire(&'static str);

impl FromText for Wire {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        choice(text, &TlsOptions::WIRES.map(|wire| (wire, wire))).map(Self)
    }
}
