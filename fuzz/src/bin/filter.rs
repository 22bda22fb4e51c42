//! A filter, then a JSON body and headers to try it on.

#![no_main]

use bellwire::core::filter::{Filter, Selector};
use bellwire::{Event, Value};
use bellwire_fuzz::parts;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [text, body, headers] = parts(input);
    match Filter::new(&String::from_utf8_lossy(text)) {
        Ok(filter) => {
            let event = Event { headers, ..Event::new("a.b", body) };
            let value = Value::of_plain(body, event.header("Bellwire-Type")).ok();
            let _ = filter.selects(&event, &|| value.as_ref());
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
