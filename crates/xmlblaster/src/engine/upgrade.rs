//! Older releases kept whole messages in notes. This moves them to the archive.
//!
//! A note is removed only once its copy is on disk. After a kill between the two, the copy is known by its key. With no
//! room for the copy, the note is used where it is until the next start.

use bellwire_core::Event;
use foldhash::HashSet;
use serde::Deserialize;

use super::owned::Owned;
use super::storage::{MessageKey, Place, Storage, StoredMessage};
use crate::message::FORMAT;
use crate::name::Name;

#[derive(Deserialize)]
enum OldNote {
    /// Its fields are as they were, and are not read here.
    Topic,
    History(OldMessage),
    Waiting {
        destination: String,
        message: OldMessage,
    },
}

#[derive(Deserialize)]
struct OldMessage {
    subject: Vec<u8>,
    headers: Vec<u8>,
    body: Vec<u8>,
}

fn decode((key, note): (Vec<u8>, OldNote)) -> Option<StoredMessage> {
    let (receiver, OldMessage { subject, headers, body }) = match note {
        OldNote::Topic => return None,
        OldNote::History(message) => (None, message),
        OldNote::Waiting { destination, message } => (Some(Name::parse(&destination).ok()?), message),
    };
    let key = MessageKey::from_note_key(&key)?;
    let message = Owned::new(Event { headers: &headers, format: FORMAT, ..Event::new(&subject, &body) });
    Some(StoredMessage { key, receiver, message, place: Place::Note(key) })
}

/// Returns the messages of the notes that are not among the `archived`. It blocks until the disk has answered.
pub(super) fn move_notes_to_archive(storage: &Storage, archived: &[StoredMessage]) -> Vec<StoredMessage> {
    let mut noted: Vec<_> = storage.notebook.read().filter_map(decode).collect();
    if noted.is_empty() {
        return noted;
    }
    let keys: HashSet<_> = archived.iter().map(|stored| stored.key).collect();
    for copied in noted.extract_if(.., |stored| keys.contains(&stored.key)) {
        storage.remove_message(copied.place);
    }
    // All are appended before any is waited for, so that they share their syncs.
    let append =
        |stored: &StoredMessage| storage.add_message(stored.key, stored.receiver.as_ref(), stored.message.event());
    let (copies, mut failure): (Vec<_>, _) = (noted.iter().map(append).collect(), None);
    for (stored, copy) in noted.iter_mut().zip(copies) {
        match copy.map(|(place, commit)| (place, pollster::block_on(commit))) {
            Ok((place, Ok(()))) => storage.remove_message(std::mem::replace(&mut stored.place, place)),
            Ok((place, Err(error))) => {
                storage.remove_message(place);
                failure = Some(error);
            }
            Err(error) => failure = Some(error),
        }
    }
    if let Some(error) = failure.or(pollster::block_on(storage.sync()).err()) {
        log::warn!("xmlBlaster: some stored messages stay in their older form until the next start: {error}");
    }
    noted
}
