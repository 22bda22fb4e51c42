use std::future::poll_fn;

use bellwire_core::{Format, Inbox, Load, Subscriber};

use crate::Error;

/// An event received in this process.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Where it was published.
    pub subject: String,
    /// How to read the body.
    pub format: Format,
    /// The body, as its publisher sent it.
    pub body: Vec<u8>,
}

/// Receives one subscription's events in this process. Dropping it unsubscribes.
pub struct Receiver(Inbox);

impl Receiver {
    pub(crate) fn new(inbox: Inbox) -> Self {
        Self(inbox)
    }

    /// Blocks until there is an event.
    pub fn receive(&mut self) -> Result<Message, Error> {
        pollster::block_on(self.next())
    }

    /// Waits for an event, on any executor. Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<Message, Error> {
        loop {
            poll_fn(|context| self.0.poll_take(context, Load::ONE_EVENT)).await.map_err(Error::Closed)?;
            if let Some(event) = self.0.parcel().first().map(|delivery| delivery.event()) {
                let subject = String::from_utf8_lossy(event.subject).into_owned();
                let message = Message { subject, format: event.format, body: event.body.to_vec() };
                self.0.delivered(1);
                return Ok(message);
            }
        }
    }

    /// The subscriber behind it, for its counters, or to close it from another thread.
    pub fn subscriber(&self) -> &Subscriber {
        self.0.subscriber()
    }
}
