//! Letting go of the code that only starting needs.

#![expect(unsafe_code, reason = "madvise takes a raw address")]

use rustix::mm::{Advice, madvise};

unsafe extern "C" {
    /// The linker puts these before and after the program's code, which has only constants beside it.
    safe static __executable_start: u8;
    safe static etext: u8;
}

/// The kernel maps 64 KiB around each page that is run, so starting leaves most of the program resident.
/// This unmaps it. What is needed comes back from the page cache.
pub fn release_code() {
    let (start, end) = (&raw const __executable_start, &raw const etext);
    let page = rustix::param::page_size();
    // A debugger's breakpoints would go too.
    if !cfg!(debug_assertions) {
        // SAFETY: these pages are mapped from the program's file and never written, so they read the same afterwards.
        let _ = unsafe {
            madvise(start.cast_mut().cast(), (end.addr() - start.addr()) / page * page, Advice::LinuxDontNeed)
        };
    }
}
