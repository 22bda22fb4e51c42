//! A named subscriber's receivers: who is attached, who of them receives, and what each has yet to acknowledge.
//!
//! The newest attachment receives. If the consumer is shared, all its clients do.

mod attachment;
mod retries;
mod set_aside;
mod sharing;

use std::collections::VecDeque;
use std::ops::Range;
use std::task::Context;
use std::time::{Duration, Instant};

pub(crate) use attachment::Attempts;

use crate::queue::block::{Block, Run};
use crate::queue::lanes::{Entry, Expiry, FETCH_BYTES, Lanes, Room};
use crate::queue::subscriber::remember;
use crate::{Ack, Budget, LANE_NUMBERS, Load, StorageHandle, Window};
use attachment::Attachment;
use retries::Retries;

/// An event is set aside once it has failed this often: it was asked for again, or a later one was handled before it.
const FAILURES_TO_SET_ASIDE: u8 = 10;

pub(crate) struct Consumer {
    handle: StorageHandle,
    /// Oldest first. Only the newest can be one that does not resume.
    attachments: Vec<Attachment>,
    is_shared: bool,
    /// The last lease or turn.
    last_id: u64,
    deals: u64,
    /// Nothing is overdue, or due to be retried, before this.
    next_due: Option<Instant>,
    /// True if the read-ahead was discarded after the last acknowledgement.
    has_shed: bool,
    /// Made when the first event is set aside.
    retries: Option<Box<Retries>>,
}

/// What an inbox's attachment is doing.
#[derive(PartialEq)]
pub(super) enum Role {
    Receiving,
    StandingBy,
    Replaced,
}

/// Attaching and leaving.
impl Consumer {
    pub(crate) fn new(handle: StorageHandle) -> Self {
        Self {
            handle,
            attachments: Vec::new(),
            is_shared: false,
            last_id: 0,
            deals: 0,
            next_due: None,
            has_shed: false,
            retries: None,
        }
    }

    /// The places of the attachments that receive.
    fn receiving(&self) -> Range<usize> {
        let all_do = self.is_shared && self.attachments.last().is_some_and(|newest| newest.resumes);
        if all_do {
            0..self.attachments.len()
        } else {
            self.attachments.len().saturating_sub(1)..self.attachments.len()
        }
    }

    fn place_of(&self, lease: u64) -> Option<usize> {
        self.attachments.binary_search_by_key(&lease, |attachment| attachment.lease).ok()
    }

    pub(super) fn role_of(&self, lease: u64) -> Role {
        match self.place_of(lease) {
            Some(place) if self.receiving().contains(&place) => Role::Receiving,
            Some(_) => Role::StandingBy,
            None => Role::Replaced,
        }
    }

    pub(super) fn has_clients(&self) -> bool {
        self.attachments.first().is_some_and(|oldest| oldest.resumes)
    }

    /// Returns the new attachment's lease.
    pub(super) fn attach(&mut self, lanes: &mut Lanes, window: Option<Window>, resumes: bool) -> u64 {
        if let Some(mut replaced) = self.attachments.pop_if(|newest| !newest.resumes) {
            replaced.put_back(lanes);
            replaced.wake();
        } else if !(self.is_shared && resumes) {
            self.displace(lanes, self.receiving());
        }
        self.last_id += 1;
        self.attachments.reserve_exact(self.attachments.is_empty().into());
        self.attachments.push(Attachment::new(self.last_id, window, resumes, self.handle.storage.instant()));
        self.restore_unscheduled(lanes);
        self.has_shed = false;
        self.wake_receivers();
        self.last_id
    }

    pub(super) fn set_shared(&mut self, lanes: &mut Lanes, is_shared: bool) {
        let before = self.receiving();
        self.is_shared = is_shared;
        self.displace(lanes, before.start..self.receiving().start);
        self.regroup(lanes);
    }

    /// Has those at `places` stand by.
    fn displace(&mut self, lanes: &mut Lanes, places: Range<usize>) {
        for place in places {
            let attachment = &mut self.attachments[place];
            self.last_id += 1;
            (attachment.is_displaced, attachment.turn) = (true, self.last_id);
            attachment.put_back(lanes);
            attachment.wake();
        }
    }

    /// Ends an attachment. Returns whether anybody still receives, unless it had been replaced.
    pub(super) fn leave(&mut self, lanes: &mut Lanes, lease: u64) -> Option<bool> {
        let (place, was_receiving) = (self.place_of(lease)?, self.role_of(lease) == Role::Receiving);
        self.attachments.remove(place).put_back(lanes);
        if self.attachments.is_empty() {
            self.shed(lanes);
        }
        self.regroup(lanes);
        was_receiving.then_some(!self.attachments.is_empty())
    }

    /// Has the receivers, who have changed, divide what waits anew.
    fn regroup(&mut self, lanes: &mut Lanes) {
        for place in self.receiving() {
            self.attachments[place].return_dealt(lanes);
        }
        self.wake_receivers();
    }

    /// Whether the attachment has been taken over from since this was last asked.
    pub(super) fn take_displacement(&mut self, lease: u64) -> bool {
        self.place_of(lease).is_some_and(|place| std::mem::take(&mut self.attachments[place].is_displaced))
    }

    pub(super) fn wait(&mut self, lease: u64, context: &Context<'_>) {
        if let Some(place) = self.place_of(lease) {
            remember(&mut self.attachments[place].waker, context);
        }
    }

    pub(crate) fn wake_receivers(&mut self) {
        for place in self.receiving() {
            self.attachments[place].wake();
        }
    }

    pub(crate) fn wake_all(&mut self) {
        self.attachments.iter_mut().for_each(Attachment::wake);
    }

    /// Queues again all that is out or dealt.
    pub(crate) fn put_back(&mut self, lanes: &mut Lanes) {
        for attachment in &mut self.attachments {
            attachment.put_back(lanes);
        }
        self.next_due = None;
    }

    /// Frees the memory of a stored queue whose subscriber is away, unless that came back in vain the last time.
    pub(super) fn shed(&mut self, lanes: &mut Lanes) {
        if self.handle.is_stored() && !self.has_any_out() && !std::mem::replace(&mut self.has_shed, true) {
            lanes.discard_read_ahead();
        }
    }

    /// Returns all that is unsettled to the queue, of which a stored one then has nothing in memory.
    pub(crate) fn close(&mut self, lanes: &mut Lanes) {
        self.put_back(lanes);
        self.has_shed = false;
        self.shed(lanes);
        self.restore_all(lanes);
        self.handle.storage.closed(self.handle.queue);
    }

    fn has_any_out(&self) -> bool {
        self.attachments[self.receiving()].iter().any(|receiver| receiver.load.events > 0)
    }
}

/// Sending and settling.
impl Consumer {
    /// Moves events into `hand` for an attachment that receives. `allowance` is the memory that may be used to fetch
    /// more. Returns those that it found expired.
    pub(super) fn take(
        &mut self,
        lanes: &mut Lanes,
        lease: u64,
        limit: Load,
        allowance: usize,
        hand: &mut VecDeque<Run>,
    ) -> Vec<Run> {
        let (Some(place), mut expiry) = (self.place_of(lease), Expiry::default()) else { return Vec::new() };
        self.skip_set_aside(lanes);
        let is_sharing = self.receiving().len() > 1;
        self.attachments[place].note_asking();
        if is_sharing {
            self.deal(place, lanes, &mut expiry);
        }
        let (taker, storage) = (&mut self.attachments[place], &self.handle.storage);
        let was_idle = taker.out.is_empty();
        let mut room =
            if is_sharing { Room::new(limit, true) } else { Room::new(limit.min(taker.free()), taker.has_room()) };
        loop {
            let next = if is_sharing {
                let count = taker.dealt.front().map_or(0, |next| room.count(&next.run));
                Entry::pop(&mut taker.dealt, count)
            } else {
                let next = lanes.pop(&mut expiry, |next| taker.count_to_send(next, &room, hand.is_empty()));
                next.inspect(|entry| taker.load += entry.run.load())
            };
            let Some(mut entry) = next else { break };
            room.fill_with(&mut entry.run);
            if let Some(retries) = &mut self.retries {
                retries.had_last_turn = entry.attempts.retries > 0;
            }
            hand.push_back(entry.run.clone());
            taker.send(entry);
        }
        if was_idle && !hand.is_empty() && taker.window.is_some() {
            taker.last_progress = storage.instant();
        }
        taker.note_taken(|| storage.instant());
        let due = taker.all_due().into_iter().chain(taker.standing.take_by).min();
        self.note_due(due);
        self.note_sent(hand);
        lanes.read_ahead(allowance, hand.is_empty());
        expiry.expired
    }

    /// Tells the storage of a parcel: once for each lane's new events, and once for each run of the others.
    fn note_sent(&self, parcel: &VecDeque<Run>) {
        if !self.handle.is_stored() {
            return;
        }
        let StorageHandle { storage, queue, .. } = &self.handle;
        let mut runs = parcel.iter().peekable();
        while let Some(run) = runs.next() {
            let (mut numbers, before) = (run.numbers(), run.span.sent_before);
            let joins =
                |next: &&Run| next.span.sent_before == 0 && next.number / LANE_NUMBERS == run.number / LANE_NUMBERS;
            while let Some(next) = runs.next_if(|next| before == 0 && joins(next)) {
                numbers = numbers.start.min(next.number)..numbers.end.max(next.numbers().end);
            }
            storage.note_sent(*queue, numbers, before.saturating_add(1));
        }
    }

    /// The place of the receiver that `number` is out with.
    fn holder_of(&self, number: u64) -> Option<usize> {
        let receiving = self.receiving();
        if receiving.len() == 1 {
            return Some(receiving.start);
        }
        // Most acknowledge in order, and then no more than the first of each need be looked at.
        let is_next =
            |&place: &usize| self.attachments[place].out.front().is_some_and(|first| first.numbers().contains(&number));
        let is_out = |&place: &usize| self.attachments[place].place_of(number).is_some();
        receiving.clone().find(is_next).or_else(|| receiving.clone().find(is_out))
    }

    /// Removes those of `numbers` that are out.
    pub(super) fn settle(&mut self, mut numbers: Range<u64>, settled: &mut Vec<Run>) {
        while let Some(place) = self.holder_of(numbers.start)
            && let Some(sent) = self.attachments[place].remove_first_of(&mut numbers)
        {
            settled.push(sent.entry.run);
            self.has_shed = false;
        }
    }

    /// Returns what that settles, unless `number` is not out, or is not out with `lease`.
    pub(super) fn acknowledge(&mut self, number: u64, ack: Ack, lease: Option<u64>) -> Option<Vec<Run>> {
        let place = lease.map_or_else(|| self.holder_of(number), |lease| self.place_of(lease))?;
        // The event may have gone to another client since, and what that one got earlier is not this one's to settle.
        let ack = if ack == Ack::HandledThrough && self.is_shared && lease.is_none() { Ack::Handled } else { ack };
        let holder = &mut self.attachments[place];
        let (settled, due) = holder.acknowledge(number, ack, self.handle.storage.instant())?;
        holder.wake();
        self.has_shed &= settled.is_empty();
        self.note_due(due);
        Some(settled)
    }

    /// Each receiver keeps a timer for the earliest deadline of any, since the one whose it is may be stuck.
    fn note_due(&mut self, due: Option<Instant>) {
        if due.is_some_and(|due| self.next_due.is_none_or(|next| due < next)) {
            self.next_due = due;
            self.wake_receivers();
        }
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.next_due
    }

    /// Queues again what is overdue, or sets it aside. Returns when this must next be called.
    pub(crate) fn resend_overdue(&mut self, lanes: &mut Lanes, now: Instant) -> Option<Instant> {
        if self.next_due.is_some_and(|due| due <= now) {
            for place in self.receiving() {
                self.attachments[place].return_dealt_if_late(lanes, now);
                for sent in self.attachments[place].take_overdue(now) {
                    let has_failed = sent.is_passed_over || sent.is_refused;
                    let mut entry = sent.into_entry();
                    let attempts = &mut entry.attempts;
                    attempts.failures = attempts.failures.saturating_add(has_failed.into());
                    if has_failed && (attempts.retries > 0 || attempts.failures >= FAILURES_TO_SET_ASIDE) {
                        self.set_entry_aside(entry, Some(now));
                    } else {
                        lanes.insert(entry);
                    }
                }
            }
            self.next_due = self.attachments[self.receiving()].iter().filter_map(Attachment::next_due).min();
        }
        let retry_at = self.retry_due(lanes, now);
        self.note_due(retry_at);
        self.next_due
    }

    /// Queues what the lanes' own reading has brought, which is all in `block`.
    pub(super) fn add_fetched(
        &mut self,
        lanes: &mut Lanes,
        entries: impl Iterator<Item = Entry>,
        block: &Block,
        budget: &Budget,
    ) {
        for entry in entries {
            self.insert_unless_set_aside(lanes, entry);
        }
        if block.load().bytes > FETCH_BYTES / 16 {
            // Stragglers must not each pin what they were fetched with.
            for place in self.receiving() {
                for straggler in self.attachments[place].out.iter_mut().take_while(|sent| sent.is_passed_over) {
                    straggler.entry.run.compact(budget);
                }
            }
        }
    }

    /// When the oldest event that is in memory was queued.
    pub(super) fn oldest_in_memory(&self, lanes: &Lanes) -> Option<Duration> {
        let out = self.attachments.iter().flat_map(|attachment| &attachment.out).map(|sent| &sent.entry);
        let dealt = self.attachments.iter().flat_map(|attachment| &attachment.dealt);
        let set_aside = self.retries.iter().flat_map(|retries| retries.in_memory.values());
        lanes.fronts().chain(out).chain(dealt).chain(set_aside).map(|entry| entry.since).min()
    }
}

impl Attachment {
    fn put_back(&mut self, lanes: &mut Lanes) {
        self.return_dealt(lanes);
        while let Some(sent) = self.out.pop_back() {
            lanes.insert(sent.into_entry());
        }
        self.load = Load::default();
    }

    fn count_to_send(&self, next: &Entry, room: &Room, is_first: bool) -> u32 {
        let count = room.count(&next.run);
        let follows_retry = || self.out.back().is_some_and(|last| last.entry.attempts.retries > 0);
        // A callback's answer is for its whole parcel, so an event that may fail it again goes alone.
        if self.window.is_none() && (next.attempts.retries > 0 || follows_retry()) {
            return count.min((is_first || room.is_continued_by(&next.run)).into());
        }
        count
    }
}
