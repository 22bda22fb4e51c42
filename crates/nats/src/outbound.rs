//! Everything that is written to a client: its messages, with replies in their places among them.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::VecDeque;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bellwire_core::{Delivery, DropReason, Event, Hub, Inbox, Json, Load, Subscriber};
use bellwire_net::Transport;

use crate::codec::Frame;
use crate::connection::End;
use crate::durable::Feed;
use crate::form::Former;
use crate::streams::Replay;
use crate::subscriptions::Subscriptions;

/// About how much one system call sends. What the socket has no room for is kept for each
/// connection apart, so the amount grows only while it is all taken.
const SEND_BYTES: std::ops::Range<usize> = 24 << 10..192 << 10;
/// A body this large is sent from where it lies, so that many subscribers do not each hold a copy.
const UNCOPIED_BYTES_MIN: usize = 64 << 10;

thread_local! {
    /// Every connection on a worker encodes here in turn, so it stays in the CPU's cache.
    static BUFFER: Cell<Vec<u8>> = Cell::default();
}

/// What happens once the messages queued before it are written. A client relies on that: its
/// `PONG` tells it that it has everything that came before its `PING`.
enum Step {
    Say(Cow<'static, str>),
    Forget(u32),
}

pub(crate) struct Outbound {
    pub(crate) former: Former,
    inbox: Inbox,
    pub(crate) subscriptions: Subscriptions,
    pub(crate) feeds: VecDeque<Feed>,
    pub(crate) replays: VecDeque<Replay>,
    /// Whether copies of one event go as one message with several sids.
    pub(crate) merges: bool,
    /// Each with the value that `passed` must reach first.
    steps: VecDeque<(u64, Step)>,
    /// How many deliveries have been written or dropped.
    passed: u64,
    /// How many of those the kernel has not taken yet. They are the front of the parcel.
    unconfirmed: usize,
    large: Option<LargeBody>,
    send_bytes: usize,
}

/// The body of the parcel's first delivery, while it is being sent.
struct LargeBody {
    converted: Option<Json>,
    bytes_left: usize,
}

impl Outbound {
    pub(crate) fn new(hub: Hub, inbox: Inbox) -> Self {
        let (subscriptions, steps) = Default::default();
        Self {
            former: Former { hub, takes_headers: false, takes_binary: false },
            inbox,
            subscriptions,
            feeds: VecDeque::new(),
            replays: VecDeque::new(),
            merges: false,
            steps,
            passed: 0,
            unconfirmed: 0,
            large: None,
            send_bytes: SEND_BYTES.start,
        }
    }

    pub(crate) fn subscriber(&self) -> &Subscriber {
        self.inbox.subscriber()
    }

    /// Writes `line` after the messages that are queued now.
    pub(crate) fn say(&mut self, line: impl Into<Cow<'static, str>>) {
        self.steps.push_back((self.end_of_queue(), Step::Say(line.into())));
    }

    /// Writes `line` at the next gap between messages.
    pub(crate) fn interrupt(&mut self, line: impl Into<Cow<'static, str>>) {
        self.steps.push_front((0, Step::Say(line.into())));
    }

    pub(crate) fn steps_waiting(&self) -> usize {
        self.steps.len()
    }

    fn end_of_queue(&self) -> u64 {
        self.passed + (self.subscriber().queued().events - self.unconfirmed) as u64
    }

    /// Writes until there is nothing more, or no room. It is ready only with the connection's end.
    pub(crate) fn poll_write(&mut self, context: &mut Context<'_>, transport: &Transport) -> Poll<End> {
        if !self.subscriptions.ended.is_empty() {
            let end = self.end_of_queue();
            self.steps.extend(self.subscriptions.ended.drain(..).map(|tag| (end, Step::Forget(tag))));
        }
        let mut buffer = BUFFER.take();
        let end = loop {
            match self.poll_finish_sending(context, transport) {
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(end)) => break Poll::Ready(end),
                Poll::Pending => break self.subscriber().poll_closed(context).map(End::Closed),
            }
            buffer.clear();
            self.write_due_steps(&mut buffer);
            let taken =
                self.inbox.poll_take(context, Load { events: self.events_before_next_step(), bytes: self.send_bytes });
            if let Poll::Ready(Ok(())) = taken {
                self.write_messages(&mut buffer);
            } else if taken.is_pending() && !self.steps.is_empty() {
                // The queue is empty, so what the steps still wait for has been dropped as the oldest.
                self.passed = self.steps.iter().fold(self.passed, |passed, &(place, _)| passed.max(place));
                self.write_due_steps(&mut buffer);
            }
            let fed = self.large.is_some() || self.write_feeds(context, &mut buffer);
            if self.large.is_some() {
                transport.output().extend_from_slice(&buffer);
            } else {
                self.write_replay(context, &mut buffer);
                if transport.send(context, &buffer).is_err() {
                    break Poll::Ready(End::Gone);
                }
            }
            if transport.unsent() > 0 {
                self.send_bytes = SEND_BYTES.start;
            } else if buffer.len() > self.send_bytes / 2 {
                self.send_bytes = SEND_BYTES.end.min(2 * self.send_bytes);
            }
            match taken {
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(reason)) => break Poll::Ready(End::Closed(reason)),
                Poll::Pending if fed => {}
                Poll::Pending => break Poll::Pending,
            }
        };
        BUFFER.set(buffer);
        end
    }

    /// Gives the feeds turns until the buffer is full. Returns whether any may have more.
    fn write_feeds(&mut self, context: &mut Context<'_>, buffer: &mut Vec<u8>) -> bool {
        let mut more = false;
        for _ in 0..self.feeds.len() {
            let Some(mut feed) = self.feeds.pop_front_if(|_| !more || buffer.len() < self.send_bytes) else { break };
            let written = feed.poll_write(context, &self.former, self.send_bytes, buffer);
            more |= written.is_ready();
            self.feeds.extend((written != Poll::Ready(false)).then_some(feed));
        }
        more
    }

    /// Writes a page of the next replay that has one. More wait until the worker's other connections have had a
    /// turn, since a filter that passes nothing would never fill the socket.
    fn write_replay(&mut self, context: &mut Context<'_>, buffer: &mut Vec<u8>) {
        for _ in 0..self.replays.len() {
            let written = self.replays[0].poll_write(context, &self.former, buffer);
            match written {
                Poll::Ready(false) => drop(self.replays.pop_front()),
                _ => self.replays.rotate_left(1),
            }
            if written.is_ready() {
                let _ = pin!(tokio::task::yield_now()).poll(context);
                return;
            }
        }
    }

    fn poll_finish_sending(&mut self, context: &mut Context<'_>, transport: &Transport) -> Poll<Result<(), End>> {
        let mut tail = self.unsent_body();
        let before = transport.unsent() + tail.len();
        let sent = transport.poll_send(context, &mut tail).map_err(|_| End::Gone)?;
        let left = tail.len();
        if let Some(large) = &mut self.large {
            large.bytes_left = left;
        }
        if sent.is_pending() && transport.unsent() + left < before {
            // A slow reader of a large parcel is not a stalled one.
            self.inbox.delivered(0);
        }
        ready!(sent);
        if self.large.take().is_some() {
            transport.output().extend_from_slice(b"\r\n");
            return self.poll_finish_sending(context, transport);
        }
        if self.unconfirmed > 0 {
            self.inbox.delivered(std::mem::take(&mut self.unconfirmed));
        }
        Poll::Ready(Ok(()))
    }

    fn unsent_body(&self) -> &[u8] {
        let Some((large, first)) = self.large.as_ref().zip(self.inbox.parcel().first()) else { return &[] };
        let body = large.converted.as_ref().map_or(first.event().body, Json::text);
        &body[body.len() - large.bytes_left..]
    }

    fn events_before_next_step(&self) -> usize {
        self.steps.front().map_or(usize::MAX, |(place, _)| (place - self.passed) as usize)
    }

    fn write_due_steps(&mut self, buffer: &mut Vec<u8>) {
        while let Some((_, step)) = self.steps.pop_front_if(|(place, _)| *place <= self.passed) {
            match step {
                Step::Say(line) => buffer.extend_from_slice(line.as_bytes()),
                Step::Forget(tag) => self.subscriptions.forget(tag),
            }
        }
    }

    /// Writes from the front of the parcel. What needs more than appending waits to be the first.
    fn write_messages(&mut self, buffer: &mut Vec<u8>) {
        let mut count = 0;
        let mut refusal = None;
        let mut deliveries = self.inbox.parcel().iter().peekable();
        let (mut previous, mut sids, mut extra, mut block) =
            (PreviousHead::default(), Vec::new(), Vec::new(), Vec::new());
        while buffer.len() < SEND_BYTES.end
            && let Some(delivery) = deliveries.next()
        {
            let (event, mut sid, mut copies) = (delivery.event(), self.subscriptions.sid(delivery.tag()), 1);
            if self.merges && deliveries.peek().is_some_and(Delivery::is_repeat) {
                sids.clear();
                sids.extend_from_slice(sid);
                while let Some(repeat) = deliveries.next_if(Delivery::is_repeat) {
                    sids.extend([b",", self.subscriptions.sid(repeat.tag())].concat());
                    copies += 1;
                }
                sid = &sids;
            } else if is_bare(&event) && delivery.missed() == 0 && self.former.passes(event.format) {
                previous.write(&self.former, &delivery, sid, &mut block, buffer);
                buffer.extend_from_slice(event.body);
                buffer.extend_from_slice(b"\r\n");
                count += 1;
                continue;
            }
            let converted = match self.former.convert(&delivery) {
                Ok(converted) => converted,
                Err(_) if count > 0 => break,
                Err(error) => {
                    refusal = Some((copies, error));
                    break;
                }
            };
            extra.clear();
            let frame = self.former.frame(&delivery, converted.as_ref(), &mut extra, &mut block);
            if frame.body.len() < UNCOPIED_BYTES_MIN {
                frame.write_line(Some(sid), buffer);
                frame.write_payload(buffer);
                count += copies;
                continue;
            }
            if count == 0 {
                frame.write_line(Some(sid), buffer);
                buffer.extend_from_slice(frame.headers);
                self.large = Some(LargeBody { bytes_left: frame.body.len(), converted });
                count = copies;
            }
            break;
        }
        drop(deliveries);
        self.unconfirmed = count;
        self.passed += count as u64;
        if let Some((copies, error)) = refusal {
            self.inbox.dropped(copies, DropReason::Refused, &error.to_string());
            self.passed += copies as u64;
        }
        if self.large.is_none() {
            self.write_due_steps(buffer);
        }
    }

    /// Ends the subscriber, and leaves in the transport's output the rest of any message begun.
    pub(crate) fn close(mut self, reason: DropReason, transport: &Transport) {
        if self.large.is_some() {
            transport.output().extend([self.unsent_body(), b"\r\n"].concat());
        }
        self.subscriber().close(reason);
        self.inbox.dropped(
            self.unconfirmed,
            DropReason::Unconfirmed,
            "the connection ended while they were being sent",
        );
    }
}

#[inline]
fn is_bare(event: &Event<'_>) -> bool {
    event.reply.is_empty() && event.body.len() < UNCOPIED_BYTES_MIN
}

/// The last bare message, and where in the buffer its line and headers are. The next one's are often the same.
#[derive(Default)]
struct PreviousHead<'a> {
    event: Event<'a>,
    tag: u32,
    start: usize,
    block: std::ops::Range<usize>,
}

impl<'a> PreviousHead<'a> {
    #[inline(always)]
    fn write(
        &mut self,
        former: &Former,
        delivery: &Delivery<'a>,
        sid: &[u8],
        block: &mut Vec<u8>,
        buffer: &mut Vec<u8>,
    ) {
        let (event, tag, start) = (delivery.event(), delivery.tag(), buffer.len());
        let has_same_headers = event.format == self.event.format
            && event.headers.len() == self.event.headers.len()
            && (event.headers.is_empty() || event.headers == self.event.headers);
        if has_same_headers
            && std::ptr::eq(self.event.subject, event.subject)
            && (self.tag, self.event.body.len()) == (tag, event.body.len())
        {
            return buffer.extend_from_within(self.start..self.block.end);
        }
        block.clear();
        if !has_same_headers {
            former.frame(delivery, None, &mut Vec::new(), block);
        } else if !self.block.is_empty() {
            block.extend_from_slice(&buffer[self.block.clone()]);
        }
        Frame { subject: event.subject, reply: b"", headers: block, body: event.body }.write_line(Some(sid), buffer);
        *self = Self { event, tag, start, block: buffer.len()..buffer.len() + block.len() };
        if !block.is_empty() {
            buffer.extend_from_slice(block);
        }
    }
}
