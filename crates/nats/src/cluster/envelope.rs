//! The headers by which one Bellwire broker gets an event from another just as it was. The body is
//! what any NATS client would get.
//!
//! ```text
//! Bellwire-Origin: codec variant via body       the last two in base64; a plain body is left out
//! Bellwire-Routed: subject subject ...          the copies that are on their way too
//! ```

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use bellwire_core::value::TYPE_HEADER;
use bellwire_core::{Event, Format, Hub, NodeId, ROUTED_HEADER, Via};

const ORIGIN: &str = "Bellwire-Origin: ";

/// Adds the header lines for `event`, which the broker `own` is sending. `copies` are the subjects for the second.
pub(super) fn write(event: &Event<'_>, own: NodeId, copies: &[Vec<u8>], lines: &mut Vec<u8>) {
    // It is always written if the publisher has one of its own, which would otherwise pass for ours.
    if event.format != Format::BYTES || !event.via.0.is_empty() || event.headers.starts_with(ORIGIN.as_bytes()) {
        let via = if event.via.0.is_empty() { Vec::new() } else { [event.via.0.as_flattened(), &own].concat() };
        let [via, body] = [&via[..], if event.format.is_plain() { &[][..] } else { event.body }]
            .map(|part| BASE64_STANDARD.encode(part));
        let _ = write!(lines, "{ORIGIN}{} {} {via} {body}\r\n", event.format.codec, event.format.variant);
    }
    if !copies.is_empty() || !event.headers.is_empty() && event.header(ROUTED_HEADER).is_some() {
        lines.extend([ROUTED_HEADER.as_bytes(), b": ", &copies.join(&b' '), b"\r\n"].concat());
    }
}

/// An event's parts that were in its envelope.
pub(super) struct Origin {
    format: Format,
    via: Vec<u8>,
    body: Vec<u8>,
    headers: Vec<u8>,
}

impl Origin {
    /// It is `None` if `sent` has no envelope, or none that this broker can read. It is then what it seems.
    pub(super) fn read(sent: &Event<'_>, hub: &Hub) -> Option<Self> {
        let mut lines = sent.headers.strip_prefix(ORIGIN.as_bytes())?.split_inclusive(|&byte| byte == b'\n');
        let mut words = str::from_utf8(lines.next()?).ok()?.trim_end_matches(['\r', '\n']).split(' ');
        let format = Format { codec: words.next()?.parse().ok()?, variant: words.next()?.parse().ok()? };
        let mut next = || BASE64_STANDARD.decode(words.next().unwrap_or_default()).ok();
        let (via, body) = (next()?, next()?);
        let is_ours = |line: &[u8]| !format.is_plain() && line.starts_with(TYPE_HEADER.as_bytes());
        let origin =
            Self { format, via, body, headers: lines.filter(|line| !is_ours(line)).flatten().copied().collect() };
        // Adapters pass a body of their own format on unchecked.
        (format.is_plain() || hub.value_of(&origin.restore(*sent)).is_ok()).then_some(origin)
    }

    pub(super) fn restore<'a>(&'a self, sent: Event<'a>) -> Event<'a> {
        let body = if self.format.is_plain() { sent.body } else { &self.body };
        Event { format: self.format, via: Via(self.via.as_chunks().0), headers: &self.headers, body, ..sent }
    }
}
