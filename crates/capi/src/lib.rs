//! `libbellwire`. The headers in `include/` are its reference.
//!
//! Handles are numbers, so a stale one is an error. Any other pointer is null or is what its
//! header says, which is the safety condition of every exported function.

#![cfg(feature = "library")]
#![allow(unsafe_code, non_snake_case)]

mod aw;
mod embed;
mod ffi;
mod handles;
