//! Registering callbacks, and running them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::Client;
use crate::callbacks::Callbacks;
use crate::{Error, Message};

impl Client {
    /// Sets the general callback. It gets a message, once and last, unless a tag callback got it or
    /// every subscription that it matched has a callback of its own.
    ///
    /// A message is acknowledged if all the callbacks that it goes to return `true`.
    pub fn on_event(&self, callback: impl FnMut(&Client, &Message) -> bool + Send + 'static) {
        let _replaced = self.0.callbacks.lock().general.replace(Arc::new(Mutex::new(callback)));
        self.0.shared.mailbox.set_has_callbacks(true);
        self.0.shared.announce();
    }

    /// Sets the callback for subscriptions with `id`. It is called once for each that matches.
    pub fn on_subscription(
        &self,
        id: u32,
        callback: impl FnMut(&Client, &Message) -> bool + Send + 'static,
    ) -> Result<(), Error> {
        self.with_general_callback(|callbacks| callbacks.by_subscription.insert(id, Arc::new(Mutex::new(callback))))
            .map(drop)
    }

    /// Sets the callback for messages with `tag`. With `until_last_reply` it is then cancelled.
    pub fn on_tag(
        &self,
        tag: u32,
        until_last_reply: bool,
        callback: impl FnMut(&Client, &Message) -> bool + Send + 'static,
    ) -> Result<(), Error> {
        self.with_general_callback(|callbacks| {
            callbacks.by_tag.insert(tag, (Arc::new(Mutex::new(callback)), until_last_reply))
        })
        .map(drop)
    }

    /// Removes the callback for subscriptions with `id`.
    pub fn cancel_subscription_callback(&self, id: u32) {
        let _cancelled = self.0.callbacks.lock().by_subscription.remove(&id);
    }

    /// Removes the callback for `tag`.
    pub fn cancel_tag_callback(&self, tag: u32) {
        let _cancelled = self.0.callbacks.lock().by_tag.remove(&tag);
    }

    /// Removes every callback. Messages then wait in the client.
    pub fn cancel_callbacks(&self) {
        self.0.shared.mailbox.set_has_callbacks(false);
        let _cancelled = std::mem::take(&mut *self.0.callbacks.lock());
    }

    pub(crate) fn run_callbacks(&self, message: &Message) {
        let callbacks = self.0.callbacks.lock().route(message);
        let failures = callbacks.iter().filter(|callback| !callback.lock()(self, message)).count();
        if failures == 0
            && !callbacks.is_empty()
            && let Err(error) = self.acknowledge(message)
        {
            log::warn!("cannot acknowledge a message on {}: {error}", message.subject());
        }
    }

    fn with_general_callback<T>(&self, change: impl FnOnce(&mut Callbacks) -> T) -> Result<T, Error> {
        let mut callbacks = self.0.callbacks.lock();
        if callbacks.general.is_some() { Ok(change(&mut callbacks)) } else { Err(Error::NoGeneralCallback) }
    }

    /// Has `ask` send something that names the subject it is given, and waits for an answer there.
    pub(super) fn call(
        &self,
        subject: &str,
        timeout: Duration,
        ask: impl FnOnce(&str) -> Result<(), Error>,
    ) -> Result<Message, Error> {
        let (number, shared) = (self.make_tag(), &self.0.shared);
        shared.mailbox.await_answer(number, subject, timeout, || ask(&format!("{}call.{number}", shared.inbox)))
    }
}
