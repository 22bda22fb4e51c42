//! What a client is told only once the disk has what it sent before. Messages to it do not wait.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bellwire_core::{Batch, Channel, Commit, DropReason, Event, StorageError, Storing};
use bellwire_net::ThrottledLog;

use crate::connection::End;
use crate::durable::{Answer, SEQUENCE_HEADER, error_message};
use crate::outbound::Outbound;
use crate::streams::receipts;

/// What a [`Task`] counts for, which is about the size of its answer.
const TASK_BYTES: usize = 512 << 10;

/// Work that makes an answer's body. It begins when all before it has been confirmed.
pub(crate) type Task = Pin<Box<dyn Future<Output = Result<Vec<u8>, String>>>>;

pub(crate) enum Pending {
    Events(Storing),
    /// The originals of duplicates, which are acknowledged with them.
    Originals(Commit),
    /// Acknowledgements. If they are not stored, messages may come again, as they may anyway.
    Acknowledgements(Commit),
    /// To this reply subject.
    Answer(Box<[u8]>, Answer),
    /// Likewise.
    Task(Box<[u8]>, Task),
    /// Why a task is not run.
    Refusal(Box<[u8]>, String),
    Line(Cow<'static, str>),
}

#[derive(Default)]
pub(crate) struct Confirmations {
    pending: VecDeque<Pending>,
    bytes: usize,
}

impl Pending {
    fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Events(storing) => storing.append.load().bytes,
                Self::Answer(reply, answer) => reply.len() + answer.body.len(),
                Self::Task(..) => TASK_BYTES,
                Self::Refusal(reply, error) => reply.len() + error.len(),
                Self::Line(line) => line.len(),
                Self::Originals(_) | Self::Acknowledgements(_) => 0,
            }
    }
}

impl Confirmations {
    pub(crate) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// The memory that waits for the disk.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn push(&mut self, pending: Pending) {
        if self.is_empty() {
            bellwire_net::note_disk_wait();
        }
        self.bytes += pending.bytes();
        self.pending.push_back(pending);
    }

    /// Has `line` written after all that is pending.
    pub(crate) fn say(&mut self, line: impl Into<Cow<'static, str>>, outbound: &mut Outbound) {
        if self.is_empty() { outbound.say(line) } else { self.push(Pending::Line(line.into())) }
    }

    /// Says what can be said. It is ready when nothing is left, or when the connection must end
    /// because the client cannot otherwise be told that something was not stored.
    pub(crate) fn poll(
        &mut self,
        context: &mut Context<'_>,
        channel: &Channel,
        outbound: &mut Outbound,
        log: &ThrottledLog,
    ) -> Poll<Result<(), End>> {
        while let Some(first) = self.pending.front_mut() {
            let outcome = match first {
                Pending::Events(Storing { commit, .. })
                | Pending::Originals(commit)
                | Pending::Acknowledgements(commit)
                | Pending::Answer(_, Answer { commit, .. }) => ready!(Pin::new(commit).poll(context)),
                Pending::Task(reply, task) => {
                    tell_outcome(reply, ready!(task.as_mut().poll(context)), channel, outbound);
                    Ok(())
                }
                Pending::Refusal(reply, error) => {
                    tell_outcome(reply, Err(error.clone()), channel, outbound);
                    Ok(())
                }
                Pending::Line(_) => Ok(()),
            };
            self.bytes -= first.bytes();
            bellwire_net::note_input();
            let untold = match (self.pending.pop_front(), outcome) {
                (Some(Pending::Line(line)), _) => {
                    outbound.say(line);
                    None
                }
                (Some(Pending::Answer(reply, answer)), _) => {
                    tell_answer(&reply, answer, outcome, channel, outbound);
                    None
                }
                (Some(Pending::Events(storing)), _) => {
                    if outcome.is_ok() {
                        receipts::tell(&storing.append, channel, outbound.subscriber(), log);
                    }
                    tell_unstored(&storing, outcome, channel, outbound).err()
                }
                (Some(Pending::Originals(_)), Err(error)) => Some(error),
                _ => None,
            };
            if let Some(error) = untold {
                *self = Self::default();
                return Poll::Ready(Err(End::NotStored(error)));
            }
        }
        Poll::Ready(Ok(()))
    }
}

fn tell_answer(
    reply: &[u8],
    answer: Answer,
    outcome: Result<(), StorageError>,
    channel: &Channel,
    outbound: &Outbound,
) {
    let mut body = answer.body;
    if let Err(error) = outcome {
        if let Some(named) = &answer.created {
            named.subscriber().close(DropReason::NotStored);
        }
        body = error_message(&format!("the change was not stored: {error}")).1;
    }
    if let Ok(answer) = Batch::of(Event::new(reply, &body)) {
        channel.notify(outbound.subscriber(), answer);
    }
}

/// An error has its header too, since a body alone could be taken for a part of a file.
fn tell_outcome(reply: &[u8], outcome: Result<Vec<u8>, String>, channel: &Channel, outbound: &Outbound) {
    let (header, body) = match outcome {
        Ok(body) => (String::new(), body),
        Err(error) => {
            let (header, body) = error_message(&error);
            (header, body.into())
        }
    };
    if let Ok(answer) = Batch::of(Event { headers: header.as_bytes(), ..Event::new(reply, &body) }) {
        channel.notify(outbound.subscriber(), answer);
    }
}

/// Tells the client of the events that were not stored. It fails if that takes closing the connection.
fn tell_unstored(
    Storing { append, refusal, .. }: &Storing,
    outcome: Result<(), StorageError>,
    channel: &Channel,
    outbound: &Outbound,
) -> Result<(), StorageError> {
    if let Some(error) = *refusal {
        // The disk works, and one backlog has its share of it. That must not cut off a publisher that asked for nothing.
        let (numbered, others): (Vec<_>, Vec<_>) =
            append.refused().partition(|event| event.header(SEQUENCE_HEADER).is_some());
        let _ = reply_with_error(others.into_iter().filter(|event| !event.reply.is_empty()), error, channel, outbound);
        reply_with_error(numbered.into_iter(), error, channel, outbound)?;
    }
    let events = append.stretches().flat_map(|stretch| stretch.events()).map(|(event, _)| event);
    outcome.or_else(|error| reply_with_error(events, error, channel, outbound))
}

/// It fails with `error` unless the client is subscribed to a reply subject for each of the events.
fn reply_with_error<'a>(
    mut events: impl Iterator<Item = Event<'a>>,
    error: StorageError,
    channel: &Channel,
    outbound: &Outbound,
) -> Result<(), StorageError> {
    let ((line, body), mut errors) = (error_message(&format!("not stored: {error}")), Batch::default());
    let have_replies =
        events.all(|event| errors.push(Event { headers: line.as_bytes(), ..Event::new(event.reply, &body) }).is_ok());
    let have_arrived = errors.is_empty() || channel.notify(outbound.subscriber(), errors);
    if have_replies && have_arrived { Ok(()) } else { Err(error) }
}
