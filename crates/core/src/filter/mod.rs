//! The one filter language, for every protocol: that of the webMethods Broker, on [`Value`]s.

mod eval;
mod lexer;
mod parser;
mod regex;

#[cfg(test)]
mod tests;

use jiff::Timestamp;

use crate::value::Value;
use crate::{Event, SourceError};
use regex::Regex;

/// The longest filter.
pub const FILTER_BYTES_MAX: usize = 2048;

/// Chooses events. It runs for each event on the publisher's thread, so it must be quick.
pub trait Selector: Send + Sync {
    /// Whether `event` is wanted. `body` decodes its body, once for all who ask, or gives `None`.
    fn selects<'v>(&self, event: &Event<'_>, body: &dyn Fn() -> Option<&'v Value>) -> Result<bool, Undecided>;
}

/// Nobody can say whether an event is wanted, so it is counted as dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the filter takes too much work on this event, or its body cannot be decoded")]
pub struct Undecided;

/// A compiled filter, such as `qty * price > 1000 and region = "EU"`.
///
/// An event that does not fit it, say for a missing field, does not match.
#[derive(Debug)]
pub struct Filter {
    root: Expression,
    local_only: bool,
}

impl Filter {
    /// Compiles `text`. The error points at the bad spot.
    pub fn new(text: &str) -> Result<Self, SourceError> {
        parser::parse(text).map_err(|(span, message)| SourceError::new(text, span, message))
    }
}

impl Selector for Filter {
    fn selects<'v>(&self, event: &Event<'_>, body: &dyn Fn() -> Option<&'v Value>) -> Result<bool, Undecided> {
        if self.local_only && !event.via.0.is_empty() { Ok(false) } else { eval::is_true(&self.root, event, body) }
    }
}

#[derive(Debug)]
enum Expression {
    Constant(Constant),
    /// A part of the body. With no steps, the whole.
    Field(Vec<Step>),
    Subject,
    Reply,
    Header {
        name: String,
        as_number: bool,
    },
    Unary(Unary, Box<Expression>),
    /// Operators of one precedence, applied from the left. A long `a or b or …` thus has no depth.
    Chain(Box<Expression>, Vec<(Binary, Expression)>),
    Call(Function, Vec<Expression>),
    Matches(Box<Expression>, Box<Regex>),
}

#[derive(Debug)]
enum Constant {
    Bool(bool),
    Integer(i128),
    Float(f64),
    Char(char),
    Text(String),
    Time(Timestamp),
}

#[derive(Debug)]
enum Step {
    Name(String),
    Index(usize),
}

#[derive(Clone, Copy, Debug)]
enum Unary {
    Not,
    Complement,
    Negate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Binary {
    Or,
    And,
    BitOr,
    BitXor,
    BitAnd,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    ShiftLeft,
    ShiftRight,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Function {
    CharAt,
    Substring,
    StartsWith,
    EndsWith,
    Contains,
    Date,
    ToString,
    ToInt,
    ToLong,
    ToDouble,
    ToUpperCase,
    ToLowerCase,
}
