//! The callback client, here on an embedded broker: `cargo run --example callbacks`.

use std::time::Duration;

use bellwire::client::{Options, Subscription};
use bellwire::{Broker, Config, Value};

const LARGE_ORDERS: u32 = 1;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let broker = Broker::start(Config::default())?;
    // Over the network, this line is `Client::connect("127.0.0.1:4222")?`, and nothing else changes.
    let desk = broker.client(Options::default())?;

    desk.on_event(|client, order| client.reply(order, "accepted").is_ok());
    desk.on_subscription(LARGE_ORDERS, |_, order| {
        println!("a large order: {}", String::from_utf8_lossy(order.body()));
        true
    })?;
    desk.subscribe("orders.*")?;
    desk.subscribe(Subscription::new("orders.*").id(LARGE_ORDERS).filter("qty * price > 1000"))?;
    desk.dispatcher().set_threaded(true)?;

    let shop = broker.client(Options::default())?;
    for qty in [1_u32, 50] {
        let order = Value::fields([("qty", qty.into()), ("price", 99.5.into())]);
        let reply = shop.request("orders.eu", order, Duration::from_secs(5))?;
        println!("{qty}: {}", String::from_utf8_lossy(reply.body()));
    }
    desk.dispatcher().set_threaded(false)?;
    Ok(())
}
