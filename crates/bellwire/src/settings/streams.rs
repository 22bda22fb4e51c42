//! `[streams.NAME]` and `[dead_letters]`.

use std::collections::BTreeMap;

use bellwire_core::subject::Pattern;
use bellwire_store::{Retention, StoreOptions, StreamLimits, StreamOptions};
use serde::Deserialize;
use toml::Spanned;

use super::source::{Read, Source};
use super::values::{Count, FromText, Setting, Size, Table, Text, Time, choice};

/// By name.
pub(super) type Streams = BTreeMap<Spanned<String>, Table<Stream>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Stream {
    subjects: Spanned<Vec<Text<Pattern>>>,
    max_events: Option<Count>,
    max_bytes: Option<Size>,
    max_age: Option<Time>,
    max_events_per_subject: Option<Count>,
    storage: Option<Text<Storage>>,
    retention: Option<Text<Retention>>,
}

#[derive(Clone, Copy)]
enum Storage {
    Disk,
    Memory,
}

impl FromText for Storage {
    fn from_text(text: &str) -> Result<Self, impl std::fmt::Display> {
        choice(text, &[("disk", Self::Disk), ("memory", Self::Memory)])
    }
}

impl FromText for Retention {
    fn from_text(text: &str) -> Result<Self, impl std::fmt::Display> {
        choice(text, &[("limits", Self::Limits), ("interest", Self::Interest), ("work-queue", Self::WorkQueue)])
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DeadLetters {
    enabled: Option<bool>,
    max_events: Option<Count>,
    max_bytes: Option<Size>,
    max_age: Option<Time>,
}

fn amount(setting: Option<impl Setting<Value = usize>>) -> Option<u64> {
    setting.map(|setting| setting.into_value() as u64)
}

pub(super) fn add_streams(streams: Streams, options: &mut StoreOptions, source: &Source<'_>) -> Read<()> {
    let mut places = BTreeMap::new();
    for (name, Table(stream)) in streams {
        let subjects_place = stream.subjects.span();
        let added = StreamOptions {
            name: name.get_ref().clone(),
            subjects: stream.subjects.into_inner().into_value(),
            limits: StreamLimits {
                events: amount(stream.max_events),
                bytes: amount(stream.max_bytes),
                age: stream.max_age.map(Time::into_value),
                events_per_subject: amount(stream.max_events_per_subject),
            },
            retention: stream.retention.map(|Text(retention)| retention).unwrap_or_default(),
            in_memory: matches!(stream.storage, Some(Text(Storage::Memory))),
        };
        // Checked with subjects that are known to be good, only its name can be at fault.
        let named = StreamOptions { subjects: Pattern::new("a").into_iter().collect(), ..added.clone() };
        StreamOptions::check_all(&[named]).map_err(|error| source.error(&name, error))?;
        places.insert(name.into_inner(), subjects_place);
        options.streams.push(added);
    }
    StreamOptions::check_all(&options.streams).map_err(|error| {
        let place = error.stream().and_then(|name| places.remove(name));
        source.error_at(place.unwrap_or_default(), error)
    })
}

impl DeadLetters {
    pub(super) fn apply(self, options: &mut StoreOptions) {
        let defaults = options.dead_letters.unwrap_or_default();
        let limits = StreamLimits {
            events: amount(self.max_events).or(defaults.events),
            bytes: amount(self.max_bytes).or(defaults.bytes),
            age: self.max_age.map(Time::into_value).or(defaults.age),
            ..defaults
        };
        options.dead_letters = self.enabled.unwrap_or(true).then_some(limits);
    }
}
