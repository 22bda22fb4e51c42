//! The body of an XML-RPC request.

#![no_main]

use bellwire::xmlblaster::Wire;
use bellwire_fuzz::{Live, anywhere, converse};

static BROKER: Live = Live::new(|mut config| {
    config.xmlblaster.xmlrpc = Some(anywhere());
    config
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let request = [format!("POST / HTTP/1.0\r\nContent-Length: {}\r\n\r\n", input.len()).as_bytes(), input].concat();
    BROKER.run(|broker| converse(broker.xmlblaster().unwrap().address(Wire::XmlRpc).unwrap(), &request));
});
