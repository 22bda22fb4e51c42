//! A small, fast event broker to run inside your own program.
//!
//! ```
//! use bellwire::{Broker, Config};
//!
//! let broker = Broker::start(Config::default())?;
//! let mut alarms = broker.subscribe("alarms.>")?;
//! broker.publisher().publish("alarms.fan", "stopped")?;
//! assert_eq!(alarms.receive()?.body, b"stopped");
//! broker.stop();
//! # Ok::<(), bellwire::Error>(())
//! ```
//!
//! A broker has threads of its own, so the host needs no async runtime, and may have any. It
//! installs no signal handlers, and reports trouble through the [`log`] crate.

mod broker;
mod config;
mod error;
mod publisher;
mod receiver;
#[cfg(feature = "settings")]
mod settings;

#[cfg(feature = "nats")]
pub use bellwire_aw as aw;
#[cfg(feature = "nats")]
pub use bellwire_client as client;
#[cfg(feature = "corba")]
pub use bellwire_corba as corba;
pub use bellwire_core as core;
pub use bellwire_core::value::Value;
pub use bellwire_core::{DropReason, Event, HubOptions, Overflow, QueueLimits, SubscriberOptions};
#[cfg(feature = "http")]
pub use bellwire_http as http;
#[cfg(feature = "lwes")]
pub use bellwire_lwes as lwes;
#[cfg(feature = "nats")]
pub use bellwire_nats as nats;
pub use bellwire_net::{AccessOptions, CallbackRule, HostPort, Rights, RuntimeOptions, User};
#[cfg(feature = "secure")]
pub use bellwire_net::{TlsOptions, hash_password, hash_token};
#[cfg(feature = "store")]
pub use bellwire_store as store;
#[cfg(feature = "xmlblaster")]
pub use bellwire_xmlblaster as xmlblaster;
pub use broker::Broker;
pub use config::Config;
pub use error::Error;
pub use publisher::Publisher;
pub use receiver::{Message, Receiver};

/// Most calls need not wait, and setting up to wait would cost more than they do.
fn block_on<F: Future>(future: F) -> F::Output {
    let mut future = std::pin::pin!(future);
    match future.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop())) {
        std::task::Poll::Ready(output) => output,
        std::task::Poll::Pending => pollster::block_on(future),
    }
}
