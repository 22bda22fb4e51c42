//! What streams and webhooks both make of a body.

use bellwire_core::value::{Value, ValueError};
use bellwire_core::{DROP_REASON_HEADER, Event, Hub};

/// A typed body's value, or `None` if the body goes as its bytes. A dead letter with no value does,
/// since that may be the very reason that it is dead.
pub(crate) fn value_of(hub: &Hub, event: &Event<'_>) -> Result<Option<Value>, ValueError> {
    if event.format.is_plain() {
        return Ok(None);
    }
    hub.value_of(event).map(Some).or_else(|error| event.header(DROP_REASON_HEADER).map(|_| None).ok_or(error))
}
