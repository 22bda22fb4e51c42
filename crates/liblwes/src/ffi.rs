//! The arguments that C passes, and the guard around every call.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// What `call` returns, or `failure` if that is `None` or it panics.
#[inline(always)]
pub fn guard<T>(failure: T, call: impl FnOnce() -> Option<T>) -> T {
    catch_unwind(AssertUnwindSafe(call)).ok().flatten().unwrap_or(failure)
}

/// A C string, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

// SAFETY: it is a shared reference in all but name.
unsafe impl Sync for Text<'_> {}

impl<'a> Text<'a> {
    pub const NULL: Self = Self(std::ptr::null(), PhantomData);

    pub const fn of(text: &'a CStr) -> Self {
        Self(text.as_ptr(), PhantomData)
    }

    /// # Safety
    /// `pointer` is null, or a string that lasts for `'a`.
    #[inline]
    pub unsafe fn at(pointer: *const c_char) -> Self {
        Self(pointer, PhantomData)
    }

    #[inline]
    pub fn pointer(self) -> Option<*const c_char> {
        (!self.0.is_null()).then_some(self.0)
    }

    #[inline]
    pub fn bytes(self) -> Option<&'a [u8]> {
        // SAFETY: it is only ever made from a string.
        self.pointer().map(|pointer| unsafe { CStr::from_ptr(pointer) }.to_bytes())
    }
}

/// A caller's buffer, or null. Its size is the argument after it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Buffer(pub *mut u8);

impl Buffer {
    /// # Safety
    /// It has `size` bytes, which last for `'a`.
    #[inline]
    pub unsafe fn read<'a>(self, size: usize) -> Option<&'a [u8]> {
        // SAFETY: as the caller says.
        (!self.0.is_null()).then(|| unsafe { std::slice::from_raw_parts(self.0, size) })
    }

    /// Puts `bytes` at `offset`, if they fit.
    ///
    /// # Safety
    /// It has room for `size` bytes.
    #[inline]
    pub unsafe fn write(self, size: usize, offset: usize, bytes: &[u8]) -> Option<()> {
        let fits = !self.0.is_null() && size.checked_sub(offset)? >= bytes.len();
        // SAFETY: that range is within the buffer.
        fits.then(|| unsafe { self.0.add(offset).copy_from(bytes.as_ptr(), bytes.len()) })
    }
}

/// Lends an empty vector that is kept for the thread.
#[inline]
pub fn with_scratch<T>(work: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    thread_local! {
        static SCRATCH: Cell<Vec<u8>> = Cell::default();
    }
    let mut scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
    scratch.clear();
    let outcome = work(&mut scratch);
    let _ = SCRATCH.try_with(|kept| kept.set(scratch));
    outcome
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_panic_becomes_the_failure() {
        assert_eq!(super::guard(-1, || panic!("on purpose")), -1);
    }
}
