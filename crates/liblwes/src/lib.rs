//! `liblwes.so.1`: the C API of LWES 1.1.2, which `include/lwes.h` declares and documents.
//!
//! Every function here is private to Rust and called from C. Each trusts its caller for what the
//! header says: a pointer is null or valid, for the size given. Each struct starts with the
//! members that the header shows, and keeps its own after them.

#![expect(unsafe_code, reason = "this is a C library")]
#![allow(non_snake_case, reason = "the names are the C library's")]

mod accessors;
mod datagram;
mod db;
mod emitter;
mod event;
mod ffi;
mod hash;
mod layout;
mod listener;
mod marshal;
mod net;
mod stream;
mod time;
mod types;
