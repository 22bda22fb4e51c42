//! How much freed memory the C library keeps: enough for the next batches, and not a backlog's worth.

use std::future::poll_fn;
use std::time::Duration;

use bellwire_core::Budget;

/// A busy broker's queues fill and empty all the time, and pages that are given back must be faulted in again.
const TRIM_DELAY: Duration = Duration::from_secs(3);

/// By default glibc gives the kernel back any 128 KiB that is freed, so each batch would fault its
/// pages in again, which can halve throughput. Freeing one larger block raises that threshold to
/// twice its size; see M_MMAP_THRESHOLD in mallopt(3).
pub(crate) fn keep_freed_batches() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(2 << 20)));
}

/// glibc gives back only the end of its heap unasked, so the process would stay as large as its longest backlog.
pub(crate) async fn trim_after_backlogs(budget: Budget) {
    loop {
        poll_fn(|context| budget.poll_ebb(context)).await;
        tokio::time::sleep(TRIM_DELAY).await;
        #[cfg(target_env = "gnu")]
        #[expect(unsafe_code, reason = "malloc_trim has no safe wrapper")]
        // SAFETY: it takes no pointer, and locks the heap itself.
        unsafe {
            libc::malloc_trim(0);
        }
    }
}
