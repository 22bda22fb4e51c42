//! Named subscribers that are places in a stream, and streams that keep events only for those.

use bellwire_store::{CreateError, InterestError, Retention, Start, Stream, StreamLimits, StreamOptions};

use super::streams::{all, fill, open_with, options, pattern};
use super::*;

fn open(disk: &FaultyDisk, retention: Retention) -> (Rig, Stream) {
    open_with(disk, StreamOptions { retention, ..options("s", &["a.>"]) })
}

fn try_follow(rig: &Rig, name: &str, subjects: &str, start: Start) -> Result<Named, CreateError> {
    let stream = rig.store.stream("s").unwrap();
    let named = rig.store.follow(&stream, pattern(subjects), start, Rig::profile(name, true), Value::Null)?;
    block_on(rig.store.sync(&named)).unwrap();
    Ok(named)
}

/// Waits until it has counted `queued` events.
fn follow(rig: &Rig, name: &str, subjects: &str, start: Start, queued: usize) -> Named {
    let named = try_follow(rig, name, subjects, start).unwrap();
    wait_for_count(&named, queued);
    named
}

#[track_caller]
fn wait_for_count(named: &Named, queued: usize) {
    eventually("its events are counted", || named.subscriber().queued().events == queued);
}

fn drain_numbers(named: &Named) -> Vec<u64> {
    let numbers = drain(named).iter().map(|body| body.trim().parse().unwrap()).collect();
    assert_balanced(named);
    numbers
}

#[test]
fn a_follower_starts_in_the_past_and_goes_on_with_new_events_on_disk_and_in_memory() {
    for in_memory in [false, true] {
        let (rig, stream) = open_with(&FaultyDisk::new(), StreamOptions { in_memory, ..options("s", &["a.>"]) });
        fill(&rig, 1..=6000, 3, 1000);
        std::thread::sleep(Duration::from_millis(2));
        let between = std::time::SystemTime::now();
        fill(&rig, 6001..=6002, 3, 1000);
        let followers = [
            (follow(&rig, "number", "a.1", Start::Number(1000), 1668), Vec::from_iter((1000..=6005).step_by(3))),
            (follow(&rig, "all", ">", Start::Number(0), 6002), Vec::from_iter(1..=6005)),
            (follow(&rig, "time", "a.*", Start::Time(between), 2), Vec::from_iter(6001..=6005)),
            (follow(&rig, "last", "a.*", Start::LastPerSubject, 3), Vec::from_iter(6000..=6005)),
            (follow(&rig, "new", "a.0", Start::New, 0), vec![6003]),
        ];
        fill(&rig, 6003..=6005, 3, 1000);
        for (named, expected) in &followers {
            assert_eq!(drain_numbers(named), *expected);
        }
        assert_eq!(stream.info().events, 6005);
        assert!(matches!(followers[0].0.subscribe(Interest::default()), Err(InterestError::Fixed)));
        stream.delete();
        assert!(rig.store.all("test").is_empty());
    }
}

#[test]
fn its_place_and_its_unacknowledged_events_outlive_a_kill() {
    let disk = FaultyDisk::new();
    let (rig, _) = open(&disk, Retention::Limits);
    fill(&rig, 1..=20, 2, 1);
    let named = follow(&rig, "f", "a.0", Start::Number(5), 8);
    let mut inbox = named.subscriber().attach(None);
    let taken = take(&mut inbox, Load { events: 4, bytes: usize::MAX });
    assert_eq!(taken, [6, 8, 10, 12].map(|number| (number, number.to_string())));
    [6, 10].into_iter().for_each(|number| assert!(named.subscriber().acknowledge(number, Ack::Handled)));
    named.subscriber().acknowledge(12, Ack::Never);
    block_on(rig.store.sync(&named)).unwrap();

    let (rig, _) = open(&disk.after_kill(), Retention::Limits);
    let named = rig.find("f");
    wait_for_count(&named, 5);
    assert!(named.subscriber().oldest_age().is_some());
    let mut letters = rig.store.dead_letters().unwrap().read(pattern(">"), Start::Number(0));
    let page = block_on(poll_fn(|context| letters.poll_page(context))).unwrap();
    block_on(rig.store.retry_dead_letter(page.iter().next().unwrap()).unwrap()).unwrap();
    assert_eq!(drain_numbers(&named), [12, 8, 14, 16, 18, 20]);
}

#[test]
fn what_the_streams_limits_remove_first_is_counted_as_dropped_and_pins_nothing() {
    let limits = StreamLimits { events: Some(100), ..StreamLimits::default() };
    let (rig, _) = open_with(&FaultyDisk::new(), StreamOptions { limits, ..options("s", &["a.>"]) });
    let named = follow(&rig, "f", "a.0", Start::New, 0);
    fill(&rig, 1..=20_000, 2, 1000);
    eventually("the space is given back", || {
        rig.store.disk_bytes() < 5 << 20 && named.subscriber().queued().events < 2500
    });
    assert_eq!(drain_numbers(&named), Vec::from_iter((19_902..=20_000).step_by(2)));
    assert_eq!(named.subscriber().stats().dropped.get(DropReason::Expired), 9950);
}

#[test]
fn a_work_queue_keeps_each_event_until_its_one_consumer_has_handled_it() {
    let disk = FaultyDisk::new();
    let (rig, stream) = open(&disk, Retention::WorkQueue);
    fill(&rig, 1..=9, 3, 1);
    assert_eq!(try_follow(&rig, "late", "a.1", Start::New).err(), Some(CreateError::LeavesWork));
    let named = follow(&rig, "f", "a.1", Start::Number(0), 3);
    assert_eq!(try_follow(&rig, "rival", "a.*", Start::Number(0)).err(), Some(CreateError::SharesWork));
    assert_eq!(drain_numbers(&named), [1, 4, 7]);
    assert_eq!(all(&stream), [2, 3, 5, 6, 8, 9]);
    named.subscriber().close(DropReason::Disconnected);
    block_on(stream.sync()).unwrap();
    let (rig, stream) = open(&disk.after_kill(), Retention::WorkQueue);
    assert_eq!(drain_numbers(&follow(&rig, "rival", "a.*", Start::Number(0), 6)), [2, 3, 5, 6, 8, 9]);
    assert_eq!(stream.info().events, 0);
}

#[test]
fn retention_by_interest_keeps_an_event_until_all_who_want_it_have_handled_it() {
    let disk = FaultyDisk::new();
    let (rig, stream) = open(&disk, Retention::Interest);
    fill(&rig, 1..=3, 3, 1);
    assert_eq!(stream.info().events, 0);
    let (every, _) = (follow(&rig, "every", "a.*", Start::New, 0), follow(&rig, "one", "a.1", Start::New, 0));
    fill(&rig, 4..=6, 3, 1);
    assert_eq!(drain_numbers(&every), [4, 5, 6]);
    eventually("only what the other wants is left", || all(&stream) == [4]);
    fill(&rig, 7..=9, 3, 1);
    let (rig, stream) = open(&disk.after_kill(), Retention::Interest);
    wait_for_count(&rig.find("one"), 2);
    assert_eq!(drain_numbers(&rig.find("one")), [4, 7]);
    eventually("only what the first wants is left", || all(&stream) == [7, 8, 9]);
    rig.find("every").subscriber().close(DropReason::Disconnected);
    eventually("nothing is left", || stream.info().events == 0);
}
