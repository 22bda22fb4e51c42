use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::block::Run;
use crate::{DropReason, Event, Format, Load, Subscriber};

/// The receiving end of a subscriber's queue. Dropping it closes the subscriber.
///
/// Call [`poll_take`](Self::poll_take), read the [`parcel`](Self::parcel), then settle its events
/// from the front with [`delivered`](Self::delivered) or [`dropped`](Self::dropped). They count as
/// queued until then.
pub struct Inbox {
    subscriber: Subscriber,
    hand: VecDeque<Run>,
}

impl Inbox {
    pub(crate) fn new(subscriber: Subscriber) -> Self {
        Self { subscriber, hand: VecDeque::new() }
    }

    /// The subscriber that this inbox belongs to.
    pub fn subscriber(&self) -> &Subscriber {
        &self.subscriber
    }

    /// Ready when the parcel holds events: those not yet settled, or else up to `limit` new ones
    /// and at least one. After a [`probe`](Subscriber::probe) it may be empty. Fails, with the
    /// reason, once the subscriber has ended.
    pub fn poll_take(&mut self, context: &mut Context<'_>, limit: Load) -> Poll<Result<(), DropReason>> {
        if self.hand.is_empty() {
            self.subscriber.poll_take(context, limit, &mut self.hand)
        } else {
            Poll::Ready(Ok(()))
        }
    }

    /// The events taken and not yet settled.
    pub fn parcel(&self) -> Parcel<'_> {
        Parcel(&self.hand)
    }

    /// Records that the parcel's first `count` events arrived. Even with none, it counts as progress.
    pub fn delivered(&mut self, count: usize) {
        let mut load = Load::default();
        self.remove(count, |run| load += run.load());
        self.subscriber.settle_delivered(load);
    }

    /// Gives up the parcel's first `count` events. `detail` goes to the log and the dead letters.
    pub fn dropped(&mut self, count: usize, reason: DropReason, detail: &str) {
        let mut runs = Vec::new();
        self.remove(count, |run| runs.push(run));
        self.subscriber.settle_dropped(reason, detail, &runs);
    }

    fn remove(&mut self, mut count: usize, mut each: impl FnMut(Run)) {
        while let Some(run) = self.hand.pop_front_if(|run| run.span.events.len() <= count) {
            count -= run.span.events.len();
            each(run);
        }
        if count > 0
            && let Some(run) = self.hand.front_mut()
        {
            each(run.split_to(count as u32));
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.subscriber.close(DropReason::Disconnected);
        if let crate::Status::Closed(reason) = self.subscriber.stats().status {
            self.dropped(usize::MAX, reason, "");
        }
    }
}

/// Events taken from a queue together.
#[derive(Clone, Copy)]
pub struct Parcel<'a>(&'a VecDeque<Run>);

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
