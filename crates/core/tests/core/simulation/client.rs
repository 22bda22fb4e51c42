//! A subscriber, and what was promised to it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bellwire_core::{Addresses, Inbox, RetryPolicy, Spread, Status, Subscriber, deliver};

use super::address::{Address, Condition};
use super::history::{History, Id};
use super::time::{Clock, Task};
use super::{BATCH_EVENTS_MAX, PUBLISHERS};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Its queue blocks, and its last address always works, so it must lose nothing.
    Healthy,
    Plain,
    Named,
    /// It has this queue on disk, and outlives the broker.
    Stored(u64),
}

pub struct Client {
    pub kind: Kind,
    pub subscriber: Subscriber,
    pub pattern: String,
    /// Each publisher's next number when it subscribed, if it wants that one's events.
    pub wants_from: [Option<usize>; PUBLISHERS],
    pub addresses: Vec<Address>,
    pub received: Rc<RefCell<Vec<Id>>>,
    /// Whether a call that it handled may have been made again.
    pub may_repeat: bool,
    /// Its tasks do not run before this.
    pub hung_until: Option<Instant>,
    /// The last is its connection now. Any others have been taken over from.
    pub connections: Vec<Task>,
}

impl Client {
    pub fn name(&self) -> &str {
        &self.subscriber.options().name
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.subscriber.stats().status, Status::Closed(_))
    }

    pub fn connect(&mut self, inbox: Inbox, clock: &Clock) {
        let drivers = self.addresses.iter().map(|address| Box::new(address.clone()) as _).collect();
        let (patience, mut clock) = (Duration::from_millis(300), clock.clone());
        let mut driver =
            Addresses::new(self.subscriber.clone(), drivers, Spread::InTurn, patience, Box::new(clock.clone()));
        let policy = RetryPolicy {
            longest_pause: Duration::from_millis(200),
            inactive_after: Duration::from_secs(1),
            away_timeout: matches!(self.kind, Kind::Stored(_)).then_some(Duration::MAX),
            ..RetryPolicy::default()
        };
        self.may_repeat |= !self.connections.is_empty();
        self.connections.push(Task::new(async move { _ = deliver(inbox, &mut driver, policy, &mut clock).await }));
    }

    pub fn suffer(&mut self, address: usize, condition: Condition) {
        let address = address % self.addresses.len();
        let is_fit = match self.kind {
            Kind::Healthy if address + 1 < self.addresses.len() => {
                matches!(condition, Condition::Up | Condition::Down | Condition::Frozen)
            }
            Kind::Healthy => matches!(condition, Condition::Up | Condition::Slow | Condition::Sparing),
            Kind::Stored(_) => condition != Condition::Gone,
            Kind::Plain | Kind::Named => true,
        };
        if is_fit {
            self.addresses[address].condition.set(condition);
            self.may_repeat |= matches!(condition, Condition::Mute | Condition::Garbled);
        }
    }

    pub fn check_counters(&self) {
        let (stats, name) = (self.subscriber.stats(), self.name());
        assert_eq!(stats.matched, stats.delivered + stats.queued.events as u64 + stats.dropped.total(), "{stats:?}");
        assert!(stats.status == Status::Active || stats.blocking == 0, "{name} blocks while it is away");
        assert!(
            stats.delivered as usize <= self.received.borrow().len(),
            "{name} has not had what counts as delivered"
        );
        // A blocking queue takes the whole batch that fills it, from each publisher, and again if it lapses.
        let most = self.subscriber.options().queue.events.unwrap() + 3 * PUBLISHERS * BATCH_EVENTS_MAX;
        assert!(
            stats.queued.events <= most || matches!(self.kind, Kind::Stored(_)),
            "{name} is over its limit: {stats:?}"
        );
        assert!(
            self.kind != Kind::Healthy || stats.dropped.total() == 0,
            "a healthy subscriber lost events: {stats:?}"
        );
    }

    pub fn check_order(&self, history: &History) {
        let (mut seen, mut next, name) = (BTreeSet::new(), [0; PUBLISHERS], self.name());
        for &id @ (publisher, number) in &*self.received.borrow() {
            assert!(self.wants_from[publisher].is_some() && !history.was_refused(id), "{name} should not get {id:?}");
            // A crash may undo a drop that was not synced yet.
            let is_revived = matches!(self.kind, Kind::Stored(_)) && history.is_dropped_by(name, id);
            match seen.insert(id) {
                true if is_revived => {}
                true => assert!(std::mem::replace(&mut next[publisher], number) <= number, "{name} got {id:?} late"),
                false => assert!(self.may_repeat, "{name} got {id:?} twice"),
            }
        }
    }

    /// Once its queue is empty, each event that was for it has arrived or has a dead letter.
    /// One that was closed is owed nothing that was still in a channel.
    pub fn check_nothing_is_missing(&self, history: &History) {
        let (stats, name) = (self.subscriber.stats(), self.name());
        let mut accounted = history.dropped_by(name);
        accounted.extend(&*self.received.borrow());
        let is_stored = matches!(self.kind, Kind::Stored(_));
        assert!(
            is_stored || accounted.len() as u64 == stats.matched,
            "{} are accounted for: {stats:?}",
            accounted.len()
        );
        for (&id @ (publisher, number), answer) in &*history.answers.lock() {
            let is_owed = answer.is_ok()
                && self.wants_from[publisher].is_some_and(|first| number >= first)
                && (!self.is_closed() || accounted.range(id..(publisher + 1, 0)).next().is_some());
            assert!(!is_owed || accounted.contains(&id), "{name} has silently lost {id:?}");
        }
    }
}
