//! The `System::` events, by which a listener can tell what it missed.

use std::net::SocketAddrV4;
use std::time::{Duration, Instant};

use super::Loss;
use crate::codec::{Builder, Event, Item, Receipt};

const STARTUP: &[u8] = b"System::Startup";
const HEARTBEAT: &[u8] = b"System::Heartbeat";
const SHUTDOWN: &[u8] = b"System::Shutdown";
/// Past this many emitters with heartbeats, the tally starts afresh.
const SENDERS_MAX: usize = 1 << 16;

/// An emitter's counts, and its `System::` events as the C library writes them.
#[derive(Clone, Debug)]
pub struct Heartbeat {
    /// The least time between beats.
    pub interval: Duration,
    /// Events emitted in all.
    pub total: i64,
    /// Events emitted since the last beat.
    pub count: i64,
    /// Beats so far.
    pub sequence: i64,
    last_beat: Instant,
}

impl Heartbeat {
    /// Starts counting, and gives the event that says so.
    pub fn start(interval: Duration) -> (Self, Builder) {
        (Self { interval, total: 0, count: 0, sequence: 0, last_beat: Instant::now() }, Builder::new(STARTUP))
    }

    /// Counts `events` more, and gives a beat if one is due. There is no timer, so an idle emitter is silent.
    pub fn add(&mut self, events: usize) -> Option<Builder> {
        self.total += events as i64;
        self.count += events as i64;
        (self.last_beat.elapsed() >= self.interval).then(|| {
            self.sequence += 1;
            let beat = self.report(HEARTBEAT);
            (self.count, self.last_beat) = (0, Instant::now());
            beat
        })
    }

    /// The last event.
    pub fn shutdown(&self) -> Builder {
        self.report(SHUTDOWN)
    }

    fn report(&self, name: &[u8]) -> Builder {
        let seconds = i16::try_from(self.last_beat.elapsed().as_secs()).unwrap_or(i16::MAX);
        let mut event = Builder::new(name);
        event.set("total", self.total).set("seq", self.sequence).set("freq", seconds).set("count", self.count);
        event
    }
}

/// Compares what came from each emitter with what its heartbeats say.
#[derive(Default)]
pub(super) struct Tally(foldhash::HashMap<SocketAddrV4, Sender>);

struct Sender {
    /// What its total would be if nothing more had been lost.
    accounted: i64,
    since_startup: bool,
}

impl Tally {
    #[inline]
    pub(super) fn note(&mut self, event: &Event<'_>, receipt: &Receipt) -> Option<Loss> {
        if matches!(event.name(), STARTUP | HEARTBEAT | SHUTDOWN) {
            return self.compare(event, receipt.first_sender(event));
        }
        if !self.0.is_empty() {
            let sender = self.0.get_mut(&receipt.first_sender(event))?;
            sender.accounted = sender.accounted.saturating_add(1);
        }
        None
    }

    fn compare(&mut self, event: &Event<'_>, address: SocketAddrV4) -> Option<Loss> {
        if self.0.len() >= SENDERS_MAX {
            self.0.clear();
        }
        if event.name() == STARTUP {
            self.0.insert(address, Sender { accounted: 0, since_startup: true });
            return None;
        }
        let Item::I64(total @ 0..) = event.get("total")? else { return None };
        let known = self.0.remove(&address);
        // Java, whose `freq` is an int64, counts its own System::Startup.
        let is_java = matches!(event.get("freq"), Some(Item::I64(_)));
        let accounted =
            known.map_or(total, |sender| sender.accounted.saturating_add((sender.since_startup && is_java).into()));
        if event.name() == HEARTBEAT {
            self.0.insert(address, Sender { accounted: total, since_startup: false });
        }
        // Beyond this it is no count of events, and sums of it could overflow.
        u32::try_from(total - accounted).ok().filter(|&gap| gap > 0).map(|gap| Loss::Gap(address, gap.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_what_the_total_has_beyond_what_came() {
        let (receipt, mut tally) = (Receipt { time: 0, sender: "10.0.0.1:1".parse().unwrap() }, Tally::default());
        let mut hear = |event: &mut Builder| tally.note(&event.finish().unwrap(), &receipt).map(|loss| loss.count());
        let (mut heartbeat, mut startup) = Heartbeat::start(Duration::ZERO);
        assert_eq!([hear(&mut startup), hear(&mut Builder::new("A")), hear(&mut heartbeat.add(1).unwrap())], [None; 3]);
        heartbeat.add(3);
        assert_eq!([hear(&mut Builder::new("A")), hear(&mut heartbeat.add(2).unwrap())], [None, Some(4)]);
        assert_eq!(hear(&mut heartbeat.shutdown()), None);
        // An emitter that is first heard in mid-life owes nothing.
        assert_eq!(hear(&mut heartbeat.add(100).unwrap()), None);
        hear(&mut startup);
        assert_eq!(hear(Builder::new(HEARTBEAT).set("freq", 1000_i64).set("total", 1_i64)), None);
    }
}
