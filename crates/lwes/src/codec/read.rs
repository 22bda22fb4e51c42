//! Borrowed decoding.

use super::item::take;
use super::{Item, Shape, Type, receipt};

/// What is wrong with a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it all")]
pub enum Fault {
    #[error("it ends inside the event's name")]
    Name,
    #[error("it ends inside the count of fields")]
    Count,
    #[error("it ends inside a field's name")]
    FieldName,
    #[error("it ends before a field's type")]
    NoToken,
    #[error("there is no type with the token {0}")]
    Token(u8),
    #[error("it ends inside a value of type {0}")]
    Value(Type),
    #[error("it claims {claimed} fields and has {found}")]
    WrongCount { claimed: u16, found: usize },
}

/// Why a datagram is not an event, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{fault}, at byte {offset}{}", .field.as_ref().map(|name| format!(", in field {name}")).unwrap_or_default())]
pub struct DecodeError {
    /// What is wrong.
    pub fault: Fault,
    /// Where the part with the fault starts.
    pub offset: usize,
    /// The field's name, escaped, if that much could be read.
    pub field: Option<String>,
}

/// Takes an event's or a field's name from the front of `input`.
#[inline(always)]
pub fn read_name<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let [length] = take(input)?;
    input.split_off(..length.into())
}

/// Takes an event's name and its count of fields from the front of `input`.
#[inline]
pub fn read_header<'a>(input: &mut &'a [u8]) -> Result<(&'a [u8], u16), Fault> {
    Ok((read_name(input).ok_or(Fault::Name)?, u16::from_be_bytes(take(input).ok_or(Fault::Count)?)))
}

/// A datagram that is known to be sound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event<'a> {
    pub(super) bytes: &'a [u8],
    /// A bit for each of the receipt fields that it has.
    pub(super) receipt_fields: u8,
}

impl<'a> Event<'a> {
    /// Checks the whole of `bytes`. It allocates only for an error.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let mut rest = bytes;
        let (name, claimed) = read_header(&mut rest).map_err(|fault| DecodeError { fault, offset: 0, field: None })?;
        let (mut found, mut receipt_fields) = (0, 0);
        while !rest.is_empty() {
            let mut start = rest;
            let field = Field::read(&mut rest).map_err(|fault| DecodeError {
                fault,
                offset: bytes.len() - start.len(),
                field: read_name(&mut start).map(|name| name.escape_ascii().to_string()),
            })?;
            receipt_fields |= receipt::bit(field.name);
            found += 1;
        }
        if found != usize::from(claimed) {
            let fault = Fault::WrongCount { claimed, found };
            return Err(DecodeError { fault, offset: 1 + name.len(), field: None });
        }
        Ok(Self { bytes, receipt_fields })
    }

    /// The datagram.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Such as `System::Heartbeat`.
    #[inline]
    pub fn name(&self) -> &'a [u8] {
        &self.bytes[1..=self.bytes[0].into()]
    }

    /// The fields, in the order sent. A name may repeat.
    #[inline]
    pub fn fields(&self) -> impl Iterator<Item = Field<'a>> + use<'a> {
        let mut rest = &self.bytes[usize::from(self.bytes[0]) + 3..];
        std::iter::from_fn(
            #[inline(always)]
            move || Field::read(&mut rest).ok(),
        )
    }

    /// The first field called `name`.
    pub fn field(&self, name: impl AsRef<[u8]>) -> Option<Field<'a>> {
        self.fields().find(|field| field.name == name.as_ref())
    }

    /// The value of the first field called `name`, unless that is an array.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<Item<'a>> {
        self.field(name)?.item()
    }
}

/// One field of an event.
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    /// Its name.
    pub name: &'a [u8],
    /// Its type.
    pub kind: Type,
    value: &'a [u8],
}

impl<'a> Field<'a> {
    /// Takes one from the front of `input`.
    #[inline(always)]
    pub fn read(input: &mut &'a [u8]) -> Result<Self, Fault> {
        let name = read_name(input).ok_or(Fault::FieldName)?;
        let [token] = take(input).ok_or(Fault::NoToken)?;
        let kind = Type::of_token(token).ok_or(Fault::Token(token))?;
        Self::read_value(name, kind, input).ok_or(Fault::Value(kind))
    }

    /// Takes just the value from the front of `input`.
    #[inline(always)]
    pub fn read_value(name: &'a [u8], kind: Type, input: &mut &'a [u8]) -> Option<Self> {
        let length = match kind.shape {
            Shape::One if !kind.scalar.is_text() => kind.scalar.size(),
            Shape::One => kind.scalar.size() + Item::read(kind.scalar, &mut &**input)?.as_text()?.len(),
            Shape::Array | Shape::Nullable => Items::new(kind, input)?.end_within(input)?,
        };
        Some(Self { name, kind, value: input.split_off(..length)? })
    }

    /// Its value, unless it is an array.
    #[inline(always)]
    pub fn item(&self) -> Option<Item<'a>> {
        if self.kind.shape == Shape::One { Item::read(self.kind.scalar, &mut { self.value }) } else { None }
    }

    /// The items of an array of numbers that have `N` bytes each.
    pub(crate) fn numbers<const N: usize>(&self) -> impl Iterator<Item = [u8; N]> {
        self.items().rest.as_chunks().0.iter().copied()
    }

    /// Its one item, or an array's elements. Only a nullable array has any that are `None`.
    #[inline]
    pub fn items(&self) -> Items<'a> {
        Items::new(self.kind, self.value).expect("it was checked when read")
    }
}

/// The items of a field.
#[derive(Clone, Debug)]
pub struct Items<'a> {
    kind: Type,
    places: std::ops::Range<u16>,
    bitmap: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Items<'a> {
    #[inline]
    fn new(kind: Type, mut rest: &'a [u8]) -> Option<Self> {
        let count = if kind.shape == Shape::One { 1 } else { u16::from_be_bytes(take(&mut rest)?) };
        let mut bitmap = &[][..];
        if kind.shape == Shape::Nullable {
            // Like the C library, go by the first of the two counts.
            take::<2>(&mut rest)?;
            bitmap = rest.split_off(..count.div_ceil(8).into())?;
        }
        Some(Self { kind, places: 0..count, bitmap, rest })
    }

    #[inline]
    fn is_present(&self, place: u16) -> bool {
        self.bitmap.get(usize::from(place / 8)).is_none_or(|bits| bits >> (place % 8) & 1 == 1)
    }

    /// How many bytes of `whole`, which these were read from, they take.
    fn end_within(mut self, whole: &[u8]) -> Option<usize> {
        let Type { scalar, shape } = self.kind;
        let mut present = self.places.len();
        if shape == Shape::Nullable {
            present = self.places.clone().filter(|&place| self.is_present(place)).count();
        }
        if scalar.is_text() {
            (0..present).try_for_each(|_| Item::read(scalar, &mut self.rest).map(drop))?;
        } else {
            self.rest.split_off(..present * scalar.size())?;
        }
        Some(whole.len() - self.rest.len())
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Option<Item<'a>>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let place = self.places.next()?;
        Some(if self.is_present(place) { Item::read(self.kind.scalar, &mut self.rest) } else { None })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.places.size_hint()
    }
}

impl ExactSizeIterator for Items<'_> {}
