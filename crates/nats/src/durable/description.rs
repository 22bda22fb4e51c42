//! What the answers to requests say of a durable subscriber.

use bellwire_core::Status;
use bellwire_store::{Interest, Named};
use serde::Serialize;
use serde_json::value::RawValue;

use super::{Pace, follower};

#[derive(Serialize)]
pub(super) struct Listing {
    pub(super) subscribers: Vec<Summary>,
}

#[derive(Serialize)]
pub(super) struct Summary {
    name: String,
    storage: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<String>,
    attached: bool,
    queued: usize,
    queued_bytes: usize,
    delivered: u64,
    dropped: u64,
    /// Whether any of its subscriptions is.
    suspended: bool,
}

#[derive(Serialize)]
pub(super) struct Description {
    #[serde(flatten)]
    summary: Summary,
    #[serde(flatten)]
    pace: Pace,
    max_events: Option<usize>,
    max_bytes: Option<usize>,
    overflow: Option<&'static str>,
    subscriptions: Vec<Subscription>,
    created: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<Box<RawValue>>,
}

#[derive(Serialize)]
struct Subscription {
    pattern: String,
    id: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    filter: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    suspended: bool,
}

/// In order.
fn suspended_tags(named: &Named) -> Vec<u32> {
    match follower::pattern_of(named) {
        Some(pattern) if !named.subscriber().may_subscribe(&pattern) => vec![0],
        _ => named.subscriber().suspended().into_iter().map(|(tag, _)| tag).collect(),
    }
}

impl Summary {
    pub(super) fn of(named: &Named) -> Self {
        let (profile, stats) = (named.profile(), named.subscriber().stats());
        let is_on_disk = named.stream().map_or(profile.stored, |stream| !stream.options().in_memory);
        Self {
            name: profile.name.clone(),
            storage: if is_on_disk { "disk" } else { "memory" },
            stream: named.stream().map(|stream| stream.name().into()),
            attached: stats.status == Status::Active,
            queued: stats.queued.events,
            queued_bytes: stats.queued.bytes,
            delivered: stats.delivered,
            dropped: stats.dropped.total(),
            suspended: !suspended_tags(named).is_empty(),
        }
    }
}

impl Description {
    pub(super) fn of(named: &Named, created: bool) -> Self {
        let (memo, limits, suspended) = (named.memo(), named.limits(), suspended_tags(named));
        let subscription = |(tag, Interest { pattern, filter, memo })| Subscription {
            pattern,
            id: memo.parse().unwrap_or(0),
            filter,
            suspended: suspended.binary_search(&tag).is_ok(),
        };
        Self {
            summary: Summary::of(named),
            pace: Pace::of(&memo),
            max_events: limits.events,
            max_bytes: Some(limits.bytes).filter(|&bytes| bytes != usize::MAX),
            overflow: named.stream().is_none().then_some(limits.overflow.as_str()),
            subscriptions: named.interests().into_iter().map(subscription).collect(),
            created,
            note: memo.field("note").and_then(|note| RawValue::from_string(note.to_string()).ok()),
        }
    }
}
