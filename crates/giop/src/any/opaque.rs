//! What can be said of a valuetype's state when no TypeCode describes it. Each test errs towards
//! "might", so such state is passed on only where it surely still means the same.

use super::walk::Needs;
use crate::{Reader, TextEncoding, WideForm};

/// Each aligned four bytes as a length, with all that follows them.
fn lengths(bytes: &[u8], offset: usize, little_endian: bool) -> impl Iterator<Item = (usize, &[u8])> {
    let mut reader = Reader::new(bytes, little_endian, offset);
    std::iter::from_fn(move || Some((reader.u32().ok()? as usize, &bytes[reader.position()..])))
}

/// What `bytes`, `offset` bytes into their message, might depend on.
pub(super) fn needs(bytes: &[u8], offset: usize, little_endian: bool, text: TextEncoding) -> Needs {
    let last_high_byte = bytes.iter().rposition(|byte| !byte.is_ascii());
    let might_be_foreign_string = |(length, rest): (usize, &[u8])| {
        let start = bytes.len() - rest.len();
        length > 1 && rest.get(length - 1) == Some(&0) && last_high_byte.is_some_and(|high| high >= start)
    };
    let might_be_wide_string = |(length, rest): (usize, &[u8])| match text.wide {
        Some(WideForm::Units) => length > 0 && rest.as_chunks().0.get(length - 1) == Some(&[0, 0]),
        _ => length.is_multiple_of(2) && (2..=rest.len()).contains(&length),
    };
    // A wchar can pass for one of the other form only if it starts with a length that 1.2 allows.
    let might_be_wide_char = || bytes.windows(2).any(|pair| matches!(pair[0], 2 | 4));
    Needs {
        phase: bytes.len() >= 4,
        charset: lengths(bytes, offset, little_endian).any(might_be_foreign_string),
        wide: text.wide.is_some()
            && (might_be_wide_char() || lengths(bytes, offset, little_endian).any(might_be_wide_string)),
    }
}

/// Whether `bytes` might point back out of themselves, and so cannot be moved.
pub(super) fn might_hold_indirection(bytes: &[u8], offset: usize) -> bool {
    lengths(bytes, offset, false).any(|(word, rest)| word == u32::MAX as usize && rest.len() >= 4)
}
