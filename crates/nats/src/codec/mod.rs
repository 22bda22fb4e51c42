//! NATS operations, to and from bytes. The parsers keep no state and copy nothing: given the
//! start of an operation they return it whole, or ask for more.

mod from_client;
mod from_server;
pub mod headers;
mod shortcut;

#[cfg(test)]
mod tests;

pub use from_client::ClientOp;
pub use from_server::ServerOp;

/// The most bytes after the verb in a client's line.
pub const ARGUMENT_BYTES_MAX: usize = 4096;
/// A field of `INFO` that marks a Bellwire broker, and of `CONNECT` that asks for each event once,
/// with all its matching sids between commas.
pub const BELLWIRE_FIELD: &str = "bellwire";

/// A field of `CONNECT` that asks to send and get bodies marked with [`headers::BINARY_LINE`].
pub const BINARY_FIELD: &str = "bellwire_binary";

/// An operation and its length, or `None` if it has not all arrived.
pub type Parsed<T> = Result<Option<(T, usize)>, Violation>;

/// A fault that ends the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    /// An unknown verb, or a payload that is not as long as was said.
    #[error("it sent an unknown operation, or a payload of the wrong length")]
    UnknownOperation,
    /// A payload beyond the limit.
    #[error("it sent a payload larger than the limit")]
    PayloadTooLarge,
    /// A line beyond the limit.
    #[error("it sent a line longer than the limit")]
    LineTooLong,
    /// Arguments that are missing, spare or not numbers.
    #[error("it sent an operation with wrong arguments")]
    BadArguments,
}

/// A message's parts, as `PUB`, `HPUB`, `MSG` and `HMSG` all carry them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The subject.
    pub subject: &'a [u8],
    /// The reply subject; empty for none.
    pub reply: &'a [u8],
    /// The header block, from `NATS/1.0` to the empty line; empty for none.
    pub headers: &'a [u8],
    /// The body.
    pub body: &'a [u8],
}

impl Frame<'_> {
    /// Writes the line of a `MSG` or `HMSG` for `sid`, or with none of a `PUB` or `HPUB`.
    #[inline]
    pub fn write_line(&self, sid: Option<&[u8]>, output: &mut Vec<u8>) {
        if !self.headers.is_empty() {
            output.push(b'H');
        }
        output.extend_from_slice(if sid.is_some() { b"MSG " } else { b"PUB " });
        let mut word = |word: &[u8]| {
            output.extend_from_slice(word);
            output.push(b' ');
        };
        word(self.subject);
        if let Some(sid) = sid {
            word(sid);
        }
        if !self.reply.is_empty() {
            word(self.reply);
        }
        if !self.headers.is_empty() {
            word(itoa::Buffer::new().format(self.headers.len()).as_bytes());
        }
        output.extend_from_slice(itoa::Buffer::new().format(self.headers.len() + self.body.len()).as_bytes());
        output.extend_from_slice(b"\r\n");
    }

    /// Writes what follows the line.
    #[inline(always)]
    pub fn write_payload(&self, output: &mut Vec<u8>) {
        if !self.headers.is_empty() {
            output.extend_from_slice(self.headers);
        }
        output.extend_from_slice(self.body);
        output.extend_from_slice(b"\r\n");
    }
}

/// The verb at the start of `input`, in any letter case, and the rest of its line. One that ends
/// with a space needs a space or tab there.
#[inline]
fn line<'a, T: Copy>(input: &'a [u8], verbs: &[(&[u8], T)], argument_bytes_max: usize) -> Parsed<(T, &'a [u8])> {
    let agrees = |(wanted, got): (&u8, &u8)| *wanted == got.to_ascii_uppercase() || (*wanted, *got) == (b' ', b'\t');
    let known = verbs.iter().find(|(verb, _)| input.starts_with(verb) || verb.iter().zip(input).all(agrees));
    let &(verb, meaning) = known.ok_or(Violation::UnknownOperation)?;
    let rest = input.get(verb.len()..).unwrap_or_default();
    let end = memchr::memchr(b'\n', rest);
    let arguments = &rest[..end.unwrap_or(rest.len())];
    let arguments = arguments.strip_suffix(b"\r").unwrap_or(arguments);
    if arguments.len() > argument_bytes_max {
        return Err(Violation::LineTooLong);
    }
    Ok(end.map(|end| ((meaning, arguments), verb.len() + end + 1)))
}

/// Splits at runs of spaces and tabs, into at most `N` words.
#[inline]
fn words<'a, 'w, const N: usize>(
    mut arguments: &'a [u8],
    words: &'w mut [&'a [u8]; N],
) -> Result<&'w [&'a [u8]], Violation> {
    let mut count = 0;
    while !arguments.is_empty() {
        let length = arguments.iter().position(|byte| matches!(byte, b' ' | b'\t')).unwrap_or(arguments.len());
        if length > 0 {
            *words.get_mut(count).ok_or(Violation::BadArguments)? = &arguments[..length];
            count += 1;
        }
        arguments = arguments.get(length + 1..).unwrap_or_default();
    }
    Ok(&words[..count])
}

/// Up to nine digits, as nats-server takes them.
#[inline]
fn size(digits: &[u8]) -> Option<usize> {
    let add = |size: usize, digit: &u8| digit.is_ascii_digit().then(|| size * 10 + usize::from(digit - b'0'));
    if digits.len() > 9 { None } else { digits.iter().try_fold(0, add) }
}

/// Reads `[reply] [header size] size` from `words`, and then the payload at the start of `input`.
#[inline]
fn frame<'a>(
    subject: &'a [u8],
    words: &[&'a [u8]],
    with_headers: bool,
    input: &'a [u8],
    bytes_max: usize,
) -> Parsed<Frame<'a>> {
    let (reply, headers_len, total) = match (with_headers, words) {
        (false, &[total]) => (&[][..], Some(0), total),
        (false, &[reply, total]) => (reply, Some(0), total),
        (true, &[headers, total]) => (&[][..], size(headers), total),
        (true, &[reply, headers, total]) => (reply, size(headers), total),
        _ => return Err(Violation::BadArguments),
    };
    let (headers_len, total) =
        headers_len.zip(size(total)).filter(|(part, all)| part <= all).ok_or(Violation::BadArguments)?;
    if total > bytes_max {
        return Err(Violation::PayloadTooLarge);
    }
    match input.get(total..) {
        Some([b'\r', b'\n', ..]) => {
            let (headers, body) = input[..total].split_at(headers_len);
            Ok(Some((Frame { subject, reply, headers, body }, total + 2)))
        }
        None | Some([] | [b'\r']) => Ok(None),
        Some(_) => Err(Violation::UnknownOperation),
    }
}
