//! JSON, then its `Bellwire-Type` header; or the binary form.

#![no_main]

use bellwire::Value;
use bellwire::core::value::binary;
use bellwire_fuzz::{assert_crosses, parts};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [json, signature] = parts(input);
    let read = [Value::of_plain(json, (!signature.is_empty()).then_some(signature)), binary::decode(input)];
    read.iter().flatten().for_each(assert_crosses);
});
