//! One run: a broker, the models, and the random steps that move them on together.

mod restart;

use std::sync::Arc;
use std::time::Duration;

use bellwire_core::subject::Pattern;
use bellwire_core::{Ack, Admission, Batch, Channel, Commit, Hub, HubOptions, Identity, QueueLimits, Storing};
use bellwire_store::{OpenError, Retention, Start, Stepper, Store, StoreOptions, Stream, StreamLimits, StreamOptions};
use fastrand::Rng;

use crate::consumer::ModelConsumer;
use crate::dead_letters::DeadLetters;
use crate::faulty_disk::FaultyDisk;
use crate::sample::{Sample, id_of};
use crate::stream::{ModelStream, read_all};
use crate::time::{Clock, Time};
use crate::trace::{Line, Trace};

const STEPS: usize = 1500;
/// A run writes several segments of this, and never fills it.
const DISK_LIMIT: u64 = 8 << 20;
/// The first consumers follow the work stream, and stay.
const FOLLOWERS: usize = 2;
const SUBJECTS: [&str; 13] = [
    "counted.0",
    "counted.1",
    "counted.2",
    "aged.0",
    "aged.1",
    "plain.0",
    "plain.1",
    "bulk.a",
    "bulk.b",
    "work.a",
    "work.b",
    "memory.a",
    "memory.b",
];

pub struct World {
    random: Rng,
    clock: Arc<Clock>,
    trace: Trace,
    broker: Broker,
    streams: [ModelStream; 4],
    /// The stream that keeps what its followers have yet to handle.
    work: StreamOptions,
    consumers: Vec<ModelConsumer>,
    letters: DeadLetters,
    unwritten: Unwritten,
    last_id: u64,
}

struct Broker {
    disk: FaultyDisk,
    store: Store,
    stepper: Stepper,
    channel: Channel,
}

/// What waits for the writer's next turn.
#[derive(Default)]
struct Unwritten {
    samples: Vec<Sample>,
    storing: Vec<Storing>,
    /// With the letters' numbers.
    retries: Vec<(u64, Commit)>,
}

/// The power went while the writer was at work.
struct PowerCut;

impl Broker {
    fn start(disk: &FaultyDisk, clock: &Arc<Clock>, streams: Vec<StreamOptions>) -> Result<Self, OpenError> {
        let hub = Hub::new(HubOptions::default());
        let options = StoreOptions {
            disk: Some(Arc::new(disk.clone())),
            disk_limit: DISK_LIMIT,
            streams,
            ..StoreOptions::default()
        };
        let (store, stepper) = Store::open_without_threads(&hub, options, clock.clone())?;
        Ok(Self { disk: disk.clone(), store, stepper, channel: hub.channel("simulation", QueueLimits::default()) })
    }

    fn stream(&self, model: &ModelStream) -> Stream {
        self.store.stream(&model.options.name).unwrap()
    }

    /// Gives the writer and the reader turns until neither has anything to do.
    fn run_until_idle(&mut self) {
        let is_idle = (0..10_000).any(|_| !(self.stepper.write() | self.stepper.read()));
        assert!(is_idle, "the store never comes to rest");
    }
}

fn options_of(streams: &[ModelStream], work: &StreamOptions) -> Vec<StreamOptions> {
    streams.iter().map(|stream| &stream.options).chain([work]).cloned().collect()
}

fn choose_ack(is_poison: bool, random: &mut Rng) -> Ack {
    match random.u8(..20) {
        _ if is_poison => Ack::Again,
        0 => Ack::Again,
        1 => Ack::Never,
        2 => Ack::Working,
        3..8 => Ack::HandledThrough,
        _ => Ack::Handled,
    }
}

fn counted_limits(random: &mut Rng) -> StreamLimits {
    let (events, events_per_subject) =
        (random.bool().then(|| random.u64(1..60)), random.bool().then(|| random.u64(1..15)));
    StreamLimits { events, events_per_subject, ..StreamLimits::default() }
}

impl World {
    pub fn run(seed: u64) -> Vec<Line> {
        // The store draws its salt from this.
        fastrand::seed(seed);
        let (mut random, clock, none) = (Rng::with_seed(seed), Arc::new(Clock::new()), StreamLimits::default());
        let streams = [
            ModelStream::new(&SUBJECTS[..3], counted_limits(&mut random), false),
            ModelStream::new(
                &SUBJECTS[3..5],
                StreamLimits { age: Some(Duration::from_secs(random.u64(1..40))), ..none },
                false,
            ),
            ModelStream::new(
                &SUBJECTS[7..9],
                StreamLimits { bytes: Some(random.u64(150_000..700_000)), ..none },
                false,
            ),
            ModelStream::new(&SUBJECTS[11..], counted_limits(&mut random), true),
        ];
        let (retention, patterns) = match random.bool() {
            true => (Retention::Interest, [&["work.a"], &["work.*"]]),
            false => (Retention::WorkQueue, [&["work.a"], &["work.b"]]),
        };
        let subjects = vec![Pattern::new("work.*").unwrap()];
        let work = StreamOptions { name: "work".into(), subjects, limits: none, retention, in_memory: false };
        let broker = Broker::start(&FaultyDisk::new(), &clock, options_of(&streams, &work)).unwrap();
        let follow =
            |pattern| ModelConsumer::follow(&broker.store, &broker.store.stream("work").unwrap(), pattern, &mut random);
        let consumers = patterns.map(follow).into();
        let (letters, unwritten) = Default::default();
        let mut world = Self {
            random,
            clock,
            trace: Trace::new(),
            broker,
            streams,
            work,
            consumers,
            letters,
            unwritten,
            last_id: 0,
        };
        assert!(world.sync().is_ok());
        for _ in 0..STEPS {
            world.step();
        }
        world.drain();
        world.broker.stepper.stop();
        world.trace.lines
    }

    fn step(&mut self) {
        match self.random.u16(..1000) {
            _ if self.consumers.len() < FOLLOWERS + 2 => self.add_consumer(),
            0..4 if self.consumers.len() < FOLLOWERS + 4 => self.add_consumer(),
            0..6 => self.delete_consumer(),
            6..9 => self.restart("stop"),
            9..14 => self.restart("kill"),
            14..16 => self.restart("power cut"),
            16..22 => self.lose_power_soon(),
            22..24 => self.change_limits(),
            24..26 => self.enforce_limits(),
            26..34 => self.rest_and_compare(),
            34..38 => (0..15).for_each(|_| self.work(1000, false)),
            _ => self.small_step().unwrap_or_else(|PowerCut| unreachable!()),
        }
    }

    /// A step that can be taken while the power is about to go.
    fn small_step(&mut self) -> Result<(), PowerCut> {
        let (now, stream) = (self.clock.time(), &mut self.streams[self.random.usize(..4)]);
        match self.random.u8(..100) {
            0..15 => self.publish(),
            15..30 => self.write()?,
            30..32 => self.sync()?,
            32..47 => _ = self.broker.stepper.read(),
            47..55 => self.clock.advance(if self.random.u8(..10) == 0 {
                self.random.u64(..3000)
            } else {
                self.random.u64(..100)
            }),
            55..57 => stream.remove_some(&self.broker.stream(stream), &mut self.random, &mut self.trace),
            57..59 => stream.add_reader(&self.broker.stream(stream), now, &mut self.random),
            59..64 => _ = stream.run_readers(now, &mut self.trace),
            64 => {
                let retry =
                    self.letters.retry(&self.broker.store, &mut self.consumers, &mut self.random, &mut self.trace);
                self.unwritten.retries.extend(retry);
            }
            _ => self.move_a_client(),
        }
        Ok(())
    }

    fn publish(&mut self) {
        let (mut batch, mut subject) = (Batch::default(), SUBJECTS[self.random.usize(..SUBJECTS.len())]);
        for _ in 0..self.random.usize(1..8) {
            if self.random.bool() {
                subject = SUBJECTS[self.random.usize(..SUBJECTS.len())];
            }
            self.last_id += 1;
            let mut sample = Sample::new(self.last_id, subject, &mut self.random);
            if self.random.u8(..6) == 0 {
                let last =
                    self.streams.iter().find(|stream| stream.wants(&sample)).and_then(|stream| stream.last_on(subject));
                sample.expected = last.map(|last| last + u64::from(self.random.u8(..5) == 0));
            }
            self.trace.note("publish", sample);
            sample.add_to(&mut batch);
            self.unwritten.samples.push(sample);
            self.consumers.iter_mut().for_each(|consumer| consumer.note_published(sample));
        }
        let published =
            self.broker.store.publish(&self.broker.channel, &Identity::default(), batch, |header| panic!("{header}"));
        if let Admission::Waiting(mut ticket) = published.unwrap().admission {
            self.unwritten.storing.extend(ticket.take_storing());
        }
    }

    /// Gives the writer a turn, in which it commits all that is unwritten, and checks what publishers are told.
    fn write(&mut self) -> Result<(), PowerCut> {
        let (has_worked, now) = (self.broker.stepper.write(), self.clock.time());
        let is_off = self.broker.disk.state().is_off();
        if has_worked {
            self.trace.note("write", (now, self.broker.disk.state().bytes_written));
        }
        let Unwritten { storing, retries, .. } = &self.unwritten;
        let mut commits = storing.iter().map(|storing| &storing.commit).chain(retries.iter().map(|(_, commit)| commit));
        let is_acknowledged = commits.all(|commit| commit.outcome() == Some(Ok(())));
        assert!(is_acknowledged || is_off, "a commit did not succeed");
        for consumer in &mut self.consumers {
            consumer.note_written(now, is_acknowledged);
        }
        if is_acknowledged {
            self.check_answers(now);
        }
        if is_off {
            return Err(PowerCut);
        }
        self.read_letters();
        Ok(())
    }

    fn check_answers(&mut self, now: Time) {
        let Unwritten { samples, storing, retries } = std::mem::take(&mut self.unwritten);
        let receipts: Vec<_> = storing.iter().flat_map(|storing| storing.append.receipts()).collect();
        for stream in &mut self.streams {
            let own = receipts.iter().filter(|receipt| **receipt.stream == *stream.options.name);
            let told: Vec<_> =
                own.map(|receipt| (id_of(&receipt.event), receipt.number.map_err(|conflict| conflict.last))).collect();
            assert_eq!(told, stream.commit(&samples, now), "the receipts of {:?}", stream.options);
            for (id, answer) in told {
                if samples.iter().any(|sample| sample.id == id && sample.expected.is_some()) {
                    self.trace.note(if answer.is_ok() { "met condition" } else { "conflict" }, id);
                }
                // A commit with events in it has the earlier removals too.
                stream.note_synced();
            }
        }
        for (number, _) in retries {
            let letters = self.broker.store.dead_letters().unwrap();
            assert!(!read_all(&letters, &mut self.broker.stepper, Start::Number(0), |_| ()).contains(&number));
        }
    }

    fn read_letters(&mut self) {
        let Broker { store, stepper, .. } = &mut self.broker;
        self.letters.read(store, stepper, &mut self.consumers, self.clock.time(), &mut self.trace);
    }

    fn sync(&mut self) -> Result<(), PowerCut> {
        let commit = self.broker.stream(&self.streams[0]).sync();
        let written = self.write();
        if commit.outcome() == Some(Ok(())) {
            self.note_synced();
        } else {
            assert!(written.is_err(), "a sync did not succeed");
        }
        written
    }

    fn note_synced(&mut self) {
        self.trace.note("sync", ());
        self.streams.iter_mut().for_each(ModelStream::note_synced);
        self.consumers.iter_mut().for_each(ModelConsumer::note_synced);
    }

    fn add_consumer(&mut self) {
        self.last_id += 1;
        self.consumers.push(ModelConsumer::create(
            &self.broker.store,
            format!("consumer {}", self.last_id),
            &mut self.random,
        ));
        assert!(self.sync().is_ok());
    }

    fn delete_consumer(&mut self) {
        let place = self.random.usize(FOLLOWERS..self.consumers.len());
        self.trace.note("deletion", &self.consumers[place].name);
        self.consumers[place].delete();
    }

    fn move_a_client(&mut self) {
        let (now, place) = (self.clock.time(), self.random.usize(..self.consumers.len()));
        let (consumer, random, trace) = (&mut self.consumers[place], &mut self.random, &mut self.trace);
        let place = random.usize(..consumer.clients.len().max(1));
        match random.u8(..100) {
            _ if consumer.is_deleted => {}
            0..10 if consumer.clients.len() < 3 => consumer.add_client(now, random, trace),
            _ if consumer.clients.is_empty() => {}
            0..14 => consumer.remove_client(place, trace),
            14..18 => consumer.clients[place].is_stuck ^= true,
            _ if consumer.clients[place].is_stuck => {}
            18..55 => consumer.take(place, &self.clock, random, trace),
            _ => {
                for _ in 0..random.usize(..=consumer.clients[place].unanswered.len()) {
                    let unanswered = &consumer.clients[place].unanswered;
                    let index = if random.bool() { 0 } else { random.usize(..unanswered.len()) };
                    let ack = choose_ack(consumer.is_poison(unanswered[index].0), random);
                    consumer.answer(place, index, ack, now, trace);
                }
            }
        }
    }

    /// Lets time pass, and has every client that is not stuck take and answer all that it can.
    fn work(&mut self, milliseconds: u64, takes_poison: bool) {
        self.clock.advance(milliseconds);
        for _ in 0..3 {
            assert!(self.write().is_ok());
            self.broker.stepper.read();
            for consumer in &mut self.consumers {
                for place in 0..consumer.clients.len() {
                    if consumer.clients[place].is_stuck {
                        continue;
                    }
                    consumer.take(place, &self.clock, &mut self.random, &mut self.trace);
                    while let unanswered @ [_, ..] = &consumer.clients[place].unanswered[..] {
                        let index = self.random.usize(..unanswered.len());
                        let ack =
                            choose_ack(consumer.is_poison(unanswered[index].0) && !takes_poison, &mut self.random);
                        consumer.answer(place, index, ack, self.clock.time(), &mut self.trace);
                    }
                }
            }
        }
    }

    /// Lets the store do all that it has to, which includes writing acknowledgements that nobody waits for.
    fn rest(&mut self) {
        for milliseconds in [0, 100, 100] {
            self.clock.advance(milliseconds);
            assert!(self.write().is_ok());
            loop {
                self.broker.run_until_idle();
                self.read_letters();
                let now = self.clock.time();
                let any =
                    self.streams.iter_mut().fold(false, |any, stream| stream.run_readers(now, &mut self.trace) | any);
                if !(any | self.broker.stepper.write() | self.broker.stepper.read()) {
                    break;
                }
            }
        }
        self.note_synced();
    }

    fn rest_and_compare(&mut self) {
        self.rest();
        let now = self.clock.time();
        for stream in &mut self.streams {
            stream.compare(&self.broker.stream(stream), &mut self.broker.stepper, now);
        }
        self.consumers.iter_mut().for_each(|consumer| consumer.compare(now, &mut self.trace));
        self.consumers.retain(|consumer| !consumer.is_deleted);
        self.letters.assert_kept(&self.broker.store, &mut self.broker.stepper);
        self.compare_work(self.work.retention == Retention::WorkQueue);
    }

    /// By interest, an event stays until each follower has read past it, even one that does not want it.
    fn compare_work(&mut self, is_exact: bool) {
        let (stream, followers, mut ids) =
            (self.broker.store.stream("work").unwrap(), &self.consumers[..FOLLOWERS], Vec::new());
        read_all(&stream, &mut self.broker.stepper, Start::Number(0), |stored| ids.push(id_of(&stored.event)));
        let lost = followers.iter().flat_map(ModelConsumer::needs).find(|id| !ids.contains(id));
        let unwanted = ids.iter().find(|&&id| is_exact && !followers.iter().any(|follower| follower.may_be_owed(id)));
        assert_eq!((lost, unwanted), (None, None), "what is kept by {:?}", self.work.retention);
        if stream.info().events < stream.info().last {
            self.trace.note("retention", ids);
        }
    }

    fn change_limits(&mut self) {
        self.rest();
        self.streams[0].set_limits(counted_limits(&mut self.random));
        self.trace.note("new limits", self.streams[0].options.limits);
        self.broker.store.set_streams(&options_of(&self.streams, &self.work)).unwrap();
        self.rest_and_compare();
    }

    fn enforce_limits(&mut self) {
        let limits: Vec<_> = self.consumers.iter().map(ModelConsumer::enforce_limit).collect();
        self.rest();
        for (consumer, limit) in self.consumers.iter().zip(limits) {
            let queued = consumer.real.subscriber().queued().events;
            assert!(limit.is_none_or(|limit| queued <= limit), "{} has {queued} events, over {limit:?}", consumer.name);
        }
    }

    /// First all must come but the poison, however much of that there is and though a client is stuck. Then that too.
    fn drain(&mut self) {
        self.rest_and_compare();
        for consumer in &mut self.consumers {
            // One with no `ack_wait` would keep what it has.
            for client in &mut consumer.clients {
                client.is_stuck &= client.ack_wait.is_some();
            }
            consumer.add_client(self.clock.time(), &mut self.random, &mut self.trace);
        }
        for (milliseconds, takes_poison) in [(1000, false), (20_000, true)] {
            let awaited = |world: &Self| {
                world.consumers.iter().flat_map(ModelConsumer::awaited).find(|sample| takes_poison || !sample.is_poison)
            };
            for _ in 0..2000 {
                if awaited(self).is_none() {
                    break;
                }
                self.work(milliseconds, takes_poison);
            }
            assert_eq!(awaited(self), None, "it never comes");
        }
        // Events in doubt may still come.
        (0..10).for_each(|_| self.work(20_000, true));
        self.rest_and_compare();
        self.compare_work(true);
        self.restart("power cut");
    }
}
