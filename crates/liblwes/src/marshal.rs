//! `marshall_…` and `unmarshall_…`: single values, at an offset in a caller's buffer.

use std::ffi::{c_int, c_void};

use bellwire_lwes::codec::{read_name, write_value};
use bellwire_lwes::{Field, Item, Scalar, Shape};

use crate::datagram::write_name;
use crate::ffi::{Buffer, Text, guard, with_scratch};
use crate::layout::{self, Attribute};
use crate::types::{any_array, fixed_types, nullable_array, one_item};

/// A caller's buffer, its size, and the offset to move on. It is only made from a caller's arguments.
struct Cursor<'a>(Buffer, usize, Option<&'a mut usize>);

impl Cursor<'_> {
    /// Puts what `write` makes, and returns its length, or 0.
    fn put(self, write: impl FnOnce(&mut Vec<u8>) -> Option<()>) -> c_int {
        guard(0, || {
            with_scratch(|scratch| {
                let offset = write(scratch).and(self.2)?;
                // SAFETY: the buffer is of this size.
                unsafe { self.0.write(self.1, *offset, scratch) }?;
                *offset += scratch.len();
                scratch.len().try_into().ok()
            })
        })
    }

    /// Moves past what `read` takes, and returns its length, or 0.
    fn take(self, read: impl FnOnce(&mut &[u8]) -> Option<()>) -> c_int {
        guard(0, || {
            let offset = self.2?;
            // SAFETY: the buffer is of this size.
            let mut rest = unsafe { self.0.read(self.1) }?.get(*offset..)?;
            read(&mut rest)?;
            let end = self.1 - rest.len();
            (end - std::mem::replace(offset, end)).try_into().ok()
        })
    }
}

type Offset<'a> = Option<&'a mut usize>;

fn scalar_of(token: u8) -> Option<Scalar> {
    one_item(token.into()).map(|kind| kind.scalar)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn marshall_generic(
    token: u8,
    value: *const c_void,
    bytes: Buffer,
    size: usize,
    offset: Offset<'_>,
) -> c_int {
    // SAFETY: it points to an item of the type, or to a string's pointer.
    Cursor(bytes, size, offset).put(|output| unsafe {
        let scalar = scalar_of(token)?;
        layout::load(scalar, if scalar.is_text() { *value.cast::<*const c_void>().as_ref()? } else { value })?
            .write(output)
    })
}

/// Text that is longer than `room` allows is cut, and with a null `value` the item is passed over.
///
/// # Safety
/// `value` is null, or has room for the item, which for text is `room` bytes.
unsafe fn give(item: Item<'_>, value: *mut c_void, room: usize) {
    let fitted =
        item.as_text().map_or(Some(item), |text| Some(Item::Text(&text[..text.len().min(room.checked_sub(1)?)])));
    if let Some(fitted) = fitted.filter(|_| !value.is_null()) {
        // SAFETY: as the caller says.
        unsafe { layout::store(fitted, value) }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unmarshall_generic(
    token: u8,
    value: *mut c_void,
    room: usize,
    bytes: Buffer,
    size: usize,
    offset: Offset<'_>,
) -> c_int {
    // SAFETY: the caller has the room.
    Cursor(bytes, size, offset)
        .take(|input| Item::read(scalar_of(token)?, input).map(|item| unsafe { give(item, value, room) }))
}

macro_rules! marshalling {
    ($($c_name:literal $scalar:ident $name:literal $c:ty),*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("marshall_", $c_name))]
            unsafe extern "C" fn put(value: $c, bytes: Buffer, size: usize, offset: Offset<'_>) -> c_int {
                // SAFETY: it is an item of the type.
                unsafe { marshall_generic(Scalar::$scalar as u8, (&raw const value).cast(), bytes, size, offset) }
            }

            #[unsafe(export_name = concat!("unmarshall_", $c_name))]
            unsafe extern "C" fn take(value: *mut $c, bytes: Buffer, size: usize, offset: Offset<'_>) -> c_int {
                // SAFETY: it has room for an item of the type.
                unsafe { unmarshall_generic(Scalar::$scalar as u8, value.cast(), 0, bytes, size, offset) }
            }
        };
    )*};
}
fixed_types!(marshalling);

#[unsafe(no_mangle)]
unsafe extern "C" fn marshall_SHORT_STRING(text: Text<'_>, bytes: Buffer, size: usize, offset: Offset<'_>) -> c_int {
    Cursor(bytes, size, offset).put(|output| write_name(text.bytes()?, output))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn marshall_LONG_STRING(text: Text<'_>, bytes: Buffer, size: usize, offset: Offset<'_>) -> c_int {
    Cursor(bytes, size, offset).put(|output| Item::Text(text.bytes()?).write(output))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unmarshall_SHORT_STRING(
    text: *mut c_void,
    room: usize,
    bytes: Buffer,
    size: usize,
    offset: Offset<'_>,
) -> c_int {
    // SAFETY: the caller has the room.
    let taken = Cursor(bytes, size, offset)
        .take(|input| read_name(input).map(|name| unsafe { give(Item::Text(name), text, room) }));
    // The C library counts two bytes for the length here too.
    taken + c_int::from(taken > 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unmarshall_LONG_STRING(
    text: *mut c_void,
    room: usize,
    bytes: Buffer,
    size: usize,
    offset: Offset<'_>,
) -> c_int {
    // SAFETY: the caller has the room.
    unsafe { unmarshall_generic(Scalar::Text as u8, text, room, bytes, size, offset) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unmarshall_string(
    text: *mut c_void,
    room: usize,
    bits: c_int,
    bytes: Buffer,
    size: usize,
    offset: Offset<'_>,
) -> c_int {
    // SAFETY: the caller has the room.
    unsafe {
        match bits {
            8 => unmarshall_SHORT_STRING(text, room, bytes, size, offset),
            16 => unmarshall_LONG_STRING(text, room, bytes, size, offset),
            _ => 0,
        }
    }
}

/// The C library does not count a nullable array's second length.
fn less_second_length(token: Option<u8>, length: c_int) -> c_int {
    let nullable = token.and_then(|token| nullable_array(token.into())).is_some();
    if nullable && length > 0 { length - 2 } else { length }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn marshall_array_attribute(
    array: Option<&Attribute>,
    bytes: Buffer,
    size: usize,
    offset: Offset<'_>,
) -> c_int {
    let length = Cursor(bytes, size, offset).put(|output| {
        let (kind, items) = array?.items().filter(|(kind, _)| kind.shape != Shape::One)?;
        write_value(kind, items, output).ok()
    });
    less_second_length(array.map(|array| array.token), length)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unmarshall_array_attribute(
    array: Option<&mut Attribute>,
    bytes: Buffer,
    size: usize,
    offset: Offset<'_>,
) -> c_int {
    let token = array.as_ref().map(|array| array.token);
    let length = Cursor(bytes, size, offset).take(|input| {
        let kind = any_array(token?.into())?;
        // SAFETY: `malloc` gives what is asked for, aligned for any type, or null.
        *array? = unsafe {
            layout::copy(kind, Field::read_value(b"", kind, input)?.items(), |words| libc::malloc(8 * words).cast())
        }?;
        Some(())
    });
    less_second_length(token, length)
}
