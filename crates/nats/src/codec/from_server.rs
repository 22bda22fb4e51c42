use super::shortcut::{self, Message};
use super::{Frame, Parsed, Violation, frame, line, words};

/// A cluster's `INFO` lists its servers, so its line can be long.
const ARGUMENT_BYTES_MAX: usize = 1 << 20;
/// More than any body that a broker makes of another protocol's.
const PAYLOAD_BYTES_MAX: usize = 512 << 20;

/// What a server sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerOp<'a> {
    /// Its description, as JSON.
    Info(&'a [u8]),
    /// `MSG` or `HMSG`, with the subscription's sid.
    Message(Frame<'a>, &'a [u8]),
    /// Asks for a `PONG`.
    Ping,
    /// Answers a `PING`.
    Pong,
    /// Acknowledges an operation of a verbose client.
    Ok,
    /// Reports an error, without the quotes.
    Error(&'a [u8]),
}

#[derive(Clone, Copy)]
enum Verb {
    Message { with_headers: bool },
    Info,
    Error,
    Bare(ServerOp<'static>),
}

const VERBS: [(&[u8], Verb); 7] = [
    (b"MSG ", Verb::Message { with_headers: false }),
    (b"HMSG ", Verb::Message { with_headers: true }),
    (b"PING", Verb::Bare(ServerOp::Ping)),
    (b"PONG", Verb::Bare(ServerOp::Pong)),
    (b"+OK", Verb::Bare(ServerOp::Ok)),
    (b"INFO", Verb::Info),
    (b"-ERR", Verb::Error),
];

impl<'a> ServerOp<'a> {
    /// Parses the operation at the start of `input`.
    #[inline(always)]
    pub fn parse(input: &'a [u8]) -> Parsed<Self> {
        match shortcut::message(input, b"MSG ", PAYLOAD_BYTES_MAX) {
            Some(Message { frame, sid, length, .. }) => Ok(Some((Self::Message(frame, sid), length))),
            None => Self::parse_any(input),
        }
    }

    pub(super) fn parse_any(input: &'a [u8]) -> Parsed<Self> {
        let Some(((verb, arguments), length)) = line(input, &VERBS, ARGUMENT_BYTES_MAX)? else { return Ok(None) };
        let operation = match verb {
            Verb::Bare(operation) => operation,
            Verb::Info => Self::Info(arguments.trim_ascii()),
            Verb::Error => match arguments.trim_ascii() {
                [b'\'', text @ .., b'\''] | text => Self::Error(text),
            },
            Verb::Message { with_headers } => {
                let mut room = [&[][..]; 5];
                let [subject, sid, rest @ ..] = words(arguments, &mut room)? else {
                    return Err(Violation::BadArguments);
                };
                let frame = frame(subject, rest, with_headers, &input[length..], PAYLOAD_BYTES_MAX)?;
                return Ok(frame.map(|(frame, more)| (Self::Message(frame, sid), length + more)));
            }
        };
        Ok(Some((operation, length)))
    }
}
