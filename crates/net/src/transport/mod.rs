//! Sockets: listening, accepting, dialling, and the buffered transport that protocols read and write.

pub(crate) mod acceptor;
#[cfg(feature = "secure")]
pub(crate) mod current;
pub(crate) mod dial;
pub(crate) mod endpoint;
pub(crate) mod listener;
pub(crate) mod stream;

use std::cell::{Cell, RefCell, RefMut};
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bellwire_core::{Budget, Charge};

use crate::runtime::{outbox, poller};
#[cfg(feature = "secure")]
use crate::tls::cipher::Cipher;
use crate::transport::stream::Stream;

/// The room offered to one read.
const READ_BYTES: usize = 128 << 10;
/// A worker keeps a read buffer that has grown, up to this size, for the next large message.
const SPARE_BYTES_MAX: usize = 2 << 20;
/// A transport may always hold this much incomplete input, however much the others hold.
const INPUT_BYTES_UNCHARGED: usize = 16 << 10;
/// An emptied output buffer keeps this much room.
const OUTPUT_BYTES_KEPT: usize = 2048;

thread_local! {
    /// Lent to whichever transport is reading, so that an idle one holds no buffer.
    static SPARE: Cell<Vec<u8>> = Cell::default();
}

/// A connection with its buffers. It belongs to one task on one worker.
///
/// Read with [`poll_read`](Self::poll_read), [`input`](Self::input) and [`consume`](Self::consume).
/// Append to [`output`](Self::output), which the worker sends at the end of its turn, and call
/// [`keep_sending`](Self::keep_sending) before waiting, in case the socket is full.
pub struct Transport {
    socket: Rc<RefCell<Socket>>,
    input: Vec<u8>,
    consumed: usize,
    charge: Charge,
    /// A peer that never pauses must not keep the worker from its other links.
    read_this_turn: usize,
}

/// The part of a transport that the outbox shares.
pub(crate) struct Socket {
    pub(crate) stream: Stream,
    #[cfg(feature = "secure")]
    cipher: Option<Box<Cipher>>,
    pub(crate) opened_by: Opener,
    output: Vec<u8>,
    sent: usize,
    sender: Sender,
    owner: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Opener {
    Broker,
    Peer,
}

/// Who is to send the output.
#[derive(Clone, Copy, PartialEq)]
enum Sender {
    Nobody,
    Outbox,
    /// The outbox could not send it all, so the owner must wait for room, or learn the error.
    Owner,
}

impl Transport {
    /// How long a peer that is reading needs to get our last words.
    pub const LINGER: Duration = Duration::from_secs(1);

    pub(crate) fn new(stream: Stream, opened_by: Opener, inbound: &Budget) -> Self {
        let socket = Socket {
            stream,
            #[cfg(feature = "secure")]
            cipher: None,
            opened_by,
            output: Vec::new(),
            sent: 0,
            sender: Sender::Nobody,
            owner: None,
        };
        Self {
            socket: Rc::new(RefCell::new(socket)),
            input: Vec::new(),
            consumed: 0,
            charge: inbound.charge(0),
            read_this_turn: 0,
        }
    }

    /// Adds to the input. It is ready with `false` at the end of the stream, and fails if the
    /// broker has no memory left for so long an incomplete message.
    pub fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<bool>> {
        if self.read_this_turn >= READ_BYTES {
            self.read_this_turn = 0;
            ready!(pin!(tokio::task::yield_now()).poll(context));
        }
        self.input.drain(..std::mem::take(&mut self.consumed));
        if self.input.capacity() < READ_BYTES {
            let held = std::mem::replace(&mut self.input, SPARE.take());
            self.input.extend_from_slice(&held);
        }
        if self.input.capacity() - self.input.len() < READ_BYTES / 2 {
            self.input.reserve(READ_BYTES);
        }
        let read = self.socket.borrow_mut().poll_read(context, &mut self.input);
        match read {
            Poll::Ready(Ok(bytes @ 1..)) => {
                self.read_this_turn += bytes;
                poller::note_input();
            }
            _ => {
                self.read_this_turn = 0;
                self.return_buffer();
            }
        }
        if !self.charge.try_set(self.input.len().saturating_sub(INPUT_BYTES_UNCHARGED)) {
            return Poll::Ready(Err(io::Error::new(
                io::ErrorKind::OutOfMemory,
                "no memory is left for incomplete messages",
            )));
        }
        read.map_ok(|bytes| bytes > 0)
    }

    /// Waits for more input, and meanwhile keeps sending. It gives `false` at the end of the stream.
    pub async fn read(&mut self) -> io::Result<bool> {
        poll_fn(|context| {
            self.keep_sending(context)?;
            self.poll_read(context)
        })
        .await
    }

    /// What has been read and not consumed.
    pub fn input(&self) -> &[u8] {
        &self.input[self.consumed..]
    }

    /// Discards the first `bytes` of the input.
    pub fn consume(&mut self, bytes: usize) {
        self.consumed += bytes;
        if self.input().is_empty() {
            self.return_buffer();
            self.charge.set(0);
        }
    }

    /// Gives the large buffer back to the worker, unless the input fills a fair part of it.
    fn return_buffer(&mut self) {
        if self.input.capacity() >= READ_BYTES && self.input().len() <= INPUT_BYTES_UNCHARGED {
            let held = self.input().to_vec();
            let mut buffer = std::mem::replace(&mut self.input, held);
            self.consumed = 0;
            if buffer.capacity() <= SPARE_BYTES_MAX {
                buffer.clear();
                SPARE.set(buffer);
            }
        }
    }

    /// The buffer to append to. The borrow must end before the task next waits.
    pub fn output(&self) -> RefMut<'_, Vec<u8>> {
        let mut socket = self.socket.borrow_mut();
        if socket.sender == Sender::Nobody {
            socket.sender = Sender::Outbox;
            outbox::post(self.socket.clone());
        }
        RefMut::map(socket, |socket| &mut socket.output)
    }

    /// How much of the output the kernel has not taken yet.
    pub fn unsent(&self) -> usize {
        self.socket.borrow().unsent().len()
    }

    /// Sends what the worker could not, and arranges for this task to be woken to send more.
    pub fn keep_sending(&self, context: &mut Context<'_>) -> io::Result<()> {
        let socket = &mut *self.socket.borrow_mut();
        match socket.sender {
            Sender::Nobody => {}
            Sender::Outbox => socket.owner.get_or_insert_with(|| context.waker().clone()).clone_from(context.waker()),
            Sender::Owner => {
                let _ = socket.poll_send(context, &mut &[][..])?;
            }
        }
        Ok(())
    }

    /// Sends the output now, and then `tail` without copying it, advancing `tail` as it goes.
    pub fn poll_send(&self, context: &mut Context<'_>, tail: &mut &[u8]) -> Poll<io::Result<()>> {
        self.socket.borrow_mut().poll_send(context, tail)
    }

    /// Sends the output and then `bytes` now. What the socket has no room for joins the output.
    pub fn send(&self, context: &mut Context<'_>, mut bytes: &[u8]) -> io::Result<()> {
        let socket = &mut *self.socket.borrow_mut();
        let sent = socket.poll_send(context, &mut bytes);
        socket.output.extend_from_slice(bytes);
        if sent.is_pending() && socket.sender == Sender::Nobody {
            socket.sender = Sender::Owner;
        }
        if let Poll::Ready(sent) = sent { sent } else { Ok(()) }
    }

    /// Sends the output, and closes so that the peer can read it, waiting up to `linger` for that.
    /// Input is discarded meanwhile: left unread, it would make the close a reset.
    pub async fn close(mut self, linger: Duration) {
        let (mut sent, mut ended) = (false, false);
        let closing = poll_fn(|context| {
            if !sent && self.poll_send(context, &mut &[][..])?.is_ready() {
                sent = self.socket.borrow_mut().poll_shutdown(context)?.is_ready();
            }
            while !ended {
                self.consume(self.input().len());
                ended = !ready!(self.poll_read(context))?;
            }
            if sent { Poll::Ready(io::Result::Ok(())) } else { Poll::Pending }
        });
        let _ = tokio::time::timeout(linger, closing).await;
    }
}

#[cfg(feature = "secure")]
impl Transport {
    /// From now on all goes through `connection`. Input that came before would pass for having been protected.
    pub(crate) fn encrypt(&mut self, connection: rustls::Connection) -> io::Result<()> {
        self.socket.borrow_mut().cipher = Some(Cipher::new(connection).into());
        self.input().is_empty().then_some(()).ok_or_else(|| io::Error::other("the peer sent more before TLS began"))
    }

    pub(crate) fn probe(&self) -> Probe {
        Probe(Rc::downgrade(&self.socket))
    }

    pub(crate) fn poll_handshake(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Socket { cipher, stream, .. } = &mut *self.socket.borrow_mut();
        cipher.as_mut().map_or(Poll::Ready(Ok(())), |cipher| cipher.poll_handshake(context, stream))
    }

    pub(crate) fn peer_certificates(&self) -> Vec<rustls::pki_types::CertificateDer<'static>> {
        let socket = self.socket.borrow();
        socket.cipher.as_ref().and_then(|cipher| cipher.connection.peer_certificates()).unwrap_or_default().into()
    }
}

/// Looks at a transport's socket while another part of its task has the transport.
#[cfg(feature = "secure")]
pub(crate) struct Probe(std::rc::Weak<RefCell<Socket>>);

#[cfg(feature = "secure")]
impl Probe {
    /// Whether the peer has closed its end, though what it sent may be unread.
    pub(crate) fn has_hung_up(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        let Some(socket) = self.0.upgrade() else { return true };
        let stream = &socket.borrow().stream;
        poll(&mut [PollFd::new(stream, PollFlags::RDHUP)], Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }
}

impl Drop for Transport {
    /// What was not sent never will be, so that callers can rely on [`Transport::unsent`].
    fn drop(&mut self) {
        let mut socket = self.socket.borrow_mut();
        (socket.output, socket.sent) = (Vec::new(), 0);
    }
}

impl Socket {
    pub(crate) fn unsent(&self) -> &[u8] {
        &self.output[self.sent..]
    }

    /// The outbox cannot send what must be encrypted first, so for that this makes the one attempt.
    pub(crate) fn send_if_encrypted(&mut self) -> bool {
        #[cfg(feature = "secure")]
        if self.cipher.is_some() {
            // Waking it is harmless, and it may be waiting to write already.
            let owner = self.owner.clone().unwrap_or_else(|| Waker::noop().clone());
            let _ = self.poll_send(&mut Context::from_waker(&owner), &mut &[][..]);
            return true;
        }
        false
    }

    fn poll_read(&mut self, context: &mut Context<'_>, buffer: &mut Vec<u8>) -> Poll<io::Result<usize>> {
        #[cfg(feature = "secure")]
        if let Some(cipher) = &mut self.cipher {
            return cipher.poll_read(context, &mut self.stream, buffer);
        }
        self.stream.poll_read(context, buffer)
    }

    fn poll_shutdown(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        #[cfg(feature = "secure")]
        if let Some(cipher) = &mut self.cipher {
            cipher.connection.send_close_notify();
            ready!(cipher.poll_flush(context, &mut self.stream))?;
        }
        self.stream.poll_shutdown(context)
    }

    /// Records the outbox's one attempt.
    pub(crate) fn outbox_sent(&mut self, bytes: usize) {
        self.advance(bytes);
        self.sender = if self.output.is_empty() { Sender::Nobody } else { Sender::Owner };
        if let (Sender::Owner, Some(owner)) = (self.sender, &self.owner) {
            owner.wake_by_ref();
        }
    }

    fn advance(&mut self, bytes: usize) {
        self.sent += bytes;
        // Moving the rest only once half is sent keeps the cost linear.
        if self.sent * 2 >= self.output.len() {
            self.output.drain(..std::mem::take(&mut self.sent));
            if self.output.is_empty() {
                self.output.shrink_to(OUTPUT_BYTES_KEPT);
            }
        }
    }

    fn poll_send(&mut self, context: &mut Context<'_>, tail: &mut &[u8]) -> Poll<io::Result<()>> {
        while !self.output.is_empty() || !tail.is_empty() {
            let head = &self.output[self.sent..];
            let bytes = ready!({
                let parts = [IoSlice::new(head), IoSlice::new(tail)];
                cfg_select! {
                    feature = "secure" => match &mut self.cipher {
                        Some(cipher) => {
                            let written = cipher.poll_write(context, &mut self.stream, &parts);
                            if written.is_pending() {
                                // The outbox polls this socket too, and must leave it with this task's waker.
                                self.owner = Some(context.waker().clone());
                            }
                            written
                        }
                        None => self.stream.poll_write(context, &parts),
                    },
                    _ => self.stream.poll_write(context, &parts),
                }
            })?;
            *tail = &tail[bytes.saturating_sub(head.len())..];
            self.advance(bytes.min(head.len()));
        }
        if self.sender == Sender::Owner {
            self.sender = Sender::Nobody;
        }
        Poll::Ready(Ok(()))
    }
}
