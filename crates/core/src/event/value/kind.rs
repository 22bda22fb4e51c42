//! Fitting a loosely typed value, as JSON gives it, to a known type, without changing what it says.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::json::{NON_FINITE, stands_for};
use super::{Value, ValueError};

macro_rules! kinds {
    ($($variant:ident $name:literal)*) => {
        /// The type of a [`Value`] that has no parts.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        #[expect(missing_docs, reason = "each is the kind of the value of that name")]
        pub enum Kind {
            $($variant),*
        }

        impl Kind {
            /// The kind of `value`, unless it is a list or fields.
            #[inline]
            pub fn of(value: &Value) -> Option<Self> {
                match value {
                    $(Value::$variant { .. } => Some(Self::$variant),)*
                    Value::List(_) | Value::Fields(_) => None,
                }
            }

            /// Its name in a signature.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),*
                }
            }

            pub(super) fn named(name: &[u8]) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|kind| kind.name().as_bytes() == name)
            }
        }
    };
}

kinds!(Null "null" Bool "bool" U8 "u8" I16 "i16" U16 "u16" I32 "i32" U32 "u32" I64 "i64" U64 "u64" F32 "f32" F64 "f64"
       Decimal "decimal" Char "char" Text "text" Bytes "bytes" Ip "ip" Time "time");

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl Kind {
    /// `value` as this kind, or an error if that would round, cut or reinterpret it.
    pub fn fit(self, value: &Value) -> Result<Value, ValueError> {
        self.try_fit(value).ok_or_else(|| ValueError::mismatch(value, self))
    }

    fn try_fit(self, value: &Value) -> Option<Value> {
        Some(match (self, value) {
            _ if Self::of(value) == Some(self) => value.clone(),
            (Self::U8, _) => Value::U8(integer(value)?),
            (Self::I16, _) => Value::I16(integer(value)?),
            (Self::U16, _) => Value::U16(integer(value)?),
            (Self::I32, _) => Value::I32(integer(value)?),
            (Self::U32, _) => Value::U32(integer(value)?),
            (Self::I64, _) => Value::I64(integer(value)?),
            (Self::U64, _) => Value::U64(integer(value)?),
            (Self::F32, _) => Value::F32(single(value)?),
            (Self::F64, _) => Value::F64(double(value)?),
            (Self::Decimal, Value::F32(number)) if number.is_finite() => Value::Decimal(number.to_string()),
            (Self::Decimal, Value::F64(number)) if number.is_finite() => Value::Decimal(number.to_string()),
            (Self::Decimal, _) => Value::Decimal(value.as_integer()?.to_string()),
            (Self::Char, Value::Text(text)) => Value::Char(text.parse().ok()?),
            (Self::Text, Value::Char(letter)) => Value::Text(letter.to_string()),
            (Self::Text, Value::Ip(address)) => Value::Text(address.to_string()),
            (Self::Text, Value::Time(text)) => Value::Text(text.clone()),
            (Self::Time, Value::Text(text)) if is_time(text) => Value::Time(text.clone()),
            (Self::Ip, Value::Text(text)) => Value::Ip(text.parse().ok()?),
            (Self::Bytes, Value::Text(text)) => Value::Bytes(BASE64_STANDARD.decode(text).ok()?),
            (Self::Bytes, Value::List(items)) => Value::Bytes(items.iter().map(integer).collect::<Option<_>>()?),
            _ => return None,
        })
    }
}

/// Only its start is looked at. Whoever needs its parts finds any other fault.
fn is_time(text: &str) -> bool {
    let form = text.bytes().take(10).map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
    text.is_empty() || form.eq(*b"0000-00-00")
}

/// Many writers cannot tell 3 from 3.0, so a whole float will do while it is surely exact.
fn integer<T: TryFrom<i128>>(value: &Value) -> Option<T> {
    const EXACT_MAX: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    let whole = match *value {
        Value::F64(number) if number.fract() == 0.0 && number.abs() <= EXACT_MAX => number as i128,
        _ => value.as_integer()?,
    };
    whole.try_into().ok()
}

fn double(value: &Value) -> Option<f64> {
    match value {
        Value::F64(number) => Some(*number),
        Value::F32(number) => Some((*number).into()),
        Value::Text(text) => NON_FINITE.iter().find_map(|(name, number)| (name == text).then_some(*number)),
        Value::Decimal(text) => text.parse().ok().filter(|&number| stands_for(text, number, true)),
        _ => value.as_integer().and_then(|whole| (whole as f64 as i128 == whole).then_some(whole as f64)),
    }
}

/// A float is written either exactly, or as the shortest text that reads back as it.
fn single(value: &Value) -> Option<f32> {
    let double = double(value)?;
    let near = double as f32;
    let is_written_so = |single: &f32| zmij::Buffer::new().format(*single).parse() == Ok(double);
    if !double.is_finite() || f64::from(near) == double {
        return Some(near);
    }
    // Text that was rounded to a double and then to a float can land one step off.
    [near, near.next_down(), near.next_up()].into_iter().find(is_written_so)
}
