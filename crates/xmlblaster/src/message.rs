//! Between xmlBlaster's messages and the core's events.
//!
//! The content is the body, and the oid is in the subject. The rest is in headers, which go into
//! receivers' XML as they are. They are believed only under [`FORMAT`], which no client can give.

use std::borrow::Cow;
use std::fmt::Write;
use std::time::{Duration, SystemTime};

use bellwire_core::subject::unescape_token;
use bellwire_core::{Event, Format, PRIORITY_HEADER, TTL_HEADER, Terms};

use crate::key::oid_of;
use crate::qos::{Property, PublishQos};
use crate::xml::Escaped;

/// Plain bytes, with headers that this crate wrote.
pub(crate) const FORMAT: Format = Format { variant: 1, ..Format::BYTES };

const PREFIX: &str = "XmlBlaster-";
/// The publisher's absolute name, escaped for XML.
pub(crate) const SENDER: &str = "XmlBlaster-Sender";
/// When the broker took it, in nanoseconds since the Unix epoch.
const TIME: &str = "XmlBlaster-Time";
/// The key after its oid, between quotes, unless that is just `/>`.
const KEY: &str = "XmlBlaster-Key";
/// Elements of the QoS.
const QOS: &str = "XmlBlaster-Qos";
/// Its life in milliseconds.
const LIFE: &str = "XmlBlaster-Life";
/// It is point-to-point, and so never in a history.
const ADDRESSED: &str = "XmlBlaster-Addressed";
/// It comes from a history. One from another protocol has its time here.
const INITIAL: &str = "XmlBlaster-Initial";
/// It is acknowledged even if its subscription is oneway.
pub(crate) const NOTICE: &str = "XmlBlaster-Notice";

/// A key, its content and its QoS, as every wire carries them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unit<'a> {
    /// The `<key>` element.
    pub key: Cow<'a, str>,
    /// Any bytes.
    pub content: Cow<'a, [u8]>,
    /// The `<qos>` element.
    pub qos: Cow<'a, str>,
}

impl Unit<'_> {
    pub(crate) fn into_owned(self) -> Unit<'static> {
        Unit {
            key: self.key.into_owned().into(),
            content: self.content.into_owned().into(),
            qos: self.qos.into_owned().into(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.key.len() + self.content.len() + self.qos.len()
    }
}

pub(crate) fn now_nanos() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

pub(crate) fn timestamp(nanos: u64) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond((nanos / 1_000_000) as i64).unwrap_or_default()
}

/// As `2027-01-01 23:11:55.795`.
pub(crate) fn time_text(nanos: u64) -> String {
    format!("{:.3}", timestamp(nanos)).replace('T', " ").replace('Z', "")
}

/// Appends the headers of a message that `sender` published at `time`.
pub(crate) fn write_headers(sender: &str, time: u64, key_rest: &str, qos: &PublishQos, headers: &mut String) {
    headers.extend([SENDER, ": ", sender, "\r\n", TIME, ": ", itoa::Buffer::new().format(time), "\r\n"]);
    if !matches!(key_rest.trim_start(), "/>" | "></key>") {
        let _ = write!(
            headers,
            "{KEY}: \"{}\"\r\n",
            key_rest.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
        );
    }
    let elements = qos.to_string();
    if !elements.is_empty() {
        let _ = write!(headers, "{QOS}: {elements}\r\n");
    }
    if qos.priority != Terms::default().priority {
        let _ = write!(headers, "{PRIORITY_HEADER}: {}\r\n", qos.priority);
    }
    if let Some(life) = qos.life.map(|life| life.as_millis()) {
        let _ = write!(headers, "{LIFE}: {life}\r\n");
        if qos.force_destroy && life > 0 {
            let _ = write!(headers, "{TTL_HEADER}: {life}\r\n");
        }
    }
    if !qos.destinations.is_empty() {
        let _ = write!(headers, "{ADDRESSED}: true\r\n");
    }
    // For other protocols, each property that a header can hold is one too.
    for Property { name, value, .. } in qos.properties.iter().filter(|property| property.encoding.is_none()) {
        let is_name =
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        if is_name && !is_reserved(name.as_bytes()) && !value.contains(char::is_control) && value.trim() == value {
            let _ = write!(headers, "{name}: {value}\r\n");
        }
    }
}

fn is_reserved(name: &[u8]) -> bool {
    [PREFIX, "Bellwire-", "Nats-"]
        .iter()
        .any(|prefix| name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes())))
}

/// The headers for queueing only now what was published at `time`.
pub(crate) fn later_headers(event: &Event<'_>, time: u64, is_initial: bool) -> Vec<u8> {
    let mut headers =
        event.header_lines().flat_map(|(name, value)| [name, b": ", value, b"\r\n"]).collect::<Vec<_>>().concat();
    if is_initial {
        headers.extend(format!("{INITIAL}: {time}\r\n").bytes());
    }
    if let Some(life) = Terms::of(event).unwrap_or_default().time_to_live {
        let left = life.saturating_sub(Duration::from_nanos(now_nanos().saturating_sub(time)));
        headers.extend(format!("{TTL_HEADER}: {}\r\n", left.as_millis()).bytes());
    }
    headers
}

/// An event's headers, as far as they are believed.
#[derive(Default)]
pub(crate) struct Heading<'a> {
    sender: Option<&'a str>,
    pub(crate) time: Option<u64>,
    key_rest: Option<&'a [u8]>,
    qos: &'a str,
    pub(crate) life: Option<Duration>,
    /// Whether it leaves callback queues when it expires.
    pub(crate) forced: bool,
    pub(crate) is_addressed: bool,
    is_initial: bool,
    pub(crate) is_notice: bool,
}

impl<'a> Heading<'a> {
    pub(crate) fn of(event: &Event<'a>) -> Self {
        let mut heading = Self::default();
        let number = |value: &[u8]| str::from_utf8(value).ok()?.parse().ok();
        for (name, value) in event.header_lines() {
            match (str::from_utf8(name).unwrap_or_default(), event.format == FORMAT) {
                (INITIAL, _) => (heading.is_initial, heading.time) = (true, number(value)),
                (TTL_HEADER, _) => {
                    (heading.forced, heading.life) = (true, heading.life.or(number(value).map(Duration::from_millis)))
                }
                (SENDER, true) => heading.sender = str::from_utf8(value).ok(),
                (TIME, true) => heading.time = number(value),
                (KEY, true) => heading.key_rest = value.get(1..value.len().saturating_sub(1)),
                (QOS, true) => heading.qos = str::from_utf8(value).unwrap_or_default(),
                (LIFE, true) => heading.life = number(value).map(Duration::from_millis),
                (ADDRESSED, true) => heading.is_addressed = true,
                (NOTICE, true) => heading.is_notice = true,
                _ => {}
            }
        }
        heading
    }

    /// The message's `<key>`.
    pub(crate) fn key(&self, oid: &str, is_json: bool) -> String {
        let plain = if is_json { " contentMime='application/json'/>" } else { "/>" };
        let rest = self.key_rest.map(unescape_token);
        format!("<key oid='{}'{}", Escaped(oid), rest.as_deref().map_or(plain.into(), String::from_utf8_lossy))
    }

    /// The message as a receiver gets it, with `extra` elements in its QoS, and the `json` of a typed body.
    /// `time` is used if it has none.
    pub(crate) fn unit(
        &self,
        event: &Event<'a>,
        json: Option<Vec<u8>>,
        node: &str,
        time: impl FnOnce() -> u64,
        extra: std::fmt::Arguments<'_>,
    ) -> Result<Unit<'a>, String> {
        let oid = oid_of(event.subject).ok_or("XML cannot carry its subject as an oid")?;
        let (mut qos, time) = (String::with_capacity(256 + self.qos.len()), self.time.unwrap_or_else(time));
        let _ = match self.sender {
            Some(sender) => write!(qos, "<qos><sender>{sender}</sender>"),
            None => write!(qos, "<qos><sender>{}</sender>", own_name(node)),
        };
        let _ = write!(qos, "{extra}<rcvTimestamp nanos='{time}'/>{}", self.qos);
        if let Some(life) = self.life {
            let left = life.saturating_sub(Duration::from_nanos(now_nanos().saturating_sub(time))).as_millis();
            let life = life.as_millis().min(i64::MAX as u128);
            let _ = write!(
                qos,
                "<expiration lifeTime='{life}' remainingLife='{}' forceDestroy='{}'/>",
                left.min(life),
                self.forced
            );
        }
        if event.format != FORMAT {
            let headers = event.header_lines().filter(|(name, _)| !is_reserved(name));
            let properties =
                headers.map(|(name, value)| Property::new(&String::from_utf8_lossy(name), value)).collect();
            let _ = write!(
                qos,
                "{}",
                PublishQos {
                    priority: Terms::of(event).unwrap_or_default().priority,
                    properties,
                    ..PublishQos::default()
                }
            );
        }
        if self.is_initial {
            qos.push_str("<clientProperty name='__isInitialUpdate' type='boolean'>true</clientProperty>");
        }
        qos.push_str("<isPublish/></qos>");
        Ok(Unit {
            key: self.key(&oid, json.is_some()).into(),
            content: json.map_or(event.body.into(), Cow::Owned),
            qos: qos.into(),
        })
    }
}

/// The sender of dead messages, and of what other protocols publish.
pub(crate) fn own_name(node: &str) -> String {
    format!("/node/{node}/client/__Bellwire/1")
}
