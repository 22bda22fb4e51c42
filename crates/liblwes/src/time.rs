//! Unix milliseconds.

use bellwire_lwes::Receipt;

#[unsafe(no_mangle)]
extern "C" fn currentTimeMillisLongLong() -> i64 {
    crate::ffi::guard(0, || Some(Receipt::now()))
}

#[unsafe(no_mangle)]
extern "C" fn convertUnixLongLongTimeToTimeval(milliseconds: i64, converted: Option<&mut libc::timeval>) {
    if let Some(converted) = converted {
        (converted.tv_sec, converted.tv_usec) = ((milliseconds / 1000) as _, (milliseconds % 1000 * 1000) as _);
    }
}
