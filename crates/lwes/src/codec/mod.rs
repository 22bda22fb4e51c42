//! The datagram. Numbers are big-endian, and an address is reversed.
//!
//! ```text
//! event    = u8 length, name, u16 count, field*
//! field    = u8 length, name, u8 token, value
//! array    = u16 n, item*
//! nullable = u16 n, u16 n, bitmap with the lowest bit first, the items that are present
//! ```

mod build;
mod item;
mod read;
mod receipt;
mod types;

#[cfg(test)]
mod tests;

pub use build::{Builder, EncodeError, write_name, write_value};
pub use item::Item;
pub use read::{DecodeError, Event, Fault, Field, Items, read_header, read_name};
pub use receipt::Receipt;
pub use types::{Scalar, Shape, Type};

/// The most that UDP carries over IPv4.
pub const DATAGRAM_BYTES_MAX: usize = 65_507;
/// The field that gives the strings' encoding: 0 for ISO 8859-1, 1 for UTF-8.
pub const ENCODING: &[u8] = b"enc";

/// Where the C library's hash table of `bins` keeps `name`. That decides its order of fields.
#[inline]
pub fn bin(name: &[u8], bins: u32) -> u32 {
    name.iter().map(|&byte| u32::from((byte as i8).unsigned_abs()).pow(2)).fold(0, u32::wrapping_add) % bins
}
