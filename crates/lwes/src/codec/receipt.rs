//! The three fields that a listener adds.

use std::net::SocketAddrV4;
use std::time::{SystemTime, UNIX_EPOCH};

use super::{Event, Item, write_name};

const TIME: &[u8] = b"ReceiptTime";
const IP: &[u8] = b"SenderIP";
const PORT: &[u8] = b"SenderPort";

#[inline(always)]
pub(super) fn bit(name: &[u8]) -> u8 {
    match name {
        TIME => 1,
        IP => 2,
        PORT => 4,
        _ => 0,
    }
}

/// When a datagram came, and from where.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// In Unix milliseconds.
    pub time: i64,
    /// The emitter's address.
    pub sender: SocketAddrV4,
}

impl Receipt {
    /// The time now, as a receipt has it.
    pub fn now() -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
    }

    /// Whether listeners add a field of this name.
    pub fn has_field(name: &[u8]) -> bool {
        bit(name) != 0
    }

    /// `event` with `ReceiptTime`, `SenderIP` and `SenderPort` added last, written in `buffer`. Any
    /// that it has already are kept, so a relayed event still names its first sender.
    #[inline]
    pub fn stamp<'a>(&self, event: Event<'_>, buffer: &'a mut Vec<u8>) -> Event<'a> {
        buffer.clear();
        buffer.extend_from_slice(event.bytes);
        let mut added = 0;
        let mut add = |name: &[u8], item: Item<'_>| {
            if event.receipt_fields & bit(name) == 0 {
                let _ = write_name(name, buffer);
                buffer.push(item.scalar() as u8);
                let _ = item.write(buffer);
                added += 1;
            }
        };
        add(TIME, self.time.into());
        add(IP, (*self.sender.ip()).into());
        add(PORT, self.sender.port().into());
        let count = buffer[1 + event.name().len()..].first_chunk_mut().expect("every event has a count");
        *count = u16::from_be_bytes(*count).saturating_add(added).to_be_bytes();
        Event { bytes: buffer, receipt_fields: bit(TIME) | bit(IP) | bit(PORT) }
    }

    /// Who first sent `event`, if it came from this receipt's sender.
    #[inline]
    pub(crate) fn first_sender(&self, event: &Event<'_>) -> SocketAddrV4 {
        if event.receipt_fields != 0
            && let (Some(Item::Ip(ip)), Some(Item::U16(port))) = (event.get(IP), event.get(PORT))
        {
            return SocketAddrV4::new(ip, port);
        }
        self.sender
    }
}
