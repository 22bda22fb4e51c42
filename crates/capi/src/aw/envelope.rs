//! The `_env` fields, and the headers that carry them.

use bellwire_aw::Scalar;
use bellwire_client::{Message, Outgoing};
use bellwire_core::subject::unescape_token;
use bellwire_core::value::Value;

use super::error::{Code, Outcome};
use super::paths::{mismatch, not_found};

pub const PREFIX: &str = "_env.";
const HEADER_PREFIX: &str = "Bellwire-";
pub const PUBLISHER_HEADER: &str = "Bellwire-pubId";
pub const DESTINATION_HEADER: &str = "Bellwire-destId";
pub const TIME_HEADER: &str = "Bellwire-recvTime";

/// Each with its header, if the library sets it. Another's header has its own name.
const FIELDS: [(&str, Scalar, Option<&str>); 18] = [
    ("tag", Scalar::Int, None),
    ("appSeqn", Scalar::Int, None),
    ("appLastSeqn", Scalar::Int, None),
    ("maxResults", Scalar::Int, None),
    ("priority", Scalar::Int, None),
    ("errorsTo", Scalar::String, None),
    ("errorRequestsTo", Scalar::String, None),
    ("appUsername", Scalar::String, None),
    ("appPassword", Scalar::String, None),
    ("trackId", Scalar::String, None),
    ("replyTo", Scalar::String, None),
    ("activation", Scalar::String, None),
    ("businessContext", Scalar::String, None),
    ("pubId", Scalar::String, Some(PUBLISHER_HEADER)),
    ("destId", Scalar::String, Some(DESTINATION_HEADER)),
    ("recvTime", Scalar::Date, Some(TIME_HEADER)),
    ("enqueueTime", Scalar::Date, Some(TIME_HEADER)),
    ("pubSeqn", Scalar::Long, Some("Bellwire-Sequence")),
];

/// By place in the table.
#[derive(Clone, Default)]
pub struct Envelope(Vec<(usize, Value)>);

fn place_of(name: &str) -> Outcome<usize> {
    FIELDS.iter().position(|field| field.0 == name).ok_or_else(not_found)
}

/// A header has no line ends, and loses the blanks around it.
pub fn header_text(bytes: &[u8]) -> String {
    let is_text = str::from_utf8(bytes).is_ok();
    let escape = |(index, &byte): (usize, &u8)| {
        let is_outer_blank = byte == b' ' && (index == 0 || index + 1 == bytes.len());
        let is_plain = !byte.is_ascii_control() && byte != b'%' && !is_outer_blank && (is_text || byte.is_ascii());
        if is_plain { vec![byte] } else { format!("%{byte:02X}").into() }
    };
    String::from_utf8_lossy(&bytes.iter().enumerate().flat_map(escape).collect::<Vec<_>>()).into()
}

impl Envelope {
    pub fn of(message: &Message) -> Self {
        let mut envelope = Self::default();
        for (header, text) in message.headers() {
            let own_name =
                header.get(HEADER_PREFIX.len()..).filter(|_| header.starts_with(HEADER_PREFIX)).unwrap_or_default();
            for (place, &(name, scalar, fixed)) in FIELDS.iter().enumerate() {
                if fixed.map_or(own_name.eq_ignore_ascii_case(name), |fixed| header.eq_ignore_ascii_case(fixed)) {
                    let value = match String::from_utf8(unescape_token(text.as_bytes())) {
                        Ok(text) if scalar == Scalar::String => Some(text.into()),
                        Ok(text) => scalar.kind().fit(&text.parse().map_or(text.into(), Value::I64)).ok(),
                        Err(error) => Some(Value::Bytes(error.into_bytes())),
                    };
                    envelope.0.extend(value.map(|value| (place, value)));
                }
            }
        }
        envelope
    }

    pub fn get(&self, name: &str) -> Option<Value> {
        if name == "age" {
            let Value::Time(time) = self.get("recvTime")? else { return None };
            return Some(jiff::Timestamp::now().duration_since(time.parse().ok()?).as_secs().max(0).into());
        }
        self.0.iter().find(|&&(place, _)| FIELDS[place].0 == name).map(|(_, value)| value.clone())
    }

    pub fn number(&self, name: &str) -> Option<i32> {
        self.get(name)?.as_integer()?.try_into().ok()
    }

    /// With `None`, it clears the field.
    pub fn set(&mut self, name: &str, value: Option<Value>) -> Outcome<()> {
        let read_only = || Code::NoPermission.because(format_args!("{PREFIX}{name} is read-only"));
        let place = if name == "age" { Err(read_only()) } else { place_of(name) }?;
        match (FIELDS[place], &value) {
            ((_, _, Some(_)), _) => return Err(read_only()),
            ((_, scalar, _), Some(value)) if !scalar.holds(value) => return Err(mismatch()),
            (("priority", ..), Some(Value::I32(..0 | 10..))) => {
                return Err(Code::OutOfRange.because("a priority is from 0 to 9"));
            }
            _ => {}
        }
        self.0.retain(|&(known, _)| known != place);
        self.0.extend(value.map(|value| (place, value)));
        Ok(())
    }

    /// Adds what the program may set.
    pub fn write<'a>(&self, message: Outgoing<'a>) -> Outgoing<'a> {
        self.0.iter().filter(|&&(place, _)| FIELDS[place].2.is_none()).fold(message, |message, (place, value)| {
            let text = match value {
                Value::Text(text) => header_text(text.as_bytes()),
                Value::Bytes(bytes) => header_text(bytes),
                number => number.to_string(),
            };
            message.header(&[HEADER_PREFIX, FIELDS[*place].0].concat(), &text)
        })
    }

    /// For people, so with no password.
    pub fn shown(&self) -> Value {
        Value::fields(
            self.0
                .iter()
                .map(|(place, value)| (FIELDS[*place].0, value.clone()))
                .filter(|(name, _)| *name != "appPassword"),
        )
    }
}
