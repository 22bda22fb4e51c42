//! The head of a request, then its body.

#![no_main]

use bellwire_fuzz::{Live, anywhere, converse, parts};

static BROKER: Live = Live::new(|config| config.with_http(anywhere()));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [head, body] = parts(input);
    let request = [head, format!("\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat();
    BROKER.run(|broker| converse(broker.http().address().unwrap(), &request));
});
