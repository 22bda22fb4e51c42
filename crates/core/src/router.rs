//! The table of subscribers and subscriptions.

use std::collections::hash_map;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use slab::Slab;

use crate::demand::Demand;
use crate::filter::Selector;
use crate::subject::Pattern;
use crate::trie::Trie;
use crate::{NodeId, Subscriber};

/// The most subscriptions that one subscriber may have.
const SUBSCRIPTIONS_MAX: usize = 1 << 20;

/// What a subscriber wants to receive.
#[derive(Clone)]
pub struct Subscription {
    /// The subjects.
    pub pattern: Pattern,
    /// Of all the matching subscriptions in one group, a single one gets each event.
    pub group: Option<Box<[u8]>>,
    /// Which events it wants of those.
    pub filter: Option<Arc<dyn Selector>>,
    /// The node that these events are passed on to. Those that have been there do not match.
    pub toward: Option<NodeId>,
}

impl From<Pattern> for Subscription {
    fn from(pattern: Pattern) -> Self {
        Self { pattern, group: None, filter: None, toward: None }
    }
}

/// Why a subscription was not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SubscribeError {
    /// The subscriber's identity may not use this pattern.
    #[error("permission to subscribe was denied")]
    Denied,
    /// The subscriber already has a subscription with this tag.
    #[error("the subscription's tag is in use")]
    TagInUse,
    /// The subscriber must end another subscription first.
    #[error("a subscriber is limited to {SUBSCRIPTIONS_MAX} subscriptions")]
    TooMany,
    /// The subscriber has been closed.
    #[error("the subscriber is closed")]
    Closed,
}

/// Publishers share it for reading, one batch at a time.
#[derive(Default)]
pub(crate) struct Router {
    pub(crate) table: Table,
    pub(crate) members: Slab<Member>,
    /// How many of those have stored queues.
    pub(crate) stored_members: usize,
}

#[derive(Default)]
pub(crate) struct Table {
    pub(crate) trie: Trie<Entry>,
    /// There is one only while there is a link.
    pub(crate) demand: Option<Mutex<Demand>>,
    /// That link's slot.
    pub(crate) link: Option<u32>,
}

pub(crate) struct Member {
    pub(crate) subscriber: Subscriber,
    /// The keeper's id for its queue, if that is stored.
    pub(crate) stored: Option<u64>,
    /// A channel whose events it does not want.
    pub(crate) deaf_to: Option<u64>,
    patterns: HashMap<u32, Pattern>,
    /// Those whose tags have many.
    shared_tags: Option<Box<HashSet<(u32, Pattern)>>>,
}

/// A subscription in the trie. Lists are sorted by slot and tag, to find one to change.
pub(crate) struct Entry {
    pub(crate) slot: u32,
    pub(crate) tag: u32,
    pub(crate) matched: AtomicU64,
    /// Most subscriptions have none, and take a whole range of events at once.
    pub(crate) conditions: Option<Box<Conditions>>,
}

#[derive(Default)]
pub(crate) struct Conditions {
    pub(crate) group: Option<Box<[u8]>>,
    pub(crate) filter: Option<Arc<dyn Selector>>,
    pub(crate) toward: Option<NodeId>,
    /// It ends when `matched` reaches this.
    pub(crate) matches_max: Option<u64>,
}

impl Member {
    pub(crate) fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.patterns.values().chain(self.shared_tags.iter().flat_map(|all| all.iter().map(|(_, pattern)| pattern)))
    }
}

impl Router {
    /// Ends the chosen subscriptions, and gives them.
    pub(crate) fn remove_if(
        &mut self,
        is_chosen: impl Fn(&Subscriber, &Pattern) -> bool,
    ) -> Vec<(Subscriber, Pattern)> {
        let mut ended = Vec::new();
        for (_, Member { subscriber, patterns, shared_tags, .. }) in &mut self.members {
            let own = patterns.extract_if(|_, pattern| is_chosen(subscriber, pattern));
            let shared =
                shared_tags.iter_mut().flat_map(|all| all.extract_if(|(_, pattern)| is_chosen(subscriber, pattern)));
            for (tag, pattern) in own.chain(shared) {
                edit_entry(&mut self.table, &pattern, subscriber, tag, |_| false);
                ended.push((subscriber.clone(), pattern));
            }
        }
        ended
    }

    pub(crate) fn join(&mut self, make: impl FnOnce(usize) -> Subscriber) -> Subscriber {
        let subscriber = make(self.members.vacant_key());
        let stored = subscriber.stored_queue();
        self.stored_members += usize::from(stored.is_some());
        self.members.insert(Member {
            subscriber: subscriber.clone(),
            stored,
            deaf_to: None,
            patterns: HashMap::default(),
            shared_tags: None,
        });
        subscriber
    }

    pub(crate) fn leave(&mut self, subscriber: &Subscriber) {
        self.stored_members -= usize::from(subscriber.stored_queue().is_some());
        let Member { patterns, shared_tags, .. } = self.members.remove(subscriber.slot());
        for (tag, pattern) in patterns.into_iter().chain(shared_tags.into_iter().flat_map(|all| *all)) {
            edit_entry(&mut self.table, &pattern, subscriber, tag, |_| false);
        }
    }

    pub(crate) fn subscribers(&self) -> Vec<Subscriber> {
        self.members.iter().map(|(_, member)| member.subscriber.clone()).collect()
    }

    pub(crate) fn set_deaf_to(&mut self, subscriber: &Subscriber, channel: Option<u64>) {
        member_of(&mut self.members, subscriber).into_iter().for_each(|member| member.deaf_to = channel);
    }

    pub(crate) fn subscribe(
        &mut self,
        subscriber: &Subscriber,
        tag: u32,
        wanted: Subscription,
    ) -> Result<(), SubscribeError> {
        let patterns = &mut member_of(&mut self.members, subscriber).ok_or(SubscribeError::Closed)?.patterns;
        if patterns.len() >= SUBSCRIPTIONS_MAX {
            return Err(SubscribeError::TooMany);
        }
        let hash_map::Entry::Vacant(vacancy) = patterns.entry(tag) else {
            return Err(SubscribeError::TagInUse);
        };
        vacancy.insert(add_entry(&mut self.table, subscriber, tag, wanted));
        Ok(())
    }

    pub(crate) fn subscribe_also(
        &mut self,
        subscriber: &Subscriber,
        tag: u32,
        wanted: Subscription,
    ) -> Result<(), SubscribeError> {
        let member = member_of(&mut self.members, subscriber).ok_or(SubscribeError::Closed)?;
        let known = member.shared_tags.get_or_insert_default();
        if known.len() >= SUBSCRIPTIONS_MAX {
            return Err(SubscribeError::TooMany);
        }
        if member.patterns.contains_key(&tag) || !known.insert((tag, wanted.pattern.clone())) {
            return Err(SubscribeError::TagInUse);
        }
        add_entry(&mut self.table, subscriber, tag, wanted);
        Ok(())
    }

    pub(crate) fn unsubscribe_from(&mut self, subscriber: &Subscriber, tag: u32, pattern: &Pattern) {
        let known = member_of(&mut self.members, subscriber).and_then(|member| member.shared_tags.as_mut());
        if known.is_some_and(|known| known.remove(&(tag, pattern.clone()))) {
            edit_entry(&mut self.table, pattern, subscriber, tag, |_| false);
        }
    }

    /// Ends a subscription once it has matched `count` events since it began. Returns whether it lives on.
    pub(crate) fn unsubscribe_after(&mut self, subscriber: &Subscriber, tag: u32, count: u64) -> bool {
        let Some(hash_map::Entry::Occupied(known)) =
            member_of(&mut self.members, subscriber).map(|member| member.patterns.entry(tag))
        else {
            return false;
        };
        let lives = edit_entry(&mut self.table, known.get(), subscriber, tag, |entry| {
            let lives = entry.matched.load(Relaxed) < count;
            if lives {
                entry.conditions.get_or_insert_default().matches_max = Some(count);
            }
            lives
        });
        if !lives {
            known.remove();
        }
        lives
    }

    pub(crate) fn is_subscribed(&self, subscriber: &Subscriber, tag: u32) -> bool {
        let member = self.members.get(subscriber.slot());
        member.is_some_and(|member| member.subscriber == *subscriber && member.patterns.contains_key(&tag))
    }

    /// Ends a subscription if it has reached its count. Its tag may have a new owner by now.
    pub(crate) fn remove_if_spent(&mut self, subscriber: &Subscriber, tag: u32) {
        if let Some(hash_map::Entry::Occupied(known)) =
            member_of(&mut self.members, subscriber).map(|member| member.patterns.entry(tag))
            && !edit_entry(&mut self.table, known.get(), subscriber, tag, |entry| {
                let most = entry.conditions.as_ref().and_then(|conditions| conditions.matches_max);
                most.is_none_or(|most| entry.matched.load(Relaxed) < most)
            })
        {
            known.remove();
        }
    }
}

/// Slots are reused, so a closed subscriber's handle must not reach its successor.
fn member_of<'a>(members: &'a mut Slab<Member>, subscriber: &Subscriber) -> Option<&'a mut Member> {
    members.get_mut(subscriber.slot()).filter(|member| member.subscriber == *subscriber)
}

fn position(list: &[Entry], subscriber: &Subscriber, tag: u32) -> usize {
    list.partition_point(|entry| (entry.slot, entry.tag) < (subscriber.slot() as u32, tag))
}

/// Gives the pattern back.
fn add_entry(table: &mut Table, subscriber: &Subscriber, tag: u32, wanted: Subscription) -> Pattern {
    let Subscription { pattern, group, filter, toward } = wanted;
    // Stored queues are routed apart from the others, so they cannot share a group.
    let group = group.filter(|_| subscriber.stored_queue().is_none());
    let plain = group.is_none() && filter.is_none() && toward.is_none();
    let conditions = (!plain).then(|| Box::new(Conditions { group, filter, toward, matches_max: None }));
    let entry = Entry { slot: subscriber.slot() as u32, tag, matched: AtomicU64::new(0), conditions };
    table.trie.edit(&pattern, |list| list.insert(position(list, subscriber, tag), entry));
    table.demand.iter_mut().for_each(|demand| demand.get_mut().add(&pattern));
    pattern
}

/// Removes an entry unless `keep` says otherwise, and returns what it said.
fn edit_entry(
    table: &mut Table,
    pattern: &Pattern,
    subscriber: &Subscriber,
    tag: u32,
    keep: impl FnOnce(&mut Entry) -> bool,
) -> bool {
    let mut kept = false;
    table.trie.edit(pattern, |list| {
        let index = position(list, subscriber, tag);
        kept = keep(&mut list[index]);
        if !kept {
            list.remove(index);
        }
    });
    table.demand.iter_mut().filter(|_| !kept).for_each(|demand| demand.get_mut().remove(pattern));
    kept
}
