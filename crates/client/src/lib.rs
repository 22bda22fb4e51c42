//! A callback client for Bellwire. Apart from filters, streams and durable subscribers, it works with any NATS server too.
//!
//! ```no_run
//! use bellwire_client::{Client, Subscription};
//!
//! let client = Client::connect("127.0.0.1:4222")?;
//! client.on_event(|_, message| {
//!     println!("{}: {}", message.subject(), String::from_utf8_lossy(message.body()));
//!     true
//! });
//! client.subscribe(Subscription::new("orders.>").filter("qty > 10"))?;
//! client.dispatcher().main_loop()?;
//! # Ok::<(), bellwire_client::Error>(())
//! ```
//!
//! Messages wait in the client until a [`Dispatcher`] gives them to callbacks, or until they are
//! taken with [`Client::receive`] or from [`Client::stream`]. When too many wait, the client stops
//! reading, which slows the publishers; it drops nothing. It has two threads of its own and needs
//! no async runtime.

mod callbacks;
mod client;
mod dispatcher;
mod durable;
mod error;
mod handshake;
mod mailbox;
mod message;
mod options;
mod outgoing;
mod session;
mod stream;
mod streams;
mod tls;
mod transport;
mod wire;

pub use bellwire_core::Ack;
pub use bellwire_core::value::Value;
pub use bellwire_nats::streams::Start;
pub use bellwire_net::{Credentials, TlsOptions};
pub use client::{Client, Subscription, SubscriptionHandle};
pub use dispatcher::Dispatcher;
pub use durable::Durable;
pub use error::Error;
pub use message::Message;
pub use options::{Options, Status};
pub use outgoing::Outgoing;
pub use stream::MessageStream;
pub use streams::{Backup, BackupFile, DeadLetters, Receipt, Retried, StreamInfo};
pub use transport::{Tcp, Tls, Transport};
