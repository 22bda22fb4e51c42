//! Divides one block among the subscribers that want parts of it, and hands each its share.

use std::cell::{Cell, LazyCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::named::Draft;
use crate::queue::block::{Block, Run, Span};
use crate::routing::table::{Entry, Router};
use crate::routing::trie::Found;
use crate::{Append, Backing, Channel, DropReason, Hub, StorageError, Storing, Subscriber, subject};

/// Scratch space kept for each subscriber slot, in spans.
const SPANS_KEPT_MAX: usize = 256;

/// Where a block comes from, and so who may get it.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    /// A publisher's channel, which a full subscriber may hold.
    Channel(&'a Channel, Audience),
    /// The broker itself, which waits for nobody.
    Broker,
    /// The broker, answering one subscriber, which if it is full may hold the channel that it asked through.
    NoticeFor(&'a Subscriber, Option<&'a Channel>),
}

/// Whether an event is durable must be known before it is acknowledged. So if a batch has to wait
/// in its channel, stored queues get it at once, and the others in its turn.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Audience {
    All,
    Stored,
    Unstored,
}

/// What routing one block did. The lists are dealt with once the router is unlocked.
#[derive(Default)]
pub(crate) struct Routed {
    /// How many subscribers now hold the channel.
    pub(crate) holds: usize,
    /// How many events matched no subscription.
    pub(crate) unmatched: usize,
    /// Those of them that ask for a reply.
    pub(crate) unanswered: Vec<u32>,
    /// Events that a subscriber had no room for.
    pub(crate) rejected: Vec<(Subscriber, Vec<Run>)>,
    /// Events that were found expired in a queue.
    pub(crate) expired: Vec<(Subscriber, Vec<Run>)>,
    /// Events that a stored queue missed because the disk is short, and its backlog is among the longest.
    pub(crate) crowded_out: Vec<(Subscriber, Vec<Run>)>,
    /// Events that were withheld from a subscriber, and why.
    pub(crate) withheld: Vec<(Subscriber, DropReason, Vec<Run>)>,
    /// Subscriptions that have reached their count.
    pub(crate) spent: Vec<(Subscriber, u32)>,
    /// What is on its way to disk.
    pub(crate) storing: Vec<Storing>,
    /// What a storage refused of that at once, and why.
    pub(crate) unstorable: Vec<(Arc<Append>, StorageError)>,
}

/// Each subscriber's part of the block being routed.
#[derive(Default)]
struct Shares {
    by_slot: Vec<Vec<Span>>,
    used_slots: Vec<u32>,
}

thread_local! {
    /// Kept between batches so that routing seldom allocates.
    static SHARES: Cell<Shares> = Cell::default();
}

impl Shares {
    #[inline]
    fn add(&mut self, entry: &Entry, events: Range<u32>, rule: u16) {
        let spans = &mut self.by_slot[entry.slot as usize];
        let mut repeats = false;
        match spans.last_mut() {
            Some(last) if (last.tag, last.rule, last.events.end) == (entry.tag, rule, events.start) => {
                last.events.end = events.end;
                return;
            }
            Some(last) => repeats = last.events.end > events.start,
            None => self.used_slots.push(entry.slot),
        }
        spans.push(Span { tag: entry.tag, rule, repeats, ..Span::of(events) });
    }
}

pub(crate) fn route(hub: &Hub, router: &Router, block: &Arc<Block>, source: Source<'_>) -> Routed {
    let mut shares = SHARES.try_with(Cell::take).unwrap_or_default();
    if shares.by_slot.len() < router.members.capacity() {
        shares.by_slot.resize_with(router.members.capacity(), Vec::new);
    }
    let (draft, withheld, routed) = Default::default();
    let mut divider = Divider { hub, router, block, source, is_private: false, shares, draft, withheld, routed };
    divider.divide();
    let Divider { mut shares, draft, withheld, mut routed, .. } = divider;
    for ((slot, reason), runs) in withheld {
        routed.withheld.push((router.members[slot as usize].subscriber.clone(), reason, runs));
    }
    let channel = match source {
        Source::Channel(channel, _) => Some(channel),
        Source::NoticeFor(_, channel) => channel,
        Source::Broker => None,
    };
    if router.stored_members > 0 {
        draft.submit(block, channel, &mut routed);
    }
    block.share_among(shares.used_slots.len());
    for slot in shares.used_slots.drain(..) {
        let spans = &mut shares.by_slot[slot as usize];
        let compacted = block.compact(spans, hub.budget());
        let block = compacted.as_ref().unwrap_or(block);
        router.members[slot as usize].subscriber.offer(block.runs(spans, hub.budget()), channel, &mut routed);
        spans.clear();
        spans.shrink_to(SPANS_KEPT_MAX);
    }
    let _ = SHARES.try_with(|kept| kept.set(shares));
    routed
}

/// Gives all of `block` to one subscriber. It is `None` if that has left.
pub(crate) fn route_directly(router: &Router, block: &Arc<Block>, subscriber: &Subscriber, tag: u32) -> Option<Routed> {
    let member = router.member(subscriber)?;
    let (mut routed, events) = (Routed::default(), 0..block.len() as u32);
    if member.stored.is_some() {
        let mut draft = Draft::default();
        draft.add(subscriber, tag, events);
        draft.submit(block, None, &mut routed);
    } else {
        subscriber.offer([Run::of(block.clone(), Span { tag, ..Span::of(events) })].into_iter(), None, &mut routed);
    }
    Some(routed)
}

struct Divider<'a> {
    hub: &'a Hub,
    router: &'a Router,
    block: &'a Arc<Block>,
    source: Source<'a>,
    /// Whether the events being assigned are on subjects that no stream takes. It is false if nothing is stored.
    is_private: bool,
    shares: Shares,
    draft: Draft,
    /// By slot and reason.
    withheld: BTreeMap<(u32, DropReason), Vec<Run>>,
    routed: Routed,
}

impl<'a> Divider<'a> {
    /// Finds the longest ranges of events that the same subscriptions match, and assigns each.
    fn divide(&mut self) {
        let (mut lists, mut next_lists) = (&mut Found::new(), &mut Found::new());
        let (mut start, mut rule) = (0, 0);
        for (subject, events) in self.block.stretches() {
            next_lists.clear();
            self.router.table.trie.find(subject, next_lists);
            let next_rule = self.hub.queue_rule_for(subject);
            let same = |(list, next): (&&[Entry], &&[Entry])| std::ptr::eq(*list, *next);
            let is_private = self.router.stored_members > 0 && subject::is_private(subject);
            if (rule, self.is_private, lists.len()) != (next_rule, is_private, next_lists.len())
                || !lists.iter().zip(&*next_lists).all(same)
            {
                self.assign(lists, start..events.start, rule);
                (start, rule, self.is_private) = (events.start, next_rule, is_private);
                std::mem::swap(&mut lists, &mut next_lists);
            }
        }
        self.assign(lists, start..self.block.len() as u32, rule);
    }

    fn may_receive(&self, entry: &Entry) -> bool {
        let member = &self.router.members[entry.slot as usize];
        match self.source {
            _ if self.is_private && member.subscriber.handle().is_some_and(|it| it.backing == Backing::Stream) => false,
            Source::Channel(_, Audience::Stored) if member.stored.is_none() => false,
            Source::Channel(channel, _) => member.deaf_to != Some(channel.id()),
            Source::Broker => self.router.table.link != Some(entry.slot),
            Source::NoticeFor(subscriber, _) => member.subscriber == *subscriber,
        }
    }

    // It runs for each delivery, and with a mere hint it is left as a call.
    #[inline(always)]
    fn add(&mut self, entry: &Entry, events: Range<u32>, rule: u16) {
        let member = &self.router.members[entry.slot as usize];
        match (member.stored, self.source) {
            (None, _) => self.shares.add(entry, events, rule),
            (Some(_), Source::Channel(_, Audience::Unstored)) => {}
            (Some(_), _) => self.draft.add(&member.subscriber, entry.tag, events),
        }
    }

    fn assign(&mut self, lists: &[&'a [Entry]], events: Range<u32>, rule: u16) {
        if events.is_empty() {
            return;
        }
        // A subscriber with two matching subscriptions needs their copies interleaved, to keep order.
        let one_each =
            || matches!(lists, [list] if list.is_sorted_by(|a, b| a.slot < b.slot)) || has_distinct_slots(lists);
        let plain = lists.iter().copied().flatten().all(|entry| entry.conditions.is_none());
        if !plain || events.len() > 1 && !one_each() {
            return self.assign_one_by_one(lists, events, rule);
        }
        let mut matched = false;
        for entry in lists.iter().copied().flatten() {
            if self.may_receive(entry) {
                entry.matched.fetch_add(events.len() as u64, Relaxed);
                self.add(entry, events.clone(), rule);
                matched = true;
            }
        }
        if !matched {
            for index in events {
                self.note_unmatched(index);
            }
        }
    }

    fn assign_one_by_one(&mut self, lists: &[&'a [Entry]], events: Range<u32>, rule: u16) {
        let group = |entry: &'a Entry| entry.conditions.as_ref().and_then(|conditions| conditions.group.as_deref());
        let mut entries: Vec<_> = lists.iter().copied().flatten().filter(|entry| self.may_receive(entry)).collect();
        entries.sort_by_key(|&entry| group(entry));
        // Each choice gets one copy: a subscription on its own, or the members of a group.
        let choices: Vec<_> = entries.chunk_by(|&a, &b| group(a).is_some() && group(a) == group(b)).collect();
        let (hub, block) = (self.hub, self.block);
        for index in events {
            let body = LazyCell::new(|| hub.value_of(&block.get(index)).ok());
            let mut matched = false;
            for members in &choices {
                let (before, from) =
                    members.split_at(if members.len() > 1 { fastrand::usize(..members.len()) } else { 0 });
                let mut withheld_from = None;
                for &entry in from.iter().chain(before) {
                    let wanted = match &entry.conditions {
                        Some(conditions) => conditions.admit(&block.get(index), &|| body.as_ref()),
                        None => Ok(true),
                    };
                    match wanted {
                        Ok(true) if self.count(entry) => {
                            self.add(entry, index..index + 1, rule);
                            (matched, withheld_from) = (true, None);
                            break;
                        }
                        Ok(_) => {}
                        Err(reason) => withheld_from = Some((entry, reason)),
                    }
                }
                if let Some((entry, reason)) = withheld_from {
                    self.withhold(entry, index, reason);
                }
            }
            if !matched {
                self.note_unmatched(index);
            }
        }
    }

    #[cold]
    fn withhold(&mut self, entry: &Entry, index: u32, reason: DropReason) {
        let is_stored = self.router.members[entry.slot as usize].stored.is_some();
        if is_stored && matches!(self.source, Source::Channel(_, Audience::Unstored)) {
            return;
        }
        let runs = self.withheld.entry((entry.slot, reason)).or_default();
        match runs.last_mut() {
            Some(last) if last.span.events.end == index => last.span.events.end += 1,
            _ => runs.push(Run::of(self.block.clone(), Span::of(index..index + 1))),
        }
    }

    /// Counts a match, unless the subscription has had all that it asked for.
    fn count(&mut self, entry: &Entry) -> bool {
        let matched = entry.matched.fetch_add(1, Relaxed) + 1;
        let most = entry.conditions.as_ref().and_then(|conditions| conditions.matches_max).unwrap_or(u64::MAX);
        if matched == most {
            self.routed.spent.push((self.router.members[entry.slot as usize].subscriber.clone(), entry.tag));
        }
        matched <= most
    }

    fn note_unmatched(&mut self, index: u32) {
        self.routed.unmatched += 1;
        if !self.block.get(index).reply.is_empty() {
            self.routed.unanswered.push(index);
        }
    }
}

fn has_distinct_slots(lists: &[&[Entry]]) -> bool {
    let mut slots: Vec<_> = lists.iter().copied().flatten().map(|entry| entry.slot).collect();
    slots.sort_unstable();
    slots.is_sorted_by(|a, b| a < b)
}
