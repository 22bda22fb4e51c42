//! Finding and making the field that a name such as `a.b[2]` means.

use std::borrow::Cow;

use bellwire_aw::adl::DEPTH_MAX;
use bellwire_aw::{Scalar, Shape, names};
use bellwire_core::value::Value;
use smallvec::SmallVec;

use super::error::{Code, Error, Outcome};

/// The longest sequence. An index is the program's to choose, and must not take all its memory.
pub const ITEMS_MAX: usize = 1 << 24;

#[derive(Clone, Copy)]
pub enum Step<'a> {
    Name(&'a str),
    Index(usize),
}

pub type Path<'a> = SmallVec<[Step<'a>; 4]>;

pub fn parse(name: &str) -> Outcome<Path<'_>> {
    let mut path = Path::new();
    if names::is_word(name) {
        path.push(Step::Name(name));
        return Ok(path);
    }
    let bad = || Code::InvalidFieldName.because(format_args!("{name:?} is no field's name"));
    for part in name.split('.') {
        let mut pieces = part.split('[');
        path.push(Step::Name(pieces.next().filter(|word| names::is_word(word)).ok_or_else(bad)?));
        for index in pieces {
            let index = index.strip_suffix(']').and_then(|digits| digits.parse().ok());
            path.push(Step::Index(index.filter(|&index| index < ITEMS_MAX).ok_or_else(bad)?));
        }
    }
    if path.len() > DEPTH_MAX { Err(bad()) } else { Ok(path) }
}

pub fn not_found() -> Error {
    Code::FieldNotFound.because("the event has no such field")
}

pub fn mismatch() -> Error {
    Code::FieldTypeMismatch.because("the field has another type")
}

pub fn shape_at<'s>(shape: &'s Shape, path: &[Step<'_>]) -> Outcome<&'s Shape> {
    path.iter().try_fold(shape, |shape, step| match (step, shape) {
        (Step::Name(name), _) => shape.member(name).ok_or_else(not_found),
        (Step::Index(_), Shape::Sequence(item)) => Ok(&**item),
        (Step::Index(_), _) => Err(mismatch()),
    })
}

/// It is `None` if the field is not there and could be made.
pub fn find<'v>(mut value: &'v Value, path: &[Step<'_>]) -> Outcome<Option<Cow<'v, Value>>> {
    for (depth, step) in path.iter().enumerate() {
        let next = match (*step, value) {
            (Step::Name(name), Value::Fields(_)) => value.field(name),
            (Step::Index(index), Value::List(items)) => items.get(index),
            (Step::Index(index), Value::Bytes(bytes)) if depth + 1 == path.len() => {
                return Ok(bytes.get(index).map(|&byte| Cow::Owned(byte.into())));
            }
            _ => return Err(mismatch()),
        };
        let Some(next) = next else { return Ok(None) };
        value = next;
    }
    Ok(Some(Cow::Borrowed(value)))
}

/// The field, made with all that leads to it if need be. `blank` is for when it has no `shape`.
pub fn place<'v>(
    value: &'v mut Value,
    shape: Option<&Shape>,
    path: &[Step<'_>],
    blank: &dyn Fn() -> Value,
) -> Outcome<&'v mut Value> {
    let [step, rest @ ..] = path else { return Ok(value) };
    let shape = shape.map(|shape| shape_at(shape, &path[..1])).transpose()?;
    let fresh = || match (shape, rest.first()) {
        (Some(shape), _) => shape.blank(),
        (None, Some(Step::Name(_))) => Value::Fields(Vec::new()),
        (None, Some(Step::Index(_))) => Value::List(Vec::new()),
        (None, None) => blank(),
    };
    let next = match (*step, value) {
        (Step::Name(name), Value::Fields(fields)) => {
            let index = fields.iter().position(|(known, _)| **known == *name).unwrap_or_else(|| {
                fields.push((name.into(), fresh()));
                fields.len() - 1
            });
            &mut fields[index].1
        }
        (Step::Index(index), Value::List(items)) => {
            items.resize_with(items.len().max(index + 1), fresh);
            &mut items[index]
        }
        _ => return Err(mismatch()),
    };
    place(next, shape, rest, blank)
}

pub fn sequence_of(scalar: Scalar) -> Shape {
    Shape::Sequence(Shape::Scalar(scalar).into())
}
