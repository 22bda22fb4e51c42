//! The grammar of XPath 1.0. The error says what was expected.

use super::functions::Function;
use super::{Axis, Expression, Operator, Start, Step, Test};

const DEPTH_MAX: usize = 32;

/// From the loosest to the tightest. A longer sign comes before its start.
const OPERATORS: [&[(&str, Operator)]; 6] = [
    &[("or", Operator::Or)],
    &[("and", Operator::And)],
    &[("=", Operator::Equal), ("!=", Operator::NotEqual)],
    &[("<=", Operator::LessOrEqual), ("<", Operator::Less), (">=", Operator::GreaterOrEqual), (">", Operator::Greater)],
    &[("+", Operator::Add), ("-", Operator::Subtract)],
    &[("*", Operator::Multiply), ("div", Operator::Divide), ("mod", Operator::Remainder)],
];

const AXES: [(&str, Axis); 13] = [
    ("ancestor", Axis::Ancestor),
    ("ancestor-or-self", Axis::AncestorOrSelf),
    ("attribute", Axis::Attribute),
    ("child", Axis::Child),
    ("descendant", Axis::Descendant),
    ("descendant-or-self", Axis::DescendantOrSelf),
    ("following", Axis::Following),
    ("following-sibling", Axis::FollowingSibling),
    ("namespace", Axis::Namespace),
    ("parent", Axis::Parent),
    ("preceding", Axis::Preceding),
    ("preceding-sibling", Axis::PrecedingSibling),
    ("self", Axis::Itself),
];
const NODE_TYPES: [&str; 4] = ["node", "text", "comment", "processing-instruction"];

type Parsed<T> = Result<T, String>;

pub(super) fn parse(text: &str) -> Parsed<Expression> {
    let mut parser = Parser { rest: text, depth: 0 };
    let expression = parser.expression()?;
    if !parser.rest.trim().is_empty() {
        return Err(parser.expected("an operator"));
    }
    of_nodes(expression)
}

fn of_nodes(expression: Expression) -> Parsed<Expression> {
    if expression.gives_nodes() {
        Ok(expression)
    } else {
        Err("a set of nodes is needed where there is a plain value".into())
    }
}

fn step(axis: Axis) -> Step {
    Step { axis, test: Test::AnyNode, predicates: Vec::new() }
}

#[derive(Clone)]
struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn expected(&self, what: &str) -> String {
        format!("expected {what} at {:?}", format!("{:.20}", self.rest.trim_start()))
    }

    fn take(&mut self, sign: &str) -> bool {
        let mut after = self.clone();
        let found = match sign.starts_with(char::is_alphabetic) {
            true => after.name() == Some(sign),
            false => after.rest.trim_start().strip_prefix(sign).map(|rest| after.rest = rest).is_some(),
        };
        if found {
            *self = after;
        }
        found
    }

    fn need(&mut self, sign: &str) -> Parsed<()> {
        if self.take(sign) { Ok(()) } else { Err(self.expected(sign)) }
    }

    fn span(&mut self, is_in: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest.trim_start();
        let (span, rest) = rest.split_at(rest.find(|letter| !is_in(letter)).unwrap_or(rest.len()));
        self.rest = rest;
        span
    }

    /// A name with no prefix.
    fn name(&mut self) -> Option<&'a str> {
        let starts = self.rest.trim_start().starts_with(|first: char| first.is_alphabetic() || first == '_');
        starts.then(|| self.span(|letter| letter.is_alphanumeric() || "_-.".contains(letter)))
    }

    fn expression(&mut self) -> Parsed<Expression> {
        self.depth += 1;
        if self.depth > DEPTH_MAX {
            return Err(format!("there are more than {DEPTH_MAX} levels"));
        }
        self.chain(0).inspect(|_| self.depth -= 1)
    }

    fn chain(&mut self, level: usize) -> Parsed<Expression> {
        let Some(operators) = OPERATORS.get(level) else { return self.unary() };
        let (first, mut rest) = (self.chain(level + 1)?, Vec::new());
        while let Some(&(_, operator)) = operators.iter().find(|(sign, _)| self.take(sign)) {
            rest.push((operator, self.chain(level + 1)?));
        }
        Ok(if rest.is_empty() { first } else { Expression::Chain(first.into(), rest) })
    }

    fn unary(&mut self) -> Parsed<Expression> {
        let minuses = std::iter::from_fn(|| self.take("-").then_some(())).count();
        let mut paths = vec![self.path()?];
        while self.take("|") {
            paths.push(self.path()?);
        }
        let union = match paths.len() {
            1 => paths.remove(0),
            _ => Expression::Union(paths.into_iter().map(of_nodes).collect::<Parsed<_>>()?),
        };
        Ok((0..minuses.min(2 + minuses % 2)).fold(union, |inner, _| Expression::Negative(inner.into())))
    }

    fn path(&mut self) -> Parsed<Expression> {
        let (start, mut steps) = match self.primary()? {
            Some(primary) if self.rest.trim_start().starts_with(['[', '/']) => {
                (Start::Filtered(of_nodes(primary)?.into(), self.predicates()?), Vec::new())
            }
            Some(primary) => return Ok(primary),
            None if self.rest.trim_start().starts_with('/') => {
                let mut after = self.clone();
                let starts_step = |next: char| next.is_alphabetic() || "_.@*/".contains(next);
                if after.take("/") && !after.rest.trim_start().starts_with(starts_step) {
                    *self = after;
                }
                (Start::Root, Vec::new())
            }
            None => (Start::Here, vec![self.step()?]),
        };
        loop {
            if self.take("//") {
                steps.push(step(Axis::DescendantOrSelf));
            } else if !self.take("/") {
                return Ok(Expression::Path(start, steps));
            }
            steps.push(self.step()?);
        }
    }

    fn literal(&mut self) -> Parsed<Option<&'a str>> {
        let Some(quote) = ["'", "\""].into_iter().find(|quote| self.take(quote)) else { return Ok(None) };
        let (text, rest) = self.rest.split_once(quote).ok_or("a quote is not closed")?;
        self.rest = rest;
        Ok(Some(text))
    }

    fn primary(&mut self) -> Parsed<Option<Expression>> {
        if let Some(text) = self.literal()? {
            return Ok(Some(Expression::Text(text.into())));
        }
        if self.take("(") {
            return self.expression().and_then(|inner| self.need(")").map(|()| Some(inner)));
        }
        let mut after = self.clone();
        if let Ok(number) = after.span(|letter| letter.is_ascii_digit() || letter == '.').parse() {
            *self = after;
            return Ok(Some(Expression::Number(number)));
        }
        after = self.clone();
        let Some(name) = after.name().filter(|name| !NODE_TYPES.contains(name) && after.take("(")) else {
            return Ok(None);
        };
        *self = after;
        let mut arguments = Vec::new();
        while !self.take(")") {
            if !arguments.is_empty() {
                self.need(",")?;
            }
            arguments.push(self.expression()?);
        }
        let function = Function::named(name, arguments.len())?;
        let arguments = if function.takes_nodes() {
            arguments.into_iter().map(of_nodes).collect::<Parsed<_>>()?
        } else {
            arguments
        };
        Ok(Some(Expression::Call(function, arguments)))
    }

    fn predicates(&mut self) -> Parsed<Vec<Expression>> {
        let mut predicates = Vec::new();
        while self.take("[") {
            predicates.push(self.expression()?);
            self.need("]")?;
        }
        Ok(predicates)
    }

    fn step(&mut self) -> Parsed<Step> {
        if let Some((_, axis)) =
            [("..", Axis::Parent), (".", Axis::Itself)].into_iter().find(|(sign, _)| self.take(sign))
        {
            return Ok(step(axis));
        }
        let mut after = self.clone();
        let axis = match after.name().filter(|_| after.take("::")) {
            Some(name) => {
                *self = after;
                AXES.iter()
                    .find(|(known, _)| *known == name)
                    .ok_or_else(|| format!("there is no axis called {name}"))?
                    .1
            }
            None if self.take("@") => Axis::Attribute,
            None => Axis::Child,
        };
        Ok(Step { axis, test: self.test()?, predicates: self.predicates()? })
    }

    fn test(&mut self) -> Parsed<Test> {
        if self.take("*") {
            return Ok(Test::Starting(String::new()));
        }
        let name = self.name().ok_or_else(|| self.expected("a name"))?;
        if self.take(":*") {
            return Ok(Test::Starting(format!("{name}:")));
        }
        if self.take(":") {
            return Ok(Test::Named(format!("{name}:{}", self.name().ok_or_else(|| self.expected("a name"))?)));
        }
        if !NODE_TYPES.contains(&name) || !self.take("(") {
            return Ok(Test::Named(name.into()));
        }
        self.literal()?;
        self.need(")")?;
        Ok(match name {
            "node" => Test::AnyNode,
            "text" => Test::Text,
            _ => Test::Nothing,
        })
    }
}
