//! The real store on a simulated disk, with no threads and a made-up clock, beside a plain model of what it promises.
//!
//! A seed decides everything: what is published, what clients do, when the store's writer and reader get a turn, and
//! when the broker is stopped, killed or loses power. `BELLWIRE_SEED` replays one seed and prints its steps.

mod client;
mod consumer;
mod dead_letters;
#[allow(dead_code, reason = "the other tests use more of it")]
#[path = "../store/faulty_disk.rs"]
mod faulty_disk;
mod sample;
#[path = "../../../core/tests/core/seeds.rs"]
mod seeds;
mod stream;
mod time;
mod trace;
mod world;

use std::collections::BTreeMap;

use seeds::{for_each_seed, is_replay};
use world::World;

/// What the schedules must reach, or the checks would pass for want of anything to check.
const TO_REACH: [&str; 22] = [
    "kill",
    "power cut",
    "power cut in a commit",
    "power cut in a start",
    "stop",
    "delivery",
    "delivery to one of several",
    "delivery ahead of a lower priority",
    "delivery of what was set aside",
    "redelivery after a restart",
    "acknowledgement of several",
    "takeover",
    "letter: expired",
    "letter: refused",
    "dropping of the oldest",
    "letter: disconnected",
    "retry of a letter",
    "read",
    "conflict",
    "met condition",
    "removal",
    "retention",
];

#[test]
fn the_store_agrees_with_the_model() {
    let mut counts = BTreeMap::<_, usize>::new();
    for_each_seed(24, |seed| {
        for (what, _) in World::run(seed) {
            *counts.entry(what).or_default() += 1;
        }
    });
    println!("{counts:#?}");
    for what in TO_REACH {
        assert!(is_replay() || counts.contains_key(what), "no schedule reached: {what}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for_each_seed(2, |seed| {
        let (first, second) = (World::run(seed), World::run(seed));
        assert_eq!(first.iter().zip(&second).find(|(first, second)| first != second), None);
        assert_eq!(first.len(), second.len());
    });
    assert!(is_replay() || World::run(0) != World::run(1));
}
