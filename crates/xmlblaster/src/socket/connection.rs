//! One client's connection.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bellwire_core::{Charge, Location, Timer};
use bellwire_net::{Accepted, Alarm, Closing, Transport};
use tokio::sync::oneshot;

use super::compression::Zlib;
use super::frame::{Frame, Head, kind};
use super::line::{Line, revoked};
use crate::engine::{Engine, Method, Session, Visitor};
use crate::error::{Error, Result, code};
use crate::{Unit, qos};

/// How long a client may be silent in the middle of a frame, or before its first.
const SILENCE_MAX: Duration = Duration::from_secs(60);
/// Calls are left unread while this many, or this many bytes of them, wait for a queue or the disk.
const WAITING_CALLS_MAX: usize = 1024;
const WAITING_BYTES_MAX: usize = 8 << 20;
/// The same while the client leaves this much unread. It may be stuck writing an answer to an
/// update, so this is far more than updates alone leave.
const UNSENT_BYTES_MAX: usize = 4 << 20;
/// Consecutive oneway messages are published together, up to this many.
const ONEWAY_RUN_MAX: usize = 256;

/// What to answer with, and the secret of a session that the call has made.
type Answer = Result<(Vec<Unit<'static>>, Option<String>)>;
/// A call that is under way. It gives the frame to answer with, if any.
type Answering = Pin<Box<dyn Future<Output = Vec<u8>>>>;

struct Connection {
    transport: Transport,
    zlib: Option<Zlib>,
    /// What has been inflated and not handled.
    plain: Vec<u8>,
    plain_charge: Charge,
    calls: Calls,
    /// Oneway updates that are in the transport's output.
    unsent: Vec<oneshot::Sender<Result<()>>>,
    alarm: Alarm,
    silent_since: Option<Instant>,
}

/// Everything but the socket, so that frames can borrow from that.
struct Calls {
    engine: Arc<Engine>,
    client: Location,
    line: Arc<Line>,
    /// Those that logged in here.
    sessions: Rc<RefCell<Vec<Arc<Session>>>>,
    last_session: Option<Arc<Session>>,
    has_spoken: bool,
    /// Frames that have yet to be compressed and sent.
    output: Vec<u8>,
    waiting: Vec<(Answering, usize)>,
    waiting_charge: Charge,
}

pub(crate) async fn serve(engine: Arc<Engine>, Accepted { transport, client, mut stopped, .. }: Accepted) {
    let inbound = engine.runtime.inbound();
    let (line, sessions, output, waiting, plain, unsent) = Default::default();
    let (plain_charge, waiting_charge, zlib) =
        (inbound.charge(0), inbound.charge(0), Zlib::new(engine.options.compression));
    let calls = Calls {
        engine: engine.clone(),
        client,
        line,
        sessions,
        last_session: None,
        has_spoken: false,
        output,
        waiting,
        waiting_charge,
    };
    let mut connection =
        Connection { transport, zlib, plain, plain_charge, calls, unsent, alarm: Alarm::default(), silent_since: None };
    let ended = poll_fn(|context| match stopped.as_mut().poll(context) {
        Poll::Ready(Closing::Stopping) => Poll::Ready(Ok(())),
        Poll::Ready(Closing::Revoked) => Poll::Ready(Err(revoked())),
        Poll::Pending => connection.poll_serve(context),
    })
    .await;
    connection.calls.line.close();
    connection.unsent.clear();
    let sessions = connection.calls.sessions.clone();
    let tell_sessions = || {
        for session in sessions.take().iter().filter(|session| connection_of(session, &connection.calls.line)) {
            session.on_line_closed(&engine);
        }
    };
    tell_sessions();
    // Waiting calls will take effect, and keep their share of the limits until then.
    poll_fn(|context| connection.calls.poll_waiting(context)).await;
    for session in &sessions.take() {
        session.on_line_closed(&engine);
    }
    if let Err(error) = ended {
        engine.throttled_log.warn(format_args!("xmlBlaster client at {client}: closed, because {}", error.message));
        Head { kind: kind::EXCEPTION, request: b"", method: b"exception", session: b"" }.write_error(
            &error,
            &engine.options.node_id,
            &mut connection.calls.output,
        );
    }
    connection.move_output();
    connection.transport.close(Transport::LINGER).await;
}

/// Whether the session has not logged in elsewhere since.
fn connection_of(session: &Session, line: &Arc<Line>) -> bool {
    session.login().line.as_ref().is_some_and(|its| Arc::ptr_eq(its, line))
}

impl Connection {
    /// It is ready at the end, with an error if the client is at fault.
    fn poll_serve(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        loop {
            let _ = self.calls.poll_waiting(context);
            let has_more = self.handle_input(context)?;
            self.calls.line.take_frames(context, &mut self.calls.output, &mut self.unsent)?;
            self.move_output();
            // Answers go with the worker's other output, unless somebody waits for the sending.
            let is_congested = self.transport.unsent() > UNSENT_BYTES_MAX;
            match if self.unsent.is_empty() && !is_congested {
                self.transport.keep_sending(context).map(|()| false)
            } else {
                self.send_now(context)
            } {
                Err(_) => return Poll::Ready(Ok(())),
                Ok(true) => {
                    for sent in self.unsent.drain(..) {
                        drop(sent.send(Ok(())));
                    }
                }
                Ok(false) => {}
            }
            if self.calls.is_full(self.transport.unsent()) {
                self.silent_since = None;
                return Poll::Pending;
            }
            if has_more {
                // A little input may inflate to a great deal, and others must get their turn.
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            match self.transport.poll_read(context) {
                Poll::Ready(Ok(true)) => self.silent_since = None,
                Poll::Ready(Err(error)) if error.kind() == std::io::ErrorKind::OutOfMemory => {
                    return Poll::Ready(Err(Error::new(code::EXHAUSTED, error)));
                }
                Poll::Ready(_) => return Poll::Ready(Ok(())),
                Poll::Pending => return self.poll_silence(context),
            }
        }
    }

    /// Returns whether it has all gone.
    fn send_now(&self, context: &mut Context<'_>) -> std::io::Result<bool> {
        Ok(self.transport.poll_send(context, &mut &[][..])?.is_ready())
    }

    fn move_output(&mut self) {
        match (std::mem::take(&mut self.calls.output), &mut self.zlib) {
            (frames, _) if frames.is_empty() => {}
            (frames, Some(zlib)) => zlib.deflate(&frames, &mut self.transport.output()),
            (frames, None) => self.transport.output().extend(frames),
        }
    }

    /// Returns whether what has been read may hold more.
    fn handle_input(&mut self, context: &mut Context<'_>) -> Result<bool> {
        let (mut input, unsent) = (self.transport.input(), self.transport.unsent());
        let has_more = match &mut self.zlib {
            None => self.calls.handle(&mut input, unsent, context)?,
            Some(zlib) => {
                let inflated = !self.calls.is_full(unsent) && zlib.inflate(&mut input, &mut self.plain)?;
                let mut plain = &self.plain[..];
                let has_more = self.calls.handle(&mut plain, unsent, context)?;
                self.plain.drain(..self.plain.len() - plain.len());
                self.plain.shrink_to(2 * self.plain.len());
                if !self.plain_charge.try_set(self.plain.len()) {
                    return Err(Error::new(code::EXHAUSTED, "no memory is left for incomplete messages"));
                }
                has_more || inflated
            }
        };
        self.transport.consume(self.transport.input().len() - input.len());
        Ok(has_more)
    }

    fn poll_silence(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        if self.transport.input().is_empty() && self.plain.is_empty() && self.calls.has_spoken {
            return Poll::Pending;
        }
        ready!(self.alarm.poll_until(context, *self.silent_since.get_or_insert_with(Instant::now) + SILENCE_MAX));
        Poll::Ready(Err(Error::illegal("a whole frame never came")))
    }
}

impl Calls {
    fn is_full(&self, unsent: usize) -> bool {
        let bytes_max = || WAITING_BYTES_MAX.min(self.engine.runtime.inbound().allowance());
        unsent + self.output.len() > UNSENT_BYTES_MAX
            || !self.waiting.is_empty()
                && (self.waiting.len() >= WAITING_CALLS_MAX || self.waiting_charge.bytes() >= bytes_max())
    }

    /// Handles whole frames from `input`. Returns whether a limit stopped it.
    fn handle(&mut self, input: &mut &[u8], unsent: usize, context: &mut Context<'_>) -> Result<bool> {
        let (mut units, mut oneway) = (Vec::new(), None::<Head<'_>>);
        let stopped = loop {
            if self.is_full(unsent) {
                break Ok(true);
            }
            let frame = match Frame::take(input, self.engine.options.message_bytes_max) {
                Ok(Some(frame)) => frame,
                ended => break ended.map(|_| false),
            };
            self.has_spoken = true;
            let Some(head) = frame.head else { continue };
            if head.kind != kind::CALL {
                self.line.answer(head.request, if head.kind == kind::ANSWER { Ok(()) } else { Err(frame.error()) });
                continue;
            }
            let is_oneway = head.method == b"publishOneway";
            if let Some(run) =
                oneway.take_if(|run| !is_oneway || run.session != head.session || units.len() >= ONEWAY_RUN_MAX)
            {
                self.call(run, Ok(()), &mut units, context);
            }
            match frame.read_units(&mut units) {
                Ok(()) if is_oneway => oneway = Some(head),
                Err(error) if is_oneway => self.engine.count_refused(1, &error),
                read => self.call(head, read, &mut units, context),
            }
        };
        if let Some(run) = oneway {
            self.call(run, Ok(()), &mut units, context);
        }
        stopped
    }

    fn call(&mut self, head: Head<'_>, read: Result<()>, units: &mut Vec<Unit<'_>>, context: &mut Context<'_>) {
        let name = String::from_utf8_lossy(head.method);
        let (engine, [request, method, mut session]) =
            (self.engine.clone(), [head.request, head.method, head.session].map(Vec::from));
        let known = Method::named(&name);
        let outcome: Pin<Box<dyn Future<Output = Answer>>> = match (read, known) {
            (Err(error), _) => Box::pin(async { Err(error) }),
            (_, Some(method)) => {
                let answers = engine.perform(self.session(head.session), method, units);
                Box::pin(async { Ok((answers.await?, None)) })
            }
            _ if name == "connect" => {
                Box::pin(self.connect(units.first().map(|unit| unit.qos.to_string()).unwrap_or_default()))
            }
            _ if name == "ping" => {
                Box::pin(async { Ok((vec![Unit { qos: qos::OK.into(), ..Unit::default() }], None)) })
            }
            _ => Box::pin(std::future::ready(Err(Error::new(
                code::NOT_IMPLEMENTED,
                format_args!("there is no method called {name}"),
            )))),
        };
        let mut answering: Answering = Box::pin(async move {
            let (outcome, mut frame) = (outcome.await, Vec::new());
            for secret in outcome.iter().filter_map(|(_, secret)| secret.clone()) {
                session = secret.into();
            }
            let head = Head { kind: kind::ANSWER, request: &request, method: &method, session: &session };
            match outcome {
                _ if known == Some(Method::PublishOneway) => {}
                Ok((units, _)) => head.write(&units, &mut frame),
                Err(error) => head.write_error(&error, &engine.options.node_id, &mut frame),
            }
            frame
        });
        let bytes = units.drain(..).map(|unit| unit.len() + size_of::<Unit<'_>>()).sum::<usize>()
            + head.request.len()
            + head.session.len();
        match answering.as_mut().poll(context) {
            Poll::Ready(frame) => self.output.extend(frame),
            Poll::Pending => {
                self.waiting_charge.set(self.waiting_charge.bytes() + bytes);
                self.waiting.push((answering, bytes));
            }
        }
    }

    fn session(&mut self, secret: &[u8]) -> Result<Arc<Session>> {
        match self.last_session.take().filter(|session| session.has_secret(secret)) {
            Some(session) => Ok(session),
            None => self.engine.session(&String::from_utf8_lossy(secret)),
        }
        .inspect(|session| self.last_session = Some(session.clone()))
    }

    fn connect(&self, qos: String) -> impl Future<Output = Answer> + use<> {
        let visitor = Visitor { line: Some(self.line.clone()), ..Visitor::at(self.client) };
        let (connecting, sessions) = (self.engine.clone().connect(qos, visitor), self.sessions.clone());
        async move {
            let (welcome, mut sessions) = (connecting.await?, sessions.borrow_mut());
            sessions.retain(|session| !session.has_ended() && !Arc::ptr_eq(session, &welcome.session));
            sessions.push(welcome.session.clone());
            Ok((
                vec![Unit { qos: welcome.qos("").into(), ..Unit::default() }],
                Some(welcome.session.secret().to_string()),
            ))
        }
    }

    /// Answers the waiting calls that have ended. Ready when none is left.
    fn poll_waiting(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.waiting.retain_mut(|(answering, bytes)| {
            let Poll::Ready(frame) = answering.as_mut().poll(context) else { return true };
            self.output.extend(frame);
            self.waiting_charge.set(self.waiting_charge.bytes() - *bytes);
            false
        });
        if self.waiting.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }
}
