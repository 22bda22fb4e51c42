//! CloudEvents 1.0. One that is posted is kept in binary mode: its attributes are `ce-` headers, and its data is the body.

use std::collections::BTreeMap;

use bellwire_core::value::{Kind, TYPE_HEADER, Value, ValueError};
use bellwire_core::{Event, Hub};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode, utf8_percent_encode};

use crate::publish::is_of_event;

pub(crate) const PREFIX: &str = "ce-";
const REQUIRED: [&str; 4] = ["specversion", "id", "source", "type"];
/// What the HTTP binding escapes in a header.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');

/// The NATS binding has the media type in this header. The HTTP binding forbids it, and uses `Content-Type`.
const DATA_CONTENT_TYPE: &str = "ce-datacontenttype";
/// What the media types of the structured and batch modes start with.
const STRUCTURED: &str = "application/cloudevents";
const STRUCTURED_JSON: &str = "application/cloudevents+json";
const BATCH_JSON: &str = "application/cloudevents-batch+json";

/// An event's header lines and body.
pub(crate) struct Message {
    pub(crate) headers: Vec<u8>,
    pub(crate) body: Vec<u8>,
}

impl Message {
    fn event(&self) -> Event<'_> {
        Event { headers: &self.headers, ..Event::default() }
    }

    fn header(&self, name: &str) -> Option<&[u8]> {
        self.event().header(name)
    }

    /// Checks a CloudEvent in binary mode, and names its media type for NATS subscribers too.
    fn completed(mut self) -> Result<Self, String> {
        let attribute = |name: &str| self.header(&format!("{PREFIX}{name}")).filter(|value| !value.is_empty());
        if let Some(name) = REQUIRED.into_iter().find(|name| attribute(name).is_none()) {
            return Err(format!("a CloudEvent needs the attribute {name}"));
        }
        if attribute("specversion") != Some(b"1.0") {
            return Err("only CloudEvents 1.0 is taken".into());
        }
        for (name, value) in self.event().header_lines().filter(|(name, _)| name.starts_with(PREFIX.as_bytes())) {
            if percent_decode(value).decode_utf8().is_err() {
                return Err(format!("the header {:.100} is not UTF-8", String::from_utf8_lossy(name)));
            }
        }
        if let (Some(media_type), None) = (self.header("content-type"), self.header(DATA_CONTENT_TYPE)) {
            let line = format!("{DATA_CONTENT_TYPE}: {}\r\n", percent_encode(media_type, ESCAPED));
            self.headers.extend(line.bytes());
        }
        Ok(self)
    }
}

fn media_type(content_type: &[u8]) -> String {
    String::from_utf8_lossy(content_type).split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// Whether a `Content-Type` names a format of CloudEvents that [`unpack`] cannot read.
pub(crate) fn is_unknown_format(content_type: &[u8]) -> bool {
    let media_type = media_type(content_type);
    media_type.starts_with(STRUCTURED) && ![STRUCTURED_JSON, BATCH_JSON].contains(&&*media_type)
}

/// The events in a request. One that is not a CloudEvent is itself.
pub(crate) fn unpack(posted: Message) -> Result<Vec<Message>, String> {
    let parse = || Value::from_json(&posted.body).map_err(|error| error.to_string());
    let is_kept = |line: &&[u8]| line.starts_with(b"bellwire-");
    let kept: Vec<u8> =
        posted.headers.split_inclusive(|&byte| byte == b'\n').filter(is_kept).flatten().copied().collect();
    match &*media_type(posted.header("content-type").unwrap_or_default()) {
        STRUCTURED_JSON => Ok(vec![of_structured(&parse()?, kept)?]),
        // With one number for all of them, the first would make duplicates of the rest.
        BATCH_JSON if posted.header("bellwire-sequence").is_some() => {
            Err("a batch cannot have a sequence number".into())
        }
        BATCH_JSON => match parse()? {
            Value::List(events) => {
                let each = |(event, number)| {
                    of_structured(event, kept.clone())
                        .map_err(|cause| format!("event {number}: {cause}; none was published"))
                };
                events.iter().zip(1..).map(each).collect()
            }
            _ => Err("a batch is a JSON array".into()),
        },
        _ if posted.header("ce-specversion").is_some() => Ok(vec![posted.completed()?]),
        _ => Ok(vec![posted]),
    }
}

fn of_structured(event: &Value, mut headers: Vec<u8>) -> Result<Message, String> {
    let Value::Fields(members) = event else { return Err("a CloudEvent is a JSON object".into()) };
    let given = |name| event.field(name).filter(|value| **value != Value::Null);
    let content_type =
        given("datacontenttype").map(|value| value.as_text().filter(|text| !text.contains(char::is_control)));
    let content_type = content_type.map(|text| text.ok_or("datacontenttype must be a media type")).transpose()?;
    for (name, value) in
        members.iter().filter(|(name, _)| !["data", "data_base64", "datacontenttype"].contains(&&**name))
    {
        let text = match value {
            _ if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit()) => {
                return Err(format!("{name:.100?} is no attribute's name"));
            }
            Value::Null => continue,
            Value::Text(text) => text.clone(),
            Value::Bool(_) | Value::I64(_) => value.to_string(),
            _ => return Err(format!("the attribute {name:.100} must be text, a whole number or a boolean")),
        };
        headers.extend(format!("{PREFIX}{name}: {}\r\n", utf8_percent_encode(&text, ESCAPED)).bytes());
    }
    let is_json = content_type
        .map(|text| media_type(text.as_bytes()))
        .is_none_or(|media| media.ends_with("/json") || media.ends_with("+json"));
    let (body, implied) = match (given("data"), given("data_base64").map(|text| Kind::Bytes.fit(text))) {
        (None, None) => (Vec::new(), None),
        (Some(Value::Text(text)), None) if !is_json => (text.clone().into(), None),
        (Some(data), None) => (data.to_string().into(), Some("application/json")),
        (None, Some(Ok(Value::Bytes(bytes)))) => (bytes, None),
        _ => return Err("a CloudEvent has data, or base64 in data_base64, and not both".into()),
    };
    if let Some(media_type) = content_type.or(implied) {
        headers.extend(format!("content-type: {media_type}\r\n").bytes());
    }
    Message { headers, body }.completed()
}

/// An event as an HTTP request. The headers' names are in lower case.
pub(crate) struct Outgoing {
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) body: Vec<u8>,
}

/// Makes a CloudEvent of any event, with `id` unless it has its own. One that is in structured mode stays so.
pub(crate) fn pack(hub: &Hub, event: &Event<'_>, id: &str) -> Result<Outgoing, ValueError> {
    let mut headers = BTreeMap::new();
    let is_token = |name: &[u8]| name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'-');
    for (name, value) in event.header_lines().filter(|(name, _)| is_of_event(name) && is_token(name)) {
        let name = String::from_utf8_lossy(name).to_ascii_lowercase();
        headers.entry(name).or_insert_with(|| percent_encode(value, CONTROLS).to_string());
    }
    // These replace a publisher's, which could otherwise pass for ours.
    let (subject, typed) = (percent_encode(event.subject, ESCAPED).to_string(), hub.typed_value_of(event)?);
    headers.insert("bellwire-subject".into(), subject.clone());
    if let Some(signature) = typed.as_ref().and_then(Value::signature) {
        headers.insert(TYPE_HEADER.to_ascii_lowercase(), signature);
    }

    let declared = take_content_type(&mut headers);
    let (content_type, body) = match typed {
        Some(value) => ("application/json".into(), value.to_string().into()),
        None => (declared.unwrap_or_else(|| guess_content_type(event).into()), event.body.to_vec()),
    };
    if !media_type(content_type.as_bytes()).starts_with(STRUCTURED) {
        for (name, default) in REQUIRED.into_iter().zip(["1.0", id, "/bellwire", &subject]) {
            let value = headers.entry(format!("{PREFIX}{name}")).or_default();
            if value.is_empty() {
                *value = default.into();
            }
        }
    }
    headers.insert("content-type".into(), content_type);
    Ok(Outgoing { headers, body })
}

/// Removes both headers that may name the body's media type, and returns that.
fn take_content_type(headers: &mut BTreeMap<String, String>) -> Option<String> {
    let attribute = headers
        .remove(DATA_CONTENT_TYPE)
        .map(|escaped| percent_encode(&Vec::from_iter(percent_decode(escaped.as_bytes())), CONTROLS).to_string());
    [headers.remove("content-type"), attribute].into_iter().flatten().find(|text| !text.is_empty())
}

/// Over NATS, a CloudEvent in structured mode needs no header to say so.
fn guess_content_type(event: &Event<'_>) -> &'static str {
    let is_binary_mode = event.header("ce-specversion").is_some();
    let is_cloudevent = |json: &Value| json.field("specversion").is_some() && of_structured(json, Vec::new()).is_ok();
    match Value::from_json(event.body) {
        Ok(json) if !is_binary_mode && is_cloudevent(&json) => STRUCTURED_JSON,
        Ok(_) => "application/json",
        Err(_) => "application/octet-stream",
    }
}
