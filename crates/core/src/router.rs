use std::cell::Cell;
use std::collections::hash_map;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use crate::block::{Block, Run, Span};
use crate::subject::Pattern;
use crate::trie::Trie;
use crate::{Budget, Channel, NodeId, Subscriber};

/// The most subscriptions that one subscriber may have.
const SUBSCRIPTIONS_MAX: usize = 1 << 20;
/// Scratch space kept for each subscriber slot, in spans.
const SPANS_KEPT_MAX: usize = 64;

/// What a subscriber wants to receive.
#[derive(Clone, Debug)]
pub struct Subscription {
    /// The subjects.
    pub pattern: Pattern,
    /// The node that these events are passed on to. Those that have been there do not match.
    pub toward: Option<NodeId>,
}

impl From<Pattern> for Subscription {
    fn from(pattern: Pattern) -> Self {
        Self { pattern, toward: None }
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

/// Every subscriber and subscription. Publishers share it for reading, one batch at a time.
#[derive(Default)]
pub(crate) struct Router {
    trie: Trie<Entry>,
    members: Slab<Member>,
}

struct Member {
    subscriber: Subscriber,
    patterns: HashMap<u32, Pattern>,
}

/// A subscription in the trie. Lists are sorted by slot and tag, to find one to remove.
struct Entry {
    slot: u32,
    tag: u32,
    toward: Option<NodeId>,
}

/// What routing one block did.
#[derive(Default)]
pub(crate) struct Routed {
    /// How many subscribers now hold the channel.
    pub(crate) holds: usize,
    /// How many events matched no subscription.
    pub(crate) unmatched: usize,
    /// Events that a subscriber did not take, to report once the router is unlocked.
    pub(crate) rejected: Vec<(Subscriber, Vec<Run>)>,
}

/// Each subscriber's part of the block being routed.
#[derive(Default)]
struct Shares {
    by_slot: Vec<Vec<Span>>,
    used_slots: Vec<u32>,
}

thread_local! {
    /// Kept between batches so that routing does not allocate.
    static SHARES: Cell<Shares> = Cell::default();
}

impl Shares {
    #[inline]
    fn add(&mut self, entry: &Entry, events: Range<u32>) {
        let spans = &mut self.by_slot[entry.slot as usize];
        match spans.last_mut() {
            Some(last) if last.tag == entry.tag && last.events.end == events.start => {
                last.events.end = events.end;
                return;
            }
            Some(_) => {}
            None => self.used_slots.push(entry.slot),
        }
        spans.push(Span { events, tag: entry.tag });
    }
}

impl Router {
    pub(crate) fn join(&mut self, make: impl FnOnce(usize) -> Subscriber) -> Subscriber {
        let subscriber = make(self.members.vacant_key());
        self.members.insert(Member { subscriber: subscriber.clone(), patterns: HashMap::default() });
        subscriber
    }

    pub(crate) fn leave(&mut self, subscriber: &Subscriber) {
        for (tag, pattern) in self.members.remove(subscriber.slot()).patterns {
            self.remove_entry(&pattern, subscriber.slot() as u32, tag);
        }
    }

    pub(crate) fn subscribers(&self) -> Vec<Subscriber> {
        self.members.iter().map(|(_, member)| member.subscriber.clone()).collect()
    }

    pub(crate) fn subscribe(
        &mut self,
        subscriber: &Subscriber,
        tag: u32,
        Subscription { pattern, toward }: Subscription,
    ) -> Result<(), SubscribeError> {
        let patterns = patterns_of(&mut self.members, subscriber).ok_or(SubscribeError::Closed)?;
        if patterns.len() >= SUBSCRIPTIONS_MAX {
            return Err(SubscribeError::TooMany);
        }
        let hash_map::Entry::Vacant(vacancy) = patterns.entry(tag) else {
            return Err(SubscribeError::TagInUse);
        };
        let slot = subscriber.slot() as u32;
        self.trie.edit(vacancy.insert(pattern), |list| {
            list.insert(position(list, slot, tag), Entry { slot, tag, toward });
        });
        Ok(())
    }

    pub(crate) fn unsubscribe(&mut self, subscriber: &Subscriber, tag: u32) {
        if let Some(pattern) = patterns_of(&mut self.members, subscriber).and_then(|patterns| patterns.remove(&tag)) {
            self.remove_entry(&pattern, subscriber.slot() as u32, tag);
        }
    }

    fn remove_entry(&mut self, pattern: &Pattern, slot: u32, tag: u32) {
        self.trie.edit(pattern, |list| {
            list.remove(position(list, slot, tag));
        });
    }

    pub(crate) fn has_interest_below(&self, prefix: &[&[u8]]) -> bool {
        self.trie.reaches_below(prefix)
    }

    /// Hands each subscriber its share of `block` in one step. A full subscriber may hold
    /// `channel`; with none to hold, it rejects.
    pub(crate) fn route(&self, block: &Arc<Block>, channel: Option<&Channel>, budget: &Budget) -> Routed {
        let mut shares = SHARES.try_with(Cell::take).unwrap_or_default();
        if shares.by_slot.len() < self.members.capacity() {
            shares.by_slot.resize_with(self.members.capacity(), Vec::new);
        }
        let mut routed = Routed { unmatched: self.divide(block, &mut shares), ..Routed::default() };
        for slot in shares.used_slots.drain(..) {
            let spans = &mut shares.by_slot[slot as usize];
            let compacted = block.compact(spans, budget);
            let block = compacted.as_ref().unwrap_or(block);
            let runs = spans.drain(..).map(|span| Run { block: block.clone(), span });
            self.members[slot as usize].subscriber.offer(runs, channel, &mut routed);
            spans.shrink_to(SPANS_KEPT_MAX);
        }
        let _ = SHARES.try_with(|kept| kept.set(shares));
        routed
    }

    /// Fills `shares`, and returns the number of events that nobody wants.
    fn divide(&self, block: &Block, shares: &mut Shares) -> usize {
        let mut lists = Vec::new();
        let mut unmatched = 0;
        for (subject, events) in block.stretches() {
            lists.clear();
            self.trie.find(subject, &mut lists);
            for index in events {
                let mut matched = false;
                for entry in lists.iter().copied().flatten() {
                    if entry.toward.is_none_or(|node| !block.get(index).via.contains(&node)) {
                        shares.add(entry, index..index + 1);
                        matched = true;
                    }
                }
                unmatched += usize::from(!matched);
            }
        }
        unmatched
    }
}

/// Slots are reused, so a closed subscriber's handle must not reach its successor.
fn patterns_of<'a>(members: &'a mut Slab<Member>, subscriber: &Subscriber) -> Option<&'a mut HashMap<u32, Pattern>> {
    let member = members.get_mut(subscriber.slot())?;
    (member.subscriber == *subscriber).then_some(&mut member.patterns)
}

fn position(list: &[Entry], slot: u32, tag: u32) -> usize {
    list.partition_point(|entry| (entry.slot, entry.tag) < (slot, tag))
}
