//! The OMG Event and Naming Services, omniEvents' factory and Cisco's event gateway, as adapters on Bellwire's core.
//!
//! A channel's master queue is a core channel, and each connected consumer is a core subscriber
//! to `cos.<channel>` whose callback driver calls `push`.
//!
//! Locks are taken in the order site, proxy, registry, and then the core's or the store's.

mod admin;
mod channel;
mod consumer;
#[cfg(feature = "omnievents")]
mod directory;
#[cfg(feature = "omnievents")]
mod factory;
mod federation;
#[cfg(feature = "gateway")]
mod gateway;
mod idl;
#[cfg(feature = "omnievents")]
mod iterator;
#[cfg(feature = "omnievents")]
mod naming;
mod proxy;
#[cfg(feature = "omnievents")]
mod pull;
mod push;
#[cfg(feature = "omnievents")]
mod records;
mod registry;
mod service;
mod site;
mod supplier;

pub use bellwire_giop::any::{DECODER, Schema};
pub use bellwire_giop::{Charset, OrbOptions, idl::IdlError, idl::load as load_idl_type};
pub use channel::ChannelOptions;
#[cfg(feature = "omnievents")]
pub use factory::{FACTORY_KEY, FACTORY_NAME, FactoryOptions, Inheritance};
#[cfg(feature = "gateway")]
pub use gateway::{GATEWAY_KEY, GatewayOptions};
#[cfg(feature = "omnievents")]
pub use naming::{NAMING_KEY, Name, NamingOptions, NamingService, OutsideNaming};
pub use service::{CorbaOptions, CorbaService, DEFAULT_CHANNEL, DEFAULT_PORT};
pub use site::is_channel_name;
