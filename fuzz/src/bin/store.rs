//! Damage to a data directory: each four bytes change one byte of a file, or cut it. What is left over chooses the format,
//! and whether damage is accepted. No event may come back changed.

#![no_main]

use std::task::{Context, Waker};

use bellwire::core::{Hub, Load};
use bellwire::store::{Store, StoreOptions};

macro_rules! stored {
    ($sample:literal: $($name:literal)*) => {
        &[$(($name, include_bytes!(concat!("../../../crates/store/tests/", $sample, "/", $name)))),*]
    };
}
const SAMPLES: [&[(&str, &[u8])]; 2] = [
    stored!("version-1": "state" "0000000001.log" "0000000002.log"),
    stored!("version-2": "state" "0000000001.events" "0000000001.index" "0000000002.events"),
];
const BODIES: [&str; 11] =
    ["1", "2", "3", "urgent", r#"{"x":2}"#, "after the restart", "handled", "refused", "sent twice", "first", "second"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (edits, flags) = input.as_chunks();
    let mut files = Vec::from_iter(SAMPLES[flags.len() / 2].iter().map(|&(name, bytes)| (name, bytes.to_vec())));
    let count = files.len();
    for &[choice, high, low, byte] in edits {
        let (file, at) = (&mut files[usize::from(choice) % count].1, u16::from_be_bytes([high % 8, low]).into());
        match file.get_mut(at) {
            Some(old) if choice < 0xF0 => *old = byte,
            _ => file.truncate(at),
        }
    }
    let directory = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(directory.path().join(name), bytes).unwrap());
    let mut options =
        StoreOptions { accept_damage: flags.len() % 2 == 1, disk_limit: 1 << 20, ..StoreOptions::default() };
    options.set_directory(directory.path());

    let hub = Hub::new(Default::default());
    let Ok(store) = Store::open(&hub, options) else { return };
    for named in store.all("test") {
        let mut inbox = named.subscriber().attach(None);
        while named.subscriber().queued().events > 0 {
            match inbox.poll_take(&mut Context::from_waker(Waker::noop()), Load::ONE_EVENT).is_ready() {
                true => assert!(
                    inbox.parcel().iter().all(|delivery| BODIES.map(str::as_bytes).contains(&delivery.event().body))
                ),
                false => std::thread::yield_now(),
            }
            inbox.delivered(1);
        }
    }
    store.close();
    hub.finish();
});
