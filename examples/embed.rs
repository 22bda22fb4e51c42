//! A broker inside your own program: `cargo run --example embed`.

use bellwire::{Broker, Config, HostPort};

fn main() -> Result<(), bellwire::Error> {
    let broker = Broker::start(Config::default().with_corba(HostPort::loopback(0)))?;
    println!("{}", broker.corba().expect("it was configured").ior());

    // The channel's consumers get this too, as a sequence<octet>.
    let mut events = broker.subscribe("cos.EventService")?;
    broker.publisher().publish("cos.EventService", "hello")?;
    let event = events.receive()?;
    println!("{}: {}", event.subject, String::from_utf8_lossy(&event.body));

    broker.stop();
    Ok(())
}
