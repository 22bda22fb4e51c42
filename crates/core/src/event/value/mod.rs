//! The one typed tree. Each body format converts to and from it, so no protocol knows another.

pub mod binary;
mod json;
mod kind;
mod signature;

#[cfg(test)]
mod tests;

use std::fmt;
use std::net::Ipv4Addr;
use std::sync::Arc;

pub use kind::Kind;

use crate::{Event, Format};

/// The header that gives the exact types of a JSON body.
pub const TYPE_HEADER: &str = "Bellwire-Type";
/// About the most memory that one decoded body may take.
pub const VALUE_BYTES_MAX: usize = 64 << 20;

/// A body, or part of one, with its types.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the numbers' names say it all")]
pub enum Value {
    Null,
    Bool(bool),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    U64(u64),
    F32(f32),
    F64(f64),
    /// A number that no other type holds exactly, as JSON would write it.
    Decimal(String),
    Char(char),
    Text(String),
    Bytes(Vec<u8>),
    Ip(Ipv4Addr),
    /// An instant or a date, as RFC 3339 writes it. It is empty for none.
    Time(String),
    List(Vec<Value>),
    /// In order. A name may repeat.
    Fields(Vec<(Arc<str>, Value)>),
}

impl Value {
    /// Fields, from anything that converts.
    pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        Self::Fields(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    /// The first field called `name`.
    pub fn field(&self, name: &str) -> Option<&Value> {
        let Self::Fields(fields) = self else { return None };
        fields.iter().find_map(|(found, value)| (**found == *name).then_some(value))
    }

    /// The value of an integer of any width.
    pub fn as_integer(&self) -> Option<i128> {
        Some(match *self {
            Self::U8(number) => number.into(),
            Self::I16(number) => number.into(),
            Self::U16(number) => number.into(),
            Self::I32(number) => number.into(),
            Self::U32(number) => number.into(),
            Self::I64(number) => number.into(),
            Self::U64(number) => number.into(),
            _ => return None,
        })
    }

    /// The text, if it is text.
    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// What a body of plain bytes means: JSON if it is JSON, with the exact types of its
    /// [`TYPE_HEADER`] if it has one, and otherwise bytes.
    pub fn of_plain(body: &[u8], type_header: Option<&[u8]>) -> Result<Self, ValueError> {
        match (json::parse(body, type_header.is_some()), type_header) {
            (Ok(value), None) => Ok(value),
            (Ok(value), Some(signature)) => signature::restore(value, signature),
            (Err(json::Failure::Syntax(_)), None) => Ok(Self::Bytes(body.to_vec())),
            (Err(failure), _) => Err(failure.into()),
        }
    }

    /// Parses JSON. Integers are 64-bit, and a number that would be rounded is a [`Decimal`](Self::Decimal).
    pub fn from_json(json: &[u8]) -> Result<Self, ValueError> {
        Ok(json::parse(json, false)?)
    }

    /// A message as one JSON object has it. Its body is under `body` if it is `typed` or JSON, `text` if it is other UTF-8, and otherwise `base64`.
    pub fn of_message(event: &Event<'_>, typed: Option<Self>) -> Self {
        let text = |bytes| Self::from(&*String::from_utf8_lossy(bytes));
        let headers: Vec<_> =
            event.header_lines().map(|(name, value)| (String::from_utf8_lossy(name).into(), text(value))).collect();
        let about = [
            Some(("subject", text(event.subject))),
            (!event.reply.is_empty()).then(|| ("reply", text(event.reply))),
            (!headers.is_empty()).then_some(("headers", Self::Fields(headers))),
        ];
        let body = match (typed.or_else(|| Self::from_json(event.body).ok()), str::from_utf8(event.body)) {
            (Some(value), _) => ("body", value),
            (_, Ok(text)) => ("text", text.into()),
            _ => ("base64", Self::Bytes(event.body.into())),
        };
        Self::fields(about.into_iter().flatten().chain([body]))
    }

    /// Appends the value as plain JSON, on one line.
    pub fn write_json(&self, output: &mut Vec<u8>) {
        json::write(self, output);
    }

    /// The [`TYPE_HEADER`] that restores this value from its JSON, if JSON alone does not.
    pub fn signature(&self) -> Option<String> {
        signature::of(self)
    }
}

/// Prints as JSON.
impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut json = Vec::new();
        self.write_json(&mut json);
        formatter.write_str(&String::from_utf8_lossy(&json))
    }
}

macro_rules! from {
    ($($from:ty => $variant:ident),*) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

from!(bool => Bool, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64, u64 => U64, f32 => F32,
      f64 => F64, char => Char, &str => Text, String => Text, Ipv4Addr => Ip, Vec<Value> => List);

/// Why a value cannot be carried, and which part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueError {
    /// The part, as in `a.b[2]`. It is empty for the whole.
    pub path: String,
    /// What is wrong with it.
    pub cause: String,
}

impl ValueError {
    /// Something is wrong with the value at hand.
    pub fn new(cause: impl fmt::Display) -> Self {
        Self { path: String::new(), cause: cause.to_string() }
    }

    /// `value` is not the `wanted` kind of thing.
    pub fn mismatch(value: &Value, wanted: impl fmt::Display) -> Self {
        match value {
            Value::List(_) => Self::new(format_args!("a list does not fit in {wanted}")),
            Value::Fields(_) => Self::new(format_args!("an object does not fit in {wanted}")),
            _ => Self::new(format_args!("{:.40} does not fit in {wanted}", value.to_string())),
        }
    }

    /// The same, seen from the value that has this one as its field `name`.
    pub fn in_field(self, name: &str) -> Self {
        self.below(format_args!("{name:.100}"))
    }

    /// The same, seen from the list that has this value at `index`.
    pub fn at_index(self, index: usize) -> Self {
        self.below(format_args!("[{index}]"))
    }

    fn below(self, step: fmt::Arguments<'_>) -> Self {
        let dot = if self.path.is_empty() || self.path.starts_with('[') { "" } else { "." };
        Self { path: format!("{step}{dot}{}", self.path), ..self }
    }
}

impl fmt::Display for ValueError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, cause } = self;
        if path.is_empty() { formatter.write_str(cause) } else { write!(formatter, "field {path}: {cause}") }
    }
}

impl std::error::Error for ValueError {}

/// Counts what a decoder has built against [`VALUE_BYTES_MAX`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance {
    /// The estimate so far.
    pub used: usize,
}

impl Allowance {
    /// Counts `values` more values, holding `bytes` of text and names between them.
    #[inline]
    pub fn spend(&mut self, values: usize, bytes: usize) -> Result<(), ValueError> {
        self.used += values * size_of::<(Arc<str>, Value)>() + bytes;
        if self.used > VALUE_BYTES_MAX {
            return Err(ValueError::new("the body is too large to convert"));
        }
        Ok(())
    }
}

/// Reads the bodies of one codec.
#[derive(Clone, Copy, Debug)]
pub struct Decoder {
    /// The [`Format::codec`] that it is for.
    pub codec: u16,
    /// Decodes one body.
    pub decode: fn(Format, &[u8]) -> Result<Value, ValueError>,
}

pub(crate) fn decode(decoders: &[Decoder], event: &Event<'_>) -> Result<Value, ValueError> {
    if event.format.is_plain() {
        return Value::of_plain(event.body, event.header(TYPE_HEADER));
    }
    let decoder = decoders.iter().find(|decoder| decoder.codec == event.format.codec);
    (decoder.ok_or_else(|| ValueError::new("this broker cannot read the body's format"))?.decode)(
        event.format,
        event.body,
    )
}
