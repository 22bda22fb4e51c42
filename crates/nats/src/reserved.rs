//! The headers by which the broker speaks to a reader or a durable subscriber, and which a publisher must not forge.

use std::borrow::Cow;

use bellwire_core::Event;

use crate::codec::headers::MISSED_HEADER;
use crate::durable::{ERROR_HEADER, IDS_HEADER, REPLY_HEADER, RESENT_HEADER};
use crate::streams::STREAM_HEADER;

fn is_among(name: &[u8], names: &[&str]) -> bool {
    names.iter().any(|own| name.eq_ignore_ascii_case(own.as_bytes()))
}

fn is_about_stream(name: &[u8]) -> bool {
    name.get(..STREAM_HEADER.len()).is_some_and(|start| start.eq_ignore_ascii_case(STREAM_HEADER.as_bytes()))
}

/// Whether `name` is the broker's in a message that is read from a stream.
pub(crate) fn in_stream(name: &[u8]) -> bool {
    is_about_stream(name) || is_among(name, &[MISSED_HEADER, ERROR_HEADER])
}

/// Whether `name` is the broker's in a durable subscriber's message. A forged reply subject, for one, would have the
/// subscriber publish wherever the publisher liked. A client cannot tell whether its subscriber follows a stream, so
/// a stream's headers are among these.
pub(crate) fn in_durable(name: &[u8]) -> bool {
    is_about_stream(name) || is_among(name, &[IDS_HEADER, REPLY_HEADER, RESENT_HEADER, ERROR_HEADER])
}

/// Fills `lines` with the headers that are not reserved. They are written anew, so that no malformed line can pass
/// for a reserved one in a client's parser.
pub(crate) fn copy_others(event: &Event<'_>, is_reserved: impl Fn(&[u8]) -> bool, lines: &mut Vec<u8>) {
    lines.clear();
    for (name, value) in event.header_lines().filter(|(name, _)| !is_reserved(name)) {
        lines.extend_from_slice(name);
        lines.extend_from_slice(b": ");
        lines.extend(value.iter().map(|&byte| if byte == b'\r' { b' ' } else { byte }));
        lines.extend_from_slice(b"\r\n");
    }
}

/// An event's headers for a durable subscriber with its own queue. They are as they were sent, unless any is reserved.
pub(crate) fn for_queue<'a>(event: &Event<'a>) -> Cow<'a, [u8]> {
    let is_reserved =
        |line: &[u8]| in_durable(line.split(|&byte| byte == b':').next().unwrap_or_default().trim_ascii());
    // A malformed block is held behind a NUL, and a client may take its first line for a header.
    let sent = event.headers.strip_prefix(b"\0").unwrap_or(event.headers);
    if !sent.split_inclusive(|&byte| byte == b'\n').any(is_reserved) {
        return Cow::Borrowed(event.headers);
    }
    let mut lines = Vec::new();
    copy_others(event, in_durable, &mut lines);
    Cow::Owned(lines)
}
