//! Definitions that belong to no consumer or stream, such as a protocol's topics or names.

use std::sync::Arc;

use bellwire_core::Commit;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Store;
use crate::catalog::Owner;
use crate::log::Log;

/// Notes by key. They are in every snapshot, so events belong in an [`Archive`](crate::Archive).
pub struct Notebook {
    log: Arc<Log>,
    name: &'static str,
}

impl Store {
    /// The notebook called `name`.
    pub fn notebook(&self, name: &'static str) -> Notebook {
        Notebook { log: self.log.clone(), name }
    }
}

impl Notebook {
    fn owner(&self) -> Owner {
        Owner::Notebook(self.name.into())
    }

    /// Whether notes can be kept.
    pub fn has_disk(&self) -> bool {
        self.log.disk.is_some()
    }

    /// In the order of their keys.
    pub fn read<T: DeserializeOwned>(&self) -> impl Iterator<Item = (Vec<u8>, T)> + use<T> {
        let notes = self.log.catalog.lock().definitions.get(&self.owner()).cloned().unwrap_or_default();
        notes.into_iter().filter_map(|(key, note)| Some((key, postcard::from_bytes(&note).ok()?)))
    }

    /// Sets a note, or with `None` removes it. With no disk it does nothing.
    pub fn write<T: Serialize>(&self, key: &[u8], note: Option<&T>) {
        if !self.has_disk() {
            return;
        }
        let note = note.and_then(|note| postcard::to_allocvec(note).ok());
        self.log.change(|catalog| {
            if note.is_some() {
                catalog.define(self.owner());
            }
            catalog.note(self.owner(), key.into(), note);
        });
    }

    /// Ends once what has been written is on disk.
    pub fn sync(&self) -> Commit {
        let has_been_used = self.log.catalog.lock().definitions.contains_key(&self.owner());
        if has_been_used { self.log.sync() } else { Commit::ended(Ok(())) }
    }
}
