//! A connection's attachment to a durable subscriber.

use std::borrow::Cow;
use std::io::Write;
use std::task::{Context, Poll};
use std::time::Duration;

use bellwire_core::subject::Pattern;
use bellwire_core::{Ack, Delivery, DropReason, Inbox, LANE_NUMBERS, Load, Timer};
use bellwire_net::{Alarm, Runtime};
use bellwire_store::{Named, Stream};
use foldhash::HashMap;

use super::{
    ACK_PREFIX, IDS_HEADER, KIND, Pace, QUEUE_PREFIX, REPLY_HEADER, RESENT_HEADER, TAKEN_OVER, error_message, follower,
    restart_timeout,
};
use crate::codec::{Frame, headers};
use crate::form::Former;
use crate::service::Server;
use crate::streams::{NUMBER_HEADER, STREAM_HEADER};
use crate::{errors, reserved};

/// How often a follower that has lost the right to its pattern looks whether that is back.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Feed {
    pub(crate) sid: Box<[u8]>,
    pub(crate) name: String,
    /// It is `None` if there is no such subscriber, which the client has yet to be told.
    attachment: Option<Attachment>,
    /// How many messages it has had, and may have.
    sent: u64,
    pub(crate) messages_max: u64,
}

struct Attachment {
    inbox: Inbox,
    alarm: Alarm,
    /// Subscription ids by tag.
    ids: HashMap<u32, String>,
    /// The pattern of a subscriber that follows a stream.
    followed: Option<Pattern>,
    /// It is dropped after the inbox, when the subscriber has become inactive.
    leaving: Leaving,
    /// True while a newer client has the queue.
    is_standing_by: bool,
}

struct Leaving {
    named: Named,
    runtime: Runtime,
}

impl Drop for Leaving {
    fn drop(&mut self) {
        restart_timeout(&self.runtime, &self.named);
    }
}

fn join(named: &Named) -> Inbox {
    // What was revoked before now is in the answer to `open`, and may have come back.
    named.subscriber().take_revoked();
    named.subscriber().join(Pace::of(&named.memo()).window())
}

impl Feed {
    pub(crate) fn attach(server: &Server, name: &[u8], sid: &[u8]) -> Self {
        let name = String::from_utf8_lossy(name).into_owned();
        let attachment = server.store.find(KIND, &name).map(|named| Attachment {
            inbox: join(&named),
            alarm: Alarm::default(),
            ids: HashMap::default(),
            followed: follower::pattern_of(&named),
            leaving: Leaving { named, runtime: server.runtime.clone() },
            is_standing_by: false,
        });
        Self { sid: sid.into(), name, attachment, sent: 0, messages_max: u64::MAX }
    }

    /// Acts on `ack` if this feed is attached to `named`, and has the message out. Returns whether it did.
    pub(super) fn acknowledge(&self, named: &Named, number: u64, ack: Ack) -> bool {
        let is_holder = |Attachment { inbox, .. }: &Attachment| {
            inbox.subscriber() == named.subscriber() && inbox.acknowledge(number, ack)
        };
        self.attachment.as_ref().is_some_and(is_holder)
    }

    /// Appends about `bytes` of messages. It is ready with whether the feed goes on.
    pub(crate) fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        former: &Former,
        bytes: usize,
        buffer: &mut Vec<u8>,
    ) -> Poll<bool> {
        // The subscriber's own subscriptions are suspended, and the attachment goes on.
        let receiving = self.attachment.as_ref().filter(|attachment| !attachment.is_standing_by);
        for pattern in receiving.map(Attachment::take_revoked).unwrap_or_default() {
            buffer.extend(errors::subscription_denied(pattern.as_bytes(), b"", None).bytes());
        }
        let limit =
            Load { events: self.messages_max.saturating_sub(self.sent).try_into().unwrap_or(usize::MAX), bytes };
        let why = match self
            .attachment
            .as_mut()
            .filter(|_| limit.events > 0)
            .map(|attachment| attachment.poll_take(context, limit))
        {
            Some(Poll::Ready(Ok(()))) => {
                self.write_messages(former, buffer);
                return Poll::Ready(true);
            }
            Some(Poll::Pending) => return Poll::Pending,
            None if limit.events == 0 => return Poll::Ready(false),
            Some(Poll::Ready(Err(DropReason::Shutdown))) => return Poll::Ready(false),
            Some(Poll::Ready(Err(DropReason::Replaced))) => TAKEN_OVER,
            Some(Poll::Ready(Err(_))) => "has been deleted",
            None => "does not exist",
        };
        let (line, body) = error_message(&format!("the durable subscriber {} {why}", self.name));
        let (subject, mut block) = (format!("{QUEUE_PREFIX}{}", self.name), Vec::new());
        if former.takes_headers {
            headers::write_block(line.as_bytes(), [b""; 2], &mut block);
        }
        let frame = Frame { subject: subject.as_bytes(), reply: b"", headers: &block, body: body.as_bytes() };
        frame.write_line(Some(&self.sid), buffer);
        frame.write_payload(buffer);
        Poll::Ready(why == TAKEN_OVER)
    }

    /// Copies of one event go as one message, which is acknowledged once.
    fn write_messages(&mut self, former: &Former, buffer: &mut Vec<u8>) {
        let Some(Attachment { inbox, ids, leaving, .. }) = &mut self.attachment else { return };
        let mut reply = format!("{ACK_PREFIX}{}.", self.name).into_bytes();
        let (prefix, mut matched, mut extra, mut block) = (reply.len(), String::new(), Vec::new(), Vec::new());
        let (stream, mut copied) = (leaving.named.stream().map(Stream::name), Vec::new());
        let (mut count, mut refusal) = (0, None);
        let mut deliveries = inbox.parcel().iter().peekable();
        while let Some(delivery) = deliveries.next() {
            let mut copies = 0;
            matched.clear();
            for copy in [delivery].into_iter().chain(std::iter::from_fn(|| deliveries.next_if(Delivery::is_repeat))) {
                let id = || leaving.named.interest(copy.tag()).unwrap_or_default().memo;
                matched.extend([if copies > 0 { "," } else { "" }, ids.entry(copy.tag()).or_insert_with(id)]);
                copies += 1;
            }
            let converted = match former.convert(&delivery) {
                Ok(converted) => converted,
                Err(error) => {
                    refusal = Some((copies, error));
                    break;
                }
            };
            let event = delivery.event();
            extra.clear();
            let own_headers = if let Some(stream) = stream {
                // As in a replay, the reply subject is left out: it was for the publisher's receipt.
                let _ = write!(extra, "{STREAM_HEADER}: {stream}\r\n");
                // A higher number is that of a dead letter which was retried, and is not the stream's.
                if delivery.number() < LANE_NUMBERS {
                    let _ = write!(extra, "{NUMBER_HEADER}: {}\r\n", delivery.number());
                }
                let is_reserved = |name: &[u8]| reserved::in_stream(name) || reserved::in_durable(name);
                reserved::copy_others(&event, is_reserved, &mut copied);
                Cow::Borrowed(&copied[..])
            } else {
                if matched != "0" {
                    let _ = write!(extra, "{IDS_HEADER}: {matched}\r\n");
                }
                if !event.reply.is_empty() {
                    extra.extend([REPLY_HEADER.as_bytes(), b": ", event.reply, b"\r\n"].concat());
                }
                reserved::for_queue(&event)
            };
            if delivery.sent_before() > 0 {
                let _ = write!(extra, "{RESENT_HEADER}: {}\r\n", delivery.sent_before());
            }
            reply.truncate(prefix);
            reply.extend_from_slice(itoa::Buffer::new().format(delivery.number()).as_bytes());
            let frame = former.frame_with(&delivery, &own_headers, converted.as_ref(), &mut extra, &mut block);
            let frame = Frame { reply: &reply, ..frame };
            frame.write_line(Some(&self.sid), buffer);
            frame.write_payload(buffer);
            (count, self.sent) = (count + copies, self.sent + 1);
        }
        drop(deliveries);
        inbox.sent(count);
        if let Some((copies, error)) = refusal {
            inbox.dropped(copies, DropReason::Refused, &error.to_string());
        }
    }
}

impl Attachment {
    /// A follower's pattern, while it lacks the right to that.
    fn denied_pattern(&self) -> Option<&Pattern> {
        self.followed.as_ref().filter(|pattern| !self.inbox.subscriber().may_subscribe(pattern))
    }

    /// The patterns that a reload has suspended since the last call.
    fn take_revoked(&self) -> Vec<Pattern> {
        let Some(revoked) = self.inbox.subscriber().take_revoked() else { return Vec::new() };
        revoked.into_iter().map(|(_, pattern)| pattern).chain(self.denied_pattern().cloned()).collect()
    }

    /// It fails with [`DropReason::Replaced`] once for each takeover, and goes on when the newer client has left.
    fn poll_take(&mut self, context: &mut Context<'_>, limit: Load) -> Poll<Result<(), DropReason>> {
        if self.is_standing_by && !self.inbox.is_replaced() {
            self.is_standing_by = false;
            // As when it joined, what was revoked before now may have come back.
            self.inbox.subscriber().take_revoked();
        }
        loop {
            let deadline =
                if self.inbox.parcel().is_empty() { self.inbox.resend_overdue(self.alarm.now()) } else { None };
            let taken = self.inbox.poll_take(context, limit);
            match taken {
                Poll::Ready(Ok(())) => self.is_standing_by = false,
                Poll::Ready(Err(reason)) => self.is_standing_by = reason == DropReason::Replaced,
                Poll::Pending => {}
            }
            // The store reads no more for it, but some events may have been read before it lost the right.
            let (taken, deadline) = if taken == Poll::Ready(Ok(())) && self.denied_pattern().is_some() {
                (Poll::Pending, Some(self.alarm.now() + RECHECK_INTERVAL))
            } else {
                (taken, deadline.filter(|_| taken.is_pending()))
            };
            if deadline.is_none_or(|deadline| self.alarm.poll_until(context, deadline).is_pending()) {
                return taken;
            }
        }
    }
}
