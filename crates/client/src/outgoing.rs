use std::borrow::Cow;
use std::time::Duration;

use bellwire_core::value::{TYPE_HEADER, Value};
use bellwire_core::{PRIORITY_HEADER, TTL_HEADER};
use bellwire_nats::codec::headers::{BINARY_LINE, VERSION_LINE};
use bellwire_nats::durable::{PUBLISHER_HEADER, SEQUENCE_HEADER};
use bellwire_nats::streams::EXPECTED_HEADER;

use crate::Error;
use crate::durable::milliseconds;
use crate::message::MORE_HEADER;

/// Room for most messages' JSON, and for their headers.
const USUAL_BYTES: usize = 160;

/// A message to send, less its subject. Bytes, text and [`Value`]s convert to one.
#[derive(Clone, Debug, Default)]
pub struct Outgoing<'a> {
    pub(crate) body: Cow<'a, [u8]>,
    /// As it is sent, unless it is empty.
    headers: Cow<'a, [u8]>,
    bad_header: Option<String>,
    pub(crate) tag: Option<u32>,
}

impl<'a> Outgoing<'a> {
    /// A message with this body, which may be a [`Value`].
    pub fn new(body: impl Into<Self>) -> Self {
        body.into()
    }

    /// A value as JSON, with the header that restores its exact types.
    pub fn typed(value: &Value) -> Self {
        let mut json = Vec::with_capacity(USUAL_BYTES);
        value.write_json(&mut json);
        let plain = Self { body: json.into(), ..Self::default() };
        match value.signature() {
            Some(signature) => plain.header(TYPE_HEADER, &signature),
            None => plain,
        }
    }

    /// A record in the [binary form](bellwire_core::value::binary), for a client with [`Options::binary`](crate::Options::binary).
    pub fn binary(record: &'a [u8]) -> Self {
        Self { body: record.into(), headers: [VERSION_LINE, BINARY_LINE, b"\r\n"].concat().into(), ..Self::default() }
    }

    /// A message with this one's headers, which are not copied, and another body.
    #[inline]
    pub fn with_body<'b>(&'b self, body: &'b [u8]) -> Outgoing<'b> {
        let headers = Cow::Borrowed(&*self.headers);
        Outgoing { body: body.into(), headers, bad_header: self.bad_header.clone(), tag: self.tag }
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        if name.is_empty()
            || !name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':')
            || value.bytes().any(|byte| matches!(byte, b'\r' | b'\n'))
        {
            self.bad_header = Some(name.into());
        }
        let block = self.headers.to_mut();
        if block.is_empty() {
            block.reserve(USUAL_BYTES);
            block.extend_from_slice(VERSION_LINE);
        } else {
            block.truncate(block.len() - "\r\n".len());
        }
        for part in &[name, ": ", value, "\r\n\r\n"] {
            block.extend_from_slice(part.as_bytes());
        }
        self
    }

    /// Makes it a request whose replies come back with `tag`, from [`make_tag`](crate::Client::make_tag).
    pub fn tag(self, tag: u32) -> Self {
        Self { tag: Some(tag), ..self.header(crate::message::TAG_HEADER, itoa::Buffer::new().format(tag)) }
    }

    /// Numbers it, from 1. The broker drops it if `publisher` has used this number or a higher one,
    /// so what may not have arrived can be sent again.
    pub fn sequence(self, publisher: &str, number: u64) -> Self {
        self.header(PUBLISHER_HEADER, publisher).header(SEQUENCE_HEADER, itoa::Buffer::new().format(number))
    }

    /// Has a stream take it only if `last` is the number of the last message on its subject, or with 0, if there is none.
    pub fn expect_sequence(self, last: u64) -> Self {
        self.header(EXPECTED_HEADER, itoa::Buffer::new().format(last))
    }

    /// From 0 to 9, with 5 as the default. Durable subscribers get higher ones first.
    pub fn priority(self, priority: u8) -> Self {
        self.header(PRIORITY_HEADER, itoa::Buffer::new().format(priority.min(9)))
    }

    /// How long it may wait in a durable subscriber's queue.
    pub fn time_to_live(self, time: Duration) -> Self {
        self.header(TTL_HEADER, &milliseconds(time).to_string())
    }

    /// Marks a reply as not the last.
    pub fn more_to_come(self) -> Self {
        self.header(MORE_HEADER, "true")
    }

    pub(crate) fn header_block(&self) -> Result<&[u8], Error> {
        self.bad_header.clone().map_or(Ok(&self.headers), |name| Err(Error::Header(name)))
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Outgoing<'a> {
    fn from(body: &'a T) -> Self {
        Self { body: body.as_ref().into(), ..Self::default() }
    }
}

impl From<Value> for Outgoing<'_> {
    fn from(value: Value) -> Self {
        Self::typed(&value)
    }
}
