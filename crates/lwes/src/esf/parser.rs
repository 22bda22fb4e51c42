//! ```text
//! file  = (NAME "{" field* "}")*
//! field = ("required" | "optional" | "nullable")* TYPE NAME ["(" INT ")"] ["[" [INT] "]"] ["=" literal] ";"
//! ```

use std::collections::BTreeMap;

use bellwire_core::SourceError;
use bellwire_core::value::Value;

use super::{Esf, FieldSpec, Warning};
use crate::codec::{Scalar, Shape, Type};
use crate::value::kind_of;

type Parsed<T> = Result<T, SourceError>;

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    warnings: BTreeMap<(&'static str, &'static str), Warning>,
}

pub(super) fn parse(whole: &str) -> Parsed<Esf> {
    let text = whole.trim_start_matches('\u{FEFF}');
    let mut parser = Parser { text, rest: text, warnings: BTreeMap::new() };
    if text.len() < whole.len() {
        parser.warn(&text[..0], "a byte order mark", "C, Java and Erlang");
    }
    if let Some(at) = text.find('\r') {
        parser.warn(&text[at..=at], "a carriage return", "C");
    }
    let mut events = BTreeMap::new();
    while !parser.skip_blanks().is_empty() {
        let name = parser.name("an event's name")?;
        if events.contains_key(name) {
            parser.warn(name, "an event that is declared twice", "C and Java");
        }
        parser.event(name, events.entry(name.to_owned()).or_default())?;
    }
    if events.is_empty() {
        parser.warn(parser.rest, "a file with no events", "C and Erlang");
    }
    let mut warnings: Vec<_> = parser.warnings.into_values().collect();
    warnings.sort_by_key(|warning| (warning.place.line, warning.place.column));
    Ok(Esf { events, warnings })
}

impl<'a> Parser<'a> {
    fn event(&mut self, name: &'a str, fields: &mut BTreeMap<String, FieldSpec>) -> Parsed<()> {
        self.require('{')?;
        while !self.eat('}') {
            let field = self.field()?;
            fields.insert(field.name.clone(), field);
        }
        if fields.is_empty() {
            self.warn(name, "an event with no fields", "Erlang");
        }
        Ok(())
    }

    fn field(&mut self) -> Parsed<FieldSpec> {
        let (mut required, mut nullable) = (false, false);
        let scalar = loop {
            match self.word("a type, or `}`")? {
                word @ ("required" | "optional") => {
                    required = word == "required";
                    if nullable {
                        self.warn(word, "this word after `nullable`", "Java and Erlang");
                    }
                }
                "nullable" => nullable = true,
                word => match Scalar::portable().find(|scalar| scalar.name() == word) {
                    Some(scalar) => break scalar,
                    None => {
                        let known: Vec<_> = Scalar::portable().map(Scalar::name).collect();
                        return Err(self.error(word, format!("there is no such type; there are {}", known.join(", "))));
                    }
                },
            }
        };
        let name = self.name("the field's name")?;
        let (text_size, array_size) = (self.size('(', ')')?, self.size('[', ']')?);
        let shape = match (array_size, nullable) {
            (None, _) => Shape::One,
            (Some(_), false) => Shape::Array,
            (Some(_), true) => Shape::Nullable,
        };
        let kind = Type { scalar, shape };
        for (applies, what, who) in [
            (text_size.is_some(), "a string's size", "Java and Erlang"),
            (array_size == Some(0), "an array with no size", "Java and Erlang"),
            (nullable && (shape == Shape::One || scalar == Scalar::Ip), "this use of `nullable`", "Java"),
            (Scalar::portable().any(|scalar| scalar.name() == name), "a field named like a type", "C and Erlang"),
        ] {
            if applies {
                self.warn(name, what, who);
            }
        }
        let default = if self.eat('=') { self.default(kind)? } else { None };
        self.require(';')?;
        let comment = self.rest.trim_start_matches([' ', '\t']).strip_prefix('#').and_then(|rest| rest.lines().next());
        let limit = |size: Option<usize>| size.filter(|&size| size > 0);
        Ok(FieldSpec {
            name: name.into(),
            kind,
            required,
            nullable,
            items_max: limit(array_size),
            text_bytes_max: limit(text_size),
            default,
            comment: comment.unwrap_or_default().trim().into(),
        })
    }

    /// The number in these brackets, if they are there. With none in them it is 0, for no limit.
    fn size(&mut self, open: char, close: char) -> Parsed<Option<usize>> {
        if !self.eat(open) {
            return Ok(None);
        }
        if self.eat(close) {
            return Ok(Some(0));
        }
        let word = self.word("a size")?;
        let size = word.parse().map_err(|_| self.error(word, "expected a size"))?;
        self.require(close).map(|()| Some(size))
    }

    fn default(&mut self, kind: Type) -> Parsed<Option<Value>> {
        let start = self.skip_blanks();
        let (literal, quoted) = match start.strip_prefix('"') {
            Some(inside) => {
                let end = inside.find(['"', '\n']).filter(|&end| inside[end..].starts_with('"'));
                let end = end.ok_or_else(|| self.error(&start[..1], "this string is never closed"))?;
                self.rest = &inside[end + 1..];
                (&inside[..end], true)
            }
            None if start.starts_with("${") => (self.take(|letter| !matches!(letter, ';' | '\n')), false),
            None => (self.word("a default value")?, false),
        };
        let hexadecimal = literal.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let number = hexadecimal.map(Value::U64).or_else(|| Value::from_json(literal.as_bytes()).ok());
        let value = match (kind.scalar, number) {
            _ if !quoted && literal.starts_with("${") || literal.contains(char::REPLACEMENT_CHARACTER) => None,
            (Scalar::Text | Scalar::Ip, _) => Some(literal.into()),
            // Java's bytes are signed.
            (Scalar::Byte, Some(Value::I64(signed @ -128..0))) => Some(Value::U8(signed as u8)),
            (Scalar::F32, _) => literal.parse().ok().map(Value::F32),
            (Scalar::F64, _) => literal.parse().ok().map(Value::F64),
            (_, number) => number,
        };
        let value = value.and_then(|value| kind_of(kind.scalar).fit(&value).ok()).filter(|_| kind.shape == Shape::One);
        if literal.starts_with("${") && !quoted {
            self.warn(literal, "a variable, which gives no default here,", "C and Java");
        } else if value.is_none() {
            self.warn(literal, "a default that does not fit its field, and so is not used,", "Java");
        } else if quoted && (literal.is_empty() || literal.contains(' ')) {
            self.warn(literal, "a default that is empty or has a space", "Java");
        } else if !quoted && (literal == "0" || hexadecimal.is_some()) {
            self.warn(literal, "a default of 0 or in hexadecimal", "Java and Erlang");
        } else if !quoted && !literal.bytes().all(|byte| byte.is_ascii_digit()) {
            self.warn(literal, "a default other than a string or a natural number", "C");
        }
        Ok(value)
    }

    fn name(&mut self, what: &str) -> Parsed<&'a str> {
        let name = self.word(what)?;
        if name.len() > 255 {
            return Err(self.error(name, "a name is limited to 255 bytes"));
        }
        for (applies, what, who) in [
            (name.contains('.'), "a dot in a name", "C"),
            (name.contains('-'), "a hyphen in a name", "C and Java"),
            (name.starts_with(|first: char| first.is_ascii_digit()), "a name that starts with a digit", "Erlang"),
        ] {
            if applies {
                self.warn(name, what, who);
            }
        }
        Ok(name)
    }

    fn word(&mut self, what: &str) -> Parsed<&'a str> {
        self.skip_blanks();
        match self.take(|letter| letter.is_ascii_alphanumeric() || "_:.-".contains(letter)) {
            "" => Err(self.unexpected(what)),
            word => Ok(word),
        }
    }

    fn take(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|letter| !wanted(letter)).unwrap_or(self.rest.len()));
        taken
    }

    fn eat(&mut self, mark: char) -> bool {
        self.skip_blanks().strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn require(&mut self, mark: char) -> Parsed<()> {
        if self.eat(mark) { Ok(()) } else { Err(self.unexpected(&format!("`{mark}`"))) }
    }

    fn skip_blanks(&mut self) -> &'a str {
        loop {
            self.rest = self.rest.trim_start();
            if !self.rest.starts_with('#') {
                return self.rest;
            }
            self.take(|letter| !matches!(letter, '\n' | '\r'));
        }
    }

    fn unexpected(&self, what: &str) -> SourceError {
        let found = match self.rest.chars().next() {
            None => "the end of the file".into(),
            Some('\0' | char::REPLACEMENT_CHARACTER) => "bytes that are not UTF-8 text".into(),
            Some(letter) => format!("{letter:?}"),
        };
        self.error(&self.rest[..0], format!("expected {what}, not {found}"))
    }

    /// `part` is a slice of the text.
    fn error(&self, part: &str, message: impl Into<String>) -> SourceError {
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        SourceError::new(self.text, start..start + part.len(), message)
    }

    fn warn(&mut self, part: &str, what: &'static str, who: &'static str) {
        if !self.warnings.contains_key(&(what, who)) {
            let place = self.error(part, format!("{what} fails in {who}"));
            self.warnings.insert((what, who), Warning { fails_in_c: who.starts_with('C'), place });
        }
    }
}
