//! The part of the walk that handles valuetypes.
//!
//! ```text
//! value   = 0 | indirection | tag [codebase] [id | ids] state
//! state   = members | { length bytes | value } end        (the second form is "chunked")
//! end     = minus the number of chunked values open, of which it may close several at once
//! ```

use super::typecode::{Node, Plan, Type, kind};
use super::walk::{Leaf, Shape, Visited, Visitor, Walker};
use super::{AnyError, opaque};
use crate::Malformed;

const TAGS: std::ops::RangeInclusive<u32> = 0x7FFF_FF00..=0x7FFF_FFFF;
const CHUNK_LENGTHS: std::ops::Range<u32> = 1..*TAGS.start();
const HAS_CODEBASE: u32 = 1;
const ID_BITS: u32 = 6;
const HAS_ONE_ID: u32 = 2;
const HAS_ID_LIST: u32 = 6;
const CHUNKED: u32 = 8;

const BAD_CHUNKS: Malformed = Malformed("a valuetype's chunks do not match its type");
const BAD_INDIRECTION: Malformed = Malformed("a valuetype's indirection points to nothing of its kind");
/// What [`Values::chunk_end`] is outside any chunked value.
const UNCHUNKED: usize = usize::MAX;

/// What the walk remembers about valuetypes.
pub(super) struct Values<'a> {
    /// Where the current chunk ends. Between chunks it is the position of the next tag.
    pub(super) chunk_end: usize,
    /// How many chunked values the walk is inside.
    level: u32,
    /// How many of those no end tag has closed yet.
    open: u32,
    /// What indirections may point to, by position.
    landmarks: Vec<(usize, Landmark<'a>)>,
}

enum Landmark<'a> {
    Value,
    Text(&'a [u8]),
    Ids(Vec<&'a [u8]>),
}

impl Default for Values<'_> {
    fn default() -> Self {
        Self { chunk_end: UNCHUNKED, level: 0, open: 0, landmarks: Vec::new() }
    }
}

impl<'a, V: Visitor> Walker<'_, 'a, V> {
    /// Moves into the chunk that holds the next data, which needs `alignment`.
    pub(super) fn next_chunk(&mut self, alignment: usize) -> Result<(), Malformed> {
        while self.reader.position() >= self.values.chunk_end {
            self.reader.seek(self.values.chunk_end);
            let length = self.reader.u32()?;
            if !CHUNK_LENGTHS.contains(&length) || self.values.open < self.values.level {
                return Err(BAD_CHUNKS);
            }
            self.values.chunk_end = self.reader.position() + length as usize;
            self.reader.align(alignment);
        }
        Ok(())
    }

    /// The next four bytes as a tag, if they lie between chunks.
    fn tag_between_chunks(&mut self) -> Result<Option<u32>, Malformed> {
        let mut ahead = self.reader.clone();
        ahead.align(4);
        if ahead.position() < self.values.chunk_end {
            return Ok(None);
        }
        self.reader.seek(self.values.chunk_end);
        self.reader.clone().u32().map(Some)
    }

    /// Walks a value of the `declared` type or a subtype; with none declared, of any type.
    pub(super) fn valuetype(&mut self, plan: &Plan, declared: Option<Type>) -> Visited {
        if self.values.open < self.values.level {
            return Err(BAD_CHUNKS.into());
        }
        // A header lies between chunks. ORBs disagree on whether null and indirections do.
        let between_chunks = self.tag_between_chunks()?.is_some_and(|tag| !CHUNK_LENGTHS.contains(&tag));
        let tag = if between_chunks { self.reader.u32()? } else { self.data(4, |reader, _| reader.u32())? };
        let position = self.reader.position() - 4;
        match tag {
            0 => {
                self.visitor.framing(4, &[0; 4]);
                self.visitor.leaf(Leaf::Nothing);
            }
            kind::INDIRECTION => match self.follow()? {
                &(position, Landmark::Value) => self.visitor.leaf(Leaf::Repeat(position)),
                _ => return Err(BAD_INDIRECTION.into()),
            },
            _ if !TAGS.contains(&tag) => return Err(Malformed("a valuetype's tag is not valid").into()),
            _ if self.values.level > 0 && !(between_chunks && tag & CHUNKED != 0) => return Err(BAD_CHUNKS.into()),
            _ => return self.header_and_state(plan, declared, tag, position),
        }
        if between_chunks {
            self.values.chunk_end = self.reader.position();
        } else if self.reader.position() > self.values.chunk_end {
            return Err(BAD_CHUNKS.into());
        }
        Ok(())
    }

    fn header_and_state(&mut self, plan: &Plan, declared: Option<Type>, tag: u32, position: usize) -> Visited {
        let (actual, exact) = self.header(plan, declared, tag, position)?;
        let custom = matches!(actual.and_then(|of| plan.node(of)), Some(Node::Value { custom: true, .. }));
        let described = actual.filter(|_| !custom);
        let whole = exact && described.is_some();
        let chunked = tag & CHUNKED != 0;
        if !chunked && !whole {
            return Err(
                Malformed("a valuetype is not of a type that its TypeCode describes, and is not chunked").into()
            );
        }
        self.visitor.value_state(chunked, whole);
        if chunked {
            self.values.level += 1;
            self.values.open = self.values.level;
            self.values.chunk_end = self.reader.position();
        }
        match described {
            Some(of) if matches!(plan.node(of), Some(Node::Boxed { .. })) => self.state(plan, of)?,
            Some(of) => self.within(Shape::Record, |walker| walker.state(plan, of))?,
            None => {}
        }
        if chunked {
            self.rest_of_chunks(plan, whole)?;
            self.values.level -= 1;
            self.values.chunk_end = if self.values.level == 0 { UNCHUNKED } else { self.reader.position() };
        }
        self.visitor.value_end(chunked, position);
        Ok(())
    }

    /// Returns the most derived of the value's types that the plan has, and whether that is its own.
    fn header(
        &mut self,
        plan: &Plan,
        declared: Option<Type>,
        tag: u32,
        position: usize,
    ) -> Result<(Option<Type>, bool), AnyError> {
        self.visitor.value_header();
        self.mark(position, Landmark::Value);
        if tag & HAS_CODEBASE != 0 {
            self.header_text()?;
        }
        let ids = match tag & ID_BITS {
            0 => return Ok((declared, true)),
            HAS_ONE_ID => vec![self.header_text()?],
            HAS_ID_LIST => self.header_ids()?,
            _ => return Err(Malformed("a valuetype's tag is not valid").into()),
        };
        // Indirections can repeat long ids cheaply, and looking them up is not free.
        self.spend(ids.iter().map(|id| 1 + id.len() / 16).sum())?;
        let known = ids.iter().enumerate().find_map(|(rank, id)| Some((rank, *plan.values.get(*id)?)));
        Ok((known.map(|(_, of)| of), known.is_some_and(|(rank, _)| rank == 0)))
    }

    fn header_text(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.reader.u32()?;
        if length == kind::INDIRECTION {
            return if let (_, Landmark::Text(text)) = self.follow()? { Ok(text) } else { Err(BAD_INDIRECTION) };
        }
        let position = self.reader.position() - 4;
        let text = crate::cdr::without_nul(self.reader.take(length as usize)?)?;
        self.mark(position, Landmark::Text(text));
        Ok(text)
    }

    fn header_ids(&mut self) -> Result<Vec<&'a [u8]>, Malformed> {
        let count = self.reader.u32()?;
        if count == kind::INDIRECTION {
            return if let (_, Landmark::Ids(ids)) = self.follow()? { Ok(ids.clone()) } else { Err(BAD_INDIRECTION) };
        }
        let index = self.values.landmarks.len();
        self.mark(self.reader.position() - 4, Landmark::Ids(Vec::new()));
        let ids = (0..count).map(|_| self.header_text()).collect::<Result<Vec<_>, _>>()?;
        self.values.landmarks[index].1 = Landmark::Ids(ids.clone());
        Ok(ids)
    }

    /// Notes that what has been read since `position` is a landmark, and shows it as framing.
    fn mark(&mut self, position: usize, landmark: Landmark<'a>) {
        self.values.landmarks.push((position, landmark));
        self.visitor.landmark(position);
        self.visitor.framing(4, self.reader.since(position));
    }

    /// Reads the offset of an indirection.
    fn follow(&mut self) -> Result<&(usize, Landmark<'a>), Malformed> {
        let offset = self.reader.u32()? as i32;
        let target = (self.reader.position() - 4).checked_add_signed(offset as isize);
        let found = self.values.landmarks.binary_search_by_key(&target, |&(position, _)| Some(position));
        let landmark = &self.values.landmarks[found.map_err(|_| BAD_INDIRECTION)?];
        self.visitor.indirection(landmark.0);
        Ok(landmark)
    }

    /// The base type's members come first.
    fn state(&mut self, plan: &Plan, of: Type) -> Visited {
        self.spend(1)?;
        match plan.node(plan.unaliased(of)) {
            Some(Node::Boxed { content, .. }) => self.value(plan, *content),
            Some(Node::Value { base: Type::Empty, members, .. }) => self.members(plan, members),
            Some(Node::Value { base, members, .. }) => {
                self.deeper(|walker| walker.state(plan, *base))?;
                self.members(plan, members)
            }
            _ => Err(Malformed("a valuetype's base is not a valuetype").into()),
        }
    }

    /// Reads on to the value's end tag. Unless the type described the `whole` value, what lies
    /// before that is a subtype's or custom state, and is kept as it is.
    fn rest_of_chunks(&mut self, plan: &Plan, whole: bool) -> Visited {
        while self.values.open == self.values.level {
            let (start, offset) = (self.reader.position(), self.reader.offset());
            if self.values.chunk_end > self.reader.unbroken_until() && !whole {
                return Err(Malformed("state of an unknown type is cut by the end of a GIOP 1.1 fragment").into());
            }
            let bytes = self.reader.take(self.values.chunk_end.saturating_sub(start))?;
            if !whole && !bytes.is_empty() {
                let needs = opaque::needs(bytes, offset, self.reader.is_little_endian(), self.text);
                self.needs.add(needs);
                self.visitor.opaque(bytes, offset, needs)?;
            } else if bytes.len() >= 8 {
                return Err(BAD_CHUNKS.into());
            }
            let mut after_tag = self.reader.clone();
            match after_tag.u32()? {
                tag if (tag as i32) < 0 && tag.wrapping_neg() <= self.values.level => {
                    *self.reader = after_tag;
                    self.values.open = tag.wrapping_neg() - 1;
                }
                _ if whole => return Err(BAD_CHUNKS.into()),
                length if CHUNK_LENGTHS.contains(&length) => self.next_chunk(1)?,
                _ => self.deeper(|walker| walker.valuetype(plan, None))?,
            }
        }
        Ok(())
    }
}
