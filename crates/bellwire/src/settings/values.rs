//! The kinds of value that settings have. Each checks itself as it is read, so toml gives a mistake its place.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::net::IpAddr;
use std::time::Duration;

use bellwire_core::subject::Pattern;
use bytesize::ByteSize;
use ipnet::IpNet;
use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use toml::Value;

use crate::{HostPort, Overflow};

/// A value from the file that needs no further check.
pub(super) trait Setting {
    type Value;
    fn into_value(self) -> Self::Value;
}

/// Replaces the default in `option` with `setting`, if the file has it.
pub(super) fn set<T>(option: &mut T, setting: Option<impl Setting<Value: Into<T>>>) {
    if let Some(setting) = setting {
        *option = setting.into_value().into();
    }
}

impl Setting for bool {
    type Value = Self;
    fn into_value(self) -> Self {
        self
    }
}

impl<T: Setting> Setting for Vec<T> {
    type Value = Vec<T::Value>;
    fn into_value(self) -> Self::Value {
        self.into_iter().map(T::into_value).collect()
    }
}

/// A struct that must be written as a table. A derived one alone would take a list of its fields too.
pub(super) struct Table<T>(pub(super) T);

/// Tables under names that the user chooses.
#[cfg(any(feature = "corba", feature = "secure"))]
pub(super) type Named<T> = std::collections::BTreeMap<String, toml::Spanned<Table<T>>>;

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Table<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TableVisitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for TableVisitor<T> {
            type Value = T;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a table")
            }

            fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<T, M::Error> {
                T::deserialize(MapAccessDeserializer::new(map))
            }
        }

        deserializer.deserialize_map(TableVisitor(PhantomData)).map(Self)
    }
}

/// What can be written as text in quotes.
pub(super) trait FromText: Sized {
    /// `text` has no space around it. The error must not repeat what may be a secret.
    fn from_text(text: &str) -> Result<Self, impl Display>;
}

/// A `T` that is written as text in quotes.
pub(super) struct Text<T>(pub(super) T);

impl<T> Setting for Text<T> {
    type Value = T;
    fn into_value(self) -> T {
        self.0
    }
}

impl<'de, T: FromText> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // In a list, toml gives an error the item's own place only if it comes from a visitor.
        struct TextVisitor<T>(PhantomData<T>);

        impl<T: FromText> Visitor<'_> for TextVisitor<T> {
            type Value = T;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("text in quotes")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
                T::from_text(text.trim()).map_err(E::custom)
            }
        }

        deserializer.deserialize_str(TextVisitor(PhantomData)).map(Self)
    }
}

/// One of some words, in any letter case.
pub(super) fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    let words: Vec<_> = choices.iter().map(|(word, _)| format!("{word:?}")).collect();
    found.map(|choice| choice.1).ok_or_else(|| format!("expected {}", words.join(" or ")))
}

impl FromText for String {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        text.parse()
    }
}

impl FromText for HostPort {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        text.parse()
    }
}

impl FromText for Pattern {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        Self::new(text)
    }
}

impl FromText for IpNet {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(Self::from));
        network.map_err(|_| "expected an address or a network, such as \"10.0.0.0/8\"")
    }
}

impl FromText for Overflow {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        choice(text, &Self::ALL.map(|overflow| (overflow.as_str(), overflow)))
    }
}

/// A whole number from 1 to `MAX`.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Count<const MAX: usize = { usize::MAX }>(pub(super) usize);

impl<const MAX: usize> TryFrom<Value> for Count<MAX> {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value.as_integer().and_then(|number| number.try_into().ok()) {
            Some(number) if (1..=MAX).contains(&number) => Ok(Self(number)),
            _ if MAX == usize::MAX => Err("expected a whole number of at least 1".into()),
            _ => Err(format!("expected a whole number from 1 to {MAX}")),
        }
    }
}

impl<const MAX: usize> Setting for Count<MAX> {
    type Value = usize;
    fn into_value(self) -> usize {
        self.0
    }
}

/// A number of bytes up to `MAX`, or a size such as "64 MiB".
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Size<const MAX: usize = { usize::MAX }>(pub(super) usize);

/// No protocol's messages may be larger, so that a batch always has room for one.
#[cfg(any(feature = "corba", feature = "http", feature = "nats", feature = "xmlblaster"))]
pub(super) type MessageSize = Size<{ 256 << 20 }>;

impl<const MAX: usize> TryFrom<Value> for Size<MAX> {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let bytes = match value {
            Value::String(text) => text.trim().parse::<ByteSize>().ok().and_then(|size| size.as_u64().try_into().ok()),
            Value::Integer(number) => number.try_into().ok(),
            _ => None,
        };
        match bytes {
            None | Some(0) => Err("expected a size, such as \"64 MiB\"".into()),
            Some(bytes) if bytes > MAX => Err(format!("this can be at most {}", ByteSize(MAX as u64))),
            Some(bytes) => Ok(Self(bytes)),
        }
    }
}

impl<const MAX: usize> Setting for Size<MAX> {
    type Value = usize;
    fn into_value(self) -> usize {
        self.0
    }
}

/// A time with its unit, such as "30s".
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Time(pub(super) Duration);

impl TryFrom<Value> for Time {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        match value.as_str().map(humantime::parse_duration) {
            Some(Ok(time)) if !time.is_zero() && time <= YEAR => Ok(Self(time)),
            _ => Err("expected a time with its unit, such as \"30s\" or \"2min\", of up to a year"),
        }
    }
}

impl Setting for Time {
    type Value = Duration;
    fn into_value(self) -> Duration {
        self.0
    }
}

/// A time, or "never".
#[cfg(any(feature = "corba", feature = "lwes", feature = "nats"))]
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Timeout(pub(super) Option<Duration>);

#[cfg(any(feature = "corba", feature = "lwes", feature = "nats"))]
impl TryFrom<Value> for Timeout {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        if value.as_str().is_some_and(|text| text.trim().eq_ignore_ascii_case("never")) {
            return Ok(Self(None));
        }
        Time::try_from(value).map(|Time(time)| Self(Some(time)))
    }
}

#[cfg(any(feature = "corba", feature = "lwes", feature = "nats"))]
impl Setting for Timeout {
    type Value = Option<Duration>;
    fn into_value(self) -> Self::Value {
        self.0
    }
}
