use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bellwire_core::Event;
use bellwire_core::value::{TYPE_HEADER, Value, ValueError, binary};
use bellwire_nats::codec::{Frame, headers};
use bellwire_nats::{durable, streams};
use bytes::Bytes;
use smallvec::SmallVec;

use crate::Error;

pub(crate) const TAG_HEADER: &str = "Bellwire-Tag";
pub(crate) const MORE_HEADER: &str = "Bellwire-More";
/// Names the subject to tell once the message has been handled.
pub(crate) const ACK_HEADER: &str = "Bellwire-Ack";

/// A received message. It shares the buffer that it was read into, so cloning it is cheap, and
/// keeping it keeps that buffer.
pub struct Message {
    bytes: Bytes,
    subject: Range<u32>,
    reply: Range<u32>,
    headers: Range<u32>,
    body: Range<u32>,
    pub(crate) subscription_ids: SmallVec<[u32; 4]>,
    /// The tag of the request that this answers.
    pub(crate) reply_tag: Option<u32>,
    /// Whether it is a durable subscriber's, so that its reply subject is for acknowledging it.
    pub(crate) is_durable: bool,
    /// Whether it was read from a stream, so that its stream headers are the broker's and not its publisher's.
    pub(crate) is_replayed: bool,
    /// Whether it is the broker's news that a replay has ended.
    pub(crate) is_end: bool,
    is_binary: bool,
    /// Whether it has the [`ACK_HEADER`].
    pub(crate) asks_ack: bool,
}

/// Where a frame's parts are in the buffer that it was parsed from.
pub(crate) struct Layout([Range<u32>; 4], bool);

impl Layout {
    #[inline]
    pub(crate) fn of(frame: &Frame<'_>, buffer: &[u8], takes_binary: bool) -> Self {
        let after_mark = frame
            .headers
            .strip_prefix(headers::VERSION_LINE)
            .and_then(|lines| lines.strip_prefix(headers::BINARY_LINE));
        let lines = after_mark.filter(|_| takes_binary).and_then(|lines| lines.strip_suffix(b"\r\n"));
        let range = |part: &[u8]| {
            let start = part.first().and_then(|first| buffer.element_offset(first)).unwrap_or(0);
            start as u32..(start + part.len()) as u32
        };
        let headers = range(lines.unwrap_or(frame.headers));
        Self([range(frame.subject), range(frame.reply), headers, range(frame.body)], lines.is_some())
    }
}

impl Message {
    #[inline]
    pub(crate) fn new(bytes: Bytes, Layout([subject, reply, headers, body], is_binary): Layout) -> Self {
        Self {
            bytes,
            subject,
            reply,
            headers,
            body,
            subscription_ids: SmallVec::new(),
            reply_tag: None,
            is_durable: false,
            is_replayed: false,
            is_end: false,
            asks_ack: false,
            is_binary,
        }
    }

    #[inline]
    fn part(&self, range: &Range<u32>) -> &[u8] {
        &self.bytes[range.start as usize..range.end as usize]
    }

    /// What it counts for against the client's buffer.
    pub(crate) fn weight(&self) -> usize {
        self.subject.len() + self.headers.len() + self.body.len() + size_of::<Self>()
    }

    /// As one JSON object has it, with its subject and headers.
    pub fn to_value(&self) -> Value {
        let reply = self.reply_subject().unwrap_or_default();
        let event =
            Event { subject: self.part(&self.subject), reply: reply.as_bytes(), body: self.body(), ..self.lines() };
        Value::of_message(&event, self.binary().and_then(|record| binary::decode(record).ok()))
    }

    fn lines(&self) -> Event<'_> {
        Event { headers: self.part(&self.headers), ..Event::default() }
    }

    /// Where it was published.
    pub fn subject(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.part(&self.subject))
    }

    /// Where answers should go.
    pub fn reply_subject(&self) -> Option<Cow<'_, str>> {
        if self.is_durable {
            return self.header(durable::REPLY_HEADER);
        }
        (!self.reply.is_empty()).then(|| String::from_utf8_lossy(self.part(&self.reply)))
    }

    #[inline]
    pub(crate) fn ack_subject(&self) -> Option<&[u8]> {
        Some(self.part(&self.reply)).filter(|reply| self.is_durable && !reply.is_empty())
    }

    /// Its number in a durable subscriber's queue. It keeps that if it comes again, and numbers rise within a priority.
    #[inline]
    pub fn number(&self) -> Option<u64> {
        str::from_utf8(self.ack_subject()?.rsplit(|&byte| byte == b'.').next()?).ok()?.parse().ok()
    }

    /// Whether a durable subscriber is known to have been sent it before. After the broker restarts, that is not known.
    pub fn is_redelivered(&self) -> bool {
        self.header(durable::RESENT_HEADER).is_some()
    }

    /// Its number in its stream, if it comes from a [replay](crate::Client::replay), or from a durable subscriber with a
    /// [start](crate::Durable::start). A dead letter that was retried has none.
    pub fn stream_number(&self) -> Option<u64> {
        self.stream_header(streams::NUMBER_HEADER)
    }

    /// When its stream stored it, if it comes from a [replay](crate::Client::replay).
    pub fn stream_time(&self) -> Option<SystemTime> {
        UNIX_EPOCH.checked_add(Duration::from_millis(self.stream_header(streams::TIME_HEADER)?))
    }

    fn stream_header(&self, name: &str) -> Option<u64> {
        if self.is_replayed || self.is_durable { self.header(name)?.parse().ok() } else { None }
    }

    /// The broker's news that a replay or a durable subscriber's messages have ended, as an error.
    #[inline(always)]
    pub(crate) fn unless_detached(self) -> Result<Self, Error> {
        if self.is_durable && self.reply.is_empty() || self.is_end {
            return Err(Error::Detached(self.header(durable::ERROR_HEADER).unwrap_or_default().into()));
        }
        Ok(self)
    }

    /// The body, if it is in the [binary form](bellwire_core::value::binary).
    #[inline]
    pub fn binary(&self) -> Option<&[u8]> {
        self.is_binary.then(|| self.body())
    }

    /// The body. One that came from a typed protocol is JSON, unless it is [`binary`](Self::binary).
    #[inline]
    pub fn body(&self) -> &[u8] {
        self.part(&self.body)
    }

    /// The body with its exact types: JSON if it is JSON, and otherwise bytes.
    pub fn value(&self) -> Result<Value, ValueError> {
        self.binary().map_or_else(|| Value::of_plain(self.body(), self.lines().header(TYPE_HEADER)), binary::decode)
    }

    /// The first header called `name`, in any letter case.
    pub fn header(&self, name: &str) -> Option<Cow<'_, str>> {
        self.lines().header(name).map(String::from_utf8_lossy)
    }

    /// Every header's name and value, in order.
    pub fn headers(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        self.lines().header_lines().map(|(name, value)| (String::from_utf8_lossy(name), String::from_utf8_lossy(value)))
    }

    /// The id of each subscription that it matched. A reply or a delivered message has none.
    pub fn subscription_ids(&self) -> &[u32] {
        &self.subscription_ids
    }

    /// Its own tag, or that of the request that it answers.
    pub fn tag(&self) -> Option<u32> {
        self.reply_tag.or_else(|| self.header(TAG_HEADER)?.parse().ok())
    }

    /// Whether no more replies follow this one.
    pub fn is_last_reply(&self) -> bool {
        self.header(MORE_HEADER).is_none()
    }

    /// Whether it is the broker's answer to a request that reached nobody.
    pub fn is_no_responders(&self) -> bool {
        headers::status(self.part(&self.headers)) == Some(503)
    }

    /// How many messages the broker dropped for this client just before this one. In a replay, how many of the
    /// stream's were removed before they could be read, whatever their subjects.
    pub fn missed(&self) -> u32 {
        self.header(headers::MISSED_HEADER).and_then(|count| count.parse().ok()).unwrap_or(0)
    }
}

/// A `SmallVec` clones item by item.
impl Clone for Message {
    #[inline]
    fn clone(&self) -> Self {
        let [subject, reply, headers, body] = [&self.subject, &self.reply, &self.headers, &self.body].map(Range::clone);
        let subscription_ids = SmallVec::from_slice(&self.subscription_ids);
        Self { bytes: self.bytes.clone(), subject, reply, headers, body, subscription_ids, ..*self }
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Message({}: {:?})", self.subject(), String::from_utf8_lossy(self.body()))
    }
}
