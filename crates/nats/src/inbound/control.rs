//! The operations other than publishing.

use bellwire_core::{Batch, Event, SubscribeError};

use super::Inbound;
use crate::codec::{ClientOp, Violation, headers};
use crate::connection::End;
use crate::durable::{self, Feed};
use crate::handshake::Connect;
use crate::outbound::Outbound;
use crate::streams::{REPLAY_PREFIX, Replay};
use crate::{errors, filters};

/// The most durable subscribers that one connection may be attached to.
const FEEDS_MAX: usize = 1024;
/// The most replays on one connection. Each may hold a page of its stream.
const REPLAYS_MAX: usize = 64;

impl Inbound {
    pub(super) fn control(&mut self, operation: ClientOp<'_>, outbound: &mut Outbound) -> Result<(), End> {
        match operation {
            ClientOp::Connect(options) => self.connect(options, outbound)?,
            ClientOp::Unsubscribe { sid, after } => {
                outbound.subscriptions.remove(&self.subscriber, sid, after);
                for feed in outbound.feeds.iter_mut().filter(|feed| *feed.sid == *sid) {
                    feed.messages_max = after;
                }
                outbound.feeds.retain(|feed| feed.messages_max > 0);
                for replay in outbound.replays.iter_mut().filter(|replay| *replay.sid == *sid) {
                    replay.messages_max = after;
                }
                outbound.replays.retain(|replay| replay.messages_max > 0);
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
    fn subscribe(&self, subject: &[u8], group: &[u8], sid: &[u8], outbound: &mut Outbound) -> Result<(), String> {
        if outbound.subscriptions.is_live(&self.subscriber, sid)
            || outbound.feeds.iter().any(|feed| *feed.sid == *sid)
            || outbound.replays.iter().any(|replay| *replay.sid == *sid)
        {
            return Ok(());
        }
        if subject.starts_with(REPLAY_PREFIX.as_bytes()) {
            if outbound.replays.len() >= REPLAYS_MAX {
                return Err(errors::line(errors::TOO_MANY_SUBSCRIPTIONS));
            }
            let replay =
                Replay::start(&self.server, &self.identity, [subject, group, sid], &outbound.former, outbound.merges)?;
            outbound.replays.push_back(replay);
            return Ok(());
        }
        let denied = || errors::subscription_denied(subject, group, None);
        if let Some(name) = subject.strip_prefix(durable::QUEUE_PREFIX.as_bytes()) {
            if !self.may_attach(name) {
                return Err(denied());
            }
            if outbound.feeds.len() >= FEEDS_MAX {
                return Err(errors::line(errors::TOO_MANY_SUBSCRIPTIONS));
            }
            outbound.feeds.push_back(Feed::attach(&self.server, name, sid));
            return Ok(());
        }
        if filters::has_filter(subject) && !self.may_filter() {
            return Err(denied());
        }
        let mut subscription = filters::subscription(subject).ok_or_else(|| errors::line(errors::INVALID_SUBJECT))?;
        subscription.group = (!group.is_empty()).then(|| group.into());
        outbound.subscriptions.add(&self.subscriber, sid, subject, subscription).map_err(|error| match error {
            SubscribeError::Denied => denied(),
            _ => errors::line(errors::TOO_MANY_SUBSCRIPTIONS),
        })
    }

    fn connect(&mut self, json: &[u8], outbound: &mut Outbound) -> Result<(), End> {
        let options = Connect::parse(json).ok_or(Violation::BadArguments)?;
        (self.verbose, self.pedantic) = (options.verbose.unwrap_or(true), options.pedantic.unwrap_or(true));
        outbound.former.takes_headers = options.headers == Some(true);
        outbound.former.takes_binary = options.bellwire_binary == Some(true) && outbound.former.takes_headers;
        outbound.merges = options.bellwire == Some(true);
        if !matches!(options.protocol, None | Some(0 | 1)) {
            return Err(End::Told("invalid client protocol"));
        }
        if options.no_responders == Some(true) {
            if !outbound.former.takes_headers {
                return Err(End::Told("no responders requires headers support"));
            }
            self.channel.on_unanswered(self.subscriber.clone(), write_no_responders);
        }
        if options.echo == Some(false) {
            self.subscriber.set_deaf_to(Some(&self.channel));
        }
        Ok(())
    }
}

fn write_no_responders(request: Event<'_>, notices: &mut Batch) {
    let (block, mut scratch) = ([b"NATS/1.0 503\r\nNats-Subject: ", request.subject, b"\r\n\r\n"].concat(), Vec::new());
    // A reply subject that no batch takes has no subscription either.
    let _ = notices.push(Event { headers: headers::to_core(&block, &mut scratch), ..Event::new(request.reply, b"") });
}
