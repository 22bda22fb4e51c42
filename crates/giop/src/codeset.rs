//! How text is encoded on one connection.

use std::borrow::Cow;

use crate::any::AnyError;
use crate::{Malformed, Reader, Writer};

const ASCII: u32 = 0x0001_0020;
const LATIN_1: u32 = 0x0001_0001;
const UTF_8: u32 = 0x0501_0001;
const UCS_2: u32 = 0x0001_0100;
pub(crate) const UTF_16: u32 = 0x0001_0109;

/// The id of the service context that names a connection's code sets.
pub(crate) const CONTEXT_ID: u32 = 1;

/// A code set for `char` and `string`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Charset {
    /// ISO 8859-1, which applies where nothing else is agreed.
    #[default]
    Latin1,
    /// UTF-8, in which a `char` can hold only ASCII.
    Utf8,
}

impl Charset {
    pub(crate) fn id(self) -> u32 {
        match self {
            Self::Latin1 => LATIN_1,
            Self::Utf8 => UTF_8,
        }
    }

    pub(crate) fn from_id(id: u32) -> Option<Self> {
        [Self::Latin1, Self::Utf8].into_iter().find(|charset| charset.id() == id)
    }

    /// `bytes` have been checked to be text in this charset.
    pub(crate) fn decode(self, bytes: &[u8]) -> Cow<'_, str> {
        match self {
            Self::Latin1 if !bytes.is_ascii() => bytes.iter().copied().map(char::from).collect(),
            _ => String::from_utf8_lossy(bytes),
        }
    }

    /// `text` in this charset, if it has all its letters.
    pub fn encode(self, text: &str) -> Result<Cow<'_, [u8]>, AnyError> {
        if self == Self::Utf8 || text.is_ascii() {
            return Ok(text.as_bytes().into());
        }
        let latin: Result<_, _> = text.chars().map(u8::try_from).collect();
        latin.map_err(|_| AnyError::Unconvertible("a string has letters that Latin-1 lacks"))
    }

    pub(crate) fn other(self) -> Self {
        match self {
            Self::Latin1 => Self::Utf8,
            Self::Utf8 => Self::Latin1,
        }
    }
}

/// How UTF-16 `wchar`s and `wstring`s are laid out, which depends on the GIOP version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WideForm {
    /// GIOP 1.1: aligned units in the message's byte order. A string counts units and ends with NUL.
    Units,
    /// GIOP 1.2: counted bytes, big-endian unless a byte order mark leads.
    Bytes,
}

impl WideForm {
    pub(crate) fn write_char(self, writer: &mut Writer<'_>, unit: u16) {
        match self {
            Self::Units => writer.u16(unit),
            Self::Bytes => writer.u8(2).raw(&unit.to_be_bytes()),
        };
    }

    pub(crate) fn write_text(self, writer: &mut Writer<'_>, units: impl ExactSizeIterator<Item = u16> + Clone) {
        if self == Self::Units {
            writer.u32(units.len() as u32 + 1);
            units.fold(writer, Writer::u16).u16(0);
            return;
        }
        // Text that starts like a byte order mark needs a real one before it.
        let mark = matches!(units.clone().next(), Some(0xFEFF | 0xFFFE)).then_some(0xFEFF);
        writer.u32(2 * (units.len() + mark.iter().len()) as u32);
        mark.into_iter().chain(units).fold(writer, |writer, unit| writer.raw(&unit.to_be_bytes()));
    }

    pub(crate) fn of_version(minor: u8) -> Option<Self> {
        [None, Some(Self::Units), Some(Self::Bytes)][usize::from(minor.min(2))]
    }
}

/// How one message's text is encoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TextEncoding {
    /// For `char` and `string`.
    pub charset: Charset,
    /// For `wchar` and `wstring`, if they can be sent at all.
    pub wide: Option<WideForm>,
}

/// The code sets that a client chose for its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Choice {
    pub(crate) narrow: u32,
    pub(crate) wide: u32,
}

impl Choice {
    pub(crate) const NONE: Self = Self { narrow: 0, wide: 0 };

    pub(crate) fn read(context: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::encapsulation(context)?;
        Ok(Self { narrow: reader.u32()?, wide: reader.u32()? })
    }

    pub(crate) fn write(self, writer: &mut Writer<'_>) {
        writer.u32(CONTEXT_ID).encapsulation(|context| {
            context.u32(self.narrow).u32(self.wide);
        });
    }

    /// What the choice means for a message of GIOP 1.`minor`, or `None` if we cannot read its strings.
    pub(crate) fn encoding(self, minor: u8) -> Option<TextEncoding> {
        let charset = match self.narrow {
            _ if minor == 0 => Charset::Latin1,
            0 | ASCII => Charset::Latin1,
            id => Charset::from_id(id)?,
        };
        Some(TextEncoding { charset, wide: WideForm::of_version(minor).filter(|_| is_utf_16(self.wide)) })
    }
}

/// UCS-2 is laid out as UTF-16 is.
pub(crate) fn is_utf_16(id: u32) -> bool {
    matches!(id, UTF_16 | UCS_2)
}
