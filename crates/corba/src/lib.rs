//! The OMG Event Service's push model and Cisco's event gateway, as adapters on Bellwire's core.
//!
//! A channel's master queue is a core channel, and each connected consumer is a core subscriber
//! to `cos.<channel>` whose callback driver calls `push`.

mod admin;
mod channel;
mod consumer;
mod federation;
#[cfg(feature = "gateway")]
mod gateway;
mod idl;
#[cfg(feature = "gateway")]
mod naming;
mod proxy;
mod push;
mod registry;
mod service;
mod supplier;

pub use bellwire_giop::any::{DECODER, Schema};
pub use bellwire_giop::{Charset, OrbOptions, idl::IdlError, idl::load as load_idl_type};
pub use channel::ChannelOptions;
#[cfg(feature = "gateway")]
pub use gateway::{GATEWAY_KEY, GatewayOptions};
pub use service::{CorbaOptions, CorbaService, DEFAULT_CHANNEL, DEFAULT_PORT};
