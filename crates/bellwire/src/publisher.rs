use bellwire_core::value::{TYPE_HEADER, Value};
use bellwire_core::{Admission, Batch, Channel, Identity};

use crate::{Error, Event, block_on};

/// Publishes from this process. Its events reach each subscriber in the order sent.
#[derive(Clone)]
pub struct Publisher {
    channel: Channel,
    identity: Identity,
}

impl Publisher {
    pub(crate) fn new(channel: Channel) -> Self {
        Self { channel, identity: Identity::default() }
    }

    /// Publishes `body` as plain bytes. It blocks while a subscriber's queue and then this
    /// publisher's are full.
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
        if let Admission::Waiting(ticket) = self.channel.publish(&self.identity, batch)? {
            ticket.await?;
        }
        Ok(())
    }
}
