//! Where publishers hand over their batches, and wait while a subscriber is full.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};

use parking_lot::Mutex;

use crate::queue::block::{Block, Run};
use crate::routing::fan_out::{Audience, Routed, Source};
use crate::{
    Batch, DropCounts, DropReason, Event, Hub, Identity, Load, Overflow, QueueLimits, StorageError, Storing, Subscriber,
};

/// The bounded master queue in front of routing. Clones are the same channel.
///
/// A batch is routed as soon as it is published, unless a full subscriber holds the channel. Then
/// batches queue here in order, and past the limit their publishers wait or are refused. A batch
/// is taken whole or not at all. What is queued is still delivered after the last handle is gone.
#[derive(Clone)]
pub struct Channel(Arc<Shared>);

pub(crate) struct WeakChannel(Weak<Shared>);

impl WeakChannel {
    pub(crate) fn upgrade(&self) -> Option<Channel> {
        self.0.upgrade().map(Channel)
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}

struct Shared {
    hub: Hub,
    name: Arc<str>,
    id: u64,
    is_link: bool,
    limits: QueueLimits,
    state: Mutex<State>,
}

/// Who hears of a request that reaches nobody, and what adds the notice to a batch.
type OnUnanswered = (Subscriber, fn(Event<'_>, &mut Batch));

#[derive(Default)]
struct State {
    /// How many subscribers went over their limit on the last batch routed and are still over it.
    holds: usize,
    /// That batch, which counts as queued here until they all have room for it.
    held: Load,
    backlog: VecDeque<Arc<Block>>,
    /// `held` and `backlog` together.
    queued: Load,
    /// Batches beyond the limit. They are not accepted yet, so their publishers account for them.
    waiting: VecDeque<Waiter>,
    /// How many waiters have been let in, which is the ticket number of the next.
    admitted: u64,
    closed: bool,
    on_unanswered: Option<OnUnanswered>,
    accepted: u64,
    unmatched: u64,
    dropped: DropCounts,
}

struct Waiter {
    batch: Batch,
    waker: Option<Waker>,
}

/// How a published batch was taken.
#[must_use = "a publisher that does not wait for its ticket has no back pressure"]
pub enum Admission {
    /// It has been routed, or is in the channel's queue.
    Accepted,
    /// The channel is full, or some events are durable and not yet on disk. The batch has its place
    /// in line, and will be accepted in turn even if the ticket is dropped. The publisher must bound how much it has waiting.
    Waiting(Ticket),
}

impl Admission {
    /// Waits until the batch is accepted, and on disk if any of it is durable.
    pub async fn accepted(self) -> Result<(), Refusal> {
        if let Self::Waiting(ticket) = self { ticket.await } else { Ok(()) }
    }
}

/// Why a batch was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The channel is full and set to reject. Later batches may fit.
    #[error("the channel is full")]
    Full,
    /// The publisher may not use one of the subjects.
    #[error("permission to publish was denied")]
    Denied,
    /// The channel takes nothing more.
    #[error("the channel is closed")]
    Closed,
    /// The broker is stopping. Another may take the batch.
    #[error("the broker is stopping")]
    Stopping,
    /// Durable subscribers will not get the batch. Others do.
    #[error("it was not stored: {0}")]
    NotStored(#[from] StorageError),
}

/// A channel's counters, in events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChannelStats {
    /// Taken from publishers.
    pub accepted: u64,
    /// Routed, and wanted by nobody.
    pub unmatched: u64,
    /// In the master queue now.
    pub queued: Load,
    /// Refused because the queue was full, or lost when it was closed.
    pub dropped: DropCounts,
}

impl Channel {
    pub(crate) fn new(hub: Hub, name: Arc<str>, limits: QueueLimits, is_link: bool) -> Self {
        static IDS_USED: AtomicU64 = AtomicU64::new(0);
        let id = IDS_USED.fetch_add(1, Relaxed);
        let channel = Self(Arc::new(Shared { hub, name, id, is_link, limits, state: Mutex::default() }));
        channel.0.hub.metrics().add_channel(&channel);
        channel
    }

    /// No other channel has had this.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// What logs and dead letters call it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn is_link(&self) -> bool {
        self.0.is_link
    }

    pub(crate) fn downgrade(&self) -> WeakChannel {
        WeakChannel(Arc::downgrade(&self.0))
    }

    /// Has `asker` [notified](Self::notify), with what `write_notice` adds to the batch, of each
    /// event that asks for a reply and reaches nobody.
    pub fn on_unanswered(&self, asker: Subscriber, write_notice: fn(Event<'_>, &mut Batch)) {
        self.0.state.lock().on_unanswered = Some((asker, write_notice));
    }

    /// Routes the broker's answer to `asker`'s matching subscriptions and to nobody else's. A full
    /// queue takes it and holds this channel, as for any event, unless the channel is held already.
    /// Returns whether all of it had a subscription to go to.
    pub fn notify(&self, asker: &Subscriber, answer: Batch) -> bool {
        let state = &mut *self.0.state.lock();
        let routed = self.route_notices(asker, answer, state.holds == 0);
        state.holds += routed.holds;
        routed.unmatched == 0
    }

    /// Counts and logs an event that no batch will take. A request is treated as unanswered.
    pub fn drop_unpublishable(&self, event: Event<'_>, why: &str) {
        self.count_dropped(1, DropReason::Refused, why);
        let state = &mut *self.0.state.lock();
        state.holds += self.tell_unanswered(state, (!event.reply.is_empty()).then_some(event).into_iter());
    }

    /// Counts and logs events that could not be published, for a publisher that cannot be told.
    pub fn count_dropped(&self, events: usize, reason: DropReason, detail: &str) {
        self.0.state.lock().dropped.add(reason, events);
        self.0.hub.log_drop(&self.0.name, reason, detail, events);
    }

    /// Routes or queues `batch` on behalf of `who`.
    pub fn publish(&self, who: &Identity, batch: Batch) -> Result<Admission, Refusal> {
        let hub = &self.0.hub;
        hub.check_batch(who, &batch)?;
        if hub.is_stopping() {
            return Err(Refusal::Stopping);
        }
        hub.run_hooks(self, &batch);
        let state = &mut *self.0.state.lock();
        if state.closed {
            return Err(Refusal::Closed);
        }
        let has_room = state.waiting.is_empty() && self.has_room(state, &batch);
        if !has_room && self.0.limits.overflow != Overflow::Block {
            self.discard(state, DropReason::ChannelFull, [Block::new(batch, hub.budget())]);
            return Err(Refusal::Full);
        }
        let ticket = if has_room && state.holds == 0 {
            Ticket { place: None, storing: self.accept(state, batch, Audience::All) }
        } else {
            let Routed { storing, holds, .. } = hub.route_to_stored(&batch, self);
            state.holds += holds;
            let place = (!has_room).then(|| (self.clone(), state.admitted + state.waiting.len() as u64));
            match place {
                Some(_) => state.waiting.push_back(Waiter { batch, waker: None }),
                None => _ = self.accept(state, batch, Audience::Unstored),
            }
            Ticket { place, storing }
        };
        Ok(if ticket.place.is_none() && ticket.storing.is_empty() {
            Admission::Accepted
        } else {
            Admission::Waiting(ticket)
        })
    }

    /// Refuses all further and waiting batches, and drops those that are queued.
    pub fn close(&self, reason: DropReason) {
        let state = &mut *self.0.state.lock();
        state.closed = true;
        state.waiting.drain(..).filter_map(|waiter| waiter.waker).for_each(Waker::wake);
        state.queued = state.held;
        let backlog = std::mem::take(&mut state.backlog);
        self.discard(state, reason, backlog);
    }

    /// The counters now.
    pub fn stats(&self) -> ChannelStats {
        let state = self.0.state.lock();
        ChannelStats {
            accepted: state.accepted,
            unmatched: state.unmatched,
            queued: state.queued,
            dropped: state.dropped,
        }
    }

    /// Ends one subscriber's hold. After the last, routing goes on, on the caller's thread.
    pub(crate) fn release(&self) {
        let state = &mut *self.0.state.lock();
        state.holds -= 1;
        if state.holds > 0 {
            return;
        }
        state.queued -= std::mem::take(&mut state.held);
        while state.holds == 0
            && let Some(block) = state.backlog.pop_front()
        {
            state.queued -= block.load();
            self.route(state, &block, Audience::Unstored);
        }
        if state.backlog.is_empty() {
            state.backlog = VecDeque::new();
        }
        while state.waiting.front().is_some_and(|first| self.has_room(state, &first.batch))
            && let Some(Waiter { batch, waker }) = state.waiting.pop_front()
        {
            state.admitted += 1;
            self.accept(state, batch, Audience::Unstored);
            if let Some(waker) = waker {
                waker.wake();
            }
        }
    }

    fn has_room(&self, state: &State, batch: &Batch) -> bool {
        state.holds == 0 || (state.queued + batch.load()).is_within(self.0.limits.capacity(self.0.hub.budget()))
    }

    fn accept(&self, state: &mut State, batch: Batch, audience: Audience) -> Vec<Storing> {
        state.accepted += batch.len() as u64;
        self.0.hub.metrics().count(&batch);
        let block = Block::new(batch, self.0.hub.budget());
        if state.holds == 0 {
            return self.route(state, &block, audience);
        }
        state.queued += block.load();
        state.backlog.push_back(block);
        Vec::new()
    }

    fn route(&self, state: &mut State, block: &Arc<Block>, audience: Audience) -> Vec<Storing> {
        let copies = self.0.hub.apply_routes(block, Some(self));
        let routed = self.0.hub.route(copies.as_ref().unwrap_or(block), Source::Channel(self, audience));
        let held_by_asker = match &copies {
            _ if routed.unanswered.is_empty() => 0,
            None => self.tell_unanswered(state, routed.unanswered.iter().map(|&index| block.get(index))),
            Some(copies) => self.tell_unanswered(state, unanswered_originals(block, copies, &routed.unanswered)),
        };
        state.unmatched += routed.unmatched as u64;
        state.holds = routed.holds + held_by_asker;
        if state.holds > 0 {
            state.held = block.load();
            state.queued += state.held;
        }
        routed.storing
    }

    /// Returns how many holds that put on this channel.
    fn tell_unanswered<'a>(&self, state: &State, requests: impl Iterator<Item = Event<'a>>) -> usize {
        let Some((asker, write_notice)) = &state.on_unanswered else { return 0 };
        let mut notices = Batch::default();
        for request in requests {
            write_notice(request, &mut notices);
        }
        self.route_notices(asker, notices, state.holds == 0).holds
    }

    fn route_notices(&self, asker: &Subscriber, notices: Batch, may_hold: bool) -> Routed {
        let source = Source::NoticeFor(asker, may_hold.then_some(self));
        self.0.hub.route(&Block::new(notices, self.0.hub.budget()), source)
    }

    fn discard(&self, state: &mut State, reason: DropReason, blocks: impl IntoIterator<Item = Arc<Block>>) {
        let runs: Vec<_> = blocks.into_iter().map(Run::whole).collect();
        state.dropped.add(reason, runs.iter().map(|run| run.span.events.len()).sum());
        self.0.hub.report_drops(&self.0.name, reason, "", &runs);
    }
}

/// The requests in `block` of which neither the original nor any routed copy reached anybody.
/// A copy is known by its reply subject.
fn unanswered_originals<'a>(
    block: &'a Block,
    copies: &'a Block,
    unanswered: &[u32],
) -> impl Iterator<Item = Event<'a>> {
    let requests = (0..).zip(copies.iter()).filter(|(_, copy)| !copy.reply.is_empty());
    let answered: foldhash::HashSet<_> =
        requests.filter(|(index, _)| unanswered.binary_search(index).is_err()).map(|(_, copy)| copy.reply).collect();
    block.iter().filter(move |event| !event.reply.is_empty() && !answered.contains(event.reply))
}

/// A future for a batch's acceptance. It fails if the channel is closed first, or if durable events cannot be stored.
pub struct Ticket {
    place: Option<(Channel, u64)>,
    storing: Vec<Storing>,
}

impl Ticket {
    /// Whether the batch had to wait for room in the channel.
    pub fn is_in_line(&self) -> bool {
        self.place.is_some()
    }

    /// The batch's durable events, if it has any: those for the disk, and those for streams in memory.
    pub fn storing(&self) -> &[Storing] {
        &self.storing
    }

    /// Leaves waiting for those to the caller.
    pub fn take_storing(&mut self) -> Vec<Storing> {
        std::mem::take(&mut self.storing)
    }
}

impl Future for Ticket {
    type Output = Result<(), Refusal>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some((channel, number)) = &self.place {
            let mut state = channel.0.state.lock();
            if let Some(place) = number.checked_sub(state.admitted) {
                state.waiting.get_mut(place as usize).ok_or(Refusal::Closed)?.waker = Some(context.waker().clone());
                return Poll::Pending;
            }
        }
        for storing in &mut self.storing {
            ready!(Pin::new(&mut storing.commit).poll(context))?;
        }
        Poll::Ready(self.storing.iter().find_map(|storing| storing.refusal).map_or(Ok(()), |error| Err(error.into())))
    }
}
