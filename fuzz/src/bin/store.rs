//! Damage to a data directory: each four bytes change one byte of a file, or cut it. No event may come back changed.

#![no_main]

use std::task::{Context, Waker};

use bellwire::core::{Hub, Load};
use bellwire::store::{Store, StoreOptions};

macro_rules! stored {
    ($($name:literal)*) => { [$(($name, include_bytes!(concat!("../../../crates/store/tests/version-1/", $name)))),*] };
}
const FILES: [(&str, &[u8]); 3] = stored!("state" "0000000001.log" "0000000002.log");
const BODIES: [&[u8]; 6] = [b"1", b"2", b"3", b"urgent", br#"{"x":2}"#, b"after the restart"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut files = FILES.map(|(name, bytes)| (name, bytes.to_vec()));
    let (edits, flags) = input.as_chunks();
    for &[choice, high, low, byte] in edits {
        let (file, at) = (&mut files[usize::from(choice) % FILES.len()].1, u16::from_be_bytes([high % 4, low]).into());
        match file.get_mut(at) {
            Some(old) if choice < 0xF0 => *old = byte,
            _ => file.truncate(at),
        }
    }
    let directory = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(directory.path().join(name), bytes).unwrap());
    let mut options = StoreOptions { accept_damage: !flags.is_empty(), disk_limit: 1 << 20, ..StoreOptions::default() };
    options.set_directory(directory.path());

    let hub = Hub::new(Default::default());
    let Ok(store) = Store::open(&hub, options) else { return };
    for named in store.all("test") {
        let mut inbox = named.subscriber().attach(None);
        while named.subscriber().queued().events > 0 {
            match inbox.poll_take(&mut Context::from_waker(Waker::noop()), Load::ONE_EVENT).is_ready() {
                true => assert!(inbox.parcel().iter().all(|delivery| BODIES.contains(&delivery.event().body))),
                false => std::thread::yield_now(),
            }
            inbox.delivered(1);
        }
    }
    store.close();
    hub.finish();
});
