//! Printing to a `FILE`.

use std::ffi::{c_int, c_void};

use bellwire_lwes::print::{self, Style};
use libc::FILE;

use crate::event::Event;
use crate::ffi::{guard, with_scratch};
use crate::layout::Attribute;
use crate::types::{Token, any_array, one_item};

/// Prints what `write` makes, and returns how many bytes went.
fn put(stream: Option<&mut FILE>, write: impl FnOnce(&mut Vec<u8>) -> Option<()>) -> Option<c_int> {
    with_scratch(|scratch| {
        let stream = write(scratch).and(stream)?;
        // SAFETY: both are valid.
        Some(unsafe { libc::fwrite(scratch.as_ptr().cast(), 1, scratch.len(), stream) } as c_int)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_event_to_stream(event: Option<&Event>, stream: *mut FILE) -> c_int {
    guard(-1, || {
        let event = event?;
        let fields: Vec<_> = event
            .fields()
            .filter_map(|(name, value)| value.items().map(|(kind, items)| (name, kind.shape, items)))
            .collect();
        let write = |output: &mut Vec<u8>| {
            print::block(event.name().unwrap_or(b"(null)"), fields.into_iter(), Style::Quoted, output);
            Some(())
        };
        // SAFETY: it is null or a stream, and `put` has checked which.
        unsafe { put(stream.as_mut(), write).map(|_| libc::fflush(stream)).map(|_| 0) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_attribute_to_stream(attribute: Option<&Attribute>, stream: Option<&mut FILE>) -> c_int {
    guard(0, || {
        put(stream, |output| {
            attribute?.items().map(|(kind, items)| print::value(kind.shape, items, Style::Quoted, output))
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_typed_value_to_stream(token: Token, value: *mut c_void, stream: Option<&mut FILE>) -> c_int {
    let one = one_item(token);
    lwes_event_attribute_to_stream(
        one.map(|kind| Attribute { token: kind.token(), value, array_len: 0 }).as_ref(),
        stream,
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_typed_array_to_stream(
    token: Token,
    value: *mut c_void,
    length: c_int,
    stream: Option<&mut FILE>,
) -> c_int {
    let array = any_array(token).zip(length.try_into().ok());
    lwes_event_attribute_to_stream(
        array.map(|(kind, array_len)| Attribute { token: kind.token(), value, array_len }).as_ref(),
        stream,
    )
}
