//! `/metrics`, in Prometheus' text format. The only labels are a protocol, a reason and a stream, so clients cannot add series.

use std::collections::BTreeMap;
use std::fmt::Write;

use bellwire_core::{DropReason, Status};
use bellwire_net::{Runtime, listed_subscribers};
use bellwire_store::{Store, StreamInfo};

/// Each gauge that is summed over a protocol's subscribers.
const GAUGES: [(&str, &str); 5] = [
    ("subscribers", "Subscribers"),
    ("inactive_subscribers", "Subscribers that are away or cannot be reached"),
    ("blocking_subscribers", "Subscribers that are holding up publishers"),
    ("queued_events", "Events in subscribers' queues"),
    ("queued_bytes", "The size of those events"),
];

type Measure = fn(&StreamInfo) -> u64;

/// Each gauge that a stream has.
const STREAM_GAUGES: [(&str, &str, Measure); 3] = [
    ("stream_events", "Events that a stream keeps", |info| info.events),
    ("stream_bytes", "The size of those events", |info| info.bytes),
    ("stream_last_sequence", "The number of a stream's newest event", |info| info.last),
];

pub(crate) fn text(runtime: &Runtime, store: &Store) -> String {
    let (hub, mut text) = (runtime.hub(), String::new());
    let mut family = |name: &str, help: &str, label: &str, samples: &mut dyn Iterator<Item = (&str, u64)>| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(text, "# HELP bellwire_{name} {help}.\n# TYPE bellwire_{name} {kind}");
        for (value, number) in samples {
            let labels = if label.is_empty() { String::new() } else { format!("{{{label}={value:?}}}") };
            let _ = writeln!(text, "bellwire_{name}{labels} {number}");
        }
    };
    let (delivered, dropped) = (hub.metrics().delivered(), hub.dropped());
    let protocols = || {
        delivered
            .iter()
            .map(|(protocol, count)| (protocol.as_str(), *count))
            .filter(|(protocol, _)| !protocol.is_empty())
    };
    let mut sums: BTreeMap<_, _> = protocols().map(|(protocol, _)| (protocol, [0; GAUGES.len()])).collect();
    let mut ages: BTreeMap<_, _> = protocols().map(|(protocol, _)| (protocol, 0)).collect();
    for (subscriber, stats) in listed_subscribers(hub) {
        if let Some((oldest, age)) = ages.get_mut(&*subscriber.options().protocol).zip(subscriber.oldest_age()) {
            *oldest = age.as_secs().max(*oldest);
        }
        let own = [
            1,
            (stats.status != Status::Active).into(),
            (stats.blocking > 0).into(),
            stats.queued.events,
            stats.queued.bytes,
        ];
        for (sum, own) in sums.get_mut(&*subscriber.options().protocol).into_iter().flatten().zip(own) {
            *sum += own as u64;
        }
    }
    family("delivered_events_total", "Events delivered to subscribers", "protocol", &mut protocols());
    family(
        "dropped_events_total",
        "Events given up",
        "reason",
        &mut DropReason::ALL.into_iter().map(|reason| (reason.as_str(), dropped.get(reason))),
    );
    for (index, (name, help)) in GAUGES.into_iter().enumerate() {
        family(name, help, "protocol", &mut sums.iter().map(|(protocol, sums)| (*protocol, sums[index])));
    }
    let help = "How long the oldest event of any durable subscriber has waited";
    family("oldest_event_age_seconds", help, "protocol", &mut ages.into_iter());
    let streams = store.streams();
    let streams: Vec<_> = streams.iter().map(|stream| (stream.name(), stream.info())).collect();
    for (name, help, measure) in STREAM_GAUGES {
        family(name, help, "stream", &mut streams.iter().map(|(stream, info)| (*stream, measure(info))));
    }
    let (letters, letter_bytes) =
        store.dead_letters().map(|letters| letters.info()).map_or((0, 0), |info| (info.events, info.bytes));
    family("build_info", "The release", "version", &mut [(env!("CARGO_PKG_VERSION"), 1)].into_iter());
    let plain = [
        ("accepted_events_total", "Events taken from publishers", hub.metrics().accepted()),
        ("connections", "Accepted connections that are open", runtime.connections().used() as u64),
        ("queue_memory_bytes", "Memory that queues use", hub.budget().used() as u64),
        ("queue_memory_limit_bytes", "Memory that queues may use", hub.budget().limit() as u64),
        ("stored_bytes", "The size of the log on disk", store.disk_bytes()),
        ("dead_letters", "Dead letters that are kept", letters),
        ("dead_letter_bytes", "The size of those letters", letter_bytes),
        ("uptime_seconds", "The time since the broker started", runtime.uptime().as_secs()),
    ];
    for (name, help, number) in plain {
        family(name, help, "", &mut [("", number)].into_iter());
    }
    text
}
