//! The names of types, fields and clients, and the subjects that they stand for.

/// The type of a reply that only acknowledges.
pub const ACK: &str = "Adapter::ack";
/// The type of a reply that reports an error.
pub const ERROR: &str = "Adapter::error";
/// Starts the subject of a published event.
pub const SUBJECT_PREFIX: &str = "aw.";

const NAME_BYTES_MAX: usize = 255;

/// Whether `name` will do for a field, a scope or a type within one.
pub fn is_word(name: &str) -> bool {
    let is_part = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '$' | '\u{A0}'..);
    (1..=NAME_BYTES_MAX).contains(&name.len())
        && !name.starts_with(|first: char| first.is_ascii_digit() || first == '_')
        && name.chars().all(is_part)
}

/// Whether `name` is such a word of only ASCII letters, digits and underscores.
#[inline]
pub fn is_ascii_word(name: &[u8]) -> bool {
    matches!(name, [b'a'..=b'z' | b'A'..=b'Z', ..])
        && name.len() <= NAME_BYTES_MAX
        && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Whether `name` will do for a type, as `Shop::Order` does.
pub fn is_type(name: &str) -> bool {
    name.len() <= NAME_BYTES_MAX && name.split("::").all(is_word)
}

/// Whether `name` is a type's, or is `*` or a scope and `::*`.
pub fn is_type_or_wildcard(name: &str) -> bool {
    name == "*" || is_type(name.strip_suffix("::*").unwrap_or(name))
}

/// Whether `name` will do for a client or a group.
pub fn is_client(name: &str) -> bool {
    (1..=NAME_BYTES_MAX).contains(&name.len())
        && !name.starts_with('#')
        && !name.contains(|letter: char| letter.is_control() || "@/\\".contains(letter))
}

/// Whether all that `narrow` stands for is among what `wide` does. Either may be a wildcard.
pub fn covers(wide: &str, narrow: &str) -> bool {
    wide.strip_suffix('*').map_or(wide == narrow, |scope| narrow.starts_with(scope))
}

/// `prefix` and then the tokens for a type, or the pattern for a wildcard.
pub fn subject(prefix: &str, name: &str) -> String {
    let mut subject = String::with_capacity(prefix.len() + name.len());
    subject.push_str(prefix);
    for word in name.split("::") {
        subject.extend([if word == "*" { ">" } else { word }, "."]);
    }
    subject.pop();
    subject
}

/// The type that the tokens after a subject's prefix stand for.
pub fn type_of(tokens: &str) -> String {
    tokens.replace('.', "::")
}
