//! What a client sends to the RMI listener.

#![no_main]

use bellwire::xmlblaster::Wire;
use bellwire_fuzz::{Live, anywhere, converse};

static BROKER: Live = Live::new(|mut config| {
    config.xmlblaster.rmi = Some(anywhere());
    config
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    BROKER.run(|broker| converse(broker.xmlblaster().unwrap().address(Wire::Rmi).unwrap(), input));
});
