//! A picture of the broker for its operator. Nothing is measured while nobody asks.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use bellwire_core::value::Value;
use bellwire_core::{Channel, DropCounts, DropReason, Hub, Status, Subscriber, SubscriberStats};

use crate::Runtime;

/// A request here is answered with the status. Permission to publish on it is permission to see that.
pub const STATUS_SUBJECT: &str = "$BW.status";

/// However many ask, a picture is made at most this often.
const REFRESH: Duration = Duration::from_millis(900);
/// Measuring stops when nobody has asked for this long.
const WATCH_TIMEOUT: Duration = Duration::from_secs(10);
const ROWS_MAX: usize = 100;
const SUBJECTS_MAX: usize = 20;
const PATTERNS_MAX: usize = 3;

/// The last picture, and what the next one's rates are measured from.
pub(crate) struct Watch {
    at: Instant,
    picture: Value,
    totals: [u64; 3],
    subscribers: HashMap<usize, Progress>,
    channels: HashMap<u64, u64>,
}

#[derive(Clone, Copy)]
struct Progress {
    delivered: u64,
    /// When it had matched this many, of which some are still queued.
    behind: (Instant, u64),
}

/// The time since the picture before, if there was one.
#[derive(Clone, Copy)]
struct Window(Option<f64>);

impl Window {
    fn rate(self, count: f64) -> Value {
        self.0.map_or(Value::Null, |seconds| rounded(count / seconds))
    }

    fn growth(self, now: u64, before: Option<u64>) -> Value {
        self.rate(now.saturating_sub(before.unwrap_or(0)) as f64)
    }
}

fn rounded(number: f64) -> Value {
    ((number * 100.0).round() / 100.0).into()
}

fn count(number: usize) -> Value {
    (number as u64).into()
}

fn subject_of(bytes: &[u8]) -> Value {
    bellwire_core::subject::redact(bytes).into()
}

fn list(items: impl IntoIterator<Item = Value>) -> Value {
    Value::List(items.into_iter().collect())
}

fn by_reason(dropped: &DropCounts) -> Value {
    let counts = DropReason::ALL.into_iter().map(|reason| (reason.as_str(), dropped.get(reason)));
    Value::fields(counts.filter(|&(_, count)| count > 0).map(|(reason, count)| (reason, count.into())))
}

/// The hub's subscribers with their counters, less those that only keep a protocol's state.
pub fn listed_subscribers(hub: &Hub) -> impl Iterator<Item = (Subscriber, SubscriberStats)> + use<> {
    let listed = hub.subscribers().into_iter().filter(|subscriber| !subscriber.options().protocol.is_empty());
    listed.map(|subscriber| (subscriber.clone(), subscriber.stats()))
}

impl Runtime {
    /// The status, as `docs/operations.md` describes it. The first after a pause has no rates.
    pub fn status(&self) -> Value {
        let mut watch = self.watch().lock();
        if let Some(fresh) = watch.as_ref().filter(|watch| watch.at.elapsed() < REFRESH) {
            return fresh.picture.clone();
        }
        if watch.is_none() {
            let runtime = self.clone();
            self.spawn(move || runtime.stop_watching());
        }
        let next = self.look(watch.as_ref());
        watch.insert(next).picture.clone()
    }

    async fn stop_watching(self) {
        loop {
            tokio::time::sleep(WATCH_TIMEOUT).await;
            let mut watch = self.watch().lock();
            if watch.take_if(|watch| watch.at.elapsed() >= WATCH_TIMEOUT).is_some() {
                return drop(self.hub().metrics().take_subjects(false));
            }
        }
    }

    fn look(&self, before: Option<&Watch>) -> Watch {
        let (hub, at) = (self.hub(), Instant::now());
        let window = Window(before.map(|before| (at - before.at).as_secs_f64()));
        let dropped = hub.dropped();
        let totals =
            [hub.metrics().accepted(), hub.metrics().delivered().iter().map(|(_, count)| count).sum(), dropped.total()];
        let mut next =
            Watch { at, picture: Value::Null, totals, subscribers: HashMap::new(), channels: HashMap::new() };
        let total = |index: usize| {
            let rate = window.growth(totals[index], before.map(|before| before.totals[index]));
            Value::fields([("total", totals[index].into()), ("rate", rate)])
        };
        let mut subjects = hub.metrics().take_subjects(true);
        subjects.sort_by(|a, b| b.1.total_cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        let subject = |(subject, events): &(Box<[u8]>, f64)| {
            Value::fields([("subject", subject_of(subject)), ("rate", window.rate(*events))])
        };
        let drop = |(when, line): (Instant, bellwire_core::Loss)| {
            Value::fields([
                ("age_s", at.saturating_duration_since(when).as_secs().into()),
                ("by", (*line.owner).into()),
                ("reason", line.reason.as_str().into()),
                ("events", count(line.events)),
                ("subject", subject_of(line.first_subject.as_bytes())),
                ("detail", line.first_detail.into()),
            ])
        };
        let ((subscriber_count, queued, subscribers), (channel_count, channels)) =
            (next.subscribers(hub, before, window), next.channels(hub, before, window));
        next.picture = Value::fields([
            ("version", env!("CARGO_PKG_VERSION").into()),
            ("uptime_s", self.uptime().as_secs().into()),
            ("connections", count(self.connections().used())),
            ("accepted", total(0)),
            ("delivered", total(1)),
            ("dropped", total(2)),
            ("dropped_by_reason", by_reason(&dropped)),
            ("queued", count(queued)),
            (
                "queue_memory",
                Value::fields([("used", count(hub.budget().used())), ("limit", count(hub.budget().limit()))]),
            ),
            ("subjects", list(subjects.iter().take(SUBJECTS_MAX).map(subject))),
            ("subscriber_count", count(subscriber_count)),
            ("subscribers", subscribers),
            ("channel_count", count(channel_count)),
            ("channels", channels),
            ("recent_drops", list(hub.recent_losses().into_iter().rev().map(drop))),
        ]);
        next
    }
}

impl Watch {
    /// How many there are, what they have queued, and the rows of those that most need a look.
    fn subscribers(&mut self, hub: &Hub, before: Option<&Self>, window: Window) -> (usize, usize, Value) {
        let earlier = |subscriber: &Subscriber| before?.subscribers.get(&subscriber.id()).copied();
        let mut all: Vec<_> = listed_subscribers(hub).collect();
        for (subscriber, stats) in &all {
            let settled = stats.matched.saturating_sub(stats.queued.events as u64);
            let behind = earlier(subscriber).map(|earlier| earlier.behind).filter(|&(_, matched)| settled < matched);
            self.subscribers.insert(
                subscriber.id(),
                Progress { delivered: stats.delivered, behind: behind.unwrap_or((self.at, stats.matched)) },
            );
        }
        // Only a named subscriber knows when its events were queued. For the others it is measured by watching.
        let watched = |subscriber: &Subscriber| self.at - self.subscribers[&subscriber.id()].behind.0;
        let lag_of = |subscriber: &Subscriber| subscriber.oldest_age().unwrap_or_else(|| watched(subscriber));
        let lags: HashMap<_, _> = all.iter().map(|(subscriber, _)| (subscriber.id(), lag_of(subscriber))).collect();
        let lag = |subscriber: &Subscriber| lags[&subscriber.id()];
        all.sort_by_cached_key(|(subscriber, stats)| {
            Reverse((
                stats.blocking > 0 && !lag(subscriber).is_zero(),
                subscriber.failure().is_some() || !subscriber.suspended().is_empty(),
                lag(subscriber).as_secs(),
                stats.dropped.total() > 0,
                stats.matched > 0,
                Reverse(stats.name.clone()),
            ))
        });
        let row = |(subscriber, stats): &(Subscriber, SubscriberStats)| {
            let (options, limits, queued) = (subscriber.options(), subscriber.limits(), stats.queued);
            let by_events = limits.events.map_or(0.0, |most| queued.events as f64 / most as f64);
            Value::fields([
                ("name", (*stats.name).into()),
                ("protocol", (*options.protocol).into()),
                ("user", options.identity.user.as_deref().map_or(Value::Null, Value::from)),
                ("address", subscriber.address().map_or(Value::Null, |address| (*address).into())),
                ("failure", subscriber.failure().map_or(Value::Null, |cause| (*cause).into())),
                ("active", (stats.status == Status::Active).into()),
                (
                    "patterns",
                    list(subscriber.patterns(PATTERNS_MAX).iter().map(|pattern| subject_of(pattern.as_bytes()))),
                ),
                (
                    "suspended",
                    list(
                        subscriber.suspended().iter().take(ROWS_MAX).map(|(_, pattern)| subject_of(pattern.as_bytes())),
                    ),
                ),
                ("matched", stats.matched.into()),
                ("delivered", stats.delivered.into()),
                ("rate", window.growth(stats.delivered, earlier(subscriber).map(|earlier| earlier.delivered))),
                ("queued", count(queued.events)),
                ("queued_bytes", count(queued.bytes)),
                ("fill", rounded(by_events.max(queued.bytes as f64 / limits.bytes as f64).min(1.0))),
                ("lag_s", lag(subscriber).as_secs().into()),
                ("dropped", by_reason(&stats.dropped)),
                (
                    "blocking",
                    list(subscriber.held_channels().iter().take(ROWS_MAX).map(|channel| channel.name().into())),
                ),
            ])
        };
        (all.len(), all.iter().map(|(_, stats)| stats.queued.events).sum(), list(all.iter().take(ROWS_MAX).map(row)))
    }

    /// Those that have never been published through are left out.
    fn channels(&mut self, hub: &Hub, before: Option<&Self>, window: Window) -> (usize, Value) {
        let earlier = |channel: &Channel| before?.channels.get(&channel.id()).copied();
        let mut all: Vec<_> = hub.metrics().channels().into_iter().map(|channel| (channel.stats(), channel)).collect();
        all.retain(|(stats, _)| stats.accepted + stats.dropped.total() > 0);
        self.channels = all.iter().map(|(stats, channel)| (channel.id(), stats.accepted)).collect();
        all.sort_by_key(|(stats, channel)| {
            Reverse((stats.queued.events > 0, stats.accepted > earlier(channel).unwrap_or(0), Reverse(channel.id())))
        });
        let rows = all.iter().take(ROWS_MAX).map(|(stats, channel)| {
            Value::fields([
                ("name", channel.name().into()),
                ("accepted", stats.accepted.into()),
                ("rate", window.growth(stats.accepted, earlier(channel))),
                ("unmatched", stats.unmatched.into()),
                ("queued", count(stats.queued.events)),
                ("dropped", by_reason(&stats.dropped)),
            ])
        });
        (all.len(), list(rows))
    }
}
