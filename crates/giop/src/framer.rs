//! Cuts a byte stream into GIOP messages, and joins fragments.
//!
//! ```text
//! 0      4      5      6      7     8             12
//! "GIOP" major  minor  flags  kind  size of rest  ...
//! ```

use std::borrow::Cow;

use bellwire_core::{Budget, Charge};

use crate::cdr::Restart;
use crate::{Malformed, Reader};

pub(crate) const MAGIC: &[u8] = b"GIOP\x01";
pub(crate) const HEADER_BYTES: usize = 12;
const LITTLE_ENDIAN: u8 = 1;
const MORE_FRAGMENTS: u8 = 2;
/// How many fragmented messages one connection may interleave.
const PARTIALS_MAX: usize = 256;

const TOO_LARGE: Malformed = Malformed("the message is larger than the limit");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Request,
    Reply,
    CancelRequest,
    LocateRequest,
    LocateReply,
    CloseConnection,
    MessageError,
    Fragment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) minor: u8,
    pub(crate) little_endian: bool,
    pub(crate) kind: Kind,
}

/// A whole message, with its header.
#[derive(Debug, PartialEq)]
pub(crate) struct Message<'a> {
    pub(crate) header: Header,
    bytes: Cow<'a, [u8]>,
    restarts: Vec<Restart>,
}

impl Message<'_> {
    /// A reader of what follows the header.
    pub(crate) fn reader(&self) -> Reader<'_> {
        let mut reader = Reader::new(&self.bytes, self.header.little_endian, 0).with_restarts(&self.restarts);
        reader.seek(HEADER_BYTES);
        reader
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }
}

struct Partial {
    /// GIOP 1.2 tells fragmented messages apart by request id. 1.1 has only one at a time.
    id: Option<u32>,
    message: Message<'static>,
    /// With the fragments' headers, so that empty ones cannot go on for ever.
    received: usize,
}

pub(crate) struct Framer {
    message_bytes_max: usize,
    partials: Vec<Partial>,
    charge: Charge,
}

impl Framer {
    pub(crate) fn new(message_bytes_max: usize, inbound: &Budget) -> Self {
        Self { message_bytes_max, partials: Vec::new(), charge: inbound.charge(0) }
    }

    pub(crate) fn has_partial(&self) -> bool {
        !self.partials.is_empty()
    }

    /// Advances `input` past the next whole message and returns it, or as far as it can.
    pub(crate) fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Message<'a>>, Malformed> {
        loop {
            if !MAGIC.starts_with(&input[..input.len().min(MAGIC.len())]) {
                return Err(Malformed("this is not GIOP 1"));
            }
            let Some((header, more, size)) = input.first_chunk().map(read_header).transpose()? else {
                return Ok(None);
            };
            if size > self.message_bytes_max {
                return Err(TOO_LARGE);
            }
            let Some(bytes) = input.split_off(..size) else {
                return Ok(None);
            };
            let message = Message { header, bytes: bytes.into(), restarts: Vec::new() };
            match header.kind {
                Kind::Fragment => {
                    if let Some(whole) = self.extend(&message, more)? {
                        return Ok(Some(whole));
                    }
                }
                _ if more => self.begin(&message)?,
                Kind::CancelRequest => match self.find(fragment_id(&message)?) {
                    Some(index) => _ = self.remove(index),
                    None => return Ok(Some(message)),
                },
                _ => return Ok(Some(message)),
            }
        }
    }

    fn begin(&mut self, first: &Message<'_>) -> Result<(), Malformed> {
        let id = fragment_id(first)?;
        match first.header.kind {
            Kind::Request | Kind::Reply => {}
            Kind::LocateRequest | Kind::LocateReply if id.is_some() => {}
            _ => return Err(Malformed("this kind of message cannot be fragmented")),
        }
        if self.find(id).is_some() || self.partials.len() == PARTIALS_MAX {
            return Err(Malformed("too many fragmented messages are unfinished"));
        }
        self.reserve(first.len())?;
        let message = Message { header: first.header, bytes: first.bytes.to_vec().into(), restarts: Vec::new() };
        self.partials.push(Partial { id, message, received: first.len() });
        Ok(())
    }

    fn extend(&mut self, fragment: &Message<'_>, more: bool) -> Result<Option<Message<'static>>, Malformed> {
        let id = fragment_id(fragment)?;
        let index = self.find(id).ok_or(Malformed("a fragment continues no message"))?;
        self.reserve(fragment.len())?;
        let Partial { message, received, .. } = &mut self.partials[index];
        *received += fragment.len();
        if *received > self.message_bytes_max {
            return Err(TOO_LARGE);
        }
        if fragment.header.little_endian != message.header.little_endian {
            return Err(Malformed("a fragment changes the byte order"));
        }
        // A fragment's data is aligned from its own header.
        let data_at = HEADER_BYTES + if id.is_some() { 4 } else { 0 };
        let restart = Restart { at: message.len(), shift: data_at.wrapping_sub(message.len()) % 8 };
        if restart.shift != message.restarts.last().map_or(0, |last| last.shift) {
            message.restarts.push(restart);
        }
        message.bytes.to_mut().extend_from_slice(&fragment.bytes[data_at..]);
        Ok((!more).then(|| self.remove(index)))
    }

    fn find(&self, id: Option<u32>) -> Option<usize> {
        self.partials.iter().position(|partial| partial.id == id)
    }

    fn reserve(&mut self, bytes: usize) -> Result<(), Malformed> {
        let allowed = self.charge.try_set(self.charge.bytes() + bytes);
        allowed.then_some(()).ok_or(Malformed("no memory is left for unfinished messages"))
    }

    fn remove(&mut self, index: usize) -> Message<'static> {
        let partial = self.partials.swap_remove(index);
        self.charge.set(self.charge.bytes() - partial.received);
        partial.message
    }
}

fn fragment_id(message: &Message<'_>) -> Result<Option<u32>, Malformed> {
    (message.header.minor == 2).then(|| message.reader().u32()).transpose()
}

/// The header, whether fragments follow, and the size of the whole message.
fn read_header(bytes: &[u8; HEADER_BYTES]) -> Result<(Header, bool, usize), Malformed> {
    use Kind::*;
    let [.., minor, flags, kind, _, _, _, _] = *bytes;
    if minor > 2 {
        return Err(Malformed("only GIOP 1.0 to 1.2 are spoken here"));
    }
    let kinds = [Request, Reply, CancelRequest, LocateRequest, LocateReply, CloseConnection, MessageError, Fragment];
    let kind = *kinds.get(usize::from(kind)).ok_or(Malformed("the kind of message is unknown"))?;
    if minor == 0 && (flags > LITTLE_ENDIAN || kind == Fragment) {
        return Err(Malformed("GIOP 1.0 has no fragments"));
    }
    let little_endian = flags & LITTLE_ENDIAN != 0;
    let size = Reader::new(&bytes[8..], little_endian, 0).u32()? as usize;
    Ok((Header { minor, little_endian, kind }, flags & MORE_FRAGMENTS != 0, size.saturating_add(HEADER_BYTES)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(minor: u8, kind: Kind, more: bool, body: &[u8]) -> Vec<u8> {
        [MAGIC, &[minor, 2 * u8::from(more), kind as u8], &(body.len() as u32).to_be_bytes(), body].concat()
    }

    /// Feeds `stream` in pieces of `step` bytes, and returns each message's body.
    fn bodies(stream: &[u8], step: usize) -> Result<Vec<Vec<u8>>, Malformed> {
        let budget = Budget::new(1 << 20);
        let mut framer = Framer::new(1000, &budget);
        let (mut held, mut found) = (Vec::new(), Vec::new());
        for piece in stream.chunks(step) {
            held.extend_from_slice(piece);
            let mut input = &held[..];
            while let Some(message) = framer.next(&mut input)? {
                found.push(message.bytes[HEADER_BYTES..].to_vec());
            }
            held = input.to_vec();
        }
        assert_eq!(budget.used() > 0, framer.has_partial());
        Ok(found)
    }

    #[test]
    fn interleaved_fragments_join_however_the_stream_is_cut() {
        let stream = [
            frame(2, Kind::Request, true, b"AAAA"),
            frame(2, Kind::Request, true, b"BBBB"),
            frame(2, Kind::Request, true, b"CCCC"),
            frame(0, Kind::Request, false, b"whole"),
            frame(2, Kind::Fragment, true, b"AAAA12345678"),
            frame(2, Kind::CancelRequest, false, b"CCCC"),
            frame(2, Kind::Fragment, false, b"BBBBb"),
            frame(2, Kind::Fragment, false, b"AAAA"),
        ]
        .concat();
        for step in 1..=stream.len() {
            assert_eq!(bodies(&stream, step).unwrap(), [&b"whole"[..], b"BBBBb", b"AAAA12345678"]);
        }
    }

    #[test]
    fn giop_1_1_fragments_are_aligned_from_their_own_headers() {
        let stream = [
            frame(1, Kind::Request, true, b"\0\0\0\x01"),
            frame(1, Kind::Fragment, true, b"pad.\0\0\0\0\0\0\0\x02\x03"),
            frame(1, Kind::Fragment, false, b"\0\x04"),
        ]
        .concat();
        let message = Framer::new(1000, &Budget::new(1000)).next(&mut &stream[..]).unwrap().unwrap();
        let mut reader = message.reader();
        assert_eq!((reader.u32(), reader.u64(), reader.u8(), reader.u16()), (Ok(1), Ok(2), Ok(3), Ok(4)));
    }

    #[test]
    fn bad_streams_are_refused_as_soon_as_they_show_it() {
        let endless = [frame(1, Kind::Request, true, b""), frame(1, Kind::Fragment, true, b"").repeat(83)].concat();
        let many = (0..=PARTIALS_MAX as u32).flat_map(|id| frame(2, Kind::Request, true, &id.to_be_bytes())).collect();
        for (stream, cause) in [
            (b"GE".to_vec(), "not GIOP"),
            (frame(3, Kind::Request, false, b""), "1.0 to 1.2"),
            (b"GIOP\x01\x02\0\x08\0\0\0\0".to_vec(), "unknown"),
            (b"GIOP\x01\x02\0\0\xff\xff\xff\xff".to_vec(), "larger"),
            (frame(2, Kind::Request, false, &[0; 989]), "larger"),
            (endless, "larger"),
            (many, "too many"),
            (frame(0, Kind::Request, true, b""), "no fragments"),
            (frame(2, Kind::Fragment, false, b"AAAA"), "continues no"),
            (frame(2, Kind::Fragment, false, b"A"), "too soon"),
            (frame(1, Kind::CloseConnection, true, b""), "cannot be fragmented"),
        ] {
            assert!(bodies(&stream, 7).is_err_and(|error| error.0.contains(cause)), "{cause}");
        }
        assert!(bodies(&frame(2, Kind::Request, false, &[0; 988]), 7).is_ok());
    }
}
