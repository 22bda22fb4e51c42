//! The `any`: a TypeCode and then a value, with no length.
//!
//! One walk over the value serves to check it and to re-encode it. Checking also notes what the
//! bytes depend on, their [`Layout`], so that most can be passed on untouched.

mod decode;
mod encode;
mod opaque;
mod schema;
mod transcode;
mod typecode;
mod valuetype;
mod walk;

#[cfg(test)]
mod tests;

use std::borrow::Cow;

use bellwire_core::Format;

use crate::{Charset, Exception, Malformed, Reader, TextEncoding, WideForm, Writer};
pub use decode::DECODER;
pub use encode::Encoder;
pub use schema::{Case, Named, Schema};
use transcode::Transcoder;
pub(crate) use typecode::FIXED_DIGITS_MAX;
pub use typecode::Scalar;
use walk::Walker;

/// [`Format::codec`] for a body that is an `any`.
pub const CODEC: u16 = 1;

/// Why an `any` cannot be taken in or passed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AnyError {
    /// It is not valid CDR.
    #[error(transparent)]
    Malformed(#[from] Malformed),
    /// It is beyond a limit on nesting or work.
    #[error("{0}")]
    TooComplex(&'static str),
    /// It has wide text, and the connection has no code set for that.
    #[error("wide text needs GIOP 1.1 or later, with UTF-16 agreed")]
    NoWideText,
    /// Its text is not valid in the sender's code set, or has no form in the receiver's.
    #[error("{0}")]
    Unconvertible(&'static str),
}

impl From<AnyError> for Exception {
    fn from(error: AnyError) -> Self {
        match error {
            AnyError::Malformed(malformed) => malformed.into(),
            AnyError::TooComplex(cause) => Self::because("MARSHAL", cause),
            AnyError::NoWideText => Self::because("BAD_PARAM", "wide text was sent with no code set agreed for it"),
            AnyError::Unconvertible(cause) => Self::because("DATA_CONVERSION", cause),
        }
    }
}

/// What a reader must assume to understand an `any`'s bytes. `None` means that it does not matter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// The byte order.
    pub little_endian: bool,
    /// The first byte's offset from a multiple of eight, 0 or 4. It matters to 8-byte numbers.
    pub phase: Option<u8>,
    /// It matters to text beyond ASCII.
    pub charset: Option<Charset>,
    /// It matters to wide text.
    pub wide: Option<WideForm>,
}

const PHASES: [Option<u8>; 4] = [None, Some(0), Some(4), None];
const CHARSETS: [Option<Charset>; 4] = [None, Some(Charset::Latin1), Some(Charset::Utf8), None];
const WIDE_FORMS: [Option<WideForm>; 4] = [None, Some(WideForm::Units), Some(WideForm::Bytes), None];

impl Layout {
    /// The layout that a body's format gives, if the body is an `any`.
    pub fn of(format: Format) -> Option<Self> {
        let field = |shift: u16| usize::from(format.variant >> shift & 3);
        (format.codec == CODEC).then(|| Self {
            little_endian: format.variant & 1 != 0,
            phase: PHASES[field(1)],
            charset: CHARSETS[field(3)],
            wide: WIDE_FORMS[field(5)],
        })
    }

    /// The format of a body with this layout.
    pub fn format(self) -> Format {
        fn index<T: PartialEq>(table: [T; 4], value: T) -> u16 {
            table.iter().position(|entry| *entry == value).unwrap_or(0) as u16
        }
        let fields = index(PHASES, self.phase) | index(CHARSETS, self.charset) << 2 | index(WIDE_FORMS, self.wide) << 4;
        Format { codec: CODEC, variant: fields << 1 | u16::from(self.little_endian) }
    }

    /// The nearest layout that a receiver can read, which is this one if it can read it as it is.
    /// `phase` is where its message puts the arguments, if that cannot be chosen.
    pub fn for_receiver(self, text: TextEncoding, phase: Option<u8>) -> Result<Self, AnyError> {
        Ok(Self {
            little_endian: self.little_endian,
            phase: self.phase.map(|own| phase.unwrap_or(own)),
            charset: self.charset.and(Some(text.charset)),
            wide: self.wide.map(|_| text.wide.ok_or(AnyError::NoWideText)).transpose()?,
        })
    }

    fn reader(self, bytes: &[u8]) -> Reader<'_> {
        Reader::new(bytes, self.little_endian, self.phase.unwrap_or(0).into())
    }

    fn text(self) -> TextEncoding {
        TextEncoding { charset: self.charset.unwrap_or_default(), wide: self.wide }
    }
}

/// Checks the `any` that `reader` is at, and returns exactly its bytes. They are copied only if
/// fragments broke up their alignment.
pub fn read<'a>(reader: &mut Reader<'a>, text: TextEncoding) -> Result<(Cow<'a, [u8]>, Layout), AnyError> {
    reader.align(4);
    let start = reader.clone();
    let needs = Walker::new(reader, text, &mut ()).walk()?;
    let layout = Layout {
        little_endian: reader.is_little_endian(),
        phase: needs.phase.then_some(start.offset() as u8 % 8),
        charset: needs.charset.then_some(text.charset),
        wide: text.wide.filter(|_| needs.wide),
    };
    if start.unbroken_until() >= reader.position() {
        return Ok((reader.since(start.position()).into(), layout));
    }
    Ok((rewrite(start, text, layout)?.into(), layout))
}

/// Writes a checked `any` for a receiver of `text`. The writer has its byte order.
pub fn write(writer: &mut Writer<'_>, bytes: &[u8], from: Layout, text: TextEncoding) -> Result<(), AnyError> {
    let to = from.for_receiver(text, Some(writer.align(4).offset() as u8 % 8))?;
    transcode(bytes, from, to).map(|bytes| _ = writer.raw(&bytes))
}

/// The `TCKind` of a checked `any`, and its type's repository id or nothing.
pub fn top_type(bytes: &[u8], layout: Layout) -> Option<(u32, &[u8])> {
    let mut reader = layout.reader(bytes);
    let kind = reader.u32().ok()?;
    let has_id = matches!(kind, 14..=17 | 21 | 22 | 29..=33);
    Some((kind, if has_id { Reader::encapsulation(reader.octets().ok()?).ok()?.string().ok()? } else { &[] }))
}

/// Re-encodes a checked `any` for a layout from [`Layout::for_receiver`].
pub fn transcode(bytes: &[u8], from: Layout, to: Layout) -> Result<Vec<u8>, AnyError> {
    rewrite(from.reader(bytes), from.text(), to)
}

fn rewrite(mut reader: Reader<'_>, text: TextEncoding, to: Layout) -> Result<Vec<u8>, AnyError> {
    let mut bytes = Vec::with_capacity(reader.remaining() + 8);
    let writer = Writer::new(&mut bytes, to.little_endian, to.phase.unwrap_or(0).into());
    let target = TextEncoding { charset: to.charset.unwrap_or(text.charset), wide: to.wide };
    Walker::new(&mut reader, text, &mut Transcoder::new(writer, text, target)).walk()?;
    Ok(bytes)
}
