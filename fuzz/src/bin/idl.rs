//! An IDL file with a type `T`, then JSON to encode as that.

#![no_main]

use bellwire::Value;
use bellwire_fuzz::{assert_encodes, file, parts};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [idl, json] = parts(input);
    match bellwire::corba::load_idl_type(&file("types.idl", idl), "T") {
        Ok(schema) => Value::from_json(json).iter().for_each(|value| assert_encodes(value, Some(&schema))),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
