//! The receiving end of a subscriber's queue, and the parcel of events that has been taken from it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use crate::named::Consumer;
use crate::queue::block::Run;
use crate::queue::lanes::Lanes;
use crate::{Ack, DropReason, Event, Format, Load, Status, Subscriber};

/// The receiving end of a subscriber's queue. Dropping it closes the subscriber, or leaves a named one.
///
/// Call [`poll_take`](Self::poll_take), read the [`parcel`](Self::parcel), then settle its events
/// from the front with [`delivered`](Self::delivered) or [`dropped`](Self::dropped). They count as
/// queued until then.
pub struct Inbox {
    subscriber: Subscriber,
    hand: VecDeque<Run>,
    /// Tells a named subscriber's inboxes apart.
    lease: Option<u64>,
}

impl Inbox {
    pub(crate) fn new(subscriber: Subscriber, lease: Option<u64>) -> Self {
        // Most parcels are one run, and an empty queue would grow to four.
        Self { subscriber, hand: VecDeque::with_capacity(1), lease }
    }

    /// The subscriber that this inbox belongs to.
    pub fn subscriber(&self) -> &Subscriber {
        &self.subscriber
    }

    /// Ready when the parcel holds events: those not yet settled, or else up to `limit` new ones
    /// and at least one. After a [`probe`](Subscriber::probe) it may be empty. Fails, with the
    /// reason, once the subscriber has ended.
    pub fn poll_take(&mut self, context: &mut Context<'_>, limit: Load) -> Poll<Result<(), DropReason>> {
        match self.lease {
            None if self.hand.is_empty() => self.subscriber.poll_take(context, limit, &mut self.hand),
            None => Poll::Ready(Ok(())),
            Some(lease) => self.subscriber.poll_take_leased(lease, context, limit, &mut self.hand),
        }
    }

    /// Ready, with the reason, once this inbox is to take nothing more. Only the last task to ask is woken.
    pub fn poll_ended(&self, context: &mut Context<'_>) -> Poll<DropReason> {
        self.subscriber.poll_end_of(self.lease, context)
    }

    /// The events taken and not yet settled.
    pub fn parcel(&self) -> Parcel<'_> {
        Parcel(&self.hand)
    }

    /// Records that the parcel's first `count` events arrived. Even with none, it counts as progress.
    pub fn delivered(&mut self, count: usize) {
        if self.is_leased() {
            let runs = self.remove(count);
            return self.subscriber.settle_leased(&runs, None);
        }
        let mut load = Load::default();
        Run::remove_first(&mut self.hand, count, |run| load += run.load());
        self.subscriber.count_delivered(self.subscriber.lock(), load);
    }

    /// Gives up the parcel's first `count` events. `detail` goes to the log and the dead letters.
    pub fn dropped(&mut self, count: usize, reason: DropReason, detail: &str) {
        let runs = self.remove(count);
        match self.lease {
            Some(_) => self.subscriber.settle_leased(&runs, Some((reason, detail))),
            None => self.subscriber.drop_runs(self.subscriber.lock(), reason, detail, &runs),
        }
    }

    /// Records that the parcel's first `count` events were sent. A named subscriber keeps them
    /// until they are [acknowledged](Subscriber::acknowledge); for any other they have arrived.
    pub fn sent(&mut self, count: usize) {
        if self.is_leased() { Run::remove_first(&mut self.hand, count, drop) } else { self.delivered(count) }
    }

    /// Queues again what was sent and is overdue by its [`Window`](crate::Window), and what was set aside and is due.
    /// Returns when to call this again, if not after the next parcel. The parcel must be empty.
    pub fn resend_overdue(&mut self, now: Instant) -> Option<Instant> {
        self.with_consumer(|consumer, lanes| consumer.resend_overdue(lanes, now))?
    }

    /// As [`Subscriber::acknowledge`], if the delivery is out with this inbox.
    pub fn acknowledge(&self, number: u64, ack: Ack) -> bool {
        self.is_leased() && self.subscriber.acknowledge_for(self.lease, number, ack)
    }

    /// Whether another inbox has taken over, for good or [for now](Subscriber::join).
    pub fn is_replaced(&self) -> bool {
        self.end() == Some(DropReason::Replaced)
    }

    fn end(&self) -> Option<DropReason> {
        self.subscriber.end_of(&self.subscriber.lock(), self.lease)
    }

    /// Closes the subscriber, unless another inbox has taken over. Returns why this one has ended.
    pub fn close(&self, reason: DropReason) -> DropReason {
        self.subscriber.end(Status::Closed(reason), self.lease);
        self.end().unwrap_or(reason)
    }

    /// As [`Subscriber::set_active`], unless another inbox has taken over.
    pub fn set_active(&self, active: bool) {
        let state = self.subscriber.lock();
        if self.subscriber.end_of(&state, self.lease).is_none() {
            self.subscriber.switch(state, active);
        }
    }

    pub(crate) fn is_leased(&self) -> bool {
        self.lease.is_some()
    }

    /// Returns all that is unsettled to a named subscriber's queue.
    pub(crate) fn put_back(&mut self) {
        self.hand.clear();
        if let Some(lease) = self.lease {
            self.subscriber.put_back(lease);
        }
    }

    /// Adds to the parcel what has been queued since it was taken, up to about `limit` in all.
    pub(crate) fn top_up(&mut self, limit: Load) {
        let mut parcel = self.take_parcel();
        let _ = self.poll_take(&mut Context::from_waker(Waker::noop()), limit.less(parcel.iter().map(Run::load).sum()));
        parcel.append(&mut self.hand);
        self.hand = parcel;
    }

    /// Empties the inbox, and leaves the parcel unsettled until it is [given back](Self::restore_parcel).
    pub(crate) fn take_parcel(&mut self) -> VecDeque<Run> {
        std::mem::take(&mut self.hand)
    }

    pub(crate) fn restore_parcel(&mut self, parcel: VecDeque<Run>) {
        self.hand = parcel;
    }

    /// Sets a named subscriber's parcel aside, so that later events can go on. With `now` it is retried after a
    /// pause. Without, it waits until it is scheduled or restored.
    pub(crate) fn set_aside(&mut self, now: Option<Instant>) {
        let parcel = self.take_parcel();
        self.with_consumer(|consumer, _| parcel.iter().for_each(|run| consumer.set_aside(run.numbers(), now)));
    }

    /// Whether the parcel is an event that has been set aside before.
    pub(crate) fn holds_retry(&self) -> bool {
        self.hand.front().and_then(|first| self.with_consumer(|consumer, _| consumer.is_retry(first.number)))
            == Some(true)
    }

    pub(crate) fn with_consumer<T>(&self, change: impl FnOnce(&mut Consumer, &mut Lanes) -> T) -> Option<T> {
        self.subscriber.with_consumer(self.lease?, change)
    }

    fn remove(&mut self, count: usize) -> Vec<Run> {
        let mut runs = Vec::new();
        Run::remove_first(&mut self.hand, count, |run| runs.push(run));
        runs
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        if let Some(lease) = self.lease {
            return self.subscriber.leave(lease);
        }
        self.subscriber.close(DropReason::Disconnected);
        if let Status::Closed(reason) = self.subscriber.stats().status {
            self.dropped(usize::MAX, reason, "");
        }
    }
}

/// Events taken from a queue together.
#[derive(Clone, Copy)]
pub struct Parcel<'a>(pub(crate) &'a VecDeque<Run>);

impl<'a> Parcel<'a> {
    /// The number of events.
    pub fn len(&self) -> usize {
        self.0.iter().map(|run| run.span.events.len()).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first event.
    pub fn first(&self) -> Option<Delivery<'a>> {
        self.iter().next()
    }

    /// The events, in order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Delivery<'a>> + use<'a> {
        self.0.iter().flat_map(|run| run.span.events.clone().map(move |index| Delivery { run, index }))
    }
}

/// One event on its way to one subscription.
#[derive(Clone, Copy)]
pub struct Delivery<'a> {
    run: &'a Run,
    index: u32,
}

impl<'a> Delivery<'a> {
    /// The event.
    #[inline(always)]
    pub fn event(&self) -> Event<'a> {
        self.run.block.get(self.index)
    }

    /// The tag of the subscription that it matched.
    #[inline]
    pub fn tag(&self) -> u32 {
        self.run.tag_of(self.index)
    }

    /// Its number in a named subscriber's queue. It keeps that if it is sent again, and numbers rise within a priority.
    pub fn number(&self) -> u64 {
        self.run.number + u64::from(self.index - self.run.span.events.start)
    }

    /// How often a named subscriber is known to have been sent it.
    pub fn sent_before(&self) -> u8 {
        self.run.span.sent_before
    }

    /// Whether this is the same event as the delivery before, for another subscription. A parcel
    /// never begins with such a one.
    pub fn is_repeat(&self) -> bool {
        self.run.span.repeats && self.index == self.run.span.events.start
    }

    /// How many events the queue had no room for between the one before and this.
    #[inline]
    pub fn missed(&self) -> u32 {
        if self.index == self.run.span.events.start { self.run.missed } else { 0 }
    }

    /// The body converted to `format`. The first subscriber to ask runs `encode`, and the others
    /// share the result.
    pub fn encoded<E>(&self, format: Format, encode: impl FnOnce() -> Result<Vec<u8>, E>) -> Result<Arc<[u8]>, E> {
        self.run.block.encoded(self.index, format, encode)
    }
}
