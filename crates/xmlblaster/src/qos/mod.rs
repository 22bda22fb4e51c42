//! The QoS of each call, as far as the broker acts on it. What it does not know, it passes over.

mod connect;
mod publish;
mod query;

pub use connect::Address;
pub(crate) use connect::{ConnectQos, WhenLost};
pub(crate) use publish::{Destination, Property, PublishQos, TopicQos};
pub(crate) use query::QueryQos;

pub(crate) const OK: &str = "<qos><state id='OK'/></qos>";
