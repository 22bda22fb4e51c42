//! The pull model.
//!
//! Between Bellwire channels, a pull has the federation's service context, and its results end with the event's route.

mod puller;
mod tray;

pub(crate) use puller::start_pulling;
pub(crate) use tray::{Tray, serve};
