//! The one subject space: tokens between dots, with `*` for one token and a final `>` for the rest.

use std::fmt::Write;

/// The longest subject or pattern.
pub const SUBJECT_BYTES_MAX: usize = 4096;
/// The most tokens in a pattern, which bounds the depth of the router's tree.
pub const PATTERN_TOKENS_MAX: usize = 256;

/// Replies go to subjects that start with this. Anybody who knows such a subject may use it.
pub const INBOX_PREFIX: &[u8] = b"_INBOX.";

/// Why some text is not a subject or a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SubjectError {
    /// It is empty, or has a dot at an end or next to another.
    #[error("a subject cannot have an empty token")]
    EmptyToken,
    /// It holds a space, a tab or a line end.
    #[error("a subject cannot contain white space")]
    WhiteSpace,
    /// Something follows `>`.
    #[error("`>` must be the last token of a pattern")]
    RestNotLast,
    /// It is longer than [`SUBJECT_BYTES_MAX`].
    #[error("a subject is limited to {SUBJECT_BYTES_MAX} bytes")]
    TooLong,
    /// It has more than [`PATTERN_TOKENS_MAX`] tokens.
    #[error("a pattern is limited to {PATTERN_TOKENS_MAX} tokens")]
    TooManyTokens,
}

/// Checks a subject to publish on. There, `*` and `>` are ordinary text.
#[inline]
pub fn check(subject: &[u8]) -> Result<(), SubjectError> {
    if subject.len() > SUBJECT_BYTES_MAX {
        return Err(SubjectError::TooLong);
    }
    let mut previous = b'.';
    for &byte in subject {
        match byte {
            b'.' if previous == b'.' => return Err(SubjectError::EmptyToken),
            b' ' | b'\t' | b'\r' | b'\n' => return Err(SubjectError::WhiteSpace),
            _ => previous = byte,
        }
    }
    if previous == b'.' {
        return Err(SubjectError::EmptyToken);
    }
    Ok(())
}

/// A checked pattern to subscribe with.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern(Box<[u8]>);

impl Pattern {
    /// Checks `text` as a pattern.
    pub fn new(text: impl AsRef<[u8]>) -> Result<Self, SubjectError> {
        let text = text.as_ref();
        check(text)?;
        if tokens(text).count() > PATTERN_TOKENS_MAX {
            return Err(SubjectError::TooManyTokens);
        }
        if tokens(text).rev().skip(1).any(|token| token == b">") {
            return Err(SubjectError::RestNotLast);
        }
        Ok(Self(text.into()))
    }

    /// The pattern `>`, which matches every subject.
    pub fn all() -> Self {
        Self(Box::new(*b">"))
    }

    /// What every subject that it matches starts with: all that is before its first wildcard.
    pub fn literal_prefix(&self) -> &[u8] {
        let literal = tokens(&self.0).take_while(|token| !matches!(*token, b"*" | b">"));
        &self.0[..literal.map(|token| token.len() + 1).sum::<usize>().min(self.0.len())]
    }

    /// Whether some subject matches both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (mut own, mut others) = (tokens(&self.0), tokens(&other.0));
        loop {
            match (own.next(), others.next()) {
                (None, None) | (Some(b">"), Some(_)) | (Some(_), Some(b">")) => return true,
                (Some(a), Some(b)) if a == b || a == b"*" || b == b"*" => {}
                _ => return false,
            }
        }
    }

    /// The pattern as written.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The pattern as the log or the status may show it: see [`redact`].
    pub fn redacted(&self) -> String {
        redact(&self.0)
    }

    /// Whether an event published on `subject` matches.
    pub fn matches(&self, subject: &[u8]) -> bool {
        let mut given = tokens(subject);
        for wanted in tokens(&self.0) {
            match (wanted, given.next()) {
                (b">", Some(_)) => return true,
                (b"*", Some(_)) => {}
                (_, Some(token)) if token == wanted => {}
                _ => return false,
            }
        }
        given.next().is_none()
    }

    /// Whether this matches all that the pattern `narrow` does.
    pub fn covers(&self, narrow: &[u8]) -> bool {
        let has_rest = |text| tokens(text).next_back() == Some(b">");
        self.matches(narrow) && (has_rest(&self.0) || !has_rest(narrow))
    }
}

/// A subject for the log or the status: on one line, and with an inbox's name left out, since that is a secret.
pub fn redact(subject: &[u8]) -> String {
    let name_start = memchr::memmem::find(subject, INBOX_PREFIX).map(|at| at + INBOX_PREFIX.len());
    let shown = String::from_utf8_lossy(&subject[..name_start.unwrap_or(subject.len())]).replace(char::is_control, " ");
    if name_start.is_some() { shown + "…" } else { shown }
}

pub(crate) fn tokens(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split(|&byte| byte == b'.')
}

/// Turns a protocol's own name into subject tokens, reversibly.
///
/// Dots still separate tokens. `%`, blanks, control characters and a token that is a wildcard
/// become `%XX`, and an empty token becomes `%`.
pub fn escape(name: &str) -> String {
    let mut subject = String::with_capacity(name.len());
    for token in name.split('.') {
        if !subject.is_empty() {
            subject.push('.');
        }
        if token.is_empty() {
            subject.push('%');
        }
        let wildcard = matches!(token, "*" | ">");
        for letter in token.chars() {
            if wildcard || matches!(letter, '%' | ' ') || letter.is_ascii_control() {
                let _ = write!(subject, "%{:02X}", letter as u8);
            } else {
                subject.push(letter);
            }
        }
    }
    subject
}

/// Whether a subject or a pattern is one of the broker's own.
#[inline]
pub fn is_brokers_own(subject: &[u8]) -> bool {
    subject.starts_with(b"$BW.")
}

/// Whether a subject or a pattern is an inbox or the broker's own. Those carry answers, and no stream stores them.
#[inline]
pub fn is_private(subject: &[u8]) -> bool {
    is_brokers_own(subject) || subject.starts_with(INBOX_PREFIX)
}

/// Whether any of its tokens is a wildcard.
pub fn has_wildcard(subject: &[u8]) -> bool {
    tokens(subject).any(|token| token == b"*" || token == b">")
}

/// As [`escape`], but dots are escaped too, so the name is one token.
pub fn escape_token(name: &str) -> String {
    escape(name).replace('.', "%2E")
}

/// Undoes [`escape`] for one token. A `%` that it would not have written stands for itself.
pub fn unescape_token(token: &[u8]) -> Vec<u8> {
    let mut parts = token.split(|&byte| byte == b'%');
    let mut name = parts.next().unwrap_or_default().to_vec();
    for part in parts.filter(|_| token != b"%") {
        let escaped = |(digits, rest)| Some((u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?, rest));
        let (byte, rest) = part.split_at_checked(2).and_then(escaped).unwrap_or((b'%', part));
        name.push(byte);
        name.extend_from_slice(rest);
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_subjects_name_their_fault() {
        for text in ["", ".", "a.", ".a", "a..b"] {
            assert_eq!(check(text.as_bytes()), Err(SubjectError::EmptyToken));
        }
        assert_eq!(check(b"a b"), Err(SubjectError::WhiteSpace));
        assert_eq!(check(&[b'a'; SUBJECT_BYTES_MAX]), Ok(()));
        assert_eq!(check(&[b'a'; SUBJECT_BYTES_MAX + 1]), Err(SubjectError::TooLong));
        assert_eq!(Pattern::new("a.>.b"), Err(SubjectError::RestNotLast));
        let deep = "a.".repeat(PATTERN_TOKENS_MAX) + "a";
        assert_eq!(Pattern::new(&deep), Err(SubjectError::TooManyTokens));
        assert!(Pattern::new(&deep[2..]).is_ok());
    }

    #[test]
    fn wildcards_stand_for_whole_tokens() {
        let matches = |pattern, subject: &str| Pattern::new(pattern).unwrap().matches(subject.as_bytes());
        assert!(matches("a.*", "a.b") && !matches("a.*", "a") && !matches("a.*", "a.b.c"));
        assert!(matches("a.>", "a.b") && matches("a.>", "a.b.c") && !matches("a.>", "a"));
        assert!(matches("a*", "a*") && !matches("a*", "ab"));
    }

    #[test]
    fn every_name_escapes_to_its_own_literal_subject() {
        assert_eq!(escape("my domain..*.50%"), "my%20domain.%.%2A.50%25");
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let letters = ['.', '*', '>', '%', ' ', '\n', '2', 'A', 'é'];
            let name: String = (0..random.usize(..6)).map(|_| letters[random.usize(..9)]).collect();
            let subject = escape(&name);
            assert_eq!(check(subject.as_bytes()), Ok(()), "{name:?}");
            assert!(subject.split('.').all(|token| token != "*" && token != ">"));
            let back: Vec<_> = tokens(subject.as_bytes()).map(unescape_token).collect();
            assert_eq!(back.join(&b'.'), name.as_bytes());
        }
    }
}
