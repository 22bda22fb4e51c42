//! The outcome of one write to disk, for all who wait for it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

/// Why something is not on disk. The broker's log has the details.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StorageError {
    /// Stored events take all the room that the settings allow.
    #[error("the disk limit is reached")]
    Limit,
    /// The file system has no room.
    #[error("the disk is full")]
    DiskFull,
    /// Writing failed.
    #[error("the data directory cannot be written to")]
    Failed,
    /// Too much is waiting to be written.
    #[error("the disk is not keeping up")]
    Behind,
    /// The broker is stopping.
    #[error("the broker is stopping")]
    Stopping,
}

/// A future for one write to disk, shared by all who have something in it.
#[derive(Clone, Default)]
pub struct Commit(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    outcome: Option<Result<(), StorageError>>,
    wakers: Vec<Waker>,
}

impl Commit {
    /// One that has ended already.
    pub fn ended(outcome: Result<(), StorageError>) -> Self {
        Self(Arc::new(Mutex::new(State { outcome: Some(outcome), wakers: Vec::new() })))
    }

    /// How it ended, if it has.
    pub fn outcome(&self) -> Option<Result<(), StorageError>> {
        self.0.lock().outcome
    }

    /// Ends it, and wakes those who wait.
    pub fn end(&self, outcome: Result<(), StorageError>) {
        let State { wakers, .. } =
            std::mem::replace(&mut *self.0.lock(), State { outcome: Some(outcome), wakers: Vec::new() });
        for waker in wakers {
            waker.wake();
        }
    }
}

impl PartialEq for Commit {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Future for Commit {
    type Output = Result<(), StorageError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.0.lock();
        if state.outcome.is_none() && !state.wakers.iter().any(|waker| waker.will_wake(context.waker())) {
            state.wakers.push(context.waker().clone());
        }
        state.outcome.map_or(Poll::Pending, Poll::Ready)
    }
}
