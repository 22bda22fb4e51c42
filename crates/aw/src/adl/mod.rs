//! Reads `.adl` files.
//!
//! ```text
//! eventtype Shop::Order { storageType = Guaranteed; int qty; struct { string sku; } lines[]; }
//! clientgroup "tills" { lifeCycle = ExplicitDestroy; canPublish = { Shop::Order }; }
//! ```

mod write;

use std::time::Duration;

use bellwire_core::SourceError;

use crate::shape::SCALARS;
use crate::{Definitions, EventType, Group, Shape, names};

/// How deeply structs and sequences may nest.
pub const DEPTH_MAX: usize = 64;
/// ActiveWorks' third kind of storage also outlived the broker.
const STORAGE: [(&str, bool); 3] = [("Volatile", false), ("Guaranteed", true), ("Persistent", true)];
const LIFE_CYCLES: [(&str, bool); 2] = [("DestroyOnDisconnect", false), ("ExplicitDestroy", true)];

type Read<T> = Result<T, SourceError>;

/// Adds what `text` defines. Other blocks, and attributes that change nothing here, are passed over.
pub fn read(text: &str, definitions: &mut Definitions) -> Read<()> {
    let mut parser = Parser::new(text.trim_start_matches('\u{FEFF}'));
    while !parser.token.is_empty() {
        match &*parser.advance().to_ascii_lowercase() {
            "eventtype" => {
                let name = parser
                    .name(|name| names::is_type(name) && !definitions.types.contains_key(name), "a new type's name")?;
                definitions.types.insert(name, parser.event_type()?.into());
            }
            "clientgroup" => {
                let name = parser.name(
                    |name| names::is_client(name) && !definitions.groups.contains_key(name),
                    "a new group's name",
                )?;
                definitions.groups.insert(name, parser.group()?);
            }
            ";" => {}
            _ if parser.eat("=") => parser.skip_through(";")?,
            "broker" | "client" | "infoset" => parser.skip_through("}")?,
            _ => return Err(parser.mistake_at(parser.previous, "expected eventtype or clientgroup")),
        }
    }
    Ok(())
}

/// Reads declarations such as `int qty; string tags[];`.
pub fn read_fields(text: &str) -> Read<Shape> {
    Parser::new(text).members("", DEPTH_MAX, &mut |_, _| Ok(false))
}

struct Parser<'a> {
    text: &'a str,
    /// It is empty at the end.
    token: &'a str,
    previous: &'a str,
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str) -> Self {
        let mut parser = Self { text, token: &text[..0], previous: text, rest: text };
        parser.advance();
        parser
    }

    /// Returns the token that it leaves.
    fn advance(&mut self) -> &'a str {
        let mut rest = self.rest.trim_start();
        while rest.starts_with("//") || rest.starts_with("/*") {
            let end =
                if rest.starts_with("//") { rest.find(['\n', '\r']) } else { rest[2..].find("*/").map(|at| at + 4) };
            rest = rest[end.unwrap_or(rest.len())..].trim_start();
        }
        let is_sign = |letter: char| "{}[];,=/\"".contains(letter);
        let length = match rest.chars().next() {
            Some('"') => {
                let mut escaped = false;
                let closes = |letter| {
                    let is_closing = !escaped && letter == '"';
                    escaped = !escaped && letter == '\\';
                    is_closing
                };
                rest[1..].find(closes).map_or(rest.len(), |at| at + 2)
            }
            Some(first) if is_sign(first) => 1,
            _ => rest.find(|letter: char| letter.is_whitespace() || is_sign(letter)).unwrap_or(rest.len()),
        };
        self.previous = self.token;
        (self.token, self.rest) = rest.split_at(length);
        self.previous
    }

    fn mistake_at(&self, token: &str, message: impl Into<String>) -> SourceError {
        let start = token.as_ptr().addr() - self.text.as_ptr().addr();
        SourceError::new(self.text, start..start + token.len(), message)
    }

    fn expected(&self, what: &str) -> SourceError {
        self.mistake_at(self.token, format!("expected {what}"))
    }

    fn eat(&mut self, token: &str) -> bool {
        self.token.eq_ignore_ascii_case(token).then(|| self.advance()).is_some()
    }

    fn require(&mut self, token: &str) -> Read<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(token)) }
    }

    /// Passes over all up to an `end` that is outside any braces.
    fn skip_through(&mut self, end: &str) -> Read<()> {
        let mut depth = 0_i64;
        loop {
            depth += i64::from(self.token == "{") - i64::from(self.token == "}");
            if self.token.is_empty() || depth < 0 {
                return Err(self.expected(end));
            }
            if self.advance() == end && depth == 0 {
                return Ok(());
            }
        }
    }

    fn name(&mut self, is_fit: impl FnOnce(&str) -> bool, what: &str) -> Read<String> {
        let quoted = self.token.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let name = Some(quoted.unwrap_or(self.token).replace("\\\"", "\"")).filter(|name| is_fit(name));
        name.ok_or_else(|| self.expected(what)).inspect(|_| _ = self.advance())
    }

    fn choice(&mut self, choices: &[(&str, bool)]) -> Read<bool> {
        let chosen = choices.iter().find(|(word, _)| self.eat(word)).map(|choice| choice.1);
        chosen.ok_or_else(|| self.expected(&format!("{} or {}", choices[0].0, choices[1].0)))
    }

    fn event_type(&mut self) -> Read<EventType> {
        let (mut guaranteed, mut time_to_live) = (false, Duration::ZERO);
        self.require("{")?;
        let fields = self.members("}", DEPTH_MAX, &mut |parser, attribute| {
            match attribute {
                "storagetype" => guaranteed = parser.choice(&STORAGE)?,
                "timetolive" => {
                    let seconds: u32 = parser.token.parse().map_err(|_| parser.expected("a number of seconds"))?;
                    time_to_live = Duration::from_secs(seconds.into());
                    parser.advance();
                }
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        Ok(EventType { guaranteed, time_to_live, fields })
    }

    /// `attribute` is given each attribute's name in lower case, and says whether it has read its value.
    fn members(
        &mut self,
        end: &str,
        depth: usize,
        attribute: &mut dyn FnMut(&mut Self, &str) -> Read<bool>,
    ) -> Read<Shape> {
        let (mut members, mut taken) = (Vec::new(), std::collections::BTreeSet::new());
        while !self.eat(end) {
            let first = self.advance();
            let word = first.to_ascii_lowercase();
            if self.eat("=") {
                if attribute(self, &word)? {
                    self.require(";")?
                } else {
                    self.skip_through(";")?
                }
                continue;
            }
            let mut shape = match SCALARS.iter().find(|(_, name, _)| *name == word) {
                _ if depth == 0 => return Err(self.expected("less nesting")),
                Some(&(scalar, ..)) => Shape::Scalar(scalar),
                None if word == "struct" => {
                    self.require("{").and_then(|()| self.members("}", depth - 1, &mut |_, _| Ok(false)))?
                }
                None if word == "infoset" => {
                    self.skip_through("}")?;
                    self.eat(";");
                    continue;
                }
                None => return Err(self.mistake_at(first, "expected a field's type, such as int, string or struct")),
            };
            let name = self.name(|name| names::is_word(name) && taken.insert(name.to_owned()), "a new field's name")?;
            for _ in 0..depth.min(8) {
                if self.eat("[") {
                    // A fixed length is not enforced.
                    if self.token.parse::<u32>().is_ok() {
                        self.advance();
                    }
                    shape = self.require("]").map(|()| Shape::Sequence(shape.into()))?;
                }
            }
            if self.token != end {
                self.require(";")?;
            }
            members.push((name.into(), shape));
        }
        Ok(Shape::Struct(members))
    }

    fn group(&mut self) -> Read<Group> {
        let mut group = Group { publish: Vec::new(), subscribe: Vec::new(), ..Group::default() };
        self.require("{")?;
        while !self.eat("}") {
            let attribute = self.advance().to_ascii_lowercase();
            self.require("=")?;
            match &*attribute {
                "lifecycle" => group.explicit_destroy = self.choice(&LIFE_CYCLES)?,
                "storagetype" => group.guaranteed = self.choice(&STORAGE)?,
                "canpublish" => group.publish = self.types()?,
                "cansubscribe" => group.subscribe = self.types()?,
                _ => {}
            }
            self.skip_through(";")?;
        }
        Ok(group)
    }

    fn types(&mut self) -> Read<Vec<String>> {
        let mut types = Vec::new();
        self.require("{")?;
        while !self.eat("}") {
            types.push(self.name(names::is_type_or_wildcard, "a type's name")?);
            self.eat(",");
        }
        Ok(types)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = r#"_fileVersion = 2.1;
        // Orders.
        eventtype Shop::Order {
            storageType = Persistent; timeToLive = 60; description = "a \"}\" b";
            int qty; /* many */ struct { date due; byte data[][4]; } lines[];
        }
        clientgroup "a \"till\"" { lifeCycle = ExplicitDestroy; requiredEncryption = None; canPublish = { Shop::*, Other }; }"#;

    fn parsed(text: &str) -> Read<Definitions> {
        let mut definitions = Definitions::default();
        read(text, &mut definitions).map(|()| definitions)
    }

    #[test]
    fn a_file_reads_the_same_however_it_is_saved_and_once_written_again() {
        let definitions = parsed(FILE).unwrap();
        let (order, till) = (&definitions.types["Shop::Order"], &definitions.groups["a \"till\""]);
        assert_eq!(
            (order.guaranteed, order.time_to_live.as_secs(), order.fields.blank().to_string()),
            (true, 60, r#"{"qty":0,"lines":[]}"#.into())
        );
        assert_eq!((till.explicit_destroy, till.publish.len(), till.subscribe.len()), (true, 2, 0));
        for text in [
            definitions.to_string(),
            format!("\u{FEFF}{}", FILE.replace('\n', "\r\n")),
            FILE.replace('\n', "\r"),
            FILE.replace("int ", "INT "),
        ] {
            assert_eq!(parsed(&text).unwrap(), definitions);
        }
    }

    #[test]
    fn mistakes_are_named_and_no_cut_hangs() {
        for (text, cause) in [
            ("eventtype A { integer a; }", "a field's type"),
            ("eventtype A { int a; long a; }", "a new field's name"),
            ("eventtype A {} eventtype A {}", "a new type's name"),
            ("eventtype A { storageType = Safe; }", "Volatile or Guaranteed"),
            ("eventype A {}", "expected eventtype"),
            (&format!("eventtype A {{ {}", "struct {".repeat(100_000)), "less nesting"),
        ] {
            assert!(parsed(text).unwrap_err().message.contains(cause), "{cause}");
        }
        let cuts = FILE.find("clientgroup").unwrap() + 1..FILE.len();
        assert!(
            cuts.chain(FILE.find("eventtype").unwrap() + 1..FILE.find("lines").unwrap())
                .all(|end| parsed(&FILE[..end]).is_err())
        );
    }
}
