//! The sending side: one buffer, which whichever thread gets there first writes out.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bellwire_nats::codec::{ClientOp, Frame};
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::net::{SendFlags, Shutdown};

use crate::Error;

/// After a pause this long, a message is sent at once by its own thread. Within one, more are
/// likely to follow, and the writing thread sends them together.
const BURST_GAP: Duration = Duration::from_micros(50);
/// While a stream of messages keeps coming, about this much is gathered for each write.
const GATHERED_BYTES: usize = 64 << 10;
/// A write of this many messages shows such a stream.
const STREAM_MESSAGES_MIN: u64 = 4;
/// While connected, publishers wait once this much is buffered.
const CONNECTED_BYTES_MAX: usize = 256 << 10;

pub(crate) struct Wire {
    state: Mutex<State>,
    buffer_bytes: usize,
    /// There is something for the writing thread.
    work: Condvar,
    /// There is room, a `PONG`, or news of the connection.
    progress: Condvar,
}

/// What the server said of itself.
#[derive(Clone, Copy, Default)]
pub(crate) struct ServerInfo {
    pub(crate) payload_bytes_max: usize,
    pub(crate) is_bellwire: bool,
}

impl ServerInfo {
    pub(crate) fn check_size(self, bytes: usize) -> Result<(), Error> {
        if bytes > self.payload_bytes_max { Err(Error::TooLarge(self.payload_bytes_max)) } else { Ok(()) }
    }
}

/// How far the stream of operations had got at some point.
#[derive(Clone, Copy, Default)]
struct Mark {
    published: u64,
    acknowledged: u64,
    pings: u64,
}

impl Mark {
    fn messages(self) -> u64 {
        self.published + self.acknowledged
    }
}

#[derive(Default)]
struct State {
    buffer: Vec<u8>,
    spare: Vec<u8>,
    socket: Option<Arc<OwnedFd>>,
    server: ServerInfo,
    writing: bool,
    is_streaming: bool,
    last_write: Option<Instant>,
    /// The `SUB` line of each subscription, to send again on a new connection.
    subscriptions: BTreeMap<u64, Vec<u8>>,
    buffered: Mark,
    written: Mark,
    /// What the last `PONG` covers.
    confirmed: Mark,
    pings: VecDeque<Mark>,
    /// What `flush` must report, and how many of those there have been.
    trouble: Option<Trouble>,
    troubles: u64,
    troubles_reported: u64,
    closed: Option<String>,
}

#[derive(Clone)]
enum Trouble {
    Unconfirmed,
    Server(String),
}

impl Wire {
    pub(crate) fn new(buffer_bytes: usize) -> Self {
        Self { state: Mutex::default(), buffer_bytes, work: Condvar::new(), progress: Condvar::new() }
    }

    pub(crate) fn server(&self) -> ServerInfo {
        self.state.lock().server
    }

    /// Buffers a message. If someone is `waiting` on it, it is not held back for company.
    pub(crate) fn publish(&self, frame: Frame<'_>, waiting: bool) -> Result<(), Error> {
        self.buffer(frame, waiting, |mark| mark.published += 1)
    }

    pub(crate) fn acknowledge(&self, frame: Frame<'_>) -> Result<(), Error> {
        self.buffer(frame, false, |mark| mark.acknowledged += 1)
    }

    fn buffer(&self, frame: Frame<'_>, waiting: bool, count: impl FnOnce(&mut Mark)) -> Result<(), Error> {
        let mut state = self.state.lock();
        while state.socket.is_some() && state.buffer.len() >= CONNECTED_BYTES_MAX {
            self.progress.wait(&mut state);
        }
        state.check_open()?;
        state.server.check_size(frame.headers.len() + frame.body.len())?;
        if state.buffer.len() >= self.buffer_bytes.max(CONNECTED_BYTES_MAX) {
            return Err(Error::BufferFull);
        }
        let first = state.buffer.is_empty() && !state.writing;
        ClientOp::Publish(frame, false).write(&mut state.buffer);
        count(&mut state.buffered);
        let has_gathered = !state.writing && state.buffer.len() >= GATHERED_BYTES;
        if has_gathered || first && (waiting || state.last_write.is_none_or(|last| last.elapsed() >= BURST_GAP)) {
            self.write_once(&mut state);
        } else if first {
            self.work.notify_one();
        }
        Ok(())
    }

    /// Buffers an operation without ever waiting, as the reading thread must.
    pub(crate) fn post(&self, operation: ClientOp<'_>) {
        self.state.lock().append(operation);
        self.work.notify_one();
    }

    /// Sends `operation`, which starts or ends the subscription `serial`, and remembers what is live.
    pub(crate) fn change_subscription(&self, serial: u64, operation: ClientOp<'_>) {
        let mut state = self.state.lock();
        match operation {
            ClientOp::Subscribe { .. } => operation.write(state.subscriptions.entry(serial).or_default()),
            _ => drop(state.subscriptions.remove(&serial)),
        }
        state.append(operation);
        self.work.notify_one();
    }

    /// Changes how a subscription is made on the next connection.
    pub(crate) fn amend_subscription(&self, serial: u64, operation: ClientOp<'_>) {
        if let Some(line) = self.state.lock().subscriptions.get_mut(&serial) {
            line.clear();
            operation.write(line);
        }
    }

    /// Keeps a subscription that the server has ended from being made again.
    pub(crate) fn forget_subscription(&self, serial: u64) {
        self.state.lock().subscriptions.remove(&serial);
    }

    pub(crate) fn subscription_lines(&self) -> Vec<u8> {
        self.state.lock().subscriptions.values().flatten().copied().collect()
    }

    /// Waits until the server has handled everything so far. Trouble since the last such wait is an error.
    pub(crate) fn flush(&self, timeout: Duration) -> Result<(), Error> {
        let mut state = self.state.lock();
        let reported = state.troubles_reported;
        self.ping(&mut state, timeout)?;
        state.troubles_reported = state.troubles;
        state.trouble_since(reported)
    }

    /// Sends what `send` buffers, and fails if the server refuses it. While the client is
    /// reconnecting there is nobody to ask.
    pub(crate) fn confirm(&self, timeout: Duration, send: impl FnOnce()) -> Result<(), Error> {
        let before = self.state.lock().troubles;
        send();
        let mut state = self.state.lock();
        if state.socket.is_none() {
            return state.check_open();
        }
        self.ping(&mut state, timeout)?;
        match state.trouble_since(before) {
            Err(Error::Unconfirmed) => Ok(()),
            refusal => refusal.inspect_err(|_| state.troubles_reported += 1),
        }
    }

    fn ping(&self, state: &mut MutexGuard<'_, State>, timeout: Duration) -> Result<(), Error> {
        let deadline = Deadline::after(timeout);
        state.append(ClientOp::Ping);
        let ping = state.buffered.pings;
        self.work.notify_one();
        while state.confirmed.pings < ping {
            state.check_open()?;
            deadline.wait(&self.progress, state)?;
        }
        Ok(())
    }

    /// Whether a flush would have nothing to wait for or report.
    pub(crate) fn is_settled(&self) -> bool {
        let state = self.state.lock();
        let has_acknowledged = state.socket.is_some() && state.buffered.acknowledged > state.confirmed.acknowledged;
        state.buffered.published == state.confirmed.published
            && !has_acknowledged
            && state.troubles <= state.troubles_reported
    }

    pub(crate) fn on_pong(&self) {
        let mut state = self.state.lock();
        state.confirmed = state.pings.pop_front().unwrap_or(state.confirmed);
        self.progress.notify_all();
    }

    pub(crate) fn on_server_error(&self, text: String) {
        self.state.lock().note(Trouble::Server(text));
    }

    /// Returns whether the client still wants the connection.
    pub(crate) fn on_connected(&self, socket: Arc<OwnedFd>, server: ServerInfo) -> bool {
        let mut state = self.state.lock();
        (state.socket, state.server) = (state.closed.is_none().then_some(socket), server);
        self.work.notify_one();
        state.closed.is_none()
    }

    /// What was written and not confirmed is in doubt. What is still buffered goes out on the next connection.
    pub(crate) fn on_disconnected(&self) {
        let state = &mut *self.state.lock();
        state.hang_up();
        if state.written.published > state.confirmed.published {
            state.note(Trouble::Unconfirmed);
        }
        state.confirmed = state.written;
        state.pings.retain(|ping| ping.pings > state.written.pings);
        self.progress.notify_all();
    }

    pub(crate) fn close(&self, why: &str) {
        let mut state = self.state.lock();
        state.closed.get_or_insert_with(|| why.into());
        state.hang_up();
        self.work.notify_all();
        self.progress.notify_all();
    }

    /// Sleeps for `pause`, and returns whether the client is still open.
    pub(crate) fn stays_open_for(&self, pause: Duration) -> bool {
        let mut state = self.state.lock();
        self.progress.wait_while_for(&mut state, |state| state.closed.is_none(), pause);
        state.closed.is_none()
    }

    /// The writing thread.
    pub(crate) fn run(&self) {
        let (mut state, mut seen) = (self.state.lock(), 0);
        while state.closed.is_none() {
            let messages = state.buffered.messages();
            if state.buffer.is_empty() || state.writing || state.socket.is_none() {
                self.work.wait(&mut state);
            } else if state.is_streaming && state.pings.is_empty() && messages != seen {
                // Small writes would cost this thread, the broker and the subscribers more than the messages do.
                seen = messages;
                MutexGuard::unlocked(&mut state, std::thread::yield_now);
            } else {
                self.write_once(&mut state);
            }
        }
    }

    fn write_once(&self, state: &mut MutexGuard<'_, State>) {
        let Some(socket) = state.socket.clone() else { return };
        let spare = std::mem::take(&mut state.spare);
        let mut bytes = std::mem::replace(&mut state.buffer, spare);
        state.is_streaming = state.buffered.messages() - state.written.messages() >= STREAM_MESSAGES_MIN;
        (state.writing, state.written) = (true, state.buffered);
        self.progress.notify_all();
        if MutexGuard::unlocked(state, || send_all(&socket, &bytes)).is_err() {
            // The reading thread then notices, and reconnects.
            state.socket.take_if(|current| Arc::ptr_eq(current, &socket));
            let _ = rustix::net::shutdown(&*socket, Shutdown::Both);
        }
        bytes.clear();
        (state.writing, state.spare, state.last_write) = (false, bytes, Some(Instant::now()));
        if !state.buffer.is_empty() {
            self.work.notify_one();
        }
    }
}

impl State {
    fn append(&mut self, operation: ClientOp<'_>) {
        operation.write(&mut self.buffer);
        if operation == ClientOp::Ping {
            self.buffered.pings += 1;
            self.pings.push_back(self.buffered);
        }
    }

    fn note(&mut self, trouble: Trouble) {
        self.trouble = Some(trouble);
        self.troubles += 1;
    }

    fn trouble_since(&self, troubles: u64) -> Result<(), Error> {
        match self.trouble.clone().filter(|_| self.troubles > troubles) {
            None => Ok(()),
            Some(Trouble::Unconfirmed) => Err(Error::Unconfirmed),
            Some(Trouble::Server(text)) => Err(Error::Server(text)),
        }
    }

    fn hang_up(&mut self) {
        if let Some(socket) = self.socket.take() {
            let _ = rustix::net::shutdown(&*socket, Shutdown::Both);
        }
    }

    fn check_open(&self) -> Result<(), Error> {
        self.closed.clone().map_or(Ok(()), |why| Err(Error::Closed(why)))
    }
}

pub(crate) fn send_all(socket: &OwnedFd, mut bytes: &[u8]) -> std::io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[rustix::io::retry_on_intr(|| rustix::net::send(socket, bytes, SendFlags::NOSIGNAL))?..];
    }
    Ok(())
}

/// The end of a wait. One too far off to represent is never.
#[derive(Clone, Copy)]
pub(crate) struct Deadline(pub(crate) Option<Instant>);

impl Deadline {
    pub(crate) fn after(timeout: Duration) -> Self {
        Self(Instant::now().checked_add(timeout))
    }

    /// Waits for `signal`, unless the deadline has already passed.
    pub(crate) fn wait<T>(self, signal: &Condvar, guard: &mut MutexGuard<'_, T>) -> Result<(), Error> {
        match self.0 {
            Some(deadline) if Instant::now() >= deadline => return Err(Error::Timeout),
            Some(deadline) => _ = signal.wait_until(guard, deadline),
            None => signal.wait(guard),
        }
        Ok(())
    }
}
