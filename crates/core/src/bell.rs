use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::subscriber::remember;

/// Tells one task that there is something to do, however often that comes up before it looks.
#[derive(Debug, Default)]
pub(crate) struct Bell(Mutex<(bool, Option<Waker>)>);

impl Bell {
    pub(crate) fn ring(&self) {
        let (has_rung, waker) = &mut *self.0.lock();
        *has_rung = true;
        if let Some(waker) = waker.take() {
            waker.wake();
        }
    }

    pub(crate) fn poll(&self, context: &mut Context<'_>) -> Poll<()> {
        let (has_rung, waker) = &mut *self.0.lock();
        if std::mem::take(has_rung) {
            return Poll::Ready(());
        }
        remember(waker, context);
        Poll::Pending
    }
}
