//! A letter that names the kind of file, then the settings, properties, plug-ins, passwords or omniEvents' journal.

#![no_main]

use bellwire::corba::Inheritance;
use bellwire::xmlblaster::XmlBlasterOptions;
use bellwire::{Broker, Config, HostPort};
use bellwire_fuzz::file;
use bellwire_xmlblaster::properties::Properties;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((kind, bytes)) = input.split_first() else { return };
    let (mut properties, mut options) = (Properties::default(), XmlBlasterOptions::default());
    let read = match kind {
        b's' => Config::from_file(file("bellwire.toml", bytes)).map(drop).map_err(|error| error.to_string()),
        b'p' => properties.read_file(&file("xmlBlaster.properties", bytes)),
        b'x' => properties.read_plugins(&file("xmlBlasterPlugins.xml", bytes)),
        b'o' => Inheritance::read(&String::from_utf8_lossy(bytes)).map(drop),
        b'h' => {
            let mut config = Config::default().with_xmlblaster(HostPort::loopback(0));
            (config.xmlblaster.htpasswd, config.drain_timeout) = (Some(file("htpasswd", bytes)), Default::default());
            Broker::start(config).map(drop).map_err(|error| error.to_string())
        }
        _ => return,
    };
    let applied =
        read.and_then(|()| properties.apply_listeners(&mut options)).and_then(|_| properties.apply(&mut options));
    assert_ne!(applied, Err(String::new()));
});
