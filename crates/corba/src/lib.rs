//! The OMG Event Service's push model, as an adapter on Bellwire's core.
//!
//! A channel's master queue is a core channel, and each connected consumer is a core subscriber
//! to `cos.<channel>` whose callback driver calls `push`.

mod admin;
mod channel;
mod consumer;
mod federation;
mod idl;
mod proxy;
mod push;
mod registry;
mod service;
mod supplier;

pub use bellwire_giop::any::{DECODER, Schema};
pub use bellwire_giop::{Charset, OrbOptions, idl::IdlError, idl::load as load_idl_type};
pub use channel::ChannelOptions;
pub use service::{CorbaOptions, CorbaService, DEFAULT_CHANNEL, DEFAULT_PORT};
