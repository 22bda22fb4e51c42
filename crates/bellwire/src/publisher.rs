#[cfg(feature = "store")]
use bellwire_core::Receipt;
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
    /// publisher's are full, and until the event is on disk if a stream or a durable subscriber wants it.
    pub fn publish(&self, subject: &str, body: impl AsRef<[u8]>) -> Result<(), Error> {
        block_on(self.send(Batch::of(Event::new(subject, &body))?))
    }

    /// Publishes `value`, which each subscriber gets in its own protocol's types.
    pub fn publish_value(&self, subject: &str, value: &Value) -> Result<(), Error> {
        let headers = value.signature().map(|signature| format!("{TYPE_HEADER}: {signature}\r\n")).unwrap_or_default();
        let json = value.to_string();
        block_on(self.send(Batch::of(Event { headers: headers.as_bytes(), ..Event::new(subject, &json) })?))
    }

    /// Publishes `event`, and returns its number if a stream stores its subject. It blocks as [`publish`](Self::publish) does.
    #[cfg(feature = "store")]
    pub fn publish_stored(&self, event: Event<'_>) -> Result<Option<u64>, Error> {
        let mut number = None;
        block_on(self.send_stored(Batch::of(event)?, |receipt| {
            if receipt.event.subject == event.subject {
                number = receipt.number.ok();
            }
        }))?;
        Ok(number)
    }

    /// Publishes a batch, all or nothing, and waits for room on any executor. A batch of hundreds
    /// costs little more than one event. After a conflict, only the events that had one are missing from their streams.
    pub async fn send(&self, batch: Batch) -> Result<(), Error> {
        cfg_select! {
            feature = "store" => self.send_stored(batch, |_| ()).await,
            _ => {
                let admitted = async { self.channel.publish(&self.identity, batch)?.accepted().await };
                admitted.await.map_err(|refusal| self.explain(refusal))
            }
        }
    }

    /// The same, and gives `each` the number or the conflict of every event that a stream wanted, copies by routes included.
    #[cfg(feature = "store")]
    pub async fn send_stored(&self, batch: Batch, mut each: impl FnMut(Receipt<'_>)) -> Result<(), Error> {
        let misused = |header| log::warn!("ignored a {header} header that is missing or not valid");
        let stored = async { self.store.publish(&self.channel, &self.identity, batch, misused)?.stored().await };
        let stored = stored.await.map_err(|refusal| self.explain(refusal))?;
        let mut first_conflict = None;
        for receipt in stored.iter().flat_map(|storing| storing.append.receipts()) {
            first_conflict = first_conflict.or(receipt.number.err());
            each(receipt);
        }
        first_conflict.map_or(Ok(()), |conflict| Err(conflict.into()))
    }

    fn explain(&self, refusal: Refusal) -> Error {
        match self.hub.failure() {
            Some(cause) => Error::Failed(cause.into()),
            None => refusal.into(),
        }
    }
}
