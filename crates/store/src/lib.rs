//! Named subscribers, and the disk that keeps them and their queues through a crash.
//!
//! Protocols make and find [`Named`] subscribers in a [`Store`]. All that is stored goes to one
//! checksummed log, in commits that are shared by whoever is waiting. An event is written once,
//! with a list of the queues that hold it. Only two threads touch the disk, the writer and the
//! reader, and each starts when it is first needed. `docs/storage.md` has the format.
//!
//! Locks are taken in the order sequences, named subscriber, the core's, and then any one other.

mod disk;
mod named;
mod notebook;
mod segments;
mod sequences;
mod shared;
mod state;
mod store;

pub use disk::{Directory, Disk, DiskFile};
pub use named::{Interest, InterestError, Named, Profile};
pub use notebook::Notebook;
pub use segments::recovery::OpenError;
pub use sequences::{PUBLISHER_HEADER, Published, SEQUENCE_HEADER};
pub use store::{CreateError, Store, StoreOptions};
