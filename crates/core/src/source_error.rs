//! An error at a line and column of something that a user wrote.

use std::fmt;
use std::ops::Range;

/// The most of a long line that is shown on either side of the mistake.
const CONTEXT_CHARS: usize = 60;

/// A mistake in text that a user wrote, such as a filter or a settings file. It prints as the
/// message, then the line with the spot marked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceError {
    /// What is wrong.
    pub message: String,
    /// The file, if the text came from one.
    pub file: Option<String>,
    /// The line, from 1.
    pub line: usize,
    /// The character in that line, from 1.
    pub column: usize,
    excerpt: String,
}

impl SourceError {
    /// A mistake at the bytes `span` of `text`.
    pub fn new(text: &str, span: Range<usize>, message: impl Into<String>) -> Self {
        let (before, after) = text.split_at(text.floor_char_boundary(span.start));
        let lead: Vec<char> = before.rsplit('\n').next().unwrap_or_default().chars().collect();
        let shown = &lead[lead.len().saturating_sub(CONTEXT_CHARS)..];
        let rest = after.lines().next().unwrap_or_default();
        let width = rest.char_indices().take_while(|&(at, _)| at < span.len()).count().clamp(1, CONTEXT_CHARS);
        let line: String = shown.iter().copied().chain(rest.chars().take(2 * CONTEXT_CHARS)).collect();
        Self {
            message: message.into(),
            file: None,
            line: before.matches('\n').count() + 1,
            column: lead.len() + 1,
            excerpt: format!(
                "\n  {}\n  {}{}",
                line.replace(char::is_control, " "),
                " ".repeat(shown.len()),
                "^".repeat(width)
            ),
        }
    }

    /// Leaves the line out, as it may hold a secret.
    pub fn unquoted(self) -> Self {
        Self { excerpt: String::new(), ..self }
    }

    /// Names the file, unless one is named already.
    pub fn in_file(self, file: impl fmt::Display) -> Self {
        Self { file: self.file.or_else(|| Some(file.to_string())), ..self }
    }
}

impl fmt::Display for SourceError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { message, file, line, column, excerpt } = self;
        match file {
            Some(file) => write!(formatter, "{file}:{line}:{column}: {message}{excerpt}"),
            None => write!(formatter, "{message}{excerpt}"),
        }
    }
}

impl std::error::Error for SourceError {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_marks_the_spot_by_characters() {
        let error = SourceError::new("one\r\né\t= twø more\r\n", 10..14, "no").in_file("f");
        assert_eq!(error.to_string(), "f:2:5: no\n  é = twø more\n      ^^^");
    }
}
