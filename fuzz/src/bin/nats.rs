//! What a client or a server sends. An operation must not be read before all of it has come.

#![no_main]

use bellwire_fuzz::{Live, anywhere, converse};
use bellwire_nats::codec::{ClientOp, ServerOp};

static BROKER: Live = Live::new(|config| config.with_nats(anywhere()));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = String::from_utf8_lossy(input).parse::<bellwire::nats::Url>();
    if let Ok(Some((operation, length))) = ServerOp::parse(input) {
        assert_eq!(ServerOp::parse(&input[..length]), Ok(Some((operation, length))));
        assert_eq!(ServerOp::parse(&input[..length - 1]), Ok(None));
    }
    if let Ok(Some((operation, length))) = ClientOp::parse(input, 1 << 20) {
        assert_eq!(ClientOp::parse(&input[..length], 1 << 20), Ok(Some((operation, length))));
        assert_eq!(ClientOp::parse(&input[..length - 1], 1 << 20), Ok(None));
        BROKER.run(|broker| converse(broker.nats_address().unwrap(), input));
    }
});
