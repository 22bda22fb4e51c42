//! Consumers, which protocols know as named subscribers: who each is, and what it subscribes to.

pub(crate) mod named;
pub(crate) mod registry;

use std::collections::BTreeMap;
use std::sync::Arc;

use bellwire_core::Subscriber;
use foldhash::HashMap;

use crate::stream::follower::Follower;
use crate::{Named, Profile};

/// The key of a note that says that a consumer has been closed. It stays defined until its dead letters are out.
pub(crate) const CLOSED_KEY: &[u8] = b"c";

#[derive(Default)]
pub(crate) struct Consumers {
    /// By kind and then by name.
    by_name: BTreeMap<String, BTreeMap<String, Named>>,
    /// One that is closed stays here until its dead letters are out.
    by_id: HashMap<u64, Named>,
}

impl Consumers {
    pub(crate) fn add(&mut self, named: &Named) {
        let Profile { kind, name, .. } = named.profile();
        self.by_name.entry(kind.clone()).or_default().insert(name.clone(), named.clone());
        self.add_closed(named);
    }

    /// Adds one that has given up its name.
    pub(crate) fn add_closed(&mut self, named: &Named) {
        self.by_id.insert(named.id(), named.clone());
    }

    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(crate) fn find(&self, kind: &str, name: &str) -> Option<&Named> {
        self.by_name.get(kind)?.get(name)
    }

    pub(crate) fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Named> {
        self.by_name.get(kind).into_iter().flat_map(BTreeMap::values)
    }

    /// It may be closed.
    pub(crate) fn get(&self, id: u64) -> Option<&Named> {
        self.by_id.get(&id)
    }

    pub(crate) fn open(&self) -> impl Iterator<Item = &Named> {
        self.by_name.values().flat_map(BTreeMap::values)
    }

    pub(crate) fn is_closed(&self, id: u64) -> bool {
        let current = self.get(id).and_then(|named| self.find(&named.profile().kind, &named.profile().name));
        current.is_none_or(|current| current.id() != id)
    }

    pub(crate) fn subscriber(&self, id: u64) -> Option<Subscriber> {
        Some(self.get(id)?.subscriber().clone())
    }

    pub(crate) fn follower(&self, id: u64) -> Option<Arc<Follower>> {
        self.get(id)?.follower()
    }

    pub(crate) fn subscribers(&self) -> Vec<Subscriber> {
        let mut all: Vec<_> = self.by_id.iter().collect();
        all.sort_unstable_by_key(|&(id, _)| id);
        all.into_iter().map(|(_, named)| named.subscriber().clone()).collect()
    }

    /// Frees its name for another.
    pub(crate) fn forget_name(&mut self, id: u64) -> Option<Named> {
        if self.is_closed(id) {
            return None;
        }
        let Profile { kind, name, .. } = self.by_id.get(&id)?.profile();
        self.by_name.get_mut(kind)?.remove(name)
    }

    pub(crate) fn forget(&mut self, id: u64) -> Option<Named> {
        self.by_id.remove(&id)
    }
}
