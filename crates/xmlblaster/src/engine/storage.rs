//! What is stored of topics, and of messages that wait for a login. It is part of the store's format.
//!
//! A topic's definition is a note. A message is an event in an archive, after one header line that has its
//! [`MessageKey`] and any destination:
//!
//! ```text
//! XmlBlaster-Stored: 1799082089589412900 1 client/joe/3
//! ```

use std::io;

use bellwire_core::{Commit, Event, StorageError};
use bellwire_store::{Archive, Notebook, Store};
use serde::{Deserialize, Serialize};

use super::owned::Owned;
use crate::name::Name;
use crate::qos::TopicQos;

const HEADER: &str = "XmlBlaster-Stored";

/// A note, under the key of the time that it was made at. Older releases wrote [other variants](super::upgrade) too.
#[derive(Serialize, Deserialize)]
enum Note {
    Topic(TopicDefinition),
}

#[derive(Serialize, Deserialize)]
pub(super) struct TopicDefinition {
    pub(super) subject: Vec<u8>,
    pub(super) key: String,
    pub(super) qos: TopicQos,
}

/// No two stored messages have the same, and they sort in the order of publishing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct MessageKey {
    pub(super) time: u64,
    /// Which of the message's destinations, from 1. It is 0 in a history.
    pub(super) destination: u16,
}

impl MessageKey {
    pub(super) fn at(time: u64) -> Self {
        Self { time, destination: 0 }
    }

    pub(super) fn to_note_key(self) -> Vec<u8> {
        [&self.time.to_be_bytes()[..], &self.destination.to_be_bytes()].concat()
    }

    pub(super) fn from_note_key(bytes: &[u8]) -> Option<Self> {
        let (time, destination) = bytes.split_first_chunk()?;
        Some(Self { time: u64::from_be_bytes(*time), destination: u16::from_be_bytes(destination.try_into().ok()?) })
    }
}

/// Where a message is stored.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Archive(u64),
    /// An older release put it there, and the disk had no room to move it.
    Note(MessageKey),
}

pub(super) struct StoredMessage {
    pub(super) key: MessageKey,
    /// Whose login it waits for. With none, it is in its topic's history.
    pub(super) receiver: Option<Name>,
    pub(super) message: Owned,
    pub(super) place: Place,
}

pub(super) struct Storage {
    pub(super) notebook: Notebook,
    archive: Archive,
}

impl Storage {
    pub(super) fn open(store: &Store) -> Self {
        Self { notebook: store.notebook("xmlBlaster topics"), archive: store.archive("xmlBlaster messages") }
    }

    /// Whether persistent messages can be kept.
    pub(super) fn has_disk(&self) -> bool {
        self.notebook.has_disk()
    }

    /// Each with the time that it was made at, oldest first.
    pub(super) fn read_topics(&self) -> impl Iterator<Item = (u64, TopicDefinition)> + use<> {
        let read = |(key, Note::Topic(topic)): (Vec<u8>, Note)| Some((MessageKey::from_note_key(&key)?.time, topic));
        self.notebook.read().filter_map(read)
    }

    /// Sets the definition of the topic that was made at `time`, or with `None` removes it.
    pub(super) fn write_topic(&self, time: u64, topic: Option<TopicDefinition>) {
        self.notebook.write(&MessageKey::at(time).to_note_key(), topic.map(Note::Topic).as_ref());
    }

    /// Ends once the changes to topics so far are on disk.
    pub(super) fn sync(&self) -> Commit {
        self.notebook.sync()
    }

    pub(super) fn read_messages(&self) -> io::Result<Vec<StoredMessage>> {
        let mut messages = Vec::new();
        self.archive.read_all(|stored| messages.extend(decode(stored.event, stored.number)))?;
        Ok(messages)
    }

    pub(super) fn add_message(
        &self,
        key: MessageKey,
        receiver: Option<&Name>,
        event: Event<'_>,
    ) -> Result<(Place, Commit), StorageError> {
        let receiver = receiver.map(Name::to_string).unwrap_or_default();
        let line = format!("{HEADER}: {} {} {receiver}\r\n", key.time, key.destination);
        let (number, commit) =
            self.archive.append(Event { headers: &[line.as_bytes(), event.headers].concat(), ..event })?;
        Ok((Place::Archive(number), commit))
    }

    pub(super) fn remove_message(&self, place: Place) {
        match place {
            Place::Archive(number) => self.archive.remove(number),
            Place::Note(key) => self.notebook.write::<Note>(&key.to_note_key(), None),
        }
    }
}

fn decode(event: Event<'_>, number: u64) -> Option<StoredMessage> {
    let (line, headers) = event.headers.split_at(memchr::memchr(b'\n', event.headers)? + 1);
    let line = str::from_utf8(line).ok()?.strip_prefix(HEADER)?.strip_prefix(": ")?.strip_suffix("\r\n")?;
    let mut fields = line.splitn(3, ' ');
    let key = MessageKey { time: fields.next()?.parse().ok()?, destination: fields.next()?.parse().ok()? };
    let receiver = fields.next().filter(|name| !name.is_empty()).map(Name::parse).transpose().ok()?;
    Some(StoredMessage {
        key,
        receiver,
        message: Owned::new(Event { headers, ..event }),
        place: Place::Archive(number),
    })
}
