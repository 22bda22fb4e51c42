//! The client side: calls one object, one request at a time, over a connection of its own.

use std::future::poll_fn;
use std::ops::Deref;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bellwire_core::Location;
use bellwire_net::{Runtime, Transport, dial};

use crate::codeset::Choice;
use crate::framer::{Framer, Kind, Message};
use crate::message::{Addressing, Reply, RequestHead, status};
use crate::reference::Route;
use crate::{Completion, Exception, Malformed, ObjectRef, Reader, SystemException, TextEncoding, Writer};

/// How many times one call may be forwarded or otherwise sent again at once.
const HOPS_MAX: usize = 8;
/// Most replies to a broker's calls are exceptions and references at most.
const REPLY_BYTES_MAX: usize = 1 << 20;
/// How many of an exception's members are kept.
const STRINGS_MAX: usize = 16;
/// Arguments longer than this are sent from where they lie, not copied to the transport's buffer.
const COPIED_BYTES_MAX: usize = 16 << 10;

/// Why a call did not return normally.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The request surely did not run: no address answered, or the server closed in good order.
    #[error("{0}")]
    Unreachable(String),
    /// The connection broke before the request was all sent, so it did not run.
    #[error("the connection broke while the request was being sent")]
    Interrupted,
    /// The server will not read the request. It is too large, most likely.
    #[error("the server answered with a GIOP MessageError")]
    Rejected,
    /// The arguments have no form that the server can read.
    #[error("{0}")]
    Unconvertible(String),
    /// The request was sent, and what became of it is unknown.
    #[error("{0}")]
    NoAnswer(String),
    /// The operation raised an exception.
    #[error("it raised {0}")]
    Raised(Exception),
}

/// A request's arguments, ready to send.
pub struct Body<'a> {
    /// Bytes that are sent as they lie, unless `made` replaces them.
    pub borrowed: &'a [u8],
    /// Bytes that were encoded for this kind of receiver.
    pub made: Option<Arc<[u8]>>,
    /// Their byte order, which the whole request takes.
    pub little_endian: bool,
    /// Their offset from a multiple of eight, 0 or 4.
    pub phase: u8,
}

impl Deref for Body<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.made.as_deref().unwrap_or(self.borrowed)
    }
}

/// What a call sends. It is asked once the connection is known, and again if that changes.
pub trait Arguments {
    /// The arguments for a receiver of `text`. `phase` is where they must start, if that is fixed.
    /// The error says why it cannot have them.
    fn encode(&self, text: TextEncoding, phase: Option<u8>) -> Result<Body<'_>, String>;

    /// Writes service contexts, and returns how many.
    fn write_contexts(&self, _writer: &mut Writer<'_>) -> u32 {
        0
    }

    /// Is given the results, if the call returns.
    fn read_results(&self, _results: &mut Reader<'_>, _text: TextEncoding) {}
}

/// Arguments that a closure writes.
struct Written<F>(F);

impl<F: Fn(&mut Writer<'_>, TextEncoding) -> Result<(), Exception>> Arguments for Written<F> {
    fn encode(&self, text: TextEncoding, _: Option<u8>) -> Result<Body<'_>, String> {
        let mut bytes = Vec::new();
        self.0(&mut Writer::new(&mut bytes, true, 0), text).map_err(|exception| exception.to_string())?;
        Ok(Body { borrowed: &[], made: Some(bytes.into()), little_endian: true, phase: 0 })
    }
}

/// No arguments.
impl Arguments for () {
    fn encode(&self, _: TextEncoding, _: Option<u8>) -> Result<Body<'_>, String> {
        Ok(Body { borrowed: &[], made: None, little_endian: true, phase: 0 })
    }
}

/// Calls one object for the client that gave us its reference.
pub struct Client {
    runtime: Runtime,
    owner: Location,
    home: Target,
    forward: Option<Box<Target>>,
    /// It is taken out during a call, so that a call that is abandoned closes it.
    connection: Option<Box<Connection>>,
    exception_strings: Vec<Vec<u8>>,
    reply_bytes_max: usize,
}

struct Target {
    reference: ObjectRef,
    /// The first is the one in use. One that fails goes to the back.
    routes: Vec<Route>,
    addressing: Addressing,
}

struct Connection {
    transport: Transport,
    framer: Framer,
    requests_sent: u32,
}

type ReadResults<'a> = &'a dyn Fn(&mut Reader<'_>);

/// What one request came to, short of a final error.
enum Step {
    Returned,
    /// With the strings that its members start with.
    Raised(Exception, Vec<Vec<u8>>),
    Forward {
        to: ObjectRef,
        permanently: bool,
    },
    Readdress(Addressing),
    /// The server closed the connection in good order, without running the request.
    Closed,
}

impl Target {
    fn new(reference: ObjectRef) -> Self {
        Self { routes: reference.routes(), reference, addressing: Addressing::default() }
    }
}

impl Client {
    /// A client of `target`, whose addresses are judged as named by a client at `owner`. It
    /// connects on the first call.
    pub fn new(runtime: Runtime, target: ObjectRef, owner: Location) -> Self {
        Self {
            runtime,
            owner,
            home: Target::new(target),
            forward: None,
            connection: None,
            exception_strings: Vec::new(),
            reply_bytes_max: REPLY_BYTES_MAX,
        }
    }

    /// Allows larger replies, from the next connection on.
    pub fn set_reply_limit(&mut self, bytes: usize) {
        self.reply_bytes_max = bytes;
    }

    /// As [`call`](Self::call), with the arguments that `write` writes.
    pub async fn send(
        &mut self,
        operation: &str,
        write: impl Fn(&mut Writer<'_>, TextEncoding) -> Result<(), Exception>,
    ) -> Result<(), CallError> {
        self.call(operation, &Written(write)).await
    }

    /// Calls `operation` and waits for its reply, following forwards.
    pub async fn call(&mut self, operation: &str, arguments: &dyn Arguments) -> Result<(), CallError> {
        // An old forward may have gone stale. One from this very call is the best there is.
        let mut may_go_home = self.forward.is_some();
        let mut switched_charset = false;
        for _ in 0..HOPS_MAX {
            match self.request_at_any_address(operation, arguments).await {
                Ok(Step::Returned) => return Ok(()),
                Ok(Step::Forward { to, permanently }) => {
                    (self.connection, may_go_home) = (None, false);
                    match permanently {
                        true => (self.home, self.forward) = (Target::new(to), None),
                        false => self.forward = Some(Box::new(Target::new(to))),
                    }
                }
                Ok(Step::Readdress(addressing)) => self.target().addressing = addressing,
                Err(CallError::Unconvertible(_)) if !switched_charset && self.switch_charset(arguments) => {
                    switched_charset = true;
                }
                Err(CallError::Unreachable(_)) if may_go_home => (self.forward, may_go_home) = (None, false),
                Ok(Step::Raised(exception, _)) if may_go_home && is_absence(&exception) => {
                    (self.forward, self.connection, may_go_home) = (None, None, false);
                }
                Ok(Step::Raised(exception, strings)) => {
                    self.exception_strings = strings;
                    return Err(CallError::Raised(exception));
                }
                Ok(Step::Closed) => return Err(CallError::Unreachable("the server closed the connection".into())),
                Err(error) => return Err(error),
            }
        }
        (self.forward, self.connection) = (None, None);
        Err(CallError::Unreachable("the call was forwarded too many times".into()))
    }

    /// The strings that the members of the last exception start with.
    pub fn exception_strings(&self) -> &[Vec<u8>] {
        &self.exception_strings
    }

    fn target(&mut self) -> &mut Target {
        self.forward.as_deref_mut().unwrap_or(&mut self.home)
    }

    /// Tries each of the target's addresses once, for as long as the request surely did not run and
    /// another server might take it.
    async fn request_at_any_address(&mut self, operation: &str, arguments: &dyn Arguments) -> Result<Step, CallError> {
        let mut tried = 0;
        loop {
            let kept = self.connection.take().and_then(Connection::if_still_open);
            let reused = kept.is_some();
            let connection = match kept {
                Some(connection) => Ok(connection),
                // Boxed, since this future would be most of the size of every call's.
                None => Box::pin(self.connect()).await,
            };
            let step = match connection {
                Ok(connection) => self.request(connection, operation, arguments).await,
                Err(error) => Err(error),
            };
            match &step {
                Ok(Step::Closed) | Err(CallError::Interrupted) if reused => continue,
                Ok(Step::Closed) | Err(CallError::Unreachable(_)) => tried += 1,
                Ok(Step::Raised(exception, _)) if is_transient(exception) => tried += 1,
                _ => return step,
            }
            let addresses = self.target().routes.len();
            if addresses > 1 {
                self.target().routes.rotate_left(1);
                self.connection = None;
            }
            if tried >= addresses {
                return step;
            }
        }
    }

    /// Connects to the target's first address.
    async fn connect(&mut self) -> Result<Box<Connection>, CallError> {
        let Some(endpoint) = self.target().routes.first().map(|route| route.endpoint.clone()) else {
            return Err(CallError::Unreachable("the reference has no IIOP address".into()));
        };
        let transport = dial(&self.runtime, &endpoint, self.owner)
            .await
            .map_err(|error| CallError::Unreachable(format!("cannot connect to {endpoint}: {error}")))?;
        let framer = Framer::new(self.reply_bytes_max, self.runtime.inbound());
        Ok(Box::new(Connection { transport, framer, requests_sent: 0 }))
    }

    /// Code sets are fixed for a connection. If the server's other one suits `arguments`, this
    /// arranges for a new connection with it.
    fn switch_charset(&mut self, arguments: &dyn Arguments) -> bool {
        let route = &mut self.target().routes[0];
        let text = route.text();
        let other = TextEncoding { charset: text.charset.other(), ..text };
        let suits = route.takes_both_charsets && arguments.encode(other, route.phase()).is_ok();
        if suits {
            route.choice.narrow = other.charset.id();
            self.connection = None;
        }
        suits
    }

    /// Sends one request. The connection is kept only if it is fit for another.
    async fn request(
        &mut self,
        mut connection: Box<Connection>,
        operation: &str,
        arguments: &dyn Arguments,
    ) -> Result<Step, CallError> {
        let Target { reference, routes, addressing } = self.target();
        let route = &routes[0];
        let body = match arguments.encode(route.text(), route.phase()) {
            Ok(body) => body,
            Err(error) => {
                self.connection = Some(connection);
                return Err(CallError::Unconvertible(error));
            }
        };
        let announces_code_sets = connection.requests_sent == 0 && route.choice != Choice::NONE;
        connection.requests_sent = connection.requests_sent.checked_add(1).unwrap_or(1);
        let head = RequestHead {
            // Even, as bidirectional GIOP asks of the side that connected.
            id: connection.requests_sent.wrapping_mul(2),
            target: reference,
            route,
            addressing: *addressing,
            operation,
            little_endian: body.little_endian,
            arguments_len: body.len(),
            phase: body.phase.into(),
        };
        head.write(&mut connection.transport.output(), |writer| {
            if announces_code_sets {
                route.choice.write(writer);
            }
            u32::from(announces_code_sets) + arguments.write_contexts(writer)
        });
        let mut tail = &*body;
        if tail.len() <= COPIED_BYTES_MAX {
            connection.transport.output().extend_from_slice(std::mem::take(&mut tail));
        }
        let id = head.id;
        let read = |results: &mut Reader<'_>| arguments.read_results(results, route.text());
        let step = poll_fn(|context| connection.poll_exchange(context, id, &mut tail, &read)).await?;
        if !matches!(step, Step::Closed) && tail.is_empty() && connection.transport.unsent() == 0 {
            self.connection = Some(connection);
        }
        Ok(step)
    }
}

impl Route {
    fn text(&self) -> TextEncoding {
        self.choice.encoding(self.minor).unwrap_or_default()
    }

    fn phase(&self) -> Option<u8> {
        (self.minor == 2).then_some(0)
    }
}

/// Whether the request did not run because of this server's state, which another address may not share.
fn is_transient(exception: &Exception) -> bool {
    did_not_run(exception, &["TRANSIENT", "COMM_FAILURE", "NO_RESPONSE", "OBJ_ADAPTER"])
}

fn is_absence(exception: &Exception) -> bool {
    is_transient(exception) || did_not_run(exception, &["OBJECT_NOT_EXIST"])
}

fn did_not_run(exception: &Exception, names: &[&str]) -> bool {
    matches!(exception, Exception::System(SystemException { name, completion: Completion::No, .. })
        if names.contains(&&**name))
}

impl Connection {
    /// Between calls, a server says nothing but goodbye.
    fn if_still_open(mut self: Box<Self>) -> Option<Box<Self>> {
        let quiet = self.transport.poll_read(&mut Context::from_waker(Waker::noop())).is_pending();
        (quiet && self.transport.input().is_empty()).then_some(self)
    }

    /// Sends the rest of request `id`, and reads until it is answered.
    fn poll_exchange(
        &mut self,
        context: &mut Context<'_>,
        id: u32,
        tail: &mut &[u8],
        read: ReadResults<'_>,
    ) -> Poll<Result<Step, CallError>> {
        // A server that stops reading has often said why, so a failed send is left for the read to notice.
        if tail.is_empty() {
            let _ = self.transport.keep_sending(context);
        } else {
            let _ = self.transport.poll_send(context, tail);
        }
        loop {
            let trouble = match ready!(self.transport.poll_read(context)) {
                Ok(true) => match self.next_step(id, read) {
                    Ok(None) => continue,
                    Ok(Some(step)) => return Poll::Ready(step),
                    Err(malformed) => format!("the reply is malformed: {malformed}"),
                },
                Ok(false) => "the connection was closed before the reply".into(),
                Err(error) => format!("the connection broke before the reply: {error}"),
            };
            let all_sent = tail.is_empty() && self.transport.unsent() == 0;
            return Poll::Ready(Err(if all_sent { CallError::NoAnswer(trouble) } else { CallError::Interrupted }));
        }
    }

    fn next_step(&mut self, id: u32, read: ReadResults<'_>) -> Result<Option<Result<Step, CallError>>, Malformed> {
        let mut input = self.transport.input();
        let step = self.framer.next(&mut input)?.map(|message| read_step(&message, id, read)).transpose()?;
        self.transport.consume(self.transport.input().len() - input.len());
        Ok(step)
    }
}

fn read_step(message: &Message<'_>, id: u32, read: ReadResults<'_>) -> Result<Result<Step, CallError>, Malformed> {
    let Reply { id: answered, status, mut body } = match message.header.kind {
        Kind::Reply => Reply::read(message)?,
        Kind::CloseConnection => return Ok(Ok(Step::Closed)),
        Kind::MessageError => return Ok(Err(CallError::Rejected)),
        _ => return Err(Malformed("it is not a reply")),
    };
    Ok(Ok(match status {
        _ if answered != id => return Err(Malformed("it answers another request")),
        status::OK => {
            read(&mut body);
            Step::Returned
        }
        status::USER_EXCEPTION | status::SYSTEM_EXCEPTION => {
            let exception = Exception::read(&mut body, status == status::SYSTEM_EXCEPTION)?;
            Step::Raised(
                exception,
                std::iter::from_fn(|| body.string().ok().map(Vec::from)).take(STRINGS_MAX).collect(),
            )
        }
        status::FORWARD | status::FORWARD_PERMANENTLY => Step::Forward {
            to: ObjectRef::read(&mut body)?.ok_or(Malformed("it forwards to nil"))?,
            permanently: status == status::FORWARD_PERMANENTLY,
        },
        status::NEEDS_ADDRESSING_MODE => Step::Readdress(Addressing::read(&mut body)?),
        _ => return Err(Malformed("its status is unknown")),
    }))
}
