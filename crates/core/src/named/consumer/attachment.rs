//! One inbox's hold on a consumer: what it has been sent, and what its acknowledgements do to that.

use std::collections::VecDeque;
use std::ops::Range;
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::queue::block::Run;
use crate::queue::lanes::Entry;
use crate::{Ack, Load, Window};

/// How long an event that was asked for again waits, so that a failing receiver does not spin.
const AGAIN_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Attachment {
    pub(super) lease: u64,
    /// Whether it stands by when another takes over, and does not end.
    pub(super) resumes: bool,
    /// Whether it has yet to be told that another took over.
    pub(super) is_displaced: bool,
    pub(super) window: Option<Window>,
    /// In the order sent.
    pub(super) out: VecDeque<Sent>,
    /// Its share of a shared consumer's events, until it takes them.
    pub(super) dealt: VecDeque<Entry>,
    /// Of `out` and `dealt`.
    pub(super) load: Load,
    pub(super) standing: super::sharing::Standing,
    /// When something was last acknowledged, or else first sent.
    pub(super) last_progress: Instant,
    /// Names this spell of receiving, among all of the consumer's.
    pub(super) turn: u64,
    /// Counts the entries that it has been sent for the first time.
    first_sends: u64,
    pub(super) waker: Option<Waker>,
}

/// What a consumer remembers of sending an entry.
#[derive(Clone, Copy, Default)]
pub(crate) struct Attempts {
    /// The turn in which it was last sent.
    turn: u64,
    /// Its place in the order in which that turn's receiver first got its events.
    first_send: u64,
    /// How often it has been asked for again, or passed over.
    pub(super) failures: u8,
    /// How often it has been set aside.
    pub(super) retries: u8,
}

/// An entry that awaits its acknowledgement.
pub(super) struct Sent {
    pub(super) entry: Entry,
    /// When to send it again.
    pub(super) due: Option<Instant>,
    /// Whether a later event has been handled since it was sent.
    pub(super) is_passed_over: bool,
    /// Whether the receiver has asked for it again since then.
    pub(super) is_refused: bool,
}

impl Sent {
    pub(super) fn numbers(&self) -> Range<u64> {
        self.entry.run.numbers()
    }

    fn split_to(&mut self, count: u64) -> Self {
        Self { entry: self.entry.split_to(count as u32), ..*self }
    }

    /// The entry, to be sent once more.
    pub(super) fn into_entry(self) -> Entry {
        let mut entry = self.entry;
        entry.run.span.sent_before = entry.run.span.sent_before.saturating_add(1);
        entry
    }
}

impl Attachment {
    pub(super) fn new(lease: u64, window: Option<Window>, resumes: bool, now: Instant) -> Self {
        Self {
            lease,
            resumes,
            is_displaced: false,
            window,
            out: VecDeque::new(),
            dealt: VecDeque::new(),
            load: Load::default(),
            standing: Default::default(),
            last_progress: now,
            turn: lease,
            first_sends: 0,
            waker: None,
        }
    }

    pub(super) fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    /// What is left of its window.
    pub(super) fn free(&self) -> Load {
        self.window.map_or(Load::UNLIMITED, |window| window.limit.less(self.load))
    }

    pub(super) fn has_room(&self) -> bool {
        let free = self.free();
        free.events > 0 && free.bytes > 0
    }

    /// When all that is out is sent again, unless something is acknowledged first.
    pub(super) fn all_due(&self) -> Option<Instant> {
        self.ack_wait_from(self.last_progress).filter(|_| !self.out.is_empty())
    }

    fn ack_wait_from(&self, start: Instant) -> Option<Instant> {
        start.checked_add(self.window?.ack_wait?)
    }

    /// Notes that `entry`, which `load` counts already, is being sent.
    pub(super) fn send(&mut self, mut entry: Entry) {
        if entry.attempts.turn != self.turn {
            self.first_sends += 1;
            (entry.attempts.turn, entry.attempts.first_send) = (self.turn, self.first_sends);
        }
        self.out.push_back(Sent { entry, due: None, is_passed_over: false, is_refused: false });
    }

    pub(super) fn place_of(&self, number: u64) -> Option<usize> {
        self.out.iter().position(|sent| sent.numbers().contains(&number))
    }

    /// Splits entries so that one holds the first of `numbers` and nothing but those, and returns its place.
    fn isolate(&mut self, numbers: &Range<u64>) -> Option<usize> {
        let mut place = self.place_of(numbers.start)?;
        if let before @ 1.. = numbers.start - self.out[place].numbers().start {
            let front = self.out[place].split_to(before);
            self.out.insert(place, front);
            place += 1;
        }
        if self.out[place].numbers().end > numbers.end {
            let front = self.out[place].split_to(numbers.end - numbers.start);
            self.out.insert(place, front);
        }
        Some(place)
    }

    fn remove(&mut self, place: usize) -> Option<Sent> {
        let sent = self.out.remove(place)?;
        self.load -= sent.entry.run.load();
        Some(sent)
    }

    /// Removes the first of `numbers`, and as many more as are in its entry, from both.
    pub(super) fn remove_first_of(&mut self, numbers: &mut Range<u64>) -> Option<Sent> {
        if numbers.is_empty() {
            return None;
        }
        let sent = self.isolate(numbers).and_then(|place| self.remove(place))?;
        numbers.start = sent.numbers().end;
        Some(sent)
    }

    /// Returns what that settles, and when it makes something due. It is `None` unless `number` is out.
    pub(super) fn acknowledge(&mut self, number: u64, ack: Ack, now: Instant) -> Option<(Vec<Run>, Option<Instant>)> {
        let first = self.isolate(&(number..number.checked_add(1)?))?;
        let mut end = first + 1;
        while let Some(copy) = self.out.get(end).map(|next| &next.entry.run).filter(|next| next.span.repeats) {
            end = self.isolate(&(copy.number..copy.number + 1))? + 1;
        }
        self.last_progress = now;
        self.standing.is_stalled = false;
        let (in_a_while, mut settled) = (self.ack_wait_from(now), Vec::new());
        let due = match ack {
            Ack::Handled | Ack::Never => {
                for sent in self.out.range_mut(..first).rev().take_while(|sent| !sent.is_passed_over) {
                    (sent.is_passed_over, sent.due) = (true, sent.due.or(in_a_while));
                }
                for _ in first..end {
                    settled.extend(self.remove(first).map(|sent| sent.entry.run));
                }
                in_a_while.filter(|_| first > 0)
            }
            Ack::HandledThrough => {
                // After a resend, `out` may have an event ahead of this one that the receiver first got after it.
                let order = |sent: &Sent| (sent.entry.attempts.first_send, sent.entry.run.number);
                let (last, mut place) = (order(&self.out[end - 1]), 0);
                for _ in 0..end {
                    if order(&self.out[place]) <= last {
                        settled.extend(self.remove(place).map(|sent| sent.entry.run));
                    } else {
                        place += 1;
                    }
                }
                None
            }
            Ack::Working => {
                for sent in self.out.range_mut(first..end) {
                    sent.due = in_a_while;
                }
                in_a_while
            }
            Ack::Again => {
                // One that has been set aside before has its own pause, and need not keep its place in the window.
                let due = Some(if self.out[first].entry.attempts.retries > 0 { now } else { now + AGAIN_AFTER });
                for sent in self.out.range_mut(first..end) {
                    (sent.due, sent.is_refused) = (due, true);
                }
                due
            }
        };
        Some((settled, due))
    }

    /// Removes what is to be sent again by `now`.
    pub(super) fn take_overdue(&mut self, now: Instant) -> Vec<Sent> {
        let is_stalled = self.all_due().is_some_and(|due| due <= now);
        self.standing.is_stalled |= is_stalled;
        let is_overdue = |sent: &Sent| is_stalled || sent.due.is_some_and(|due| due <= now);
        if !self.out.iter().any(is_overdue) {
            return Vec::new();
        }
        let (overdue, kept): (Vec<_>, Vec<_>) = std::mem::take(&mut self.out).into_iter().partition(is_overdue);
        self.out = kept.into();
        self.load -= overdue.iter().map(|sent| sent.entry.run.load()).sum();
        overdue
    }

    /// When something of its own next needs attention.
    pub(super) fn next_due(&self) -> Option<Instant> {
        self.out.iter().filter_map(|sent| sent.due).chain(self.all_due()).chain(self.standing.take_by).min()
    }
}
