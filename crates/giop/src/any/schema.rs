//! IDL types as we describe them to others, and their TypeCodes.

use std::sync::Arc;

use super::typecode::{Scalar, kind};
use crate::Writer;

/// An IDL type that values can be encoded as. A bound of 0 is none.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "these are IDL's names")]
pub enum Schema {
    Null,
    Scalar(Scalar),
    WideChar,
    Text {
        bound: u32,
    },
    WideText {
        bound: u32,
    },
    Fixed {
        digits: u16,
        scale: u16,
    },
    Any,
    Sequence {
        element: Arc<Schema>,
        bound: u32,
    },
    Array {
        element: Arc<Schema>,
        length: u32,
    },
    Reference(Arc<Named<()>>),
    Alias(Arc<Named<Schema>>),
    Enum(Arc<Named<Vec<String>>>),
    Struct(Arc<Named<Vec<(String, Schema)>>>),
    /// With its discriminator.
    Union(Arc<Named<(Schema, Vec<Case>)>>),
    /// The enclosing struct or union with this repository id.
    Recursion(Arc<str>),
}

/// A type that has a name.
#[derive(Debug, PartialEq)]
pub struct Named<T> {
    /// Its repository id.
    pub id: Arc<str>,
    /// Its own name, without scope.
    pub name: String,
    /// What it is made of.
    pub content: T,
}

/// One label of a union, with its member.
#[derive(Debug, PartialEq)]
pub struct Case {
    /// The discriminator's bits, or `None` for the default.
    pub label: Option<u64>,
    /// The member's name.
    pub name: String,
    /// The member's type.
    pub of: Schema,
}

impl Schema {
    /// The type behind any typedefs.
    pub fn unaliased(&self) -> &Self {
        if let Self::Alias(alias) = self { alias.content.unaliased() } else { self }
    }

    /// The repository id of a struct or union, which is what a [`Recursion`](Self::Recursion) names.
    pub(crate) fn record_id(&self) -> Option<&Arc<str>> {
        match self {
            Self::Struct(named) => Some(&named.id),
            Self::Union(named) => Some(&named.id),
            _ => None,
        }
    }

    /// The same type, with each type that it is made of replaced.
    pub(crate) fn map_parts<E>(&self, replace: &mut dyn FnMut(&Self) -> Result<Self, E>) -> Result<Self, E> {
        Ok(match self {
            Self::Sequence { element, bound } => Self::Sequence { element: replace(element)?.into(), bound: *bound },
            Self::Array { element, length } => Self::Array { element: replace(element)?.into(), length: *length },
            Self::Alias(named) => Self::Alias(named.with(replace(&named.content)?)),
            Self::Struct(named) => {
                let members = named.content.iter().map(|(name, of)| Ok((name.clone(), replace(of)?)));
                Self::Struct(named.with(members.collect::<Result<_, E>>()?))
            }
            Self::Union(named) => {
                let cases = named
                    .content
                    .1
                    .iter()
                    .map(|case| Ok(Case { of: replace(&case.of)?, name: case.name.clone(), ..*case }));
                Self::Union(named.with((named.content.0.clone(), cases.collect::<Result<_, E>>()?)))
            }
            whole => whole.clone(),
        })
    }

    /// The size of a discriminator of this type, as a scalar.
    pub(super) fn label_size(&self) -> Scalar {
        if let Self::Scalar(scalar) = self.unaliased() { *scalar } else { Scalar::ULong }
    }

    /// Writes the TypeCode. `written` has where each struct and union so far began, for a repeat
    /// to point back to. Without that, a recursive type would never end.
    pub(super) fn write<'a>(&'a self, writer: &mut Writer<'_>, written: &mut Vec<(&'a str, usize)>) {
        let id = if let Self::Recursion(id) = self { Some(id) } else { self.record_id() }.map(|id| &**id);
        let start = writer.align(4).position();
        if let Some(&(_, earlier)) = written.iter().find(|(known, _)| Some(*known) == id) {
            writer.u32(kind::INDIRECTION).u32(earlier.wrapping_sub(start + 4) as u32);
            return;
        }
        written.extend(id.map(|id| (id, start)));
        match self {
            Self::Null | Self::Recursion(_) => writer.u32(kind::NULL),
            Self::Scalar(scalar) => writer.u32(scalar.kind()),
            Self::WideChar => writer.u32(kind::WCHAR),
            Self::Text { bound } => writer.u32(kind::STRING).u32(*bound),
            Self::WideText { bound } => writer.u32(kind::WSTRING).u32(*bound),
            Self::Fixed { digits, scale } => writer.u32(kind::FIXED).u16(*digits).u16(*scale),
            Self::Any => writer.u32(kind::ANY),
            Self::Sequence { element, bound: count } | Self::Array { element, length: count } => writer
                .u32(if let Self::Array { .. } = self { kind::ARRAY } else { kind::SEQUENCE })
                .encapsulation(|inside| {
                    element.write(inside, written);
                    inside.u32(*count);
                }),
            Self::Reference(named) => named.write(kind::OBJREF, writer, |_| ()),
            Self::Alias(named) => named.write(kind::ALIAS, writer, |inside| named.content.write(inside, written)),
            Self::Enum(named) => named.write(kind::ENUM, writer, |inside| {
                named.content.iter().fold(inside.u32(named.content.len() as u32), Writer::string);
            }),
            Self::Struct(named) => named.write(kind::STRUCT, writer, |inside| {
                inside.u32(named.content.len() as u32);
                for (name, of) in &named.content {
                    of.write(inside.string(name), written);
                }
            }),
            Self::Union(named) => named.write(kind::UNION, writer, |inside| {
                let (discriminator, cases) = &named.content;
                discriminator.write(inside, written);
                let default = cases.iter().position(|case| case.label.is_none());
                inside.u32(default.map_or(u32::MAX, |index| index as u32)).u32(cases.len() as u32);
                for Case { label, name, of } in cases {
                    discriminator.label_size().write_bits(inside, label.unwrap_or(0));
                    of.write(inside.string(name), written);
                }
            }),
        };
    }
}

impl<T> Named<T> {
    fn with(&self, content: T) -> Arc<Self> {
        Arc::new(Self { id: self.id.clone(), name: self.name.clone(), content })
    }

    fn write<'w, 'b>(
        &self,
        kind: u32,
        writer: &'w mut Writer<'b>,
        rest: impl FnOnce(&mut Writer<'_>),
    ) -> &'w mut Writer<'b> {
        writer.u32(kind).encapsulation(|inside| rest(inside.string(&*self.id).string(&self.name)))
    }
}

impl Scalar {
    /// Writes the low bytes of `bits` as one of these.
    pub(super) fn write_bits(self, writer: &mut Writer<'_>, bits: u64) {
        match self.size() {
            1 => writer.u8(bits as u8),
            2 => writer.u16(bits as u16),
            4 => writer.u32(bits as u32),
            _ => writer.u64(bits),
        };
    }
}
