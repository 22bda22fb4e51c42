//! HTTP as an adapter on Bellwire's core: events in and out, webhooks, and what an operator looks at.

mod cloudevents;
mod gate;
mod metrics;
mod publish;
mod replay;
mod service;
mod sse;
mod stream;
mod webhook;

pub use service::{DEFAULT_PORT, HttpOptions, HttpService};
pub use webhook::{Headers, Secret, Webhook};
