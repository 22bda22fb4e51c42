//! Builds a filter's expression from its tokens.

use std::ops::{Range, RangeInclusive};

use super::lexer::{Mistake, Token, tokens};
use super::regex::Regex;
use super::{Binary, Constant, Expression, FILTER_BYTES_MAX, Filter, Function, Step, Unary, eval};

/// How deeply brackets, calls and unary operators may nest.
pub(super) const NESTING_MAX: usize = 32;

/// From the loosest to the tightest.
const PRECEDENCE: [&[(&str, Binary)]; 10] = [
    &[("or", Binary::Or), ("||", Binary::Or)],
    &[("and", Binary::And), ("&&", Binary::And)],
    &[("|", Binary::BitOr)],
    &[("^", Binary::BitXor)],
    &[("&", Binary::BitAnd)],
    &[("=", Binary::Equal), ("==", Binary::Equal), ("!=", Binary::NotEqual)],
    &[("<", Binary::Less), ("<=", Binary::LessOrEqual), (">", Binary::Greater), (">=", Binary::GreaterOrEqual)],
    &[("<<", Binary::ShiftLeft), (">>", Binary::ShiftRight)],
    &[("+", Binary::Add), ("-", Binary::Subtract)],
    &[("*", Binary::Multiply), ("/", Binary::Divide), ("%", Binary::Remainder)],
];

const UNARY: [(&str, Unary); 4] =
    [("not", Unary::Not), ("!", Unary::Not), ("~", Unary::Complement), ("-", Unary::Negate)];

const FUNCTIONS: [(&str, Function, RangeInclusive<usize>); 12] = [
    ("charAt", Function::CharAt, 2..=2),
    ("substring", Function::Substring, 3..=3),
    ("startsWith", Function::StartsWith, 2..=2),
    ("endsWith", Function::EndsWith, 2..=2),
    ("contains", Function::Contains, 2..=2),
    ("date", Function::Date, 3..=7),
    ("toString", Function::ToString, 1..=1),
    ("toInt", Function::ToInt, 1..=1),
    ("toLong", Function::ToLong, 1..=1),
    ("toDouble", Function::ToDouble, 1..=1),
    ("toUpperCase", Function::ToUpperCase, 1..=1),
    ("toLowerCase", Function::ToLowerCase, 1..=1),
];

pub(super) fn parse(text: &str) -> Result<Filter, Mistake> {
    if text.len() > FILTER_BYTES_MAX {
        return Err((FILTER_BYTES_MAX..text.len(), format!("a filter is limited to {FILTER_BYTES_MAX} bytes")));
    }
    let mut parser = Parser { tokens: tokens(text)?, next: 0, nesting: 0 };
    let root = match parser.peek() {
        Token::End | Token::Symbol("{") => Expression::Constant(Constant::Bool(true)),
        _ => parser.chain(0)?,
    };
    if !eval::may_be_boolean(&root) {
        return Err((parser.span_from(0), "a filter must be true or false, as a comparison is".into()));
    }
    let mut local_only = false;
    while parser.eat("{") {
        local_only |= parser.local_only_hint()?;
    }
    match parser.peek() {
        Token::End => Ok(Filter { root, local_only }),
        _ => Err(parser.expected("an operator, or the end")),
    }
}

struct Parser<'a> {
    tokens: Vec<(Token<'a>, Range<usize>)>,
    next: usize,
    nesting: usize,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &Token<'a> {
        &self.tokens[self.next].0
    }

    fn span_from(&self, first: usize) -> Range<usize> {
        self.tokens[first].1.start..self.tokens[self.next.saturating_sub(1)].1.end
    }

    fn expected(&self, what: &str) -> Mistake {
        (self.tokens[self.next].1.clone(), format!("expected {what}"))
    }

    /// Passes the next token if it is this symbol, or this keyword in any letter case.
    fn eat(&mut self, wanted: &str) -> bool {
        let found = matches!(self.peek(), Token::Symbol(text) | Token::Word(text) if text.eq_ignore_ascii_case(wanted));
        self.next += usize::from(found);
        found
    }

    fn require(&mut self, wanted: &str) -> Result<(), Mistake> {
        if self.eat(wanted) { Ok(()) } else { Err(self.expected(&format!("`{wanted}`"))) }
    }

    fn word(&mut self, what: &str) -> Result<&'a str, Mistake> {
        let &Token::Word(word) = self.peek() else { return Err(self.expected(what)) };
        self.next += 1;
        Ok(word)
    }

    fn text(&mut self, what: &str) -> Result<String, Mistake> {
        let Token::Text(text) = self.peek().clone() else { return Err(self.expected(what)) };
        self.next += 1;
        Ok(text)
    }

    fn chain(&mut self, level: usize) -> Result<Expression, Mistake> {
        let Some(operators) = PRECEDENCE.get(level) else { return self.unary() };
        let start = self.next;
        let (first, mut rest) = (self.chain(level + 1)?, Vec::new());
        while let Some(&(_, operator)) = operators.iter().find(|(spelling, _)| self.eat(spelling)) {
            let operand = self.chain(level + 1)?;
            if matches!(operator, Binary::Divide | Binary::Remainder)
                && matches!(operand, Expression::Constant(Constant::Integer(0)))
            {
                return Err((self.span_from(start), "this divides by zero".into()));
            }
            rest.push((operator, operand));
        }
        if rest.is_empty() { Ok(first) } else { self.folded(start, Expression::Chain(first.into(), rest)) }
    }

    /// Works out now what does not depend on the event, so that a mistake in it is reported.
    fn folded(&self, start: usize, expression: Expression) -> Result<Expression, Mistake> {
        let is_constant = |part: &Expression| matches!(part, Expression::Constant(_));
        let constant = match &expression {
            Expression::Unary(_, operand) => is_constant(operand),
            Expression::Chain(first, rest) => {
                is_constant(first) && rest.iter().all(|(_, operand)| is_constant(operand))
            }
            Expression::Call(_, arguments) => arguments.iter().all(is_constant),
            _ => false,
        };
        if !constant {
            return Ok(expression);
        }
        let mistake = || (self.span_from(start), "this cannot be worked out: check its types and ranges".into());
        eval::constant(&expression).map(Expression::Constant).ok_or_else(mistake)
    }

    fn unary(&mut self) -> Result<Expression, Mistake> {
        let start = self.next;
        if self.nesting > NESTING_MAX {
            return Err((self.tokens[start].1.clone(), format!("a filter may be nested {NESTING_MAX} deep at most")));
        }
        self.nesting += 1;
        let expression = match UNARY.into_iter().find(|(spelling, _)| self.eat(spelling)) {
            Some((_, operator)) => {
                self.unary().and_then(|operand| self.folded(start, Expression::Unary(operator, operand.into())))
            }
            None => self.operand(),
        };
        self.nesting -= 1;
        expression
    }

    fn operand(&mut self) -> Result<Expression, Mistake> {
        let start = self.next;
        let constant = match self.peek().clone() {
            Token::Integer(number) => Constant::Integer(number),
            Token::Float(number) => Constant::Float(number),
            Token::Char(letter) => Constant::Char(letter),
            Token::Text(text) => Constant::Text(text),
            Token::Word(word) if word.eq_ignore_ascii_case("true") => Constant::Bool(true),
            Token::Word(word) if word.eq_ignore_ascii_case("false") => Constant::Bool(false),
            Token::Word(word) if !["and", "or"].iter().any(|keyword| word.eq_ignore_ascii_case(keyword)) => {
                self.next += 1;
                return if self.eat("(") { self.call(word, start) } else { self.field(word) };
            }
            Token::Symbol("(") => {
                self.next += 1;
                let inside = self.chain(0)?;
                return self.require(")").map(|()| inside);
            }
            _ => return Err(self.expected("a field, a value or `(`")),
        };
        self.next += 1;
        Ok(Expression::Constant(constant))
    }

    fn field(&mut self, first: &str) -> Result<Expression, Mistake> {
        if first == "_env" {
            self.require(".")?;
            return Ok(match self.word("the name of an envelope field")? {
                "subject" => Expression::Subject,
                "reply" => Expression::Reply,
                name => Expression::Header { name: format!("Bellwire-{name}"), as_number: true },
            });
        }
        let mut steps = Vec::from_iter((first != "_body").then(|| Step::Name(first.into())));
        loop {
            if self.eat(".") {
                steps.push(Step::Name(self.word("a field's name")?.into()));
            } else if self.eat("[") {
                steps.push(match self.peek() {
                    Token::Integer(index) => Step::Index((*index).try_into().unwrap_or(usize::MAX)),
                    Token::Text(name) => Step::Name(name.clone()),
                    _ => return Err(self.expected("an index, or a field's name in double quotes")),
                });
                self.next += 1;
                self.require("]")?;
            } else {
                return Ok(Expression::Field(steps));
            }
        }
    }

    fn call(&mut self, name: &str, start: usize) -> Result<Expression, Mistake> {
        if name.eq_ignore_ascii_case("header") {
            let name = self.text("a header's name in double quotes")?;
            return self.require(")").map(|()| Expression::Header { name, as_number: false });
        }
        if name.eq_ignore_ascii_case("regexpMatch") {
            let text = self.chain(0)?;
            self.require(",")?;
            let pattern = self.text("a regular expression in double quotes")?;
            let regex = Regex::new(&pattern)
                .map_err(|error| (self.span_from(self.next - 1), format!("in this regular expression: {error}")))?;
            return self.require(")").map(|()| Expression::Matches(text.into(), regex.into()));
        }
        let Some((_, function, counts)) = FUNCTIONS.into_iter().find(|known| known.0.eq_ignore_ascii_case(name)) else {
            return Err((self.tokens[start].1.clone(), "there is no such function".into()));
        };
        let mut arguments = vec![self.chain(0)?];
        while self.eat(",") {
            arguments.push(self.chain(0)?);
        }
        self.require(")")?;
        if !counts.contains(&arguments.len()) {
            let (least, most) = counts.into_inner();
            let count = if least == most { least.to_string() } else { format!("{least} to {most}") };
            return Err((self.span_from(start), format!("{name} takes {count} argument(s)")));
        }
        self.folded(start, Expression::Call(function, arguments))
    }

    /// Reads `hint:LocalOnly=true}`.
    fn local_only_hint(&mut self) -> Result<bool, Mistake> {
        self.require("hint")?;
        self.require(":")?;
        if !self.eat("LocalOnly") {
            return Err(self.expected("`LocalOnly`, the one hint that is supported"));
        }
        self.require("=")?;
        let wanted = self.eat("true");
        if !wanted {
            self.require("false")?;
        }
        self.require("}").map(|()| wanted)
    }
}
