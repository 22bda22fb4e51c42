//! Converting format 1, whatever interrupts that.
//!
//! The sample was left by a kill. `rare` was away while `busy` read, so its first events were moved behind later
//! ones. `twice` has two subscriptions to `both`, and has acknowledged every third event.

use std::path::Path;

use super::*;

fn sample() -> FaultyDisk {
    FaultyDisk::copy_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/version-1-moved"))
}

fn open(disk: &FaultyDisk) -> Result<Rig, OpenError> {
    Rig::open(StoreOptions { disk: Some(Arc::new(disk.clone())), ..StoreOptions::default() })
}

#[track_caller]
fn assert_whole(disk: &FaultyDisk) {
    let rig = open(disk).unwrap();
    let queue = |name| {
        let bodies = drain(&rig.store.find("nats", name).unwrap());
        Vec::from_iter(bodies.iter().map(|body| body.trim().parse::<u32>().unwrap()))
    };
    let late_on_both = || (240..540).filter(|number| number % 2 == 1);
    assert_eq!(queue("busy"), Vec::from_iter(late_on_both()));
    assert_eq!(queue("rare"), Vec::from_iter((0..24).chain(late_on_both())));
    let early = (0..24).step_by(2).flat_map(|number| [number; 2]);
    let late = (240..540).flat_map(|number| vec![number; 1 + number as usize % 2]);
    assert_eq!(queue("twice"), Vec::from_iter(early.chain(late).filter(|number| number % 3 != 0)));
    assert!(disk.list().unwrap().iter().all(|(name, _)| !name.ends_with(".log")));
}

/// Leaves this much room, which also makes the new segments small.
fn leave_room(disk: &FaultyDisk, bytes: usize) {
    let used = disk.state().used();
    disk.state().capacity = Some(used + bytes);
}

#[test]
fn each_queue_keeps_its_order_its_copies_and_its_acknowledgements() {
    assert_whole(&sample());
}

#[test]
fn a_power_cut_or_a_kill_at_any_write_loses_nothing() {
    let mut random = fastrand::Rng::with_seed(1);
    for writes in 1.. {
        let disk = sample();
        leave_room(&disk, 200 << 10);
        disk.state().power_left = Some(writes);
        let has_finished = open(&disk).is_ok();
        assert_whole(&disk.after_power_cut(&mut random));
        let again = disk.after_kill();
        again.state().power_left = Some(random.usize(1..20));
        drop(open(&again));
        assert_whole(&again.after_power_cut(&mut random));
        if has_finished {
            assert!(writes > 25, "it should take several segments");
            return;
        }
    }
}

#[test]
fn a_full_disk_stops_it_with_a_message_and_a_little_room_lets_it_finish() {
    let disk = sample();
    leave_room(&disk, 0);
    let error = open(&disk).err().unwrap().to_string();
    assert!(error.contains("cannot convert") && error.contains("nothing is lost"), "{error}");
    leave_room(&disk, 100 << 10);
    assert_whole(&disk);
}

#[test]
fn damage_stops_it_and_accepted_damage_loses_only_that_record() {
    let disk = sample();
    disk.open("0000000009.log", true).unwrap().write(100, b"damage").unwrap();
    assert!(open(&disk).err().unwrap().to_string().contains("0000000009.log is damaged"));
    let options = StoreOptions { disk: Some(Arc::new(disk.clone())), accept_damage: true, ..StoreOptions::default() };
    let rig = Rig::open(options).unwrap();
    let queued = |name| rig.store.find("nats", name).unwrap().subscriber().queued().events;
    assert_eq!([queued("busy"), queued("rare")], [150, 174]);
    assert!((314..=316).contains(&queued("twice")));
}
