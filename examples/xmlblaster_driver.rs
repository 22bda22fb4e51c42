//! A broker with one more kind of xmlBlaster callback. A login with
//! `<callback type='PRINT'>any label</callback>` has its messages printed here.
//!
//! `cargo run --example xmlblaster_driver [HOST:PORT]`

use bellwire::xmlblaster::{Callback, Reply, Unit, Wire};
use bellwire::{Broker, Config};

struct Printer {
    label: String,
}

impl Callback for Printer {
    fn update<'a>(&'a mut self, updates: &'a [Unit<'a>], _oneway: bool) -> Reply<'a> {
        for update in updates {
            println!("{}: {} {}", self.label.escape_debug(), update.key.escape_debug(), update.content.escape_ascii());
        }
        Box::pin(async { Ok(()) })
    }

    fn ping(&mut self) -> Reply<'_> {
        Box::pin(async { Ok(()) })
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let listen = std::env::args().nth(1).unwrap_or("127.0.0.1:7607".into());
    let mut config = Config::default().with_xmlblaster(listen.parse()?);
    config
        .xmlblaster
        .drivers
        .register("PRINT", |address, _settings, _caller| Ok(Box::new(Printer { label: address.text.clone() })));
    let broker = Broker::start(config)?;
    if let Some(address) = broker.xmlblaster().and_then(|service| service.address(Wire::Socket)) {
        println!("listening on {address}; press Enter to stop");
    }
    std::io::stdin().read_line(&mut String::new())?;
    Ok(())
}
