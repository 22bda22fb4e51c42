//! xmlBlaster, as an adapter on Bellwire's core and store.
//!
//! Four wires (SOCKET, XML-RPC, CORBA and RMI) lead to one session layer. A session is a named
//! subscriber, a topic is a subject under `xb.`, and each callback address has a [`Driver`], which
//! is found by its type. `examples/xmlblaster_driver.rs` adds one.

mod callback;
mod corba;
mod engine;
mod error;
mod htpasswd;
mod key;
mod message;
mod name;
mod options;
pub mod properties;
mod qos;
mod rmi;
mod service;
mod socket;
mod xml;
mod xmlrpc;
mod xpath;

pub use callback::{Callback, Caller, Driver, DriverSettings, Drivers, Failure, Reply};
pub use error::{Error, code};
pub use message::Unit;
pub use options::{Compression, Wire, XmlBlasterOptions};
pub use qos::Address;
pub use service::XmlBlasterService;
pub use xml::Escaped;
