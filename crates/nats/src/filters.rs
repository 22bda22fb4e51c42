//! Filtered subscriptions for any NATS client.
//!
//! The filter travels in the subject of the `SUB`, so it applies from the first message, and a
//! client that reconnects restores it without knowing.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD_INDIFFERENT as BASE64_URL;
use bellwire_core::Subscription;
use bellwire_core::filter::Filter;
use bellwire_core::subject::Pattern;
use serde_json::json;

/// A request here, with a filter as its body, is answered with its prefix or its mistake.
pub const REQUEST_SUBJECT: &str = "$BW.filter";
const PREFIX: &str = "$BW.where.";

/// What to put before a pattern, so that subscribing to it applies `filter`.
pub fn prefix(filter: &str) -> String {
    // The space keeps the token of an empty filter from being empty.
    format!("{PREFIX}{}.", BASE64_URL.encode(if filter.is_empty() { " " } else { filter }))
}

/// Whether the subject of a `SUB` carries a filter.
pub(crate) fn has_filter(subject: &[u8]) -> bool {
    subject.starts_with(PREFIX.as_bytes())
}

/// What the subject of a `SUB` asks for, unless its pattern or its filter is bad.
pub(crate) fn subscription(subject: &[u8]) -> Option<Subscription> {
    let Some(rest) = subject.strip_prefix(PREFIX.as_bytes()) else { return Pattern::new(subject).ok().map(Into::into) };
    let (token, pattern) = rest.split_at(memchr::memchr(b'.', rest)?);
    let text = BASE64_URL.decode(token).ok()?;
    let filter = Filter::new(str::from_utf8(&text).ok()?).ok()?;
    Some(Subscription { filter: Some(Arc::new(filter)), ..Pattern::new(&pattern[1..]).ok()?.into() })
}

pub(crate) fn answer(request: &[u8]) -> serde_json::Value {
    let text = String::from_utf8_lossy(request);
    match Filter::new(&text) {
        Ok(_) => json!({ "prefix": prefix(&text) }),
        Err(error) => json!({ "error": error.to_string(), "column": error.column }),
    }
}
