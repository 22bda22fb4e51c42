//! Subscribers that outlive their connections.
//!
//! A named subscriber has a [`Consumer`] beside its queue, and inboxes attach to that. Each delivery has a number, and
//! stays queued until that number is settled, so whoever receives next gets what is unsettled.
//! If the queue is *stored*, its events go to a [`Storage`], and come back a window at a time.

mod append;
mod commit;
mod consumer;
mod receipt;
mod receiving;
mod storage;
mod stored;
mod terms;

pub use append::{Append, Recipient, Storing, Stretch};
pub(crate) use append::{Draft, by_lane};
pub use commit::{Commit, StorageError};
pub(crate) use consumer::{Attempts, Consumer};
pub use receipt::{Conflict, Numbered, Receipt};
pub use receiving::{Ack, Window};
pub use storage::{Backing, Fetched, FreeSpace, Piece, Storage, StorageHandle};
use stored::Admitted;
pub(crate) use terms::priority_of;
pub use terms::{LANE_NUMBERS, PRIORITY_HEADER, TTL_HEADER, Terms};
