//! What omniEvents adds to the Event Service: a channel factory, and channels and proxies that outlive a restart.

mod criteria;
pub(crate) mod directory;
pub(crate) mod factory;
pub(crate) mod import;
mod records;
