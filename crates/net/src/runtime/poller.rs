//! Keeps a worker awake for a moment after input, while doing so has been paying off.
//!
//! Call-and-reply traffic is bound by how long a sleeping thread takes to wake. Polling removes
//! that, but wastes CPU on sparse traffic, so it is earned: by input that keeps arriving promptly.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

/// How long to poll. It covers a local peer's waking up and answering.
const WINDOW: Duration = Duration::from_micros(50);
/// The same for a fast disk's sync.
const DISK_WINDOW: Duration = Duration::from_micros(250);
/// A sleeping worker sees prompt input this much later, because it has to wake.
const WAKING_TIME: Duration = Duration::from_micros(30);
/// Prompt input earns one credit, and late input costs this many. Paced traffic alternates between
/// the two, a request and then its answer, and must not earn polling.
const LATE_PENALTY: u32 = 4;
const CREDIT_TO_POLL: u32 = 8;
const CREDIT_MAX: u32 = 32;

thread_local! {
    static HAD_INPUT: Cell<bool> = const { Cell::new(false) };
    static AWAITS_DISK: Cell<bool> = const { Cell::new(false) };
    static WAKER: Cell<Option<Waker>> = const { Cell::new(None) };
}

/// Tells this worker that what it has just read will be answered once it is on disk.
pub fn note_disk_wait() {
    AWAITS_DISK.set(true);
}

/// Tells this worker that it has had input, or an answer from the disk.
pub fn note_input() {
    HAD_INPUT.set(true);
    if let Some(waker) = WAKER.take() {
        waker.wake();
    }
}

/// The worker's task that polls. Yielding makes the runtime look at its sockets without sleeping.
pub(crate) async fn run() {
    let mut credit = 0_u32;
    loop {
        let (since, window) = (Instant::now(), if AWAITS_DISK.take() { DISK_WINDOW } else { WINDOW });
        if credit >= CREDIT_TO_POLL {
            tokio::task::yield_now().await;
            while !HAD_INPUT.get() && since.elapsed() < window {
                // The peer that we are waiting for may need this core.
                std::thread::yield_now();
                tokio::task::yield_now().await;
            }
        }
        poll_fn(|context| {
            if HAD_INPUT.take() {
                return Poll::Ready(());
            }
            WAKER.set(Some(context.waker().clone()));
            Poll::Pending
        })
        .await;
        let prompt = since.elapsed() < window + WAKING_TIME;
        credit = if prompt { CREDIT_MAX.min(credit + 1) } else { credit.saturating_sub(LATE_PENALTY) };
    }
}
