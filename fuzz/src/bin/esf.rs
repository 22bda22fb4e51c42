//! An ESF file, then JSON to make each of its events of.

#![no_main]

use bellwire::Value;
use bellwire::lwes::{Builder, Esf, Event};
use bellwire_fuzz::parts;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [text, json] = parts(input);
    let (Ok(esf), Ok(value)) = (Esf::parse(&String::from_utf8_lossy(text)), Value::from_json(json)) else { return };
    for name in esf.events.keys() {
        if let Ok(event) = Builder::new("").fill(name.as_bytes(), &value, Some(&esf)) {
            esf.check(&Event::parse(event.as_bytes()).unwrap()).unwrap();
        }
    }
});
