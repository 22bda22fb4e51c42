//! `[aw]`: the webMethods Broker's event types and client groups.

use std::fmt::Display;

use bellwire_aw::{Definitions, Shape, adl, names};
use serde::Deserialize;
use toml::Spanned;

use super::source::{Read, Source};
use super::values::{FromText, Named, Text, Timeout, choice};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Aw {
    #[serde(default)]
    groups: Named<Group>,
    #[serde(default)]
    types: Named<EventType>,
    #[serde(default)]
    adl: Vec<Spanned<String>>,
}

impl Aw {
    pub(super) fn apply(self, definitions: &mut Definitions, source: &Source<'_>) -> Read<()> {
        for (name, table) in self.groups {
            if !names::is_client(&name) {
                let rule = "a group's name is 1 to 255 bytes, with none of @ / \\ and no # at its start";
                return Err(source.error(&table, rule));
            }
            definitions.groups.insert(name, table.into_inner().0.build());
        }
        for (name, table) in self.types {
            if !names::is_type(&name) {
                return Err(source.error(&table, "expected a type's name, such as \"Shop::Order\""));
            }
            definitions.types.insert(name, table.into_inner().0.build(source)?.into());
        }
        for name in self.adl {
            let file = source.file(name.get_ref());
            let text = std::fs::read_to_string(&file)
                .map_err(|error| source.error(&name, format_args!("cannot read it: {error}")))?;
            adl::read(&text, definitions).map_err(|error| error.in_file(file.display()))?;
        }
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    life_cycle: Option<Text<LifeCycle>>,
    storage: Option<Text<Storage>>,
    publish: Option<Vec<Text<TypePattern>>>,
    subscribe: Option<Vec<Text<TypePattern>>>,
}

impl Group {
    fn build(self) -> bellwire_aw::Group {
        let default = bellwire_aw::Group::default();
        let names = |list: Vec<Text<TypePattern>>| list.into_iter().map(|Text(TypePattern(name))| name).collect();
        bellwire_aw::Group {
            explicit_destroy: matches!(self.life_cycle, Some(Text(LifeCycle::ExplicitDestroy))),
            guaranteed: matches!(self.storage, Some(Text(Storage::Guaranteed))),
            publish: self.publish.map_or(default.publish, names),
            subscribe: self.subscribe.map_or(default.subscribe, names),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EventType {
    storage: Option<Text<Storage>>,
    time_to_live: Option<Timeout>,
    fields: Option<Spanned<String>>,
}

impl EventType {
    fn build(self, source: &Source<'_>) -> Read<bellwire_aw::EventType> {
        let fields = match self.fields {
            Some(text) => adl::read_fields(text.get_ref()).map_err(|error| source.error_within(&text, &error))?,
            None => Shape::Struct(Vec::new()),
        };
        Ok(bellwire_aw::EventType {
            guaranteed: matches!(self.storage, Some(Text(Storage::Guaranteed))),
            time_to_live: self.time_to_live.and_then(|Timeout(time)| time).unwrap_or_default(),
            fields,
        })
    }
}

#[derive(Clone, Copy)]
enum LifeCycle {
    DestroyOnDisconnect,
    ExplicitDestroy,
}

impl FromText for LifeCycle {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        choice(
            text,
            &[("destroy-on-disconnect", Self::DestroyOnDisconnect), ("explicit-destroy", Self::ExplicitDestroy)],
        )
    }
}

#[derive(Clone, Copy)]
enum Storage {
    Volatile,
    Guaranteed,
}

impl FromText for Storage {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        choice(text, &[("volatile", Self::Volatile), ("guaranteed", Self::Guaranteed)])
    }
}

struct TypePattern(String);

impl FromText for TypePattern {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        if !names::is_type_or_wildcard(text) {
            return Err("expected a type such as \"Shop::Order\", or a wildcard such as \"Shop::*\"");
        }
        Ok(Self(text.into()))
    }
}
