//! Traffic both ways on one connection to the cluster.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bellwire_core::subject::{Pattern, is_brokers_own};
use bellwire_core::{Admission, Batch, Delivery, DropReason, Event, Format, Identity, Load, Ticket, Timer};
use bellwire_net::{Alarm, ThrottledLog, Transport};

use super::Member;
use super::envelope::{self, Origin};
use super::handshake::{Connection, Info};
use crate::codec::{ARGUMENT_BYTES_MAX, ClientOp, Frame, ServerOp, headers};
use crate::streams::receipts;

/// A silent server is pinged after this long, and given up after as long again.
const SILENCE: Duration = Duration::from_secs(10);
const PARCEL: Load = Load { events: usize::MAX, bytes: 192 << 10 };

/// Why the connection has ended, or `None` because the broker is stopping.
type End = Option<String>;

struct Session<'a> {
    member: &'a mut Member,
    connection: Connection,
    group: String,
    /// How many events the server has been sent, how many of those it has confirmed, and how many each `PING` follows.
    sent: usize,
    confirmed: usize,
    pings: VecDeque<usize>,
    /// Reading pauses until the broker has taken what was last read.
    waiting: Option<Ticket>,
    alarm: Alarm,
    check_at: Instant,
    silences: u32,
    last_error: Option<String>,
    throttled_log: ThrottledLog,
}

/// Also gives how many events are in doubt.
pub(super) async fn run(member: &mut Member, connection: Connection) -> (End, usize) {
    let group = format!("bellwire-{:x}", u64::from_be_bytes(member.id));
    let (pings, alarm, throttled_log) = Default::default();
    let check_at = Instant::now() + SILENCE;
    let mut session = Session {
        member,
        connection,
        group,
        sent: 0,
        confirmed: 0,
        pings,
        waiting: None,
        alarm,
        check_at,
        silences: 0,
        last_error: None,
        throttled_log,
    };
    for (pattern, &sid) in &session.member.wanted {
        session.subscribe(pattern, sid);
    }
    let Err(end) = poll_fn(|context| session.poll_serve(context)).await;
    if end.is_none() {
        session.ping();
        let _ = tokio::time::timeout(Transport::LINGER, poll_fn(|context| session.poll_confirmed(context))).await;
    }
    (end.map(|cause| session.last_error.take().unwrap_or(cause)), session.sent - session.confirmed)
}

impl Session<'_> {
    fn poll_serve(&mut self, context: &mut Context<'_>) -> Poll<Result<std::convert::Infallible, End>> {
        if self.member.inbox.subscriber().poll_closed(context).is_ready() {
            return Poll::Ready(Err(None));
        }
        loop {
            let (wrote, read) = (self.poll_export(context)?, self.poll_import(context)?);
            if wrote.is_pending() && read.is_pending() {
                ready!(self.poll_silence(context))?;
            }
        }
    }

    fn poll_confirmed(&mut self, context: &mut Context<'_>) -> Poll<Result<(), End>> {
        while self.confirmed < self.sent {
            self.connection.transport.keep_sending(context).map_err(broken)?;
            ready!(self.poll_import(context))?;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_silence(&mut self, context: &mut Context<'_>) -> Poll<Result<(), End>> {
        ready!(self.alarm.poll_until(context, self.check_at));
        self.check_at = Instant::now() + SILENCE;
        if self.waiting.is_some() {
            // The server's pings are stuck behind messages, and it must not take us for dead.
            ClientOp::Pong.write(&mut self.connection.transport.output());
            return Poll::Ready(Ok(()));
        }
        self.silences += 1;
        self.ping();
        Poll::Ready(if self.silences > 1 { Err(Some("it does not answer".into())) } else { Ok(()) })
    }

    fn ping(&mut self) {
        self.pings.push_back(self.sent);
        ClientOp::Ping.write(&mut self.connection.transport.output());
    }

    fn subscribe(&self, pattern: &Pattern, sid: u64) {
        let (pattern, group, sid) = (pattern.as_bytes(), self.group.as_bytes(), sid.to_string());
        ClientOp::Subscribe { pattern, group, sid: sid.as_bytes() }.write(&mut self.connection.transport.output());
    }

    /// New subscriptions go before ended ones, so that nothing falls between two that overlap.
    fn follow_demand(&mut self, context: &Context<'_>) {
        let Poll::Ready(mut changes) = self.member.runtime.hub().poll_demand(context) else { return };
        changes.retain(|(pattern, _)| !is_brokers_own(pattern.as_bytes()) && fits_in_line(&[pattern.as_bytes()]));
        changes.sort_by_key(|&(_, is_wanted)| !is_wanted);
        for (pattern, is_wanted) in changes {
            if is_wanted {
                self.member.sids_used += 1;
                self.subscribe(&pattern, self.member.sids_used);
                self.member.wanted.insert(pattern, self.member.sids_used);
            } else if let Some(sid) = self.member.wanted.remove(&pattern) {
                ClientOp::Unsubscribe { sid: sid.to_string().as_bytes(), after: 0 }
                    .write(&mut self.connection.transport.output());
            }
        }
    }

    /// Ready after it has written some events.
    fn poll_export(&mut self, context: &mut Context<'_>) -> Poll<Result<(), End>> {
        ready!(self.connection.transport.poll_send(context, &mut &[][..])).map_err(broken)?;
        let taken = self.member.inbox.poll_take(context, PARCEL).map_err(|_| None)?;
        // After taking, so that a request's inbox is subscribed to before the request goes.
        self.follow_demand(context);
        if taken.is_ready() {
            self.write_parcel();
        }
        if self.sent > self.confirmed && self.pings.is_empty() {
            self.ping();
        }
        self.connection.transport.keep_sending(context).map_err(broken)?;
        taken.map(Ok)
    }

    fn write_parcel(&mut self) {
        let (mut count, mut refusal) = (0, None);
        let (mut output, mut scratch) = (self.connection.transport.output(), Default::default());
        let has_routes = self.member.runtime.hub().has_routes();
        for delivery in self.member.inbox.parcel().iter() {
            let event = delivery.event();
            let stays = delivery.is_repeat() || is_brokers_own(event.subject) || event.via.contains(&self.member.id);
            if !stays {
                match self.write_event(&delivery, has_routes, &mut scratch, &mut output) {
                    Ok(()) => self.sent += 1,
                    Err(why) => {
                        refusal = Some(why);
                        break;
                    }
                }
            }
            count += 1;
        }
        self.member.inbox.delivered(count);
        if let Some(why) = refusal {
            self.member.inbox.dropped(1, DropReason::Refused, &why);
        }
    }

    #[inline]
    fn write_event(
        &self,
        delivery: &Delivery<'_>,
        has_routes: bool,
        [extra, block]: &mut [Vec<u8>; 2],
        output: &mut Vec<u8>,
    ) -> Result<(), String> {
        let (Member { former, options, id, .. }, event) = (&*self.member, delivery.event());
        let mut frame = Frame { subject: event.subject, reply: event.reply, headers: b"", body: event.body };
        let converted;
        if has_routes || event.format != Format::BYTES || !event.headers.is_empty() || !event.via.0.is_empty() {
            let mut copies = former.hub.subjects_of_copies(&event, None);
            copies.retain(|subject| options.export.iter().any(|pattern| pattern.matches(subject)));
            extra.clear();
            envelope::write(&event, *id, &copies, extra);
            converted = former.convert(delivery).map_err(|error| error.to_string())?;
            frame = former.frame(delivery, converted.as_ref(), extra, block);
        }
        // Either would cost the connection.
        if frame.headers.len() + frame.body.len() > self.connection.payload_bytes_max
            || !fits_in_line(&[frame.subject, frame.reply])
        {
            return Err(format!(
                "the cluster takes messages of at most {} bytes, and subjects of about 4,000",
                self.connection.payload_bytes_max
            ));
        }
        frame.write_line(None, output);
        frame.write_payload(output);
        Ok(())
    }

    /// Ready after it has read something.
    fn poll_import(&mut self, context: &mut Context<'_>) -> Poll<Result<(), End>> {
        if let Some(ticket) = &mut self.waiting {
            // What could not be stored has been counted.
            let _ = ready!(Pin::new(&mut *ticket).poll(context));
            for storing in ticket.storing() {
                receipts::log_conflicts(&storing.append, &self.member.channel, &self.throttled_log);
            }
            self.waiting = None;
        }
        if !ready!(self.connection.transport.poll_read(context)).map_err(broken)? {
            return Poll::Ready(Err(Some("it closed the connection".into())));
        }
        self.silences = 0;
        let (mut batch, mut length) = (Batch::default(), 0);
        let handled = self.handle_input(&mut batch, &mut length);
        self.connection.transport.consume(length);
        let events = batch.len();
        match (events > 0).then(|| self.member.channel.publish(&Identity::default(), batch)) {
            Some(Ok(Admission::Waiting(ticket))) => self.waiting = Some(ticket),
            Some(Err(refusal)) => self.member.channel.count_dropped(events, DropReason::Shutdown, &refusal.to_string()),
            _ => {}
        }
        Poll::Ready(handled)
    }

    fn handle_input(&mut self, batch: &mut Batch, handled: &mut usize) -> Result<(), End> {
        let (transport, mut scratch) = (&self.connection.transport, Vec::new());
        let not_nats = |violation| Some(format!("it is not a NATS server: {violation}"));
        while let Some((operation, length)) = ServerOp::parse(&transport.input()[*handled..]).map_err(not_nats)? {
            match operation {
                ServerOp::Message(frame, _) if is_brokers_own(frame.subject) => {}
                ServerOp::Message(frame, _) => {
                    if batch.is_empty() {
                        *batch = Batch::with_capacity(transport.input().len() / length, transport.input().len());
                    }
                    let sent = Event {
                        // An answer there could never reach the asker, and would be a command in the answerer's name.
                        reply: if is_brokers_own(frame.reply) { b"" } else { frame.reply },
                        headers: headers::to_core(frame.headers, &mut scratch),
                        ..Event::new(frame.subject, frame.body)
                    };
                    let origin = Origin::read(&sent, &self.member.former.hub);
                    if let Err(error) = batch.push(origin.as_ref().map_or(sent, |origin| origin.restore(sent))) {
                        self.member.channel.count_dropped(1, DropReason::Refused, &error.to_string());
                    }
                }
                ServerOp::Ping => ClientOp::Pong.write(&mut transport.output()),
                ServerOp::Pong => {
                    (self.confirmed, self.last_error) = (self.pings.pop_front().unwrap_or(self.confirmed), None)
                }
                ServerOp::Info(json) => {
                    let info: Info = serde_json::from_slice(json)
                        .map_err(|error| Some(format!("its INFO is not valid: {error}")))?;
                    self.member.discover(&self.connection.server, &info);
                    if let Some(text) = info.bellwire_error {
                        self.last_error = Some(format!("the cluster said: {}", text.escape_debug()));
                    }
                }
                ServerOp::Error(text) => {
                    let said = format!("the cluster said: {}", text.escape_ascii());
                    match text.starts_with(b"Permissions Violation for Publish") {
                        true => self.member.channel.count_dropped(1, DropReason::Refused, &said),
                        false => self.throttled_log.warn(format_args!("{said}")),
                    }
                    self.last_error = Some(said);
                }
                ServerOp::Ok => {}
            }
            *handled += length;
        }
        Ok(())
    }
}

fn broken(error: std::io::Error) -> End {
    Some(error.to_string())
}

/// With room for the sizes, or for the group and the sid.
#[inline]
fn fits_in_line(words: &[&[u8]]) -> bool {
    words.iter().map(|word| word.len()).sum::<usize>() + 64 <= ARGUMENT_BYTES_MAX
}
