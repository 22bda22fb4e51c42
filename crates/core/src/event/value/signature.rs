//! The `Bellwire-Type` header: a value's types, by position.
//!
//! ```text
//! type = kind | "[" type "]"        a list whose items all have this type
//!             | "(" types ")"       a list, item by item
//!             | "{" types "}"       fields, one by one
//!             | "*"                 whatever JSON makes of it
//! ```

use super::json::DEPTH_MAX;
use super::{Kind, Value, ValueError};

enum Type {
    Natural,
    Kind(Kind),
    Each(Box<Type>),
    Items(Vec<Type>),
    Fields(Vec<Type>),
}

pub(super) fn of(value: &Value) -> Option<String> {
    let mut signature = String::new();
    write(value, &mut signature).then_some(signature)
}

/// Returns whether JSON alone would get any of it wrong. Parts that it gets right are written `*`.
fn write(value: &Value, output: &mut String) -> bool {
    let start = output.len();
    let needed = match value {
        _ if is_natural(value) => false,
        Value::Fields(fields) => write_parts(fields.iter().map(|field| &field.1), ['{', '}'], output),
        Value::List(items) if items.iter().all(is_natural) => false,
        Value::List(items) => {
            let needed = write_parts(items.iter(), ['(', ')'], output);
            let all = &output[start + 1..output.len() - 1];
            // If the items' types are all the same, the text is one of them repeated with commas between.
            let length = (all.len() + 1) / items.len().max(1) - 1;
            if needed
                && all.as_bytes().chunks(length + 1).all(|each| all.as_bytes().get(..length) == each.get(..length))
            {
                output.truncate(start + 1 + length);
                output.replace_range(start..=start, "[");
                output.push(']');
            }
            needed
        }
        _ => Kind::of(value).map(|kind| output.push_str(kind.name())).is_some(),
    };
    if !needed {
        output.truncate(start);
        output.push('*');
    }
    needed
}

fn is_natural(value: &Value) -> bool {
    match value {
        Value::F64(number) => number.is_finite(),
        _ => matches!(value, Value::Null | Value::Bool(_) | Value::I64(_) | Value::Text(_)),
    }
}

fn write_parts<'a>(parts: impl Iterator<Item = &'a Value>, [open, close]: [char; 2], output: &mut String) -> bool {
    output.push(open);
    let mut needed = false;
    for (index, part) in parts.enumerate() {
        output.extend((index > 0).then_some(','));
        needed |= write(part, output);
    }
    output.push(close);
    needed
}

pub(super) fn restore(mut value: Value, mut signature: &[u8]) -> Result<Value, ValueError> {
    let parsed = parse(&mut signature, DEPTH_MAX).filter(|_| signature.is_empty());
    apply(&parsed.ok_or_else(|| ValueError::new("the Bellwire-Type header is not valid"))?, &mut value)?;
    Ok(value)
}

fn parse(text: &mut &[u8], depth: usize) -> Option<Type> {
    let word = text.split_off(..text.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count())?;
    if !word.is_empty() {
        return Kind::named(word).map(Type::Kind);
    }
    let close = match text.split_off_first()? {
        b'*' => return Some(Type::Natural),
        b'[' => b']',
        b'(' => b')',
        b'{' => b'}',
        _ => return None,
    };
    let mut parts = Vec::new();
    while *text.first()? != close {
        if !parts.is_empty() {
            *text = text.strip_prefix(b",")?;
        }
        parts.push(parse(text, depth.checked_sub(1)?)?);
    }
    match text.split_off_first()? {
        b']' => parts.pop().filter(|_| parts.is_empty()).map(|item| Type::Each(item.into())),
        b')' => Some(Type::Items(parts)),
        _ => Some(Type::Fields(parts)),
    }
}

fn apply(of: &Type, value: &mut Value) -> Result<(), ValueError> {
    let item = |(index, (of, item))| apply(of, item).map_err(|error| error.at_index(index));
    match (of, &mut *value) {
        (Type::Natural, _) => Ok(()),
        (Type::Kind(kind), _) => kind.fit(value).map(|fitted| *value = fitted),
        (Type::Each(of), Value::List(items)) => std::iter::repeat(&**of).zip(items).enumerate().try_for_each(item),
        (Type::Items(types), Value::List(items)) if types.len() == items.len() => {
            types.iter().zip(items).enumerate().try_for_each(item)
        }
        (Type::Fields(types), Value::Fields(fields)) if types.len() == fields.len() => types
            .iter()
            .zip(fields)
            .try_for_each(|(of, (name, field))| apply(of, field).map_err(|error| error.in_field(name))),
        _ => Err(ValueError::mismatch(value, "what the Bellwire-Type header gives for it")),
    }
}
