//! Between NATS header blocks and the core's header lines.
//!
//! An ordinary block is `NATS/1.0`, some lines and an empty one, and the core holds just the
//! lines. Any other, with a status or malformed, is held whole behind a NUL, to be passed on as sent.

/// The first line of an ordinary block.
pub const VERSION_LINE: &[u8] = b"NATS/1.0\r\n";
/// Tells a subscriber how many messages its queue had no room for just before this one.
pub const MISSED_HEADER: &str = "Bellwire-Missed";

/// Comes first among the lines of a body in the [binary form](bellwire_core::value::binary), between peers that have agreed on it.
pub const BINARY_LINE: &[u8] = b"Bellwire-Type: binary\r\n";

const WHOLE: u8 = 0;

/// The core's form of `block`. `scratch` holds it if it is not a part of the block.
#[inline]
pub(crate) fn to_core<'a>(block: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    match block.strip_prefix(VERSION_LINE).and_then(|rest| rest.strip_suffix(b"\r\n")) {
        _ if block.is_empty() => block,
        Some(lines @ [1..=255, .., b'\r', b'\n']) => lines,
        _ => {
            *scratch = [&[WHOLE], block].concat();
            scratch
        }
    }
}

/// Writes the block for the core's `headers`, with the `first` and `extra` lines before them.
pub(crate) fn write_block(headers: &[u8], [first, extra]: [&[u8]; 2], block: &mut Vec<u8>) {
    let parts = match headers {
        [WHOLE, whole @ ..] => match memchr::memchr(b'\n', whole) {
            Some(end) => [&whole[..=end], first, extra, &whole[end + 1..], b""],
            None => [whole, b"", b"", b"", b""],
        },
        [] if first.is_empty() && extra.is_empty() => return,
        lines => [VERSION_LINE, first, extra, lines, b"\r\n"],
    };
    for part in parts {
        block.extend_from_slice(part);
    }
}

/// The status code in a block's first line, such as 503 for a request that reached nobody.
pub fn status(block: &[u8]) -> Option<u16> {
    str::from_utf8(block.strip_prefix(b"NATS/1.0 ")?.get(..3)?).ok()?.parse().ok()
}
