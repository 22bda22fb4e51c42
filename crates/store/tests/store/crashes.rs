//! Seeded runs of publishing and acknowledging, cut short by power cuts, kills and failing writes.
//! `BELLWIRE_CRASHES` sets how many crashes there are. Threads keep a seed from replaying exactly.

use std::collections::{BTreeMap, BTreeSet};
use std::task::{Context, Waker};

use super::*;

const CRASHES_PER_STORE: u64 = 20;
/// Each queue's patterns. Events are on `e.0` to `e.9`, by the last digit of their numbers.
const QUEUES: [&[&str]; 4] = [&["e.>"], &["e.1", "e.2", "e.3"], &["e.7"], &["e.*", "e.5"]];
/// This one is hardly ever attached, so that its events have to be moved.
const ABSENT: usize = 2;

#[derive(Default)]
struct Receiver {
    /// The event that each delivery number has stood for.
    seen: BTreeMap<u64, u64>,
    /// Acknowledged numbers that the store has said are on disk.
    settled: BTreeSet<u64>,
    /// Events that it was reported to miss, because its backlog had its share of the disk.
    crowded_out: BTreeSet<u64>,
}

fn priority(event: u64) -> u64 {
    if event.is_multiple_of(7) { 8 } else { 5 }
}

fn body(event: u64) -> String {
    format!("{event} {}", "x".repeat((event * 7919 % 900) as usize))
}

impl Receiver {
    /// Takes some of what is ready, and acknowledges most of that. Returns the numbers acknowledged.
    fn take_some(&mut self, inbox: &mut Inbox, random: &mut fastrand::Rng, all: bool) -> Vec<u64> {
        let limit = Load { events: random.usize(1..200), bytes: usize::MAX };
        if inbox.poll_take(&mut Context::from_waker(Waker::noop()), limit).is_pending() {
            return Vec::new();
        }
        let mut messages: Vec<Vec<u64>> = Vec::new();
        for delivery in inbox.parcel().iter() {
            let (number, found) = (delivery.number(), text(delivery.event().body));
            let event = found.split(' ').next().unwrap().parse().unwrap();
            assert_eq!(found, body(event));
            assert!(!self.settled.contains(&number), "{number} came again after it was settled");
            assert_eq!(*self.seen.entry(number).or_insert(event), event, "{number} has been another event");
            messages.extend((!delivery.is_repeat()).then(Vec::new));
            messages.last_mut().unwrap().push(number);
        }
        inbox.sent(usize::MAX);
        messages
            .retain(|copies| (all || random.u8(..50) > 0) && inbox.subscriber().acknowledge(copies[0], Ack::Handled));
        messages.concat()
    }
}

/// Returns whether any events were.
fn note_crowded_out(dead_letters: &mut Inbox, receivers: &mut [Receiver]) -> bool {
    let mut were_any = false;
    while dead_letters.poll_take(&mut Context::from_waker(Waker::noop()), EVERYTHING).is_ready() {
        for letter in dead_letters.parcel().iter().map(|delivery| delivery.event()) {
            let header = |name| text(letter.header(name).unwrap_or_default());
            if header("Bellwire-Drop-Detail").contains("its share") {
                let receiver = &mut receivers[header("Bellwire-Dropped-By").parse::<usize>().unwrap()];
                receiver.crowded_out.insert(header("Bellwire-Sequence").parse().unwrap());
                were_any = true;
            }
        }
        dead_letters.delivered(usize::MAX);
    }
    were_any
}

fn run(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut disk, mut receivers) = (FaultyDisk::new(), QUEUES.map(|_| Receiver::default()));
    let disk_limit = [16, 4, 4, 1][seed as usize % 4] << 20;
    let open = |disk: &FaultyDisk| Rig::limited(disk, disk_limit);
    let rig = open(&disk);
    QUEUES.iter().enumerate().for_each(|(index, patterns)| _ = rig.durable(&index.to_string(), patterns));
    drop(rig);
    // Events are numbered from 1. After any failure, the publisher sends again from the first that is unconfirmed.
    let (mut confirmed, mut refused_once) = (0, BTreeSet::new());
    for crash in 0..=CRASHES_PER_STORE {
        let (rig, is_last) = (open(&disk), crash == CRASHES_PER_STORE);
        let queues: Vec<_> = (0..QUEUES.len()).map(|index| rig.find(&index.to_string())).collect();
        let attached = queues
            .iter()
            .enumerate()
            .filter(|(index, _)| is_last || random.u8(..if *index == ABSENT { 10 } else { 1 }) == 0);
        let mut inboxes: Vec<_> = attached.map(|(index, named)| (index, named.subscriber().attach(None))).collect();
        if is_last {
            for (index, inbox) in &mut inboxes {
                eventually("the queue is empty", || {
                    receivers[*index].take_some(inbox, &mut random, true);
                    inbox.subscriber().queued().events == 0
                });
            }
            break;
        }
        let mut dead_letters = rig.dead_letters();
        disk.state().power_left = Some(random.usize(1..150));
        disk.state().failure_in = (seed % 2 == 1).then(|| random.usize(..200));
        // At the disk limit there may be nothing to write.
        for _ in (0..100).take_while(|_| !disk.state().is_off()) {
            let (mut sent, mut waits, was_to_fail) = (confirmed, Vec::new(), disk.state().failure_in.is_some());
            for _ in 0..random.usize(1..4) {
                let mut batch = Batch::default();
                for event in sent + 1..=sent + random.u64(1..40) {
                    let headers = format!(
                        "Bellwire-Publisher: p\r\nBellwire-Sequence: {event}\r\nBellwire-Priority: {}\r\n",
                        priority(event)
                    );
                    let (subject, body) = (format!("e.{}", event % 10), body(event));
                    batch.push(Event { headers: headers.as_bytes(), ..Event::new(&subject, &body) }).unwrap();
                }
                sent += batch.len() as u64;
                waits.push((sent, rig.send(batch)));
            }
            let (mut refused, mut was_full) = (false, false);
            for (through, wait) in waits {
                let outcome = block_on(wait);
                was_full |= outcome == Err(Refusal::NotStored(StorageError::Limit));
                refused |= outcome.is_err();
                confirmed = if refused { confirmed } else { through };
            }
            was_full |= note_crowded_out(&mut dead_letters, &mut receivers);
            // The power may go just after a refusal, which still counts.
            let has_failed = was_to_fail && disk.state().failure_in.is_none();
            refused_once.extend((confirmed + 1..=sent).filter(|_| was_full || has_failed || !disk.state().is_off()));
            for (index, inbox) in &mut inboxes {
                let acknowledged = receivers[*index].take_some(inbox, &mut random, false);
                if random.u8(..4) == 0 && block_on(rig.store.sync(&queues[*index])).is_ok() {
                    receivers[*index].settled.extend(acknowledged);
                }
            }
        }
        disk.state().power_left = Some(0);
        drop((inboxes, rig));
        queues.iter().for_each(assert_balanced);
        disk = if random.u8(..3) == 0 { disk.after_kill() } else { disk.after_power_cut(&mut random) };
    }
    assert!(confirmed > 100);
    assert!(disk_limit < 16 << 20 || receivers.iter().all(|receiver| receiver.crowded_out.is_empty()));
    for (receiver, patterns) in receivers.iter().zip(QUEUES) {
        for wanted_priority in [5, 8] {
            let copies = |event: u64| {
                patterns.iter().filter(move |pattern| {
                    pattern.ends_with(['>', '*']) || pattern.ends_with(&(event % 10).to_string())
                })
            };
            let is_checked = |event: &u64| {
                *event <= confirmed && priority(*event) == wanted_priority && !receiver.crowded_out.contains(event)
            };
            let expected: Vec<_> =
                (1..=confirmed).filter(is_checked).flat_map(|event| copies(event).map(move |_| event)).collect();
            let got: Vec<_> = receiver.seen.values().copied().filter(is_checked).collect();
            assert_eq!(BTreeSet::from_iter(&got), BTreeSet::from_iter(&expected), "seed {seed}, {patterns:?}");
            // What was sent again after a refusal may be there twice, and behind later events.
            let [got, expected] = [got, expected]
                .map(|events| Vec::from_iter(events.into_iter().filter(|event| !refused_once.contains(event))));
            assert_eq!(got, expected, "seed {seed}, {patterns:?}");
        }
    }
}

#[test]
fn no_acknowledged_event_is_lost_doubled_or_reordered() {
    let crashes = std::env::var("BELLWIRE_CRASHES").map_or(200, |count| count.parse().unwrap());
    for seed in 0..crashes / CRASHES_PER_STORE {
        println!("seed {seed}");
        run(seed);
    }
}
