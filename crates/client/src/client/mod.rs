mod calling;
mod subscriptions;

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bellwire_core::Ack;
use bellwire_core::subject::{self, SubjectError};
use bellwire_nats::codec::{ARGUMENT_BYTES_MAX, Frame};
use bellwire_nats::durable::ERROR_HEADER;
use bellwire_nats::{CLAIM_SUBJECT, DEFINITIONS_SUBJECT};
use parking_lot::Mutex;
use serde::Deserialize;
pub(crate) use subscriptions::StoredSubscription;
pub use subscriptions::{Subscription, SubscriptionHandle};

use crate::callbacks::Callbacks;
use crate::mailbox::Mailbox;
use crate::message::ACK_HEADER;
use crate::session::Session;
use crate::streams::Replays;
use crate::wire::Wire;
use crate::{Dispatcher, Error, Message, MessageStream, Options, Outgoing, Tcp, Transport};

/// How long subscribing and closing wait for the server.
pub(crate) const CONFIRM_TIMEOUT: Duration = Duration::from_secs(10);
/// Room in a line for its sizes, sid and spaces.
const LINE_OVERHEAD_BYTES: usize = 40;

/// A connection to a broker. Clones are the same client, and dropping the last closes it.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Handle>);

/// What only the program holds, so that the client's threads do not keep it open.
pub(crate) struct Handle {
    pub(crate) shared: Arc<Shared>,
    id: String,
    callbacks: Mutex<Callbacks>,
    tags_used: AtomicU32,
    subscriptions_made: AtomicU64,
}

pub(crate) struct Shared {
    pub(crate) options: Options,
    /// The start of the subjects that reach only this client.
    pub(crate) inbox: String,
    pub(crate) wire: Wire,
    pub(crate) mailbox: Mailbox,
    pub(crate) replays: Replays,
    dispatcher: Dispatcher,
    handle: Weak<Handle>,
}

impl Client {
    /// Connects to `host:port`, with the default options.
    pub fn connect(address: &str) -> Result<Self, Error> {
        Self::connect_with(Tcp(address.into()), Options::default())
    }

    /// Connects through `transport`.
    pub fn connect_with(transport: impl Transport, options: Options) -> Result<Self, Error> {
        let random = || getrandom::u64().map_err(|error| std::io::Error::other(error.to_string()));
        let id =
            options.id.clone().map_or_else(|| Ok::<_, Error>(format!("{:016x}{:016x}", random()?, random()?)), Ok)?;
        let dispatcher = options.dispatcher.clone().map_or_else(Dispatcher::new, Ok)?;
        let inbox = inbox_of(&id)?;
        let client = Self(Arc::new_cyclic(|handle| {
            let (wire, mailbox) = (Wire::new(options.buffer_bytes), Mailbox::new(options.buffer_bytes));
            let replays = Replays::default();
            Handle {
                shared: Arc::new(Shared { options, inbox, wire, mailbox, replays, dispatcher, handle: handle.clone() }),
                id,
                callbacks: Mutex::default(),
                // Others' requests have tags too, and should not meet this client's tag callbacks.
                tags_used: AtomicU32::new(fastrand::u32(..1 << 30)),
                subscriptions_made: AtomicU64::new(0),
            }
        }));
        let (session, shared) = (Session::open(&client.0.shared, &transport)?, client.0.shared.clone());
        std::thread::Builder::new().name("bellwire writer".into()).spawn(move || shared.wire.run())?;
        std::thread::Builder::new().name("bellwire reader".into()).spawn(move || session.run(&transport))?;
        Ok(client)
    }

    /// What others call this client.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// What runs this client's callbacks.
    pub fn dispatcher(&self) -> &Dispatcher {
        &self.0.shared.dispatcher
    }

    /// Sends a message. It waits while the broker is holding this client back, and is buffered
    /// while the client reconnects. Only [`flush`](Self::flush) shows that it arrived.
    pub fn publish<'a>(&self, subject: &str, message: impl Into<Outgoing<'a>>) -> Result<(), Error> {
        let message = message.into();
        let reply = message.tag.map(|tag| format!("{}tag.{tag}", self.0.shared.inbox));
        self.send(subject, reply.as_deref().unwrap_or_default(), &message, false)
    }

    /// Sends a message to the client `id` alone, which needs no subscription for it.
    pub fn deliver<'a>(&self, id: &str, subject: &str, message: impl Into<Outgoing<'a>>) -> Result<(), Error> {
        self.publish(&format!("{}to.{subject}", inbox_of(id)?), message)
    }

    /// Sends a request, and waits for the first reply.
    pub fn request<'a>(
        &self,
        subject: &str,
        message: impl Into<Outgoing<'a>>,
        timeout: Duration,
    ) -> Result<Message, Error> {
        let reply = self.first_reply(subject, &message.into(), timeout)?;
        match reply.header(ERROR_HEADER) {
            Some(error) => Err(Error::Server(error.into())),
            None if reply.is_no_responders() => Err(Error::NoResponders),
            None => Ok(reply),
        }
    }

    pub(crate) fn first_reply(
        &self,
        subject: &str,
        message: &Outgoing<'_>,
        timeout: Duration,
    ) -> Result<Message, Error> {
        self.call(subject, timeout, |answer_to| self.send(subject, answer_to, message, true))
    }

    /// Answers `request`.
    pub fn reply<'a>(&self, request: &Message, message: impl Into<Outgoing<'a>>) -> Result<(), Error> {
        self.send(&request.reply_subject().ok_or(Error::NoReplySubject)?, "", &message.into(), false)
    }

    /// Sends a message, and waits until a subscriber acknowledges it: by returning `true` from all
    /// its callbacks, or with [`acknowledge`](Self::acknowledge).
    pub fn publish_acknowledged<'a>(
        &self,
        subject: &str,
        message: impl Into<Outgoing<'a>>,
        timeout: Duration,
    ) -> Result<(), Error> {
        self.call(subject, timeout, |answer_to| {
            self.send(subject, "", &message.into().header(ACK_HEADER, answer_to), true)
        })
        .map(drop)
    }

    /// Says that `message` has been handled: to the broker if it is a durable subscriber's, and to
    /// its sender if that asked to know.
    #[inline]
    pub fn acknowledge(&self, message: &Message) -> Result<(), Error> {
        self.acknowledge_with(message, Ack::Handled)?;
        message
            .asks_ack
            .then(|| message.header(ACK_HEADER))
            .flatten()
            .map_or(Ok(()), |subject| self.publish(&subject, ""))
    }

    /// Waits until the broker has taken everything sent so far, and has on disk what is durable. It fails if anything since the last
    /// flush was refused, or was on its way when the connection broke.
    pub fn flush(&self, timeout: Duration) -> Result<(), Error> {
        self.0.shared.flush(timeout)
    }

    /// Takes the next message, waiting up to `timeout`. Callbacks are suspended meanwhile.
    pub fn receive(&self, timeout: Duration) -> Result<Message, Error> {
        self.without_callbacks(|| self.0.shared.mailbox.receive(timeout))
    }

    /// Takes the next message if there is one, and otherwise has the context woken when there is.
    pub fn poll_receive(&self, context: &mut Context<'_>) -> Poll<Result<Message, Error>> {
        self.0.shared.mailbox.poll_receive(context)
    }

    /// Suspends callbacks while `work` runs.
    pub fn without_callbacks<T>(&self, work: impl FnOnce() -> T) -> T {
        let outcome = self.0.shared.mailbox.suspending(work);
        self.0.shared.announce();
        outcome
    }

    /// Takes `name` for as long as this connection lasts, unless another has it. Returns whether it did.
    pub fn claim(&self, name: &str) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Answer {
            held: bool,
        }
        self.ask_broker(CLAIM_SUBJECT, name).map(|Answer { held }| held)
    }

    /// The broker's event types and client groups, as an `.adl` file.
    pub fn definitions(&self) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct Answer {
            adl: String,
        }
        self.ask_broker(DEFINITIONS_SUBJECT, "").map(|Answer { adl }| adl)
    }

    /// Fails as publishing would if `message` is too large.
    pub fn check_size(&self, message: &Outgoing<'_>) -> Result<(), Error> {
        self.0.shared.wire.server().check_size(message.header_block()?.len() + message.body.len())
    }

    /// Whether it has been closed, or has given up reconnecting.
    pub fn is_closed(&self) -> bool {
        !self.0.shared.wire.stays_open_for(Duration::ZERO)
    }

    /// The messages, as an async stream.
    pub fn stream(&self) -> MessageStream {
        MessageStream(self.clone())
    }

    /// A new tag, for a request whose replies go to [`on_tag`](Self::on_tag).
    pub fn make_tag(&self) -> u32 {
        self.0.tags_used.fetch_add(1, Relaxed) % i32::MAX.cast_unsigned() + 1
    }

    /// Flushes, and closes the connection for every clone. Dropping the last clone does the same,
    /// but can only log a failure.
    pub fn close(&self) -> Result<(), Error> {
        self.0.shared.flush_and_close()
    }

    /// It is not counted as published, since a lost one only makes a message come again.
    pub(crate) fn send_acknowledgement(&self, subject: &[u8], body: &str) -> Result<(), Error> {
        self.0.shared.wire.acknowledge(Frame { subject, body: body.as_bytes(), ..Frame::default() })
    }

    fn send(&self, subject: &str, reply: &str, message: &Outgoing<'_>, waiting: bool) -> Result<(), Error> {
        subject::check(subject.as_bytes())?;
        check_line(&[subject, reply])?;
        let (subject, reply, headers) = (subject.as_bytes(), reply.as_bytes(), message.header_block()?);
        self.0.shared.wire.publish(Frame { subject, reply, headers, body: &message.body }, waiting)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Err(error) = self.shared.flush_and_close() {
            log::warn!("closing a client: {error}");
        }
    }
}

impl Shared {
    /// Puts the client in its dispatcher's line, if it has something for it.
    pub(crate) fn announce(&self) {
        if self.mailbox.claim_announcement() {
            self.dispatcher.announce(self.handle.clone());
        }
    }

    pub(crate) fn close(&self, why: &str, asked: bool) {
        self.wire.close(why);
        self.mailbox.close(why, asked);
        self.announce();
    }

    fn flush(&self, timeout: Duration) -> Result<(), Error> {
        self.mailbox.urgently(|| self.wire.flush(timeout))
    }

    fn flush_and_close(&self) -> Result<(), Error> {
        let flushed = if self.wire.is_settled() { Ok(()) } else { self.flush(CONFIRM_TIMEOUT) };
        self.close("the program closed it", true);
        flushed
    }
}

fn inbox_of(id: &str) -> Result<String, SubjectError> {
    if id.is_empty() {
        return Err(SubjectError::EmptyToken);
    }
    // With a dot, one client's inbox could lie within another's.
    let inbox = format!("_INBOX.{}.", subject::escape_token(id));
    check_line(&[&inbox]).map(|()| inbox)
}

/// A line that is too long would cost the connection.
pub(crate) fn check_line(words: &[&str]) -> Result<(), SubjectError> {
    let length: usize = words.iter().map(|word| word.len()).sum();
    if length + LINE_OVERHEAD_BYTES > ARGUMENT_BYTES_MAX { Err(SubjectError::TooLong) } else { Ok(()) }
}
