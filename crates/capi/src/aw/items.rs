//! The C type of each kind of field.

use std::ffi::CStr;
use std::ptr::without_provenance_mut;

use bellwire_aw::Scalar;
use bellwire_core::value::Value;

use super::error::{Code, Outcome};
use super::numbers::Date;
use super::{allocated, required};
use crate::ffi;

pub trait Item: Copy {
    const SCALAR: Scalar;

    fn value(self) -> Outcome<Value>;

    /// `value` is one of the scalar's own. A string goes into `tail`, and is given as its offset there.
    fn of(value: &Value, tail: &mut Vec<u8>) -> Option<Self>;

    /// Gives `work` its bytes in the binary form, if it has them at hand.
    fn with_bytes(self, _work: impl FnOnce(&[u8]) -> Option<()>) -> Option<()> {
        None
    }

    /// The reverse. A string gets a block of its own.
    fn of_bytes(_bytes: &[u8]) -> Option<Self> {
        None
    }

    /// The item once the tail is at this address.
    fn settle(self, _tail: *mut u8) -> Self {
        self
    }

    /// The item, with a block of its own if it has a tail.
    fn alone(self, tail: &[u8]) -> Outcome<Self> {
        if tail.is_empty() {
            Ok(self)
        } else {
            allocated(ffi::block(&[], tail, |byte, _| byte)).map(|tail| self.settle(tail))
        }
    }
}

fn unfit(what: &str) -> super::error::Error {
    Code::Format.because(format_args!("there is no such {what}"))
}

macro_rules! numbers {
    ($($type:ty, $scalar:ident, $variant:ident;)*) => {$(
        impl Item for $type {
            const SCALAR: Scalar = Scalar::$scalar;

            fn value(self) -> Outcome<Value> {
                Ok(self.into())
            }

            fn of(value: &Value, _: &mut Vec<u8>) -> Option<Self> {
                if let Value::$variant(number) = value { Some(*number) } else { None }
            }

            fn with_bytes(self, work: impl FnOnce(&[u8]) -> Option<()>) -> Option<()> {
                work(&self.to_le_bytes())
            }

            fn of_bytes(bytes: &[u8]) -> Option<Self> {
                bytes.try_into().ok().map(Self::from_le_bytes)
            }
        }
    )*};
}

numbers!(u8, Byte, U8; i16, Short, I16; i32, Int, I32; i64, Long, I64; f32, Float, F32; f64, Double, F64;);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Flag(u8);

impl Item for Flag {
    const SCALAR: Scalar = Scalar::Boolean;

    fn value(self) -> Outcome<Value> {
        Ok((self.0 != 0).into())
    }

    fn of(value: &Value, _: &mut Vec<u8>) -> Option<Self> {
        Some(Self((*value == Value::Bool(true)).into()))
    }

    fn with_bytes(self, work: impl FnOnce(&[u8]) -> Option<()>) -> Option<()> {
        work(&[self.0.min(1)])
    }

    fn of_bytes(bytes: &[u8]) -> Option<Self> {
        Some(Self((bytes != [0]).into()))
    }
}

/// Latin-1 as a `u8`, or the basic plane as a `u16`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Letter<T>(T);

impl<T: Copy + Into<u32> + TryFrom<char>> Item for Letter<T> {
    const SCALAR: Scalar = if size_of::<T>() == 1 { Scalar::Char } else { Scalar::UnicodeChar };

    fn value(self) -> Outcome<Value> {
        char::from_u32(self.0.into()).map(Value::Char).ok_or_else(|| unfit("character"))
    }

    fn of(value: &Value, _: &mut Vec<u8>) -> Option<Self> {
        if let Value::Char(letter) = value { (*letter).try_into().ok().map(Self) } else { None }
    }
}

impl Item for Date {
    const SCALAR: Scalar = Scalar::Date;

    fn value(self) -> Outcome<Value> {
        self.text().map(Value::Time).ok_or_else(|| unfit("date"))
    }

    fn of(value: &Value, _: &mut Vec<u8>) -> Option<Self> {
        if let Value::Time(text) = value { Self::of(text) } else { None }
    }
}

/// A `char *`. Only C makes one that is followed.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Narrow(*mut u8);

impl Narrow {
    fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: it is a string.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0.cast()) }.to_bytes())
    }
}

impl Item for Narrow {
    const SCALAR: Scalar = Scalar::String;

    fn value(self) -> Outcome<Value> {
        let bytes = required(self.bytes())?;
        Ok(str::from_utf8(bytes).map_or_else(|_| Value::Bytes(bytes.into()), Value::from))
    }

    fn of(value: &Value, tail: &mut Vec<u8>) -> Option<Self> {
        let bytes = if let Value::Bytes(bytes) = value { bytes } else { value.as_text()?.as_bytes() };
        let offset = Self(without_provenance_mut(tail.len()));
        tail.reserve(bytes.len() + 1);
        tail.extend_from_slice(bytes);
        tail.push(0);
        (!bytes.contains(&0)).then_some(offset)
    }

    fn with_bytes(self, work: impl FnOnce(&[u8]) -> Option<()>) -> Option<()> {
        self.bytes().filter(|bytes| bytes.is_ascii() || str::from_utf8(bytes).is_ok()).and_then(work)
    }

    fn of_bytes(bytes: &[u8]) -> Option<Self> {
        memchr::memchr(0, bytes).is_none().then(|| ffi::string(bytes))?.map(|text| Self(text.cast()))
    }

    fn settle(self, tail: *mut u8) -> Self {
        Self(tail.wrapping_add(self.0.addr()))
    }
}

/// A `charUC *`, likewise.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Wide(*mut u16);

impl Item for Wide {
    const SCALAR: Scalar = Scalar::UnicodeString;

    fn value(self) -> Outcome<Value> {
        let start = required(std::ptr::NonNull::new(self.0))?;
        // SAFETY: it is a string, and is read no further than its end.
        let units = (0..).map(|index| unsafe { start.add(index).read() }).take_while(|&unit| unit != 0);
        char::decode_utf16(units).collect::<Result<_, _>>().map(Value::Text).map_err(|_| unfit("character"))
    }

    fn of(value: &Value, tail: &mut Vec<u8>) -> Option<Self> {
        let (text, offset) = (value.as_text().filter(|text| !text.contains('\0'))?, tail.len());
        tail.extend(text.encode_utf16().chain([0]).flat_map(u16::to_ne_bytes));
        Some(Self(without_provenance_mut(offset)))
    }

    fn settle(self, tail: *mut u8) -> Self {
        Self(tail.wrapping_add(self.0.addr()).cast())
    }
}
