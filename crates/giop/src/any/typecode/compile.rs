//! Compiles a TypeCode into a plan, and caches plans by their bytes.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::{
    BAD_DISCRIMINATOR, BAD_INDIRECTION, Member, NESTING_MAX, Node, Plan, Scalar, TOO_DEEP, Type, kind, simple_type,
};
use crate::any::AnyError;
use crate::any::walk::read_wide_char;
use crate::{Malformed, Reader, WideForm};

/// The most bytes in one TypeCode. Its plan takes several times as many.
const TYPECODE_BYTES_MAX: usize = 1 << 20;
/// A worker forgets its plans once their TypeCodes add up to this.
const CACHE_BYTES_MAX: usize = 256 << 10;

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
pub(in crate::any) fn plan(kind: u32, encapsulation: &[u8], wide: Option<WideForm>) -> Result<Rc<Plan>, AnyError> {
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
