//! What is stored of topics, and of messages that wait for a login. These types are part of the
//! store's format.

use bellwire_core::value::Value;
use bellwire_core::{Batch, Commit, Event, Identity, QueueLimits, StorageError};
use bellwire_store::{Named, Profile, Store};
use serde::{Deserialize, Serialize};

use crate::message::FORMAT;
use crate::qos::TopicQos;

const KIND: &str = "xmlblaster topics";

/// It is kept under the time that it was made at, and a place for the destinations of one message.
#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    Topic { subject: Vec<u8>, key: String, qos: TopicQos },
    History(Message),
    Waiting { destination: String, message: Message },
}

pub(super) type NoteKey = (u64, u16);

#[derive(Serialize, Deserialize)]
pub(super) struct Message {
    subject: Vec<u8>,
    headers: Vec<u8>,
    body: Vec<u8>,
}

impl Message {
    pub(super) fn of(event: &Event<'_>) -> Self {
        Self { subject: event.subject.into(), headers: event.headers.into(), body: event.body.into() }
    }

    pub(super) fn event(&self) -> Event<'_> {
        Event { headers: &self.headers, format: FORMAT, ..Event::new(&self.subject, &self.body) }
    }
}

/// An event of its own.
pub(super) struct Owned(Batch);

impl Owned {
    /// `event` has been, or can be, in a batch.
    pub(super) fn new(event: Event<'_>) -> Self {
        Self(Batch::of(event).expect("the event is valid"))
    }

    pub(super) fn event(&self) -> Event<'_> {
        self.0.iter().next().unwrap_or_default()
    }

    /// About the memory that it takes.
    pub(super) fn bytes(&self) -> usize {
        self.0.load().bytes + 2 * size_of::<Self>()
    }

    pub(super) fn into_batch(self) -> Batch {
        self.0
    }
}

/// The notes of a named subscriber that subscribes to nothing. It is made with its first note.
pub(super) struct Notebook {
    store: Store,
    named: Option<Named>,
}

impl Notebook {
    pub(super) fn open(store: &Store) -> Self {
        Self { store: store.clone(), named: store.find(KIND, "") }
    }

    /// Whether persistent messages can be kept.
    pub(super) fn has_disk(&self) -> bool {
        self.store.has_disk()
    }

    /// In the order of their keys.
    pub(super) fn read(&self) -> impl Iterator<Item = (NoteKey, Note)> + use<> {
        self.named.as_ref().map(Named::notes).unwrap_or_default().into_iter().filter_map(|(key, note)| {
            let (time, place) = key.split_first_chunk()?;
            Some((
                (u64::from_be_bytes(*time), u16::from_be_bytes(place.try_into().ok()?)),
                postcard::from_bytes(&note).ok()?,
            ))
        })
    }

    pub(super) fn write(&mut self, (time, place): NoteKey, note: Option<&Note>) {
        if self.named.is_none() {
            let (identity, limits) = (Identity::default(), QueueLimits::default());
            let profile = Profile {
                kind: KIND.into(),
                name: String::new(),
                label: "xmlBlaster topics".into(),
                identity,
                limits,
                stored: true,
            };
            self.named = self.store.create(profile, Value::Null).ok();
        }
        let key = [&time.to_be_bytes()[..], &place.to_be_bytes()].concat();
        self.named.iter().for_each(|named| named.note(&key, note.and_then(|note| postcard::to_allocvec(note).ok())));
    }

    /// Ends once what has been written is on disk.
    pub(super) fn sync(&self) -> Commit {
        self.named.as_ref().map_or_else(|| Commit::ended(Err(StorageError::Limit)), |named| self.store.sync(named))
    }
}
