use std::time::Duration;

use crate::{HubOptions, ShellOptions};

/// Everything that a [`Broker`](crate::Broker) starts from. The default has no listeners.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// The CORBA listener and its channel, if there is to be one.
    #[cfg(feature = "corba")]
    pub corba: Option<bellwire_corba::CorbaOptions>,
    /// Memory and permissions.
    pub hub: HubOptions,
    /// Threads, connections and callback addresses.
    pub shell: ShellOptions,
    /// The longest that stopping waits for queued events to be delivered.
    pub drain_timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            #[cfg(feature = "corba")]
            corba: None,
            hub: HubOptions::default(),
            shell: ShellOptions::default(),
            drain_timeout: Duration::from_secs(30),
        }
    }
}

impl Config {
    /// Serves the CORBA event channel on `listen`, with its defaults.
    #[cfg(feature = "corba")]
    pub fn with_corba(mut self, listen: crate::HostPort) -> Self {
        self.corba = Some(bellwire_corba::CorbaOptions::new(listen));
        self
    }
}
