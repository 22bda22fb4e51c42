//! The reading thread: it connects, sorts what arrives, and connects again.
//!
//! ```text
//! sid 0           _INBOX.<client id>.to.<subject>    delivered to this client
//!                 _INBOX.<client id>.tag.<tag>       a reply for callbacks
//!                 _INBOX.<client id>.call.<number>   a reply that a caller waits for
//! sid <n>.<id>    the nth subscription, which has this subscription id
//! sid <n>.d       the nth subscription, which is to a durable subscriber's queue
//! sid <n>.<id>r   the nth subscription, which reads a stream and has this subscription id
//! ```

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bellwire_core::{Backoff, Event};
use bellwire_nats::codec::{ClientOp, Frame, ServerOp};
use bellwire_nats::durable::{ERROR_HEADER, IDS_HEADER, TAKEN_OVER};
use bytes::{Buf, BytesMut};
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use crate::client::Shared;
use crate::handshake::{Info, connect_line};
use crate::message::{ACK_HEADER, Layout};
use crate::wire::{ServerInfo, send_all};
use crate::{Message, Status, Transport};

pub(crate) const INBOX_SID: &[u8] = b"0";
pub(crate) const DURABLE_SID: &str = "d";
pub(crate) const REPLAY_SID: &str = "r";

const READ_BYTES: usize = 128 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A server is pinged after this much silence, and given up after as much again.
const SILENCE: Duration = Duration::from_secs(30);

pub(crate) struct Session {
    shared: Arc<Shared>,
    socket: Arc<OwnedFd>,
    /// Zeroed once and read into many times. `filled` bytes of it are input.
    buffer: BytesMut,
    filled: usize,
    /// Empty between reads, and kept for its room.
    messages: VecDeque<Message>,
    /// The last header block, and whether it asks for an acknowledgement. The next is often the same.
    last_headers: (Vec<u8>, bool),
    server: Option<ServerInfo>,
    established: bool,
    last_error: Option<String>,
}

impl Session {
    /// Connects, and returns once the server has taken the client's subscriptions.
    pub(crate) fn open(shared: &Arc<Shared>, transport: &dyn Transport) -> io::Result<Self> {
        let socket = Arc::new(transport.connect()?);
        set_socket_timeout(&socket, Timeout::Recv, Some(HANDSHAKE_TIMEOUT))?;
        let (shared, buffer) = (shared.clone(), BytesMut::new());
        let mut session = Self {
            shared,
            socket,
            buffer,
            filled: 0,
            messages: VecDeque::new(),
            last_headers: Default::default(),
            server: None,
            established: false,
            last_error: None,
        };
        let server = loop {
            session.read()?;
            if let Some(server) = session.server {
                break server;
            }
        };
        let mut hello = connect_line(&session.shared.options, transport.credentials().as_ref())?;
        let inbox = format!("{}>", session.shared.inbox);
        ClientOp::Subscribe { pattern: inbox.as_bytes(), group: b"", sid: INBOX_SID }.write(&mut hello);
        session.shared.replays.prepare_to_resume(&session.shared.wire);
        hello.extend(session.shared.wire.subscription_lines());
        ClientOp::Ping.write(&mut hello);
        send_all(&session.socket, &hello)?;
        while !session.established {
            session.read()?;
        }
        set_socket_timeout(&session.socket, Timeout::Recv, Some(SILENCE))?;
        match session.shared.wire.on_connected(session.socket.clone(), server) {
            true => Ok(session),
            false => Err(io::Error::other("the client was closed")),
        }
    }

    /// Reads, and reconnects, until the client is closed or gives up.
    pub(crate) fn run(mut self, transport: &dyn Transport) {
        let shared = self.shared.clone();
        loop {
            let Err(cause) = self.serve();
            shared.wire.on_disconnected();
            if !shared.wire.stays_open_for(Duration::ZERO) {
                return;
            }
            (shared.options.on_status)(Status::Disconnected(cause.to_string()));
            match reconnect(&shared, transport, cause) {
                Ok(session) => self = session,
                Err(cause) => return shared.close(&cause.to_string(), false),
            }
            (shared.options.on_status)(Status::Reconnected);
        }
    }

    fn serve(&mut self) -> io::Result<std::convert::Infallible> {
        let mut pinged = false;
        loop {
            while !self.shared.mailbox.wait_for_room(SILENCE) {
                // The server's pings are stuck behind messages, and it must not take us for dead.
                self.shared.wire.post(ClientOp::Pong);
            }
            match self.read() {
                Err(error) if error.kind() == io::ErrorKind::TimedOut && !pinged => {
                    self.shared.wire.post(ClientOp::Ping);
                    pinged = true;
                }
                read => read.map(|()| pinged = false)?,
            }
        }
    }

    fn read(&mut self) -> io::Result<()> {
        if self.buffer.len() - self.filled < READ_BYTES / 8 {
            self.buffer.resize(self.filled + self.filled.max(READ_BYTES), 0);
        }
        match rustix::io::retry_on_intr(|| rustix::io::read(&self.socket, &mut self.buffer[self.filled..])) {
            Ok(bytes @ 1..) => self.filled += bytes,
            Err(rustix::io::Errno::AGAIN) => {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "the server does not answer"));
            }
            ended => {
                let cause = ended.err().map_or("the server closed the connection".into(), |error| error.to_string());
                return Err(io::Error::other(
                    self.last_error.take().map_or(cause, |text| format!("the server said: {text}")),
                ));
            }
        }
        let mut messages = std::mem::take(&mut self.messages);
        let sorted = self.sort_input(&mut messages);
        if !messages.is_empty() {
            self.shared.mailbox.put(&mut messages);
            self.shared.announce();
        }
        self.messages = messages;
        sorted
    }

    fn sort_input(&mut self, messages: &mut VecDeque<Message>) -> io::Result<()> {
        let not_nats =
            |violation| io::Error::new(io::ErrorKind::InvalidData, format!("this is not a NATS server: {violation}"));
        while let Some((operation, length)) = ServerOp::parse(&self.buffer[..self.filled]).map_err(not_nats)? {
            self.filled -= length;
            match operation {
                ServerOp::Message(frame, sids) => {
                    let (layout, ids, addressing) = address(frame, sids, &self.shared, &self.buffer);
                    if !frame.headers.is_empty() && frame.headers != self.last_headers.0 {
                        frame.headers.clone_into(&mut self.last_headers.0);
                        self.last_headers.1 =
                            Event { headers: frame.headers, ..Event::default() }.header(ACK_HEADER).is_some();
                    }
                    let asks_ack = !frame.headers.is_empty() && self.last_headers.1;
                    let mut message = Message::new(self.buffer.split_to(length).freeze(), layout);
                    (message.subscription_ids, message.asks_ack) = (ids, asks_ack);
                    match addressing {
                        Addressing::Call(number) => self.shared.mailbox.put_awaited(number, message),
                        Addressing::Durable(serial) => {
                            message.is_durable = true;
                            let ids = message
                                .header(IDS_HEADER)
                                .map(|ids| ids.split(',').flat_map(str::parse::<u32>).collect());
                            message.subscription_ids = ids.unwrap_or(smallvec::smallvec![0]);
                            let is_standing_by =
                                || message.header(ERROR_HEADER).is_some_and(|why| why.ends_with(TAKEN_OVER));
                            if message.ack_subject().is_none() && !is_standing_by() {
                                self.shared.wire.forget_subscription(serial);
                            }
                            messages.push_back(message);
                        }
                        Addressing::Replay(serial) => {
                            messages.extend(self.shared.replays.on_message(serial, message, &self.shared.wire));
                        }
                        Addressing::Tag(tag) => {
                            if let Some(error) = message.header(ERROR_HEADER) {
                                self.shared.wire.on_server_error(error.into());
                            }
                            message.reply_tag = Some(tag);
                            messages.push_back(message);
                        }
                        Addressing::Plain => messages.push_back(message),
                    }
                    continue;
                }
                ServerOp::Info(json) => {
                    let info: Info = serde_json::from_slice(json).map_err(io::Error::other)?;
                    self.server.get_or_insert(info.server());
                    if let Some(text) = info.bellwire_error {
                        self.report(text);
                    }
                }
                ServerOp::Ping => self.shared.wire.post(ClientOp::Pong),
                ServerOp::Pong if self.established => {
                    self.last_error = None;
                    // Whoever waited for this may count on what came before it being here.
                    self.shared.mailbox.put(messages);
                    self.shared.announce();
                    self.shared.wire.on_pong();
                }
                ServerOp::Pong => self.established = true,
                ServerOp::Ok => {}
                ServerOp::Error(text) => self.report(String::from_utf8_lossy(text).into_owned()),
            }
            self.buffer.advance(length);
        }
        Ok(())
    }

    /// Passes on an error from the server, and keeps it as the cause if the connection ends next.
    fn report(&mut self, text: String) {
        self.shared.wire.on_server_error(text.clone());
        self.shared.mailbox.on_server_error(&text);
        (self.shared.options.on_status)(Status::ServerError(text.clone()));
        self.last_error = Some(text);
    }
}

enum Addressing {
    Plain,
    Tag(u32),
    Call(u32),
    /// With the subscription's serial number.
    Durable(u64),
    /// Likewise.
    Replay(u64),
}

/// Works out from a message's sids, and from its subject in the inbox, whom it is for.
#[inline(always)]
fn address(
    mut frame: Frame<'_>,
    sids: &[u8],
    shared: &Shared,
    buffer: &[u8],
) -> (Layout, smallvec::SmallVec<[u32; 4]>, Addressing) {
    let add = |number: u32, digit: &u8| number.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?);
    let number = |digits: &[u8]| digits.iter().try_fold(0, add).filter(|_| !digits.is_empty());
    let (mut ids, mut addressing, in_inbox) =
        (smallvec::SmallVec::new(), Addressing::Plain, frame.subject.get(shared.inbox.len()..));
    for sid in sids.split(|&byte| byte == b',') {
        match (sid, in_inbox) {
            (INBOX_SID, Some([b't', b'o', b'.', subject @ ..])) => frame.subject = subject,
            (INBOX_SID, Some([b't', b'a', b'g', b'.', tag @ ..])) => {
                addressing = number(tag).map_or(addressing, Addressing::Tag)
            }
            (INBOX_SID, Some([b'c', b'a', b'l', b'l', b'.', call @ ..])) => {
                addressing = number(call).map_or(addressing, Addressing::Call)
            }
            (INBOX_SID, _) => {}
            ([serial @ .., b'.', b'd'], _) => addressing = Addressing::Durable(number(serial).unwrap_or(0).into()),
            ([numbers @ .., b'r'], _) => {
                let mut numbers = numbers.split(|&byte| byte == b'.').map(number);
                addressing = Addressing::Replay(numbers.next().flatten().unwrap_or(0).into());
                ids.extend(numbers.next().flatten());
            }
            _ => ids.extend(sid.rsplit(|&byte| byte == b'.').next().and_then(number)),
        }
    }
    (Layout::of(&frame, buffer, shared.options.binary), ids, addressing)
}

fn reconnect(shared: &Arc<Shared>, transport: &dyn Transport, mut cause: io::Error) -> io::Result<Session> {
    let (start, mut backoff) = (Instant::now(), Backoff::CONNECTING);
    // At random, so that a restarted broker's clients do not all come at once.
    while start.elapsed() < shared.options.reconnect_for
        && shared.wire.stays_open_for(backoff.pause().mul_f64(0.5 + fastrand::f64()))
    {
        match Session::open(shared, transport) {
            Ok(session) => return Ok(session),
            Err(error) if error.kind() == io::ErrorKind::NotConnected => return Err(error),
            Err(error) => cause = error,
        }
    }
    Err(cause)
}
