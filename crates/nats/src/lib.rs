//! The core NATS client protocol: a [`codec`] with no I/O, and an adapter on Bellwire's core.
//!
//! Each connection is one subscriber and has a channel of its own, so a slow subscriber holds up
//! only the publishers that feed it.

mod claims;
mod cluster;
pub mod codec;
mod confirmations;
mod connection;
pub mod durable;
mod errors;
pub mod filters;
mod form;
mod greeting;
mod handshake;
mod inbound;
mod outbound;
mod reserved;
mod service;
pub mod streams;
mod subscriptions;
mod url;

pub use claims::CLAIM_SUBJECT;
pub use cluster::{ClusterOptions, ClusterService};
pub use service::{DEFAULT_PORT, DEFINITIONS_SUBJECT, NatsOptions, NatsService};
pub use url::{Url, login_fields};

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("control messages have only text keys")
}
