//! What is stored apart from events, in memory and as a snapshot on disk.

pub(crate) mod catalog;
pub(crate) mod state_file;
