//! The text of server-sent events.

use std::io::Write;

use bellwire_core::value::{Value, ValueError};
use bellwire_core::{Event, Hub};

/// Why a client is sent no more events.
pub(crate) enum End {
    /// It has lost its login or its right.
    Denied,
    /// The stream that it was reading is gone, or no longer has its subjects.
    NotStored(String),
    /// The broker is stopping, and the client is to connect again.
    Stopping,
}

impl End {
    pub(crate) fn write(self, text: &mut Vec<u8>) {
        let (name, cause) = match &self {
            Self::Denied => ("denied", "permission to subscribe was withdrawn"),
            Self::NotStored(cause) => ("ended", cause.as_str()),
            Self::Stopping => return,
        };
        let _ = write!(text, "event: {name}\ndata: {}\n\n", Value::fields([("error", cause.into())]));
    }
}

/// An event's data.
pub(crate) fn json_line(hub: &Hub, event: &Event<'_>) -> Result<Vec<u8>, ValueError> {
    let mut line = Vec::with_capacity(event.body.len() + 128);
    Value::of_message(event, hub.typed_value_of(event)?).write_json(&mut line);
    Ok(line)
}

/// Writes the last line of an event.
pub(crate) fn write_data(line: &[u8], text: &mut Vec<u8>) {
    text.extend_from_slice(b"data: ");
    text.extend_from_slice(line);
    text.extend_from_slice(b"\n\n");
}

/// It writes nothing for none.
pub(crate) fn write_missed(count: u64, text: &mut Vec<u8>) {
    if count > 0 {
        let _ = write!(text, "event: missed\ndata: {{\"count\":{count}}}\n\n");
    }
}
