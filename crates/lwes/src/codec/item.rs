use std::net::Ipv4Addr;

use super::Scalar;

/// A field's value, or one element of an array.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "each is a value of the scalar of that name")]
pub enum Item<'a> {
    U16(u16),
    I16(i16),
    U32(u32),
    I32(i32),
    /// As sent, in whatever encoding.
    Text(&'a [u8]),
    Ip(Ipv4Addr),
    I64(i64),
    U64(u64),
    Bool(bool),
    Byte(u8),
    F32(f32),
    F64(f64),
    LongText(&'a [u8]),
}

#[inline(always)]
pub(super) fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    let (taken, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(*taken)
}

impl<'a> Item<'a> {
    /// Takes one from the front of `input`, unless that is too short.
    #[inline(always)]
    pub fn read(scalar: Scalar, input: &mut &'a [u8]) -> Option<Self> {
        Some(match scalar {
            Scalar::U16 => Self::U16(u16::from_be_bytes(take(input)?)),
            Scalar::I16 => Self::I16(i16::from_be_bytes(take(input)?)),
            Scalar::U32 => Self::U32(u32::from_be_bytes(take(input)?)),
            Scalar::I32 => Self::I32(i32::from_be_bytes(take(input)?)),
            Scalar::Ip => Self::Ip(u32::from_le_bytes(take(input)?).into()),
            Scalar::I64 => Self::I64(i64::from_be_bytes(take(input)?)),
            Scalar::U64 => Self::U64(u64::from_be_bytes(take(input)?)),
            Scalar::Bool => Self::Bool(take(input)? != [0]),
            Scalar::Byte => Self::Byte(u8::from_be_bytes(take(input)?)),
            Scalar::F32 => Self::F32(f32::from_be_bytes(take(input)?)),
            Scalar::F64 => Self::F64(f64::from_be_bytes(take(input)?)),
            Scalar::Text => {
                let length = u16::from_be_bytes(take(input)?);
                Self::Text(input.split_off(..length.into())?)
            }
            Scalar::LongText => {
                let length = u32::from_be_bytes(take(input)?);
                Self::LongText(input.split_off(..length as usize)?)
            }
        })
    }

    /// Appends it, unless it is text that is too long for its length field.
    #[inline(always)]
    #[must_use]
    pub fn write(self, output: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::U16(number) => output.extend_from_slice(&number.to_be_bytes()),
            Self::I16(number) => output.extend_from_slice(&number.to_be_bytes()),
            Self::U32(number) => output.extend_from_slice(&number.to_be_bytes()),
            Self::I32(number) => output.extend_from_slice(&number.to_be_bytes()),
            Self::Ip(address) => output.extend_from_slice(&address.to_bits().to_le_bytes()),
            Self::I64(number) => output.extend_from_slice(&number.to_be_bytes()),
            Self::U64(number) => output.extend_from_slice(&number.to_be_bytes()),
            Self::Bool(flag) => output.push(flag.into()),
            Self::Byte(byte) => output.push(byte),
            Self::F32(number) => output.extend_from_slice(&number.to_be_bytes()),
            Self::F64(number) => output.extend_from_slice(&number.to_be_bytes()),
            Self::Text(text) => {
                output.extend_from_slice(&u16::try_from(text.len()).ok()?.to_be_bytes());
                output.extend_from_slice(text);
            }
            Self::LongText(text) => {
                output.extend_from_slice(&u32::try_from(text.len()).ok()?.to_be_bytes());
                output.extend_from_slice(text);
            }
        }
        Some(())
    }

    /// The bytes of either kind of text.
    #[inline]
    pub fn as_text(self) -> Option<&'a [u8]> {
        if let Self::Text(text) | Self::LongText(text) = self { Some(text) } else { None }
    }
}

macro_rules! items {
    ($($variant:ident $($from:ty)?),*) => {
        impl Item<'_> {
            /// Its type.
            #[inline(always)]
            pub fn scalar(self) -> Scalar {
                match self {
                    $(Self::$variant(_) => Scalar::$variant),*
                }
            }
        }
        $($(impl<'a> From<$from> for Item<'a> {
            #[inline]
            fn from(value: $from) -> Self {
                Self::$variant(value)
            }
        })?)*
    };
}

items!(U16 u16, I16 i16, U32 u32, I32 i32, Text &'a [u8], Ip Ipv4Addr, I64 i64, U64 u64, Bool bool, Byte u8, F32 f32,
       F64 f64, LongText);

impl<'a> From<&'a str> for Item<'a> {
    #[inline]
    fn from(text: &'a str) -> Self {
        Self::Text(text.as_bytes())
    }
}
