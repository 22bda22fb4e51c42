//! What a client's operations do.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bellwire_core::subject;
use bellwire_core::value::Value;
use bellwire_core::{
    Action, Admission, Batch, Channel, Charge, DropReason, Event, Identity, SubscribeError, Subscriber, Ticket,
};
use bellwire_net::Shell;

use crate::codec::{BELLWIRE_FIELD, ClientOp, Frame, Violation, headers};
use crate::connection::End;
use crate::filters;
use crate::outbound::Outbound;

/// Reading pauses while this much waits for room in the connection's channel.
const WAITING_BYTES_MAX: usize = 1 << 20;

pub(crate) struct Inbound {
    shell: Shell,
    identity: Identity,
    subscriber: Subscriber,
    channel: Channel,
    payload_bytes_max: usize,
    verbose: bool,
    pedantic: bool,
    /// The messages parsed since the last operation of another kind.
    batch: Batch,
    waiting: VecDeque<(Ticket, usize)>,
    waiting_charge: Charge,
    /// The broker is stopping and has refused messages, so no `PONG` may suggest otherwise.
    refused: bool,
}

impl Inbound {
    pub(crate) fn new(shell: &Shell, subscriber: Subscriber, channel: Channel, payload_bytes_max: usize) -> Self {
        Self {
            shell: shell.clone(),
            identity: subscriber.options().identity.clone(),
            subscriber,
            channel,
            payload_bytes_max,
            verbose: true,
            pedantic: true,
            batch: Batch::default(),
            waiting: VecDeque::new(),
            waiting_charge: shell.inbound().charge(0),
            refused: false,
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

    pub(crate) fn is_paused(&self) -> bool {
        let bytes_max = || WAITING_BYTES_MAX.min(self.shell.inbound().allowance());
        self.refused || !self.waiting.is_empty() && self.waiting_charge.bytes() >= bytes_max()
    }

    /// Performs the whole operations in `input`, and returns their length.
    pub(crate) fn handle(&mut self, input: &[u8], outbound: &mut Outbound) -> Result<usize, End> {
        let mut rest = input;
        let handled = self.handle_each(&mut rest, outbound);
        self.publish_batch();
        handled.map(|()| input.len() - rest.len())
    }

    fn handle_each(&mut self, rest: &mut &[u8], outbound: &mut Outbound) -> Result<(), End> {
        while let Some((operation, length)) = ClientOp::parse(rest, self.payload_bytes_max)? {
            match operation {
                ClientOp::Publish(_, true) if !outbound.takes_headers => return Err(Violation::BadArguments.into()),
                ClientOp::Publish(frame, _) => {
                    if self.batch.is_empty() && !self.verbose {
                        self.batch = Batch::with_capacity(rest.len() / length, rest.len());
                    }
                    self.publish(&frame, outbound);
                }
                _ => {
                    self.publish_batch();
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
        if (unusual || !self.shell.hub().allows(&self.identity, Action::Publish, [frame.subject]))
            && !self.vet(frame, outbound)
        {
            return;
        }
        let mut scratch = Vec::new();
        let headers = headers::to_core(frame.headers, &mut scratch);
        let event = Event { subject: frame.subject, reply: frame.reply, headers, body: frame.body, ..Event::default() };
        if let Err(error) = self.batch.push(event) {
            self.publish_batch();
            self.channel.drop_unpublishable(event, &error.to_string());
        }
    }

    /// Says what is due before a message, and returns whether it is to be routed.
    #[cold]
    fn vet(&mut self, frame: &Frame<'_>, outbound: &mut Outbound) -> bool {
        let mut say = |inbound: &mut Self, line: Cow<'static, str>| {
            inbound.publish_batch();
            outbound.say(line);
        };
        let is_wildcard = |token: &[u8]| token == b"*" || token == b">";
        if self.pedantic
            && (subject::check(frame.subject).is_err() || frame.subject.split(|&byte| byte == b'.').any(is_wildcard))
        {
            say(self, "-ERR 'Invalid Publish Subject'\r\n".into());
        }
        if !self.shell.hub().allows(&self.identity, Action::Publish, [frame.subject]) {
            say(self, denial("Publish", frame.subject).into());
            return false;
        }
        if self.verbose {
            say(self, "+OK\r\n".into());
        }
        let for_the_broker = frame.subject == filters::REQUEST_SUBJECT.as_bytes();
        if for_the_broker
            && let Ok(answer) = Batch::of(Event::new(frame.reply, &filters::answer(frame.body).to_string()))
        {
            self.channel.notify(&self.subscriber, answer);
        }
        !for_the_broker
    }

    fn publish_batch(&mut self) {
        let (load, batch) = (self.batch.load(), std::mem::take(&mut self.batch));
        if load.events == 0 {
            return;
        }
        match self.channel.publish(&self.identity, batch) {
            Ok(Admission::Accepted) => {}
            Ok(Admission::Waiting(ticket)) => {
                self.waiting_charge.set(self.waiting_charge.bytes() + load.bytes);
                self.waiting.push_back((ticket, load.bytes));
            }
            Err(refusal) => {
                self.channel.count_dropped(load.events, DropReason::Shutdown, &refusal.to_string());
                self.refused = true;
            }
        }
    }

    fn control(&mut self, operation: ClientOp<'_>, outbound: &mut Outbound) -> Result<(), End> {
        match operation {
            ClientOp::Connect(options) => self.connect(options, outbound)?,
            ClientOp::Unsubscribe { sid, after } => outbound.subscriptions.remove(&self.subscriber, sid, after),
            ClientOp::Subscribe { pattern, group, sid } => {
                if let Err(line) = self.subscribe(pattern, group, sid, outbound) {
                    outbound.say(line);
                    return Ok(());
                }
            }
            ClientOp::Ping => outbound.say("PONG\r\n"),
            ClientOp::Pong | ClientOp::Ignored | ClientOp::Publish(..) => {}
        }
        if self.verbose && !matches!(operation, ClientOp::Ping | ClientOp::Pong | ClientOp::Ignored) {
            outbound.say("+OK\r\n");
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
        if outbound.subscriptions.is_live(&self.subscriber, sid) {
            return Ok(());
        }
        let mut subscription = filters::subscription(subject).ok_or("-ERR 'Invalid Subject'\r\n")?;
        subscription.group = (!group.is_empty()).then(|| group.into());
        outbound.subscriptions.add(&self.subscriber, sid, subscription).map_err(|error| match error {
            SubscribeError::Denied => denial("Subscription", subject).into(),
            _ => "-ERR 'maximum subscriptions exceeded'\r\n".into(),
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
        (outbound.takes_headers, outbound.merges) = (flag("headers", false)?, flag(BELLWIRE_FIELD, false)?);
        let (echo, no_responders) = (flag("echo", true)?, flag("no_responders", false)?);
        match options.field("protocol") {
            None | Some(Value::Null | Value::I64(0 | 1)) => {}
            Some(Value::I64(_)) => return Err(End::Told("invalid client protocol")),
            Some(_) => return Err(Violation::BadArguments.into()),
        }
        if no_responders && !outbound.takes_headers {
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
