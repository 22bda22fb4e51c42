//! What the store writes, reads and keeps.

use super::*;

fn kibibytes(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{number:1024}")).collect()
}

#[test]
fn an_event_is_written_once_for_all_its_queues_and_not_at_all_for_none() {
    let disk = FaultyDisk::new();
    let rig = Rig::on(&disk);
    let queues: Vec<_> = (0..50).map(|number| rig.durable(&number.to_string(), &["a"])).collect();
    let before = disk.state().bytes_written;
    disk.state().power_left = Some(0);
    rig.publish("unwanted", kibibytes(10));
    disk.state().power_left = None;
    rig.publish("a", kibibytes(1000));
    assert!((1_024_000..1_100_000).contains(&(disk.state().bytes_written - before)));
    assert!(queues.iter().all(|named| drain(named) == kibibytes(1000)));
}

#[test]
fn waiting_publishers_share_a_sync() {
    let disk = FaultyDisk::new();
    let rig = Rig::on(&disk);
    let named = rig.durable("q", &["a"]);
    let held = disk.state();
    let before = held.syncs;
    let waits: Vec<_> =
        (0..500).map(|number| rig.send(Batch::of(Event::new("a", &number.to_string())).unwrap())).collect();
    drop(held);
    waits.into_iter().for_each(|wait| block_on(wait).unwrap());
    assert!(disk.state().syncs - before <= 2);
    assert_eq!(drain(&named), numbers(0..500));
}

#[test]
fn a_queue_reads_only_its_own_events_however_they_are_mixed() {
    let disk = FaultyDisk::new();
    let rig = Rig::on(&disk);
    let queues: Vec<_> = (0..100).map(|number| rig.durable(&number.to_string(), &[&format!("a.{number}")])).collect();
    let mut batch = Batch::default();
    for (number, body) in kibibytes(3000).iter().enumerate() {
        batch.push(Event::new(&format!("a.{}", number % 100), body)).unwrap();
    }
    block_on(rig.send(batch)).unwrap();
    assert_eq!(drain(&queues[7]), kibibytes(3000).into_iter().skip(7).step_by(100).collect::<Vec<_>>());
    assert!(disk.state().bytes_read < 35_000);
}

#[test]
fn space_is_reused_though_an_absent_subscriber_has_an_event_in_every_segment() {
    let (disk, limit) = (FaultyDisk::new(), 2 << 20);
    let rig = Rig::limited(&disk, limit);
    let busy = rig.durable("busy", &["busy"]);
    rig.durable("absent", &["rare"]);
    for round in 0..400 {
        rig.publish("rare", [round.to_string()]);
        rig.publish("busy", kibibytes(50));
        assert_eq!(drain(&busy).len(), 50);
        assert!(disk.state().used() as u64 <= limit);
    }
    drop(rig);
    let rig = Rig::limited(&disk, limit);
    assert_eq!(drain(&rig.find("absent")), numbers(0..400));
    eventually("the space is given back", || disk.state().used() < 400 << 10);
}

#[test]
fn with_no_room_new_events_are_refused_and_old_ones_kept_until_they_make_room() {
    for (limit, capacity, error) in
        [(1 << 20, None, StorageError::Limit), (1 << 30, Some(3 << 20), StorageError::DiskFull)]
    {
        let disk = FaultyDisk::new();
        disk.state().capacity = capacity;
        let rig = Rig::limited(&disk, limit);
        let named = rig.durable("q", &["a"]);
        let stored: Vec<_> =
            kibibytes(5000).into_iter().take_while(|body| rig.try_publish("a", "", body).is_ok()).collect();
        assert!((800..3000).contains(&stored.len()));
        // Something else takes whatever is left.
        let used = disk.state().used();
        disk.state().capacity = capacity.map(|_| used);
        assert_eq!(rig.try_publish("a", "", &stored[0].repeat(2000)), Err(Refusal::NotStored(error)));
        assert_eq!(rig.try_publish("not.durable", "", ""), Ok(()));
        assert_eq!(named.subscriber().stats().dropped.get(DropReason::NotStored), 2);
        assert_eq!(drain(&named), stored);
        block_on(rig.store.sync(&named)).unwrap();
        eventually("there is room", || rig.try_publish("a", "", "again").is_ok());
        assert_eq!(drain(&Rig::limited(&disk.after_kill(), limit).find("q")), ["again"]);
        assert_balanced(&named);
    }
}

#[test]
fn a_forgotten_subscriber_stops_at_its_share_of_the_disk_and_the_others_go_on() {
    for (limit, capacity, error) in
        [(4 << 20, None, StorageError::Limit), (1 << 30, Some(4 << 20), StorageError::DiskFull)]
    {
        let disk = FaultyDisk::new();
        disk.state().capacity = capacity;
        let rig = Rig::limited(&disk, limit);
        let (forgotten, healthy) = (rig.durable("forgotten", &["*"]), rig.durable("healthy", &["orders"]));
        let room = capacity.unwrap_or(limit as usize);
        let body = "x".repeat(room / 400);
        let refusal = std::iter::repeat_with(|| rig.try_publish("noise", "", &body)).find_map(Result::err);
        assert_eq!(refusal, Some(Refusal::NotStored(error)));
        assert!((room * 8 / 10..room * 92 / 100).contains(&forgotten.subscriber().queued().bytes));
        for _ in 0..800 {
            rig.publish("orders", [&body]);
            assert_eq!(drain(&healthy).len(), 1);
        }
        assert_eq!(healthy.subscriber().stats().dropped.total(), 0);
        assert!(forgotten.subscriber().stats().dropped.get(DropReason::NotStored) > 750);
        assert_balanced(&forgotten);

        let numbered = "Bellwire-Publisher: p\r\nBellwire-Sequence: 1\r\n";
        assert_eq!(rig.try_publish("noise", numbered, &body.repeat(100)), Err(Refusal::NotStored(error)));
        drain(&forgotten);
        eventually("there is room", || rig.try_publish("noise", numbered, &body.repeat(100)).is_ok());
        assert_eq!(drain(&forgotten).iter().map(String::len).collect::<Vec<_>>(), [body.len() * 100]);
    }
}

#[test]
fn a_backlog_stays_on_disk() {
    let rig = Rig::on(&FaultyDisk::new());
    let named = rig.durable("q", &["a"]);
    (0..20).for_each(|_| rig.publish("a", kibibytes(1000)));
    eventually("the batches are freed", || rig.hub.budget().used() == 0);
    let mut inbox = named.subscriber().attach(None);
    // Every 400th stays unacknowledged, and must not pin what it was read with.
    while named.subscriber().queued().events > 50 {
        for (number, _) in take(&mut inbox, EVERYTHING).into_iter().filter(|(number, _)| number % 400 != 1) {
            named.subscriber().acknowledge(number, Ack::Handled);
        }
        assert!(rig.hub.budget().used() < 2 << 20);
    }
    drop(inbox);
    assert_eq!(rig.hub.budget().used(), 0);
}

#[test]
fn events_are_refused_while_too_many_wait_for_the_disk() {
    let disk = FaultyDisk::new();
    let rig = Rig::on(&disk);
    rig.durable("q", &["a"]);
    let (mut stuck, mut context) = (disk.state(), std::task::Context::from_waker(std::task::Waker::noop()));
    let mut answer =
        |body: &[u8]| std::pin::pin!(rig.send(Batch::of(Event::new("a", body)).unwrap())).poll(&mut context);
    let body = vec![0; 8 << 20];
    let waiting = std::iter::repeat_with(|| answer(&body)).take(100).take_while(|answer| answer.is_pending()).count();
    // The writer has taken some of them, and is stuck on those.
    assert!((24..=48).contains(&waiting), "{waiting}");
    stuck.power_left = Some(0);
    drop(stuck);
    assert!(rig.hub.dropped().get(DropReason::NotStored) > 0);
}
