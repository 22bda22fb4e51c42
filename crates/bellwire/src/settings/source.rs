//! The text of a settings file, for pointing at a mistake in it without showing a secret.

use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use bellwire_core::SourceError;
use serde::de::DeserializeOwned;
use toml::Spanned;

/// A line is not shown if one of these is in it, or earlier in its table.
const SIGNS_OF_SECRETS: [&str; 8] = ["users", "webhooks", "cluster", "tls", "pass", "secret", "token", "@"];

pub(super) type Read<T> = Result<T, SourceError>;

pub(super) struct Source<'a> {
    pub(super) path: &'a Path,
    pub(super) text: &'a str,
}

impl Source<'_> {
    pub(super) fn deserialize<T: DeserializeOwned>(&self) -> Read<T> {
        toml::from_str(self.text).map_err(|error| self.error_at(error.span().unwrap_or(0..0), reword(error.message())))
    }

    /// The file that a setting names. It is relative to the settings file.
    #[cfg(any(feature = "corba", feature = "lwes", feature = "secure", feature = "store"))]
    pub(super) fn file(&self, name: impl AsRef<std::ffi::OsStr>) -> std::path::PathBuf {
        self.path.with_file_name(name)
    }

    pub(super) fn error<T>(&self, value: &Spanned<T>, message: impl Display) -> SourceError {
        self.error_at(value.span(), message)
    }

    /// A mistake in the text that `string` holds. It is pointed at if the string has no escapes.
    pub(super) fn error_within(&self, string: &Spanned<String>, inner: &SourceError) -> SourceError {
        let (span, content) = (string.span(), string.get_ref());
        let line_start: usize = content.split_inclusive('\n').take(inner.line - 1).map(str::len).sum();
        let column: usize = content[line_start..].chars().take(inner.column - 1).map(char::len_utf8).sum();
        let spot = self.text[span.clone()].find(content).map(|start| span.start + start + line_start + column);
        self.error_at(spot.map_or(span, |at| at..at), &inner.message)
    }

    pub(super) fn error_at(&self, span: Range<usize>, message: impl Display) -> SourceError {
        let error = SourceError::new(self.text, span, message.to_string()).in_file(self.path.display());
        if self.may_have_secret(error.line) { error.unquoted() } else { error }
    }

    /// It goes by the text, since a misspelt key or a syntax error leaves nothing else to go by.
    fn may_have_secret(&self, line_number: usize) -> bool {
        let has_sign = |line: &str| SIGNS_OF_SECRETS.iter().any(|sign| line.to_ascii_lowercase().contains(sign));
        let mut in_secret_table = false;
        for (number, line) in (1..=line_number).zip(self.text.lines().map(str::trim_start)) {
            if line.starts_with('[') {
                in_secret_table = false;
            }
            if number == line_number || !line.starts_with('#') {
                in_secret_table |= has_sign(line);
            }
        }
        in_secret_table
    }
}

/// Puts serde's message in TOML's terms, and without the value, which may be a secret.
fn reword(message: &str) -> String {
    let expected = message.rsplit_once(", expected ").map_or("", |(_, expected)| expected);
    if message.starts_with("unknown field") {
        let keys: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
        format!("unknown key; this table takes {}", keys.join(", "))
    } else if let Some(key) = message.strip_prefix("missing field ") {
        format!("this needs the key {key}")
    } else if message.starts_with("invalid type") {
        let expected = match expected {
            "a string" => "text in quotes",
            "a boolean" => "true or false",
            "a sequence" => "a list; a list of tables is written [[name]]",
            "a map" => "a table for each name",
            other => other,
        };
        format!("expected {expected}")
    } else {
        message.into()
    }
}
