use std::collections::BTreeMap;
use std::sync::Arc;

use bellwire_core::SourceError;

use super::IdlError;
use super::lexer::{FILE_END, FILE_START, Source, Token};
use crate::any::{Case, FIXED_DIGITS_MAX, Named, Scalar, Schema};

const NESTING_MAX: usize = 64;
/// How many of a file's types an error lists.
const SUGGESTIONS_MAX: usize = 12;

/// Longer spellings first.
const BASIC_TYPES: [(&[&str], Schema); 14] = [
    (&["unsigned", "long", "long"], Schema::Scalar(Scalar::ULongLong)),
    (&["unsigned", "long"], Schema::Scalar(Scalar::ULong)),
    (&["unsigned", "short"], Schema::Scalar(Scalar::UShort)),
    (&["long", "long"], Schema::Scalar(Scalar::LongLong)),
    (&["long", "double"], Schema::Scalar(Scalar::LongDouble)),
    (&["long"], Schema::Scalar(Scalar::Long)),
    (&["short"], Schema::Scalar(Scalar::Short)),
    (&["float"], Schema::Scalar(Scalar::Float)),
    (&["double"], Schema::Scalar(Scalar::Double)),
    (&["boolean"], Schema::Scalar(Scalar::Boolean)),
    (&["char"], Schema::Scalar(Scalar::Char)),
    (&["octet"], Schema::Scalar(Scalar::Octet)),
    (&["wchar"], Schema::WideChar),
    (&["any"], Schema::Any),
];

type Parsed<T> = Result<T, SourceError>;

#[derive(Clone)]
enum Definition {
    Type(Schema),
    Constant(i128),
}

/// `#pragma ID` and `#pragma version` come after the types that they name, so a first pass finds them.
pub(super) fn find(source: &Source, name: &str) -> Result<Schema, IdlError> {
    let first = Parser::run(source, BTreeMap::new())?;
    let parser = Parser::run(source, first.ids)?;
    match parser.definitions.get(name.trim().trim_start_matches("::")).cloned().transpose()? {
        Some(Definition::Type(schema)) => parser.completed(&schema, &mut Vec::new()),
        Some(Definition::Constant(_)) | None => {
            let types =
                parser.definitions.into_iter().filter(|(_, definition)| matches!(definition, Ok(Definition::Type(_))));
            Err(IdlError::NoSuchType(types.map(|(name, _)| name).take(SUGGESTIONS_MAX).collect()))
        }
    }
}

struct Parser<'a> {
    source: &'a Source,
    next: usize,
    scope: Vec<&'a str>,
    /// The prefix in force, with the depth of the scope that it was set in; then the same for outer files and scopes.
    prefixes: Vec<(&'a str, usize)>,
    /// By full name. One that could not be understood keeps its error for whoever uses it.
    definitions: BTreeMap<String, Parsed<Definition>>,
    /// Repository ids by full name, with pragmas applied.
    ids: BTreeMap<String, Arc<str>>,
    /// The first name in the current declaration that could not be used.
    trouble: Option<SourceError>,
    nesting: usize,
}

impl<'a> Parser<'a> {
    fn run(source: &'a Source, ids: BTreeMap<String, Arc<str>>) -> Parsed<Self> {
        let (scope, prefixes, definitions) = (Vec::new(), vec![("", 0)], BTreeMap::new());
        let mut parser = Self { source, next: 0, scope, prefixes, definitions, ids, trouble: None, nesting: 0 };
        while parser.next < source.tokens.len() {
            parser.declaration()?;
        }
        Ok(parser)
    }

    /// `schema` with each type that was only declared when it was used put in, unless that would recur.
    fn completed(&self, schema: &Schema, enclosing: &mut Vec<Arc<str>>) -> Result<Schema, IdlError> {
        if let Schema::Recursion(id) = schema
            && !enclosing.contains(id)
        {
            let name = self.ids.iter().find_map(|(name, known)| (known == id).then_some(name));
            return match name.and_then(|name| self.definitions.get(name)).cloned().transpose()? {
                Some(Definition::Type(defined)) if defined != *schema => self.completed(&defined, enclosing),
                _ => Err(IdlError::Undefined(id.to_string())),
            };
        }
        let depth = enclosing.len();
        enclosing.extend(schema.record_id().cloned());
        let completed = schema.map_parts(&mut |part| self.completed(part, enclosing));
        enclosing.truncate(depth);
        completed
    }

    fn token(&self) -> &'a Token {
        &self.source.tokens[self.next.min(self.source.tokens.len() - 1)]
    }

    fn peek(&self) -> &'a str {
        self.source.text(self.token())
    }

    fn take(&mut self) -> &'a str {
        let text = self.peek();
        self.next += 1;
        text
    }

    fn error(&self, message: impl Into<String>) -> SourceError {
        self.source.error(self.token(), message)
    }

    fn eat(&mut self, text: &str) -> bool {
        self.eat_all(&[text])
    }

    fn eat_all(&mut self, texts: &[&str]) -> bool {
        let coming = self.source.tokens.iter().skip(self.next).take(texts.len());
        let found = coming.map(|token| self.source.text(token)).eq(texts.iter().copied());
        self.next += if found { texts.len() } else { 0 };
        found
    }

    fn require(&mut self, text: &str) -> Parsed<()> {
        if self.eat(text) { Ok(()) } else { Err(self.error(format!("expected `{text}`"))) }
    }

    /// A leading underscore only keeps a name from being a keyword.
    fn name(&mut self) -> Parsed<&'a str> {
        if !self.peek().starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') {
            return Err(self.error("expected a name"));
        }
        let name = self.take();
        Ok(name.strip_prefix('_').unwrap_or(name))
    }

    fn nested<T>(&mut self, inside: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.nesting += 1;
        let parsed =
            if self.nesting > NESTING_MAX { Err(self.error("this is nested too deeply")) } else { inside(self) };
        self.nesting -= 1;
        parsed
    }

    /// Parses `{ item… }` as the scope `name`.
    fn block(&mut self, name: &'a str, mut item: impl FnMut(&mut Self) -> Parsed<()>) -> Parsed<()> {
        self.require("{")?;
        self.scope.push(name);
        self.prefixes.extend(self.prefixes.last().copied());
        while !self.eat("}") {
            if self.next >= self.source.tokens.len() {
                return Err(self.error("expected `}`"));
            }
            self.nested(&mut item)?;
        }
        self.prefixes.pop();
        self.scope.pop();
        Ok(())
    }

    fn full_name(&self, name: &str) -> String {
        [&self.scope[..], &[name]].concat().join("::")
    }

    fn named<T>(&mut self, name: &str, content: T) -> Arc<Named<T>> {
        let (prefix, depth) = self.prefixes.last().copied().unwrap_or_default();
        let parts = [prefix].into_iter().chain(self.scope.iter().copied().skip(depth)).chain([name]);
        let id = format!("IDL:{}:1.0", parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/"));
        let id = self.ids.entry(self.full_name(name)).or_insert(id.into()).clone();
        Arc::new(Named { id, name: name.into(), content })
    }

    fn define(&mut self, name: &str, definition: Definition) {
        self.definitions.insert(self.full_name(name), self.trouble.clone().map_or(Ok(definition), Err));
    }

    fn define_type(&mut self, name: &str, schema: Schema) -> Schema {
        self.define(name, Definition::Type(schema.clone()));
        schema
    }

    /// Reads a scoped name, and finds its full name by looking outwards.
    fn resolve(&mut self) -> Parsed<Parsed<String>> {
        let (first, depths) = (self.token(), if self.eat("::") { 0 } else { self.scope.len() });
        let mut parts = vec![self.name()?];
        while self.eat("::") {
            parts.push(self.name()?);
        }
        let mut candidates = (0..=depths).rev().map(|depth| [&self.scope[..depth], &parts].concat().join("::"));
        let missing = || {
            self.source.error(first, format!("{} is not defined here, or is not a supported type", parts.join("::")))
        };
        Ok(candidates.find(|candidate| self.definitions.contains_key(candidate)).ok_or_else(missing))
    }

    /// What a scoped name stands for. If it cannot be used, that is noted and parsing goes on.
    fn lookup(&mut self) -> Parsed<Option<Definition>> {
        let found = self.resolve()?.and_then(|name| self.definitions[&name].clone());
        Ok(found.map_err(|error| self.trouble = self.trouble.take().or(Some(error))).ok())
    }

    fn declaration(&mut self) -> Parsed<()> {
        self.trouble = None;
        match self.take() {
            FILE_START => self.prefixes.push(("", 0)),
            FILE_END => _ = self.prefixes.pop(),
            "local" | "abstract" => {}
            _ => {
                self.next -= 1;
                self.definition()?;
                self.require(";")?;
            }
        }
        Ok(())
    }

    fn definition(&mut self) -> Parsed<()> {
        let start = self.next;
        match self.take() {
            "#" => self.pragma()?,
            "module" => self.name().and_then(|name| self.block(name, Self::declaration))?,
            "interface" => self.interface()?,
            "typedef" => {
                let base = self.schema()?;
                for (name, schema) in self.declarators(&base)? {
                    let alias = Schema::Alias(self.named(name, schema));
                    self.define_type(name, alias);
                }
            }
            "const" => self.constant()?,
            "struct" | "union" | "enum" => {
                self.next = start;
                self.schema()?;
            }
            "}" => return Err(self.source.error(&self.source.tokens[start], "this closes nothing")),
            _ => {
                self.next = start;
                self.skip_to_end();
            }
        }
        Ok(())
    }

    fn skip_to_end(&mut self) {
        let mut depth = 0_usize;
        while self.next < self.source.tokens.len() && !(depth == 0 && matches!(self.peek(), ";" | "}")) {
            match self.take() {
                "{" => depth += 1,
                "}" => depth -= 1,
                _ => {}
            }
        }
    }

    fn pragma(&mut self) -> Parsed<()> {
        if self.eat_all(&["pragma", "prefix"]) {
            let prefix = (self.take().trim_matches('"'), self.scope.len());
            if let Some(last) = self.prefixes.last_mut() {
                *last = prefix;
            }
            return Ok(());
        }
        let is_id = self.eat_all(&["pragma", "ID"]) || !self.eat_all(&["pragma", "version"]);
        let (name, text) = (self.resolve()?, self.take().trim_matches('"'));
        if let Some(id) = name.ok().and_then(|name| self.ids.get_mut(&name)) {
            *id = if is_id {
                text.into()
            } else {
                format!("{}:{text}", id.rsplit_once(':').unwrap_or_default().0).into()
            };
        }
        Ok(())
    }

    fn interface(&mut self) -> Parsed<()> {
        let name = self.name()?;
        let reference = Schema::Reference(self.named(name, ()));
        self.define_type(name, reference);
        let mut more_bases = self.eat(":");
        while more_bases {
            // A base's types can be used by their own names.
            let base = self.resolve()?.unwrap_or_default() + "::";
            let inherited =
                self.definitions.iter().filter_map(|(full, definition)| Some((full.strip_prefix(&base)?, definition)));
            let inherited: Vec<_> =
                inherited.map(|(own, it)| (self.full_name(&format!("{name}::{own}")), it.clone())).collect();
            self.definitions.extend(inherited);
            more_bases = self.eat(",");
        }
        if self.peek() == ";" { Ok(()) } else { self.block(name, Self::declaration) }
    }

    /// Only integers matter to types. Any other constant is passed over.
    fn constant(&mut self) -> Parsed<()> {
        self.schema()?;
        let name = self.name()?;
        self.require("=")?;
        let start = self.next;
        match self.sum() {
            Ok(value) if self.peek() == ";" => self.define(name, Definition::Constant(value)),
            _ => {
                self.next = start;
                self.skip_to_end();
            }
        }
        Ok(())
    }

    fn sum(&mut self) -> Parsed<i128> {
        let mut sum = self.product()?;
        while let sign @ ("+" | "-") = self.peek() {
            self.next += 1;
            sum = sum.saturating_add(self.product()?.saturating_mul(if sign == "-" { -1 } else { 1 }));
        }
        Ok(sum)
    }

    fn product(&mut self) -> Parsed<i128> {
        let mut product = self.nested(Self::number)?;
        while let Some(operator) =
            [&["*"][..], &["/"], &["<", "<"]].into_iter().position(|spelling| self.eat_all(spelling))
        {
            let right = self.nested(Self::number)?;
            let shifted = || product.checked_mul(2_i128.checked_pow(right.try_into().ok()?)?);
            let result = [product.checked_mul(right), product.checked_div(right), shifted()][operator];
            product = result.ok_or_else(|| self.error("what comes before this cannot be worked out"))?;
        }
        Ok(product)
    }

    fn number(&mut self) -> Parsed<i128> {
        let (text, wrong) = (self.peek(), self.error("expected a whole number"));
        if text == "::"
            || text.starts_with(|first: char| first.is_ascii_alphabetic()) && !matches!(text, "TRUE" | "FALSE")
        {
            return match self.lookup()? {
                Some(Definition::Constant(value)) => Ok(value),
                Some(Definition::Type(_)) => Err(wrong),
                None => Ok(1),
            };
        }
        match self.take().as_bytes() {
            b"-" => self.nested(Self::number).map(i128::saturating_neg),
            b"(" => self.sum().and_then(|inside| self.require(")").map(|()| inside)),
            b"TRUE" | b"FALSE" => Ok((text == "TRUE").into()),
            &[b'\'', letter, b'\''] => Ok(letter.into()),
            [b'0', b'x' | b'X', ..] => i128::from_str_radix(&text[2..], 16).or(Err(wrong)),
            digits => i128::from_str_radix(text, if digits.starts_with(b"0") { 8 } else { 10 }).or(Err(wrong)),
        }
    }

    fn count(&mut self, most: u32) -> Parsed<u32> {
        let wrong = self.error(format!("expected a number from 1 to {most}"));
        self.sum()?.try_into().ok().filter(|count| (1..=most).contains(count)).ok_or(wrong)
    }

    /// An optional bound after `opening`, and then the `>` if anything was `opened`.
    fn bound(&mut self, opening: &str, opened: bool) -> Parsed<u32> {
        let bound = if self.eat(opening) { self.count(u32::MAX)? } else { 0 };
        if opened || bound > 0 {
            self.require(">")?;
        }
        Ok(bound)
    }

    fn declarators(&mut self, base: &Schema) -> Parsed<Vec<(&'a str, Schema)>> {
        let mut declared = Vec::new();
        while declared.is_empty() || self.eat(",") {
            let (name, mut lengths) = (self.name()?, Vec::new());
            while lengths.len() < NESTING_MAX && self.eat("[") {
                lengths.push(self.count(u32::MAX)?);
                self.require("]")?;
            }
            let array = |element: Schema, length| Schema::Array { element: element.into(), length };
            declared.push((name, lengths.into_iter().rfold(base.clone(), array)));
        }
        Ok(declared)
    }

    fn schema(&mut self) -> Parsed<Schema> {
        if let Some((_, basic)) = BASIC_TYPES.into_iter().find(|(spelling, _)| self.eat_all(spelling)) {
            return Ok(basic);
        }
        let start = self.next;
        Ok(match self.take() {
            "string" => Schema::Text { bound: self.bound("<", false)? },
            "wstring" => Schema::WideText { bound: self.bound("<", false)? },
            "Object" => Schema::Reference(
                Named { id: "IDL:omg.org/CORBA/Object:1.0".into(), name: "Object".into(), content: () }.into(),
            ),
            "sequence" => {
                self.require("<")?;
                Schema::Sequence { element: self.nested(Self::schema)?.into(), bound: self.bound(",", true)? }
            }
            "fixed" if self.eat("<") => {
                let digits = self.count(FIXED_DIGITS_MAX.into())? as u16;
                self.require(",")?;
                let scale = if self.eat("0") { 0 } else { self.count(digits.into())? as u16 };
                self.require(">").map(|()| Schema::Fixed { digits, scale })?
            }
            "enum" => self.enumeration()?,
            keyword @ ("struct" | "union") => {
                let name = self.name()?;
                let id = self.named(name, ()).id.clone();
                let declared = self.define_type(name, Schema::Recursion(id));
                let schema = match keyword {
                    _ if self.peek() == ";" => declared,
                    "struct" => self.structure(name)?,
                    _ => self.union(name)?,
                };
                self.define_type(name, schema)
            }
            _ => {
                self.next = start;
                let wrong = self.error("expected a type");
                match self.lookup()? {
                    Some(Definition::Type(schema)) => schema,
                    Some(Definition::Constant(_)) => return Err(wrong),
                    None => Schema::Null,
                }
            }
        })
    }

    fn enumeration(&mut self) -> Parsed<Schema> {
        let (name, mut names) = (self.name()?, Vec::new());
        self.require("{")?;
        while names.is_empty() || self.eat(",") {
            let enumerator = self.name()?;
            self.define(enumerator, Definition::Constant(names.len() as i128));
            names.push(enumerator.to_owned());
        }
        self.require("}")?;
        let schema = Schema::Enum(self.named(name, names));
        Ok(self.define_type(name, schema))
    }

    fn members(&mut self) -> Parsed<Vec<(String, Schema)>> {
        let wrong = self.error("a type can contain itself only through a sequence");
        let base = Some(self.schema()?).filter(|base| !matches!(base, Schema::Recursion(_))).ok_or(wrong)?;
        let members = self.declarators(&base)?.into_iter().map(|(name, of)| (name.to_owned(), of)).collect();
        self.require(";").map(|()| members)
    }

    fn structure(&mut self, name: &'a str) -> Parsed<Schema> {
        let mut members = Vec::new();
        self.block(name, |parser| parser.members().map(|more| members.extend(more)))?;
        Ok(Schema::Struct(self.named(name, members)))
    }

    fn union(&mut self, name: &'a str) -> Parsed<Schema> {
        self.require("switch").and_then(|()| self.require("("))?;
        let (discriminator, mut cases) = (self.nested(Self::schema)?, Vec::new());
        self.require(")")?;
        self.block(name, |parser| {
            let mut labels = Vec::new();
            while labels.is_empty() || matches!(parser.peek(), "case" | "default") {
                labels.push(match parser.eat("default") {
                    true => None,
                    false => Some(parser.require("case").and_then(|()| parser.sum())? as u64),
                });
                parser.require(":")?;
            }
            for (name, of) in parser.members()? {
                cases.extend(labels.iter().map(|&label| Case { label, name: name.clone(), of: of.clone() }));
            }
            Ok(())
        })?;
        Ok(Schema::Union(self.named(name, (discriminator, cases))))
    }
}
