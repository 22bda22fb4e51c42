//! Sending and receiving, by unicast or multicast.

mod address;
mod emitter;
mod handlers;
mod heartbeat;
mod listener;
mod receiver;
#[expect(unsafe_code, reason = "system calls that have no safe wrapper which keeps its buffers")]
mod sys;

pub use address::Address;
pub use emitter::Emitter;
pub use handlers::Handlers;
pub use heartbeat::Heartbeat;
pub use listener::Listener;
pub use receiver::{Receiver, Stopper};

use std::net::SocketAddrV4;

use crate::codec::DecodeError;

/// Events that did not arrive whole. UDP cannot slow an emitter, so these can only be counted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Loss {
    /// The kernel dropped this many, for want of room.
    #[error("the kernel dropped {0} datagram(s); raise net.core.rmem_max")]
    Overrun(u64),
    /// One from this sender was not an event.
    #[error("a datagram from {0} is not an event: {1}")]
    Undecodable(SocketAddrV4, DecodeError),
    /// This sender's heartbeat counts this many more than came, wherever they were lost.
    #[error("the heartbeat of {0} counts {1} event(s) that never came")]
    Gap(SocketAddrV4, u64),
}

impl Loss {
    /// How many events.
    pub fn count(&self) -> u64 {
        match *self {
            Self::Overrun(count) | Self::Gap(_, count) => count,
            Self::Undecodable(..) => 1,
        }
    }
}

/// A listener's losses so far. Those of the first two kinds may be in the third too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("{overrun} dropped by the kernel, {undecodable} undecodable, {gaps} missing from heartbeat totals")]
pub struct Losses {
    /// Dropped by the kernel.
    pub overrun: u64,
    /// Not events.
    pub undecodable: u64,
    /// Missing from heartbeat totals.
    pub gaps: u64,
}
