//! CloudEvents 1.0. Inside the broker one is always in binary mode: its attributes are `ce-` headers, and its data is the body.

use bellwire_core::Event;
use bellwire_core::value::{Kind, Value};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

pub(crate) const PREFIX: &str = "ce-";
const REQUIRED: [&str; 4] = ["specversion", "id", "source", "type"];
/// What the HTTP binding escapes in a header.
pub(crate) const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');

/// An event's header lines and body.
pub(crate) struct Message {
    pub(crate) headers: Vec<u8>,
    pub(crate) body: Vec<u8>,
}

impl Message {
    fn header(&self, name: &str) -> Option<&[u8]> {
        Event { headers: &self.headers, ..Event::default() }.header(name)
    }

    fn checked(self) -> Result<Self, String> {
        let attribute = |name: &str| self.header(&format!("{PREFIX}{name}")).filter(|value| !value.is_empty());
        match REQUIRED.into_iter().find(|name| attribute(name).is_none()) {
            Some(name) => Err(format!("a CloudEvent needs the attribute {name}")),
            None if attribute("specversion") != Some(b"1.0") => Err("only CloudEvents 1.0 is taken".into()),
            None => Ok(self),
        }
    }
}

fn media_type(content_type: &[u8]) -> String {
    String::from_utf8_lossy(content_type).split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// The events in a request. One that is not a CloudEvent is itself.
pub(crate) fn unpack(posted: Message) -> Result<Vec<Message>, String> {
    let parse = || Value::from_json(&posted.body).map_err(|error| error.to_string());
    let is_kept = |line: &&[u8]| line.starts_with(b"bellwire-");
    let kept: Vec<u8> =
        posted.headers.split_inclusive(|&byte| byte == b'\n').filter(is_kept).flatten().copied().collect();
    match &*media_type(posted.header("content-type").unwrap_or_default()) {
        "application/cloudevents+json" => Ok(vec![of_structured(&parse()?, kept)?]),
        // With one number for all of them, the first would make duplicates of the rest.
        "application/cloudevents-batch+json" if posted.header("bellwire-sequence").is_some() => {
            Err("a batch cannot have a sequence number".into())
        }
        "application/cloudevents-batch+json" => match parse()? {
            Value::List(events) => {
                let each = |(event, number)| {
                    of_structured(event, kept.clone())
                        .map_err(|cause| format!("event {number}: {cause}; none was published"))
                };
                events.iter().zip(1..).map(each).collect()
            }
            _ => Err("a batch is a JSON array".into()),
        },
        other if other.starts_with("application/cloudevents") => {
            Err("only the JSON format of CloudEvents is taken".into())
        }
        _ if posted.header("ce-specversion").is_some() => Ok(vec![posted.checked()?]),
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
    headers.extend(content_type.or(implied).iter().flat_map(|text| format!("content-type: {text}\r\n").into_bytes()));
    Message { headers, body }.checked()
}
