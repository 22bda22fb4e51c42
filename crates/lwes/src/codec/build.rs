//! Encoding.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::FixedState;

use super::{DATAGRAM_BYTES_MAX, ENCODING, Event, Item, Scalar, Shape, Type, receipt};

const TOO_LARGE: &str = "the event is over the 65,507 bytes that a datagram holds";

/// Why an event cannot be written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name}: {cause}")]
pub struct EncodeError {
    /// The field's name, or the event's.
    pub name: String,
    /// What is wrong.
    pub cause: &'static str,
}

/// Appends an event's or a field's name.
#[inline(always)]
pub fn write_name(name: &[u8], output: &mut Vec<u8>) -> Result<(), &'static str> {
    output.push(name.len().try_into().map_err(|_| "a name is limited to 255 bytes")?);
    output.extend_from_slice(name);
    Ok(())
}

/// Appends a value of type `kind`. After an error, `output` ends in part of it.
#[inline(always)]
pub fn write_value<'a>(
    kind: Type,
    items: impl ExactSizeIterator<Item = Option<Item<'a>>>,
    output: &mut Vec<u8>,
) -> Result<(), &'static str> {
    let count = u16::try_from(items.len()).map_err(|_| "an array is limited to 65,535 items")?;
    match kind.shape {
        Shape::One if count != 1 => return Err("it takes exactly one item"),
        Shape::One => {}
        _ if kind.scalar == Scalar::LongText => return Err("there are no arrays of long_string"),
        Shape::Array => output.extend_from_slice(&count.to_be_bytes()),
        Shape::Nullable => output.extend_from_slice([count.to_be_bytes(); 2].as_flattened()),
    }
    let bitmap = output.len();
    if kind.shape == Shape::Nullable {
        output.resize(bitmap + usize::from(count.div_ceil(8)), 0);
    }
    for (place, item) in items.enumerate() {
        match (item, kind.shape) {
            (None, Shape::Nullable) => continue,
            (None, _) => return Err("only a nullable array may hold a null"),
            (Some(item), _) if item.scalar() != kind.scalar => return Err("an item is not of the field's type"),
            (Some(item), _) => item.write(output).ok_or(TOO_LARGE)?,
        }
        if kind.shape == Shape::Nullable {
            output[bitmap + place / 8] |= 1 << (place % 8);
        }
    }
    Ok(())
}

/// Writes an event, field by field. The first mistake is reported by [`finish`](Self::finish).
#[derive(Clone, Debug)]
pub struct Builder {
    bytes: Vec<u8>,
    /// A hash of each field's name, so that a repeat is found without reading them all again.
    hashes: Vec<u32>,
    /// A bit for each of those hashes, which mostly spares even that search.
    sieve: [u64; 4],
    receipt_fields: u8,
    error: Option<EncodeError>,
}

impl Builder {
    /// An event with no fields.
    pub fn new(name: impl AsRef<[u8]>) -> Self {
        let (bytes, hashes) = (Vec::with_capacity(1024), Vec::with_capacity(32));
        let mut builder = Self { bytes, hashes, sieve: [0; 4], receipt_fields: 0, error: None };
        builder.restart(name);
        builder
    }

    /// Begins another event, in the same memory.
    #[inline]
    pub fn restart(&mut self, name: impl AsRef<[u8]>) -> &mut Self {
        self.bytes.clear();
        self.hashes.clear();
        (self.sieve, self.receipt_fields, self.error) = ([0; 4], 0, None);
        if let Err(cause) = write_name(name.as_ref(), &mut self.bytes) {
            self.bytes.push(0);
            self.fail(name.as_ref(), cause);
        }
        self.bytes.extend_from_slice(&[0, 0]);
        self
    }

    /// Adds a field with one item. `enc` must be an `i16`, and is put first, where Java looks for it.
    #[inline(always)]
    pub fn set<'a>(&mut self, name: impl AsRef<[u8]>, item: impl Into<Item<'a>>) -> &mut Self {
        let item = item.into();
        self.field(name, item.scalar().into(), [Some(item)])
    }

    /// Adds an array. The C library drops an event that has an empty one.
    #[inline]
    pub fn array<'a, I>(&mut self, name: impl AsRef<[u8]>, scalar: Scalar, items: I) -> &mut Self
    where
        I: IntoIterator<Item: Into<Item<'a>>, IntoIter: ExactSizeIterator>,
    {
        self.field(name, Type { scalar, shape: Shape::Array }, items.into_iter().map(|item| Some(item.into())))
    }

    /// Adds a field of any type, such as a nullable array.
    #[inline(always)]
    pub fn field<'a, I>(&mut self, name: impl AsRef<[u8]>, kind: Type, items: I) -> &mut Self
    where
        I: IntoIterator<Item = Option<Item<'a>>, IntoIter: ExactSizeIterator>,
    {
        let (name, start) = (name.as_ref(), self.bytes.len());
        let hash = FixedState::default().hash_one(name) as u32;
        let (word, bit) = (hash as usize / 64 % 4, 1 << (hash % 64));
        let write = || {
            if self.sieve[word] & bit != 0 && self.is_set(name, hash) {
                return Err("the event has this field already");
            }
            if name == ENCODING && kind != Scalar::I16.into() {
                return Err("this name is reserved for the encoding, an int16");
            }
            write_name(name, &mut self.bytes)?;
            self.bytes.push(kind.token());
            write_value(kind, items.into_iter(), &mut self.bytes)?;
            if self.bytes.len() > DATAGRAM_BYTES_MAX { Err(TOO_LARGE) } else { Ok(()) }
        };
        if let Err(cause) = write() {
            self.bytes.truncate(start);
            self.fail(name, cause);
            return self;
        }
        self.hashes.push(hash);
        self.sieve[word] |= bit;
        self.receipt_fields |= receipt::bit(name);
        if name == ENCODING {
            let (first, length) = (self.count_place().end, self.bytes.len() - start);
            self.bytes[first..].rotate_right(length);
        }
        self
    }

    /// The event so far. More may still be added.
    #[inline]
    pub fn finish(&mut self) -> Result<Event<'_>, EncodeError> {
        if let Some(error) = &self.error {
            return Err(error.clone());
        }
        let place = self.count_place();
        self.bytes[place].copy_from_slice(&(self.hashes.len() as u16).to_be_bytes());
        Ok(self.event())
    }

    #[inline]
    fn event(&self) -> Event<'_> {
        Event { bytes: &self.bytes, receipt_fields: self.receipt_fields }
    }

    #[inline]
    fn count_place(&self) -> Range<usize> {
        let start = 1 + usize::from(self.bytes[0]);
        start..start + 2
    }

    #[cold]
    fn is_set(&self, name: &[u8], hash: u32) -> bool {
        self.hashes.contains(&hash) && self.event().field(name).is_some()
    }

    #[cold]
    fn fail(&mut self, name: &[u8], cause: &'static str) {
        self.error
            .get_or_insert_with(|| EncodeError { name: format!("{:.100}", name.escape_ascii().to_string()), cause });
    }
}
