//! Values as C programs hold them. One item is itself, or a string's bytes and a NUL. An array is
//! its items in a row; but if it is nullable or of strings, it is pointers to them.

use std::ffi::{c_int, c_void};
use std::net::Ipv4Addr;

use bellwire_lwes::{Item, Scalar, Shape, Type};

use crate::ffi::Text;

const POINTER: usize = size_of::<*const u8>();

/// A `struct lwes_event_attribute`. Its value is laid out as its type and length say.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Attribute {
    pub token: u8,
    pub value: *mut c_void,
    pub array_len: u16,
}

/// What `sizeof` gives for an item's C type.
#[inline]
pub fn c_size(scalar: Scalar) -> usize {
    match scalar {
        Scalar::Text | Scalar::LongText => POINTER,
        Scalar::Bool => size_of::<c_int>(),
        _ => scalar.size(),
    }
}

#[inline]
fn has_pointers(kind: Type) -> bool {
    kind.shape == Shape::Nullable || kind.shape == Shape::Array && kind.scalar.is_text()
}

/// # Safety
/// `place` is null, or holds an item of this type for `'a`.
#[inline(always)]
pub unsafe fn load<'a>(scalar: Scalar, place: *const c_void) -> Option<Item<'a>> {
    if place.is_null() {
        return None;
    }
    // SAFETY: as the caller says.
    unsafe {
        Some(match scalar {
            Scalar::U16 => Item::U16(*place.cast()),
            Scalar::I16 => Item::I16(*place.cast()),
            Scalar::U32 => Item::U32(*place.cast()),
            Scalar::I32 => Item::I32(*place.cast()),
            Scalar::I64 => Item::I64(*place.cast()),
            Scalar::U64 => Item::U64(*place.cast()),
            Scalar::Byte => Item::Byte(*place.cast()),
            Scalar::F32 => Item::F32(*place.cast()),
            Scalar::F64 => Item::F64(*place.cast()),
            Scalar::Bool => Item::Bool(*place.cast::<c_int>() != 0),
            Scalar::Ip => Item::Ip(Ipv4Addr::from_octets(*place.cast())),
            Scalar::Text | Scalar::LongText => Item::Text(Text::at(place.cast()).bytes()?),
        })
    }
}

/// # Safety
/// `place` is aligned for `item`, and has room for it.
#[inline(always)]
pub unsafe fn store(item: Item<'_>, place: *mut c_void) {
    // SAFETY: as the caller says.
    unsafe {
        match item {
            Item::U16(number) => *place.cast() = number,
            Item::I16(number) => *place.cast() = number,
            Item::U32(number) => *place.cast() = number,
            Item::I32(number) => *place.cast() = number,
            Item::I64(number) => *place.cast() = number,
            Item::U64(number) => *place.cast() = number,
            Item::Byte(number) => *place.cast() = number,
            Item::F32(number) => *place.cast() = number,
            Item::F64(number) => *place.cast() = number,
            Item::Bool(flag) => *place.cast() = c_int::from(flag),
            Item::Ip(address) => *place.cast() = address.octets(),
            Item::Text(text) | Item::LongText(text) => {
                place.cast::<u8>().copy_from(text.as_ptr(), text.len());
                *place.cast::<u8>().add(text.len()) = 0;
            }
        }
    }
}

/// The items of a value. Unless it is an array, `array_len` does not matter.
///
/// # Safety
/// `value` is laid out for this type and length, for `'a`.
#[inline(always)]
pub unsafe fn items<'a>(kind: Type, value: *const c_void, array_len: u16) -> impl Items<'a> {
    (0..if kind.shape == Shape::One { 1 } else { array_len.into() }).map(move |index: usize| {
        // SAFETY: the index is within the length.
        unsafe {
            let place = if has_pointers(kind) {
                *value.cast::<*const c_void>().add(index)
            } else {
                value.byte_add(index * c_size(kind.scalar))
            };
            load(kind.scalar, place)
        }
    })
}

/// Items that can be gone through twice: to measure them, and to copy them.
pub trait Items<'a>: ExactSizeIterator<Item = Option<Item<'a>>> + Clone {}
impl<'a, I: ExactSizeIterator<Item = Option<Item<'a>>> + Clone> Items<'a> for I {}

/// Copies `items`, all of `kind`, to memory from `allocate`, which is given a count of 8-byte words.
///
/// # Safety
/// `allocate` returns that many, aligned, or null.
#[inline(always)]
pub unsafe fn copy<'a>(
    kind: Type,
    items: impl Items<'a>,
    allocate: impl FnOnce(usize) -> *mut u64,
) -> Option<Attribute> {
    let size = |item: Item<'_>| item.as_text().map_or_else(|| c_size(item.scalar()), |text| text.len() + 1);
    let count = items.len();
    let mut used = if has_pointers(kind) { (count * POINTER).next_multiple_of(8) } else { 0 };
    let content =
        if kind.scalar.is_text() { items.clone().flatten().map(size).sum() } else { count * c_size(kind.scalar) };
    let value = allocate((used + content).div_ceil(8).max(1)).cast::<c_void>();
    if value.is_null() {
        return None;
    }
    for (index, item) in items.enumerate() {
        // SAFETY: the room was measured from these items, and those that need alignment are all of one size.
        unsafe {
            let place = item.map_or(std::ptr::null_mut(), |item| {
                let place = value.byte_add(used);
                store(item, place);
                used += size(item);
                place
            });
            if has_pointers(kind) {
                *value.cast::<*mut c_void>().add(index) = place;
            }
        }
    }
    Some(Attribute { token: kind.token(), value, array_len: if kind.shape == Shape::One { 0 } else { count as u16 } })
}

impl Attribute {
    #[inline(always)]
    pub fn items(&self) -> Option<(Type, impl Items<'_>)> {
        let kind = crate::types::type_of(self.token.into()).filter(|_| !self.value.is_null())?;
        // SAFETY: that is how an attribute is laid out.
        Some((kind, unsafe { items(kind, self.value, self.array_len) }))
    }
}
