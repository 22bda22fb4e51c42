//! The Light Weight Event System: one event to a UDP datagram. Nothing here but [`broker`] needs a broker.
//!
//! ```
//! use bellwire_lwes::{Address, Builder, Emitter, Item, Listener};
//!
//! let mut listener = Listener::bind(&Address::new("127.0.0.1:0".parse()?))?;
//! let mut emitter = Emitter::connect(&Address::new(listener.receiver().local_address()))?;
//! emitter.emit(Builder::new("UserLogin").set("username", "bob").set("successful", false).finish()?)?;
//!
//! listener.receive(None, |heard| assert_eq!(heard.unwrap().get("username"), Some(Item::Text(b"bob"))))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod broker;
pub mod codec;
pub mod esf;
pub mod journal;
pub mod print;
pub mod udp;
mod value;

pub use codec::{Builder, Event, Field, Item, Receipt, Scalar, Shape, Type};
pub use esf::Esf;
pub use udp::{Address, Emitter, Handlers, Listener, Loss};
pub use value::{DECODER, FORMAT};
