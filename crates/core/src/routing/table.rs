//! The table of subscribers and subscriptions.

use std::collections::hash_map;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use slab::Slab;

use crate::filter::{Selector, Undecided};
use crate::routing::demand::Demand;
use crate::routing::trie::Trie;
use crate::subject::Pattern;
use crate::value::Value;
use crate::{Action, DropReason, Event, NodeId, OnRevoked, Subscriber};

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
    /// True for one that was stored before a restart. If its right has gone since, it starts suspended and is not refused.
    pub is_restored: bool,
}

impl From<Pattern> for Subscription {
    fn from(pattern: Pattern) -> Self {
        Self { pattern, group: None, filter: None, toward: None, is_restored: false }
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
    /// The storage's id for its queue, if that is stored.
    pub(crate) stored: Option<u64>,
    /// A channel whose events it does not want.
    pub(crate) deaf_to: Option<u64>,
    patterns: HashMap<u32, Pattern>,
    /// Those whose tags have many.
    shared_tags: Option<Box<HashSet<(u32, Pattern)>>>,
    /// Those of either kind that are suspended.
    pub(crate) suspended: HashSet<(u32, Pattern)>,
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
    /// True while its subscriber lacks the right to it.
    pub(crate) is_suspended: bool,
}

/// What a change of permissions did to one subscriber's subscriptions.
#[derive(Default)]
pub(crate) struct Changes {
    /// Those that lost their right, with their tags.
    pub(crate) revoked: Vec<(u32, Pattern)>,
    pub(crate) resumed: Vec<Pattern>,
}

impl Entry {
    fn set_suspended(&mut self, is_suspended: bool) {
        self.conditions.get_or_insert_default().is_suspended = is_suspended;
        self.conditions.take_if(|conditions| conditions.are_none());
    }
}

impl Conditions {
    /// Whether the subscription gets `event`. The error is why it is withheld, though it may be wanted.
    #[inline]
    pub(crate) fn admit<'v>(
        &self,
        event: &Event<'_>,
        body: &dyn Fn() -> Option<&'v Value>,
    ) -> Result<bool, DropReason> {
        if self.toward.is_some_and(|node| event.via.contains(&node)) {
            return Ok(false);
        }
        match self.filter.as_ref().map_or(Ok(true), |filter| filter.selects(event, body)) {
            Ok(false) => Ok(false),
            _ if self.is_suspended => Err(DropReason::Denied),
            Ok(true) => Ok(true),
            Err(Undecided) => Err(DropReason::Undecided),
        }
    }

    fn are_none(&self) -> bool {
        let Self { group, filter, toward, matches_max, is_suspended } = self;
        group.is_none() && filter.is_none() && toward.is_none() && matches_max.is_none() && !is_suspended
    }
}

impl Member {
    pub(crate) fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.subscriptions().map(|(_, pattern)| pattern)
    }

    fn subscriptions(&self) -> impl Iterator<Item = (u32, &Pattern)> {
        let own = self.patterns.iter().map(|(&tag, pattern)| (tag, pattern));
        own.chain(self.shared_tags.iter().flat_map(|all| all.iter().map(|(tag, pattern)| (*tag, pattern))))
    }

    /// Ends, suspends or resumes each subscription whose right has changed.
    fn recheck(&mut self, table: &mut Table) -> Changes {
        let options = self.subscriber.options();
        let denied: HashSet<_> = self
            .subscriptions()
            .filter(|(_, pattern)| !self.subscriber.may_subscribe(pattern))
            .map(|(tag, pattern)| (tag, pattern.clone()))
            .collect();
        let mut changes =
            Changes { revoked: denied.difference(&self.suspended).cloned().collect(), resumed: Vec::new() };
        changes.revoked.sort_by_key(|&(tag, _)| tag);
        if options.on_revoked != OnRevoked::Suspend {
            for subscription @ (tag, pattern) in &changes.revoked {
                if self.patterns.remove(tag).is_none()
                    && let Some(shared_tags) = &mut self.shared_tags
                {
                    shared_tags.remove(subscription);
                }
                edit_entry(table, pattern, &self.subscriber, *tag, |_| false);
            }
            return changes;
        }
        for subscription @ (tag, pattern) in denied.symmetric_difference(&self.suspended) {
            let is_denied = denied.contains(subscription);
            edit_entry(table, pattern, &self.subscriber, *tag, |entry| {
                entry.set_suspended(is_denied);
                true
            });
            if !is_denied {
                changes.resumed.push(pattern.clone());
            }
        }
        self.suspended = denied;
        changes
    }

    /// Whether `wanted` must start suspended. It is asked with the router locked, so that a recheck cannot miss it.
    fn starts_suspended(&self, wanted: &Subscription) -> Result<bool, SubscribeError> {
        let (hub, options, pattern) = (self.subscriber.hub(), self.subscriber.options(), wanted.pattern.as_bytes());
        if wanted.is_restored && options.on_revoked == OnRevoked::Suspend {
            return Ok(!self.subscriber.may_subscribe(&wanted.pattern));
        }
        hub.check(&options.identity, Action::Subscribe, pattern).map(|()| false).map_err(|_| SubscribeError::Denied)
    }

    fn add_entry(&mut self, table: &mut Table, tag: u32, wanted: Subscription, is_suspended: bool) -> Pattern {
        let Subscription { pattern, group, filter, toward, .. } = wanted;
        // Stored queues are routed apart from the others, so they cannot share a group.
        let group = group.filter(|_| self.stored.is_none());
        let conditions = Conditions { group, filter, toward, matches_max: None, is_suspended };
        let conditions = (!conditions.are_none()).then(|| Box::new(conditions));
        let entry = Entry { slot: self.subscriber.slot() as u32, tag, matched: AtomicU64::new(0), conditions };
        table.trie.edit(&pattern, |list| list.insert(position(list, &self.subscriber, tag), entry));
        if let Some(demand) = &mut table.demand {
            demand.get_mut().add(&pattern);
        }
        if is_suspended {
            let name = &self.subscriber.options().name;
            log::warn!("{name}: may no longer subscribe to {}, so that is suspended", pattern.redacted());
            self.suspended.insert((tag, pattern.clone()));
        }
        pattern
    }
}

impl Router {
    /// Checks every subscription against the permissions again.
    pub(crate) fn recheck(&mut self) -> Vec<(Subscriber, Changes)> {
        let recheck = |(_, member): (_, &mut Member)| (member.subscriber.clone(), member.recheck(&mut self.table));
        self.members.iter_mut().map(recheck).collect()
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
            suspended: HashSet::default(),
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
        if let Some(member) = member_of(&mut self.members, subscriber) {
            member.deaf_to = channel;
        }
    }

    pub(crate) fn subscribe(
        &mut self,
        subscriber: &Subscriber,
        tag: u32,
        wanted: Subscription,
    ) -> Result<(), SubscribeError> {
        let member = member_of(&mut self.members, subscriber).ok_or(SubscribeError::Closed)?;
        let is_suspended = member.starts_suspended(&wanted)?;
        if member.patterns.len() >= SUBSCRIPTIONS_MAX {
            return Err(SubscribeError::TooMany);
        }
        if member.patterns.contains_key(&tag) {
            return Err(SubscribeError::TagInUse);
        }
        let pattern = member.add_entry(&mut self.table, tag, wanted, is_suspended);
        member.patterns.insert(tag, pattern);
        Ok(())
    }

    pub(crate) fn subscribe_also(
        &mut self,
        subscriber: &Subscriber,
        tag: u32,
        wanted: Subscription,
    ) -> Result<(), SubscribeError> {
        let member = member_of(&mut self.members, subscriber).ok_or(SubscribeError::Closed)?;
        let is_suspended = member.starts_suspended(&wanted)?;
        let known = member.shared_tags.get_or_insert_default();
        if known.len() >= SUBSCRIPTIONS_MAX {
            return Err(SubscribeError::TooMany);
        }
        if member.patterns.contains_key(&tag) || !known.insert((tag, wanted.pattern.clone())) {
            return Err(SubscribeError::TagInUse);
        }
        member.add_entry(&mut self.table, tag, wanted, is_suspended);
        Ok(())
    }

    /// Returns whether there was such a subscription.
    pub(crate) fn unsubscribe_from(&mut self, subscriber: &Subscriber, tag: u32, pattern: &Pattern) -> bool {
        let Some(member) = member_of(&mut self.members, subscriber) else { return false };
        let subscription = (tag, pattern.clone());
        let existed = member.shared_tags.as_mut().is_some_and(|known| known.remove(&subscription));
        if existed {
            member.suspended.remove(&subscription);
            edit_entry(&mut self.table, pattern, subscriber, tag, |_| false);
        }
        existed
    }

    /// Ends a subscription once it has matched `count` events since it began. Returns whether it lives on.
    pub(crate) fn unsubscribe_after(&mut self, subscriber: &Subscriber, tag: u32, count: u64) -> bool {
        let Some(member) = member_of(&mut self.members, subscriber) else { return false };
        let hash_map::Entry::Occupied(known) = member.patterns.entry(tag) else { return false };
        let lives = edit_entry(&mut self.table, known.get(), subscriber, tag, |entry| {
            let lives = entry.matched.load(Relaxed) < count;
            if lives {
                entry.conditions.get_or_insert_default().matches_max = Some(count);
            }
            lives
        });
        if !lives {
            member.suspended.remove(&known.remove_entry());
        }
        lives
    }

    pub(crate) fn is_subscribed(&self, subscriber: &Subscriber, tag: u32) -> bool {
        self.member(subscriber).is_some_and(|member| member.patterns.contains_key(&tag))
    }

    pub(crate) fn member(&self, subscriber: &Subscriber) -> Option<&Member> {
        self.members.get(subscriber.slot()).filter(|member| member.subscriber == *subscriber)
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
    if !kept && let Some(demand) = &mut table.demand {
        demand.get_mut().remove(pattern);
    }
    kept
}
