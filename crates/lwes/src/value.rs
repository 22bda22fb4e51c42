//! Between events and [`Value`]s.

use std::borrow::Cow;

use bellwire_core::Format;
use bellwire_core::value::{Decoder, Kind, Value, ValueError};

use crate::codec::{Builder, ENCODING, Event, Field, Item, Scalar, Shape, Type};
use crate::esf::Esf;

/// The format of a body that is an LWES datagram.
pub const FORMAT: Format = Format { codec: 3, variant: 0 };
/// Reads such bodies.
pub const DECODER: Decoder =
    Decoder { codec: FORMAT.codec, decode: |_, body| Ok(Event::parse(body).map_err(ValueError::new)?.to_value()) };

const LATIN_1: i16 = 0;
const UTF_8: i16 = 1;

/// What holds an item of `scalar`.
pub(crate) fn kind_of(scalar: Scalar) -> Kind {
    match scalar {
        Scalar::U16 => Kind::U16,
        Scalar::I16 => Kind::I16,
        Scalar::U32 => Kind::U32,
        Scalar::I32 => Kind::I32,
        Scalar::Text | Scalar::LongText => Kind::Text,
        Scalar::Ip => Kind::Ip,
        Scalar::I64 => Kind::I64,
        Scalar::U64 => Kind::U64,
        Scalar::Bool => Kind::Bool,
        Scalar::Byte => Kind::U8,
        Scalar::F32 => Kind::F32,
        Scalar::F64 => Kind::F64,
    }
}

/// A name as text. One that is not UTF-8 is taken for ISO 8859-1, which loses nothing.
pub(crate) fn name_text(name: &[u8]) -> Cow<'_, str> {
    str::from_utf8(name).map_or_else(|_| latin_1(name).into(), Cow::Borrowed)
}

fn latin_1(text: &[u8]) -> String {
    text.iter().map(|&byte| char::from(byte)).collect()
}

impl Event<'_> {
    /// The fields. A string that is not valid in the event's encoding becomes bytes.
    pub fn to_value(&self) -> Value {
        let is_latin_1 = self.get(ENCODING) == Some(Item::I16(LATIN_1));
        Value::Fields(
            self.fields().map(|field| (name_text(field.name).into(), field_value(field, is_latin_1))).collect(),
        )
    }
}

fn field_value(field: Field<'_>, is_latin_1: bool) -> Value {
    let mut items = field.items().map(|item| match item {
        None => Value::Null,
        Some(Item::U16(number)) => number.into(),
        Some(Item::I16(number)) => number.into(),
        Some(Item::U32(number)) => number.into(),
        Some(Item::I32(number)) => number.into(),
        Some(Item::I64(number)) => number.into(),
        Some(Item::U64(number)) => number.into(),
        Some(Item::Byte(number)) => number.into(),
        Some(Item::F32(number)) => number.into(),
        Some(Item::F64(number)) => number.into(),
        Some(Item::Bool(flag)) => flag.into(),
        Some(Item::Ip(address)) => Value::Ip(address),
        Some(Item::Text(text) | Item::LongText(text)) if is_latin_1 => latin_1(text).into(),
        Some(Item::Text(text) | Item::LongText(text)) => {
            str::from_utf8(text).map_or_else(|_| Value::Bytes(text.into()), Value::from)
        }
    });
    match (field.kind.shape, field.kind.scalar) {
        (Shape::One, _) => items.next().unwrap_or(Value::Null),
        (Shape::Array, Scalar::Byte) => Value::Bytes(field.numbers().map(u8::from_be_bytes).collect()),
        (Shape::Array, Scalar::F64) => Value::List(field.numbers().map(f64::from_be_bytes).map(Value::F64).collect()),
        (Shape::Array, Scalar::I64) => Value::List(field.numbers().map(i64::from_be_bytes).map(Value::I64).collect()),
        _ => Value::List(items.collect()),
    }
}

impl Builder {
    /// Makes the event `name` of the fields of `value`, leaving out those that are null. With an
    /// `esf` they take its types and defaults and must satisfy it. Otherwise each takes the type
    /// that suits it.
    pub fn fill(&mut self, name: &[u8], value: &Value, esf: Option<&Esf>) -> Result<Event<'_>, ValueError> {
        let Value::Fields(fields) = value else {
            return Err(ValueError::mismatch(value, "an event, which is an object"));
        };
        let encoding = value.field("enc").filter(|given| **given != Value::Null);
        let mut filler = Filler { builder: self.restart(name), is_latin_1: false, beyond_ascii: false };
        filler.is_latin_1 = encoding.and_then(Value::as_integer) == Some(LATIN_1.into());
        for (field, value) in fields.iter().filter(|(_, value)| *value != Value::Null) {
            let declared = esf.and_then(|esf| esf.field(name, field.as_bytes())).map(|spec| spec.kind);
            let kind = declared.or((field.as_bytes() == ENCODING).then(|| Scalar::I16.into()));
            filler.add(field, kind.map_or_else(|| natural(value), Ok), value).map_err(|error| error.in_field(field))?;
        }
        for spec in esf.into_iter().flat_map(|esf| esf.defaults(name)) {
            if let Some(default) =
                spec.default.as_ref().filter(|_| value.field(&spec.name).is_none_or(|given| *given == Value::Null))
            {
                filler.add(&spec.name, Ok(spec.kind), default).map_err(|error| error.in_field(&spec.name))?;
            }
        }
        // Perl listeners take text for UTF-8 only if told. C ones with an ESF refuse a field that it lacks.
        let may_tell = esf.is_none_or(|esf| esf.field(name, ENCODING).is_some_and(|spec| spec.default.is_none()));
        if filler.beyond_ascii && encoding.is_none() && may_tell {
            self.set(ENCODING, UTF_8);
        }
        let event = self.finish().map_err(|error| ValueError::new(error.cause).in_field(&error.name))?;
        esf.map_or(Ok(()), |esf| esf.check(&event)).map(|()| event)
    }
}

struct Filler<'a> {
    builder: &'a mut Builder,
    is_latin_1: bool,
    beyond_ascii: bool,
}

impl Filler<'_> {
    fn add(&mut self, name: &str, kind: Result<Type, ValueError>, value: &Value) -> Result<(), ValueError> {
        let kind = kind?;
        let items = match (kind.shape, value) {
            (Shape::One, _) => Some(std::slice::from_ref(value)),
            (_, Value::List(items)) => Some(&items[..]),
            _ => None,
        };
        let wanted = Some(kind_of(kind.scalar));
        let goes_as_it_is = |item: &Value| Kind::of(item) == wanted && item.as_text().is_none_or(str::is_ascii);
        if let Some(items) = items.filter(|items| items.iter().all(goes_as_it_is)) {
            self.builder.field(name, kind, items.iter().map(item));
            return Ok(());
        }
        let fitted = match (kind.shape, value) {
            (Shape::One, _) => vec![self.fit(kind.scalar, value)?],
            (_, Value::List(items)) => {
                let fit = |(index, item)| self.fit(kind.scalar, item).map_err(|error| error.at_index(index));
                items.iter().enumerate().map(fit).collect::<Result<_, _>>()?
            }
            _ => match Kind::Bytes.fit(value) {
                Ok(Value::Bytes(bytes)) if kind.scalar == Scalar::Byte => bytes.into_iter().map(Value::U8).collect(),
                _ => return Err(ValueError::mismatch(value, kind)),
            },
        };
        self.builder.field(name, kind, fitted.iter().map(item));
        Ok(())
    }

    /// Text comes out as the bytes to send.
    fn fit(&mut self, scalar: Scalar, value: &Value) -> Result<Value, ValueError> {
        if *value == Value::Null || scalar.is_text() && matches!(value, Value::Bytes(_)) {
            return Ok(value.clone());
        }
        match kind_of(scalar).fit(value).map_err(|_| ValueError::mismatch(value, scalar.name()))? {
            Value::Text(text) if self.is_latin_1 => {
                let bytes = text.chars().map(u8::try_from).collect::<Result<_, _>>();
                bytes.map(Value::Bytes).map_err(|_| ValueError::mismatch(value, "ISO 8859-1, which enc = 0 asks for"))
            }
            Value::Text(text) => {
                self.beyond_ascii |= !text.is_ascii();
                Ok(Value::Bytes(text.into()))
            }
            fitted => Ok(fitted),
        }
    }
}

#[inline(always)]
fn item(fitted: &Value) -> Option<Item<'_>> {
    Some(match *fitted {
        Value::U16(number) => number.into(),
        Value::I16(number) => number.into(),
        Value::U32(number) => number.into(),
        Value::I32(number) => number.into(),
        Value::I64(number) => number.into(),
        Value::U64(number) => number.into(),
        Value::U8(number) => number.into(),
        Value::F32(number) => number.into(),
        Value::F64(number) => number.into(),
        Value::Bool(flag) => flag.into(),
        Value::Ip(address) => address.into(),
        Value::Bytes(ref text) => Item::Text(text),
        Value::Text(ref text) => text.as_str().into(),
        _ => return None,
    })
}

fn natural(value: &Value) -> Result<Type, ValueError> {
    let scalar = |value: &Value| match value {
        Value::Char(_) | Value::Bytes(_) | Value::Time(_) => Ok(Scalar::Text),
        Value::Decimal(_) => Ok(Scalar::F64),
        _ => Scalar::portable()
            .find(|&scalar| Some(kind_of(scalar)) == Kind::of(value))
            .ok_or_else(|| ValueError::mismatch(value, "an LWES field")),
    };
    match value {
        Value::Bytes(_) => Ok(Type { scalar: Scalar::Byte, shape: Shape::Array }),
        Value::List(items) => {
            // JSON has one kind of number, so the widest of those in a list decides.
            let width = |scalar: &Scalar| [Scalar::U64, Scalar::F64].iter().position(|wide| wide == scalar);
            let kinds = items.chunk_by(|one, next| Kind::of(one) == Kind::of(next)).map(|alike| &alike[0]);
            let present = kinds.filter(|item| **item != Value::Null).map(scalar).collect::<Result<Vec<_>, _>>()?;
            let shape =
                if items.iter().any(|item| matches!(item, Value::Null)) { Shape::Nullable } else { Shape::Array };
            Ok(Type { scalar: present.into_iter().rev().max_by_key(width).unwrap_or(Scalar::Text), shape })
        }
        _ => scalar(value).map(Type::from),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The types that `json` takes, and what it reads back as.
    fn through(json: &str, esf: Option<&Esf>) -> Result<(String, String), String> {
        let (value, mut builder) = (Value::from_json(json.as_bytes()).unwrap(), Builder::new(""));
        let event = builder.fill(b"E", &value, esf).map_err(|error| error.to_string())?;
        let types: Vec<_> = event.fields().map(|field| field.kind.to_string()).collect();
        Ok((types.join(" "), event.to_value().to_string()))
    }

    #[test]
    fn json_takes_the_types_that_suit_it() {
        let json = r#"{"i":-1,"u":18446744073709551615,"b":true,"l":[1.0,2.5],"n":["a",null],"e":[]}"#;
        let types = "int64 uint64 boolean double_array nullable_string_array string_array";
        assert_eq!(through(json, None), Ok((types.into(), json.into())));
        assert_eq!(through(r#"{"s":"é","gone":null}"#, None).unwrap().1, r#"{"enc":1,"s":"é"}"#);
        assert_eq!(through(r#"{"s":"é","enc":0}"#, None).unwrap().1, r#"{"enc":0,"s":"é"}"#);
        assert_eq!(through(r#"{"l":[1,2.5]}"#, None).unwrap().0, "double_array");
    }

    #[test]
    fn what_an_event_cannot_hold_is_named() {
        for (json, error) in [
            ("[1]", "a list does not fit in an event"),
            (r#"{"a":{}}"#, "field a: an object does not fit"),
            (r#"{"a":[1,"x"]}"#, "field a[1]: \"x\" does not fit in int64"),
            (r#"{"a":1,"a":2}"#, "field a: the event has this field already"),
            (r#"{"enc":0,"s":"Ж"}"#, "field s: \"Ж\" does not fit in ISO 8859-1"),
            (r#"{"a":0.12345678901234567890123}"#, "field a: 0.12345678901234567890123 does not fit in double"),
        ] {
            assert!(through(json, None).unwrap_err().starts_with(error), "{json}: {:?}", through(json, None));
        }
    }

    #[test]
    fn an_esf_gives_types_defaults_and_limits() {
        let esf = Esf::parse("MetaEventInfo { uint16 site = 7; } E { required ip_addr ip; byte raw[2]; string s(3); }")
            .unwrap();
        let expected = ("ip_addr byte_array uint16".into(), r#"{"ip":"1.2.3.4","raw":"AQI=","site":7}"#.into());
        assert_eq!(through(r#"{"ip":"1.2.3.4","raw":[1,2]}"#, Some(&esf)), Ok(expected));
        for (json, error) in [
            ("{}", "field ip: it is required"),
            (r#"{"ip":"1.2.3"}"#, "field ip: \"1.2.3\" does not fit in ip_addr"),
            (r#"{"ip":"1.2.3.4","site":65536}"#, "field site: 65536 does not fit in uint16"),
            (r#"{"ip":"1.2.3.4","raw":"AQID"}"#, "field raw: it has 3 items"),
            (r#"{"ip":"1.2.3.4","s":"long"}"#, "field s: it has 4 bytes"),
            (r#"{"ip":"1.2.3.4","odd":1}"#, "field odd: the ESF does not declare it"),
        ] {
            assert!(
                through(json, Some(&esf)).unwrap_err().starts_with(error),
                "{json}: {:?}",
                through(json, Some(&esf))
            );
        }
    }
}
