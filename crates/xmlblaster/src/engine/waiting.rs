//! Point-to-point messages that wait for their receiver to log in.

use std::time::Duration;

use bellwire_core::{DropReason, Event};
use foldhash::HashMap;

use super::notebook::{Message, Note, NoteKey, Owned};
use super::topics::{Topics, life_left};
use super::{Session, Waits};
use crate::error::{Error, Result, code};
use crate::message::{Heading, later_headers};
use crate::name::Name;

/// For one user.
const MESSAGES_MAX: usize = 1000;

/// By user, oldest first.
#[derive(Default)]
pub(super) struct Waiting(HashMap<String, Vec<Letter>>);

struct Letter {
    /// The session that it is for, or with none, the first to come.
    number: Option<i64>,
    message: Owned,
    key: NoteKey,
    stored: bool,
}

impl Waiting {
    /// Returns whether it wrote a note.
    pub(super) fn add(
        &mut self,
        to: &Name,
        event: Event<'_>,
        key: NoteKey,
        persistent: bool,
        topics: &mut Topics,
    ) -> Result<bool> {
        if self.0.get(&to.user).is_some_and(|letters| letters.len() >= MESSAGES_MAX) {
            return Err(Error::new(
                code::QUEUE_FULL,
                format_args!("{MESSAGES_MAX} messages are waiting for {} already", to.user),
            ));
        }
        let letter = Letter {
            number: to.number,
            message: Owned::new(event),
            key,
            stored: persistent && topics.notebook.has_disk(),
        };
        topics.memory.take(letter.message.bytes())?;
        let stored = letter.stored;
        if stored {
            topics
                .notebook
                .write(key, Some(&Note::Waiting { destination: to.to_string(), message: Message::of(&event) }));
        }
        self.0.entry(to.user.clone()).or_default().push(letter);
        Ok(stored)
    }

    /// Moves what waits for `session` to its queue, as far as that has room. The rest waits for its next login.
    pub(super) fn hand_over(&mut self, session: &Session, topics: &mut Topics, waits: &mut Waits) {
        let Some(letters) = self.0.get_mut(&session.name.user).filter(|_| session.login().takes_ptp()) else { return };
        let room = session
            .consumer
            .profile()
            .limits
            .events
            .unwrap_or(usize::MAX)
            .saturating_sub(session.subscriber().queued().events);
        let is_its = |letter: &mut Letter| letter.number.is_none() || letter.number == session.name.number;
        for Letter { message, key, stored, .. } in letters.extract_if(.., is_its).take(room) {
            let event = message.event();
            let heading = Heading::of(&event);
            if heading.forced && life_left(key.0, heading.life) == Some(Duration::ZERO) {
                session.channel.count_dropped(1, DropReason::Expired, "it was waiting for a login");
            } else {
                let renewed = Owned::new(Event { headers: &later_headers(&event, key.0, false), ..event });
                waits.for_disk(session.subscriber().send(0, renewed.into_batch()));
            }
            topics.memory.used -= message.bytes();
            if stored {
                topics.notebook.write(key, None);
            }
        }
        if letters.is_empty() {
            self.0.remove(&session.name.user);
        }
    }

    pub(super) fn restore(&mut self, topics: &mut Topics) {
        for (key, note) in topics.notebook.read() {
            if let Note::Waiting { destination, message } = note
                && let Ok(Name { user, number }) = Name::parse(&destination)
            {
                let letter = Letter { number, message: Owned::new(message.event()), key, stored: true };
                topics.memory.used += letter.message.bytes();
                self.0.entry(user).or_default().push(letter);
            }
        }
    }

    pub(super) fn count_unstored(&self) -> usize {
        self.0.values().flatten().filter(|letter| !letter.stored).count()
    }
}
