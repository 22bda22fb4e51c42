//! `[[routes]]`, `[[queues]]`, and the limits of any queue.

use std::sync::Arc;

use bellwire_core::filter::{Filter, Selector};
use bellwire_core::subject::Pattern;
use serde::Deserialize;
use toml::Spanned;

use super::source::{Read, Source};
use super::values::{Count, FromText, Size, Text, set};
use crate::{Overflow, QueueLimits};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[serde(bound = "Policy: FromText")]
pub(super) struct Queue<Policy = Overflow> {
    events: Option<Count>,
    bytes: Option<Size>,
    overflow: Option<Text<Policy>>,
}

/// What a channel's master queue can do when it is full.
#[cfg(feature = "corba")]
pub(super) struct MasterOverflow(Overflow);

#[cfg(feature = "corba")]
impl FromText for MasterOverflow {
    fn from_text(text: &str) -> Result<Self, impl std::fmt::Display> {
        match Overflow::from_text(text) {
            Ok(Overflow::DropOldest) => Err(
                "a master queue cannot drop its oldest events, which every consumer would miss; set this on proxy_queue",
            ),
            Ok(overflow) => Ok(Self(overflow)),
            Err(_) => Err("expected \"block\" or \"reject\""),
        }
    }
}

#[cfg(feature = "corba")]
impl From<MasterOverflow> for Overflow {
    fn from(MasterOverflow(overflow): MasterOverflow) -> Self {
        overflow
    }
}

impl<Policy: Into<Overflow>> Queue<Policy> {
    pub(super) fn apply(self, limits: &mut QueueLimits) {
        set(&mut limits.events, self.events);
        set(&mut limits.bytes, self.bytes);
        set(&mut limits.overflow, self.overflow);
    }
}

/// It repeats [`Queue`]'s keys, since serde cannot refuse unknown keys beside a flattened struct.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct QueueRule {
    subject: Text<Pattern>,
    events: Option<Count>,
    bytes: Option<Size>,
    overflow: Option<Text<Overflow>>,
}

impl QueueRule {
    pub(super) fn build(self) -> bellwire_core::QueueRule {
        let Self { subject: Text(pattern), events, bytes, overflow } = self;
        let mut limits = QueueLimits::default();
        Queue { events, bytes, overflow }.apply(&mut limits);
        bellwire_core::QueueRule { pattern, limits }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Route {
    from: Text<Pattern>,
    to: Spanned<Text<Pattern>>,
    filter: Option<Spanned<String>>,
}

impl Route {
    pub(super) fn build(self, source: &Source<'_>) -> Read<bellwire_core::Route> {
        let filter = self.filter.map(|text| compile_filter(&text, source)).transpose()?;
        let filter = filter.map(|filter| Arc::new(filter) as Arc<dyn Selector>);
        bellwire_core::Route::new(self.from.0, self.to.get_ref().0.clone(), filter)
            .map_err(|error| source.error(&self.to, error))
    }
}

pub(super) fn compile_filter(text: &Spanned<String>, source: &Source<'_>) -> Read<Filter> {
    Filter::new(text.get_ref()).map_err(|error| source.error_within(text, &error))
}
