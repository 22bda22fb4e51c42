//! XPath 1.0 over topics' keys, with a limit on the work that one expression may do.

mod eval;
mod functions;
mod parser;
mod tree;

#[cfg(test)]
mod tests;

pub(crate) use tree::Tree;

use crate::error::{Error, Result, code};

const XPATH_BYTES_MAX: usize = 8 << 10;

/// An expression whose value is a set of nodes.
pub(crate) struct XPath {
    text: String,
    root: Expression,
}

/// The work ran out.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct TooCostly;

impl XPath {
    pub(crate) fn new(text: &str) -> Result<Self> {
        let invalid = |cause: &str| Error::new(code::INVALID_QUERY, format_args!("{cause}, in the XPath {text}"));
        if text.len() > XPATH_BYTES_MAX {
            return Err(invalid(&format!("there are more than {XPATH_BYTES_MAX} bytes")));
        }
        Ok(Self { text: text.into(), root: parser::parse(text).map_err(|cause| invalid(&cause))? })
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// Whether it finds the key, or anything in it. Its steps are taken off `steps_left`, and may
    /// also be no more than is in proportion to its own size and the key's.
    pub(crate) fn selects(&self, tree: &Tree, steps_left: &mut usize) -> Result<bool, TooCostly> {
        let allowed = (*steps_left).min((tree.size() + 16) * (self.text.len() + 64));
        let mut evaluator = eval::Evaluator { tree, steps_left: allowed };
        let found = evaluator.nodes(&self.root, eval::Context::ROOT);
        *steps_left -= allowed - evaluator.steps_left;
        Ok(found?.last().is_some_and(|&last| last >= Tree::KEY))
    }
}

enum Expression {
    Number(f64),
    Text(String),
    Negative(Box<Expression>),
    /// Operators of one precedence, applied from the left. A long `a or b or …` thus has no depth.
    Chain(Box<Expression>, Vec<(Operator, Expression)>),
    Union(Vec<Expression>),
    Call(functions::Function, Vec<Expression>),
    Path(Start, Vec<Step>),
}

enum Start {
    Root,
    Here,
    /// A set of nodes, and predicates on it.
    Filtered(Box<Expression>, Vec<Expression>),
}

struct Step {
    axis: Axis,
    test: Test,
    predicates: Vec<Expression>,
}

#[derive(Clone, Copy, PartialEq)]
enum Axis {
    Ancestor,
    AncestorOrSelf,
    Attribute,
    Child,
    Descendant,
    DescendantOrSelf,
    Following,
    FollowingSibling,
    Namespace,
    Parent,
    Preceding,
    PrecedingSibling,
    Itself,
}

#[derive(PartialEq)]
enum Test {
    /// A name, as it is written with any prefix.
    Named(String),
    /// `*`, or with a prefix and its colon, `prefix:*`.
    Starting(String),
    AnyNode,
    Text,
    /// Comments and processing instructions, which are not kept.
    Nothing,
}

#[derive(Clone, Copy, PartialEq)]
enum Operator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Expression {
    fn gives_nodes(&self) -> bool {
        matches!(self, Self::Union(_) | Self::Path(..) | Self::Call(functions::Function::Id, _))
    }
}
