use std::future::poll_fn;

use bellwire_core::value::{Value, ValueError};
use bellwire_core::{Event, Format, Hub, Inbox, Load, Subscriber};

use crate::{Error, block_on};

/// The most that one call of [`Receiver::next_batch`] takes.
const BATCH: Load = Load { events: usize::MAX, bytes: 256 << 10 };

/// An event received in this process.
#[derive(Clone)]
pub struct Message {
    /// Where it was published.
    pub subject: String,
    /// The body, as its publisher sent it.
    pub body: Vec<u8>,
    reply: Vec<u8>,
    headers: Vec<u8>,
    format: Format,
    hub: Hub,
}

impl Message {
    /// The body with its types, whichever protocol it came from.
    pub fn value(&self) -> Result<Value, ValueError> {
        self.hub.value_of(&self.event())
    }

    /// The whole event, with its headers and format.
    pub fn event(&self) -> Event<'_> {
        Event {
            reply: &self.reply,
            headers: &self.headers,
            format: self.format,
            ..Event::new(&self.subject, &self.body)
        }
    }
}

/// Receives one subscription's events in this process. Dropping it unsubscribes.
pub struct Receiver {
    inbox: Inbox,
    hub: Hub,
}

impl Receiver {
    pub(crate) fn new(inbox: Inbox, hub: Hub) -> Self {
        Self { inbox, hub }
    }

    /// Blocks until there is an event.
    pub fn receive(&mut self) -> Result<Message, Error> {
        block_on(self.next())
    }

    /// Waits for an event, on any executor. Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<Message, Error> {
        loop {
            self.take(Load::ONE_EVENT).await?;
            if let Some(event) = self.inbox.parcel().first().map(|delivery| delivery.event()) {
                let message = Message {
                    subject: String::from_utf8_lossy(event.subject).into_owned(),
                    body: event.body.to_vec(),
                    reply: event.reply.to_vec(),
                    headers: event.headers.to_vec(),
                    format: event.format,
                    hub: self.hub.clone(),
                };
                self.inbox.delivered(1);
                return Ok(message);
            }
        }
    }

    /// Waits for events, and lends as many as are ready to `each`, copying nothing. Returns how many.
    pub async fn next_batch(&mut self, each: impl FnMut(Event<'_>)) -> Result<usize, Error> {
        self.take(BATCH).await?;
        self.inbox.parcel().iter().map(|delivery| delivery.event()).for_each(each);
        let count = self.inbox.parcel().len();
        self.inbox.delivered(count);
        Ok(count)
    }

    /// The subscriber behind it, for its counters, or to close it from another thread.
    pub fn subscriber(&self) -> &Subscriber {
        self.inbox.subscriber()
    }

    async fn take(&mut self, limit: Load) -> Result<(), Error> {
        match self.hub.unless_failed(poll_fn(|context| self.inbox.poll_take(context, limit))).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(reason)) => {
                Err(self.hub.failure().map_or(Error::Closed(reason), |cause| Error::Failed(cause.into())))
            }
            Err(cause) => Err(Error::Failed(cause.into())),
        }
    }
}
