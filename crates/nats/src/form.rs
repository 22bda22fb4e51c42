//! The form that an event takes for a NATS client.

use std::io::Write;
use std::sync::Arc;

use bellwire_core::value::{TYPE_HEADER, ValueError, binary};
use bellwire_core::{DROP_REASON_HEADER, Delivery, Format, Hub};

use crate::codec::{Frame, headers};

/// The key that a typed body's NATS form is cached under: its signature, a line feed, and its JSON.
const SIGNED_JSON: Format = Format { codec: 2, variant: 0 };

pub(crate) struct Former {
    pub(crate) hub: Hub,
    pub(crate) takes_headers: bool,
    pub(crate) takes_binary: bool,
}

impl Former {
    /// Whether a body goes as it is.
    #[inline]
    pub(crate) fn passes(&self, format: Format) -> bool {
        format.is_plain() || self.takes_binary && format == binary::FORMAT
    }

    /// A typed body's signature and JSON. A dead letter that has no such form goes as its bytes,
    /// since that may be the very reason that it is dead.
    pub(crate) fn convert(&self, delivery: &Delivery<'_>) -> Result<Option<Arc<[u8]>>, ValueError> {
        let event = delivery.event();
        if self.passes(event.format) {
            return Ok(None);
        }
        let converted = delivery.encoded(SIGNED_JSON, || {
            let value = self.hub.value_of(&event)?;
            let mut signed = value.signature().unwrap_or_default().into_bytes();
            signed.reserve(2 * event.body.len());
            signed.push(b'\n');
            value.write_json(&mut signed);
            Ok(signed)
        });
        converted.map(Some).or_else(|error| event.header(DROP_REASON_HEADER).map(|_| None).ok_or(error))
    }

    /// `extra` has header lines to put first, and may get more.
    pub(crate) fn frame<'a>(
        &self,
        delivery: &Delivery<'a>,
        converted: Option<&'a [u8]>,
        extra: &mut Vec<u8>,
        block: &'a mut Vec<u8>,
    ) -> Frame<'a> {
        let event = delivery.event();
        let (signature, body) = match converted.and_then(|signed| Some((signed, memchr::memchr(b'\n', signed)?))) {
            Some((signed, end)) => (&signed[..end], &signed[end + 1..]),
            None => (&[][..], event.body),
        };
        block.clear();
        if self.takes_headers {
            if !signature.is_empty() {
                [TYPE_HEADER.as_bytes(), b": ", signature, b"\r\n"]
                    .into_iter()
                    .for_each(|part| extra.extend_from_slice(part));
            }
            if delivery.missed() > 0 {
                let _ = write!(extra, "{}: {}\r\n", headers::MISSED_HEADER, delivery.missed());
            }
            let first = if self.takes_binary && event.format == binary::FORMAT { headers::BINARY_LINE } else { b"" };
            headers::write_block(event.headers, [first, extra], block);
        }
        Frame { subject: event.subject, reply: event.reply, headers: block, body }
    }
}
