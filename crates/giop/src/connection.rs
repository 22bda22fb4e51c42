//! Serves the requests of one accepted connection.

use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bellwire_core::{Charge, Identity, Timer};
use bellwire_net::{Accepted, Alarm, Transport};

use crate::codeset::{self, Choice};
use crate::framer::{Framer, Header, Kind, Message};
use crate::message::{REPLY_HEAD_BYTES, Request, read_target, status, write_message, write_reply};
use crate::{Encoding, Exception, Invocation, Malformed, Orb, Response, Results, SystemException, Writer};

/// How long a client may be silent before its first message, or in the middle of one.
const SILENCE_MAX: Duration = Duration::from_secs(30);
/// Reading pauses while this many requests, or bytes of them, wait for their answers.
const WAITING_REQUESTS_MAX: usize = 256;
const WAITING_BYTES_MAX: usize = 8 << 20;
/// Reading pauses while the client leaves this much of our output unread.
const UNSENT_BYTES_MAX: usize = 64 << 10;

const OBJECT: &[u8] = b"IDL:omg.org/CORBA/Object:1.0";

/// Why a connection ends.
enum End {
    /// The client closed it, or it broke.
    Gone,
    /// We close it in good order, which tells the client to resend what has had no answer.
    Orderly,
    Violation(Malformed),
}

impl From<Malformed> for End {
    fn from(malformed: Malformed) -> Self {
        Self::Violation(malformed)
    }
}

impl From<std::io::Error> for End {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::OutOfMemory => Malformed("no memory is left for unfinished messages").into(),
            _ => Self::Gone,
        }
    }
}

/// What a reply needs to know of its request.
#[derive(Clone, Copy)]
struct ReplyTo {
    header: Header,
    id: u32,
    wanted: bool,
}

impl ReplyTo {
    /// Replies with results, or with a declared exception.
    fn write(self, encoded: &Result<Vec<u8>, Vec<u8>>, output: &mut Vec<u8>) {
        let (status, bytes) = match encoded {
            Ok(results) => (status::OK, results),
            Err(exception) => (status::USER_EXCEPTION, exception),
        };
        if self.wanted {
            write_reply(output, self.header, self.id, status, |body| _ = body.raw(bytes));
        }
    }
}

struct Waiting {
    to: ReplyTo,
    bytes: usize,
    outcome: Outcome,
}

enum Outcome {
    /// With the reply to send if it succeeds.
    Checked(Pin<Box<dyn Future<Output = Result<(), Exception>>>>, Vec<u8>),
    Encoded(Encoding),
    Awaited(Pin<Box<dyn Future<Output = Result<Results, Exception>>>>),
}

/// Everything but the socket, so that requests can borrow from that.
struct Session {
    orb: Orb,
    caller: Identity,
    reached: Option<IpAddr>,
    code_sets: Choice,
    /// The version of the last message, if there has been one.
    minor: Option<u8>,
    waiting: Vec<Waiting>,
    waiting_charge: Charge,
}

struct Connection {
    transport: Transport,
    framer: Framer,
    session: Session,
    alarm: Alarm,
    silent_since: Option<Instant>,
}

pub(crate) async fn serve(orb: Orb, Accepted { transport, client, user, reached, mut stopped }: Accepted) {
    let inbound = orb.runtime().inbound();
    let mut connection = Connection {
        transport,
        framer: Framer::new(orb.0.options.message_bytes_max, inbound),
        session: Session {
            waiting_charge: inbound.charge(0),
            orb,
            caller: Identity { user, location: client },
            reached,
            code_sets: Choice::NONE,
            minor: None,
            waiting: Vec::new(),
        },
        alarm: Alarm::default(),
        silent_since: None,
    };
    let Err::<std::convert::Infallible, _>(end) = poll_fn(|context| match stopped.as_mut().poll(context) {
        Poll::Ready(_) => Poll::Ready(Err(End::Orderly)),
        Poll::Pending => connection.poll_serve(context),
    })
    .await;
    let Connection { transport, mut session, .. } = connection;
    let last_word = match end {
        End::Gone => None,
        End::Orderly => Some(Kind::CloseConnection),
        End::Violation(cause) => {
            session.complain(format_args!("closed its connection: {cause}"));
            Some(Kind::MessageError)
        }
    };
    session.abandon(|_| true);
    // The other waiting requests have taken effect, or will. They keep their share of the limits until then,
    // and an orderly close must not invite the client to repeat them.
    poll_fn(|context| session.poll_waiting(context, &transport)).await;
    if let Some(kind) = last_word {
        let header = Header { minor: session.minor.unwrap_or(0), little_endian: false, kind };
        write_message(&mut transport.output(), header, 0, |_| ());
    }
    transport.close(Transport::LINGER).await;
}

impl Connection {
    fn poll_serve(&mut self, context: &mut Context<'_>) -> Poll<Result<std::convert::Infallible, End>> {
        loop {
            let _ = self.session.poll_waiting(context, &self.transport);
            let paused = self.handle_input(context)?;
            self.transport.keep_sending(context)?;
            if paused {
                self.silent_since = None;
                if self.transport.unsent() <= UNSENT_BYTES_MAX {
                    return Poll::Pending;
                }
                ready!(self.transport.poll_send(context, &mut &[][..]))?;
                continue;
            }
            match self.transport.poll_read(context)? {
                Poll::Ready(true) => self.silent_since = None,
                Poll::Ready(false) => return Poll::Ready(Err(End::Gone)),
                Poll::Pending => return self.poll_silence(context).map(Err),
            }
        }
    }

    /// Handles the whole messages that have been read. Returns whether a limit stopped it.
    fn handle_input(&mut self, context: &mut Context<'_>) -> Result<bool, End> {
        let mut input = self.transport.input();
        let paused = loop {
            if self.session.is_full() || self.transport.unsent() > UNSENT_BYTES_MAX {
                break true;
            }
            match self.framer.next(&mut input)? {
                Some(message) => self.session.handle(&message, &self.transport, context)?,
                None => break false,
            }
        };
        self.transport.consume(self.transport.input().len() - input.len());
        Ok(paused)
    }

    fn poll_silence(&mut self, context: &mut Context<'_>) -> Poll<End> {
        let unfinished = !self.transport.input().is_empty() || self.framer.has_partial();
        if !unfinished && self.session.minor.is_some() {
            return Poll::Pending;
        }
        let since = *self.silent_since.get_or_insert_with(Instant::now);
        ready!(self.alarm.poll_until(context, since + SILENCE_MAX));
        Poll::Ready(if unfinished { Malformed("the rest of a message never came").into() } else { End::Orderly })
    }
}

impl Session {
    fn handle(&mut self, message: &Message<'_>, transport: &Transport, context: &mut Context<'_>) -> Result<(), End> {
        let header = message.header;
        self.minor = Some(header.minor);
        match header.kind {
            Kind::Request => self.request(message, transport, context)?,
            Kind::LocateRequest => {
                let mut reader = message.reader();
                let id = reader.u32()?;
                let here = self.orb.find(read_target(&mut reader, header.minor)?).is_some();
                write_message(&mut transport.output(), Header { kind: Kind::LocateReply, ..header }, 0, |writer| {
                    writer.u32(id).u32(here.into());
                });
            }
            Kind::CancelRequest => {
                let id = message.reader().u32()?;
                self.abandon(|to| to.id == id);
            }
            Kind::CloseConnection | Kind::MessageError => return Err(End::Gone),
            _ => return Err(Malformed("a client sent a reply").into()),
        }
        Ok(())
    }

    fn request(
        &mut self,
        message: &Message<'_>,
        transport: &Transport,
        context: &mut Context<'_>,
    ) -> Result<(), Malformed> {
        let request = Request::read(message)?;
        if let Some(data) = request.contexts.find(codeset::CONTEXT_ID) {
            self.code_sets = Choice::read(data)?;
        }
        let to = ReplyTo { header: message.header, id: request.id, wanted: request.wants_reply };
        let mut output = transport.output();
        let start = output.len();
        let response =
            write_reply(&mut output, to.header, to.id, status::OK, |results| self.invoke(request, to, results));
        if !to.wanted {
            output.truncate(start);
        }
        let mut outcome = match response {
            Ok(Response::Done) => return Ok(()),
            Ok(Response::Raised) if to.wanted => {
                let exception = output.split_off(start + REPLY_HEAD_BYTES);
                output.truncate(start);
                to.write(&Err(exception), &mut output);
                return Ok(());
            }
            Ok(Response::Later(check)) => Outcome::Checked(check, output.split_off(start)),
            Ok(Response::Encoded(encoding)) => Outcome::Encoded(encoding),
            Ok(Response::Awaited(results)) if to.wanted => Outcome::Awaited(results),
            Ok(Response::Raised | Response::Awaited(_)) => return Ok(()),
            Err(exception) => {
                output.truncate(start);
                self.refuse(to, &exception, &mut output);
                return Ok(());
            }
        };
        output.truncate(start);
        drop(output);
        if self.poll_answer(to, &mut outcome, context, transport).is_pending() {
            self.waiting_charge.set(self.waiting_charge.bytes() + message.len());
            self.waiting.push(Waiting { to, bytes: message.len(), outcome });
        }
        Ok(())
    }

    fn poll_answer(
        &self,
        to: ReplyTo,
        outcome: &mut Outcome,
        context: &mut Context<'_>,
        transport: &Transport,
    ) -> Poll<()> {
        let answered = match outcome {
            Outcome::Checked(check, reply) => {
                ready!(check.as_mut().poll(context)).map(|()| transport.output().append(reply))
            }
            Outcome::Encoded(encoding) => {
                to.write(&ready!(encoding.as_mut().poll(context)), &mut transport.output());
                Ok(())
            }
            Outcome::Awaited(results) => {
                ready!(results.as_mut().poll(context)).map(|Results { bytes, little_endian }| {
                    ReplyTo { header: Header { little_endian, ..to.header }, ..to }
                        .write(&Ok(bytes), &mut transport.output());
                })
            }
        };
        answered.unwrap_or_else(|exception| self.refuse(to, &exception, &mut transport.output()));
        Poll::Ready(())
    }

    /// Forgets the chosen requests, if they have had no effect.
    fn abandon(&mut self, is_chosen: impl Fn(ReplyTo) -> bool) {
        self.waiting.retain(|request| !(matches!(request.outcome, Outcome::Awaited(_)) && is_chosen(request.to)));
        self.waiting_charge.set(self.waiting.iter().map(|request| request.bytes).sum());
    }

    fn invoke(&self, mut request: Request<'_>, to: ReplyTo, results: &mut Writer<'_>) -> Result<Response, Exception> {
        let servant = self.orb.find(request.key);
        let answer = match (request.operation, servant) {
            (b"_non_existent" | b"_not_existent", servant) => servant.is_none(),
            (_, None) => return Err(Exception::system("OBJECT_NOT_EXIST")),
            (b"_is_a", Some(servant)) => {
                let id = request.arguments.string()?;
                id == OBJECT || servant.is_a(id)
            }
            (b"_repository_id", Some(servant)) => {
                results.string(servant.interfaces()[0]);
                return Ok(Response::Done);
            }
            (operation, Some(servant)) => {
                let unreadable = Exception::because("CODESET_INCOMPATIBLE", "strings must be in Latin-1 or UTF-8");
                return servant.invoke(&mut Invocation {
                    key: request.key,
                    operation,
                    arguments: request.arguments,
                    text: self.code_sets.encoding(to.header.minor).ok_or(unreadable)?,
                    results,
                    caller: &self.caller,
                    contexts: request.contexts,
                    orb: &self.orb,
                    reached: self.reached,
                });
            }
        };
        results.u8(answer.into());
        Ok(Response::Done)
    }

    /// Replies with an exception. What the client cannot be told is logged.
    fn refuse(&self, to: ReplyTo, exception: &Exception, output: &mut Vec<u8>) {
        if !to.wanted || matches!(exception, Exception::System(SystemException { cause: Some(_), .. })) {
            self.complain(format_args!("refused its request with {exception}"));
        }
        if to.wanted {
            let status =
                if let Exception::User(_) = exception { status::USER_EXCEPTION } else { status::SYSTEM_EXCEPTION };
            write_reply(output, to.header, to.id, status, |body| exception.write(body));
        }
    }

    /// Answers the waiting requests that have ended. Ready when none is left.
    fn poll_waiting(&mut self, context: &mut Context<'_>, transport: &Transport) -> Poll<()> {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.retain_mut(|request| {
            if self.poll_answer(request.to, &mut request.outcome, context, transport).is_pending() {
                return true;
            }
            self.waiting_charge.set(self.waiting_charge.bytes() - request.bytes);
            false
        });
        self.waiting = waiting;
        if self.waiting.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }

    fn is_full(&self) -> bool {
        let bytes_max = || WAITING_BYTES_MAX.min(self.orb.runtime().inbound().allowance());
        !self.waiting.is_empty()
            && (self.waiting.len() >= WAITING_REQUESTS_MAX || self.waiting_charge.bytes() >= bytes_max())
    }

    fn complain(&self, what: std::fmt::Arguments<'_>) {
        self.orb.0.throttled_log.warn(format_args!("CORBA client at {}: {what}", self.caller.location));
    }
}
