//! An LWES emitter and listener, with no broker: `cargo run --example lwes`.

use std::net::Ipv4Addr;

use bellwire::lwes::{Address, Builder, Emitter, Handlers, Listener};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // A multicast group, such as 224.0.0.69:9191, works in the same way.
    let mut listener = Listener::bind(&Address::new("127.0.0.1:0".parse()?))?;
    let mut emitter = Emitter::connect(&Address::new(listener.receiver().local_address()))?;

    let mut login = Builder::new("UserLogin");
    login.set("username", "bob").set("password", 0xfeed_abba_dead_beef_u64);
    emitter.emit(login.set("clientIP", Ipv4Addr::LOCALHOST).set("successful", false).finish()?)?;

    let stopper = listener.receiver().stopper()?;
    let mut handlers = Handlers::default().on("UserLogin", |event| {
        println!("{}", event.to_value());
        stopper.stop();
    });
    Ok(handlers.run(&mut listener)?)
}
