//! The forms that a body takes for a subscriber of another protocol.

use std::cell::LazyCell;
use std::sync::Arc;

use super::Hub;
use crate::filter::{Selector, Undecided};
use crate::value::{self, Value, ValueError};
use crate::{DROP_REASON_HEADER, Delivery, Event, Format};

/// The key that a [`Json`] is cached under.
const SIGNED_JSON: Format = Format { codec: 2, variant: 0 };

/// A typed body as JSON. It is held as its signature, a line feed, and its text.
pub struct Json(Arc<[u8]>);

impl Json {
    /// The [`TYPE_HEADER`](value::TYPE_HEADER) that restores its types, which is empty if JSON alone does, and its text.
    pub fn parts(&self) -> (&[u8], &[u8]) {
        let end = memchr::memchr(b'\n', &self.0).unwrap_or_default();
        (&self.0[..end], &self.0[end + 1..])
    }

    /// The JSON itself.
    pub fn text(&self) -> &[u8] {
        self.parts().1
    }
}

impl Hub {
    /// Decodes an event's body, whatever its format.
    pub fn value_of(&self, event: &Event<'_>) -> Result<Value, ValueError> {
        value::decode(&self.0.decoders, event)
    }

    /// The same, for a receiver that knows the type to expect: JSON numbers are kept as written,
    /// for that type to judge.
    pub fn value_to_fit(&self, event: &Event<'_>) -> Result<Value, ValueError> {
        match event.format.is_plain() {
            true => Value::of_plain(event.body, event.header(value::TYPE_HEADER).or(Some(b"*"))),
            false => self.value_of(event),
        }
    }

    /// A typed body's value, for a receiver that takes any other body as its bytes.
    pub fn typed_value_of(&self, event: &Event<'_>) -> Result<Option<Value>, ValueError> {
        if_typed(event, || self.value_of(event))
    }

    /// The same as JSON, which is made once for all the event's subscribers.
    pub fn json_of(&self, delivery: &Delivery<'_>) -> Result<Option<Json>, ValueError> {
        let event = delivery.event();
        if_typed(&event, || delivery.encoded(SIGNED_JSON, || self.signed_json(&event)).map(Json))
    }

    /// The same for an event that was read from a stream, and so is in no queue.
    pub fn json_of_stored(&self, event: &Event<'_>) -> Result<Option<Json>, ValueError> {
        if_typed(event, || Ok(Json(self.signed_json(event)?.into())))
    }

    /// Whether such an event passes `filter`. Its body is decoded only if the filter looks at it.
    pub fn selects(&self, filter: Option<&dyn Selector>, event: &Event<'_>) -> Result<bool, Undecided> {
        let body = LazyCell::new(|| self.value_of(event).ok());
        filter.map_or(Ok(true), |filter| filter.selects(event, &|| body.as_ref()))
    }

    fn signed_json(&self, event: &Event<'_>) -> Result<Vec<u8>, ValueError> {
        let value = self.value_of(event)?;
        let mut signed = value.signature().unwrap_or_default().into_bytes();
        signed.reserve(2 * event.body.len());
        signed.push(b'\n');
        value.write_json(&mut signed);
        Ok(signed)
    }
}

/// A dead letter that cannot be converted goes as its bytes, since that may be the very reason that it is dead.
fn if_typed<T>(event: &Event<'_>, convert: impl FnOnce() -> Result<T, ValueError>) -> Result<Option<T>, ValueError> {
    let converted = (!event.format.is_plain()).then(convert).transpose();
    converted.or_else(|error| event.header(DROP_REASON_HEADER).map(|_| None).ok_or(error))
}
