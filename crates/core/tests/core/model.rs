//! Runs seeded random schedules on the core and on a plain model of it, one event at a time, and
//! compares everything that can be seen after every step.

use std::collections::VecDeque;
use std::pin::Pin;

use bellwire_core::{DropReason, HubOptions, Ticket};
use fastrand::Rng;

use super::*;

const SUBJECTS: [&str; 4] = ["a", "a.b", "a.c", "b.b"];
const PATTERNS: [&str; 6] = ["a", "a.b", "a.*", "*.b", "a.>", "*"];

#[derive(Clone)]
struct Sent {
    subject: &'static str,
    body: String,
}

fn weigh<'a>(events: impl IntoIterator<Item = &'a Sent>) -> Load {
    events.into_iter().map(|sent| Batch::of(Event::new(sent.subject, &sent.body)).unwrap().load()).sum()
}

fn fits(load: Load, limits: QueueLimits) -> bool {
    load.events <= limits.events.unwrap() && load.bytes <= limits.bytes
}

struct ModelChannel {
    real: Channel,
    limits: QueueLimits,
    held: Vec<Sent>,
    backlog: VecDeque<Vec<Sent>>,
    waiting: VecDeque<(Vec<Sent>, Ticket)>,
    rejected: u64,
}

struct ModelSubscriber {
    real: Inbox,
    limits: QueueLimits,
    pattern: Option<Pattern>,
    active: bool,
    lapses: u8,
    queue: VecDeque<Sent>,
    holding: Vec<usize>,
    delivered: u64,
    dropped: u64,
}

impl ModelSubscriber {
    fn is_over_limit(&self) -> bool {
        self.queue.len() > 1 && !fits(weigh(&self.queue), self.limits)
    }

    fn drop_oldest(&mut self) {
        let in_hand = self.real.parcel().len();
        while self.limits.overflow == Overflow::DropOldest && self.is_over_limit() && self.queue.len() > in_hand + 1 {
            self.queue.remove(in_hand);
            self.dropped += 1;
        }
    }
}

struct World {
    hub: Hub,
    channels: Vec<ModelChannel>,
    subscribers: Vec<ModelSubscriber>,
    random: Rng,
    sent: u64,
    waited: u64,
}

impl World {
    fn random_limits(&mut self) -> QueueLimits {
        let overflow = if self.random.u8(..3) == 0 { Overflow::Reject } else { Overflow::Block };
        QueueLimits { bytes: self.random.usize(100..4000), ..limits(self.random.usize(1..12), overflow) }
    }

    fn random_subscriber_limits(&mut self) -> QueueLimits {
        let limits = self.random_limits();
        if self.random.u8(..4) == 0 { QueueLimits { overflow: Overflow::DropOldest, ..limits } } else { limits }
    }

    fn is_held(&self, channel: usize) -> bool {
        self.subscribers.iter().any(|subscriber| subscriber.holding.contains(&channel))
    }

    fn has_room(&self, channel: usize, batch: &[Sent]) -> bool {
        let ModelChannel { held, backlog, limits, .. } = &self.channels[channel];
        !self.is_held(channel) || fits(weigh(held.iter().chain(backlog.iter().flatten()).chain(batch)), *limits)
    }

    fn accept(&mut self, channel: usize, batch: Vec<Sent>) {
        if self.is_held(channel) {
            return self.channels[channel].backlog.push_back(batch);
        }
        for subscriber in &mut self.subscribers {
            let wanted = |sent: &Sent| subscriber.pattern.as_ref().is_some_and(|p| p.matches(sent.subject.as_bytes()));
            let share: Vec<_> = batch.iter().filter(|sent| wanted(sent)).collect();
            if !share.is_empty() && !subscriber.is_over_limit() {
                subscriber.lapses = 0;
            }
            let blocks = subscriber.active && subscriber.lapses < 3 && subscriber.limits.overflow == Overflow::Block;
            let mut full = false;
            for &sent in &share {
                subscriber.queue.push_back(sent.clone());
                subscriber.drop_oldest();
                full |= !blocks && subscriber.limits.overflow != Overflow::DropOldest && subscriber.is_over_limit();
                if full {
                    subscriber.queue.pop_back();
                    subscriber.dropped += 1;
                }
            }
            if blocks && !share.is_empty() && subscriber.is_over_limit() {
                subscriber.holding.push(channel);
            }
        }
        if self.is_held(channel) {
            self.channels[channel].held = batch;
        }
    }

    /// Lets each channel go on in turn, as the subscriber at `index` stops holding it.
    fn release(&mut self, index: usize) {
        let subscriber = &self.subscribers[index];
        if subscriber.active && subscriber.limits.overflow == Overflow::Block && subscriber.is_over_limit() {
            return;
        }
        for _ in 0..subscriber.holding.len() {
            let channel = self.subscribers[index].holding.remove(0);
            if self.is_held(channel) {
                continue;
            }
            self.channels[channel].held.clear();
            while !self.is_held(channel)
                && let Some(batch) = self.channels[channel].backlog.pop_front()
            {
                self.accept(channel, batch);
            }
            while self.channels[channel].waiting.front().is_some_and(|(batch, _)| self.has_room(channel, batch)) {
                let (batch, mut ticket) = self.channels[channel].waiting.pop_front().unwrap();
                assert_eq!(Pin::new(&mut ticket).poll(&mut context()), Poll::Ready(Ok(())));
                self.accept(channel, batch);
            }
        }
    }

    fn publish(&mut self) {
        let channel = self.random.usize(..self.channels.len());
        let mut real = Batch::default();
        let mut batch = Vec::new();
        for _ in 0..self.random.usize(1..6) {
            self.sent += 1;
            let padding = " ".repeat(if self.random.u8(..20) == 0 { 3000 } else { self.random.usize(..100) });
            let sent = Sent { subject: SUBJECTS[self.random.usize(..4)], body: format!("{}{padding}", self.sent) };
            real.push(Event::new(sent.subject, &sent.body)).unwrap();
            batch.push(sent);
        }
        let room = self.channels[channel].waiting.is_empty() && self.has_room(channel, &batch);
        let model = &mut self.channels[channel];
        match (model.real.publish(&Identity::default(), real), room, model.limits.overflow) {
            (Ok(Admission::Accepted), true, _) => self.accept(channel, batch),
            (Ok(Admission::Waiting(ticket)), false, Overflow::Block) => {
                self.waited += 1;
                model.waiting.push_back((batch, ticket));
            }
            (Err(Refusal::Full), false, Overflow::Reject) => model.rejected += batch.len() as u64,
            _ => panic!("the channel and the model disagree on whether there is room"),
        }
    }

    fn consume(&mut self, index: usize) {
        let subscriber = &mut self.subscribers[index];
        let limit = Load { events: self.random.usize(1..8), bytes: self.random.usize(..1000) };
        let ready = subscriber.real.poll_take(&mut context(), limit).is_ready();
        assert_eq!(ready, !subscriber.queue.is_empty());
        let parcel = subscriber.real.parcel();
        for (delivery, sent) in parcel.iter().zip(&subscriber.queue) {
            assert_eq!(delivery.event(), Event::new(sent.subject, &sent.body));
        }
        let count = self.random.usize(..=parcel.len());
        subscriber.queue.drain(..count);
        if self.random.u8(..8) == 0 {
            subscriber.real.dropped(count, DropReason::Refused, "");
            subscriber.dropped += count as u64;
        } else {
            subscriber.real.delivered(count);
            subscriber.delivered += count as u64;
        }
        self.release(index);
    }

    fn add_subscriber(&mut self) {
        let (limits, pattern) = (self.random_subscriber_limits(), PATTERNS[self.random.usize(..6)]);
        // With no headers, priorities and expiry must change nothing.
        let (priorities, expiry) = (self.random.u8(..4) == 0, self.random.u8(..4) == 0);
        let real = self.hub.subscriber(SubscriberOptions {
            queue: limits,
            priorities,
            expiry,
            ..SubscriberOptions::new(pattern)
        });
        real.subscriber().subscribe(0, Pattern::new(pattern).unwrap()).unwrap();
        self.subscribers.push(ModelSubscriber {
            real,
            limits,
            pattern: Pattern::new(pattern).ok(),
            active: true,
            lapses: 0,
            queue: VecDeque::new(),
            holding: Vec::new(),
            delivered: 0,
            dropped: 0,
        });
    }

    fn remove_subscriber(&mut self, index: usize) {
        let subscriber = &mut self.subscribers[index];
        subscriber.real.subscriber().close(DropReason::Disconnected);
        (subscriber.pattern, subscriber.active) = (None, false);
        self.release(index);
        let gone = self.subscribers.remove(index);
        let handle = gone.real.subscriber().clone();
        drop(gone.real);
        let stats = handle.stats();
        assert_eq!((stats.queued.events, stats.dropped.total()), (0, gone.dropped + gone.queue.len() as u64));
    }

    fn step(&mut self) {
        let index = self.random.usize(..self.subscribers.len().max(1));
        match self.random.u8(..100) {
            _ if self.subscribers.is_empty() => self.add_subscriber(),
            0..35 => self.publish(),
            35..90 => self.consume(index),
            90..93 if self.subscribers.len() < 5 => self.add_subscriber(),
            90..95 => self.remove_subscriber(index),
            96 => {
                let limits = self.random_subscriber_limits();
                let subscriber = &mut self.subscribers[index];
                subscriber.limits = limits;
                subscriber.drop_oldest();
                subscriber.real.subscriber().set_limits(limits);
                self.release(index);
            }
            95 => {
                self.subscribers[index].real.subscriber().unsubscribe(0);
                self.subscribers[index].pattern = None;
            }
            _ => {
                let subscriber = &mut self.subscribers[index];
                subscriber.active = !subscriber.active;
                subscriber.lapses += u8::from(!subscriber.holding.is_empty());
                subscriber.real.subscriber().set_active(subscriber.active);
                self.release(index);
            }
        }
    }

    fn compare(&mut self) {
        for model in &self.subscribers {
            let stats = model.real.subscriber().stats();
            assert_eq!(stats.matched, stats.delivered + stats.queued.events as u64 + stats.dropped.total());
            assert_eq!(
                (stats.delivered, stats.queued, stats.dropped.total(), stats.blocking),
                (model.delivered, weigh(&model.queue), model.dropped, model.holding.len())
            );
        }
        for model in &mut self.channels {
            let stats = model.real.stats();
            assert_eq!(stats.queued, weigh(model.held.iter().chain(model.backlog.iter().flatten())));
            assert_eq!(stats.dropped.get(DropReason::ChannelFull), model.rejected);
            assert!(model.waiting.iter_mut().all(|(_, ticket)| Pin::new(ticket).poll(&mut context()).is_pending()));
        }
    }
}

#[test]
fn the_core_agrees_with_the_model() {
    let (mut waited, mut dropped) = (0, 0);
    for_each_seed(200, |seed| {
        let (hub, random) = (Hub::new(HubOptions::default()), Rng::with_seed(seed));
        let mut world = World { hub, channels: Vec::new(), subscribers: Vec::new(), random, sent: 0, waited: 0 };
        for _ in 0..3 {
            let limits = world.random_limits();
            let real = world.hub.channel("channel", limits);
            let (held, backlog, waiting) = Default::default();
            world.channels.push(ModelChannel { real, limits, held, backlog, waiting, rejected: 0 });
        }
        for _ in 0..400 {
            world.step();
            world.compare();
        }
        while !world.subscribers.is_empty() {
            world.remove_subscriber(0);
        }
        assert_eq!(world.hub.budget().used(), 0);
        waited += world.waited;
        dropped += world.hub.dropped().total();
    });
    assert!(
        is_replay() || waited > 1000 && dropped > 1000,
        "the schedules must reach full queues: {waited}, {dropped}"
    );
}
