//! From a [`Value`] to an `any`: of a given IDL type, or of the one that suits it.

use std::sync::{Arc, LazyLock};

use bellwire_core::value::{Kind, Value, ValueError};

use super::decode::DISCRIMINATOR;
use super::schema::{Named, Schema};
use super::typecode::{FIXED_DIGITS_MAX, Scalar};
use super::{AnyError, Layout};
use crate::{Charset, ObjectRef, TextEncoding, WideForm, Writer};

/// Fields become `CosNotification::PropertySeq`, for which omniORB and TAO ship stubs.
static NAME_VALUE_PAIRS: LazyLock<Schema> = LazyLock::new(|| {
    fn named<T>(name: &str, content: T) -> Arc<Named<T>> {
        Arc::new(Named { id: format!("IDL:omg.org/CosNotification/{name}:1.0").into(), name: name.into(), content })
    }
    let alias = |name, content| Schema::Alias(named(name, content));
    let name = alias("PropertyName", alias("Istring", Schema::Text { bound: 0 }));
    let members = vec![("name".into(), name), ("value".into(), alias("PropertyValue", Schema::Any))];
    alias("PropertySeq", Schema::Sequence { element: Schema::Struct(named("Property", members)).into(), bound: 0 })
});

/// Encodes values for one kind of receiver.
pub struct Encoder<'a> {
    writer: Writer<'a>,
    text: TextEncoding,
    /// The structs and unions being written, for recursive types.
    enclosing: Vec<Schema>,
}

type Encoded = Result<(), ValueError>;

impl<'a> Encoder<'a> {
    /// Goes on with `writer`, for a receiver of `text`.
    pub fn new(writer: Writer<'a>, text: TextEncoding) -> Self {
        Self { writer, text, enclosing: Vec::new() }
    }

    /// For the parts that the caller writes itself.
    pub fn writer(&mut self) -> &mut Writer<'a> {
        &mut self.writer
    }

    /// Starts an `any` whose value the caller writes.
    pub fn type_code(&mut self, schema: &Schema) -> &mut Self {
        schema.write(&mut self.writer, &mut Vec::new());
        self
    }

    /// The layout of what [`any`](Self::any) makes for a receiver of `text`.
    pub fn layout(text: TextEncoding) -> Layout {
        Layout { little_endian: true, phase: Some(0), charset: Some(text.charset), wide: text.wide }
    }

    /// `value` as an `any`, of the type `schema` if there is one.
    pub fn any(value: &Value, schema: Option<&Schema>, text: TextEncoding) -> Result<Vec<u8>, ValueError> {
        let mut bytes = Vec::with_capacity(512);
        Encoder::new(Writer::new(&mut bytes, true, 0), text).typed_any(value, schema)?;
        Ok(bytes)
    }

    /// Writes `value` as an `any`, of the type `schema` if there is one.
    pub fn typed_any(&mut self, value: &Value, schema: Option<&Schema>) -> Encoded {
        let schema = schema.cloned().map_or_else(|| natural(value), Ok)?;
        self.type_code(&schema).value(&schema, value)
    }

    fn value(&mut self, schema: &Schema, value: &Value) -> Encoded {
        match schema {
            Schema::Null => Ok(()),
            Schema::Scalar(scalar) => self.bits(*scalar, value).map(|bits| scalar.write_bits(&mut self.writer, bits)),
            Schema::WideChar => self.wide_char(value),
            Schema::Text { bound } => with_text(value, *bound, |text| self.text(text)),
            Schema::WideText { bound } => with_text(value, *bound, |text| {
                let units: Vec<_> = text.encode_utf16().collect();
                self.wide_form().map(|form| form.write_text(&mut self.writer, units.into_iter()))
            }),
            Schema::Fixed { digits, scale } => self.fixed(value, (*digits).into(), (*scale).into()),
            Schema::Any => self.typed_any(value, None),
            Schema::Sequence { element, bound } => self.elements(element, value, |writer, count| {
                writer.u32(count as u32);
                (*bound > 0 && count > *bound as usize).then(|| format!("at most {bound}"))
            }),
            Schema::Array { element, length } => self
                .elements(element, value, |_, count| (count != *length as usize).then(|| format!("exactly {length}"))),
            Schema::Reference(_) => self.reference(value),
            Schema::Alias(alias) => self.value(&alias.content, value),
            Schema::Enum(named) => ordinal(named, value).map(|ordinal| _ = self.writer.u32(ordinal as u32)),
            Schema::Struct(_) | Schema::Union(_) => {
                self.enclosing.push(schema.clone());
                self.record(schema, value)?;
                self.enclosing.pop();
                Ok(())
            }
            Schema::Recursion(id) => {
                let outer = self.enclosing.iter().find(|outer| outer.record_id() == Some(id)).cloned();
                self.value(
                    &outer.ok_or_else(|| ValueError::new(format_args!("{id} is declared but not defined")))?,
                    value,
                )
            }
        }
    }

    fn bits(&self, scalar: Scalar, value: &Value) -> Result<u64, ValueError> {
        let kind = KINDS.iter().find_map(|&(kind, known)| (known == scalar).then_some(kind));
        Ok(match kind.ok_or_else(|| ValueError::mismatch(value, "a long double"))?.fit(value)? {
            Value::Bool(flag) => flag.into(),
            Value::Char(letter) if letter.is_ascii() || letter <= 'ÿ' && self.text.charset == Charset::Latin1 => {
                letter.into()
            }
            Value::F32(number) => number.to_bits().into(),
            Value::F64(number) => number.to_bits(),
            other => {
                other.as_integer().ok_or_else(|| ValueError::mismatch(value, "a char of the receiver's code set"))?
                    as u64
            }
        })
    }

    /// Writes a `string`.
    pub fn text(&mut self, text: &str) -> Encoded {
        if text.contains('\0') {
            return Err(ValueError::new("a CORBA string cannot hold NUL"));
        }
        self.writer.string(self.text.charset.encode(text).map_err(ValueError::new)?);
        Ok(())
    }

    fn wide_form(&self) -> Result<WideForm, ValueError> {
        self.text.wide.ok_or_else(|| ValueError::new(AnyError::NoWideText))
    }

    fn wide_char(&mut self, value: &Value) -> Encoded {
        let unit = if let Value::Char(letter) = Kind::Char.fit(value)? { u16::try_from(letter).ok() } else { None };
        self.wide_form()?.write_char(&mut self.writer, unit.ok_or_else(|| ValueError::mismatch(value, "a wchar"))?);
        Ok(())
    }

    fn fixed(&mut self, value: &Value, digits: usize, scale: usize) -> Encoded {
        let decimal = Kind::Decimal.fit(value)?.to_string();
        let fits = |(_, whole, fraction): &(bool, &str, &str)| whole.len() <= digits - scale && fraction.len() <= scale;
        let misfit = || ValueError::mismatch(value, format_args!("fixed<{digits},{scale}>"));
        let (negative, whole, fraction) = split_decimal(&decimal).filter(fits).ok_or_else(misfit)?;
        let padded = format!("{whole:0>width$}{fraction:0<scale$}", width = (digits | 1) - scale);
        let nibbles: Vec<_> =
            padded.bytes().map(|digit| digit - b'0').chain([if negative { 0xD } else { 0xC }]).collect();
        for pair in nibbles.chunks(2) {
            let _ = self.writer.u8(pair[0] << 4 | pair[1]);
        }
        Ok(())
    }

    fn reference(&mut self, value: &Value) -> Encoded {
        match value {
            Value::Null => ObjectRef::write_nil(&mut self.writer),
            Value::Text(text) => text.parse::<ObjectRef>().map_err(ValueError::new)?.write(&mut self.writer),
            _ => return Err(ValueError::mismatch(value, "an object reference")),
        }
        Ok(())
    }

    /// `begin` writes any length, and says how many elements there should be if the count is wrong.
    fn elements(
        &mut self,
        element: &Schema,
        value: &Value,
        begin: impl FnOnce(&mut Writer<'_>, usize) -> Option<String>,
    ) -> Encoded {
        let begin = |writer: &mut Writer<'_>, count| match begin(writer, count) {
            Some(wanted) => Err(ValueError::new(format_args!("it has {count} items, and must have {wanted}"))),
            None => Ok(()),
        };
        match (element.unaliased(), value) {
            (Schema::Scalar(Scalar::Octet), Value::Bytes(_) | Value::Text(_)) => match Kind::Bytes.fit(value)? {
                Value::Bytes(bytes) => begin(&mut self.writer, bytes.len()).map(|()| _ = self.writer.raw(&bytes)),
                _ => Err(ValueError::mismatch(value, Kind::Bytes)),
            },
            (_, Value::List(items)) => {
                begin(&mut self.writer, items.len())?;
                items
                    .iter()
                    .enumerate()
                    .try_for_each(|(index, item)| self.value(element, item).map_err(|error| error.at_index(index)))
            }
            (Schema::Struct(pair), Value::Fields(fields)) if is_pair(&pair.content) => {
                begin(&mut self.writer, fields.len())?;
                fields.iter().try_for_each(|(name, field)| {
                    self.text(name).and_then(|()| self.typed_any(field, None)).map_err(|error| error.in_field(name))
                })
            }
            _ => Err(ValueError::mismatch(value, "a sequence or array")),
        }
    }

    /// A struct or a union. Each field must be used, or its value would be lost.
    fn record(&mut self, schema: &Schema, value: &Value) -> Encoded {
        let Value::Fields(fields) = value else { return Err(ValueError::mismatch(value, "a struct or union")) };
        let field = |name: &str| value.field(name).ok_or_else(|| ValueError::new("it is missing").in_field(name));
        let mut members: Vec<(&str, &Schema)> = Vec::new();
        let mut used = Vec::new();
        match schema {
            Schema::Struct(named) => members.extend(named.content.iter().map(|(name, of)| (&**name, of))),
            Schema::Union(named) => {
                let (discriminator, cases) = &named.content;
                let label =
                    self.label(discriminator, field(DISCRIMINATOR)?).map_err(|error| error.in_field(DISCRIMINATOR))?;
                discriminator.label_size().write_bits(&mut self.writer, label);
                let case =
                    [Some(label), None].into_iter().find_map(|label| cases.iter().find(|case| case.label == label));
                members.extend(case.map(|case| (&*case.name, &case.of)));
                used.push(DISCRIMINATOR);
            }
            _ => {}
        }
        for (name, of) in members {
            self.value(of, field(name)?).map_err(|error| error.in_field(name))?;
            used.push(name);
        }
        let is_spare = |(name, _): &&(Arc<str>, Value)| {
            used.iter().position(|known| *known == &**name).map(|at| used.swap_remove(at)).is_none()
        };
        match fields.iter().find(is_spare) {
            Some((name, _)) => Err(ValueError::new("the type has no place for it").in_field(name)),
            None => Ok(()),
        }
    }

    fn label(&self, discriminator: &Schema, value: &Value) -> Result<u64, ValueError> {
        match discriminator.unaliased() {
            Schema::Enum(named) => ordinal(named, value).map(|ordinal| ordinal as u64),
            other => self.bits(other.label_size(), value),
        }
    }
}

const KINDS: [(Kind, Scalar); 11] = [
    (Kind::I64, Scalar::LongLong),
    (Kind::F64, Scalar::Double),
    (Kind::I32, Scalar::Long),
    (Kind::U32, Scalar::ULong),
    (Kind::Bool, Scalar::Boolean),
    (Kind::F32, Scalar::Float),
    (Kind::U8, Scalar::Octet),
    (Kind::I16, Scalar::Short),
    (Kind::U16, Scalar::UShort),
    (Kind::U64, Scalar::ULongLong),
    (Kind::Char, Scalar::Char),
];

fn natural(value: &Value) -> Result<Schema, ValueError> {
    let sequence = |element: Schema| Schema::Sequence { element: element.into(), bound: 0 };
    Ok(match value {
        Value::Null => Schema::Null,
        Value::Char(letter) if !letter.is_ascii() => Schema::WideChar,
        Value::Text(_) | Value::Ip(_) | Value::Time(_) => Schema::Text { bound: 0 },
        Value::Bytes(_) => sequence(Schema::Scalar(Scalar::Octet)),
        Value::Fields(_) => NAME_VALUE_PAIRS.clone(),
        Value::Decimal(text) => {
            let size =
                split_decimal(text).map(|(_, whole, fraction)| ((whole.len() + fraction.len()).max(1), fraction.len()));
            let size = size.filter(|&(digits, _)| digits <= FIXED_DIGITS_MAX.into());
            let (digits, scale) = size.ok_or_else(|| ValueError::mismatch(value, "any CORBA number"))?;
            Schema::Fixed { digits: digits as u16, scale: scale as u16 }
        }
        Value::List(items) => {
            // Looking inside lists of lists here would take time for each level of them.
            let simple =
                |item: &Value| natural(Some(item).filter(|item| !matches!(item, Value::List(_) | Value::Null))?).ok();
            let shared = items
                .first()
                .and_then(simple)
                .filter(|first| items.iter().all(|item| simple(item).as_ref() == Some(first)));
            sequence(shared.unwrap_or(Schema::Any))
        }
        _ => {
            let scalar = KINDS.iter().find(|(kind, _)| Some(*kind) == Kind::of(value));
            Schema::Scalar(scalar.ok_or_else(|| ValueError::mismatch(value, "any CORBA type"))?.1)
        }
    })
}

fn is_pair(members: &[(String, Schema)]) -> bool {
    matches!(members, [(_, name), (_, value)] if matches!((name.unaliased(), value.unaliased()), (Schema::Text { bound: 0 }, Schema::Any)))
}

fn with_text(value: &Value, bound: u32, write: impl FnOnce(&str) -> Encoded) -> Encoded {
    let fitted = value.as_text().is_none().then(|| Kind::Text.fit(value)).transpose()?;
    let text = fitted.as_ref().unwrap_or(value).as_text().unwrap_or_default();
    if bound > 0 && text.chars().count() > bound as usize {
        return Err(ValueError::mismatch(value, format_args!("a string of at most {bound}")));
    }
    write(text)
}

fn ordinal(named: &Named<Vec<String>>, value: &Value) -> Result<usize, ValueError> {
    let ordinal = named.content.iter().position(|name| Some(&**name) == value.as_text());
    ordinal.ok_or_else(|| ValueError::mismatch(value, format_args!("enum {}", named.name)))
}

/// The sign, and the digits that matter before and after the point. An exponent gives `None`.
fn split_decimal(text: &str) -> Option<(bool, &str, &str)> {
    let unsigned = text.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let plain = whole.bytes().chain(fraction.bytes()).all(|digit| digit.is_ascii_digit());
    plain.then(|| (unsigned != text, whole.trim_start_matches('0'), fraction.trim_end_matches('0')))
}
