//! Tokens, after as much of the preprocessor as IDL files use: includes, guards and pragmas.

use std::ops::Range;
use std::path::{Path, PathBuf};

use bellwire_core::SourceError;

use super::IdlError;

/// Marks where an included file begins and ends, since `#pragma prefix` lasts for one file.
pub(super) const FILE_START: &str = "#start";
pub(super) const FILE_END: &str = "#end";

pub(super) struct Token {
    file: usize,
    span: Range<usize>,
    mark: Option<&'static str>,
}

#[derive(Default)]
pub(super) struct Source {
    files: Vec<(PathBuf, String)>,
    pub(super) tokens: Vec<Token>,
    /// Each `#define`, with the tokens that it stands for.
    defined: Vec<(String, Vec<Token>)>,
}

impl Source {
    pub(super) fn read(path: &Path) -> Result<Self, IdlError> {
        let mut source = Self::default();
        source.include(path)?;
        Ok(source)
    }

    pub(super) fn text(&self, token: &Token) -> &str {
        token.mark.unwrap_or(&self.files[token.file].1[token.span.clone()])
    }

    pub(super) fn error(&self, token: &Token, message: impl Into<String>) -> SourceError {
        let (path, text) = &self.files[token.file];
        SourceError::new(text, token.span.clone(), message).in_file(path.display())
    }

    /// Each file is read once, as if it had guards.
    fn include(&mut self, path: &Path) -> Result<(), IdlError> {
        let real = path.canonicalize()?;
        if self.files.iter().any(|(known, _)| known.canonicalize().is_ok_and(|known| known == real)) {
            return Ok(());
        }
        // IDL is Latin-1 by its standard and UTF-8 by habit. Only comments can tell the difference.
        let text = String::from_utf8_lossy(&std::fs::read(path)?).trim_start_matches('\u{FEFF}').to_owned();
        let (file, end) = (self.files.len(), text.len());
        let lines = lines(&text, file);
        self.files.push((path.into(), text));
        self.tokens.push(Token { file, span: 0..0, mark: Some(FILE_START) });
        let mut conditions = Vec::new();
        for line in lines {
            if self.text(&line[0]) == "#" {
                self.directive(line, &mut conditions)?;
            } else if !conditions.contains(&false) {
                for token in line {
                    self.expand(token);
                }
            }
        }
        self.tokens.push(Token { file, span: end..end, mark: Some(FILE_END) });
        Ok(())
    }

    fn expand(&mut self, token: Token) {
        match self.defined.iter().find(|(name, _)| name == self.text(&token)) {
            Some((_, tokens)) => {
                self.tokens.extend(tokens.iter().map(|each| Token { span: each.span.clone(), ..*each }))
            }
            None => self.tokens.push(token),
        }
    }

    fn directive(&mut self, mut line: Vec<Token>, conditions: &mut Vec<bool>) -> Result<(), IdlError> {
        let words: Vec<_> = line[1..].iter().map(|token| self.text(token).to_owned()).collect();
        let is_defined = |name: &str| self.defined.iter().any(|(known, _)| known == name);
        match words.iter().map(String::as_str).filter(|word| !matches!(*word, "(" | ")")).collect::<Vec<_>>()[..] {
            ["ifdef", name] | ["if", "defined", name] => conditions.push(is_defined(name)),
            ["ifndef", name] | ["if", "!", "defined", name] => conditions.push(!is_defined(name)),
            ["if", flag @ ("0" | "1")] => conditions.push(flag == "1"),
            ["if" | "elif", ..] => {
                return Err(self.error(&line[1], "only a single `defined` can be tested here").into());
            }
            ["else", ..] => {
                if let Some(last) = conditions.last_mut() {
                    *last = !*last;
                }
            }
            ["endif", ..] => drop(conditions.pop()),
            _ if conditions.contains(&false) => {}
            ["define", name, ..] => self.defined.push((name.into(), line.split_off(3))),
            ["pragma", "prefix", _] | ["pragma", "ID" | "version", _, .., _] => {
                let end = Token { file: line[0].file, span: line[0].span.clone(), mark: Some(";") };
                self.tokens.extend(line.into_iter().chain([end]));
            }
            ["include", ..] => {
                let name = words[1..].concat();
                let path = self.files[line[0].file].0.with_file_name(name.trim_matches(['"', '<', '>']));
                // Standard files, such as orb.idl, are seldom at hand or needed.
                if path.is_file() {
                    self.include(&path)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// The tokens of each line that has any.
fn lines(text: &str, file: usize) -> Vec<Vec<Token>> {
    let mut lines = vec![Vec::new()];
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let through = |from: usize, end: &str| rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len());
        let is_word_part =
            |letter: char| letter.is_ascii_alphanumeric() || letter == '_' || letter == '.' && first.is_ascii_digit();
        let (length, is_token) = match first {
            '\n' => {
                lines.push(Vec::new());
                (1, false)
            }
            _ if first.is_whitespace() => (first.len_utf8(), false),
            '/' if rest.starts_with("//") => (rest.find('\n').unwrap_or(rest.len()), false),
            '/' if rest.starts_with("/*") => (through(2, "*/"), false),
            '\\' => (through(1, "\n"), false),
            '"' | '\'' => {
                let mut escaped = false;
                let closes = |letter| {
                    let closes = !escaped && letter == first;
                    escaped = !escaped && letter == '\\';
                    closes
                };
                (rest[1..].find(closes).map_or(rest.len(), |at| at + 2), true)
            }
            ':' if rest.starts_with("::") => (2, true),
            _ if is_word_part(first) => (rest.find(|letter| !is_word_part(letter)).unwrap_or(rest.len()), true),
            _ => (first.len_utf8(), true),
        };
        let start = text.len() - rest.len();
        if is_token && let Some(line) = lines.last_mut() {
            line.push(Token { file, span: start..start + length, mark: None });
        }
        rest = &rest[length..];
    }
    lines.retain(|line| !line.is_empty());
    lines
}
