//! The SOCKET protocol. Calls go both ways on the client's one connection.

mod compression;
mod connection;
mod frame;
mod line;

pub(crate) use connection::serve;
pub(crate) use line::{Line, open_callback};
