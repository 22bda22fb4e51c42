//! `lwes_event_set_…` and `lwes_event_get_…`, for every type.

use std::ffi::{c_char, c_int, c_void};

use bellwire_lwes::{Scalar, Shape, Type};

use crate::event::Event;
use crate::ffi::{Text, guard};
use crate::layout::{self, Attribute};
use crate::types::{Token, any_array, fixed_types, nullable_array};

unsafe extern "C" {
    fn inet_addr(text: *const c_char) -> libc::in_addr_t;
}

/// # Safety
/// `value` is null, or laid out for this type and length.
#[inline(always)]
unsafe fn set(
    event: Option<&mut Event>,
    name: Text<'_>,
    kind: Option<Type>,
    array_len: u16,
    value: *const c_void,
) -> c_int {
    guard(-1, || {
        let kind = kind.filter(|_| !value.is_null())?;
        // SAFETY: as the caller says.
        Some(event?.set(name.bytes()?, kind, unsafe { layout::items(kind, value, array_len) }))
    })
}

#[inline(always)]
fn get<'a>(event: Option<&'a Event>, name: Text<'_>, kind: Type) -> Option<&'a Attribute> {
    event?.get(name.bytes()?).filter(|attribute| attribute.token == kind.token())
}

/// `T` is the C type of `scalar`.
#[inline(always)]
pub fn get_one<T: Copy>(event: Option<&Event>, name: Text<'_>, scalar: Scalar, value: Option<&mut T>) -> c_int {
    guard(-1, || {
        assert!(size_of::<T>() == layout::c_size(scalar) && !scalar.is_text());
        // SAFETY: the attribute holds an item of this size.
        *value? = unsafe { *get(event, name, scalar.into())?.value.cast() };
        Some(0)
    })
}

type Out<'a, T> = Option<&'a mut T>;

fn get_pointer(
    event: Option<&Event>,
    name: Text<'_>,
    kind: Option<Type>,
    length: Out<'_, u16>,
    value: Out<'_, *mut c_void>,
) -> c_int {
    guard(-1, || {
        let attribute = get(event, name, kind?)?;
        (*value?, *length?) = (attribute.value, attribute.array_len);
        Some(0)
    })
}

macro_rules! arrays {
    ($($prefix:literal $c_name:literal $scalar:ident $shape:ident),*) => {$(
        const _: () = {
            const KIND: Option<Type> = Some(Type { scalar: Scalar::$scalar, shape: Shape::$shape });

            #[unsafe(export_name = concat!("lwes_event_set_", $prefix, $c_name, "_ARRAY"))]
            unsafe extern "C" fn setter(event: Out<'_, Event>, name: Text<'_>, length: u16, items: *const c_void) -> c_int {
                // SAFETY: the header gives the layout.
                unsafe { set_any(event, name, KIND, length, items) }
            }

            #[unsafe(export_name = concat!("lwes_event_get_", $prefix, $c_name, "_ARRAY"))]
            extern "C" fn getter(event: Option<&Event>, name: Text<'_>, length: Out<'_, u16>, items: Out<'_, *mut c_void>) -> c_int {
                get_pointer(event, name, KIND, length, items)
            }
        };
    )*};
}

macro_rules! accessors {
    ($($c_name:literal $scalar:ident $name:literal $c:ty),*) => {$(
        arrays!("" $c_name $scalar Array, "N_" $c_name $scalar Nullable);
        const _: () = {
            #[unsafe(export_name = concat!("lwes_event_set_", $c_name))]
            extern "C" fn setter(event: Out<'_, Event>, name: Text<'_>, value: $c) -> c_int {
                // SAFETY: it is one item of the type.
                unsafe { set(event, name, Some(Scalar::$scalar.into()), 0, (&raw const value).cast()) }
            }

            #[unsafe(export_name = concat!("lwes_event_get_", $c_name))]
            extern "C" fn getter(event: Option<&Event>, name: Text<'_>, value: Out<'_, $c>) -> c_int {
                get_one(event, name, Scalar::$scalar, value)
            }
        };
    )*};
}
fixed_types!(accessors);
arrays!("" "STRING" Text Array, "N_" "STRING" Text Nullable);

/// # Safety
/// As for [`set`].
#[inline(never)]
unsafe fn set_any(
    event: Out<'_, Event>,
    name: Text<'_>,
    kind: Option<Type>,
    length: u16,
    items: *const c_void,
) -> c_int {
    // SAFETY: as the caller says.
    unsafe { set(event, name, kind, length, items) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_event_set_STRING(event: Out<'_, Event>, name: Text<'_>, value: *const c_void) -> c_int {
    // SAFETY: it is a string or null.
    unsafe { set(event, name, Some(Scalar::Text.into()), 0, value) }
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_get_STRING(event: Option<&Event>, name: Text<'_>, value: Out<'_, *mut c_void>) -> c_int {
    get_pointer(event, name, Some(Scalar::Text.into()), Some(&mut 0), value)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_event_set_array(
    event: Out<'_, Event>,
    name: Text<'_>,
    token: Token,
    length: u16,
    items: *const c_void,
) -> c_int {
    // SAFETY: the header gives the layout.
    unsafe { set_any(event, name, any_array(token), length, items) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_event_set_nullable_array(
    event: Out<'_, Event>,
    name: Text<'_>,
    token: Token,
    length: u16,
    items: *const c_void,
) -> c_int {
    // SAFETY: the header gives the layout.
    unsafe { set_any(event, name, nullable_array(token), length, items) }
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_get_array(
    event: Option<&Event>,
    name: Text<'_>,
    token: Token,
    length: Out<'_, u16>,
    items: Out<'_, *mut c_void>,
) -> c_int {
    get_pointer(event, name, any_array(token), length, items)
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_get_nullable_array(
    event: Option<&Event>,
    name: Text<'_>,
    token: Token,
    length: Out<'_, u16>,
    items: Out<'_, *mut c_void>,
) -> c_int {
    get_pointer(event, name, nullable_array(token), length, items)
}

fn set_hexadecimal(event: Out<'_, Event>, name: Text<'_>, scalar: Scalar, digits: Text<'_>) -> c_int {
    let Some(digits) = digits.pointer() else { return -1 };
    let mut end = std::ptr::null_mut();
    // SAFETY: it is a string, `end` is then within it, and the number is one item of either type.
    unsafe {
        *libc::__errno_location() = 0;
        let number = libc::strtoull(digits, &mut end, 16);
        if *libc::__errno_location() == libc::ERANGE || *end != 0 {
            return -2;
        }
        set_any(event, name, Some(scalar.into()), 0, (&raw const number).cast())
    }
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_set_U_INT_64_w_string(event: Out<'_, Event>, name: Text<'_>, digits: Text<'_>) -> c_int {
    set_hexadecimal(event, name, Scalar::U64, digits)
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_set_INT_64_w_string(event: Out<'_, Event>, name: Text<'_>, digits: Text<'_>) -> c_int {
    set_hexadecimal(event, name, Scalar::I64, digits)
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_set_IP_ADDR_w_string(event: Out<'_, Event>, name: Text<'_>, dotted: Text<'_>) -> c_int {
    let Some(dotted) = dotted.pointer() else { return -1 };
    // SAFETY: it is a string, and the address is one item of the type.
    unsafe {
        let address = inet_addr(dotted);
        set_any(event, name, Some(Scalar::Ip.into()), 0, (&raw const address).cast())
    }
}
