//! Bytes for the SOCKET wire, plain or compressed; or calls, each a method, a QoS, a key and a content.

#![no_main]

use bellwire::Config;
use bellwire::xmlblaster::{Compression, Wire};
use bellwire_fuzz::{Live, anywhere, converse, converse_in_session, parts};

fn with(config: Config, compression: Compression) -> Config {
    let mut config = config.with_xmlblaster(anywhere());
    config.xmlblaster.compression = compression;
    config
}

static PLAIN: Live = Live::new(|config| with(config, Compression::None));
static BLOCKS: Live = Live::new(|config| with(config, Compression::Blocks));
static STREAM: Live = Live::new(|config| with(config, Compression::Stream));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let broker = match input {
        [0 | 1, ..] => &BLOCKS,
        [0x78, ..] => &STREAM,
        _ => &PLAIN,
    };
    broker.run(|broker| {
        let address = broker.xmlblaster().unwrap().address(Wire::Socket).unwrap();
        match input.starts_with(b"connect") {
            true => {
                converse_in_session(address, &Vec::from_iter(input.split(|&byte| byte == 0xFE).take(16).map(parts)))
            }
            false => converse(address, input),
        }
    });
});
