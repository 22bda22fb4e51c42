//! Streams and named subscribers, and the log that keeps them and their events through a crash.
//!
//! Protocols make and find [`Named`] subscribers and [`Stream`]s in a [`Store`]. All that is stored goes to one
//! checksummed log, in commits that are shared by whoever is waiting. An event is written once, under its sequence
//! numbers, and each segment's index says whose it is. The writer and the reader are two threads, and each starts
//! when it is first needed. `docs/storage.md` has the format.
//!
//! | Folder | Job |
//! |---|---|
//! | `disk` | Files |
//! | `catalog` | Definitions, and each stream's and consumer's place |
//! | `segment` | One file of the log, and its index |
//! | `log` | The threads, recovery, and giving back space |
//! | `consumer`, `stream` | What protocols use |
//! | `version_1` | The migration from that format |
//!
//! Locks are taken in the order sequences, named subscriber or stream, the core's, a thread's inbox, and then any one other.

mod backup;
mod catalog;
mod consumer;
mod disk;
mod log;
mod notebook;
mod segment;
mod sequences;
mod stepper;
mod store;
mod stream;
mod version_1;

pub use crate::log::Clock;
pub use crate::log::recovery::OpenError;
pub use backup::Backup;
pub use catalog::followers::Retention;
pub use consumer::named::{Interest, InterestError, Named, Profile};
pub use consumer::registry::CreateError;
pub use disk::{Directory, Disk, DiskFile};
pub use notebook::Notebook;
pub use sequences::{PUBLISHER_HEADER, Published, SEQUENCE_HEADER};
pub use stepper::Stepper;
pub use store::{Store, StoreOptions};
pub use stream::archive::Archive;
pub use stream::dead_letters::{RetryError, original_of};
pub use stream::options::{StreamError, StreamLimits, StreamOptions};
pub use stream::reader::{Page, ReadError, Start, StoredEvent, StreamReader};
pub use stream::sequencer::EXPECTED_HEADER;
pub use stream::start::StartError;
pub use stream::{Stream, StreamInfo};
