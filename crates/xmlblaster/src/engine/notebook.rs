//! What is stored of topics, and of messages that wait for a login. These types are part of the
//! store's format.

use bellwire_core::{Batch, Commit, Event};
use bellwire_store::Store;
use serde::{Deserialize, Serialize};

use crate::message::FORMAT;
use crate::qos::TopicQos;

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

pub(super) struct Notebook(bellwire_store::Notebook);

impl Notebook {
    pub(super) fn open(store: &Store) -> Self {
        Self(store.notebook("xmlBlaster topics"))
    }

    /// Whether persistent messages can be kept.
    pub(super) fn has_disk(&self) -> bool {
        self.0.has_disk()
    }

    /// In the order of their keys.
    pub(super) fn read(&self) -> impl Iterator<Item = (NoteKey, Note)> + use<> {
        self.0.read().filter_map(|(key, note)| {
            let (time, place) = key.split_first_chunk()?;
            Some(((u64::from_be_bytes(*time), u16::from_be_bytes(place.try_into().ok()?)), note))
        })
    }

    pub(super) fn write(&self, (time, place): NoteKey, note: Option<&Note>) {
        self.0.write(&[&time.to_be_bytes()[..], &place.to_be_bytes()].concat(), note);
    }

    /// Ends once what has been written is on disk.
    pub(super) fn sync(&self) -> Commit {
        self.0.sync()
    }
}
