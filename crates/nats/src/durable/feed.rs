//! A connection's attachment to a durable subscriber.

use std::borrow::Cow;
use std::io::Write;
use std::task::{Context, Poll};

use bellwire_core::{Ack, Delivery, DropReason, Inbox, Load, Timer};
use bellwire_net::{Alarm, Runtime};
use bellwire_store::Named;
use foldhash::HashMap;

use super::{
    ACK_PREFIX, ERROR_HEADER, IDS_HEADER, KIND, Pace, QUEUE_PREFIX, REPLY_HEADER, RESENT_HEADER, TAKEN_OVER,
    error_message, restart_timeout,
};
use crate::codec::{Frame, headers};
use crate::errors;
use crate::form::Former;
use crate::service::Server;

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
        let revoked = receiving.and_then(|attachment| attachment.inbox.subscriber().take_revoked());
        for (_, pattern) in revoked.unwrap_or_default() {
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
            if matched != "0" {
                let _ = write!(extra, "{IDS_HEADER}: {matched}\r\n");
            }
            if !event.reply.is_empty() {
                extra.extend([REPLY_HEADER.as_bytes(), b": ", event.reply, b"\r\n"].concat());
            }
            if delivery.sent_before() > 0 {
                let _ = write!(extra, "{RESENT_HEADER}: {}\r\n", delivery.sent_before());
            }
            reply.truncate(prefix);
            reply.extend_from_slice(itoa::Buffer::new().format(delivery.number()).as_bytes());
            let own_headers = without_brokers_headers(event.headers);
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

/// A publisher's headers, less those by which the broker speaks to a durable subscriber. A forged reply
/// subject, for one, would have the subscriber publish wherever the publisher liked.
fn without_brokers_headers(headers: &[u8]) -> Cow<'_, [u8]> {
    let is_brokers = |line: &[u8]| {
        let name = line.split(|&byte| byte == b':').next().unwrap_or_default().trim_ascii();
        [IDS_HEADER, REPLY_HEADER, RESENT_HEADER, ERROR_HEADER]
            .iter()
            .any(|own| name.eq_ignore_ascii_case(own.as_bytes()))
    };
    let lines = || headers.split_inclusive(|&byte| byte == b'\n');
    if lines().any(is_brokers) {
        Cow::Owned(lines().filter(|line| !is_brokers(line)).flatten().copied().collect())
    } else {
        Cow::Borrowed(headers)
    }
}

impl Attachment {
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
            let deadline = deadline.filter(|_| taken.is_pending());
            if deadline.is_none_or(|deadline| self.alarm.poll_until(context, deadline).is_pending()) {
                return taken;
            }
        }
    }
}
