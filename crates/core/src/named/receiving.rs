//! Attaching to a named subscriber, taking its events and acknowledging them.

use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::Duration;

use super::consumer::Role;
use super::{Backing, Consumer, StorageHandle};
use crate::queue::block::Run;
use crate::queue::lanes::Lanes;
use crate::queue::subscriber::{State, remember};
use crate::{DropReason, Inbox, Load, Status, Subscriber};

/// How an [`Inbox`] that sends events ahead of their acknowledgements is paced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The most that may be unacknowledged.
    pub limit: Load,
    /// An event is sent again this long after a later one was acknowledged, or after the last
    /// acknowledgement of any. With `None` it waits for the next attachment.
    pub ack_wait: Option<Duration>,
}

/// What a receiver says of an event that it was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ack {
    /// It has been handled.
    Handled,
    /// It has been handled, and so has all that this receiver was sent before it.
    HandledThrough,
    /// It is still being worked on.
    Working,
    /// It should come again.
    Again,
    /// It should never come again. It becomes a dead letter.
    Never,
}

impl Subscriber {
    /// Takes over a named subscriber's queue, with all that is unsettled at its front, and makes the subscriber
    /// active. The inbox ends with [`DropReason::Replaced`] when another takes over.
    pub fn attach(&self, window: Option<Window>) -> Inbox {
        self.attach_inbox(window, false)
    }

    /// Attaches a client. If the subscriber is [shared](Self::set_shared), it gets its part of the events.
    ///
    /// Otherwise it takes over. When a newer one does, its inbox fails once with [`DropReason::Replaced`], stands by,
    /// and goes on when that one has left.
    pub fn join(&self, window: Window) -> Inbox {
        self.attach_inbox(Some(window), true)
    }

    fn attach_inbox(&self, window: Option<Window>, resumes: bool) -> Inbox {
        let mut state = self.lock();
        let lease = state.named().map(|(consumer, lanes)| consumer.attach(lanes, window, resumes));
        state.wake_on_end();
        self.switch(state, true);
        Inbox::new(self.clone(), lease)
    }

    /// An inbox for [`await_return`](crate::await_return), if the subscriber is named and inactive.
    pub fn stand_in(&self) -> Option<Inbox> {
        let mut state = self.lock();
        let is_inactive = state.status == Status::Inactive;
        let (consumer, lanes) = state.named().filter(|(consumer, _)| is_inactive && !consumer.has_clients())?;
        let lease = consumer.attach(lanes, None, false);
        state.wake_on_end();
        Some(Inbox::new(self.clone(), Some(lease)))
    }

    /// Says whether all the clients that have [joined](Self::join) a named subscriber receive, each event going to
    /// one of them, or only the newest. It applies at once.
    pub fn set_shared(&self, is_shared: bool) {
        if let Some((consumer, lanes)) = self.lock().named() {
            consumer.set_shared(lanes, is_shared);
        }
    }

    /// Acts on what the receiver says of the delivery with this [`number`](crate::Delivery::number)
    /// and its repeats. Returns whether it was awaiting that.
    ///
    /// If the subscriber is shared, [`Ack::HandledThrough`] covers earlier events only through [`Inbox::acknowledge`].
    pub fn acknowledge(&self, number: u64, ack: Ack) -> bool {
        self.acknowledge_for(None, number, ack)
    }

    pub(crate) fn acknowledge_for(&self, lease: Option<u64>, number: u64, ack: Ack) -> bool {
        let mut state = self.lock();
        let Some(settled) = state.consumer.as_mut().and_then(|consumer| consumer.acknowledge(number, ack, lease))
        else {
            return false;
        };
        // Putting an event off is no progress, or one that did only that could hold up its publishers for good.
        if settled.is_empty() {
            return true;
        }
        let dropped = (ack == Ack::Never).then_some((DropReason::Refused, "the subscriber rejected it"));
        self.settle(state, settled, dropped);
        true
    }

    /// How long a named subscriber's oldest unsettled event has waited. It may read the disk, so hold no lock.
    pub fn oldest_age(&self) -> Option<Duration> {
        let handle = self.handle().filter(|_| self.queued().events > 0)?;
        let since = match handle.backing {
            Backing::Memory => self.lock().named().and_then(|(consumer, lanes)| consumer.oldest_in_memory(lanes)),
            Backing::Stored => handle.storage.oldest(handle.queue),
            Backing::Stream => None,
        };
        Some(handle.storage.now().saturating_sub(since?))
    }

    /// As [`poll_take`](Self::poll_take), for the holder of `lease`.
    pub(crate) fn poll_take_leased(
        &self,
        lease: u64,
        context: &mut Context<'_>,
        limit: Load,
        hand: &mut VecDeque<Run>,
    ) -> Poll<Result<(), DropReason>> {
        loop {
            let mut state = self.lock();
            let (status, end) = (state.status, self.end_of(&state, None));
            let Some((consumer, lanes)) = state.named().filter(|_| end.is_none()) else {
                return Poll::Ready(Err(end.unwrap_or(DropReason::Replaced)));
            };
            let role = consumer.role_of(lease);
            if role == Role::Replaced {
                return Poll::Ready(Err(DropReason::Replaced));
            }
            if consumer.take_displacement(lease) {
                hand.clear();
                return Poll::Ready(Err(DropReason::Replaced));
            }
            if self.is_stopped(status) || status == Status::Finishing && role == Role::StandingBy {
                return Poll::Ready(Err(DropReason::Shutdown));
            }
            if role == Role::StandingBy {
                consumer.wait(lease, context);
                return Poll::Pending;
            }
            if !hand.is_empty() {
                return Poll::Ready(Ok(()));
            }
            let allowance = if status == Status::Active { self.hub().budget().allowance() } else { 0 };
            let due_before = consumer.next_due();
            let expired = consumer.take(lanes, lease, limit, allowance, hand);
            if hand.is_empty() {
                consumer.wait(lease, context);
                // Its timer was set before it dealt events to others, or dropped those that a retry was waiting behind.
                if consumer.next_due() != due_before || !expired.is_empty() {
                    context.waker().wake_by_ref();
                }
            }
            state.queue.charge_ring();
            if expired.is_empty() {
                return state.poll_taken(!hand.is_empty());
            }
            self.settle(state, expired, Some((DropReason::Expired, "")));
        }
    }

    /// Settles what an inbox took. Any that have since been put back will be sent again.
    pub(crate) fn settle_leased(&self, runs: &[Run], dropped: Option<(DropReason, &str)>) {
        let mut state = self.lock();
        let mut settled = Vec::new();
        if let Some(consumer) = &mut state.consumer {
            for run in runs {
                consumer.settle(run.numbers(), &mut settled);
            }
        }
        self.settle(state, settled, dropped);
    }

    /// Puts what is unsettled back at the front of the queue, if `lease` still receives.
    pub(crate) fn put_back(&self, lease: u64) {
        let mut state = self.lock();
        let is_inactive = state.status == Status::Inactive;
        if let Some((consumer, lanes)) =
            state.named().filter(|(consumer, _)| consumer.role_of(lease) == Role::Receiving)
        {
            consumer.put_back(lanes);
            if is_inactive {
                consumer.shed(lanes);
            }
        }
    }

    pub(crate) fn leave(&self, lease: u64) {
        let mut state = self.lock();
        if let Some(has_receivers) = state.named().and_then(|(consumer, lanes)| consumer.leave(lanes, lease)) {
            state.queue.charge_ring();
            self.switch(state, has_receivers);
        }
    }

    /// Runs `change`, if `lease` still receives.
    pub(crate) fn with_consumer<T>(
        &self,
        lease: u64,
        change: impl FnOnce(&mut Consumer, &mut Lanes) -> T,
    ) -> Option<T> {
        let mut state = self.lock();
        let is_open = !state.is_closed();
        let (consumer, lanes) = state.named().filter(|_| is_open)?;
        if consumer.role_of(lease) != Role::Receiving {
            return None;
        }
        Some(change(consumer, lanes))
    }

    pub(crate) fn poll_end_of(&self, lease: Option<u64>, context: &mut Context<'_>) -> Poll<DropReason> {
        let mut state = self.lock();
        if let Some(reason) = self.end_of(&state, lease) {
            return Poll::Ready(reason);
        }
        remember(&mut state.wake_on_close, context);
        Poll::Pending
    }

    /// Why the inbox with `lease`, or the only one, is to take nothing more.
    pub(crate) fn end_of(&self, state: &State, lease: Option<u64>) -> Option<DropReason> {
        match (state.status, state.consumer.as_ref().zip(lease)) {
            (Status::Closed(reason), _) => Some(reason),
            (_, Some((consumer, lease))) if consumer.role_of(lease) != Role::Receiving => Some(DropReason::Replaced),
            (status, Some(_)) if self.is_stopped(status) => Some(DropReason::Shutdown),
            _ => None,
        }
    }

    /// What is on disk can wait for the next start, so a stored queue gives out nothing while it finishes.
    fn is_stopped(&self, status: Status) -> bool {
        status == Status::Finishing && self.handle().is_some_and(StorageHandle::is_stored)
    }
}

impl State {
    pub(crate) fn named(&mut self) -> Option<(&mut Consumer, &mut Lanes)> {
        self.consumer.as_deref_mut().zip(self.queue.lanes())
    }
}
