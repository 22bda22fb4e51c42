//! The whole core under seeded faults: stalls, disconnects, failover, full queues, a failing disk, stops and crashes.
//! It is held to its promises: order, no silent loss, bounded queues, durable means synced, and no hang.

mod address;
mod client;
mod disk;
mod history;
mod time;

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use address::{Address, Condition};
use bellwire_core::{Backing, DropReason, HubOptions, Route, StorageError, StorageHandle, Subscription, Timer};
use client::{Client, Kind};
use disk::Disk;
use fastrand::Rng;
use history::{History, Id, body_of};
use time::{Clock, Task};

use super::*;

const PUBLISHERS: usize = 3;
const BATCH_EVENTS_MAX: usize = 5;
/// Only healthy and stored subscribers want the first, so nothing may hold its publisher up for long.
const SUBJECTS: [&str; PUBLISHERS] = ["calm.0", "in.1", "in.2"];
const PATTERNS: [&str; 6] = ["in.*", "in.1", "copy.*", "copy.2", "*.0", "calm.>"];
const STALL_TIMEOUT: Duration = Duration::from_secs(3);

struct Publisher {
    channel: Channel,
    /// Its batches that have not been answered.
    waits: Vec<Task>,
}

/// What a restart replaces.
struct Broker {
    hub: Hub,
    publishers: Vec<Publisher>,
    sweeper: Task,
    dead_letters: Inbox,
}

struct World {
    random: Rng,
    clock: Clock,
    disk: Arc<Disk>,
    history: Arc<History>,
    broker: Broker,
    clients: Vec<Client>,
    sent: [usize; PUBLISHERS],
    clients_made: u64,
    is_faulty: bool,
    /// Every reason that anything was dropped for.
    reasons: Vec<DropReason>,
}

fn pattern(text: &str) -> Pattern {
    Pattern::new(text).unwrap()
}

fn random_limits(random: &mut Rng) -> QueueLimits {
    let overflow = if random.u8(..3) == 0 { Overflow::Reject } else { Overflow::Block };
    QueueLimits { bytes: random.usize(200..8000), ..limits(random.usize(1..30), overflow) }
}

impl Broker {
    fn start(random: &mut Rng, clock: &Clock, history: &Arc<History>) -> Self {
        let routes = vec![Route::new(pattern("in.*"), pattern("copy.*"), None).unwrap()];
        let memory_budget = if random.bool() { 64 << 10 } else { 1 << 20 };
        let hub = Hub::new(HubOptions { memory_budget, routes, ..HubOptions::default() });
        let dead_letters = hub.subscriber(SubscriberOptions::new("history"));
        let all = Subscription { filter: Some(history.clone()), ..pattern("$BW.dead.>").into() };
        dead_letters.subscriber().subscribe(0, all).unwrap();
        let publisher = |subject| Publisher { channel: hub.channel(subject, random_limits(random)), waits: Vec::new() };
        let publishers = SUBJECTS.map(publisher).into();
        let (swept, clock) = (hub.clone(), clock.clone());
        let sweeper = Task::new(async move {
            loop {
                poll_fn(|context| swept.poll_sweep_due(context)).await;
                swept.sweep(clock.now());
                clock.sleep(Hub::SWEEP_INTERVAL).await;
            }
        });
        Self { hub, publishers, sweeper, dead_letters }
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut random, clock, history) = (Rng::with_seed(seed), Clock::new(), Arc::default());
        let broker = Broker::start(&mut random, &clock, &history);
        let (disk, clients, sent, clients_made, reasons) = Default::default();
        Self { random, clock, disk, history, broker, clients, sent, clients_made, is_faulty: true, reasons }
    }

    fn add_client(&mut self) {
        self.clients_made += 1;
        let (random, received) = (&mut self.random, Rc::default());
        let kind =
            [Kind::Healthy, Kind::Plain, Kind::Plain, Kind::Named, Kind::Stored(self.clients_made)][random.usize(..5)];
        let text = PATTERNS[random.usize(..if matches!(kind, Kind::Plain | Kind::Named) { 4 } else { 6 })];
        let queue = match (kind, random_limits(random)) {
            (Kind::Healthy, limits) => QueueLimits { overflow: Overflow::Block, ..limits },
            (Kind::Stored(_), _) if random.bool() => limits(10_000, Overflow::Reject),
            (_, limits) if random.u8(..6) == 0 => QueueLimits { overflow: Overflow::DropOldest, ..limits },
            // Nobody may hold up the first publisher for long.
            (_, limits) if !PATTERNS[..4].contains(&text) => QueueLimits { overflow: Overflow::Reject, ..limits },
            (_, limits) => limits,
        };
        let address = |_| Address {
            condition: Rc::new(Condition::Up.into()),
            received: Rc::clone(&received),
            clock: self.clock.clone(),
            events_max: 1 + self.clients_made as usize % 3 * 4,
        };
        let addresses = (0..random.usize(1..=3)).map(address).collect();
        let wants = |subject: &str| {
            [subject, &subject.replace("in", "copy")].iter().any(|each| pattern(text).matches(each.as_bytes()))
        };
        let wants_from = std::array::from_fn(|index| wants(SUBJECTS[index]).then_some(self.sent[index]));
        let name = format!("client {}", self.clients_made);
        let inbox = self.subscribe(
            kind,
            text,
            SubscriberOptions { queue, stall_timeout: Some(STALL_TIMEOUT), ..SubscriberOptions::new(name) },
        );
        let (subscriber, pattern, connections) = (inbox.subscriber().clone(), text.into(), Vec::new());
        let mut client = Client {
            kind,
            subscriber,
            pattern,
            wants_from,
            addresses,
            received,
            may_repeat: false,
            hung_until: None,
            connections,
        };
        client.connect(inbox, &self.clock);
        self.clients.push(client);
    }

    fn subscribe(&self, kind: Kind, text: &str, options: SubscriberOptions) -> Inbox {
        let (hub, handle) =
            (&self.broker.hub, |queue, backing| StorageHandle { storage: self.disk.clone(), queue, backing });
        let inbox = match kind {
            Kind::Healthy | Kind::Plain => hub.subscriber(options),
            Kind::Named => hub.named_subscriber(options, handle(0, Backing::Memory)).attach(None),
            Kind::Stored(queue) => {
                let subscriber = hub.named_subscriber(options, handle(queue, Backing::Stored));
                self.disk.open(queue, &subscriber);
                subscriber.attach(None)
            }
        };
        inbox.subscriber().subscribe(0, pattern(text)).unwrap();
        inbox
    }

    fn publish(&mut self, publisher: usize) {
        let (first, mut batch) = (self.sent[publisher], Batch::default());
        self.sent[publisher] += self.random.usize(1..=BATCH_EVENTS_MAX);
        let ids: Vec<Id> = (first..self.sent[publisher]).map(|number| (publisher, number)).collect();
        ids.iter().for_each(|&id| batch.push(Event::new(SUBJECTS[publisher], &body_of(id))).unwrap());
        let stored_queue = |client: &Client| match client.kind {
            Kind::Stored(queue) if client.wants_from[publisher].is_some() => Some((queue, client.name().to_owned())),
            _ => None,
        };
        let stored_queues: Vec<_> = self.clients.iter().filter_map(stored_queue).collect();
        let Publisher { channel, waits } = &mut self.broker.publishers[publisher];
        let admission = channel.publish(&Identity::default(), batch);
        let (history, disk, clock, start) =
            (self.history.clone(), self.disk.clone(), self.clock.clone(), self.clock.now());
        let mut wait = Task::new(async move {
            let answer = async { admission?.accepted().await }.await;
            assert!(
                publisher > 0 || clock.now() - start < STALL_TIMEOUT,
                "another subject's stall held up a publisher"
            );
            for id in ids {
                let is_safe = |(queue, name): &(u64, String)| disk.has(*queue, id) || history.is_dropped_by(name, id);
                assert!(answer.is_err() || stored_queues.iter().all(is_safe), "{id:?} was acknowledged unsynced");
                history.answers.lock().insert(id, answer);
            }
        });
        wait.run_if_woken();
        waits.push(wait);
    }

    fn upset_a_client(&mut self) {
        use Condition::*;
        let (random, count) = (&mut self.random, self.clients.len());
        let client = &mut self.clients[random.usize(..count)];
        let conditions =
            [Up, Up, Up, Slow, Down, Down, Frozen, Frozen, Mute, Garbled, Sparing, Refusing, Declining, Gone];
        match (random.u8(..12), client.kind) {
            (0, Kind::Plain | Kind::Named | Kind::Stored(_)) => client.connections.clear(),
            (1, Kind::Plain | Kind::Named) => client.subscriber.close(DropReason::Disconnected),
            (2 | 3, Kind::Named | Kind::Stored(_)) => client.connect(client.subscriber.attach(None), &self.clock),
            (4, _) => (0..3).for_each(|address| client.suffer(address, Frozen)),
            (5, Kind::Plain | Kind::Named) => client.hung_until = Some(self.clock.now() + 2 * STALL_TIMEOUT),
            _ => client.suffer(random.usize(..6), *random.choice(&conditions).unwrap()),
        }
    }

    /// Lets a little time pass, in which each task runs at most once, in any order.
    fn tick(&mut self) {
        self.clock.tick();
        match self.random.u8(..100) {
            0 if self.is_faulty => self.disk.sync(Err(StorageError::DiskFull)),
            0..25 => self.disk.sync(Ok(())),
            25..70 => self.disk.read(self.random.usize(1..40)),
            _ => {}
        }
        let Broker { hub, publishers, sweeper, .. } = &mut self.broker;
        let waits = publishers.iter_mut().flat_map(|publisher| &mut publisher.waits);
        let running =
            self.clients.iter_mut().filter(|client| client.hung_until.is_none_or(|end| end <= self.clock.now()));
        let mut tasks: Vec<_> =
            running.flat_map(|client| &mut client.connections).chain(waits).chain([sweeper]).collect();
        self.random.shuffle(&mut tasks);
        tasks.into_iter().for_each(Task::run_if_woken);
        publishers.iter_mut().for_each(|publisher| publisher.waits.retain(|wait| !wait.is_done()));

        // Past the budget, each queue and channel still takes one batch.
        assert!(hub.budget().used() < hub.budget().limit() + (128 << 10), "the memory budget is overrun");
        self.clients.retain_mut(|client| {
            client.connections.retain(|connection| !connection.is_done());
            client.check_counters();
            let is_over = client.connections.is_empty() && client.is_closed();
            if is_over {
                client.check_order(&self.history);
                client.check_nothing_is_missing(&self.history);
            }
            !is_over
        });
    }

    fn step(&mut self) {
        for publisher in 0..PUBLISHERS {
            if self.random.u8(..8) == 0 && self.broker.publishers[publisher].waits.len() < 3 {
                self.publish(publisher);
            }
        }
        match self.random.u16(..1000) {
            _ if self.clients.len() < 3 => self.add_client(),
            0..10 if self.clients.len() < 8 => self.add_client(),
            10..70 => self.upset_a_client(),
            70 => self.restart(),
            _ => {}
        }
        self.tick();
    }

    fn run_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let deadline = self.clock.now() + Duration::from_secs(120);
        while !holds(self) {
            let stats = || self.clients.iter().map(|client| client.subscriber.stats()).collect::<Vec<_>>();
            assert!(self.clock.now() < deadline, "it hangs before {what}: {:#?}", stats());
            self.tick();
        }
    }

    fn is_answered(&self) -> bool {
        let is_idle =
            |publisher: &Publisher| publisher.waits.is_empty() && publisher.channel.stats().queued.events == 0;
        self.broker.publishers.iter().all(is_idle)
    }

    /// A stop accounts for everything. A crash loses what is in memory.
    fn restart(&mut self) {
        if self.random.bool() {
            self.broker.hub.stop_intake();
            self.publish(1);
            for client in self.clients.iter().filter(|client| matches!(client.kind, Kind::Plain | Kind::Named)) {
                client.subscriber.close(DropReason::Shutdown);
            }
            let is_drained = |client: &Client| match client.kind {
                Kind::Healthy => client.subscriber.queued().events == 0,
                kind => matches!(kind, Kind::Stored(_)),
            };
            self.run_until("it stops", |world| world.is_answered() && world.clients.iter().all(is_drained));
            let healthy = self.clients.iter().filter(|client| client.kind == Kind::Healthy);
            healthy.for_each(|client| client.check_nothing_is_missing(&self.history));
        }
        let fresh = Broker::start(&mut self.random, &self.clock, &self.history);
        let old = std::mem::replace(&mut self.broker, fresh);
        let clients = std::mem::take(&mut self.clients);
        for mut client in self.tear_down(old, clients) {
            let inbox = self.subscribe(client.kind, &client.pattern, client.subscriber.options().clone());
            (client.subscriber, client.may_repeat) = (inbox.subscriber().clone(), true);
            client.connect(inbox, &self.clock);
            self.clients.push(client);
        }
    }

    /// Returns the clients that outlive `broker`.
    fn tear_down(&mut self, broker: Broker, mut clients: Vec<Client>) -> Vec<Client> {
        let Broker { hub, dead_letters, publishers, .. } = broker;
        self.reasons.extend(DropReason::ALL.into_iter().filter(|&reason| hub.dropped().get(reason) > 0));
        drop((dead_letters, publishers));
        for client in &mut clients {
            client.check_order(&self.history);
            client.subscriber.close(DropReason::Shutdown);
            client.connections.clear();
        }
        hub.finish();
        self.disk.lose_power();
        assert_eq!(hub.budget().used(), 0, "memory has leaked");
        clients.retain(|client| matches!(client.kind, Kind::Stored(_)));
        clients
    }

    /// With the faults over, everything must drain. Returns what each client got, and the reasons for drops.
    fn run(mut self) -> (Vec<Vec<Id>>, Vec<DropReason>) {
        (0..2000).for_each(|_| self.step());
        self.is_faulty = false;
        for client in &mut self.clients {
            (0..3).for_each(|address| client.suffer(address, Condition::Up));
            if client.connections.is_empty() {
                client.connect(client.subscriber.attach(None), &self.clock);
            }
        }
        let is_drained = |client: &Client| client.subscriber.queued().events == 0;
        self.run_until("it drains", |world| world.is_answered() && world.clients.iter().all(is_drained));
        self.clients.iter().for_each(|client| client.check_nothing_is_missing(&self.history));
        let received = self.clients.iter().map(|client| client.received.borrow().clone()).collect();
        self.restart();
        (received, self.reasons)
    }
}

#[test]
fn the_promises_hold_under_faults() {
    let (mut deliveries, mut reasons) = (0, Vec::new());
    for_each_seed(40, |seed| {
        let (received, dropped_for) = World::new(seed).run();
        deliveries += received.concat().len();
        reasons.extend(dropped_for);
    });
    use DropReason::*;
    for reason in
        [ChannelFull, QueueFull, Refused, Unconfirmed, Disconnected, Unreachable, Stalled, Shutdown, NotStored]
    {
        assert!(is_replay() || reasons.contains(&reason) && deliveries > 10_000, "no schedule reached {reason}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(World::new(7).run(), World::new(7).run());
    assert_ne!(World::new(7).run(), World::new(8).run());
}
