//! The OMG Event and Naming Services, omniEvents' factory and Cisco's event gateway, as adapters on Bellwire's core.
//!
//! A channel's master queue is a core channel, and each connected consumer is a core subscriber
//! to `cos.<channel>` whose callback driver calls `push`.
//!
//! Imports point one way: `service`, then `gateway` and `omnievents`, then `naming` and `events`, then the single files.
//!
//! Locks are taken in the order channel registry, proxy, a channel's set of proxies, and then the core's or the store's.

mod events;
#[cfg(feature = "gateway")]
mod gateway;
mod idl;
#[cfg(feature = "omnievents")]
mod iterator;
#[cfg(feature = "omnievents")]
mod naming;
mod objects;
#[cfg(feature = "omnievents")]
mod omnievents;
mod service;
#[cfg(feature = "omnievents")]
mod stored_reference;

pub use bellwire_giop::any::{DECODER, Schema};
pub use bellwire_giop::{Charset, OrbOptions, idl::IdlError, idl::load as load_idl_type};
pub use events::channel::ChannelOptions;
pub use events::registry::is_channel_name;
#[cfg(feature = "gateway")]
pub use gateway::{GATEWAY_KEY, GatewayOptions};
#[cfg(feature = "omnievents")]
pub use naming::{NAMING_KEY, Name, NamingOptions, NamingService, OutsideNaming};
pub use objects::DEFAULT_CHANNEL;
pub use service::{CorbaOptions, CorbaService, DEFAULT_PORT};
#[cfg(feature = "omnievents")]
pub use {
    objects::FACTORY_NAME,
    omnievents::factory::{FACTORY_KEY, FactoryOptions},
    omnievents::import::Inheritance,
};
