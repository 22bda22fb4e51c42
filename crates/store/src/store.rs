//! Opening the store, and making and finding its named subscribers.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bellwire_core::value::Value;
use bellwire_core::{Commit, DropReason, Hub, Subscriber};
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use crate::segments::recovery::{OpenError, recover};
use crate::sequences::Sequences;
use crate::shared::Shared;
use crate::state::catalog::Catalog;
use crate::state::state_file;
use crate::{Directory, Disk, Named, Profile};

/// How a [`Store`] is set up.
#[derive(Clone)]
pub struct StoreOptions {
    /// Where to keep what is durable. With none, nothing can be.
    pub disk: Option<Arc<dyn Disk>>,
    /// Whether the broker may start without that directory. It is then made, or taken from another
    /// broker, only when something is to be stored.
    pub on_demand: bool,
    /// The most bytes of events on disk. Beyond it, durable events are refused.
    pub disk_limit: u64,
    /// The most named subscribers, of all protocols.
    pub named_max: usize,
    /// Whether to start on a damaged log. What cannot be read is then dropped, counted.
    pub accept_damage: bool,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self { disk: None, on_demand: false, disk_limit: 16 << 30, named_max: 16_384, accept_damage: false }
    }
}

impl StoreOptions {
    /// Keeps what is durable in the directory at `path`.
    pub fn set_directory(&mut self, path: impl Into<std::path::PathBuf>) {
        self.disk = Some(Arc::new(Directory::new(path)));
    }
}

/// Why a named subscriber was not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CreateError {
    /// The name is taken.
    #[error("a subscriber with that name exists")]
    Exists,
    /// The limit is reached.
    #[error("the broker has too many named subscribers")]
    TooMany,
    /// It was to be stored.
    #[error("this broker has no data directory")]
    NoDisk,
}

#[derive(Default)]
pub(crate) struct Subscribers {
    /// By kind and then by name.
    named: BTreeMap<String, BTreeMap<String, Named>>,
    /// By queue. One that is closed stays until its dead letters are out.
    pub(crate) subscribers: HashMap<u64, Subscriber>,
    names: HashMap<u64, (String, String)>,
}

impl Subscribers {
    fn add(&mut self, queue: u64, named: &Named) {
        let Profile { kind, name, .. } = named.profile().clone();
        self.named.entry(kind.clone()).or_default().insert(name.clone(), named.clone());
        self.subscribers.insert(queue, named.subscriber().clone());
        self.names.insert(queue, (kind, name));
    }

    fn find(&self, kind: &str, name: &str) -> Option<&Named> {
        self.named.get(kind)?.get(name)
    }

    pub(crate) fn forget_name(&mut self, queue: u64) -> Option<Named> {
        let (kind, name) = self.names.remove(&queue)?;
        self.named.get_mut(&kind)?.remove(&name)
    }
}

/// One broker's named subscribers. Clones are the same store.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

impl Store {
    /// Opens the store, and subscribes its subscribers to `hub` again. It must be [closed](Self::close).
    pub fn open(hub: &Hub, options: StoreOptions) -> Result<Self, OpenError> {
        let mut catalog = None;
        if let Some(disk) = options.disk.as_deref().filter(|disk| !options.on_demand || disk.path().exists()) {
            match disk.claim() {
                Ok(()) => catalog = recover(disk, options.accept_damage)?,
                Err(error) if options.on_demand && error.kind() == io::ErrorKind::WouldBlock => {
                    log::warn!("nothing can be stored in {}: {error}", disk.path().display());
                }
                Err(error) => return Err(OpenError::Io(disk.path().into(), error)),
            }
        }
        let catalog = catalog.unwrap_or_else(|| Catalog::new(fastrand::u32(..)));
        let store = Self(Arc::new_cyclic(|this| Shared {
            this: this.clone(),
            hub: hub.clone(),
            options,
            sequences: Mutex::new(Sequences::new(catalog.marks.clone().into_iter())),
            catalog: Mutex::default(),
            space: Mutex::default(),
            subscribers: RwLock::default(),
            writer: Default::default(),
            reader: Default::default(),
            segments_in_use: RwLock::default(),
        }));
        for (&id, queue) in &catalog.queues {
            let damaged = || OpenError::DamagedState(store.0.disk().path().join(state_file::NAME));
            let named = Named::restore(&store.0, id, &queue.notes).ok_or_else(damaged)?;
            for lane in queue.lanes.values() {
                named.subscriber().stored(lane.next, lane.load());
            }
            store.0.subscribers.write().add(id, &named);
        }
        *store.0.catalog.lock() = catalog;
        store.0.measure_space(0);
        Ok(store)
    }

    /// Whether it can store anything.
    pub fn has_disk(&self) -> bool {
        self.0.options.disk.is_some()
    }

    /// Whether it has a directory that it may have to do without.
    pub fn is_on_demand(&self) -> bool {
        self.0.options.on_demand
    }

    /// Makes a named subscriber, with no subscriptions yet.
    pub fn create(&self, profile: Profile, memo: Value) -> Result<Named, CreateError> {
        if profile.stored && !self.has_disk() {
            return Err(CreateError::NoDisk);
        }
        let queue = fastrand::u64(..);
        let named = Named::new(&self.0, queue, profile, memo);
        let mut subscribers = self.0.subscribers.write();
        let refusal = match subscribers.find(&named.profile().kind, &named.profile().name) {
            Some(_) => CreateError::Exists,
            None if subscribers.subscribers.len() >= self.0.options.named_max => CreateError::TooMany,
            None => {
                subscribers.add(queue, &named);
                // Nobody may find it, and write a note of it, before it has its first.
                named.save(&self.0);
                return Ok(named);
            }
        };
        drop(subscribers);
        named.subscriber().close(DropReason::Disconnected);
        Err(refusal)
    }

    /// The subscriber of this kind and name.
    pub fn find(&self, kind: &str, name: &str) -> Option<Named> {
        self.0.subscribers.read().find(kind, name).cloned()
    }

    /// All the subscribers of one kind, by name.
    pub fn all(&self, kind: &str) -> Vec<Named> {
        self.0.subscribers.read().named.get(kind).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    /// Ends once the changes so far to `named`, acknowledgements included, are on disk.
    pub fn sync(&self, named: &Named) -> Commit {
        if named.profile().stored { self.0.sync() } else { Commit::ended(Ok(())) }
    }

    /// The bytes of the log.
    pub fn disk_bytes(&self) -> u64 {
        self.0.catalog.lock().disk_bytes()
    }

    /// Writes what is unwritten, and ends the threads. It blocks meanwhile.
    pub fn close(&self) {
        self.0.reader.stop();
        self.0.writer.stop();
        let subscribers = std::mem::take(&mut *self.0.subscribers.write());
        subscribers.subscribers.values().for_each(Subscriber::finish);
        if let Some(disk) = &self.0.options.disk {
            disk.release();
        }
    }
}
