//! What a TypeCode describes, as a plan for walking its values.

mod compile;

use std::sync::Arc;

use foldhash::HashMap;

pub(super) use compile::plan;

use super::AnyError;
use super::walk::Needs;
use crate::{Malformed, Reader};

/// How deeply TypeCodes may nest.
pub(super) const NESTING_MAX: usize = 128;
pub(crate) const FIXED_DIGITS_MAX: u16 = 31;

const TOO_DEEP: AnyError = AnyError::TooComplex("a TypeCode is nested too deeply");

/// The `TCKind` numbers.
pub(super) mod kind {
    pub(crate) const NULL: u32 = 0;
    pub(crate) const VOID: u32 = 1;
    pub(crate) const SHORT: u32 = 2;
    pub(crate) const LONG: u32 = 3;
    pub(crate) const USHORT: u32 = 4;
    pub(crate) const ULONG: u32 = 5;
    pub(crate) const FLOAT: u32 = 6;
    pub(crate) const DOUBLE: u32 = 7;
    pub(crate) const BOOLEAN: u32 = 8;
    pub(crate) const CHAR: u32 = 9;
    pub(crate) const OCTET: u32 = 10;
    pub(crate) const ANY: u32 = 11;
    pub(crate) const TYPECODE: u32 = 12;
    pub(crate) const PRINCIPAL: u32 = 13;
    pub(crate) const OBJREF: u32 = 14;
    pub(crate) const STRUCT: u32 = 15;
    pub(crate) const UNION: u32 = 16;
    pub(crate) const ENUM: u32 = 17;
    pub(crate) const STRING: u32 = 18;
    pub(crate) const SEQUENCE: u32 = 19;
    pub(crate) const ARRAY: u32 = 20;
    pub(crate) const ALIAS: u32 = 21;
    pub(crate) const EXCEPT: u32 = 22;
    pub(crate) const LONGLONG: u32 = 23;
    pub(crate) const ULONGLONG: u32 = 24;
    pub(crate) const LONGDOUBLE: u32 = 25;
    pub(crate) const WCHAR: u32 = 26;
    pub(crate) const WSTRING: u32 = 27;
    pub(crate) const FIXED: u32 = 28;
    pub(crate) const VALUE: u32 = 29;
    pub(crate) const VALUE_BOX: u32 = 30;
    pub(crate) const NATIVE: u32 = 31;
    pub(crate) const ABSTRACT_INTERFACE: u32 = 32;
    pub(crate) const LOCAL_INTERFACE: u32 = 33;
    pub(crate) const COMPONENT: u32 = 34;
    pub(crate) const HOME: u32 = 35;
    pub(crate) const EVENT: u32 = 36;
    /// In place of a kind or a value tag: an offset back to an earlier one follows.
    pub(crate) const INDIRECTION: u32 = u32::MAX;
}

/// A type whose values are all the same size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are IDL's names")]
pub enum Scalar {
    Boolean,
    Char,
    Octet,
    Short,
    UShort,
    Long,
    ULong,
    LongLong,
    ULongLong,
    Float,
    Double,
    LongDouble,
}

const SCALARS: [(u32, Scalar); 12] = [
    (kind::LONG, Scalar::Long),
    (kind::DOUBLE, Scalar::Double),
    (kind::ULONG, Scalar::ULong),
    (kind::SHORT, Scalar::Short),
    (kind::USHORT, Scalar::UShort),
    (kind::FLOAT, Scalar::Float),
    (kind::BOOLEAN, Scalar::Boolean),
    (kind::CHAR, Scalar::Char),
    (kind::OCTET, Scalar::Octet),
    (kind::LONGLONG, Scalar::LongLong),
    (kind::ULONGLONG, Scalar::ULongLong),
    (kind::LONGDOUBLE, Scalar::LongDouble),
];

impl Scalar {
    pub(super) fn kind(self) -> u32 {
        SCALARS.iter().find(|(_, known)| *known == self).map_or(kind::NULL, |(kind, _)| *kind)
    }

    pub(super) fn size(self) -> usize {
        match self {
            Self::Boolean | Self::Char | Self::Octet => 1,
            Self::Short | Self::UShort => 2,
            Self::Long | Self::ULong | Self::Float => 4,
            Self::LongLong | Self::ULongLong | Self::Double => 8,
            Self::LongDouble => 16,
        }
    }

    pub(super) fn alignment(self) -> usize {
        self.size().min(8)
    }

    /// Reads one as a union's discriminator, by its bits.
    pub(super) fn read_label(self, reader: &mut Reader<'_>) -> Result<u64, Malformed> {
        match self {
            Self::Boolean | Self::Char | Self::Octet => reader.u8().map(u64::from),
            Self::Short | Self::UShort => reader.u16().map(u64::from),
            Self::Long | Self::ULong => reader.u32().map(u64::from),
            Self::LongLong | Self::ULongLong => reader.u64(),
            Self::Float | Self::Double | Self::LongDouble => Err(BAD_DISCRIMINATOR),
        }
    }
}

pub(super) const BAD_DISCRIMINATOR: Malformed = Malformed("a union cannot be switched on this type");

/// A type within a plan. A bound of 0 is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    Empty,
    Scalar(Scalar),
    Text {
        bound: u32,
    },
    WideChar,
    WideText {
        bound: u32,
    },
    Fixed {
        digits: u16,
        scale: i16,
    },
    Any,
    /// A TypeCode as a value.
    Code,
    Principal,
    /// An index into [`Plan::nodes`].
    Node(u32),
}

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub(super) name: Arc<str>,
    pub(super) of: Type,
}

#[derive(Debug)]
pub(super) enum Node {
    Reference,
    /// Either a reference or a valuetype.
    Abstract,
    /// A native type or local interface, which has a TypeCode but no values on the wire.
    Unsendable,
    Alias(Type),
    Enum {
        names: Vec<Arc<str>>,
    },
    Struct {
        members: Vec<Member>,
    },
    Exception {
        id: Box<[u8]>,
        members: Vec<Member>,
    },
    /// `cases` is sorted by label.
    Union {
        discriminator: Type,
        cases: Vec<(u64, Member)>,
        default: Option<Member>,
    },
    Sequence {
        element: Type,
        bound: u32,
    },
    Array {
        element: Type,
        length: u32,
    },
    Value {
        id: Box<[u8]>,
        custom: bool,
        base: Type,
        members: Vec<Member>,
    },
    Boxed {
        id: Box<[u8]>,
        content: Type,
    },
}

/// A compiled TypeCode. Its own type is node 0.
#[derive(Debug, Default)]
pub(super) struct Plan {
    nodes: Vec<Node>,
    /// Valuetypes by repository id, because a value may be of a subtype of what is declared.
    pub(super) values: HashMap<Box<[u8]>, Type>,
    /// What the TypeCode's own bytes depend on, through the labels of its unions.
    pub(super) needs: Needs,
}

impl Plan {
    pub(super) const ROOT: Type = Type::Node(0);

    pub(super) fn node(&self, of: Type) -> Option<&Node> {
        match of {
            Type::Node(index) => self.nodes.get(index as usize),
            _ => None,
        }
    }

    pub(super) fn unaliased(&self, mut of: Type) -> Type {
        for _ in 0..NESTING_MAX {
            match self.node(of) {
                Some(Node::Alias(real)) => of = *real,
                _ => break,
            }
        }
        of
    }

    /// Fails if following only the links that `links` gives can lead back to the start.
    fn refuse_cycles(&self, links: impl Fn(&Node, &mut Vec<Type>)) -> Result<(), AnyError> {
        let mut linked = Vec::new();
        let edges: Vec<Vec<usize>> = (self.nodes.iter())
            .map(|node| {
                links(node, &mut linked);
                linked
                    .drain(..)
                    .filter_map(|to| if let Type::Node(index) = to { Some(index as usize) } else { None })
                    .collect()
            })
            .collect();
        // Kahn's algorithm: what can never be peeled off lies on a cycle.
        let mut incoming = vec![0_u32; edges.len()];
        for &to in edges.iter().flatten() {
            incoming[to] += 1;
        }
        let mut free: Vec<_> = (0..edges.len()).filter(|&node| incoming[node] == 0).collect();
        while let Some(node) = free.pop() {
            for &to in &edges[node] {
                incoming[to] -= 1;
                free.extend((incoming[to] == 0).then_some(to));
            }
        }
        match incoming.iter().any(|&count| count > 0) {
            true => Err(Malformed("a type is defined only by itself").into()),
            false => Ok(()),
        }
    }

    /// Recursion must pass through both something that may be empty and something with members.
    fn check_recursion(&self) -> Result<(), AnyError> {
        self.refuse_cycles(|node, always_holds| match node {
            Node::Alias(one) | Node::Array { element: one, .. } | Node::Value { base: one, .. } => {
                always_holds.push(*one)
            }
            Node::Struct { members } | Node::Exception { members, .. } => {
                always_holds.extend(members.iter().map(|member| member.of))
            }
            Node::Union { cases, default, .. } => {
                always_holds.extend(cases.iter().map(|case| &case.1).chain(default).map(|member| member.of))
            }
            _ => {}
        })?;
        self.refuse_cycles(|node, wraps| {
            if let Node::Alias(one)
            | Node::Array { element: one, .. }
            | Node::Sequence { element: one, .. }
            | Node::Boxed { content: one, .. } = node
            {
                wraps.push(*one);
            }
        })
    }
}

/// The type of a kind whose parameters are not in an encapsulation. `parameter` reads the next
/// number of the size that it is given.
pub(super) fn simple_type(
    kind: u32,
    mut parameter: impl FnMut(Scalar) -> Result<u64, AnyError>,
) -> Result<Option<Type>, AnyError> {
    Ok(Some(match kind {
        kind::NULL | kind::VOID => Type::Empty,
        _ if let Some(&(_, scalar)) = SCALARS.iter().find(|(known, _)| *known == kind) => Type::Scalar(scalar),
        kind::ANY => Type::Any,
        kind::TYPECODE => Type::Code,
        kind::PRINCIPAL => Type::Principal,
        kind::WCHAR => Type::WideChar,
        kind::STRING => Type::Text { bound: parameter(Scalar::ULong)? as u32 },
        kind::WSTRING => Type::WideText { bound: parameter(Scalar::ULong)? as u32 },
        kind::FIXED => match (parameter(Scalar::UShort)? as u16, parameter(Scalar::Short)? as i16) {
            (digits @ 1..=FIXED_DIGITS_MAX, scale) if scale <= digits as i16 => Type::Fixed { digits, scale },
            _ => return Err(Malformed("a fixed type has impossible digits or scale").into()),
        },
        kind::OBJREF..=kind::EVENT => return Ok(None),
        kind::INDIRECTION => return Err(BAD_INDIRECTION.into()),
        _ => return Err(Malformed("the kind of a TypeCode is unknown").into()),
    }))
}

const BAD_INDIRECTION: Malformed = Malformed("a TypeCode's indirection points to no earlier part of it");
