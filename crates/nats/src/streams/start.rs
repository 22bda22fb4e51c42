//! The token in a replay's subject that says where it starts.

use std::time::{Duration, UNIX_EPOCH};

use super::{REPLAY_PREFIX, Start, unix_milliseconds};

/// What to put before a pattern, so that subscribing to it reads from `start`. With `stream`, the
/// subscription is refused unless that is the stream which has the pattern.
pub fn replay_prefix(start: &Start, stream: Option<&str>) -> String {
    let token = match start {
        Start::Number(number) => number.to_string(),
        Start::Time(time) => format!("since-{}", unix_milliseconds(*time)),
        Start::LastPerSubject => "last".into(),
        Start::New => "new".into(),
    };
    match stream {
        Some(stream) => format!("{REPLAY_PREFIX}{token}@{stream}."),
        None => format!("{REPLAY_PREFIX}{token}."),
    }
}

/// Undoes [`replay_prefix`] for its last token.
pub(super) fn parse(token: &[u8]) -> Option<(Start, Option<&str>)> {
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
