//! Point-to-point messages that wait for their receiver to log in.

use std::time::Duration;

use bellwire_core::{Commit, DropReason, Event};
use foldhash::HashMap;

use super::owned::Owned;
use super::storage::{MessageKey, Place, StoredMessage};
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
    time: u64,
    place: Option<Place>,
}

impl Waiting {
    /// Returns what stores it, if anything.
    pub(super) fn add(
        &mut self,
        to: &Name,
        event: Event<'_>,
        key: MessageKey,
        persistent: bool,
        topics: &mut Topics,
    ) -> Result<Option<Commit>> {
        if self.0.get(&to.user).is_some_and(|letters| letters.len() >= MESSAGES_MAX) {
            return Err(Error::new(
                code::QUEUE_FULL,
                format_args!("{MESSAGES_MAX} messages are waiting for {} already", to.user),
            ));
        }
        let (message, Topics { memory, storage, .. }) = (Owned::new(event), topics);
        memory.check_room(message.bytes(), 0)?;
        let stored =
            if persistent && storage.has_disk() { Some(storage.add_message(key, Some(to), event)?) } else { None };
        let (place, commit) = stored.unzip();
        memory.used += message.bytes();
        self.0.entry(to.user.clone()).or_default().push(Letter { number: to.number, message, time: key.time, place });
        Ok(commit)
    }

    /// Moves what waits for `session` to its queue, as far as that has room. The rest waits for its next login.
    pub(super) fn hand_over(&mut self, session: &Session, topics: &mut Topics, waits: &mut Waits) {
        let Some(letters) = self.0.get_mut(&session.name.user).filter(|_| session.login().takes_ptp()) else { return };
        let room =
            session.consumer.limits().events.unwrap_or(usize::MAX).saturating_sub(session.subscriber().queued().events);
        let is_its = |letter: &mut Letter| letter.number.is_none() || letter.number == session.name.number;
        for Letter { message, time, place, .. } in letters.extract_if(.., is_its).take(room) {
            let event = message.event();
            let heading = Heading::of(&event);
            if heading.forced && life_left(time, heading.life) == Some(Duration::ZERO) {
                session.channel.count_dropped(1, DropReason::Expired, "it was waiting for a login");
            } else {
                let renewed = Owned::new(Event { headers: &later_headers(&event, time, false), ..event });
                waits.for_disk(session.subscriber().send(0, renewed.into_batch()));
            }
            topics.memory.used -= message.bytes();
            if let Some(place) = place {
                topics.storage.remove_message(place);
            }
        }
        if letters.is_empty() {
            self.0.remove(&session.name.user);
        }
    }

    /// Adds the next stored message.
    pub(super) fn restore(&mut self, receiver: Name, stored: StoredMessage, topics: &mut Topics) {
        let (Name { user, number }, StoredMessage { key, message, place, .. }) = (receiver, stored);
        topics.memory.used += message.bytes();
        self.0.entry(user).or_default().push(Letter { number, message, time: key.time, place: Some(place) });
    }

    pub(super) fn count_unstored(&self) -> usize {
        self.0.values().flatten().filter(|letter| letter.place.is_none()).count()
    }
}
