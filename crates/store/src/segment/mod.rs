//! One file of the log: its records, how they are written and read, and its index.

pub(crate) mod additions;
pub(crate) mod encoder;
pub(crate) mod file;
pub(crate) mod frame;
pub(crate) mod index;
pub(crate) mod record;
pub(crate) mod scanner;
pub(crate) mod table;

const SEGMENT_SUFFIX: &str = ".events";
const INDEX_SUFFIX: &str = ".index";

pub(crate) fn segment_name(number: u64) -> String {
    format!("{number:010}{SEGMENT_SUFFIX}")
}

pub(crate) fn index_name(number: u64) -> String {
    format!("{number:010}{INDEX_SUFFIX}")
}

pub(crate) fn segment_number(name: &str) -> Option<u64> {
    name.strip_suffix(SEGMENT_SUFFIX)?.parse().ok().filter(|&number| segment_name(number) == name)
}

pub(crate) fn index_number(name: &str) -> Option<u64> {
    name.strip_suffix(INDEX_SUFFIX)?.parse().ok().filter(|&number| index_name(number) == name)
}
