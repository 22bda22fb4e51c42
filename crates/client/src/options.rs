use std::sync::Arc;
use std::time::Duration;

use crate::Dispatcher;

/// A change in a client's connection.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It broke, for this reason. What is published for this client before it is back is not kept for it, except by durable subscribers.
    Disconnected(String),
    /// It is back, with all its subscriptions.
    Reconnected,
    /// The server reported an error, such as a subscription that is no longer allowed, or why it closes the connection.
    ServerError(String),
}

/// How a client is set up.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// What others call it, to [`deliver`](crate::Client::deliver) to it. By default it is random.
    pub id: Option<String>,
    /// Whether its own messages reach its own subscriptions.
    pub echo: bool,
    /// Whether it may send [`Outgoing::binary`](crate::Outgoing::binary) bodies, and gets them as they are and not as JSON.
    pub binary: bool,
    /// What runs its callbacks. Clients that share one are served by one loop. By default it has its own.
    pub dispatcher: Option<Dispatcher>,
    /// How long it tries to reconnect before it closes.
    pub reconnect_for: Duration,
    /// How many bytes of messages may wait in it, to be taken or to be sent.
    pub buffer_bytes: usize,
    /// Is told of changes, on the client's reading thread, which it must not keep waiting. By
    /// default they are logged.
    pub on_status: Arc<dyn Fn(Status) + Send + Sync>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            id: None,
            echo: true,
            binary: false,
            dispatcher: None,
            reconnect_for: Duration::from_secs(120),
            buffer_bytes: 8 << 20,
            on_status: Arc::new(|status| log::warn!("{status:?}")),
        }
    }
}
