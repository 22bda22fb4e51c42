//! Frames, to and from bytes.
//!
//! ```text
//! length:10  0 0 kind 0 0 '1'  request\0 method\0 session\0 ignored\0  (qos\0 key\0 size\0 content)...
//! ```

use std::io::Write;

use crate::Unit;
use crate::error::{Error, Result, code};

const LENGTH_BYTES: usize = 10;
/// A unit can be three bytes long, and takes far more as an answer.
const UNITS_MAX: usize = 1 << 17;

pub(super) mod kind {
    pub(crate) const CALL: u8 = b'I';
    pub(crate) const ANSWER: u8 = b'R';
    pub(crate) const EXCEPTION: u8 = b'E';
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Head<'a> {
    pub(super) kind: u8,
    pub(super) request: &'a [u8],
    pub(super) method: &'a [u8],
    pub(super) session: &'a [u8],
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Frame<'a> {
    /// A frame that is only its length has none, and just keeps the connection alive.
    pub(super) head: Option<Head<'a>>,
    body: &'a [u8],
}

/// Up to the next NUL. The C library may stop early, so the end will do too.
fn field<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let (field, after) = rest.split_at(memchr::memchr(0, rest).unwrap_or(rest.len()));
    *rest = after.get(1..).unwrap_or_default();
    field
}

fn number(digits: &[u8]) -> Option<usize> {
    str::from_utf8(digits.trim_ascii()).ok()?.parse().ok()
}

impl<'a> Frame<'a> {
    /// Takes the frame that `input` starts with, if it is all there. After an error, nothing more can be read.
    pub(super) fn take(input: &mut &'a [u8], bytes_max: usize) -> Result<Option<Self>> {
        let malformed = |cause| {
            Error::illegal(format_args!("this is not a SOCKET frame with the broker's kind of compression: {cause}"))
        };
        let Some(digits) = input.get(..LENGTH_BYTES) else { return Ok(None) };
        let length =
            number(digits).filter(|&length| length >= LENGTH_BYTES).ok_or_else(|| malformed("it has no length"))?;
        if length > bytes_max {
            return Err(Error::new(code::EXHAUSTED, format_args!("a frame is limited to {bytes_max} bytes")));
        }
        let Some(frame) = input.split_off(..length) else { return Ok(None) };
        match &frame[LENGTH_BYTES..] {
            [] => Ok(Some(Self { head: None, body: &[] })),
            [0, 0, kind @ (kind::CALL | kind::ANSWER | kind::EXCEPTION), _, _, b'1', body @ ..] => {
                let mut body = body;
                let [request, method, session, _] = [(); 4].map(|()| field(&mut body));
                Ok(Some(Self { head: Some(Head { kind: *kind, request, method, session }), body }))
            }
            _ => Err(malformed("its flags are unknown")),
        }
    }

    /// Appends its units, all or none.
    pub(super) fn read_units(&self, units: &mut Vec<Unit<'a>>) -> Result<()> {
        let (mut rest, before) = (self.body, units.len());
        while !rest.is_empty() {
            let [qos, key, size] = [(); 3].map(|()| field(&mut rest));
            let content = if size.is_empty() { Some(0) } else { number(size) }.and_then(|size| rest.split_off(..size));
            let error = match (str::from_utf8(key), content, str::from_utf8(qos)) {
                _ if units.len() - before == UNITS_MAX => {
                    Error::new(code::EXHAUSTED, format_args!("a frame is limited to {UNITS_MAX} messages"))
                }
                (Ok(key), Some(content), Ok(qos)) => {
                    units.push(Unit { key: key.into(), content: content.into(), qos: qos.into() });
                    continue;
                }
                (_, None, _) => Error::illegal("a message's size is not that of its content"),
                _ => Error::new(code::MALFORMED, "a key or a QoS is not UTF-8"),
            };
            units.truncate(before);
            return Err(error);
        }
        Ok(())
    }

    /// The error that an exception frame has.
    pub(super) fn error(&self) -> Error {
        let [code, text] = {
            let mut rest = self.body;
            [(); 2].map(|()| String::from_utf8_lossy(field(&mut rest)))
        };
        Error::new(code.trim().chars().take(100).collect::<String>(), text)
    }
}

impl Head<'_> {
    pub(super) fn write(self, units: &[Unit<'_>], output: &mut Vec<u8>) {
        let start = output.len();
        output.extend_from_slice(&[b' '; LENGTH_BYTES]);
        output.extend_from_slice(&[0, 0, self.kind, 0, 0, b'1']);
        let put = |fields: &[&[u8]], output: &mut Vec<u8>| {
            for field in fields {
                output.extend_from_slice(field);
                output.push(0);
            }
        };
        put(&[self.request, self.method, self.session, b""], output);
        for Unit { key, content, qos } in units {
            put(&[qos.as_bytes(), key.as_bytes(), itoa::Buffer::new().format(content.len()).as_bytes()], output);
            output.extend_from_slice(content);
        }
        let length = output.len() - start;
        let _ = write!(&mut output[start..][..LENGTH_BYTES], "{length:10}");
    }

    pub(super) fn write_error(self, error: &Error, node: &str, output: &mut Vec<u8>) {
        let members = error.members(node).join("\0") + "\0";
        let unit =
            Unit { qos: (*error.code).into(), key: error.to_string().into(), content: members.as_bytes().into() };
        Self { kind: kind::EXCEPTION, ..self }.write(&[unit], output);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn units_of(mut bytes: &[u8]) -> Result<Vec<Unit<'_>>> {
        let mut units = Vec::new();
        Frame::take(&mut bytes, 100)?.unwrap().read_units(&mut units).map(|()| units)
    }

    #[test]
    fn a_frame_reads_back_only_when_it_is_all_there() {
        let head = Head { kind: kind::CALL, request: b"1", method: b"publish", session: b"s" };
        let units = [Unit { key: "<key/>".into(), content: b"\0\xFF".into(), qos: "é".into() }, Unit::default()];
        let mut bytes = Vec::new();
        head.write(&units, &mut bytes);
        assert!(bytes.starts_with(b"        47\0\0I\0\x0011\0publish\0s\0\0"));
        assert!((0..bytes.len()).all(|length| Frame::take(&mut &bytes[..length], 100) == Ok(None)));
        assert_eq!(
            (Frame::take(&mut &bytes[..], 100).unwrap().unwrap().head, units_of(&bytes)),
            (Some(head), Ok(units.into()))
        );
    }

    #[test]
    fn short_forms_are_taken_and_faults_are_named() {
        assert_eq!(Frame::take(&mut &b"        10"[..], 100), Ok(Some(Frame { head: None, body: b"" })));
        assert_eq!(units_of(b"        31\0\0I\0\x0011\0ping\0\0\0<qos/>").unwrap()[0].qos, "<qos/>");
        for (bytes, cause) in [
            (&b"GET / HTTP/1.1"[..], "no length"),
            (b"         9", "no length"),
            (b"       101", "limited to 100"),
            (b"        16A\0I\0\x001", "flags"),
            (b"        25\0\0I\0\x001\0\0\0\0\0\09\0x", "size"),
            (b"        21\0\0I\0\x001\0\0\0\0\xFF", "UTF-8"),
        ] {
            assert!(units_of(bytes).unwrap_err().message.contains(cause), "{cause}");
        }
    }
}
