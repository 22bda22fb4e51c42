//! The operations other than publishing.

use std::borrow::Cow;

use bellwire_core::value::Value;
use bellwire_core::{Action, Batch, Event, SubscribeError};

use super::{Inbound, denial};
use crate::codec::{BELLWIRE_FIELD, BINARY_FIELD, ClientOp, Violation, headers};
use crate::connection::End;
use crate::durable::{self, Feed};
use crate::filters;
use crate::outbound::Outbound;

/// The most durable subscribers that one connection may be attached to.
const FEEDS_MAX: usize = 1024;
const TOO_MANY_SUBSCRIPTIONS: &str = "-ERR 'maximum subscriptions exceeded'\r\n";

impl Inbound {
    pub(super) fn control(&mut self, operation: ClientOp<'_>, outbound: &mut Outbound) -> Result<(), End> {
        match operation {
            ClientOp::Connect(options) => self.connect(options, outbound)?,
            ClientOp::Unsubscribe { sid, after } => {
                outbound.subscriptions.remove(&self.subscriber, sid, after);
                outbound.feeds.iter_mut().filter(|feed| *feed.sid == *sid).for_each(|feed| feed.messages_max = after);
                outbound.feeds.retain(|feed| feed.messages_max > 0);
            }
            ClientOp::Subscribe { pattern, group, sid } => {
                if let Err(line) = self.subscribe(pattern, group, sid, outbound) {
                    self.confirmations.say(line, outbound);
                    return Ok(());
                }
            }
            ClientOp::Ping => self.pong("PONG\r\n".into(), outbound),
            ClientOp::Pong | ClientOp::Ignored | ClientOp::Publish(..) => {}
        }
        if self.verbose && !matches!(operation, ClientOp::Ping | ClientOp::Pong | ClientOp::Ignored) {
            self.confirmations.say("+OK\r\n", outbound);
        }
        Ok(())
    }

    /// The error is the line to answer with.
    fn subscribe(
        &self,
        subject: &[u8],
        group: &[u8],
        sid: &[u8],
        outbound: &mut Outbound,
    ) -> Result<(), Cow<'static, str>> {
        if outbound.subscriptions.is_live(&self.subscriber, sid) || outbound.feeds.iter().any(|feed| *feed.sid == *sid)
        {
            return Ok(());
        }
        if let Some(name) = subject.strip_prefix(durable::QUEUE_PREFIX.as_bytes()) {
            if !self.server.shell.hub().allows(&self.identity, Action::Subscribe, [subject])
                || durable::is_anothers(&self.server, &self.identity, name)
            {
                return Err(denial("Subscription", subject).into());
            }
            if outbound.feeds.len() >= FEEDS_MAX {
                return Err(TOO_MANY_SUBSCRIPTIONS.into());
            }
            outbound.feeds.push_back(Feed::attach(&self.server.shell, &self.server.store, name, sid));
            return Ok(());
        }
        let mut subscription = filters::subscription(subject).ok_or("-ERR 'Invalid Subject'\r\n")?;
        subscription.group = (!group.is_empty()).then(|| group.into());
        outbound.subscriptions.add(&self.subscriber, sid, subscription).map_err(|error| match error {
            SubscribeError::Denied => denial("Subscription", subject).into(),
            _ => TOO_MANY_SUBSCRIPTIONS.into(),
        })
    }

    fn connect(&mut self, json: &[u8], outbound: &mut Outbound) -> Result<(), End> {
        let Ok(options @ Value::Fields(_)) = Value::from_json(json) else { return Err(Violation::BadArguments.into()) };
        let flag = |name, default| match options.field(name) {
            None | Some(Value::Null) => Ok(default),
            Some(Value::Bool(flag)) => Ok(*flag),
            Some(_) => Err(Violation::BadArguments),
        };
        (self.verbose, self.pedantic) = (flag("verbose", true)?, flag("pedantic", true)?);
        (outbound.former.takes_headers, outbound.merges) = (flag("headers", false)?, flag(BELLWIRE_FIELD, false)?);
        outbound.former.takes_binary = flag(BINARY_FIELD, false)? && outbound.former.takes_headers;
        let (echo, no_responders) = (flag("echo", true)?, flag("no_responders", false)?);
        match options.field("protocol") {
            None | Some(Value::Null | Value::I64(0 | 1)) => {}
            Some(Value::I64(_)) => return Err(End::Told("invalid client protocol")),
            Some(_) => return Err(Violation::BadArguments.into()),
        }
        if no_responders && !outbound.former.takes_headers {
            return Err(End::Told("no responders requires headers support"));
        }
        if !echo {
            self.subscriber.set_deaf_to(Some(&self.channel));
        }
        if no_responders {
            self.channel.on_unanswered(self.subscriber.clone(), write_no_responders);
        }
        Ok(())
    }
}

fn write_no_responders(request: Event<'_>, notices: &mut Batch) {
    let (block, mut scratch) = ([b"NATS/1.0 503\r\nNats-Subject: ", request.subject, b"\r\n\r\n"].concat(), Vec::new());
    // A reply subject that no batch takes has no subscription either.
    let _ = notices.push(Event { headers: headers::to_core(&block, &mut scratch), ..Event::new(request.reply, b"") });
}
