//! Reads the data types of an IDL file, so that JSON can reach a consumer as the type it expects.
//!
//! Operations, attributes, exceptions and valuetypes are passed over. A type that needs something
//! which was not found or is not supported is an error only if it is the one asked for.

mod lexer;
mod parser;

#[cfg(test)]
mod tests;

use std::path::Path;

use bellwire_core::SourceError;

use crate::any::Schema;

/// Why a type could not be had from an IDL file.
#[derive(Debug, thiserror::Error)]
pub enum IdlError {
    /// The file could not be read.
    #[error("cannot read it: {0}")]
    File(#[from] std::io::Error),
    /// The file has a mistake, or the type uses what is not supported.
    #[error(transparent)]
    Source(#[from] SourceError),
    /// The type needs the struct or union with this repository id.
    #[error("{0} is declared but never defined")]
    Undefined(String),
    /// The file defines no such type. These are some that it does.
    #[error("the file has no such type; it has {}", if .0.is_empty() { "none".into() } else { .0.join(", ") })]
    NoSuchType(Vec<String>),
}

/// The type `name`, such as `Sensors::Reading`, from the file at `path` and those that it includes.
pub fn load(path: &Path, name: &str) -> Result<Schema, IdlError> {
    parser::find(&lexer::Source::read(path)?, name)
}
