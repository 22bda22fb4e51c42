//! A stored consumer as the set of events that it is owed.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use bellwire_core::subject::Pattern;
use bellwire_core::value::Value;
use bellwire_core::{Ack, DropReason, Identity, Overflow, QueueLimits};
use bellwire_store::{Clock as _, Interest, Named, Profile, Start, Store, Stream};
use fastrand::Rng;

use crate::client::Client;
use crate::sample::{Sample, id_of};
use crate::time::{Clock, Time};
use crate::trace::Trace;

const KIND: &str = "simulated";
const UNLIMITED: QueueLimits = QueueLimits { events: None, bytes: usize::MAX, overflow: Overflow::Reject };
/// Some overlap, so that an event has two copies.
const PATTERNS: [&[&str]; 4] = [&["counted.*"], &["*.1"], &["counted.*", "*.0"], &["aged.*", "plain.*"]];
/// For one that drops its oldest. These events have one priority, so that the model knows which those are.
const PLAIN_PATTERNS: &[&str] = &["plain.*", "plain.0"];
/// An event may expire while it is part of a client's share, for this long.
const SHARE_SLACK: u64 = 1000;
/// After this many failures an event is set aside.
const FAILURES_TO_SET_ASIDE: u8 = 10;

pub struct ModelConsumer {
    pub name: String,
    pub real: Named,
    pub clients: Vec<Client>,
    pub is_deleted: bool,
    patterns: &'static [&'static str],
    is_shared: bool,
    limits: QueueLimits,
    /// By id.
    owed: BTreeMap<u64, Owed>,
    /// What has been acknowledged since the last sync, and so may come again after a crash.
    handled: Vec<Owed>,
    /// Counts events and deliveries, to put them in order.
    serial: u64,
}

struct Owed {
    sample: Sample,
    copies: usize,
    /// Whether it was a dead letter, and so is in no stream.
    is_retry: bool,
    queued_as: u64,
    stage: Stage,
    /// When it was written.
    time: Time,
    number: Option<u64>,
    hold: Option<Hold>,
    /// The store's count of its deliveries is from the first to the second.
    sent: (u8, u8),
    sent_when_synced: u8,
    refusals: u8,
    was_sent_before_restart: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    /// Its commit has not ended.
    Unwritten,
    Stored,
    /// A crash may have lost it or its acknowledgement, or it may have been dropped as the oldest.
    Doubtful,
    /// Its client has said that it should never come again, and its letter has yet to be seen.
    Rejected,
}

/// An event that a client has got.
#[derive(Clone, Copy, Debug)]
struct Hold {
    client: u64,
    sent_as: u64,
    /// It surely stays that client's until then.
    until: Time,
}

impl Owed {
    fn has_outlived(&self, now: Time, slack: u64) -> bool {
        self.sample.time_to_live.is_some_and(|time_to_live| now.saturating_sub(self.time) > time_to_live + slack)
    }

    fn is_surely_held(&self, now: Time) -> bool {
        self.hold.is_some_and(|hold| now < hold.until)
    }

    fn is_held_by(&self, client: &Client) -> bool {
        self.hold.is_some_and(|hold| hold.client == client.serial)
    }

    /// Whether it surely waits for its first delivery.
    fn is_fresh(&self, now: Time) -> bool {
        self.stage == Stage::Stored && self.sent.1 == 0 && !self.has_outlived(now, 0)
    }
}

fn profile(name: String, limits: QueueLimits) -> Profile {
    Profile { kind: KIND.into(), label: name.clone(), name, identity: Identity::default(), limits, stored: true }
}

impl ModelConsumer {
    pub fn create(store: &Store, name: String, random: &mut Rng) -> Self {
        let (limits, patterns, is_shared) = match random.u8(..4) {
            0 => {
                let events = Some(random.usize(4..40));
                (QueueLimits { events, overflow: Overflow::DropOldest, ..UNLIMITED }, PLAIN_PATTERNS, false)
            }
            _ => (UNLIMITED, *random.choice(&PATTERNS).unwrap(), random.bool()),
        };
        let real = store.create(profile(name, limits), Value::Null).unwrap();
        for &pattern in patterns {
            real.subscribe(Interest { pattern: pattern.into(), ..Interest::default() }).unwrap();
        }
        Self::of(real, patterns, is_shared)
    }

    /// One that is a place in `stream`, which is empty.
    pub fn follow(store: &Store, stream: &Stream, pattern: &'static [&'static str; 1], random: &mut Rng) -> Self {
        let profile = profile(format!("follower of {}", pattern[0]), UNLIMITED);
        let real = store.follow(stream, Pattern::new(pattern[0]).unwrap(), Start::Number(0), profile, Value::Null);
        Self::of(real.unwrap(), pattern, random.bool())
    }

    fn of(real: Named, patterns: &'static [&'static str], is_shared: bool) -> Self {
        real.subscriber().set_shared(is_shared);
        let (name, limits, (clients, owed, handled)) = (real.profile().name.clone(), real.limits(), Default::default());
        Self { name, real, clients, is_deleted: false, patterns, is_shared, limits, owed, handled, serial: 0 }
    }

    fn is_follower(&self) -> bool {
        self.real.stream().is_some()
    }

    /// The ids of the events that a follower's stream must still have for it.
    pub fn needs(&self) -> impl Iterator<Item = u64> {
        self.owed.values().filter(|owed| owed.stage == Stage::Stored && !owed.is_retry).map(|owed| owed.sample.id)
    }

    pub fn may_be_owed(&self, id: u64) -> bool {
        self.owed.contains_key(&id)
    }

    pub fn delete(&mut self) {
        self.real.subscriber().close(DropReason::Disconnected);
        self.clients.clear();
        self.is_deleted = true;
        for owed in self.owed.values_mut().filter(|owed| owed.stage == Stage::Unwritten) {
            owed.stage = Stage::Doubtful;
        }
    }

    pub fn note_published(&mut self, sample: Sample) {
        let copies = self.patterns.iter().filter(|pattern| sample.is_on(pattern)).count();
        if copies > 0 && !self.is_deleted {
            self.owe(sample, copies, false);
        }
    }

    pub fn owe(&mut self, sample: Sample, copies: usize, is_retry: bool) {
        self.serial += 1;
        let owed = Owed {
            sample,
            copies,
            is_retry,
            queued_as: self.serial,
            stage: Stage::Unwritten,
            time: 0,
            number: None,
            hold: None,
            sent: (0, 0),
            sent_when_synced: 0,
            refusals: 0,
            was_sent_before_restart: false,
        };
        assert!(self.owed.insert(sample.id, owed).is_none());
        self.doubt_the_oldest();
    }

    /// The oldest are dropped with no letter. An event is safe while it fits in the limit together with all that
    /// are newer, and with all that may be out or set aside.
    fn doubt_the_oldest(&mut self) {
        let Some(limit) = self.limits.events else { return };
        let may_be_out = |owed: &Owed| owed.sent.1 > 0 && !self.clients.is_empty();
        let mut load: usize = self.owed.values().filter(|owed| may_be_out(owed)).map(|owed| owed.copies).sum();
        let mut newest_first: Vec<_> = self.owed.values_mut().collect();
        newest_first.sort_by_key(|owed| Reverse(owed.queued_as));
        for owed in newest_first {
            load += if may_be_out(owed) { 0 } else { owed.copies };
            if load > limit && owed.stage == Stage::Stored {
                owed.stage = Stage::Doubtful;
            }
        }
    }

    /// The writer has had a turn, with all that was unwritten.
    pub fn note_written(&mut self, now: Time, is_acknowledged: bool) {
        for owed in self.owed.values_mut().filter(|owed| owed.stage == Stage::Unwritten) {
            (owed.time, owed.stage) = (now, if is_acknowledged { Stage::Stored } else { Stage::Doubtful });
        }
        self.doubt_the_oldest();
    }

    pub fn note_synced(&mut self) {
        self.handled.clear();
        for owed in self.owed.values_mut() {
            owed.sent_when_synced = owed.sent.0;
        }
    }

    /// Finds the consumer after a restart.
    pub fn recover(&mut self, store: &Store) {
        self.owed.retain(|_, owed| owed.stage != Stage::Unwritten);
        for owed in self.handled.drain(..) {
            self.owed.insert(owed.sample.id, Owed { stage: Stage::Doubtful, ..owed });
        }
        let found = store.find(KIND, &self.name);
        assert!(found.is_some() || self.is_deleted, "{} is gone", self.name);
        for owed in self.owed.values_mut() {
            (owed.hold, owed.sent.0, owed.refusals) = (None, owed.sent_when_synced, 0);
            owed.was_sent_before_restart = owed.sent.0 > 0;
            // A crash ends the making of a deleted consumer's letters.
            if found.is_none() {
                owed.stage = Stage::Doubtful;
            }
        }
        if let Some(real) = found {
            assert_eq!(real.limits(), self.limits);
            real.subscriber().set_shared(self.is_shared);
            (self.real, self.is_deleted) = (real, false);
        }
    }

    /// The letters from before a restart have all been read, so the other rejections were lost.
    pub fn forget_rejections(&mut self) {
        for owed in self.owed.values_mut().filter(|owed| owed.stage == Stage::Rejected) {
            owed.stage = Stage::Stored;
        }
        self.doubt_the_oldest();
    }

    pub fn add_client(&mut self, now: Time, random: &mut Rng, trace: &mut Trace) {
        self.serial += 1;
        trace.note(
            if self.is_shared || self.clients.is_empty() { "join" } else { "takeover" },
            (&self.name, self.serial),
        );
        self.clients.push(Client::join(self.real.subscriber(), self.serial, now, random));
        if !self.is_shared {
            self.owed.values_mut().for_each(|owed| owed.hold = None);
        }
        self.doubt_the_oldest();
    }

    pub fn remove_client(&mut self, place: usize, trace: &mut Trace) {
        let client = self.clients.remove(place);
        trace.note("leave", (&self.name, client.serial));
        for owed in self.owed.values_mut().filter(|owed| owed.is_held_by(&client)) {
            owed.hold = None;
        }
    }

    /// Lets one client take what it can, and checks that it may have each.
    pub fn take(&mut self, place: usize, clock: &Clock, random: &mut Rng, trace: &mut Trace) {
        let mut taken = Vec::new();
        self.clients[place].take(clock.instant(), random, |delivery, copies| {
            let id = id_of(&delivery.event());
            let owed = self.owed.get(&id).unwrap_or_else(|| panic!("{} got {id}, which it is not owed", self.name));
            owed.sample.assert_is(&delivery.event());
            assert_eq!(copies, owed.copies, "{} got some of the copies of {id}", self.name);
            taken.push((id, delivery.number(), delivery.sent_before()));
        });
        for (id, number, sent_before) in taken {
            trace.note("delivery", (&self.name, self.clients[place].serial, id, number, sent_before));
            self.check_delivery(place, id, sent_before, clock.time(), trace);
            self.note_delivery(place, id, number, sent_before, clock.time());
        }
        self.doubt_the_oldest();
    }

    fn check_delivery(&self, place: usize, id: u64, sent_before: u8, now: Time, trace: &mut Trace) {
        let (owed, client) = (&self.owed[&id], &self.clients[place]);
        assert!(self.is_shared || place + 1 == self.clients.len(), "a client that stands by got {id}");
        assert!(matches!(owed.stage, Stage::Stored | Stage::Doubtful), "{id} came though it is {:?}", owed.stage);
        assert!(!owed.is_surely_held(now), "{id} came again while it was out: {:?}", owed.hold);
        assert!(
            !owed.has_outlived(now, if self.is_shared { SHARE_SLACK } else { 0 }),
            "{id} came though it has expired"
        );
        // What was dealt to one client and never sent may lie among what was sent to another.
        let most = owed.sent.1.max(self.is_shared.into());
        assert!((owed.sent.0..=most).contains(&sent_before), "{id} was sent {:?} times, not {sent_before}", owed.sent);
        let held = self.owed.values().filter(|other| other.is_held_by(client) && other.is_surely_held(now));
        assert!(held.map(|other| other.copies).sum::<usize>() < client.window, "{id} came beyond the window");
        // A follower's retried letters wait apart from its stream's events.
        let is_beside = |other: &Owed| !self.is_follower() || other.is_retry == owed.is_retry;
        let rank = |owed: &Owed| (Reverse(owed.sample.priority), owed.queued_as);
        let fresh = || self.owed.values().filter(|other| other.is_fresh(now) && is_beside(other));
        if owed.sent.1 == 0 && !self.is_shared {
            assert_eq!(
                fresh().find(|other| rank(other) < rank(owed)).map(|other| other.sample),
                None,
                "{id} came first"
            );
            if fresh().any(|other| other.queued_as < owed.queued_as) {
                trace.note("delivery ahead of a lower priority", id);
            }
        }
        for (is_so, what) in [
            (self.is_shared && self.clients.len() > 1, "delivery to one of several"),
            (owed.refusals >= FAILURES_TO_SET_ASIDE, "delivery of what was set aside"),
            (owed.was_sent_before_restart, "redelivery after a restart"),
        ] {
            if is_so {
                trace.note(what, id);
            }
        }
    }

    fn note_delivery(&mut self, place: usize, id: u64, number: u64, sent_before: u8, now: Time) {
        let client = &mut self.clients[place];
        if !self.owed.values().any(|owed| owed.is_held_by(client)) {
            client.last_progress = now;
        }
        self.serial += 1;
        let (owed, times) = (self.owed.get_mut(&id).unwrap(), sent_before.saturating_add(1));
        let until = client.ack_wait.map_or(Time::MAX, |ack_wait| client.last_progress + ack_wait);
        assert_eq!(*owed.number.get_or_insert(number), number, "{id} has a new number");
        (owed.stage, owed.sent) = (Stage::Stored, (times, times));
        owed.hold = Some(Hold { client: client.serial, sent_as: self.serial, until });
        client.unanswered.retain(|&(other, _)| other != id);
        client.unanswered.push((id, number));
    }

    /// Has a client answer for the event at `index` of its unanswered ones.
    pub fn answer(&mut self, place: usize, index: usize, ack: Ack, now: Time, trace: &mut Trace) {
        let client = &mut self.clients[place];
        let (id, number) = if ack == Ack::Working { client.unanswered[index] } else { client.unanswered.remove(index) };
        // Otherwise the model cannot tell what the client still has, or in what order it first got that.
        let is_plain = |owed: &Owed| owed.is_surely_held(now) && owed.sent.1 == 1;
        let may_cover = self.owed.get(&id).is_some_and(|owed| owed.is_held_by(client) && owed.number == Some(number))
            && self.owed.values().filter(|owed| owed.is_held_by(client)).all(is_plain);
        let ack = if ack == Ack::HandledThrough && !may_cover { Ack::Handled } else { ack };
        let was_awaited = match ack {
            Ack::HandledThrough => client.inbox.acknowledge(number, ack),
            _ => self.real.subscriber().acknowledge(number, ack),
        };
        trace.note("answer", (&self.name, client.serial, id, ack, was_awaited));
        let owed = self.owed.get_mut(&id).filter(|owed| owed.number == Some(number) && owed.hold.is_some());
        let Some(owed) = owed else { return assert!(!was_awaited, "{id} was not out") };
        assert!(was_awaited || !owed.is_surely_held(now), "{id} was out");
        let Some(hold) = owed.hold.as_mut().filter(|_| was_awaited) else { return };
        match ack {
            Ack::Working => {}
            Ack::Again => (hold.until, owed.refusals) = (now, owed.refusals.saturating_add(1)),
            Ack::Never => (owed.stage, owed.hold) = (Stage::Rejected, None),
            Ack::Handled => self.handled.extend(self.owed.remove(&id)),
            Ack::HandledThrough => {
                let (last, before) = (*hold, self.handled.len());
                let is_covered = |hold: Hold| hold.client == last.client && hold.sent_as <= last.sent_as;
                let covered = self.owed.extract_if(.., |_, owed| owed.hold.is_some_and(is_covered));
                self.handled.extend(covered.map(|(_, owed)| owed));
                if self.handled.len() > before + 1 {
                    trace.note("acknowledgement of several", id);
                }
            }
        }
    }

    pub fn is_poison(&self, id: u64) -> bool {
        self.owed.get(&id).is_some_and(|owed| owed.sample.is_poison)
    }

    /// Checks that the event `id` may have been given up for `reason`, and returns it.
    pub fn note_letter(&mut self, id: u64, reason: DropReason, now: Time) -> Sample {
        let owed = self
            .owed
            .remove(&id)
            .unwrap_or_else(|| panic!("{} has a letter for {id}, which it is not owed", self.name));
        let is_right = match reason {
            DropReason::Refused => owed.stage == Stage::Rejected || self.is_deleted,
            DropReason::Disconnected => self.is_deleted,
            DropReason::Expired => owed.has_outlived(now, 0),
            _ => false,
        };
        assert!(is_right, "{} gave up {:?} as {reason}", self.name, owed.sample);
        assert!(self.is_deleted || !owed.is_surely_held(now), "{} gave up {id} while it was out", self.name);
        owed.sample
    }

    /// The events that it surely still has.
    pub fn awaited(&self) -> impl Iterator<Item = Sample> {
        self.owed.values().filter(|owed| owed.stage != Stage::Doubtful).map(|owed| owed.sample)
    }

    /// The store has nothing left to do, and all letters have been read.
    pub fn compare(&mut self, now: Time, trace: &mut Trace) {
        let (stats, name) = (self.real.subscriber().stats(), &self.name);
        assert_eq!(stats.matched, stats.delivered + stats.queued.events as u64 + stats.dropped.total(), "{stats:?}");
        assert!(
            self.owed.values().all(|owed| owed.stage != Stage::Rejected),
            "{name} has no letter for what it rejected"
        );
        if let count @ 1.. = stats.dropped.get(DropReason::QueueFull) {
            trace.note("dropping of the oldest", (name, count));
        }
        if self.is_deleted {
            return assert_eq!(self.awaited().next(), None, "{name} was deleted, and that has no letter");
        }
        let copies =
            |stage| self.owed.values().filter(|owed| owed.stage == stage).map(|owed| owed.copies).sum::<usize>();
        let (least, most) = (copies(Stage::Stored), copies(Stage::Stored) + copies(Stage::Doubtful));
        assert!((least..=most).contains(&stats.queued.events), "{name} is owed {least} to {most}: {stats:?}");
        if stats.queued.events == least {
            self.owed.retain(|_, owed| owed.stage == Stage::Stored);
            let age = self.owed.values().map(|owed| Duration::from_millis(now - owed.time)).max();
            assert_eq!(self.real.subscriber().oldest_age(), age, "the age of {name}");
        }
    }

    /// Nobody has been attached since the start, and the store has had time to look at what expired before `time`.
    pub fn assert_expired_are_gone(&self, time: Time) {
        // A follower's events take no space of their own, and it expires them when it gets to them.
        if self.is_follower() {
            return;
        }
        let stale = self.owed.values().find(|owed| owed.stage == Stage::Stored && owed.has_outlived(time, 0));
        assert_eq!(stale.map(|owed| owed.sample), None, "{} keeps an expired event while it is away", self.name);
    }

    /// If it drops its oldest and nobody is attached, has it do so now. Returns the most that it may then have.
    pub fn enforce_limit(&self) -> Option<usize> {
        let limit = self.limits.events.filter(|_| self.clients.is_empty() && !self.is_deleted)?;
        self.real.set_limits(self.limits);
        Some(limit)
    }
}
