use std::pin::Pin;
use std::task::{Context, Poll};

use crate::{Client, Message};

/// A client's messages, for any executor. It ends when the client is closed.
pub struct MessageStream(pub(crate) Client);

impl MessageStream {
    /// The next message. Nothing is lost if the future is dropped.
    pub async fn next_message(&mut self) -> Option<Message> {
        std::future::poll_fn(|context| futures_core::Stream::poll_next(Pin::new(self), context)).await
    }
}

impl futures_core::Stream for MessageStream {
    type Item = Message;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Message>> {
        self.0.poll_receive(context).map(Result::ok)
    }
}
