use std::fmt;

/// The type of one item. Its number is its token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Scalar {
    U16 = 1,
    I16,
    U32,
    I32,
    Text,
    Ip,
    I64,
    U64,
    Bool,
    Byte,
    F32,
    F64,
    /// Text with a 32-bit length, which only the Erlang library reads. It has no arrays.
    LongText,
}

/// By token: the type, its name, and its size or that of its length.
const SCALARS: [(Scalar, &str, u8); 13] = [
    (Scalar::U16, "uint16", 2),
    (Scalar::I16, "int16", 2),
    (Scalar::U32, "uint32", 4),
    (Scalar::I32, "int32", 4),
    (Scalar::Text, "string", 2),
    (Scalar::Ip, "ip_addr", 4),
    (Scalar::I64, "int64", 8),
    (Scalar::U64, "uint64", 8),
    (Scalar::Bool, "boolean", 1),
    (Scalar::Byte, "byte", 1),
    (Scalar::F32, "float", 4),
    (Scalar::F64, "double", 8),
    (Scalar::LongText, "long_string", 4),
];

impl Scalar {
    /// The twelve that ESF files and arrays know.
    pub fn portable() -> impl Iterator<Item = Self> {
        SCALARS[..12].iter().map(|row| row.0)
    }

    /// As an ESF file writes it.
    pub fn name(self) -> &'static str {
        SCALARS[self as usize - 1].1
    }

    /// The bytes that it takes, not counting any text.
    #[inline]
    pub fn size(self) -> usize {
        SCALARS[self as usize - 1].2.into()
    }

    /// Whether its items differ in size.
    #[inline]
    pub fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::LongText)
    }
}

/// How many items a field has. Its number is what it adds to the token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Shape {
    /// Exactly one.
    One = 0,
    /// Up to 65,535.
    Array = 128,
    /// As many, of which any may be absent.
    Nullable = 140,
}

/// The type of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    /// That of its items.
    pub scalar: Scalar,
    /// How many it has.
    pub shape: Shape,
}

impl Type {
    /// The type that `token` stands for.
    #[inline]
    pub fn of_token(token: u8) -> Option<Self> {
        let shape = match token {
            1..=13 => Shape::One,
            129..=140 => Shape::Array,
            141..=152 => Shape::Nullable,
            _ => return None,
        };
        Some(Self { scalar: SCALARS[usize::from(token - shape as u8) - 1].0, shape })
    }

    /// The byte that stands for it.
    #[inline]
    pub fn token(self) -> u8 {
        self.scalar as u8 + self.shape as u8
    }
}

impl From<Scalar> for Type {
    #[inline]
    fn from(scalar: Scalar) -> Self {
        Self { scalar, shape: Shape::One }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.scalar.name();
        match self.shape {
            Shape::One => formatter.write_str(name),
            Shape::Array => write!(formatter, "{name}_array"),
            Shape::Nullable => write!(formatter, "nullable_{name}_array"),
        }
    }
}
