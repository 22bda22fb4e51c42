//! The stream of what stored consumers have dropped.
//!
//! A letter is the event with four header lines before its own: the reason, the consumer's label, the detail, and
//! the consumer's id and subscription tag.

use std::ops::Range;

use bellwire_core::{
    Batch, Commit, DROP_DETAIL_HEADER, DROP_REASON_HEADER, DROPPED_BY_HEADER, DropReason, Event, Parcel, StorageError,
};

use super::Stream;
use crate::catalog::track::TrackId;
use crate::log::Log;
use crate::log::group::Retry;
use crate::{Named, Store, StoredEvent, StreamLimits};

const NAME: &str = "$dead letters";
const CONSUMER_HEADER: &str = "Bellwire-Dropped-From";
const OWN_HEADER_LINES: usize = 4;
/// Dead letters take at most this fraction of the room, since backlogs leave only a tenth of it free.
const ROOM_FRACTION: u64 = 32;
/// Beyond this much that a stuck disk has not taken, letters are not kept.
const UNWRITTEN_BYTES_MAX: usize = 64 << 20;

/// Why a dead letter was not sent again. It is still there.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RetryError {
    /// Its consumer has been deleted, and no other has been made under that name.
    #[error("{0} no longer exists")]
    NoConsumer(String),
    /// The consumer may no longer have it.
    #[error("{0} has no right to its subject")]
    Denied(String),
    /// The consumer's queue is at its limit.
    #[error("the queue of {0} is full")]
    Full(String),
    /// The event is not from the dead letters.
    #[error("it is no dead letter")]
    NotALetter,
    /// The store takes nothing now.
    #[error(transparent)]
    Storage(#[from] StorageError),
}

pub(crate) fn find(log: &Log) -> Option<Stream> {
    log.own_stream(NAME)
}

/// A stream's limits as they apply now. The dead letters' come from the store's options.
pub(super) fn limits_of(stream: &Stream) -> StreamLimits {
    let log = &stream.0.log;
    if stream.name() != NAME {
        return stream.limits();
    }
    let (limits, share) = (log.dead_letter_limits.unwrap_or_else(|| stream.limits()), log.room() / ROOM_FRACTION);
    StreamLimits {
        bytes: Some(limits.bytes.map_or(share, |bytes| bytes.min(share))),
        events_per_subject: None,
        ..limits
    }
}

/// Applies the store's limits to the letters that were found on disk.
pub(crate) fn resume(log: &Log) {
    if let Some(stream) = find(log) {
        stream.define(None, log.dead_letter_limits.unwrap_or_else(|| stream.limits()));
    }
}

/// Settles a consumer's `parcel`, in the same commit as its letters if those are kept.
pub(crate) fn give_up(log: &Log, consumer: u64, parcel: Parcel<'_>, reason: DropReason, detail: &str) {
    let mut ranges = Vec::<Range<u64>>::new();
    for number in parcel.iter().map(|delivery| delivery.number()) {
        match ranges.last_mut() {
            Some(last) if last.end == number => last.end += 1,
            _ => ranges.push(number..number + 1),
        }
    }
    let track_of = |numbers: &Range<u64>| TrackId::of_delivery(consumer, numbers.start);
    let label = log.consumers.read().get(consumer).map(|named| named.profile().label.clone());
    // A queue that drops its oldest was told to, and would push everybody else's letters out.
    let is_letter = !matches!(reason, DropReason::Denied | DropReason::QueueFull) && !ranges.is_empty();
    let kept = log.dead_letter_limits.zip(label).filter(|_| is_letter);
    let Some((limits, label)) = kept else {
        return log.change(|catalog| {
            for numbers in ranges {
                catalog.settle(track_of(&numbers), numbers, None);
            }
        });
    };
    log.own_stream_or_new(NAME, limits);
    let letters = letters(consumer, &label, parcel, reason, detail);
    let mut catalog = log.catalog.lock();
    for numbers in &ranges {
        if let Some(track) = catalog.tracks.get_mut(&track_of(numbers)) {
            track.leaving.insert(numbers.clone());
        }
    }
    drop(catalog);
    // If the store is stopping, the events stay queued for the next start.
    let _ = log.write(|group| {
        for numbers in ranges {
            group.given_up.entry(track_of(&numbers)).or_default().insert(numbers);
        }
        if group.dead_letter_bytes > UNWRITTEN_BYTES_MAX {
            return report_unkept(letters.len());
        }
        group.dead_letter_bytes += letters.load().bytes;
        group.dead_letters.push(letters);
    });
}

fn letters(consumer: u64, label: &str, parcel: Parcel<'_>, reason: DropReason, detail: &str) -> Batch {
    let [label, detail] = [label, detail].map(|text| text.replace(char::is_control, " "));
    let why =
        format!("{DROP_REASON_HEADER}: {reason}\r\n{DROPPED_BY_HEADER}: {label}\r\n{DROP_DETAIL_HEADER}: {detail}\r\n");
    let (mut letters, mut headers, mut own) = (Batch::default(), Vec::new(), None);
    for delivery in parcel.iter().filter(|delivery| !delivery.is_repeat()) {
        let (event, tag) = (delivery.event(), delivery.tag());
        own.take_if(|(known, _)| *known != tag);
        let (_, own) = own.get_or_insert_with(|| (tag, format!("{why}{CONSUMER_HEADER}: {consumer} {tag}\r\n")));
        own.as_bytes().clone_into(&mut headers);
        headers.extend_from_slice(event.headers);
        if letters.push(Event { headers: &headers, ..event }).is_err() {
            report_unkept(1);
        }
    }
    letters
}

pub(crate) fn report_unkept(letters: usize) {
    if letters > 0 {
        log::warn!(events = letters; "{letters} dead letter(s) could not be stored");
    }
}

/// Removes the letters that their consumers now have on disk again.
pub(crate) fn finish_retries(log: &Log, retries: &[Retry]) {
    for Retry { number, sent, done } in retries {
        let outcome = sent.outcome().unwrap_or(Err(StorageError::Failed));
        if let Some(stream) = find(log).filter(|_| outcome.is_ok()) {
            stream.remove(*number..number + 1);
        }
        done.end(outcome);
    }
}

/// A dead letter's event as its consumer had it, without the headers that say who dropped it and why.
pub fn original_of(letter: Event<'_>) -> Event<'_> {
    let headers = letter.headers.splitn(OWN_HEADER_LINES + 1, |&byte| byte == b'\n').nth(OWN_HEADER_LINES);
    Event { headers: headers.unwrap_or_default(), ..letter }
}

impl Store {
    /// What stored consumers have dropped, once there has been any. An event there has its own subject, and
    /// headers that say who dropped it and why.
    pub fn dead_letters(&self) -> Option<Stream> {
        find(&self.log)
    }

    /// Queues a dead letter again, for the consumer that dropped it and no other. If that has been deleted, one that
    /// has been made under its name gets it. The letter is removed when the commit succeeds.
    pub fn retry_dead_letter(
        &self,
        StoredEvent { number, event: letter, .. }: StoredEvent<'_>,
    ) -> Result<Commit, RetryError> {
        let text = |name| str::from_utf8(letter.header(name)?).ok();
        let origin = text(CONSUMER_HEADER).and_then(|origin| origin.split_once(' '));
        let origin = origin.and_then(|(id, tag)| Some((id.parse().ok()?, tag.parse().ok()?, text(DROPPED_BY_HEADER)?)));
        let (id, tag, label) = origin.ok_or(RetryError::NotALetter)?;
        let event = original_of(letter);
        let named = self.consumer_of_letter(id, label).ok_or_else(|| RetryError::NoConsumer(label.into()))?;
        // A consumer that has taken over the name has its own subscriptions, and perhaps another user's rights.
        let tag = if named.id() == id { Some(tag) } else { named.tag_for(event.subject) };
        let tag = tag.ok_or_else(|| RetryError::Denied(label.into()))?;
        let is_denied = named.follower().is_some_and(|follower| !named.subscriber().may_subscribe(&follower.pattern));
        if is_denied || named.subscriber().suspended().iter().any(|&(suspended, _)| suspended == tag) {
            return Err(RetryError::Denied(label.into()));
        }
        let batch = Batch::of(event).map_err(|_| RetryError::NotALetter)?;
        let sent = named.subscriber().send(tag, batch).ok_or_else(|| RetryError::Full(label.into()))?;
        let done = Commit::default();
        self.log.write(|group| group.retries.push(Retry { number, sent, done: done.clone() }))?;
        Ok(done)
    }

    fn consumer_of_letter(&self, id: u64, label: &str) -> Option<Named> {
        let consumers = self.log.consumers.read();
        if !consumers.is_closed(id) {
            return consumers.get(id).cloned();
        }
        let mut namesakes = consumers.open().filter(|named| named.profile().stored && named.profile().label == label);
        namesakes.next().filter(|_| namesakes.next().is_none()).cloned()
    }
}
