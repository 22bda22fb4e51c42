//! The types of fields, and the values that stand for them.

use std::sync::Arc;

use bellwire_core::value::{Kind, Value, ValueError};

/// The type of a field that has no parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the type of that name in a definition")]
pub enum Scalar {
    Boolean,
    Byte,
    Char,
    Short,
    Int,
    Long,
    Float,
    Double,
    String,
    Date,
    UnicodeChar,
    UnicodeString,
}

pub(crate) const SCALARS: [(Scalar, &str, Kind); 12] = [
    (Scalar::Boolean, "boolean", Kind::Bool),
    (Scalar::Byte, "byte", Kind::U8),
    (Scalar::Char, "char", Kind::Char),
    (Scalar::Short, "short", Kind::I16),
    (Scalar::Int, "int", Kind::I32),
    (Scalar::Long, "long", Kind::I64),
    (Scalar::Float, "float", Kind::F32),
    (Scalar::Double, "double", Kind::F64),
    (Scalar::String, "string", Kind::Text),
    (Scalar::Date, "date", Kind::Time),
    (Scalar::UnicodeChar, "unicode_char", Kind::Char),
    (Scalar::UnicodeString, "unicode_string", Kind::Text),
];

impl Scalar {
    /// Its name in a definition.
    pub fn name(self) -> &'static str {
        SCALARS[self as usize].1
    }

    /// The kind of its values.
    #[inline]
    pub fn kind(self) -> Kind {
        SCALARS[self as usize].2
    }

    /// Whether `value` is one of its own. A string that is not UTF-8 travels as bytes.
    pub fn holds(self, value: &Value) -> bool {
        match value {
            Value::Bytes(bytes) => self == Self::String && str::from_utf8(bytes).is_err() && !bytes.contains(&0),
            _ => Kind::of(value) == Some(self.kind()),
        }
    }

    /// What a field has until it is set.
    pub fn blank(self) -> Value {
        match self {
            Self::Boolean => false.into(),
            Self::Char | Self::UnicodeChar => '\0'.into(),
            Self::String | Self::UnicodeString => "".into(),
            Self::Date => Value::Time(String::new()),
            _ => self.kind().fit(&Value::U8(0)).expect("zero is a number of any kind"),
        }
    }
}

/// The type of a field.
#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    /// One value.
    Scalar(Scalar),
    /// Any number of items.
    Sequence(Box<Shape>),
    /// Named members, in order.
    Struct(Vec<(Arc<str>, Shape)>),
}

impl Shape {
    /// What a field has until it is set.
    pub fn blank(&self) -> Value {
        match self {
            Self::Scalar(scalar) => scalar.blank(),
            Self::Sequence(item) if **item == Self::Scalar(Scalar::Byte) => Value::Bytes(Vec::new()),
            Self::Sequence(_) => Value::List(Vec::new()),
            Self::Struct(members) => {
                Value::Fields(members.iter().map(|(name, shape)| (name.clone(), shape.blank())).collect())
            }
        }
    }

    /// A struct's member.
    #[inline]
    pub fn member(&self, name: &(impl AsRef<[u8]> + ?Sized)) -> Option<&Self> {
        let Self::Struct(members) = self else { return None };
        members.iter().find_map(|(known, shape)| (known.as_bytes() == name.as_ref()).then_some(shape))
    }

    /// `value` with this shape, if that changes nothing that it says. Members that it lacks are blank.
    pub fn fit(&self, value: &Value) -> Result<Value, ValueError> {
        match (self, value) {
            (Self::Scalar(scalar), _) if scalar.holds(value) => Ok(value.clone()),
            (Self::Scalar(scalar), _) => scalar.kind().fit(value),
            (Self::Sequence(item), _) if **item == Self::Scalar(Scalar::Byte) => Kind::Bytes.fit(value),
            (Self::Sequence(item), Value::List(items)) => {
                let fit = |(index, value)| item.fit(value).map_err(|error| error.at_index(index));
                items.iter().enumerate().map(fit).collect::<Result<_, _>>().map(Value::List)
            }
            (Self::Struct(members), Value::Fields(fields)) => {
                if let Some((name, _)) = fields.iter().find(|(name, _)| self.member(&**name).is_none()) {
                    return Err(ValueError::new("the type has no such field").in_field(name));
                }
                let fit = |(name, shape): &(Arc<str>, Self)| {
                    let fitted = value.field(name).map_or_else(|| Ok(shape.blank()), |field| shape.fit(field));
                    fitted.map(|field| (name.clone(), field)).map_err(|error| error.in_field(name))
                };
                members.iter().map(fit).collect::<Result<_, _>>().map(Value::Fields)
            }
            (Self::Sequence(_), _) => Err(ValueError::mismatch(value, "a sequence")),
            (Self::Struct(_), _) => Err(ValueError::mismatch(value, "a struct")),
        }
    }
}
