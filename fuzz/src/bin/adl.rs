//! An `.adl` file, then JSON to fit to its types. Clients get it written out again, which must read the same.

#![no_main]

use bellwire::Value;
use bellwire::aw::{Definitions, adl};
use bellwire_fuzz::parts;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let ([text, json], mut read, mut again) = (parts(input), Definitions::default(), Definitions::default());
    if adl::read(&String::from_utf8_lossy(text), &mut read).is_ok() {
        adl::read(&read.to_string(), &mut again).unwrap();
        assert_eq!(again, read);
        for (known, value) in read.types.values().zip(Value::from_json(json).iter().cycle()) {
            if let Ok(fitted) = known.fields.fit(value) {
                known.fields.fit(&fitted).unwrap();
            }
        }
    }
});
