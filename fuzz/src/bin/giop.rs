//! What a client sends to the CORBA listener; or a reference or a name, as text.

#![no_main]

use bellwire::corba::Name;
use bellwire_fuzz::{Live, anywhere, converse};
use bellwire_giop::ObjectRef;

static BROKER: Live = Live::new(|config| config.with_corba(anywhere()));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if input.starts_with(b"GIOP") {
        return BROKER.run(|broker| converse(broker.corba().unwrap().address(), input));
    }
    let text = String::from_utf8_lossy(input);
    if let Ok(reference) = text.parse::<ObjectRef>() {
        assert_eq!(reference.to_string().parse::<ObjectRef>().unwrap().endpoints(), reference.endpoints());
    }
    if let Ok(name) = text.parse::<Name>() {
        assert!(name.to_string().parse::<Name>().is_ok_and(|again| again == name));
    }
});
