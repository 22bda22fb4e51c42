//! Values to and from JSON.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use hifijson::num::LexWrite;
use hifijson::str::LexAlloc;
use hifijson::token::Lex;
use hifijson::{Expect, SliceLexer};

use super::{Allowance, Value, ValueError};

/// How deeply JSON may nest.
pub(super) const DEPTH_MAX: usize = 512;
/// A double keeps this many significant digits whatever they are.
const SURE_DIGITS: usize = f64::DIGITS as usize;
/// No double needs more than this many to be written exactly.
const EXACT_DIGITS_MAX: usize = 767;

pub(super) enum Failure {
    Syntax(hifijson::Error),
    Limit(ValueError),
}

impl<E: Into<hifijson::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Syntax(error.into())
    }
}

impl From<Failure> for ValueError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Syntax(error) => Self::new(format_args!("the body is not JSON: {error}")),
            Failure::Limit(error) => error,
        }
    }
}

struct Parser {
    allowance: Allowance,
    /// Whether types will be applied. If so, 0.10000000000000001 may yet be a decimal, and is kept as one.
    typed: bool,
}

pub(super) fn parse(json: &[u8], typed: bool) -> Result<Value, Failure> {
    let parser = &mut Parser { allowance: Allowance::default(), typed };
    SliceLexer::new(json).exactly_one(Lex::ws_peek, |next, lexer| value(next, lexer, DEPTH_MAX, parser))
}

fn value(next: u8, lexer: &mut SliceLexer<'_>, depth: usize, parser: &mut Parser) -> Result<Value, Failure> {
    parser.allowance.spend(1, 0).map_err(Failure::Limit)?;
    let deeper =
        || depth.checked_sub(1).ok_or_else(|| Failure::Limit(ValueError::new("the JSON is nested too deeply")));
    Ok(match next {
        b'0'..=b'9' | b'-' if let Some(number) = short_number(lexer) => match number {
            (digits, 0) => Value::I64(digits),
            (digits, places) => Value::F64(scaled(digits, places)),
        },
        b'0'..=b'9' | b'-' => {
            let (text, parts) = lexer.num_string().validated()?;
            number(text, parts.is_int(), parser.typed)
        }
        b'"' => Value::Text(string(lexer.discarded())?.into_owned()),
        b'[' => {
            let (mut items, depth) = (Vec::new(), deeper()?);
            lexer.discarded().seq(b']', Lex::ws_peek, |next, lexer| {
                // Long lists are mostly of numbers, and those are made in their places.
                match short_number(lexer) {
                    Some((digits, 0)) => items.push(Value::I64(digits)),
                    Some((digits, places)) => items.push(Value::F64(scaled(digits, places))),
                    None => return value(next, lexer, depth, parser).map(|item| items.push(item)),
                }
                parser.allowance.spend(1, 0).map_err(Failure::Limit)
            })?;
            Value::List(items)
        }
        b'{' => {
            let (mut fields, depth) = (Vec::new(), deeper()?);
            lexer.discarded().seq(b'}', Lex::ws_peek, |next, lexer| {
                lexer.expect(|_| Some(next), b'"').ok_or(Expect::String)?;
                let name = string(lexer)?.into();
                lexer.expect(Lex::ws_peek, b':').ok_or(Expect::Colon)?;
                value(lexer.ws_peek().ok_or(Expect::Value)?, lexer, depth, parser)
                    .map(|field| fields.push((name, field)))
            })?;
            Value::Fields(fields)
        }
        _ => lexer.null_or_bool().ok_or(Expect::Value)?.map_or(Value::Null, Value::Bool),
    })
}

/// The rest of a string. Most have no escapes, and need not be read a byte at a time.
fn string<'a>(lexer: &mut SliceLexer<'a>) -> Result<Cow<'a, str>, Failure> {
    let (plain, rest) = lexer.as_slice().split_at(plain_length(lexer.as_slice()));
    if let ([b'"', after @ ..], Ok(text)) = (rest, str::from_utf8(plain)) {
        *lexer = SliceLexer::new(after);
        return Ok(text.into());
    }
    Ok(lexer.str_string()?)
}

/// How many leading bytes stand for themselves in a string. It passes over eight at a time.
#[inline]
fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 0xFF;
    let below = |word: u64, byte: u8| word.wrapping_sub(ONES * u64::from(byte)) & !word & (ONES << 7);
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    let words = bytes.as_chunks().0.iter().map(|&chunk| u64::from_le_bytes(chunk));
    let passed = 8 * words.take_while(|&word| below(word, b' ') | equal(word, b'"') | equal(word, b'\\') == 0).count();
    passed + bytes[passed..].iter().take_while(|byte| !matches!(byte, ..b' ' | b'"' | b'\\')).count()
}

/// Takes a number that has few digits and no exponent, in one pass. It gives the digits, and how many follow the point.
#[inline(always)]
fn short_number(lexer: &mut SliceLexer<'_>) -> Option<(i64, usize)> {
    let mut rest = lexer.as_slice();
    let is_negative = rest.strip_prefix(b"-").map(|unsigned| rest = unsigned).is_some();
    let (starts_with_zero, mut digits) = (rest.first() == Some(&b'0'), 0_i64);
    let mut take_digits = |rest: &mut &[u8]| {
        let before = rest.len();
        while let [digit @ b'0'..=b'9', after @ ..] = *rest {
            (digits, *rest) = (digits.wrapping_mul(10).wrapping_add((digit - b'0').into()), after);
        }
        Some(before - rest.len()).filter(|&count| count > 0)
    };
    let whole = take_digits(&mut rest).filter(|&count| count == 1 || !starts_with_zero)?;
    let places =
        rest.strip_prefix(b".").map(|fraction| rest = fraction).map_or(Some(0), |()| take_digits(&mut rest))?;
    if whole + places > SURE_DIGITS || matches!(rest, [b'e' | b'E', ..]) || is_negative && digits == 0 {
        return None;
    }
    *lexer = SliceLexer::new(rest);
    Some((if is_negative { -digits } else { digits }, places))
}

/// Both operands are exact, so the quotient is the nearest double.
#[inline(always)]
fn scaled(digits: i64, places: usize) -> f64 {
    const POWERS: [f64; SURE_DIGITS] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    digits as f64 / POWERS[places]
}

fn number(text: &str, is_integer: bool, typed: bool) -> Value {
    let exact = match is_integer {
        true => text.parse().map(Value::I64).or_else(|_| text.parse().map(Value::U64)).ok(),
        false => text.parse().ok().filter(|&double| stands_for(text, double, !typed)).map(Value::F64),
    };
    exact.unwrap_or_else(|| Value::Decimal(text.into()))
}

/// A number's digits, without its sign, point, exponent, and leading and trailing zeros.
fn significant_digits(text: &str) -> impl Iterator<Item = u8> + Clone {
    let mantissa = text.split(['e', 'E']).next().unwrap_or(text);
    mantissa.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit)
}

/// Whether `text` is the shortest way to write `double`, or with `any_length` a way, and not a
/// number that was rounded to get it.
pub(super) fn stands_for(text: &str, double: f64, any_length: bool) -> bool {
    let digits = significant_digits(text);
    match digits.clone().count() {
        0 => true,
        ..=SURE_DIGITS if double.is_normal() => true,
        count @ ..=EXACT_DIGITS_MAX if double.is_finite() => {
            let is = |written: &str| significant_digits(written).eq(digits.clone());
            is(zmij::Buffer::new().format_finite(double)) || any_length && is(&format!("{double:.*e}", count - 1))
        }
        _ => false,
    }
}

pub(super) fn write(value: &Value, output: &mut Vec<u8>) {
    let mut put = |text: &str| output.extend_from_slice(text.as_bytes());
    match value {
        Value::Null => put("null"),
        Value::Bool(flag) => put(if *flag { "true" } else { "false" }),
        Value::U64(number) => put(itoa::Buffer::new().format(*number)),
        Value::U8(_) | Value::I16(_) | Value::U16(_) | Value::I32(_) | Value::U32(_) | Value::I64(_) => {
            put(itoa::Buffer::new().format(value.as_integer().unwrap_or_default() as i64));
        }
        Value::F32(number) if number.is_finite() => put(zmij::Buffer::new().format_finite(*number)),
        Value::F64(number) if number.is_finite() => put(zmij::Buffer::new().format_finite(*number)),
        Value::F32(number) => write_text(non_finite_name((*number).into()), output),
        Value::F64(number) => write_text(non_finite_name(*number), output),
        Value::Decimal(text) => put(text),
        Value::Char(letter) => write_text(letter.encode_utf8(&mut [0; 4]), output),
        Value::Text(text) | Value::Time(text) => write_text(text, output),
        Value::Bytes(bytes) => ["\"", &BASE64_STANDARD.encode(bytes), "\""].into_iter().for_each(put),
        Value::Ip(address) => write_text(&address.to_string(), output),
        Value::List(items) => write_each(items, *b"[]", output, write),
        Value::Fields(fields) => write_each(fields, *b"{}", output, |(name, field), output| {
            write_text(name, output);
            output.push(b':');
            write(field, output);
        }),
    }
}

/// JSON has no such numbers. These are the strings that JavaScript and Python read as them.
pub(super) const NON_FINITE: [(&str, f64); 3] =
    [("NaN", f64::NAN), ("Infinity", f64::INFINITY), ("-Infinity", f64::NEG_INFINITY)];

fn non_finite_name(number: f64) -> &'static str {
    NON_FINITE.iter().find(|(_, known)| *known == number).unwrap_or(&NON_FINITE[0]).0
}

fn write_each<T>(items: &[T], [open, close]: [u8; 2], output: &mut Vec<u8>, write: impl Fn(&T, &mut Vec<u8>)) {
    output.push(open);
    for (index, item) in items.iter().enumerate() {
        output.extend((index > 0).then_some(b','));
        write(item, output);
    }
    output.push(close);
}

fn write_text(text: &str, output: &mut Vec<u8>) {
    output.push(b'"');
    let mut rest = text.as_bytes();
    loop {
        output.extend_from_slice(rest.split_off(..plain_length(rest)).unwrap_or_default());
        match rest.split_off_first() {
            None => break,
            Some(b'\n') => output.extend_from_slice(b"\\n"),
            Some(&plain @ (b'"' | b'\\')) => output.extend_from_slice(&[b'\\', plain]),
            Some(control) => output.extend_from_slice(format!("\\u{control:04x}").as_bytes()),
        }
    }
    output.push(b'"');
}
