//! What the commands that are clients share.

use std::sync::Arc;

use bellwire::client::{Client, Error, Options, Status, Tcp};

use crate::daemon::say;

#[derive(clap::Args)]
pub struct Server {
    /// The broker's NATS listener
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:4222")]
    server: String,
}

impl Server {
    pub fn connect(&self) -> Result<Client, Error> {
        let mut options = Options::default();
        options.on_status = Arc::new(|status| match status {
            Status::Disconnected(cause) => say(format_args!("bellwire: {cause}; trying to reconnect")),
            Status::Reconnected => say(format_args!(
                "bellwire: reconnected; what was published meanwhile was missed, unless it was durable"
            )),
            Status::ServerError(text) => say(format_args!("bellwire: the server said: {}", text.escape_debug())),
            _ => {}
        });
        Client::connect_with(Tcp(self.server.clone()), options)
    }
}
