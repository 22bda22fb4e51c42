//! Streams, dead letters and backups for any NATS client: requests manage them, and a `SUB` reads a stream.
//! `docs/streams.md` is the reference.

pub(crate) mod backup;
pub(crate) mod dead_letters;
pub(crate) mod receipts;
mod replay;
pub(crate) mod requests;
pub(crate) mod start;

use std::time::{SystemTime, UNIX_EPOCH};

use serde::de::DeserializeOwned;

pub use bellwire_store::{EXPECTED_HEADER, Start};
pub(crate) use replay::Replay;
pub use start::{replay_prefix, start_token};

/// Followed by an operation, and for all but `list` by a dot and a stream's name.
pub const REQUEST_PREFIX: &str = "$BW.stream.";
/// Subscribing to this, followed by a start, a dot and a pattern, reads a stream and then follows it.
pub const REPLAY_PREFIX: &str = "$BW.replay.";
/// Followed by `list`, `retry` or `drop`. `$BW.dead.` is taken by the letters themselves.
pub const DEAD_LETTERS_PREFIX: &str = "$BW.letters.";
/// Followed by `start`, `read` or `end`.
pub const BACKUP_PREFIX: &str = "$BW.backup.";

/// Names the stream that a message was read from. All the headers that start like it are the broker's.
pub const STREAM_HEADER: &str = "Bellwire-Stream";
/// Has a message's number in its stream.
pub const NUMBER_HEADER: &str = "Bellwire-Stream-Sequence";
/// Has the time at which a message was stored, in milliseconds since 1970.
pub const TIME_HEADER: &str = "Bellwire-Stream-Time-Ms";
/// Marks the notice that tells Bellwire's own client that it has caught up, and has the number to resume from.
pub const NEXT_HEADER: &str = "Bellwire-Stream-Next";

fn unix_milliseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

/// A request's body, which is a JSON object or nothing.
fn parse_request<T: DeserializeOwned>(body: &[u8]) -> Result<T, String> {
    match body.trim_ascii() {
        [] => serde_json::from_str("{}"),
        object @ [b'{', ..] => serde_json::from_slice(object),
        _ => return Err("expected a JSON object".into()),
    }
    .map_err(|error| format!("{:.300}", error.to_string()))
}
