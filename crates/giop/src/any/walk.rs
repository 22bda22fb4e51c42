//! Walks an `any` by its TypeCode, checks every part, and shows each to a visitor.

use std::rc::Rc;
use std::sync::Arc;

use super::AnyError;
use super::typecode::{self, BAD_DISCRIMINATOR, Member, Node, Plan, Scalar, Type};
use super::valuetype::Values;
use crate::cdr::{BAD_BOOLEAN, TRUNCATED, without_nul};
use crate::{Charset, Malformed, Reader, TextEncoding, WideForm};

/// How deeply values may nest. Each link of a list of valuetypes is a level.
pub(super) const DEPTH_MAX: usize = 512;
/// Types with empty or deeply wrapped parts could make few bytes cost much work, so work is rationed.
const STEPS_PER_BYTE: usize = 8;
const STEPS_BASE: usize = 4096;

const BYTE_ORDER_MARK: u16 = 0xFEFF;
const OVER_BOUND: Malformed = Malformed("a string or sequence is longer than its bound");

/// Which of the reader's assumptions some bytes depend on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Needs {
    pub(super) phase: bool,
    pub(super) charset: bool,
    pub(super) wide: bool,
}

impl Needs {
    pub(super) fn add(&mut self, other: Self) {
        *self = Self {
            phase: self.phase | other.phase,
            charset: self.charset | other.charset,
            wide: self.wide | other.wide,
        };
    }
}

/// UTF-16 text, with no byte order mark or NUL.
#[derive(Clone, Copy)]
pub(super) struct WideText<'a> {
    bytes: &'a [u8],
    little_endian: bool,
}

impl<'a> WideText<'a> {
    /// GIOP 1.2's form.
    fn marked(bytes: &'a [u8]) -> Result<Self, Malformed> {
        if !bytes.len().is_multiple_of(2) {
            return Err(Malformed("wide text has an odd number of bytes"));
        }
        Ok(match bytes.split_first_chunk() {
            Some((&mark, bytes)) if mark == BYTE_ORDER_MARK.to_le_bytes() => Self { bytes, little_endian: true },
            Some((&mark, bytes)) if mark == BYTE_ORDER_MARK.to_be_bytes() => Self { bytes, little_endian: false },
            _ => Self { bytes, little_endian: false },
        })
    }

    pub(super) fn units(self) -> impl ExactSizeIterator<Item = u16> + Clone + 'a {
        let decode = if self.little_endian { u16::from_le_bytes } else { u16::from_be_bytes };
        self.bytes.as_chunks().0.iter().copied().map(decode)
    }
}

pub(super) fn read_wide_char(reader: &mut Reader<'_>, form: WideForm) -> Result<u16, Malformed> {
    if form == WideForm::Units {
        return reader.u16();
    }
    let length = reader.u8()?;
    match reader.take(length.into())? {
        &[high, low] => Ok(u16::from_be_bytes([high, low])),
        bytes => {
            let mut units = WideText::marked(bytes)?.units();
            units.next().filter(|_| units.len() == 0).ok_or(Malformed("a wchar is not one UTF-16 unit"))
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Record,
    List,
    Octets,
    /// A list of records that are each a string and an `any`.
    Pairs,
}

pub(super) enum Leaf<'a> {
    Nothing,
    Enumerator(&'a str),
    Fixed {
        packed: &'a [u8],
        scale: i16,
    },
    Principal(&'a [u8]),
    /// A reader that is at it.
    Reference(Reader<'a>),
    TypeCode,
    /// The valuetype whose landmark is at this position, again.
    Repeat(usize),
}

pub(super) type Visited = Result<(), AnyError>;

/// Is shown the parts of an `any`, in order. Bytes are in the sender's order and charset.
#[expect(unused_variables, reason = "the default methods ignore their arguments")]
pub(super) trait Visitor {
    /// Bytes that frame the data and never need converting: lengths, ids, TypeCodes, profiles.
    fn framing(&mut self, alignment: usize, bytes: &[u8]) {}

    /// The parts of a list or record follow, until [`leave`](Self::leave).
    fn enter(&mut self, shape: Shape) {}

    /// The next value is the record's member `name`.
    fn member(&mut self, name: &Arc<str>) {}

    fn leave(&mut self) {}

    /// What the framing just shown means.
    fn leaf(&mut self, leaf: Leaf<'_>) {}

    /// A TypeCode has labels that depend on the code sets.
    fn labels_need(&mut self, needs: Needs) -> Visited {
        Ok(())
    }

    /// One scalar, or consecutive elements of a sequence or array of them.
    fn scalars(&mut self, scalar: Scalar, bytes: &[u8]) -> Visited {
        Ok(())
    }

    fn text(&mut self, bytes: &[u8]) -> Visited {
        Ok(())
    }

    fn wide_char(&mut self, unit: u16) {}

    fn wide_text(&mut self, text: WideText<'_>) {}

    /// A valuetype's header follows, as framing.
    fn value_header(&mut self) {}

    /// The header has ended, and the state follows. A TypeCode may not describe the `whole` of it.
    fn value_state(&mut self, chunked: bool, whole: bool) {}

    /// The valuetype whose landmark is at `position` has ended.
    fn value_end(&mut self, chunked: bool, position: usize) {}

    /// What comes next is at `position`, and an indirection may point back to it.
    fn landmark(&mut self, position: usize) {}

    /// An indirection to the landmark at `position`.
    fn indirection(&mut self, position: usize) {}

    /// State that no TypeCode describes, `offset` bytes into its message.
    fn opaque(&mut self, bytes: &[u8], offset: usize, needs: Needs) -> Visited {
        Ok(())
    }
}

/// Only checks.
impl Visitor for () {}

pub(super) struct Walker<'w, 'a, V> {
    pub(super) reader: &'w mut Reader<'a>,
    pub(super) text: TextEncoding,
    pub(super) visitor: &'w mut V,
    pub(super) needs: Needs,
    pub(super) values: Values<'a>,
    depth: usize,
    steps_left: usize,
}

impl<'w, 'a, V: Visitor> Walker<'w, 'a, V> {
    pub(super) fn new(reader: &'w mut Reader<'a>, text: TextEncoding, visitor: &'w mut V) -> Self {
        let steps_left = STEPS_BASE + reader.remaining().saturating_mul(STEPS_PER_BYTE);
        Self { reader, text, visitor, needs: Needs::default(), values: Values::default(), depth: 0, steps_left }
    }

    pub(super) fn walk(mut self) -> Result<Needs, AnyError> {
        self.any()?;
        Ok(self.needs)
    }

    fn any(&mut self) -> Visited {
        match self.typecode()? {
            (_, Some(plan)) => self.value(&plan, Plan::ROOT),
            (simple, None) => self.value(&Plan::default(), simple),
        }
    }

    fn typecode(&mut self) -> Result<(Type, Option<Rc<Plan>>), AnyError> {
        let kind = self.framing_number(Scalar::ULong)? as u32;
        if let Some(simple) = typecode::simple_type(kind, |size| self.framing_number(size))? {
            return Ok((simple, None));
        }
        let plan = typecode::plan(kind, self.framing_octets()?, self.text.wide)?;
        if plan.needs != Needs::default() {
            self.needs.add(plan.needs);
            self.visitor.labels_need(plan.needs)?;
        }
        Ok((Plan::ROOT, Some(plan)))
    }

    pub(super) fn value(&mut self, plan: &Plan, of: Type) -> Visited {
        self.spend(1)?;
        match of {
            Type::Empty => self.leaf(Leaf::Nothing),
            Type::Scalar(scalar) => self.scalars(scalar, 1),
            Type::Text { bound } => self.narrow_text(bound),
            Type::WideChar => self.wide_char().map(drop),
            Type::WideText { bound } => self.wide_text(bound),
            Type::Fixed { digits, scale } => self.fixed(digits, scale),
            Type::Code => self.typecode().and_then(|_| self.leaf(Leaf::TypeCode)),
            Type::Principal => self.framing_octets().and_then(|bytes| self.leaf(Leaf::Principal(bytes))),
            Type::Any => self.deeper(Self::any),
            Type::Node(_) => self.deeper(|walker| walker.node(plan, of)),
        }
    }

    pub(super) fn spend(&mut self, steps: usize) -> Visited {
        let left = self.steps_left.checked_sub(steps);
        self.steps_left = left.ok_or(AnyError::TooComplex("an any has far more parts than bytes"))?;
        Ok(())
    }

    pub(super) fn deeper(&mut self, inside: impl FnOnce(&mut Self) -> Visited) -> Visited {
        if self.depth == DEPTH_MAX {
            return Err(AnyError::TooComplex("a value is nested too deeply"));
        }
        self.depth += 1;
        inside(self)?;
        self.depth -= 1;
        Ok(())
    }

    fn node(&mut self, plan: &Plan, of: Type) -> Visited {
        match plan.node(of) {
            Some(Node::Alias(real)) => self.value(plan, *real),
            Some(Node::Struct { members }) => self.within(Shape::Record, |walker| walker.members(plan, members)),
            Some(Node::Exception { id, members }) => {
                self.exception_id(id)?;
                self.within(Shape::Record, |walker| walker.members(plan, members))
            }
            Some(Node::Enum { names }) => self.enumerator(names).map(drop),
            Some(Node::Union { discriminator, cases, default }) => self.within(Shape::Record, |walker| {
                let label = walker.discriminator(plan, *discriminator)?;
                let case = cases.binary_search_by_key(&label, |(label, _)| *label).ok().map(|index| &cases[index].1);
                walker.members(plan, case.or(default.as_ref()).map(std::slice::from_ref).unwrap_or_default())
            }),
            Some(Node::Sequence { element, bound }) => {
                let length = self.framing_number(Scalar::ULong)? as usize;
                check_bound(*bound, || length)?;
                self.elements(plan, *element, length)
            }
            Some(Node::Array { element, length }) => self.elements(plan, *element, *length as usize),
            Some(Node::Reference) => self.reference(),
            Some(Node::Value { .. } | Node::Boxed { .. }) => self.valuetype(plan, Some(of)),
            Some(Node::Abstract) => match self.framing_number(Scalar::Boolean)? {
                0 => self.valuetype(plan, None),
                1 => self.reference(),
                _ => Err(BAD_BOOLEAN.into()),
            },
            Some(Node::Unsendable) | None => Err(Malformed("a native or local object cannot be sent").into()),
        }
    }

    pub(super) fn leaf(&mut self, leaf: Leaf<'_>) -> Visited {
        self.visitor.leaf(leaf);
        Ok(())
    }

    pub(super) fn within(&mut self, shape: Shape, parts: impl FnOnce(&mut Self) -> Visited) -> Visited {
        self.visitor.enter(shape);
        parts(self)?;
        self.visitor.leave();
        Ok(())
    }

    pub(super) fn members(&mut self, plan: &Plan, members: &[Member]) -> Visited {
        for Member { name, of } in members {
            self.visitor.member(name);
            self.value(plan, *of)?;
        }
        Ok(())
    }

    fn elements(&mut self, plan: &Plan, element: Type, count: usize) -> Visited {
        let element = plan.unaliased(element);
        let is_pair = |members: &[Member]| matches!(members, [name, value] if matches!((plan.unaliased(name.of), plan.unaliased(value.of)), (Type::Text { .. }, Type::Any)));
        let shape = match (element, plan.node(element)) {
            (Type::Scalar(Scalar::Octet), _) => Shape::Octets,
            (_, Some(Node::Struct { members })) if is_pair(members) => Shape::Pairs,
            _ => Shape::List,
        };
        self.within(shape, |walker| match element {
            Type::Scalar(scalar) => walker.scalars(scalar, count),
            _ => (0..count).try_for_each(|_| walker.value(plan, element)),
        })
    }

    /// Reads whole elements in bulk, stopping only where a chunk or a fragment ends.
    fn scalars(&mut self, scalar: Scalar, mut count: usize) -> Visited {
        let size = scalar.size();
        while count > 0 {
            let bytes = self.data(scalar.alignment(), |reader, end| {
                let unbroken = end.min(reader.unbroken_until()).saturating_sub(reader.position());
                let elements = if count.saturating_mul(size) <= unbroken { count } else { (unbroken / size).max(1) };
                count -= elements;
                reader.take(elements * size)
            })?;
            match scalar {
                Scalar::Boolean if bytes.iter().any(|&flag| flag > 1) => {
                    return Err(BAD_BOOLEAN.into());
                }
                Scalar::Char if !bytes.is_ascii() => match self.text.charset {
                    Charset::Latin1 => self.needs.charset = true,
                    Charset::Utf8 => return Err(AnyError::Unconvertible("a char in UTF-8 must be ASCII")),
                },
                _ => self.needs.phase |= size >= 8,
            }
            self.visitor.scalars(scalar, bytes)?;
        }
        Ok(())
    }

    fn discriminator(&mut self, plan: &Plan, of: Type) -> Result<u64, AnyError> {
        match (of, plan.node(of)) {
            (Type::Scalar(scalar), _) => {
                self.scalars(scalar, 1)?;
                let bytes = self.reader.since(self.reader.position() - scalar.size());
                Ok(scalar.read_label(&mut Reader::new(bytes, self.reader.is_little_endian(), 0))?)
            }
            (_, Some(Node::Enum { names })) => self.enumerator(names),
            (Type::WideChar, _) => self.wide_char().map(u64::from),
            _ => Err(BAD_DISCRIMINATOR.into()),
        }
    }

    fn enumerator(&mut self, names: &[Arc<str>]) -> Result<u64, AnyError> {
        let ordinal = self.framing_number(Scalar::ULong)?;
        let name = names.get(ordinal as usize).ok_or(Malformed("an enum's value is not one of its members"))?;
        self.leaf(Leaf::Enumerator(name)).map(|()| ordinal)
    }

    fn narrow_text(&mut self, bound: u32) -> Visited {
        let length = self.data(4, |reader, _| reader.u32())?;
        let bytes = without_nul(self.data(1, |reader, _| reader.take(length as usize))?)?;
        if bytes.contains(&0) {
            return Err(Malformed("a string has a NUL inside it").into());
        }
        let ascii = bytes.is_ascii();
        self.needs.charset |= !ascii;
        if ascii || self.text.charset == Charset::Latin1 {
            check_bound(bound, || bytes.len())?;
        } else {
            let text = str::from_utf8(bytes).map_err(|_| AnyError::Unconvertible("a string is not valid UTF-8"))?;
            check_bound(bound, || text.chars().count())?;
        }
        self.visitor.text(bytes)
    }

    fn wide_form(&mut self) -> Result<WideForm, AnyError> {
        self.needs.wide = true;
        self.text.wide.ok_or(AnyError::NoWideText)
    }

    fn wide_char(&mut self) -> Result<u16, AnyError> {
        let form = self.wide_form()?;
        let unit = self.data(if form == WideForm::Units { 2 } else { 1 }, |reader, _| read_wide_char(reader, form))?;
        self.visitor.wide_char(unit);
        Ok(unit)
    }

    fn wide_text(&mut self, bound: u32) -> Visited {
        let form = self.wide_form()?;
        let length = self.data(4, |reader, _| reader.u32())? as usize;
        let text = match form {
            WideForm::Bytes => WideText::marked(self.unaligned(length)?)?,
            WideForm::Units => {
                let bytes = self.unaligned(length.checked_mul(2).ok_or(TRUNCATED)?)?;
                WideText { bytes: without_nul(without_nul(bytes)?)?, little_endian: self.reader.is_little_endian() }
            }
        };
        // A surrogate pair is one character.
        check_bound(bound, || text.units().filter(|unit| !(0xDC00..0xE000).contains(unit)).count())?;
        self.visitor.wide_text(text);
        Ok(())
    }

    /// Two digits to a byte, with a leading zero if need be, and then the sign.
    fn fixed(&mut self, digits: u16, scale: i16) -> Visited {
        let bytes = self.unaligned(usize::from(digits) / 2 + 1)?;
        let mut nibbles = bytes.iter().flat_map(|byte| [byte >> 4, byte & 0xF]);
        let signed = matches!(nibbles.next_back(), Some(0xC | 0xD));
        let padded = digits % 2 == 1 || nibbles.next() == Some(0);
        if !(signed && padded && nibbles.all(|digit| digit <= 9)) {
            return Err(Malformed("a fixed value has a bad digit or sign").into());
        }
        self.visitor.framing(1, bytes);
        self.leaf(Leaf::Fixed { packed: bytes, scale })
    }

    fn reference(&mut self) -> Visited {
        let start = self.data(4, |reader, _| Ok(reader.clone()))?;
        without_nul(self.framing_octets()?)?;
        for _ in 0..self.framing_number(Scalar::ULong)? {
            self.framing_number(Scalar::ULong)?;
            self.framing_octets()?;
        }
        self.leaf(Leaf::Reference(start))
    }

    /// The standard puts an exception's id before its members. omniORB leaves it out of an `any`.
    fn exception_id(&mut self, id: &[u8]) -> Visited {
        let before = (self.reader.clone(), self.values.chunk_end);
        let present = self.data(4, |reader, _| reader.string()).is_ok_and(|found| found == id);
        (*self.reader, self.values.chunk_end) = before;
        if present { self.framing_octets().map(drop) } else { Ok(()) }
    }

    pub(super) fn framing_number(&mut self, size: Scalar) -> Result<u64, AnyError> {
        let number = self.data(size.size(), |reader, _| size.read_label(reader))?;
        self.visitor.framing(size.size(), self.reader.since(self.reader.position() - size.size()));
        Ok(number)
    }

    fn framing_octets(&mut self) -> Result<&'a [u8], AnyError> {
        let length = self.framing_number(Scalar::ULong)?;
        let bytes = self.unaligned(length as usize)?;
        self.visitor.framing(1, bytes);
        Ok(bytes)
    }

    fn unaligned(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        if length == 0 { Ok(&[]) } else { self.data(1, |reader, _| reader.take(length)) }
    }

    /// Aligns, moving to the next chunk if inside a chunked valuetype, and calls `read` with the
    /// position that it must not pass.
    #[inline]
    pub(super) fn data<T>(
        &mut self,
        alignment: usize,
        read: impl FnOnce(&mut Reader<'a>, usize) -> Result<T, Malformed>,
    ) -> Result<T, Malformed> {
        self.reader.align(alignment);
        if self.reader.position() >= self.values.chunk_end {
            self.next_chunk(alignment)?;
        }
        let value = read(self.reader, self.values.chunk_end)?;
        if self.reader.position() > self.values.chunk_end {
            return Err(Malformed("a valuetype's chunk ends inside a number or string"));
        }
        Ok(value)
    }
}

fn check_bound(bound: u32, length: impl FnOnce() -> usize) -> Result<(), Malformed> {
    if bound > 0 && length() > bound as usize { Err(OVER_BOUND) } else { Ok(()) }
}
