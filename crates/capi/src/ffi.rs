//! The arguments that C passes, and the memory that it frees.

use std::ffi::{CStr, c_char, c_void};
use std::marker::PhantomData;
use std::mem::MaybeUninit;

/// Where a result goes, unless it is null.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// A C string, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> Text<'a> {
    pub fn bytes(self) -> Option<&'a [u8]> {
        // SAFETY: only C makes one, of a string.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }
}

/// An array, or null. Its length is another argument.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Array<'a, T>(*const T, PhantomData<&'a T>);

impl<'a, T> Array<'a, T> {
    /// `length` is the one that came with it.
    pub fn items(self, length: usize) -> Option<&'a [T]> {
        // SAFETY: only C makes one, of an array that is as long as it says.
        (!self.0.is_null())
            .then(|| unsafe { std::slice::from_raw_parts(self.0, length) })
            .or((length == 0).then_some(&[]))
    }
}

/// The program's own pointer, which it gets back on whichever thread calls it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Data(*mut c_void);

// SAFETY: it is never followed here.
unsafe impl Send for Data {}

/// `items` and then `tail`, in one block for C's `free`. `settle` is given each item and where the tail is.
pub fn block<T: Copy>(items: &[T], tail: &[u8], settle: impl Fn(T, *mut u8) -> T) -> Option<*mut T> {
    // SAFETY: the block has room for both, and `malloc` aligns it for any C type.
    unsafe {
        let start =
            std::ptr::NonNull::new(libc::malloc((size_of_val(items) + tail.len()).max(1)))?.as_ptr().cast::<T>();
        let after = start.add(items.len()).cast::<u8>();
        after.copy_from_nonoverlapping(tail.as_ptr(), tail.len());
        for (index, &item) in items.iter().enumerate() {
            start.add(index).write(settle(item, after));
        }
        Some(start)
    }
}

/// A string for C's `free`.
pub fn string(bytes: &[u8]) -> Option<*mut c_char> {
    block(bytes, &[0], |byte, _| byte).map(<*mut u8>::cast)
}

/// A string that we keep.
pub fn kept_string(text: impl std::fmt::Display) -> std::ffi::CString {
    std::ffi::CString::new(text.to_string().replace('\0', " ")).unwrap_or_default()
}

/// What `call` returns, unless it panics.
#[inline(always)]
pub fn guard<T>(call: impl FnOnce() -> T) -> Option<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(call)).ok()
}
