//! Tokens, their names, and the library's constants.

use std::ffi::{CStr, c_int, c_uint};

use bellwire_lwes::codec::DATAGRAM_BYTES_MAX;
use bellwire_lwes::{Scalar, Shape, Type};

use crate::ffi::{Text, guard};
use crate::layout;

/// An `LWES_TYPE`.
pub type Token = c_uint;
pub const UNDEFINED: Token = 255;

/// The C API has no `long_string`.
#[inline]
pub fn type_of(token: Token) -> Option<Type> {
    Type::of_token(token.try_into().ok()?).filter(|kind| kind.scalar != Scalar::LongText)
}

pub fn one_item(token: Token) -> Option<Type> {
    type_of(token).filter(|kind| kind.shape == Shape::One)
}

pub fn any_array(token: Token) -> Option<Type> {
    type_of(token).filter(|kind| kind.shape != Shape::One)
}

pub fn nullable_array(token: Token) -> Option<Type> {
    type_of(token).filter(|kind| kind.shape == Shape::Nullable)
}

/// Calls `$each!` with the C name, the scalar, the ESF name and the C type of all but `STRING`.
macro_rules! fixed_types {
    ($each:ident) => {
        $each! {
            "U_INT_16" U16 "uint16" u16, "INT_16" I16 "int16" i16, "U_INT_32" U32 "uint32" u32, "INT_32" I32 "int32" i32,
            "IP_ADDR" Ip "ip_addr" libc::in_addr, "INT_64" I64 "int64" i64, "U_INT_64" U64 "uint64" u64,
            "BOOLEAN" Bool "boolean" std::ffi::c_int, "BYTE" Byte "byte" u8, "FLOAT" F32 "float" f32, "DOUBLE" F64 "double" f64
        }
    };
}
pub(crate) use fixed_types;

const fn text(with_nul: &'static str) -> Text<'static> {
    match CStr::from_bytes_with_nul(with_nul.as_bytes()) {
        Ok(text) => Text::of(text),
        Err(_) => Text::NULL,
    }
}

macro_rules! names {
    ($($c_name:literal $scalar:ident $name:literal $c:ty),*) => {
        names!(all $($c_name $scalar $name,)* "STRING" Text "string");
    };
    (all $($c_name:literal $scalar:ident $name:literal),*) => {
        fn name_of(kind: Type) -> Option<Text<'static>> {
            match kind.scalar {
                $(Scalar::$scalar => {
                    #[unsafe(export_name = concat!("LWES_", $c_name, "_STRING"))]
                    static ONE: Text<'_> = text(concat!($name, "\0"));
                    #[unsafe(export_name = concat!("LWES_", $c_name, "_ARRAY_STRING"))]
                    static ARRAY: Text<'_> = text(concat!($name, "_array\0"));
                    #[unsafe(export_name = concat!("LWES_N_", $c_name, "_ARRAY_STRING"))]
                    static NULLABLE: Text<'_> = text(concat!("nullable_", $name, "_array\0"));
                    Some(match kind.shape {
                        Shape::One => ONE,
                        Shape::Array => ARRAY,
                        Shape::Nullable => NULLABLE,
                    })
                })*
                Scalar::LongText => None,
            }
        }
    };
}
fixed_types!(names);

#[unsafe(no_mangle)]
static LWES_UNDEFINED_STRING: Text<'_> = Text::of(c"undef");
#[unsafe(no_mangle)]
static LWES_META_INFO_STRING: Text<'_> = Text::of(c"MetaEventInfo");
#[unsafe(no_mangle)]
static MAX_MSG_SIZE: usize = DATAGRAM_BYTES_MAX;
#[unsafe(no_mangle)]
static MAX_QUEUED_ELEMENTS: usize = 10_000;

#[unsafe(no_mangle)]
extern "C" fn lwes_type_to_string(token: Token) -> Text<'static> {
    guard(LWES_UNDEFINED_STRING, || name_of(type_of(token)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn lwes_string_to_type(name: Text<'_>) -> Token {
    guard(UNDEFINED, || {
        (0..UNDEFINED)
            .find(|&token| type_of(token).and_then(name_of).is_some_and(|known| known.bytes() == name.bytes()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn lwes_type_is_array(token: Token) -> c_int {
    any_array(token).is_some().into()
}

#[unsafe(no_mangle)]
extern "C" fn lwes_type_is_nullable_array(token: Token) -> c_int {
    nullable_array(token).is_some().into()
}

#[unsafe(no_mangle)]
extern "C" fn lwes_array_type_to_base(token: Token) -> Token {
    guard(UNDEFINED, || any_array(token).map(|kind| kind.scalar as Token))
}

#[unsafe(no_mangle)]
extern "C" fn lwes_type_to_size(token: Token) -> c_int {
    guard(0, || Some(layout::c_size(type_of(token)?.scalar) as c_int))
}
