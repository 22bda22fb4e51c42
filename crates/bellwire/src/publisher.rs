use bellwire_core::value::{TYPE_HEADER, Value};
use bellwire_core::{Batch, Channel, Hub, Identity, Refusal};

use crate::{Error, Event, block_on};

/// Publishes from this process. Its events reach each subscriber in the order sent.
#[derive(Clone)]
pub struct Publisher {
    pub(crate) hub: Hub,
    pub(crate) channel: Channel,
    pub(crate) identity: Identity,
    #[cfg(feature = "store")]
    pub(crate) store: bellwire_store::Store,
}

impl Publisher {
    /// Publishes `body` as plain bytes. It blocks while a subscriber's queue and then this
    /// publisher's are full, and until the event is on disk if a durable subscriber wants it.
    pub fn publish(&self, subject: &str, body: impl AsRef<[u8]>) -> Result<(), Error> {
        block_on(self.send(Batch::of(Event::new(subject, &body))?))
    }

    /// Publishes `value`, which each subscriber gets in its own protocol's types.
    pub fn publish_value(&self, subject: &str, value: &Value) -> Result<(), Error> {
        let headers = value.signature().map(|signature| format!("{TYPE_HEADER}: {signature}\r\n")).unwrap_or_default();
        let json = value.to_string();
        block_on(self.send(Batch::of(Event { headers: headers.as_bytes(), ..Event::new(subject, &json) })?))
    }

    /// Publishes a batch, all or nothing, and waits for room on any executor. A batch of hundreds
    /// costs little more than one event.
    pub async fn send(&self, batch: Batch) -> Result<(), Error> {
        self.admit(batch).await.map_err(|refusal| match self.hub.failure() {
            Some(cause) => Error::Failed(cause.into()),
            None => refusal.into(),
        })
    }

    async fn admit(&self, batch: Batch) -> Result<(), Refusal> {
        #[cfg(feature = "store")]
        {
            let misused = |header| log::warn!("ignored a {header} header that is missing or not valid");
            self.store.publish(&self.channel, &self.identity, batch, misused)?.accepted().await?;
        }
        #[cfg(not(feature = "store"))]
        self.channel.publish(&self.identity, batch)?.accepted().await?;
        Ok(())
    }
}
