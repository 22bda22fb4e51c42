//! The pull model.
//!
//! Between Bellwire channels, a pull has the federation's service context, and its results end with the event's route.

mod consumer;
mod puller;

pub(crate) use consumer::{PullConsumer, serve};
pub(crate) use puller::start_pulling;
