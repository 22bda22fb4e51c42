//! The `-ERR` lines, in nats-server's own words.
//!
//! Clients match on the words. They take a permissions violation as news and a few other errors as a reason to
//! reconnect. Any other ends the client for good, so trouble that may pass is told in an `INFO`, and never here.

pub(crate) const AUTHORIZATION_VIOLATION: &str = "Authorization Violation";
pub(crate) const INVALID_SUBJECT: &str = "Invalid Subject";
pub(crate) const TOO_MANY_SUBSCRIPTIONS: &str = "maximum subscriptions exceeded";

pub(crate) fn line(text: &str) -> String {
    format!("-ERR '{text}'\r\n")
}

pub(crate) fn publish_denied(subject: &[u8]) -> String {
    line(&format!("Permissions Violation for Publish to {}", quoted(subject)))
}

pub(crate) fn reply_denied(reply: &[u8]) -> String {
    line(&format!("Permissions Violation for Publish with Reply of {}", quoted(reply)))
}

/// `revoked_sid` is given if the subscription was in force until now.
pub(crate) fn subscription_denied(subject: &[u8], group: &[u8], revoked_sid: Option<&[u8]>) -> String {
    let mut text = format!("Permissions Violation for Subscription to {}", quoted(subject));
    if !group.is_empty() {
        text += &format!(" using queue {}", quoted(group));
    }
    if let Some(sid) = revoked_sid {
        text += &format!(" (sid {})", quoted(sid));
    }
    line(&text)
}

fn quoted(bytes: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(bytes))
}
