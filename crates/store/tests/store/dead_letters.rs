//! What stored queues drop, and what they remember of their events while they are away.

use bellwire_store::{Clock, Page, RetryError, Start, StreamLimits};

use super::streams::pattern;
use super::*;

/// Waits until there are `count`.
fn letters(rig: &Rig, count: u64) -> Page {
    eventually("the letters are stored", || {
        rig.store.dead_letters().is_some_and(|stream| stream.info().events == count)
    });
    let mut reader = rig.store.dead_letters().unwrap().read(pattern(">"), Start::Number(0));
    block_on(poll_fn(|context| reader.poll_page(context))).unwrap()
}

#[test]
fn a_rejected_event_is_kept_through_a_kill_and_its_retry_goes_to_that_consumer_alone() {
    let disk = FaultyDisk::new();
    let rig = Rig::on(&disk);
    let (named, other) = (rig.durable("q", &["a", "*"]), rig.durable("other", &["a"]));
    rig.try_publish("a", "Own: header\r\n", "bad").unwrap();
    assert_eq!(drain(&other), ["bad"]);
    let mut inbox = named.subscriber().attach(None);
    named.subscriber().acknowledge(take(&mut inbox, EVERYTHING)[0].0, Ack::Never);
    block_on(rig.store.sync(&named)).unwrap();

    let rig = Rig::on(&disk.after_kill());
    assert_eq!(rig.find("q").subscriber().queued().events, 0);
    let page = letters(&rig, 1);
    let letter = page.iter().next().unwrap();
    let header = |name| text(letter.event.header(name).unwrap());
    assert_eq!(
        [header("Bellwire-Drop-Reason"), header("Bellwire-Dropped-By"), header("Own")],
        ["refused", "q", "header"]
    );
    block_on(rig.store.retry_dead_letter(letter).unwrap()).unwrap();
    assert_eq!(rig.store.dead_letters().unwrap().info().events, 0);
    let mut inbox = rig.find("q").subscriber().attach(None);
    block_on(poll_fn(|context| inbox.poll_take(context, EVERYTHING))).unwrap();
    let again = Vec::from_iter(inbox.parcel().iter().map(|delivery| delivery.event()));
    assert_eq!(again, [Event { headers: b"Own: header\r\n", ..Event::new("a", "bad") }]);
    assert_eq!(rig.find("other").subscriber().queued().events, 0);
}

#[test]
fn a_deleted_queues_last_events_are_kept_for_one_that_takes_its_name_and_their_subject() {
    let (disk, dead_letters) =
        (Some(Arc::new(FaultyDisk::new()) as _), Some(StreamLimits { events: Some(3), ..StreamLimits::default() }));
    let rig = Rig::open(StoreOptions { disk, dead_letters, ..StoreOptions::default() }).unwrap();
    let named = rig.durable("q", &["a"]);
    rig.publish("a", numbers(0..20_000));
    named.subscriber().close(DropReason::Disconnected);
    eventually("all have been letters", || rig.store.dead_letters().is_some_and(|stream| stream.info().last == 20_000));
    let page = letters(&rig, 3);
    let retry_all = || page.iter().try_for_each(|letter| Ok(block_on(rig.store.retry_dead_letter(letter)?)?));
    assert_eq!(retry_all(), Err(RetryError::NoConsumer("q".into())));
    let named = rig.durable("q", &["b"]);
    assert_eq!(retry_all(), Err(RetryError::Denied("q".into())));
    named.subscribe(Interest { pattern: "*".into(), ..Interest::default() }).unwrap();
    assert_eq!(retry_all(), Ok(()));
    assert_eq!(drain(&named), numbers(19_997..20_000));
}

struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Duration {
        std::time::UNIX_EPOCH.elapsed().unwrap()
    }

    fn instant(&self) -> Instant {
        Instant::now()
    }
}

#[test]
fn a_deleted_queues_events_become_letters_though_the_broker_is_killed_before_it_has_read_them() {
    let disk = FaultyDisk::new();
    let rig = Rig::on(&disk);
    rig.durable("q", &["a"]);
    rig.publish("a", numbers(0..5));
    drop(rig);
    let options = StoreOptions { disk: Some(Arc::new(disk.clone())), ..StoreOptions::default() };
    let (store, mut stepper) =
        Store::open_without_threads(&Hub::new(HubOptions::default()), options, Arc::new(SystemClock)).unwrap();
    store.find("test", "q").unwrap().subscriber().close(DropReason::Disconnected);
    let stored = store.sync(&store.create(Rig::profile("q", true), Value::Null).unwrap());
    stepper.write();
    assert_eq!(stored.outcome(), Some(Ok(())));

    let rig = Rig::on(&disk.after_kill());
    assert_eq!(Vec::from_iter(letters(&rig, 5).iter().map(|letter| text(letter.event.body))), numbers(0..5));
    assert_eq!(rig.find("q").subscriber().stats().matched, 0);
}

#[test]
fn expired_events_free_their_space_while_their_subscriber_is_away_and_after_a_restart() {
    for restarts in [false, true] {
        let disk = FaultyDisk::new();
        let mut rig = Rig::limited(&disk, 32 << 20);
        rig.durable("q", &["a"]);
        for round in 0..10 {
            rig.publish("a", [round.to_string()]);
            (0..10).for_each(|_| rig.try_publish("a", "Bellwire-Ttl-Ms: 500\r\n", &" ".repeat(100_000)).unwrap());
        }
        if restarts {
            rig = Rig::limited(&disk.after_kill(), 32 << 20);
        }
        let named = rig.find("q");
        eventually("they have expired", || {
            named.subscriber().queued().events == 10 && rig.store.disk_bytes() < 6 << 20
        });
        eventually("the letters keep to their share", || rig.store.dead_letters().unwrap().info().bytes <= 1 << 20);
        assert_eq!(drain(&named), numbers(0..10));
        assert_balanced(&named);
    }
}

#[test]
fn the_oldest_events_age_and_how_often_each_was_sent_outlive_a_kill() {
    let disk = FaultyDisk::new();
    let rig = Rig::on(&disk);
    let named = rig.durable("q", &["a"]);
    rig.publish("a", ["handled"]);
    std::thread::sleep(Duration::from_millis(20));
    let before = std::time::SystemTime::now();
    rig.publish("a", ["thrice", "once", "never"]);
    let after = std::time::SystemTime::now();
    for count in [3, 1, 1] {
        let mut inbox = named.subscriber().attach(None);
        let taken = take(&mut inbox, Load { events: count, bytes: usize::MAX });
        if count == 3 {
            (taken.len()..3).for_each(|_| _ = take(&mut inbox, Load::ONE_EVENT));
            named.subscriber().acknowledge(taken[0].0, Ack::Handled);
        }
    }
    block_on(rig.store.sync(&named)).unwrap();

    let rig = Rig::on(&disk.after_kill());
    let (least, age) = (after.elapsed().unwrap(), rig.find("q").subscriber().oldest_age().unwrap());
    assert!((least..before.elapsed().unwrap() + Duration::from_millis(1)).contains(&age));
    let mut inbox = rig.find("q").subscriber().attach(None);
    block_on(poll_fn(|context| inbox.poll_take(context, EVERYTHING))).unwrap();
    assert_eq!(Vec::from_iter(inbox.parcel().iter().map(|delivery| delivery.sent_before())), [3, 1, 0]);
}
