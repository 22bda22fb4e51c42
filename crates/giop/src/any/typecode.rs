//! Compiles a TypeCode into a plan for walking its values, and caches plans by their bytes.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::AnyError;
use super::walk::{Needs, read_wide_char};
use crate::{Malformed, Reader, WideForm};

/// How deeply TypeCodes may nest.
pub(super) const NESTING_MAX: usize = 128;
/// The most bytes in one TypeCode. Its plan takes several times as many.
const TYPECODE_BYTES_MAX: usize = 1 << 20;
/// A worker forgets its plans once their TypeCodes add up to this.
const CACHE_BYTES_MAX: usize = 256 << 10;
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
        edges.iter().flatten().for_each(|&to| incoming[to] += 1);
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

/// What a cached plan was compiled for, besides the bytes.
type Context = (u32, Option<WideForm>);

#[derive(Default)]
struct Cache {
    plans: HashMap<Box<[u8]>, (Context, Rc<Plan>)>,
    bytes: usize,
}

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::default();
}

/// The plan for a TypeCode of `kind` whose parameters are in `encapsulation`.
pub(super) fn plan(kind: u32, encapsulation: &[u8], wide: Option<WideForm>) -> Result<Rc<Plan>, AnyError> {
    if encapsulation.len() > TYPECODE_BYTES_MAX {
        return Err(AnyError::TooComplex("a TypeCode is larger than the limit"));
    }
    CACHE.with_borrow_mut(|cache| {
        if let Some((context, plan)) = cache.plans.get(encapsulation)
            && *context == (kind, wide)
        {
            return Ok(plan.clone());
        }
        let mut compiler = Compiler { plan: Plan::default(), starts: Vec::new(), wide, depth: 0 };
        // Positions count from the kind, which with the length is the 8 bytes before.
        compiler.complex(kind, 0, encapsulation, 8)?;
        compiler.plan.check_recursion()?;
        let plan = Rc::new(compiler.plan);
        cache.bytes += encapsulation.len();
        if cache.bytes > CACHE_BYTES_MAX {
            *cache = Cache::default();
        } else {
            cache.plans.insert(encapsulation.into(), ((kind, wide), plan.clone()));
        }
        Ok(plan)
    })
}

struct Compiler {
    plan: Plan,
    /// Where each TypeCode so far began, in order, for indirections to find.
    starts: Vec<(usize, Type)>,
    wide: Option<WideForm>,
    depth: usize,
}

impl Compiler {
    /// Reads a nested TypeCode. `base` is the position of the reader's first byte.
    fn nested(&mut self, reader: &mut Reader<'_>, base: usize) -> Result<Type, AnyError> {
        let kind = reader.u32()?;
        let start = base + reader.position() - 4;
        if kind == kind::INDIRECTION {
            let target = (start + 4).checked_add_signed(reader.u32()? as i32 as isize);
            let found = self.starts.binary_search_by_key(&target, |&(position, _)| Some(position));
            return Ok(self.starts[found.map_err(|_| BAD_INDIRECTION)?].1);
        }
        if let Some(simple) = simple_type(kind, |size| Ok(size.read_label(reader)?))? {
            self.starts.push((start, simple));
            return Ok(simple);
        }
        let encapsulation = reader.octets()?;
        self.complex(kind, start, encapsulation, start + 8)
    }

    fn complex(&mut self, kind: u32, start: usize, encapsulation: &[u8], base: usize) -> Result<Type, AnyError> {
        if self.depth == NESTING_MAX {
            return Err(TOO_DEEP);
        }
        let index = self.plan.nodes.len();
        let this = Type::Node(index as u32);
        self.plan.nodes.push(Node::Unsendable);
        self.starts.push((start, this));
        self.depth += 1;
        let node = self.node(kind, &mut Reader::encapsulation(encapsulation)?, base)?;
        self.depth -= 1;
        if let Node::Value { id, .. } | Node::Boxed { id, .. } = &node {
            self.plan.values.insert(id.clone(), this);
        }
        self.plan.nodes[index] = node;
        Ok(this)
    }

    fn node(&mut self, kind: u32, reader: &mut Reader<'_>, base: usize) -> Result<Node, AnyError> {
        if let kind::SEQUENCE | kind::ARRAY = kind {
            let element = self.nested(reader, base)?;
            return match (kind, reader.u32()?) {
                _ if element == Type::Empty => Err(Malformed("a sequence or array cannot hold void").into()),
                (kind::SEQUENCE, bound) => Ok(Node::Sequence { element, bound }),
                (_, 0) => Err(Malformed("an array cannot be empty").into()),
                (_, length) => Ok(Node::Array { element, length }),
            };
        }
        let (id, _name) = (reader.string()?, reader.string()?);
        Ok(match kind {
            kind::OBJREF | kind::COMPONENT | kind::HOME => Node::Reference,
            kind::ABSTRACT_INTERFACE => Node::Abstract,
            kind::ALIAS => Node::Alias(self.nested(reader, base)?),
            kind::VALUE_BOX => Node::Boxed { id: id.into(), content: self.nested(reader, base)? },
            kind::STRUCT => Node::Struct { members: self.members(reader, base, false)? },
            kind::EXCEPT => Node::Exception { id: id.into(), members: self.members(reader, base, false)? },
            kind::UNION => self.union(reader, base)?,
            kind::ENUM => Node::Enum {
                names: (0..reader.u32()?).map(|index| read_name(reader, index)).collect::<Result<_, _>>()?,
            },
            kind::VALUE | kind::EVENT => {
                const CUSTOM: u16 = 1;
                let custom = reader.u16()? == CUSTOM;
                let (base_type, members) = (self.nested(reader, base)?, self.members(reader, base, true)?);
                Node::Value { id: id.into(), custom, base: base_type, members }
            }
            _ => {
                debug_assert!(matches!(kind, kind::NATIVE | kind::LOCAL_INTERFACE));
                Node::Unsendable
            }
        })
    }

    fn members(
        &mut self,
        reader: &mut Reader<'_>,
        base: usize,
        with_visibility: bool,
    ) -> Result<Vec<Member>, AnyError> {
        let mut members = Vec::new();
        for index in 0..reader.u32()? {
            members.push(Member { name: read_name(reader, index)?, of: self.nested(reader, base)? });
            if with_visibility {
                reader.u16()?;
            }
        }
        Ok(members)
    }

    fn union(&mut self, reader: &mut Reader<'_>, base: usize) -> Result<Node, AnyError> {
        let discriminator = self.nested(reader, base)?;
        let discriminator = self.plan.unaliased(discriminator);
        let default_index = reader.u32()?;
        let (mut cases, mut default) = (Vec::new(), None);
        for index in 0..reader.u32()? {
            let label = match (discriminator, self.plan.node(discriminator)) {
                (Type::Scalar(scalar), _) => scalar.read_label(reader)?,
                (_, Some(Node::Enum { .. })) => reader.u32()?.into(),
                (Type::WideChar, _) => read_wide_char(reader, self.wide.ok_or(AnyError::NoWideText)?)?.into(),
                _ => return Err(BAD_DISCRIMINATOR.into()),
            };
            let member = Member { name: read_name(reader, index)?, of: self.nested(reader, base)? };
            self.plan.needs.wide |= discriminator == Type::WideChar;
            if index == default_index {
                default = Some(member);
            } else {
                self.plan.needs.charset |= discriminator == Type::Scalar(Scalar::Char) && label > 0x7F;
                cases.push((label, member));
            }
        }
        if default_index as i32 >= 0 && default.is_none() {
            return Err(Malformed("a union's default is not one of its members").into());
        }
        cases.sort_by_key(|&(label, _)| label);
        Ok(Node::Union { discriminator, cases, default })
    }
}

/// Some ORBs leave names out to save space. Such a member is named by its place.
fn read_name(reader: &mut Reader<'_>, index: u32) -> Result<Arc<str>, Malformed> {
    Ok(match reader.string()? {
        [] => format!("_{index}").into(),
        name => String::from_utf8_lossy(name).into(),
    })
}
