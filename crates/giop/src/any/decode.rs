//! From an `any` to a [`Value`].

use std::sync::{Arc, LazyLock};

use bellwire_core::Format;
use bellwire_core::value::{Allowance, Decoder, Value, ValueError};
use foldhash::HashMap;

use super::typecode::Scalar;
use super::walk::{Leaf, Shape, Visited, Visitor, Walker, WideText};
use super::{CODEC, Layout};
use crate::{Malformed, ObjectRef, Reader};

/// Lets a hub read bodies that are `any`s.
pub const DECODER: Decoder = Decoder { codec: CODEC, decode };

/// The field for a union's discriminator. No IDL member's name starts with an underscore.
pub(super) const DISCRIMINATOR: &str = "_d";

fn decode(format: Format, bytes: &[u8]) -> Result<Value, ValueError> {
    let layout = Layout::of(format).unwrap_or_default();
    let mut shared = HashMap::default();
    loop {
        let known = shared.len();
        let mut builder = Builder { layout, shared, ..Builder::default() };
        let walked = Walker::new(&mut layout.reader(bytes), layout.text(), &mut builder).walk();
        builder.error.map_or(walked.map_err(ValueError::new), Err)?;
        // Keeping every valuetype in case it is repeated would be dear, so a second pass keeps those that are.
        if builder.shared.len() == known {
            return builder.root.ok_or_else(|| ValueError::new("the any is empty"));
        }
        shared = builder.shared;
    }
}

#[derive(Default)]
struct Builder {
    layout: Layout,
    /// The lists and records being built, outermost first.
    open: Vec<Open>,
    root: Option<Value>,
    /// The first trouble. The walk goes on to its end, but nothing more is built.
    error: Option<ValueError>,
    allowance: Allowance,
    /// What had been spent when each open valuetype began.
    valuetypes: Vec<usize>,
    /// The valuetypes that are repeated, by position: once finished, each with its cost.
    shared: HashMap<usize, Shared>,
}

enum Shared {
    FoundInThisPass,
    Unfinished,
    Finished(Value, usize),
}

struct Open {
    shape: Shape,
    value: Value,
    /// The record's member that is being built.
    name: Option<Arc<str>>,
}

impl Builder {
    fn fail(&mut self, cause: impl std::fmt::Display) {
        self.error.get_or_insert_with(|| {
            self.open.iter().rev().fold(ValueError::new(cause), |error, open| match (&open.name, &open.value) {
                (Some(name), _) => error.in_field(name),
                (_, Value::List(items)) => error.at_index(items.len()),
                _ => error,
            })
        });
    }

    fn put(&mut self, value: Value, bytes: usize) {
        static FIRST_NAME: LazyLock<Arc<str>> = LazyLock::new(|| DISCRIMINATOR.into());
        let name_bytes = self.open.last().and_then(|open| open.name.as_ref()).map_or(0, |name| name.len());
        if let Err(error) = self.allowance.spend(1, bytes + name_bytes) {
            self.error.get_or_insert(error);
        }
        if self.error.is_some() {
            return;
        }
        match (self.open.last_mut(), value) {
            (None, value) => self.root = Some(value),
            (Some(Open { shape: Shape::Pairs, value: Value::Fields(fields), .. }), Value::Fields(pair)) => {
                if let Ok([(_, Value::Text(name)), (_, value)]) = <[_; 2]>::try_from(pair) {
                    fields.push((name.into(), value));
                }
            }
            (Some(Open { value: Value::Fields(fields), name, .. }), value) => {
                fields.push((name.take().unwrap_or_else(|| FIRST_NAME.clone()), value));
            }
            (Some(Open { value: Value::List(items), .. }), value) => items.push(value),
            (Some(_), _) => {}
        }
    }

    fn put_text(&mut self, text: String) {
        let bytes = text.len();
        self.put(Value::Text(text), bytes);
    }

    fn last_put(&self) -> Option<&Value> {
        match self.open.last().map(|open| &open.value) {
            None => self.root.as_ref(),
            Some(Value::Fields(fields)) => fields.last().map(|field| &field.1),
            Some(Value::List(items)) => items.last(),
            Some(_) => None,
        }
    }

    fn repeat(&mut self, position: usize) {
        match self.shared.entry(position).or_insert(Shared::FoundInThisPass) {
            Shared::FoundInThisPass => self.put(Value::Null, 0),
            Shared::Unfinished => self.fail("a valuetype contains itself"),
            Shared::Finished(value, cost) if self.error.is_none() => {
                let (value, cost) = (value.clone(), *cost);
                self.put(value, cost);
            }
            Shared::Finished(..) => {}
        }
    }
}

fn scalar(of: Scalar, reader: &mut Reader<'_>) -> Result<Value, Malformed> {
    Ok(match of {
        Scalar::Boolean => reader.boolean()?.into(),
        Scalar::Char => char::from(reader.u8()?).into(),
        Scalar::Octet => reader.u8()?.into(),
        Scalar::Short => reader.u16()?.cast_signed().into(),
        Scalar::UShort => reader.u16()?.into(),
        Scalar::Long => reader.u32()?.cast_signed().into(),
        Scalar::ULong => reader.u32()?.into(),
        Scalar::LongLong => reader.u64()?.cast_signed().into(),
        Scalar::ULongLong => reader.u64()?.into(),
        Scalar::Float => f32::from_bits(reader.u32()?).into(),
        Scalar::Double => f64::from_bits(reader.u64()?).into(),
        Scalar::LongDouble => return Err(Malformed("a long double has no agreed form outside CORBA")),
    })
}

/// A `fixed` as the shortest decimal text for it.
fn decimal(packed: &[u8], scale: i16) -> String {
    let mut nibbles = packed.iter().flat_map(|byte| [byte >> 4, byte & 0xF]);
    let sign = if nibbles.next_back() == Some(0xD) { "-" } else { "" };
    let zeros = std::iter::repeat_n('0', scale.min(0).unsigned_abs().into());
    let digits: String = nibbles.map(|digit| char::from(b'0' + digit)).chain(zeros).collect();
    let (whole, fraction) = digits.split_at(digits.len() - scale.max(0) as usize);
    match (whole.trim_start_matches('0'), fraction.trim_end_matches('0')) {
        ("", "") => "0".into(),
        (whole, "") => format!("{sign}{whole}"),
        (whole, fraction) => format!("{sign}{whole:0>1}.{fraction}"),
    }
}

impl Visitor for Builder {
    fn enter(&mut self, shape: Shape) {
        let value = match shape {
            Shape::Record | Shape::Pairs => Value::Fields(Vec::new()),
            Shape::List => Value::List(Vec::new()),
            Shape::Octets => Value::Bytes(Vec::new()),
        };
        self.open.push(Open { shape, value, name: None });
    }

    fn member(&mut self, name: &Arc<str>) {
        if let Some(open) = self.open.last_mut() {
            open.name = Some(name.clone());
        }
    }

    fn leave(&mut self) {
        if let Some(Open { value, .. }) = self.open.pop() {
            let bytes = if let Value::Bytes(bytes) = &value { bytes.len() } else { 0 };
            self.put(value, bytes);
        }
    }

    fn leaf(&mut self, leaf: Leaf<'_>) {
        match leaf {
            _ if self.error.is_some() => {}
            Leaf::Nothing => self.put(Value::Null, 0),
            Leaf::Enumerator(name) => self.put_text(name.into()),
            Leaf::Fixed { packed, scale } => {
                self.put(Value::Decimal(decimal(packed, scale)), 32 + usize::from(scale.unsigned_abs()))
            }
            Leaf::Principal(bytes) => self.put(Value::Bytes(bytes.into()), bytes.len()),
            Leaf::Reference(mut reader) => match ObjectRef::read(&mut reader) {
                Ok(Some(reference)) => self.put_text(reference.to_string()),
                Ok(None) => self.put(Value::Null, 0),
                Err(cause) => self.fail(cause),
            },
            Leaf::TypeCode => self.fail("a TypeCode has no form outside CORBA"),
            Leaf::Repeat(position) => self.repeat(position),
        }
    }

    fn scalars(&mut self, of: Scalar, bytes: &[u8]) -> Visited {
        if let Some(Open { value: Value::Bytes(all), .. }) = self.open.last_mut() {
            all.extend_from_slice(bytes);
            return Ok(());
        }
        let mut reader = Reader::new(bytes, self.layout.little_endian, 0);
        while reader.remaining() > 0 && self.error.is_none() {
            match scalar(of, &mut reader) {
                Ok(value) => self.put(value, 0),
                Err(cause) => self.fail(cause),
            }
        }
        Ok(())
    }

    fn text(&mut self, bytes: &[u8]) -> Visited {
        self.put_text(self.layout.text().charset.decode(bytes).into_owned());
        Ok(())
    }

    fn wide_char(&mut self, unit: u16) {
        match char::from_u32(unit.into()) {
            Some(letter) => self.put(letter.into(), 0),
            None => self.fail("a wchar is half of a surrogate pair"),
        }
    }

    fn wide_text(&mut self, text: WideText<'_>) {
        match char::decode_utf16(text.units()).collect() {
            Ok(text) => self.put_text(text),
            Err(_) => self.fail("a wstring has half of a surrogate pair"),
        }
    }

    fn landmark(&mut self, position: usize) {
        self.shared.entry(position).and_modify(|shared| *shared = Shared::Unfinished);
    }

    fn value_state(&mut self, _: bool, whole: bool) {
        self.valuetypes.push(self.allowance.used);
        if !whole {
            self.fail("a valuetype has state that its TypeCode does not describe");
        }
    }

    fn value_end(&mut self, _: bool, position: usize) {
        let cost = self.allowance.used - self.valuetypes.pop().unwrap_or_default();
        if matches!(self.shared.get(&position), Some(Shared::Unfinished))
            && let Some(value) = self.last_put().filter(|_| self.error.is_none()).cloned()
        {
            self.allowance.used += cost;
            self.shared.insert(position, Shared::Finished(value, cost));
        }
    }
}
