//! Streams: their numbers, limits and readers.

use std::time::SystemTime;

use bellwire_core::subject::Pattern;
use bellwire_store::{
    ReadError, Retention, Start, Stream, StreamError, StreamInfo, StreamLimits, StreamOptions, StreamReader,
};

use super::*;

pub fn pattern(text: &str) -> Pattern {
    Pattern::new(text).unwrap()
}

pub fn options(name: &str, subjects: &[&str]) -> StreamOptions {
    let subjects = subjects.iter().map(|text| pattern(text)).collect();
    StreamOptions {
        name: name.into(),
        subjects,
        limits: StreamLimits::default(),
        retention: Retention::Limits,
        in_memory: false,
    }
}

/// With a stream `s` of `a.>`.
fn open(disk: &FaultyDisk, limits: StreamLimits) -> (Rig, Stream) {
    open_with(disk, StreamOptions { limits, ..options("s", &["a.>"]) })
}

pub fn open_with(disk: &FaultyDisk, stream: StreamOptions) -> (Rig, Stream) {
    let (disk, streams) = (Some(Arc::new(disk.clone()) as _), vec![stream]);
    let rig = Rig::open(StoreOptions { disk, streams, disk_limit: 64 << 20, ..StoreOptions::default() }).unwrap();
    let stream = rig.store.stream("s").unwrap();
    (rig, stream)
}

/// The numbers and bodies up to the stream's end, and how many were missed.
fn to_end(reader: &mut StreamReader) -> (Vec<(u64, String)>, u64) {
    let (mut events, mut missed) = (Vec::new(), 0);
    loop {
        let page = block_on(poll_fn(|context| reader.poll_page(context))).unwrap();
        events.extend(page.iter().map(|stored| (stored.number, text(stored.event.body))));
        missed += page.missed;
        if page.is_last {
            return (events, missed);
        }
    }
}

fn read(stream: &Stream, subjects: &str, start: Start) -> Vec<u64> {
    to_end(&mut stream.read(pattern(subjects), start)).0.into_iter().map(|(number, _)| number).collect()
}

pub fn all(stream: &Stream) -> Vec<u64> {
    read(stream, ">", Start::Number(0))
}

/// Event `n` is on `a.` and `n % subjects`, and its body is `n`, padded to `bytes`.
pub fn fill(rig: &Rig, events: std::ops::RangeInclusive<u64>, subjects: u64, bytes: usize) {
    for some in Vec::from_iter(events).chunks(500) {
        let mut batch = Batch::default();
        for number in some {
            batch.push(Event::new(&format!("a.{}", number % subjects), &format!("{number:bytes$}"))).unwrap();
        }
        block_on(rig.send(batch)).unwrap();
    }
}

/// Publishes events with these subjects and expected numbers together. Returns their numbers, or the conflicts'.
fn publish_expecting(rig: &Rig, events: &[(&str, &str)]) -> Vec<Result<u64, u64>> {
    let mut batch = Batch::default();
    for (subject, expected) in events {
        let headers =
            if expected.is_empty() { String::new() } else { format!("Bellwire-Expected-Sequence: {expected}\r\n") };
        batch.push(Event { headers: headers.as_bytes(), ..Event::new(subject, "") }).unwrap();
    }
    let Ok(Admission::Waiting(mut ticket)) = rig.channel.publish(&Identity::default(), batch) else { panic!() };
    let storing = ticket.take_storing().remove(0);
    block_on(storing.commit).unwrap();
    storing.append.receipts().map(|receipt| receipt.number.map_err(|conflict| conflict.last)).collect()
}

#[test]
fn a_reader_replays_from_a_number_and_then_follows_with_no_gap_on_disk_and_in_memory() {
    for in_memory in [false, true] {
        let disk = FaultyDisk::new();
        let (rig, stream) = open_with(&disk, StreamOptions { in_memory, ..options("s", &["a.>"]) });
        fill(&rig, 1..=5000, 3, 1000);
        let mut reader = stream.read(pattern("a.1"), Start::Number(1000));
        let mut got = Vec::new();
        std::thread::scope(|scope| {
            scope.spawn(|| fill(&rig, 5001..=9000, 3, 1000));
            while got.last().is_none_or(|&(number, _)| number < 8998) {
                got.extend(to_end(&mut reader).0);
            }
        });
        assert!(got.iter().all(|(number, body)| body.trim() == number.to_string()));
        assert!(got.iter().map(|&(number, _)| number).eq((1000..=9000).step_by(3)));
        assert_eq!(disk.state().bytes_written == 0, in_memory);
        stream.delete();
        assert_eq!(block_on(poll_fn(|context| reader.poll_page(context))).err(), Some(ReadError::Deleted));
    }
}

#[test]
fn events_and_removals_outlive_a_kill_and_numbers_are_never_given_twice() {
    let disk = FaultyDisk::new();
    let (rig, stream) = open(&disk, StreamLimits::default());
    fill(&rig, 1..=10, 2, 1);
    assert_eq!([stream.remove(4..6), stream.remove(5..6), stream.remove(10..u64::MAX)], [2, 0, 1]);
    block_on(stream.sync()).unwrap();
    let disk = disk.after_kill();
    let (rig, stream) = open(&disk, StreamLimits::default());
    assert_eq!(all(&stream), [1, 2, 3, 6, 7, 8, 9]);
    assert_eq!(stream.remove(0..u64::MAX), 7);
    drop(rig);
    let (rig, stream) = open(&disk, StreamLimits::default());
    assert_eq!(stream.info(), StreamInfo { events: 0, bytes: 0, first: 11, last: 10 });
    assert_eq!(publish_expecting(&rig, &[("a.b", ""), ("other", ""), ("a.c", "")]), [Ok(11), Ok(12)]);
}

#[test]
fn reading_starts_at_a_time_or_with_the_last_of_each_subject() {
    let (rig, stream) = open(&FaultyDisk::new(), StreamLimits::default());
    fill(&rig, 1..=3000, 7, 1000);
    std::thread::sleep(Duration::from_millis(2));
    let between = SystemTime::now();
    fill(&rig, 3001..=3004, 7, 1000);
    assert_eq!(read(&stream, ">", Start::Time(between)), [3001, 3002, 3003, 3004]);
    assert_eq!(read(&stream, "a.6", Start::Time(between)), [3002]);
    assert_eq!(read(&stream, ">", Start::Time(between + Duration::from_secs(60))), [0; 0]);
    assert_eq!(read(&stream, "a.*", Start::Time(SystemTime::UNIX_EPOCH)).len(), 3004);
    stream.remove(3003..3004);
    let mut reader = stream.read(pattern("a.*"), Start::LastPerSubject);
    let (last, missed) = to_end(&mut reader);
    assert_eq!(
        (Vec::from_iter(last.iter().map(|it| it.0)), missed),
        (vec![2996, 2998, 2999, 3000, 3001, 3002, 3004], 0)
    );
    fill(&rig, 3005..=3006, 1, 1);
    assert_eq!(to_end(&mut reader).0, [(3005, "3005".into()), (3006, "3006".into())]);
}

#[test]
fn each_limit_removes_the_oldest_and_a_reader_is_told_what_it_missed() {
    let weight = Event::new("a.0", &" ".repeat(1000)).weight() as u64;
    let limits = StreamLimits::default();
    for (limits, first) in [
        (StreamLimits { events: Some(2500), ..limits }, 7501),
        (StreamLimits { bytes: Some(1234 * weight + 5), ..limits }, 8767),
        (StreamLimits { events: Some(7), bytes: Some(1 << 20), ..limits }, 9994),
        (StreamLimits { events_per_subject: Some(2), ..limits }, 9981),
    ] {
        let disk = FaultyDisk::new();
        let (rig, stream) = open(&disk, limits);
        let mut late = stream.read(pattern(">"), Start::New);
        fill(&rig, 1..=10_000, 10, 1000);
        let events = 10_001 - first;
        assert_eq!(stream.info(), StreamInfo { events, bytes: events * weight, first, last: 10_000 });
        let (got, missed) = to_end(&mut late);
        assert_eq!((got.len() as u64, got[0].0, missed), (events, first, first - 1));
        eventually("the space is given back", || rig.store.disk_bytes() < 7 << 20);
        let (_rig, stream) = open(&disk.after_kill(), limits);
        eventually("the limits hold again", || stream.info().first == first);
    }
}

#[test]
fn old_events_leave_though_nothing_is_published_and_lowered_limits_apply_at_once() {
    let (rig, stream) = open(&FaultyDisk::new(), StreamLimits::default());
    fill(&rig, 1..=100, 4, 10);
    let set = |limits| rig.store.set_streams(&[StreamOptions { limits, ..options("s", &["a.>"]) }]).unwrap();
    set(StreamLimits { events_per_subject: Some(3), ..StreamLimits::default() });
    eventually("each subject has three", || stream.info().events == 12);
    set(StreamLimits { age: Some(Duration::from_millis(300)), ..StreamLimits::default() });
    eventually("all are too old", || stream.info().events == 0);
}

#[test]
fn a_publish_that_expects_another_last_number_is_refused_by_the_stream_alone() {
    let disk = FaultyDisk::new();
    let (rig, stream) = open(&disk, StreamLimits::default());
    let named = rig.durable("q", &["a.>"]);
    let together =
        [("a.x", ""), ("a.x", "1"), ("a.x", "1"), ("a.y", "0"), ("a.y", "0"), ("a.y", "three"), ("a.y", "3")];
    assert_eq!(publish_expecting(&rig, &together), [Ok(1), Ok(2), Err(2), Ok(3), Err(3), Err(3), Ok(4)]);
    assert_eq!(drain(&named).len(), 7);
    stream.remove(2..3);
    assert_eq!(publish_expecting(&rig, &[("a.x", "2"), ("a.x", "1")]), [Err(1), Ok(5)]);
    let (rig, stream) = open(&disk.after_kill(), StreamLimits::default());
    assert_eq!(publish_expecting(&rig, &[("a.x", "0"), ("a.y", "4")]), [Err(5), Ok(6)]);
    stream.remove(0..u64::MAX);
    assert_eq!(publish_expecting(&rig, &[("a.x", "0")]), [Ok(7)]);
}

#[test]
fn an_event_is_written_once_for_a_stream_and_its_consumers_and_a_rare_subject_is_read_alone() {
    let disk = FaultyDisk::new();
    let (rig, _) = open(&disk, StreamLimits::default());
    (0..100).for_each(|number| _ = rig.durable(&number.to_string(), &["a.>"]));
    let before = disk.state().bytes_written;
    fill(&rig, 1..=40_000, 10_000, 200);
    assert!(disk.state().bytes_written - before < 40_000 * 320);
    drop(rig);
    let (_rig, stream) = open(&disk, StreamLimits::default());
    disk.state().bytes_read = 0;
    assert_eq!(read(&stream, "a.77", Start::Number(1)), [77, 10_077, 20_077, 30_077]);
    assert!(disk.state().bytes_read < 80_000);
}

#[test]
fn the_last_of_a_quiet_subject_pins_no_segment() {
    let (disk, limits) = (FaultyDisk::new(), StreamLimits { events_per_subject: Some(1), ..StreamLimits::default() });
    let (rig, _) = open(&disk, limits);
    for round in 0..100 {
        rig.publish(&format!("a.quiet.{round}"), [round.to_string()]);
        rig.publish("a.busy", vec![" ".repeat(10_000); 100]);
    }
    eventually("the space is given back", || rig.store.disk_bytes() < 10 << 20);
    let (_rig, stream) = open(&disk.after_kill(), limits);
    let bodies = to_end(&mut stream.read(pattern("a.quiet.*"), Start::Number(0))).0.into_iter().map(|(_, body)| body);
    assert_eq!(Vec::from_iter(bodies), numbers(0..100));
}

#[test]
fn a_stream_of_everything_takes_no_answers_and_one_that_leaves_the_settings_keeps_its_events() {
    let (rig, stream) = open_with(&FaultyDisk::new(), options("s", &[">"]));
    let events = [("a", ""), ("_INBOX.secret", ""), ("b", ""), ("$BW.dead.a", "")];
    assert_eq!(publish_expecting(&rig, &events), [Ok(1), Ok(2)]);
    rig.store.set_streams(&[options("t", &["b"])]).unwrap();
    rig.publish("a", ["lost to it"]);
    assert_eq!((all(&stream), stream.options().subjects), (vec![1, 2], Vec::new()));
    let name_for = |text| rig.store.stream_for(&pattern(text)).map(|stream| stream.name().to_owned());
    assert_eq!([name_for("a"), name_for("*")], [Ok("s".into()), Ok("t".into())]);
}

#[test]
fn streams_that_cannot_be_are_refused_with_the_cause() {
    let (rig, _) = open(&FaultyDisk::new(), StreamLimits::default());
    for (streams, cause) in [
        (vec![options("a.b", &["x"])], "no name for a stream"),
        (vec![options("t", &[])], "has no subjects"),
        (vec![options("t", &["_INBOX.>"])], "never stored"),
        (vec![options("t", &["x"]), options("t", &["y"])], "two streams called t"),
        (vec![options("t", &["x.a", "x.*"])], "overlaps"),
        (
            vec![options("t", &["x.a.b", "y"]), options("u", &["w", "*.a.>"])],
            "*.a.> of the stream u overlaps x.a.b of t",
        ),
        (vec![StreamOptions { in_memory: true, ..options("s", &["x"]) }], "cannot be changed"),
    ] {
        let error = rig.store.set_streams(&streams).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    rig.store.set_streams(&[options("s", &["x.*", "x"]), options("t", &["x.*.*", "xy.>"])]).unwrap();
    assert!(matches!(rig.store.stream_for(&pattern("x.>")), Err(StreamError::Ambiguous(..))));
    let no_disk = Rig::open(StoreOptions { streams: vec![options("s", &["x"])], ..StoreOptions::default() });
    assert!(no_disk.err().unwrap().to_string().contains("needs a data directory"));
}

#[test]
fn an_archive_keeps_what_has_not_been_removed_though_that_was_before_it_was_written() {
    let disk = FaultyDisk::new();
    let rig = Rig::on(&disk);
    let (archive, held) = (rig.store.archive("test"), disk.state());
    let appended = ["a", "b", "c"].map(|body| archive.append(Event::new("x", body)).unwrap());
    archive.remove(appended[2].0);
    drop(held);
    block_on(appended[2].1.clone()).unwrap();
    archive.remove(appended[0].0);
    drop(rig);
    let rig = Rig::on(&disk);
    let (archive, mut found) = (rig.store.archive("test"), Vec::new());
    block_on(archive.append(Event::new("x", "d")).unwrap().1).unwrap();
    archive.read_all(|stored| found.push((stored.number, text(stored.event.body)))).unwrap();
    assert_eq!(found, [(2, "b".into()), (4, "d".into())]);
    assert!(rig.store.streams().is_empty());
}

#[test]
fn a_backup_has_all_that_was_acknowledged_before_it_though_the_store_goes_on() {
    let (rig, stream) = open(&FaultyDisk::new(), StreamLimits::default());
    let named = rig.durable("q", &["a.0"]);
    fill(&rig, 1..=5000, 2, 1000);
    let backup = rig.store.backup().unwrap();
    stream.remove(0..u64::MAX);
    drain(&named);
    eventually("the segments have gone", || rig.store.disk_bytes() < 1 << 20);
    fill(&rig, 5001..=5010, 2, 1000);
    let copy = FaultyDisk::new();
    for (place, (name, length)) in backup.files().into_iter().enumerate() {
        let mut bytes = vec![0; length as usize];
        backup.read(place, 0, &mut bytes).unwrap();
        assert!(backup.read(place, 1, &mut bytes).is_err());
        copy.open(&name, true).unwrap().write(0, &bytes).unwrap();
    }
    let (rig, stream) = open(&copy, StreamLimits::default());
    assert_eq!((all(&stream), drain(&rig.find("q")).len()), (Vec::from_iter(1..=5000), 2500));
}
