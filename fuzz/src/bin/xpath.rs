//! An XPath, then what is inside a key to try it on.

#![no_main]

use bellwire::xmlblaster::Wire;
use bellwire_fuzz::{Live, anywhere, converse_in_session, parts};

static BROKER: Live = Live::new(|config| config.with_xmlblaster(anywhere()));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [xpath, inside] = parts(input);
    let calls: [[&[u8]; 4]; _] = [
        [b"connect", b"<qos><session name='a/1'/></qos>", b"", b""],
        [b"publish", b"", &[b"<key oid='k'>", inside, b"</key>"].concat(), b""],
        [b"get", b"", &[b"<key queryType='XPATH'><![CDATA[", xpath, b"]]></key>"].concat(), b""],
        [b"erase", b"", b"<key oid='k'/>", b""],
    ];
    BROKER.run(|broker| converse_in_session(broker.xmlblaster().unwrap().address(Wire::Socket).unwrap(), &calls));
});
