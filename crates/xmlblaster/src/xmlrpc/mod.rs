//! XML-RPC, in both directions.

mod callback;
mod server;
mod value;

pub(crate) use callback::{http_client, open_callback};
pub(crate) use server::acceptor;

pub(crate) const CONTENT_TYPE: &str = "text/xml; charset=utf-8";
