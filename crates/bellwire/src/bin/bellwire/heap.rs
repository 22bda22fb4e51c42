//! How much freed memory glibc keeps: enough for the next batches, and not a backlog's worth. See mallopt(3).

#![expect(unsafe_code, reason = "mallopt and malloc_trim have no safe wrappers")]

use std::future::poll_fn;
use std::io;
use std::time::Duration;

use bellwire::core::Budget;

/// Smaller blocks come from the heap, where they can be used again. This is above any ordinary batch.
const MMAP_THRESHOLD_BYTES: libc::c_int = 4 << 20;
/// A heap keeps this much free memory at its end. Twice the other threshold is glibc's own ratio.
const TRIM_THRESHOLD_BYTES: libc::c_int = 2 * MMAP_THRESHOLD_BYTES;
/// A busy broker's queues fill and empty all the time, and pages that are given back must be faulted in again.
const TRIM_DELAY: Duration = Duration::from_secs(3);

/// By default glibc gives the kernel back any 128 KiB that is freed, so each batch would fault its
/// pages in again, which can halve throughput. Call it before any thread is started.
pub fn keep_freed_batches() {
    // SAFETY: it takes no pointer, and no other thread is allocating.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES);
        libc::mallopt(libc::M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES);
    }
}

/// glibc gives back only the end of its heap unasked, so the process would stay as large as its longest backlog.
pub fn trim_after_backlogs(budget: Budget) -> io::Result<()> {
    std::thread::Builder::new().name("bellwire-trim".into()).spawn(move || {
        loop {
            pollster::block_on(poll_fn(|context| budget.poll_drained(context)));
            std::thread::sleep(TRIM_DELAY);
            // SAFETY: it takes no pointer, and locks the heap itself.
            unsafe { libc::malloc_trim(0) };
        }
    })?;
    Ok(())
}
