//! The form that an event takes for a NATS client.

use std::io::Write;

use bellwire_core::value::{TYPE_HEADER, ValueError, binary};
use bellwire_core::{Delivery, Event, Format, Hub, Json};

use crate::codec::{Frame, headers};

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

    pub(crate) fn convert(&self, delivery: &Delivery<'_>) -> Result<Option<Json>, ValueError> {
        if self.passes(delivery.event().format) { Ok(None) } else { self.hub.json_of(delivery) }
    }

    pub(crate) fn convert_stored(&self, event: &Event<'_>) -> Result<Option<Json>, ValueError> {
        if self.passes(event.format) { Ok(None) } else { self.hub.json_of_stored(event) }
    }

    /// `extra` has header lines to put first, and may get more.
    pub(crate) fn frame<'a>(
        &self,
        delivery: &Delivery<'a>,
        converted: Option<&'a Json>,
        extra: &mut Vec<u8>,
        block: &'a mut Vec<u8>,
    ) -> Frame<'a> {
        self.frame_with(delivery, delivery.event().headers, converted, extra, block)
    }

    /// The same, with `headers` in place of the event's own.
    pub(crate) fn frame_with<'a>(
        &self,
        delivery: &Delivery<'a>,
        headers: &[u8],
        converted: Option<&'a Json>,
        extra: &mut Vec<u8>,
        block: &'a mut Vec<u8>,
    ) -> Frame<'a> {
        self.frame_parts(delivery.event(), headers, delivery.missed(), converted, extra, block)
    }

    /// The same for an event that is in no queue.
    #[inline]
    pub(crate) fn frame_parts<'a>(
        &self,
        event: Event<'a>,
        headers: &[u8],
        missed: u32,
        converted: Option<&'a Json>,
        extra: &mut Vec<u8>,
        block: &'a mut Vec<u8>,
    ) -> Frame<'a> {
        let (signature, body) = converted.map_or((&[][..], event.body), Json::parts);
        block.clear();
        if self.takes_headers {
            if !signature.is_empty() {
                for part in [TYPE_HEADER.as_bytes(), b": ", signature, b"\r\n"] {
                    extra.extend_from_slice(part);
                }
            }
            if missed > 0 {
                let _ = write!(extra, "{}: {missed}\r\n", headers::MISSED_HEADER);
            }
            let first = if self.takes_binary && event.format == binary::FORMAT { headers::BINARY_LINE } else { b"" };
            headers::write_block(headers, [first, extra], block);
        }
        Frame { subject: event.subject, reply: event.reply, headers: block, body }
    }
}
