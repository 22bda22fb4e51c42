//! Stored state that belongs to no subscriber, such as a protocol's topics or names.

use bellwire_core::value::Value;
use bellwire_core::{Commit, Identity, QueueLimits, StorageError};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{CreateError, Named, Profile, Store};

/// Notes by key. They are those of a named subscriber that subscribes to nothing, which is made with the first.
pub struct Notebook {
    store: Store,
    kind: &'static str,
    /// It is `None` before the first note.
    named: Mutex<Option<Result<Named, CreateError>>>,
}

impl Store {
    /// The notebook called `kind`. Open each just once.
    pub fn notebook(&self, kind: &'static str) -> Notebook {
        Notebook { store: self.clone(), kind, named: self.find(kind, "").map(Ok).into() }
    }
}

impl Notebook {
    /// Whether notes can be kept.
    pub fn has_disk(&self) -> bool {
        self.store.has_disk()
    }

    /// In the order of their keys.
    pub fn read<T: DeserializeOwned>(&self) -> impl Iterator<Item = (Vec<u8>, T)> + use<T> {
        let notes = self.named.lock().iter().flatten().flat_map(Named::notes).collect::<Vec<_>>();
        notes.into_iter().filter_map(|(key, note)| Some((key, postcard::from_bytes(&note).ok()?)))
    }

    /// Sets a note, or with `None` removes it. With no disk it does nothing.
    pub fn write<T: Serialize>(&self, key: &[u8], note: Option<&T>) {
        let mut named = self.named.lock();
        if !matches!(*named, Some(Ok(_))) && note.is_some() {
            let (identity, limits) = (Identity::default(), QueueLimits::default());
            let (kind, label) = (self.kind.into(), self.kind.into());
            let profile = Profile { kind, name: String::new(), label, identity, limits, stored: true };
            *named = Some(self.store.create(profile, Value::Null));
        }
        for named in named.iter().flatten() {
            named.note(key, note.and_then(|note| postcard::to_allocvec(note).ok()));
        }
    }

    /// Ends once what has been written is on disk.
    pub fn sync(&self) -> Commit {
        match &*self.named.lock() {
            Some(Ok(named)) => self.store.sync(named),
            Some(Err(_)) => Commit::ended(Err(StorageError::Limit)),
            None => Commit::ended(Ok(())),
        }
    }
}
