//! Every later release must open this sample of format 2, as a kill left it. It has every kind of record and of
//! command, in the state file and in the log after it.

use std::path::{Path, PathBuf};

use bellwire_store::{Retention, Start, StreamLimits, StreamOptions};

use super::streams::{all, options, pattern};
use super::*;

fn sample() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/version-2")
}

fn open(disk: &FaultyDisk) -> Rig {
    let limits = StreamLimits { events_per_subject: Some(2), ..StreamLimits::default() };
    let streams = vec![
        StreamOptions { limits, ..options("s", &["s.*"]) },
        StreamOptions { retention: Retention::WorkQueue, ..options("work", &["work"]) },
    ];
    let (disk, dead_letters) = (Some(Arc::new(disk.clone()) as _), Some(StreamLimits::default()));
    Rig::open(StoreOptions { disk, streams, dead_letters, disk_limit: 1 << 20, ..StoreOptions::default() }).unwrap()
}

/// Does the same in each of two runs, so that the first is in the state file and the second in the log.
fn write_round(rig: &Rig, round: usize) {
    let named = rig.durable(&format!("q{round}"), &["a", "s.*"]);
    named.set_limits(QueueLimits { events: Some(99), bytes: 1 << 20, overflow: Overflow::DropOldest });
    let work = rig.store.stream("work").unwrap();
    let worker = rig.store.find("test", "worker").unwrap_or_else(|| {
        rig.store.follow(&work, pattern("work"), Start::Number(0), Rig::profile("worker", true), Value::Null).unwrap()
    });
    rig.publish("a", ["handled", "refused", "sent twice"]);
    for count in [3, 1] {
        let mut inbox = named.subscriber().attach(None);
        let taken = take(&mut inbox, Load { events: count, bytes: usize::MAX });
        if count == 3 {
            named.subscriber().acknowledge(taken[0].0, Ack::Handled);
            named.subscriber().acknowledge(taken[1].0, Ack::Never);
        }
    }
    rig.publish("s.x", ["1", "2", "3"]);
    let numbered = format!("Bellwire-Publisher: p\r\nBellwire-Sequence: {}\r\nBellwire-Priority: 9\r\n", round + 1);
    rig.try_publish("a", &numbered, "urgent").unwrap();
    named.unsubscribe(0);
    named.unsubscribe(1);
    rig.publish("work", ["first", "second"]);
    let mut inbox = worker.subscriber().attach(None);
    worker.subscriber().acknowledge(take(&mut inbox, Load::ONE_EVENT)[0].0, Ack::Handled);
    rig.durable("deleted", &["b"]).subscriber().close(DropReason::Disconnected);
    rig.store.notebook("notes").write(&[round as u8], Some(&"noted"));
    block_on(rig.store.archive("kept").append(Event::new("x", "archived")).unwrap().1).unwrap();
    block_on(rig.store.sync(&named)).unwrap();
}

#[test]
#[ignore = "it writes the sample, which must never change once it is released"]
fn write_sample() {
    let disk = FaultyDisk::new();
    write_round(&open(&disk), 0);
    let rig = open(&disk);
    write_round(&rig, 1);
    let killed = disk.after_kill();
    std::fs::create_dir(sample()).unwrap();
    for (name, length) in killed.list().unwrap().into_iter().filter(|(name, _)| name != "state.next") {
        let mut bytes = vec![0; length as usize];
        killed.open(&name, false).unwrap().read(0, &mut bytes).unwrap();
        std::fs::write(sample().join(name), bytes).unwrap();
    }
}

#[test]
fn format_version_2_opens() {
    let rig = open(&FaultyDisk::copy_of(&sample()));
    for name in ["q0", "q1"] {
        let named = rig.find(name);
        assert_eq!((named.limits().events, named.limits().overflow), (Some(99), Overflow::DropOldest));
        let mut inbox = named.subscriber().attach(None);
        assert_eq!(take(&mut inbox, Load::ONE_EVENT)[0].1, "urgent");
        block_on(poll_fn(|context| inbox.poll_take(context, Load::ONE_EVENT))).unwrap();
        assert_eq!(inbox.parcel().first().unwrap().sent_before(), 2);
        drop(inbox);
        assert_eq!(drain(&named), ["urgent", "sent twice", "1", "2", "3"]);
    }
    assert!(rig.store.find("test", "deleted").is_none());
    assert_eq!(["s", "work"].map(|name| all(&rig.store.stream(name).unwrap())), [[5, 6], [3, 4]]);
    eventually("its events are counted", || rig.find("worker").subscriber().queued().events == 2);
    assert_eq!(drain(&rig.find("worker")), ["first", "second"]);
    assert_eq!(all(&rig.store.dead_letters().unwrap()), [1, 2]);
    assert_eq!(rig.store.last_sequence(&Identity::default(), "p"), 2);
    let notes: Vec<(_, String)> = rig.store.notebook("notes").read().collect();
    assert_eq!(notes, [(vec![0], "noted".into()), (vec![1], "noted".into())]);
    let mut archived = Vec::new();
    rig.store.archive("kept").read_all(|stored| archived.push(text(stored.event.body))).unwrap();
    assert_eq!(archived, ["archived"; 2]);
}
