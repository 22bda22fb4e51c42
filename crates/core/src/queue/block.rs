//! A published batch as queues share it, and the ranges of it that each queue holds.

use std::collections::VecDeque;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{Batch, Budget, Charge, Format, Load};

/// A block this small is not worth copying to free the rest of it.
const COMPACT_ABOVE_BYTES: usize = 2048;
/// A queue that wants less than this fraction of a block gets a copy of its part.
const COMPACT_BELOW_FRACTION: usize = 4;
/// What one cached encoding costs besides its bytes: a table entry and an allocation.
const ENCODING_OVERHEAD_BYTES: usize = 64;

/// A published batch, shared by every queue that holds some of it and charged to the budget once.
pub(crate) struct Block {
    batch: Batch,
    /// Whether it has been routed to several queues.
    is_shared: AtomicBool,
    extra: Mutex<Extra>,
}

struct Extra {
    charge: Charge,
    encodings: Option<Box<Encodings>>,
}

#[derive(Default)]
struct Encodings(HashMap<(u32, Format), Arc<[u8]>>);

/// Consecutive events of a block that matched one subscription.
#[derive(Clone)]
pub(crate) struct Span {
    pub(crate) events: Range<u32>,
    pub(crate) tag: u32,
    /// Which queue rule applies to them, from 1; 0 for none.
    pub(crate) rule: u16,
    /// Whether the first is the event that the subscriber's previous span ended with.
    pub(crate) repeats: bool,
    /// How often a named subscriber is known to have been sent them.
    pub(crate) sent_before: u8,
}

impl Span {
    pub(crate) fn of(events: Range<u32>) -> Self {
        Self { events, tag: 0, rule: 0, repeats: false, sent_before: 0 }
    }
}

/// A [`Span`] together with its block: what queues are made of.
#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) block: Arc<Block>,
    pub(crate) span: Span,
    /// How many events the queue had no room for just before the first of these.
    pub(crate) missed: u32,
    /// If the events matched different subscriptions, these replace the span's tag.
    pub(crate) tags: Option<Arc<Tags>>,
    /// In a named subscriber's queue, the number of the first.
    pub(crate) number: u64,
}

/// A tag for each event of a block from `first` on.
pub(crate) struct Tags {
    first: u32,
    each: Vec<u32>,
    _charge: Charge,
}

impl Block {
    pub(crate) fn new(mut batch: Batch, budget: &Budget) -> Arc<Self> {
        let charge = budget.charge(batch.trim() + size_of::<Self>());
        Arc::new(Self { batch, is_shared: false.into(), extra: Mutex::new(Extra { charge, encodings: None }) })
    }

    /// Copies `spans` to a block of their own and renumbers them, if they are a small part of
    /// this one. Otherwise a few queued events could pin far more memory than they count for.
    pub(crate) fn compact(&self, spans: &mut Vec<Span>, budget: &Budget) -> Option<Arc<Self>> {
        let whole = self.load().bytes;
        if whole <= COMPACT_ABOVE_BYTES {
            return None;
        }
        let part: Load = spans.iter().map(|span| self.load_of(span.events.clone())).sum();
        if part.bytes >= whole / COMPACT_BELOW_FRACTION {
            return None;
        }
        let mut copy = Batch::with_capacity(part.events, part.bytes);
        for span in spans.iter_mut() {
            let start = copy.len() as u32;
            for index in span.events.clone() {
                copy.push(self.get(index)).expect("part of a valid batch is valid");
            }
            span.events = start..copy.len() as u32;
        }
        spans.dedup_by(|next, kept| {
            let joins = (next.tag, next.rule) == (kept.tag, kept.rule) && !next.repeats;
            if joins {
                kept.events.end = next.events.end;
            }
            joins
        });
        Some(Self::new(copy, budget))
    }

    /// `spans` as runs. A client with a subscription for each of many subjects has a span for each
    /// event, so those that follow on are joined.
    pub(crate) fn runs<'a>(
        self: &'a Arc<Self>,
        spans: &'a [Span],
        budget: &'a Budget,
    ) -> impl Iterator<Item = Run> + 'a {
        spans.chunk_by(|a, b| a.events.end == b.events.start && a.rule == b.rule && !b.repeats).map(|joined| {
            let mut span = joined[0].clone();
            let tags = joined.last().filter(|_| joined.len() > 1).map(|last| {
                span.events.end = last.events.end;
                let mut each = Vec::with_capacity(span.events.len());
                for part in joined {
                    each.resize(each.len() + part.events.len(), part.tag);
                }
                let _charge = budget.charge(size_of::<Tags>() + size_of_val(&*each));
                Arc::new(Tags { first: span.events.start, each, _charge })
            });
            Run { tags, ..Run::of(self.clone(), span) }
        })
    }

    pub(crate) fn share_among(&self, queues: usize) {
        self.is_shared.store(queues > 1, Relaxed);
    }

    /// Event `index` in the form `format`, made at most once while other queues may want it too.
    pub(crate) fn encoded<E>(
        self: &Arc<Self>,
        index: u32,
        format: Format,
        encode: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Arc<[u8]>, E> {
        if !self.is_shared.load(Relaxed) {
            return encode().map(Arc::from);
        }
        if let Some(cached) = &self.extra.lock().encodings
            && let Some(bytes) = cached.0.get(&(index, format))
        {
            return Ok(bytes.clone());
        }
        let bytes: Arc<[u8]> = encode()?.into();
        if Arc::strong_count(self) > 1 {
            let extra = &mut *self.extra.lock();
            if extra.charge.try_set(extra.charge.bytes() + bytes.len() + ENCODING_OVERHEAD_BYTES) {
                extra.encodings.get_or_insert_default().0.insert((index, format), bytes.clone());
            }
        }
        Ok(bytes)
    }
}

impl Deref for Block {
    type Target = Batch;

    fn deref(&self) -> &Batch {
        &self.batch
    }
}

impl Run {
    pub(crate) fn of(block: Arc<Block>, span: Span) -> Self {
        Self { block, span, missed: 0, tags: None, number: 0 }
    }

    pub(crate) fn whole(block: Arc<Block>) -> Self {
        let span = Span::of(0..block.len() as u32);
        Self::of(block, span)
    }

    pub(crate) fn len(&self) -> usize {
        self.span.events.len()
    }

    pub(crate) fn numbers(&self) -> Range<u64> {
        self.number..self.number + self.len() as u64
    }

    #[inline]
    pub(crate) fn tag_of(&self, index: u32) -> u32 {
        self.tags.as_ref().map_or(self.span.tag, |tags| tags.each[(index - tags.first) as usize])
    }

    pub(crate) fn load(&self) -> Load {
        self.block.load_of(self.span.events.clone())
    }

    /// How many leading events fit in `room`.
    pub(crate) fn count_within(&self, room: Load) -> u32 {
        let start = self.span.events.start;
        let fits = |count: u32| self.block.load_of(start..start + count).bytes <= room.bytes;
        let (mut low, mut high) = (0, self.span.events.len().min(room.events) as u32);
        if fits(high) {
            return high;
        }
        while high - low > 1 {
            let middle = low + (high - low) / 2;
            if fits(middle) { low = middle } else { high = middle }
        }
        low
    }

    /// How many leading events it takes to make up `amount`, or else all.
    pub(crate) fn count_covering(&self, amount: Load) -> u32 {
        let for_bytes =
            amount.bytes.checked_sub(1).map_or(0, |bytes| self.count_within(Load { bytes, ..Load::UNLIMITED }) + 1);
        amount.events.max(for_bytes as usize).min(self.len()) as u32
    }

    /// Copies the events to a block of their own, if they are a small part of theirs.
    pub(crate) fn compact(&mut self, budget: &Budget) {
        let mut spans = vec![self.span.clone()];
        if self.tags.is_none()
            && let Some(block) = self.block.compact(&mut spans, budget)
        {
            *self = Self { number: self.number, ..Self::of(block, spans.remove(0)) };
        }
    }

    /// Removes the first `count` events and returns them.
    pub(crate) fn split_to(&mut self, count: u32) -> Self {
        let mut front = self.clone();
        self.span.events.start += count;
        self.number += u64::from(count);
        (self.span.repeats, self.missed) = (false, 0);
        front.span.events.end = self.span.events.start;
        front
    }

    /// Moves about `room` from the front of `runs` into `hand`: at least one event, with all its copies.
    pub(crate) fn take_within(runs: &mut VecDeque<Self>, mut room: Load, hand: &mut VecDeque<Self>) {
        while let Some(run) = runs.front_mut() {
            let count = run.count_within(room).max((hand.is_empty() || run.span.repeats).into());
            if (count as usize) < run.len() {
                return hand.extend((count > 0).then(|| run.split_to(count)));
            }
            room = room.less(run.load());
            hand.extend(runs.pop_front());
        }
    }

    /// Gives the first `count` events of `runs` to `each`.
    pub(crate) fn remove_first(runs: &mut VecDeque<Self>, mut count: usize, mut each: impl FnMut(Self)) {
        while let Some(run) = runs.pop_front_if(|run| run.len() <= count) {
            count -= run.len();
            each(run);
        }
        if count > 0
            && let Some(run) = runs.front_mut()
        {
            each(run.split_to(count as u32));
        }
    }
}
