//! Filtered subscriptions for any NATS client.
//!
//! The filter travels in the subject of the `SUB`, so it applies from the first message, and a
//! client that reconnects restores it without knowing.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bellwire_core::filter::{Filter, Selector};
use bellwire_core::value::Value;

/// A request here, with a filter as its body, is answered with its prefix or its mistake.
pub const REQUEST_SUBJECT: &str = "$BW.filter";
const PREFIX: &str = "$BW.where.";

/// What to put before a pattern, so that subscribing to it applies `filter`.
pub fn prefix(filter: &str) -> String {
    // The space keeps the token of an empty filter from being empty.
    format!("{PREFIX}{}.", BASE64_URL_SAFE_NO_PAD.encode(if filter.is_empty() { " " } else { filter }))
}

/// The filter of a subscription's subject, if it has one, and its pattern. `None` means a bad filter.
pub(crate) fn split(subject: &[u8]) -> Option<(Option<Arc<dyn Selector>>, &[u8])> {
    let Some(rest) = subject.strip_prefix(PREFIX.as_bytes()) else { return Some((None, subject)) };
    let (token, pattern) = rest.split_at(memchr::memchr(b'.', rest)?);
    let token = &token[..token.iter().rposition(|&byte| byte != b'=')? + 1];
    let filter = Filter::new(str::from_utf8(&BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()?).ok()?;
    Some((Some(Arc::new(filter)), &pattern[1..]))
}

pub(crate) fn answer(request: &[u8]) -> Value {
    let text = String::from_utf8_lossy(request);
    match Filter::new(&text) {
        Ok(_) => Value::fields([("prefix", prefix(&text).into())]),
        Err(error) => Value::fields([("error", error.to_string().into()), ("column", (error.column as i64).into())]),
    }
}
