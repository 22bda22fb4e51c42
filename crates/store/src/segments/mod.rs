//! The log of events: its records, the threads that write and read it, recovery, and giving back space.

pub(crate) mod compaction;
pub(crate) mod encoder;
pub(crate) mod reader;
pub(crate) mod record;
pub(crate) mod recovery;
pub(crate) mod space;
pub(crate) mod writer;
