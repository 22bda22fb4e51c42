use super::shortcut::{self, Message};
use super::{ARGUMENT_BYTES_MAX, Frame, Parsed, Violation, frame, line, size, words};

/// What a client sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientOp<'a> {
    /// Its options, as JSON.
    Connect(&'a [u8]),
    /// `PUB`, or `HPUB` if the flag is set.
    Publish(Frame<'a>, bool),
    /// Starts a subscription.
    Subscribe {
        /// The subjects.
        pattern: &'a [u8],
        /// The queue group; empty for none.
        group: &'a [u8],
        /// The client's name for it.
        sid: &'a [u8],
    },
    /// Ends a subscription.
    Unsubscribe {
        /// Which.
        sid: &'a [u8],
        /// After how many messages, counted from its start; 0 for at once.
        after: u64,
    },
    /// Asks for a `PONG` once all before it has been handled.
    Ping,
    /// Answers a `PING`.
    Pong,
    /// `+OK` or `INFO`, which mean nothing from a client.
    Ignored,
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Publish,
    PublishWithHeaders,
    Subscribe,
    Unsubscribe,
    Connect,
    Bare(ClientOp<'static>),
}

const VERBS: [(&[u8], Verb); 9] = [
    (b"PUB ", Verb::Publish),
    (b"HPUB ", Verb::PublishWithHeaders),
    (b"SUB ", Verb::Subscribe),
    (b"UNSUB ", Verb::Unsubscribe),
    (b"PING", Verb::Bare(ClientOp::Ping)),
    (b"PONG", Verb::Bare(ClientOp::Pong)),
    (b"CONNECT", Verb::Connect),
    (b"+OK", Verb::Bare(ClientOp::Ignored)),
    (b"INFO", Verb::Bare(ClientOp::Ignored)),
];

impl<'a> ClientOp<'a> {
    /// Parses the operation at the start of `input`.
    #[inline(always)]
    pub fn parse(input: &'a [u8], payload_bytes_max: usize) -> Parsed<Self> {
        match shortcut::message(input, b"PUB ", payload_bytes_max) {
            Some(Message { frame, with_headers, length, .. }) => Ok(Some((Self::Publish(frame, with_headers), length))),
            None => Self::parse_any(input, payload_bytes_max),
        }
    }

    pub(super) fn parse_any(input: &'a [u8], payload_bytes_max: usize) -> Parsed<Self> {
        let Some(((verb, arguments), length)) = line(input, &VERBS, ARGUMENT_BYTES_MAX)? else { return Ok(None) };
        let mut room = [&[][..]; 4];
        let operation = match verb {
            Verb::Bare(operation) => operation,
            Verb::Connect => Self::Connect(arguments),
            Verb::Publish | Verb::PublishWithHeaders => {
                let (subject, rest) = words(arguments, &mut room)?.split_first().ok_or(Violation::BadArguments)?;
                let with_headers = verb == Verb::PublishWithHeaders;
                let frame = frame(subject, rest, with_headers, &input[length..], payload_bytes_max)?;
                return Ok(frame.map(|(frame, more)| (Self::Publish(frame, with_headers), length + more)));
            }
            Verb::Subscribe | Verb::Unsubscribe => match (verb, words(arguments, &mut room)?) {
                (Verb::Subscribe, &[pattern, sid]) => Self::Subscribe { pattern, group: &[], sid },
                (Verb::Subscribe, &[pattern, group, sid]) => Self::Subscribe { pattern, group, sid },
                (Verb::Unsubscribe, &[sid]) => Self::Unsubscribe { sid, after: 0 },
                (Verb::Unsubscribe, &[sid, after]) => Self::Unsubscribe { sid, after: size(after).unwrap_or(0) as u64 },
                _ => return Err(Violation::BadArguments),
            },
        };
        Ok(Some((operation, length)))
    }

    /// Appends the operation. Its words must hold no white space.
    pub fn write(&self, output: &mut Vec<u8>) {
        let mut count = itoa::Buffer::new();
        let words: &[&[u8]] = match *self {
            Self::Publish(frame, _) => {
                frame.write_line(None, output);
                return frame.write_payload(output);
            }
            Self::Connect(options) => &[b"CONNECT", options],
            Self::Subscribe { pattern, group: [], sid } => &[b"SUB", pattern, sid],
            Self::Subscribe { pattern, group, sid } => &[b"SUB", pattern, group, sid],
            Self::Unsubscribe { sid, after: 0 } => &[b"UNSUB", sid],
            Self::Unsubscribe { sid, after } => &[b"UNSUB", sid, count.format(after).as_bytes()],
            Self::Ping => &[b"PING"],
            Self::Pong => &[b"PONG"],
            Self::Ignored => &[b"+OK"],
        };
        output.extend(words.join(&b' '));
        output.extend_from_slice(b"\r\n");
    }
}
