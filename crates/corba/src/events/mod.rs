//! The OMG Event Service: channels, their admins and proxies, and the push and pull models.

pub(crate) mod admin;
pub(crate) mod channel;
pub(crate) mod consumer;
pub(crate) mod federation;
pub(crate) mod proxies;
pub(crate) mod proxy;
#[cfg(feature = "omnievents")]
pub(crate) mod pull;
pub(crate) mod push;
pub(crate) mod registry;
pub(crate) mod supplier;
