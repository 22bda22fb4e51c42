//! A client's operations, and how its messages are published.

mod control;
mod permissions;
mod requests;

use std::borrow::Cow;
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bellwire_core::subject;
use bellwire_core::value::binary;
use bellwire_core::{
    Admission, Batch, Channel, Charge, DropReason, Event, Format, Identity, Refusal, Subscriber, Ticket,
};
use bellwire_store::{Named, Published};

use crate::claims::Claims;
use crate::codec::{ClientOp, Frame, Violation, headers};
use crate::confirmations::{Confirmations, Pending};
use crate::connection::End;
use crate::durable::Answer;
use crate::errors;
use crate::outbound::Outbound;
use crate::service::Server;
use crate::streams::backup::BackupSession;
use crate::streams::receipts;

/// Reading pauses while this much waits for room in the connection's channel, or for the disk.
const WAITING_BYTES_MAX: usize = 1 << 20;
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
    backup: BackupSession,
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
            waiting_charge: server.runtime.inbound().charge(0),
            confirmations: Confirmations::default(),
            claims: Claims::new(server.clone()),
            backup: BackupSession::default(),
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
        self.confirmations.poll(context, &self.channel, outbound, &self.server.throttled_log)
    }

    pub(crate) fn is_paused(&self) -> bool {
        let bytes_max = || WAITING_BYTES_MAX.min(self.server.runtime.inbound().allowance());
        let unconfirmed_max = || if self.server.runtime.hub().budget().is_tight() { 0 } else { WAITING_BYTES_MAX };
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
        if self.pedantic && (subject::check(frame.subject).is_err() || subject::has_wildcard(frame.subject)) {
            self.say_in_order(errors::line("Invalid Publish Subject"), outbound);
        }
        if let Err(line) = self.check_publish(frame) {
            return self.say_in_order(line, outbound);
        }
        if (self.verbose || frame.subject.starts_with(b"$")) && !self.confirm_and_serve(frame, outbound) {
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

    /// Writes `line` after whatever the messages before it call for.
    #[cold]
    fn say_in_order(&mut self, line: impl Into<Cow<'static, str>>, outbound: &mut Outbound) {
        self.publish_batch(outbound);
        self.confirmations.say(line, outbound);
    }

    /// Confirms a message to a verbose client, and acts on it if it is for the broker. Returns whether it is to be routed.
    #[cold]
    fn confirm_and_serve(&mut self, frame: &Frame<'_>, outbound: &mut Outbound) -> bool {
        if self.verbose {
            self.say_in_order("+OK\r\n", outbound);
        }
        !subject::is_brokers_own(frame.subject) || !self.serve(frame, outbound)
    }

    fn publish_batch(&mut self, outbound: &mut Outbound) {
        let (load, batch) = (self.batch.load(), std::mem::take(&mut self.batch));
        if load.events == 0 {
            return;
        }
        let name = &self.subscriber.options().name;
        let misused = |header| {
            self.server
                .throttled_log
                .warn(format_args!("{name}: ignored a {header} header that is missing or not valid"))
        };
        match self.server.store.publish(&self.channel, &self.identity, batch, misused) {
            Ok(Published { admission, originals, duplicates }) => {
                for commit in originals {
                    self.confirmations.push(Pending::Originals(commit));
                }
                if let Admission::Waiting(mut ticket) = admission {
                    for storing in ticket.take_storing() {
                        self.confirmations.push(Pending::Events(storing));
                    }
                    if ticket.is_in_line() {
                        self.waiting_charge.set(self.waiting_charge.bytes() + load.bytes);
                        self.waiting.push_back((ticket, load.bytes));
                    }
                }
                for event in duplicates.iter() {
                    if let Some(body) = receipts::of_duplicate(&self.server.store, &event) {
                        self.confirmations.push(Pending::Answer(event.reply.into(), Answer::new(body)));
                    }
                }
            }
            // Its rights were taken away a moment ago.
            Err(refusal @ Refusal::Denied) => {
                self.channel.count_dropped(load.events, DropReason::Refused, &refusal.to_string());
                self.confirmations.say(errors::publish_denied(b">"), outbound);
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
}
