//! From a publisher to the queues that want its events: channels, the subscription table, fan-out and routes.

pub(crate) mod channel;
pub(crate) mod demand;
pub(crate) mod fan_out;
pub(crate) mod republish;
pub(crate) mod table;
pub(crate) mod trie;
