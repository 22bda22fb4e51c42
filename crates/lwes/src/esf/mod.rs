//! Event Specification Files, in the union of the C, Java and Erlang grammars.

mod parser;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;

use bellwire_core::SourceError;
use bellwire_core::value::{Value, ValueError};

use crate::codec::{ENCODING, Event, Field, Receipt, Shape, Type};

/// The event whose fields every other may have.
pub const META_EVENT: &str = "MetaEventInfo";

/// The events that a file declares.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Esf {
    /// Each event's fields, by name.
    pub events: BTreeMap<String, BTreeMap<String, FieldSpec>>,
    /// The first use of each construct that some library would refuse.
    pub warnings: Vec<Warning>,
}

/// A declared field.
#[derive(Clone, Debug, PartialEq)]
pub struct FieldSpec {
    /// Its name.
    pub name: String,
    /// Its type.
    pub kind: Type,
    /// Whether every event must have it.
    pub required: bool,
    /// Whether it was declared so. Without brackets, C then expects an array, and Erlang one item.
    pub nullable: bool,
    /// The most items.
    pub items_max: Option<usize>,
    /// The most bytes in a string.
    pub text_bytes_max: Option<usize>,
    /// What it is if not given.
    pub default: Option<Value>,
    /// The comment on the rest of its line.
    pub comment: String,
}

/// Something that Bellwire reads, but that is not portable.
#[derive(Clone, Debug, PartialEq)]
pub struct Warning {
    /// Whether the C library is among those that refuse it.
    pub fails_in_c: bool,
    /// What and where.
    pub place: SourceError,
}

/// Why a file could not be loaded.
#[derive(Debug, thiserror::Error)]
pub enum EsfError {
    /// It could not be read.
    #[error("cannot read {0}: {1}")]
    File(String, std::io::Error),
    /// It has a mistake.
    #[error(transparent)]
    Source(SourceError),
}

impl EsfError {
    /// In the C library's form, which scripts look for, and then in full.
    pub fn for_c_tools(&self) -> String {
        match self {
            Self::File(..) => format!("ERROR : {self}"),
            Self::Source(error) => format!("ERROR : {} : line {}\n{error}", error.message, error.line),
        }
    }
}

impl Esf {
    /// Parses the text of a file.
    pub fn parse(text: &str) -> Result<Self, SourceError> {
        parser::parse(text)
    }

    /// Reads a file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, EsfError> {
        let file = path.as_ref().display().to_string();
        // Only comments and defaults go beyond ASCII, and old files have comments in any encoding.
        let bytes = std::fs::read(&path).map_err(|error| EsfError::File(file.clone(), error))?;
        let mut esf =
            Self::parse(&String::from_utf8_lossy(&bytes)).map_err(|error| EsfError::Source(error.in_file(&file)))?;
        for warning in &mut esf.warnings {
            warning.place.file = Some(file.clone());
        }
        Ok(esf)
    }

    fn own_fields(&self, event: &[u8]) -> Option<&BTreeMap<String, FieldSpec>> {
        self.events.get(str::from_utf8(event).ok()?)
    }

    /// The declaration of `field` in `event`, or else in the meta event.
    pub fn field(&self, event: &[u8], field: &[u8]) -> Option<&FieldSpec> {
        let field = str::from_utf8(field).ok()?;
        self.own_fields(event).and_then(|own| own.get(field)).or_else(|| self.events.get(META_EVENT)?.get(field))
    }

    /// All that `event` may have.
    fn fields(&self, event: &[u8]) -> impl Iterator<Item = &FieldSpec> {
        let own = self.own_fields(event);
        let meta = self.events.get(META_EVENT).into_iter().flat_map(BTreeMap::values);
        let inherited = meta.filter(move |spec| own.is_none_or(|own| !own.contains_key(&spec.name)));
        own.into_iter().flat_map(BTreeMap::values).chain(inherited)
    }

    pub(crate) fn defaults(&self, event: &[u8]) -> impl Iterator<Item = &FieldSpec> {
        self.fields(event).filter(|spec| spec.default.is_some())
    }

    /// Checks everything that the file states. `enc` and the receipt fields need no declaring.
    pub fn check(&self, event: &Event<'_>) -> Result<(), ValueError> {
        if self.own_fields(event.name()).is_none() {
            return Err(ValueError::new(format_args!("the ESF has no event {}", event.name().escape_ascii())));
        }
        let mut seen = foldhash::HashSet::default();
        for field in event.fields() {
            let checked = match self.field(event.name(), field.name) {
                _ if !seen.insert(field.name) => Err("it appears twice".into()),
                Some(spec) => spec.check(&field),
                None if field.name == ENCODING || Receipt::has_field(field.name) => Ok(()),
                None => Err("the ESF does not declare it".into()),
            };
            checked.map_err(|cause| ValueError::new(cause).in_field(&field.name.escape_ascii().to_string()))?;
        }
        let mut required = self.fields(event.name()).filter(|spec| spec.required).map(|spec| &spec.name);
        let missing = required.find(|name| !seen.contains(name.as_bytes()) && !Receipt::has_field(name.as_bytes()));
        missing.map_or(Ok(()), |name| Err(ValueError::new("it is required").in_field(name)))
    }
}

impl FieldSpec {
    fn check(&self, field: &Field<'_>) -> Result<(), String> {
        if field.kind != self.kind && !(self.nullable && field.kind == Type { shape: Shape::Nullable, ..self.kind }) {
            return Err(format!("it is of type {}, and the ESF says {}", field.kind, self.kind));
        }
        let over = |limit: Option<usize>, size: &dyn Fn() -> usize, unit| match limit.map(|limit| (limit, size())) {
            Some((limit, size)) if size > limit => Err(format!("it has {size} {unit}, and the ESF allows {limit}")),
            _ => Ok(()),
        };
        let longest = || field.items().filter_map(|item| Some(item?.as_text()?.len())).max().unwrap_or(0);
        over(self.items_max, &|| field.items().len(), "items").and(over(self.text_bytes_max, &longest, "bytes"))
    }
}
