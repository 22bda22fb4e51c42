use std::path::Path;

use bellwire_xmlblaster::properties::Properties;
use bellwire_xmlblaster::{Wire, XmlBlasterOptions};

use super::MESSAGE_BYTES_MAX;
use super::table::{Read, Table};

/// Paths in the file at `path` are relative to it.
pub(super) fn read(table: &mut Table<'_>, options: &mut XmlBlasterOptions, path: &Path) -> Read<()> {
    for (key, wire) in ["listen", "xmlrpc", "bootstrap", "iiop", "rmi"].into_iter().zip(Wire::ALL) {
        table.set(key, options.listener(wire), |item| item.parsed().map(Some))?;
    }
    if let Some(item) = table.get("properties") {
        let mut properties = Properties::default();
        let read = properties.read_file(&path.with_file_name(item.text()?));
        read.and_then(|()| properties.apply(options)).map_err(|cause| item.error(cause))?;
        properties.log_ignored();
    }
    table.set("max_message", &mut options.message_bytes_max, |item| item.size(MESSAGE_BYTES_MAX))?;
    table.set("topics", &mut options.topics_max, |item| item.count(usize::MAX))?;
    table.set("topic_memory", &mut options.topic_bytes_max, |item| item.size(usize::MAX))
}
