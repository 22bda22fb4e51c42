//! Splits a filter's text into tokens.

use std::ops::Range;

/// Where a mistake is, and what it is.
pub(super) type Mistake = (Range<usize>, String);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Word(&'a str),
    Symbol(&'static str),
    Integer(i128),
    Float(f64),
    Char(char),
    Text(String),
    End,
}

/// Longer ones first.
const SYMBOLS: [&str; 30] = [
    "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "<", ">", "=", "!", "&", "|", "^", "~", "+", "-", "*", "/", "%",
    "(", ")", "[", "]", "{", "}", ",", ".", ":",
];

pub(super) fn tokens(text: &str) -> Result<Vec<(Token<'_>, Range<usize>)>, Mistake> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let start = text.len() - rest.len();
        let (token, length) = match first {
            '0'..='9' => number(rest),
            '.' if rest[1..].starts_with(|next: char| next.is_ascii_digit()) => number(rest),
            '"' | '\'' => quoted(rest, first),
            _ if is_word_part(first) => {
                let word = rest.split(|letter| !is_word_part(letter)).next().unwrap_or(rest);
                (Ok(Token::Word(word)), word.len())
            }
            _ => match SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol)) {
                Some(symbol) => (Ok(Token::Symbol(symbol)), symbol.len()),
                None => (Err("this character has no meaning in a filter"), first.len_utf8()),
            },
        };
        let span = start..start + length;
        tokens.push((token.map_err(|message| (span.clone(), message.into()))?, span));
        rest = rest[length..].trim_start();
    }
    tokens.push((Token::End, text.len()..text.len()));
    Ok(tokens)
}

fn is_word_part(letter: char) -> bool {
    letter.is_alphanumeric() || matches!(letter, '_' | '$')
}

fn number(text: &str) -> (Result<Token<'static>, &'static str>, usize) {
    let hex = text.get(..2).is_some_and(|prefix| prefix.eq_ignore_ascii_case("0x"));
    let bytes = text.as_bytes();
    let is_exponent_sign = |at: usize| !hex && matches!(bytes[at], b'+' | b'-') && matches!(bytes[at - 1], b'e' | b'E');
    let length = (0..bytes.len())
        .take_while(|&at| bytes[at].is_ascii_alphanumeric() || bytes[at] == b'.' || is_exponent_sign(at))
        .count();
    let written = &text[..length];
    let token = match hex {
        true => u64::from_str_radix(&written[2..], 16).ok().map(|bits| Token::Integer(bits.into())),
        false if written.bytes().all(|byte| byte.is_ascii_digit()) => written.parse().ok().map(Token::Integer),
        false => written.parse().ok().map(Token::Float),
    };
    (token.ok_or("this is not a number"), length)
}

fn quoted(text: &str, quote: char) -> (Result<Token<'static>, &'static str>, usize) {
    let mut content = String::new();
    let mut letters = text.char_indices().skip(1);
    while let Some((at, letter)) = letters.next() {
        match letter {
            '"' if quote == '"' => return (Ok(Token::Text(content)), at + 1),
            '\'' if quote == '\'' => {
                let one = content.parse().map(Token::Char);
                return (one.map_err(|_| "single quotes hold one character; text needs double quotes"), at + 1);
            }
            '\\' => match letters.next().map(|(_, escaped)| escaped) {
                Some('n') => content.push('\n'),
                Some('t') => content.push('\t'),
                Some(plain @ ('"' | '\'' | '\\')) => content.push(plain),
                // Kept, so that `\d` in a regular expression needs no doubling.
                other => content.extend(['\\'].into_iter().chain(other)),
            },
            _ => content.push(letter),
        }
    }
    (Err("this quote is never closed"), 1)
}
