//! What the commands that are clients share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bellwire::client::{Client, Error, Options, Status, Tcp, Tls, TlsOptions};

use crate::daemon::say;

#[derive(clap::Args)]
pub struct Server {
    /// The broker's NATS listener, or a URL such as tls://user:password@host:4222
    #[arg(
        long,
        value_name = "ADDR",
        default_value = "127.0.0.1:4222",
        env = "BELLWIRE_SERVER",
        hide_env_values = true
    )]
    server: String,
    /// Use TLS, and trust the authorities or self-signed certificates in this PEM file
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Use TLS, and show this client certificate
    #[arg(long, value_name = "FILE", requires = "key")]
    certificate: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "certificate")]
    key: Option<PathBuf>,
}

impl Server {
    pub fn connect(&self) -> Result<Client, Error> {
        let mut options = Options::default();
        options.on_status = Arc::new(|status| match status {
            Status::Disconnected(cause) => say(format_args!("bellwire: {cause}; trying to reconnect")),
            Status::Reconnected => say(format_args!(
                "bellwire: reconnected; what was published meanwhile was missed, unless it was durable or is replayed"
            )),
            Status::ServerError(text) => say(format_args!("bellwire: the server said: {}", text.escape_debug())),
            _ => {}
        });
        self.connect_with(options)
    }

    /// For a command that makes its requests and exits. It fails if the connection breaks, and reports errors itself.
    pub fn connect_once(&self) -> Result<Client, Error> {
        let mut options = Options::default();
        options.reconnect_for = Duration::ZERO;
        options.on_status = Arc::new(|_| ());
        self.connect_with(options)
    }

    fn connect_with(&self, options: Options) -> Result<Client, Error> {
        let tls = TlsOptions {
            authorities: self.ca.clone(),
            identity: self.certificate.clone().zip(self.key.clone()),
            ..TlsOptions::default()
        };
        match (Tcp(self.server.clone()), tls == TlsOptions::default()) {
            (server, true) => Client::connect_with(server, options),
            (server, false) => Client::connect_with(Tls(server, tls), options),
        }
    }
}
