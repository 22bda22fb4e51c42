//! The line for checking passwords, which is slow on purpose and must not be slow for everybody.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::transport::current::client_has_hung_up;

/// A flood of logins takes two cores at most, and waits within the limit on connections.
static CORES: Semaphore = Semaphore::const_new(2);
/// Each user's logins wait in one of these first, so that one user's flood takes one place in the main line.
static LANES: [Semaphore; 256] = [const { Semaphore::const_new(1) }; _];
static LANE_HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
/// The lane of clients that have hung up. They are still checked, since a script may send its events and leave.
static ABANDONED: Semaphore = Semaphore::const_new(1);
const ABANDONED_WAIT_MAX: Duration = Duration::from_secs(5);

/// The right to check one password.
pub struct Turn {
    _permits: [SemaphorePermit<'static>; 2],
}

impl Turn {
    /// Waits in line for the login of `user`. It is `None` if the client has hung up and many others have too.
    pub async fn wait(user: &str) -> Option<Self> {
        let turn = Self::wait_in(&LANES[LANE_HASHER.hash_one(user) as usize % LANES.len()]).await?;
        if !client_has_hung_up() {
            return Some(turn);
        }
        drop(turn);
        tokio::time::timeout(ABANDONED_WAIT_MAX, Self::wait_in(&ABANDONED)).await.ok()?
    }

    async fn wait_in(lane: &'static Semaphore) -> Option<Self> {
        Some(Self { _permits: [lane.acquire().await.ok()?, CORES.acquire().await.ok()?] })
    }

    /// Runs `work` off the worker, and gives the turn back with its result. It is `None` if the broker stops.
    pub async fn run<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> Option<(T, Self)> {
        match tokio::task::spawn_blocking(move || (work(), self)).await {
            Ok(done) => Some(done),
            Err(error) => std::panic::resume_unwind(error.try_into_panic().ok()?),
        }
    }
}
