//! Wakes one task, on any executor.

use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::queue::subscriber::remember;

/// Tells one task that there is something to do, however often that comes up before it looks.
#[derive(Debug, Default)]
pub(crate) struct Notify(Mutex<(bool, Option<Waker>)>);

impl Notify {
    pub(crate) fn notify(&self) {
        let (is_notified, waker) = &mut *self.0.lock();
        *is_notified = true;
        if let Some(waker) = waker.take() {
            waker.wake();
        }
    }

    pub(crate) fn poll(&self, context: &mut Context<'_>) -> Poll<()> {
        let (is_notified, waker) = &mut *self.0.lock();
        if std::mem::take(is_notified) {
            return Poll::Ready(());
        }
        remember(waker, context);
        Poll::Pending
    }
}
