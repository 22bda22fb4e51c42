//! Event types and client groups, as the webMethods Broker has them.
//!
//! A broker reads them from its settings and from `.adl` files, and gives them to the C library in
//! that same language, so that events are checked where they are made.

pub mod adl;
pub mod names;
mod shape;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use shape::{Scalar, Shape};

/// With no types, any type will do, unchecked. With no groups, so will any group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definitions {
    /// By name, such as `Shop::Order`.
    pub types: BTreeMap<String, Arc<EventType>>,
    /// By name.
    pub groups: BTreeMap<String, Group>,
}

/// What an event of one type holds.
#[derive(Clone, Debug, PartialEq)]
pub struct EventType {
    /// Whether publishing waits for the disk, and a guaranteed queue keeps the event until it is acknowledged.
    pub guaranteed: bool,
    /// How long it may wait in the queue of a client that outlives its connection. Zero is for ever.
    pub time_to_live: Duration,
    /// A [`Shape::Struct`].
    pub fields: Shape,
}

/// What the clients of one group are like.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    /// Whether a client's subscriptions and queue stay when it disconnects.
    pub explicit_destroy: bool,
    /// Whether such a queue is on disk.
    pub guaranteed: bool,
    /// The types that it may publish or deliver. Each may end in a wildcard.
    pub publish: Vec<String>,
    /// The types that it may receive.
    pub subscribe: Vec<String>,
}

impl Default for Group {
    fn default() -> Self {
        Self { explicit_destroy: false, guaranteed: false, publish: vec!["*".into()], subscribe: vec!["*".into()] }
    }
}

impl Definitions {
    /// The group called `name`, if clients may join it.
    pub fn group(&self, name: &str) -> Option<Group> {
        self.groups.get(name).cloned().or_else(|| self.groups.is_empty().then(Group::default))
    }

    /// Whether events of this type may be made. The library's own replies need no definition.
    pub fn knows(&self, name: &str) -> bool {
        self.types.is_empty() || self.types.contains_key(name) || [names::ACK, names::ERROR].contains(&name)
    }

    /// A type with no definition is guaranteed if any queue can be.
    pub fn is_guaranteed(&self, name: &str) -> bool {
        self.types
            .get(name)
            .map_or_else(|| self.groups.values().any(|group| group.guaranteed), |known| known.guaranteed)
    }
}
