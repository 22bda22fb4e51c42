//! A stored queue's events on their way to the storage, and back.

use std::sync::Arc;

use parking_lot::MutexGuard;

use super::{Fetched, FreeSpace, Piece};
use crate::queue::block::{Block, Run, Span};
use crate::queue::lanes::Entry;
use crate::queue::subscriber::State;
use crate::routing::fan_out::Routed;
use crate::{Channel, DropReason, Load, Overflow, Status, Subscriber};

/// How many of a run's first events a stored queue has taken.
pub(crate) struct Admitted {
    pub(crate) events: u32,
    /// Whether the rest were left for want of disk, and not for the queue's own limit.
    pub(crate) is_disk_short: bool,
}

impl Subscriber {
    /// Counts `run` as matched by a stored queue, which takes as many of its events as it has room for. One that
    /// blocks takes them all, and holds `channel` while it is over its limit.
    pub(crate) fn admit(&self, run: &Run, free: FreeSpace, channel: Option<&Channel>, routed: &mut Routed) -> Admitted {
        let mut state = self.lock();
        self.forgive_lapses(&mut state);
        // Nobody receives from a stream's input, so waiting would make no room in it.
        let channel = channel.filter(|_| state.consumer.is_some());
        let overflow = self.overflow_for(&state, 0, channel);
        let within_limit = state.queue.room_for(run, overflow, || self.capacity(&state, 0));
        let events = run.count_within(Load { events: within_limit as usize, bytes: free.room_for(state.queue.load) });
        let is_disk_short = events < within_limit;
        state.matched += run.len() as u64;
        state.queue.load += run.block.load_of(run.span.events.start..run.span.events.start + events);
        state.has_admitted = true;
        let reason = if is_disk_short { DropReason::NotStored } else { DropReason::QueueFull };
        state.count_dropped(reason, run.len() - events as usize);
        if let Some(channel) = channel
            && overflow == Overflow::Block
            && self.is_over_limit(&state, 0)
            && !state.holds(channel)
        {
            self.hold(&mut state, channel, 0, routed);
        }
        Admitted { events, is_disk_short }
    }

    /// For the storage: the numbers before `end`, in its lane, are on disk. `found` is what that
    /// adds to the queue, if they are from an earlier run of the broker.
    pub fn stored(&self, end: u64, found: Load) {
        let mut state = self.lock();
        state.matched += found.events as u64;
        state.queue.load += found;
        let Some(lanes) = state.queue.lanes() else { return };
        lanes.note_stored(end);
        state.wake_reader();
        // Old events give way only to new ones that are safe. And a storage that is starting cannot be read yet.
        if state.has_admitted {
            self.drop_excess(state);
        }
    }

    /// For the storage: the answer to a [`fetch`](crate::Storage::fetch) from `from`.
    pub fn fetched(&self, from: u64, Fetched { batch, pieces, next, lost }: Fetched) {
        let block = Block::new(batch, self.hub().budget());
        let entries = entries_of(&block, from, pieces);
        let mut state = self.lock();
        let status = state.status;
        let Some((consumer, lanes)) = state.named() else { return };
        if consumer.end_retry_fetch(from) {
            consumer.add_fetched_retries(lanes, entries, from..next);
        } else {
            let is_wanted = lanes.end_fetch(from, next);
            if let Status::Closed(reason) = status {
                return self.drain(state, reason, entries.filter(|_| is_wanted).map(|entry| entry.run).collect());
            } else if is_wanted {
                consumer.add_fetched(lanes, entries, &block, self.hub().budget());
            }
        }
        self.count_lost(&mut state, lost);
        state.wake_reader();
        self.drop_excess(state);
    }

    /// Makes dead letters of one part of a closed queue, which closing has counted, and goes on to the next.
    fn drain(&self, mut state: MutexGuard<'_, State>, reason: DropReason, runs: Vec<Run>) {
        let Some(handle) = self.handle() else { return };
        let runs = handle.settle(runs, Some((reason, "")));
        MutexGuard::unlocked(&mut state, || self.hub().offer_dead_letters(&self.options().name, reason, "", &runs));
        if let Some(lanes) = state.queue.lanes() {
            lanes.drain_next();
        }
    }

    /// For the storage: the first number in the lane of `number` that the queue has not fetched.
    pub fn first_unfetched(&self, number: u64) -> u64 {
        self.lock().queue.lanes().map_or(0, |lanes| lanes.first_unfetched(number))
    }

    /// For the storage: these events, from [`first_unfetched`](Self::first_unfetched) on, have outlived their
    /// time to live. It must not answer a fetch for this queue between finding them and this call.
    pub fn expire(&self, Fetched { batch, pieces, lost, .. }: Fetched) {
        let block = Block::new(batch, self.hub().budget());
        let mut state = self.lock();
        // Closing has counted them already.
        let is_open = !state.is_closed();
        let Some((consumer, lanes)) = state.named().filter(|_| is_open) else { return };
        let mut expired = Vec::new();
        for entry in entries_of(&block, u64::MAX, pieces) {
            let numbers = entry.run.numbers();
            let unfetched = numbers.start.max(lanes.first_unfetched(numbers.start))..numbers.end;
            if !unfetched.is_empty() {
                expired.push(entry.part(&unfetched).run);
                consumer.forget_set_aside(unfetched);
            }
        }
        self.count_lost(&mut state, lost);
        self.settle(state, expired, Some((DropReason::Expired, "")));
    }

    /// For the storage: this much has left the stream whose input the subscriber is.
    pub fn released(&self, load: Load) {
        let mut state = self.lock();
        state.queue.remove(load);
        state.delivered += load.events as u64;
    }

    fn count_lost(&self, state: &mut State, lost: Option<(usize, DropReason, String)>) {
        if let Some((events, reason, why)) = lost {
            state.queue.remove(Load { events, bytes: 0 });
            state.count_dropped(reason, events);
            self.hub().log_drop(&self.options().name, reason, &why, events);
        }
    }
}

/// `pieces` are all that is unsettled from the number `from` on, as far as they go.
fn entries_of(block: &Arc<Block>, mut from: u64, pieces: Vec<Piece>) -> impl Iterator<Item = Entry> {
    let mut previous_end = 0;
    pieces.into_iter().map(move |Piece { events, number, tag, since, sent_before }| {
        let repeats = events.start < std::mem::replace(&mut previous_end, events.end);
        let run = Run { number, ..Run::of(block.clone(), Span { tag, repeats, sent_before, ..Span::of(events) }) };
        let gap = number.saturating_sub(std::mem::replace(&mut from, run.numbers().end));
        Entry { gap: gap.try_into().unwrap_or(u32::MAX), ..Entry::new(run, since) }
    })
}
