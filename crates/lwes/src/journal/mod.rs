//! Journals: a run of records with no file header, usually in one gzip stream.
//!
//! ```text
//! record = u16 length, u64 receipt time in Unix ms, the sender's address reversed, u16 its port,
//!          u16 site, 4 zero bytes, the datagram as it came
//! ```

mod reader;
mod rotating;
mod writer;

#[cfg(test)]
mod tests;

pub use reader::{ReadError, Reader};
pub use rotating::{Journal, rename_unless_taken};
pub use writer::{Compression, Writer};

use std::net::SocketAddrV4;

use crate::codec::Receipt;

const HEADER_BYTES: usize = 22;

/// One datagram, and how it came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// When, and from where.
    pub receipt: Receipt,
    /// The journaller's site.
    pub site: u16,
    /// The datagram, which need not be an event.
    pub payload: &'a [u8],
}

impl<'a> Record<'a> {
    /// Appends it. The payload must fit in a datagram.
    #[inline]
    pub fn write(&self, output: &mut Vec<u8>) {
        let mut header = [0; HEADER_BYTES];
        header[..2].copy_from_slice(&u16::try_from(self.payload.len()).expect("it is a datagram").to_be_bytes());
        header[2..10].copy_from_slice(&self.receipt.time.to_be_bytes());
        header[10..14].copy_from_slice(&self.receipt.sender.ip().to_bits().to_le_bytes());
        header[14..16].copy_from_slice(&self.receipt.sender.port().to_be_bytes());
        header[16..18].copy_from_slice(&self.site.to_be_bytes());
        output.extend_from_slice(&header);
        output.extend_from_slice(self.payload);
    }

    /// The length of the record that `input` starts with, if all of it is there.
    #[inline]
    fn length(input: &[u8]) -> Option<usize> {
        Some(HEADER_BYTES + usize::from(u16::from_be_bytes(*input.first_chunk()?)))
            .filter(|&length| length <= input.len())
    }

    #[inline]
    fn read(whole: &'a [u8]) -> Self {
        let (header, payload) = whole.split_first_chunk::<HEADER_BYTES>().expect("its length was checked");
        let [_, _, time @ .., a, b, c, d, port_high, port_low, site_high, site_low, _, _, _, _] = *header;
        let sender = SocketAddrV4::new([d, c, b, a].into(), u16::from_be_bytes([port_high, port_low]));
        Self {
            receipt: Receipt { time: i64::from_be_bytes(time), sender },
            site: u16::from_be_bytes([site_high, site_low]),
            payload,
        }
    }
}
