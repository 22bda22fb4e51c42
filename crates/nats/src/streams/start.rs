//! The token that says where a replay or a durable subscriber starts in a stream.

use std::time::{Duration, UNIX_EPOCH};

use bellwire_store::Stream;

use super::{REPLAY_PREFIX, Start, unix_milliseconds};

/// What a client is told when [`parse`] fails.
pub(crate) const EXPECTED: &str = "a start is a number, since-MILLISECONDS, last or new";

/// `start` as a replay's subject has it, and as a durable subscriber's `from` does.
pub fn start_token(start: &Start) -> String {
    match start {
        Start::Number(number) => number.to_string(),
        Start::Time(time) => format!("since-{}", unix_milliseconds(*time)),
        Start::LastPerSubject => "last".into(),
        Start::New => "new".into(),
    }
}

/// What to put before a pattern, so that subscribing to it reads from `start`. With `stream`, the
/// subscription is refused unless that is the stream which has the pattern.
pub fn replay_prefix(start: &Start, stream: Option<&str>) -> String {
    let token = start_token(start);
    match stream {
        Some(stream) => format!("{REPLAY_PREFIX}{token}@{stream}."),
        None => format!("{REPLAY_PREFIX}{token}."),
    }
}

/// Undoes [`replay_prefix`] for its last token.
pub(crate) fn parse(token: &[u8]) -> Option<(Start, Option<&str>)> {
    let token = str::from_utf8(token).ok()?;
    let (token, stream) = token.split_once('@').map_or((token, None), |(token, stream)| (token, Some(stream)));
    let start = match (token, token.strip_prefix("since-")) {
        ("last", _) => Start::LastPerSubject,
        ("new", _) => Start::New,
        (_, Some(time)) => Start::Time(UNIX_EPOCH.checked_add(Duration::from_millis(time.parse().ok()?))?),
        (number, None) => Start::Number(number.parse().ok()?),
    };
    Some((start, stream))
}

/// Refuses a start that names a stream other than `stream`.
pub(crate) fn check_name(stream: &Stream, wanted: Option<&str>) -> Result<(), String> {
    match wanted.filter(|&wanted| wanted != stream.name()) {
        Some(wanted) => Err(format!("these subjects are in the stream {}, and not in {wanted}", stream.name())),
        None => Ok(()),
    }
}
