//! Nearly all traffic is whole messages with no reply subject, spelled in the usual way. Reading one
//! in a single pass takes a third of the time. Anything else, faults included, is left to the general parsers.

use super::{ARGUMENT_BYTES_MAX, Frame, size};

/// So that a line with two such words is within the limit.
const WORD_BYTES_MAX: usize = ARGUMENT_BYTES_MAX / 2 - 16;

pub(super) struct Message<'a> {
    pub(super) frame: Frame<'a>,
    /// It is empty in a `PUB`.
    pub(super) sid: &'a [u8],
    pub(super) with_headers: bool,
    pub(super) length: usize,
}

/// `verb` is `PUB` or `MSG`, and a space. It may follow an `H`.
#[inline(always)]
pub(super) fn message<'a>(input: &'a [u8], verb: &[u8; 4], payload_bytes_max: usize) -> Option<Message<'a>> {
    let with_headers = *input.first()? == b'H';
    let mut rest = input[with_headers.into()..].strip_prefix(verb)?;
    let subject = word(&mut rest, b" ")?;
    let sid = if verb == b"MSG " { word(&mut rest, b" ")? } else { &[] };
    let headers_len = if with_headers { size(word(&mut rest, b" ")?)? } else { 0 };
    let total = size(word(&mut rest, b"\r\n")?).filter(|&total| total <= payload_bytes_max)?;
    let (headers, body) = rest.split_off(..total)?.split_at_checked(headers_len)?;
    let length = input.len() - rest.strip_prefix(b"\r\n")?.len();
    Some(Message { frame: Frame { subject, reply: b"", headers, body }, sid, with_headers, length })
}

#[inline(always)]
fn word<'a, const N: usize>(input: &mut &'a [u8], end: &[u8; N]) -> Option<&'a [u8]> {
    let word = input.split_off(..first_blank(input).filter(|length| (1..WORD_BYTES_MAX).contains(length))?)?;
    *input = input.strip_prefix(end)?;
    Some(word)
}

/// The place of the first space or control character, looking at eight bytes at a time.
#[inline(always)]
fn first_blank(bytes: &[u8]) -> Option<usize> {
    const EACH: u64 = u64::MAX / 0xFF;
    bytes.as_chunks().0.iter().enumerate().find_map(|(index, &eight)| {
        let word = u64::from_le_bytes(eight);
        let blanks = word.wrapping_sub(EACH * 0x21) & !word & (EACH * 0x80);
        (blanks != 0).then(|| 8 * index + blanks.trailing_zeros() as usize / 8)
    })
}
