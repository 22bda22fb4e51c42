//! What a client's operations do.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bellwire_core::subject;
use bellwire_core::value::{Value, binary};
use bellwire_core::{
    Action, Admission, Batch, Channel, Charge, DropReason, Event, Format, Identity, Refusal, SubscribeError,
    Subscriber, Ticket,
};
use bellwire_net::STATUS_SUBJECT;
use bellwire_store::{Named, Published};

use crate::claims::{CLAIM_SUBJECT, Claims};
use crate::codec::{BELLWIRE_FIELD, BINARY_FIELD, ClientOp, Frame, Violation, headers};
use crate::confirmations::{Confirmations, Pending};
use crate::connection::End;
use crate::durable::{self, Answer, Feed};
use crate::filters;
use crate::outbound::Outbound;
use crate::service::{DEFINITIONS_SUBJECT, Server};

/// Reading pauses while this much waits for room in the connection's channel, or for the disk.
const WAITING_BYTES_MAX: usize = 1 << 20;
/// Answers can be far larger than their requests, so past this the rest of one read is refused.
const UNCONFIRMED_BYTES_MAX: usize = 32 << 20;
/// The most durable subscribers that one connection may be attached to.
const FEEDS_MAX: usize = 1024;
const TOO_MANY_SUBSCRIPTIONS: &str = "-ERR 'maximum subscriptions exceeded'\r\n";

pub(crate) struct Inbound {
    server: Arc<Server>,
    identity: Identity,
    subscriber: Subscriber,
    channel: Channel,
    verbose: bool,
    pedantic: bool,
    /// The messages parsed since the last operation of another kind.
    batch: Batch,
    waiting: VecDeque<(Ticket, usize)>,
    waiting_charge: Charge,
    confirmations: Confirmations,
    claims: Claims,
    /// `PING`s among the batch's messages. Their answers would wait for the disk anyway.
    pings_in_batch: usize,
    /// The durable subscriber that was last acknowledged to, and whether that was since the last `PING`.
    acknowledged: Option<Named>,
    has_acknowledged: bool,
    /// The broker is stopping and has refused messages, so no `PONG` may suggest otherwise.
    refused: bool,
}

impl Inbound {
    pub(crate) fn new(server: Arc<Server>, subscriber: Subscriber, channel: Channel) -> Self {
        Self {
            identity: subscriber.options().identity.clone(),
            subscriber,
            channel,
            verbose: true,
            pedantic: true,
            batch: Batch::default(),
            waiting: VecDeque::new(),
            waiting_charge: server.shell.inbound().charge(0),
            confirmations: Confirmations::default(),
            claims: Claims::new(server.clone()),
            pings_in_batch: 0,
            acknowledged: None,
            has_acknowledged: false,
            refused: false,
            server,
        }
    }

    /// Ready when no batch is waiting for the channel.
    pub(crate) fn poll_waiting(&mut self, context: &mut Context<'_>) -> Poll<()> {
        while let Some((ticket, bytes)) = self.waiting.front_mut() {
            let _ = ready!(Pin::new(ticket).poll(context));
            self.waiting_charge.set(self.waiting_charge.bytes() - *bytes);
            self.waiting.pop_front();
        }
        Poll::Ready(())
    }

    pub(crate) fn poll_confirm(&mut self, context: &mut Context<'_>, outbound: &mut Outbound) -> Poll<Result<(), End>> {
        self.confirmations.poll(context, &self.channel, outbound)
    }

    pub(crate) fn is_paused(&self) -> bool {
        let bytes_max = || WAITING_BYTES_MAX.min(self.server.shell.inbound().allowance());
        let unconfirmed_max = || if self.server.shell.hub().budget().is_tight() { 0 } else { WAITING_BYTES_MAX };
        self.refused
            || !self.waiting.is_empty() && self.waiting_charge.bytes() >= bytes_max()
            || !self.confirmations.is_empty() && self.confirmations.bytes() >= unconfirmed_max()
    }

    /// Performs the whole operations in `input`, and returns their length.
    pub(crate) fn handle(&mut self, input: &[u8], outbound: &mut Outbound) -> Result<usize, End> {
        let mut rest = input;
        let handled = self.handle_each(&mut rest, outbound);
        self.publish_batch(outbound);
        handled.map(|()| input.len() - rest.len())
    }

    fn handle_each(&mut self, rest: &mut &[u8], outbound: &mut Outbound) -> Result<(), End> {
        let payload_bytes_max = self.server.options.payload_bytes_max;
        while let Some((operation, length)) = ClientOp::parse(rest, payload_bytes_max)? {
            match operation {
                ClientOp::Publish(_, true) if !outbound.former.takes_headers => {
                    return Err(Violation::BadArguments.into());
                }
                ClientOp::Publish(frame, _) => {
                    if self.batch.is_empty() && !self.verbose && !frame.subject.starts_with(b"$") {
                        self.batch = Batch::with_capacity(rest.len() / length, rest.len());
                    }
                    self.publish(&frame, outbound);
                }
                ClientOp::Ping if !self.confirmations.is_empty() && !self.batch.is_empty() => self.pings_in_batch += 1,
                _ => {
                    self.publish_batch(outbound);
                    if !self.refused {
                        self.control(operation, outbound)?;
                    }
                }
            }
            *rest = &rest[length..];
        }
        Ok(())
    }

    #[inline]
    fn publish(&mut self, frame: &Frame<'_>, outbound: &mut Outbound) {
        let unusual = self.verbose || self.pedantic || frame.subject.starts_with(b"$");
        let is_allowed = || {
            self.batch.last_subject() == Some(frame.subject)
                || self.server.shell.hub().allows(&self.identity, Action::Publish, [frame.subject])
        };
        if (unusual || !is_allowed()) && !self.vet(frame, outbound) {
            return;
        }
        let mut scratch = Vec::new();
        let headers = headers::to_core(frame.headers, &mut scratch);
        let (headers, format) = match headers.strip_prefix(headers::BINARY_LINE) {
            Some(rest) if outbound.former.takes_binary => (rest, binary::FORMAT),
            _ => (headers, Format::BYTES),
        };
        let event = Event { reply: frame.reply, headers, format, ..Event::new(frame.subject, frame.body) };
        if let Err(error) = self.batch.push(event) {
            self.publish_batch(outbound);
            self.channel.drop_unpublishable(event, &error.to_string());
        }
    }

    /// Says what is due before a message, and returns whether it is to be routed.
    #[cold]
    fn vet(&mut self, frame: &Frame<'_>, outbound: &mut Outbound) -> bool {
        let mut say = |inbound: &mut Self, line: Cow<'static, str>| {
            inbound.publish_batch(outbound);
            inbound.confirmations.say(line, outbound);
        };
        if self.pedantic && (subject::check(frame.subject).is_err() || subject::has_wildcard(frame.subject)) {
            say(self, "-ERR 'Invalid Publish Subject'\r\n".into());
        }
        if !self.server.shell.hub().allows(&self.identity, Action::Publish, [frame.subject]) {
            say(self, denial("Publish", frame.subject).into());
            return false;
        }
        if self.verbose {
            say(self, "+OK\r\n".into());
        }
        !subject::is_brokers_own(frame.subject) || !self.serve(frame, outbound)
    }

    /// Acts on a message if it is for the broker itself, and returns whether it was.
    fn serve(&mut self, frame: &Frame<'_>, outbound: &mut Outbound) -> bool {
        let &Frame { subject, reply, body, .. } = frame;
        let answer = if let Some(rest) = subject.strip_prefix(durable::ACK_PREFIX.as_bytes()) {
            // What the client published before it acknowledged then reaches the disk no later.
            self.publish_batch(outbound);
            let awaited = durable::acknowledge(&self.server, &self.identity, rest, body, &mut self.acknowledged);
            self.has_acknowledged |= awaited;
            let Some(named) = self.acknowledged.as_ref().filter(|_| awaited) else {
                return reply.is_empty()
                    || self.answer(reply, Err("that message is not awaiting an acknowledgement".into()));
            };
            if reply.is_empty() {
                return true;
            }
            Ok(Answer { commit: self.server.store.sync(named), ..Value::fields([]).into() })
        } else if let Some(rest) = subject.strip_prefix(durable::REQUEST_PREFIX.as_bytes()) {
            self.publish_batch(outbound);
            self.unless_congested(|| {
                durable::answer(&self.server, &self.identity, rest, body).map_err(|error| error.to_string())
            })
        } else if subject == durable::PUBLISHER_SUBJECT.as_bytes() {
            self.publish_batch(outbound);
            let last = self.server.store.last_sequence(&self.identity, &String::from_utf8_lossy(body));
            Ok(Value::fields([("last", last.into())]).into())
        } else if subject == CLAIM_SUBJECT.as_bytes() {
            self.claims.take(body).map(|held| Value::fields([("held", held.into())]).into())
        } else if subject == DEFINITIONS_SUBJECT.as_bytes() {
            self.unless_congested(|| Ok(Value::fields([("adl", self.server.definitions.as_str().into())]).into()))
        } else if subject == STATUS_SUBJECT.as_bytes() {
            self.unless_congested(|| Ok(self.server.shell.status().into()))
        } else if subject == filters::REQUEST_SUBJECT.as_bytes() {
            Ok(filters::answer(body).into())
        } else {
            return false;
        };
        self.answer(reply, answer)
    }

    fn unless_congested(&self, answer: impl FnOnce() -> Result<Answer, String>) -> Result<Answer, String> {
        if self.confirmations.bytes() < UNCONFIRMED_BYTES_MAX {
            answer()
        } else {
            Err("too many answers are waiting".into())
        }
    }

    fn answer(&mut self, reply: &[u8], answer: Result<Answer, String>) -> bool {
        let answer = answer.unwrap_or_else(|error| Value::fields([("error", error.into())]).into());
        self.confirmations.push(Pending::Answer(reply.into(), answer));
        true
    }

    fn publish_batch(&mut self, outbound: &mut Outbound) {
        let (load, batch) = (self.batch.load(), std::mem::take(&mut self.batch));
        if load.events == 0 {
            return;
        }
        let name = &self.subscriber.options().name;
        let misused = |header| {
            self.server.complaints.warn(format_args!("{name}: ignored a {header} header that is missing or not valid"))
        };
        match self.server.store.publish(&self.channel, &self.identity, batch, misused) {
            Ok(Published { admission, originals }) => {
                originals.into_iter().for_each(|commit| self.confirmations.push(Pending::Originals(commit)));
                if let Admission::Waiting(mut ticket) = admission {
                    ticket
                        .take_storing()
                        .into_iter()
                        .for_each(|storing| self.confirmations.push(Pending::Events(storing)));
                    if ticket.is_in_line() {
                        self.waiting_charge.set(self.waiting_charge.bytes() + load.bytes);
                        self.waiting.push_back((ticket, load.bytes));
                    }
                }
            }
            // Its rights were taken away a moment ago.
            Err(refusal @ Refusal::Denied) => {
                self.channel.count_dropped(load.events, DropReason::Refused, &refusal.to_string());
                self.confirmations.say(denial("Publish", b">"), outbound);
            }
            Err(refusal) => {
                self.channel.count_dropped(load.events, DropReason::Shutdown, &refusal.to_string());
                self.refused = true;
            }
        }
        if let pings @ 1.. = std::mem::take(&mut self.pings_in_batch)
            && !self.refused
        {
            self.pong("PONG\r\n".repeat(pings).into(), outbound);
        }
    }

    fn pong(&mut self, lines: Cow<'static, str>, outbound: &mut Outbound) {
        if let Some(named) = self.acknowledged.as_ref().filter(|_| std::mem::take(&mut self.has_acknowledged)) {
            self.confirmations.push(Pending::Acknowledgements(self.server.store.sync(named)));
        }
        self.confirmations.say(lines, outbound);
    }

    fn control(&mut self, operation: ClientOp<'_>, outbound: &mut Outbound) -> Result<(), End> {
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

fn denial(what: &str, subject: &[u8]) -> String {
    format!("-ERR 'Permissions Violation for {what} to {:?}'\r\n", String::from_utf8_lossy(subject))
}
