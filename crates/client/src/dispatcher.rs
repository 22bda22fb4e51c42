use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use crate::client::Handle;
use crate::wire::Deadline;
use crate::{Client, Error};

/// In a main loop, a client gets this many in a row before the next has its turn.
const TURN_MESSAGES_MAX: usize = 32;

/// Runs the callbacks of some clients, one at a time. Clones are the same dispatcher.
///
/// Use one of three ways: call [`dispatch`](Self::dispatch) for each message, run
/// [`main_loop`](Self::main_loop), or have a thread do that with [`set_threaded`](Self::set_threaded).
#[derive(Clone)]
pub struct Dispatcher(Arc<Shared>);

struct Shared {
    /// The clients that have something, in the order of their turns.
    line: Mutex<VecDeque<Weak<Handle>>>,
    /// Waking is a write to this, which a signal handler may do.
    bell: OwnedFd,
    stop: AtomicBool,
    interrupt: AtomicBool,
    busy: AtomicBool,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// The right to run callbacks. It is given back even if one panics.
struct Turn(Dispatcher);

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.0.busy.store(false, SeqCst);
    }
}

/// Puts a client that has more back in line.
struct Place<'a> {
    dispatcher: &'a Dispatcher,
    client: Option<Weak<Handle>>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.dispatcher.0.line.lock().extend(self.client.take());
    }
}

impl Dispatcher {
    /// A dispatcher with no clients. Give it to each in its [`Options`](crate::Options).
    pub fn new() -> io::Result<Self> {
        let (line, stop, interrupt, busy, thread) = Default::default();
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new(Shared { line, bell, stop, interrupt, busy, thread })))
    }

    /// Waits up to `timeout` for one message on any client, and runs its callbacks. A client that
    /// has lost its broker for good is reported, once, as [`Error::Closed`], and one that has lost a durable subscriber as [`Error::Detached`].
    pub fn dispatch(&self, timeout: Duration) -> Result<(), Error> {
        let _turn = self.take_turn()?;
        self.serve_one(Deadline::after(timeout), &self.0.interrupt, 1)
    }

    /// Dispatches until [`stop`](Self::stop), or until a client has lost its broker for good, or a durable subscriber.
    pub fn main_loop(&self) -> Result<(), Error> {
        let _turn = self.take_turn()?;
        self.run_until_stopped()
    }

    /// Ends the main loop after the current callback, or with none running, the next one. It may be
    /// called from a callback, another thread or a signal handler.
    pub fn stop(&self) {
        self.0.stop.store(true, SeqCst);
        self.ring();
    }

    /// Makes the current call of [`dispatch`](Self::dispatch), or else the next, return
    /// [`Error::Interrupted`]. It may be called from a signal handler.
    pub fn interrupt(&self) {
        self.0.interrupt.store(true, SeqCst);
        self.ring();
    }

    /// Starts a thread that runs the main loop, or stops that thread and waits for it to end.
    pub fn set_threaded(&self, on: bool) -> Result<(), Error> {
        if on {
            let turn = self.take_turn()?;
            let mut thread = self.0.thread.lock();
            *thread = Some(std::thread::Builder::new().name("bellwire callbacks".into()).spawn(move || {
                while let Err(error) = turn.0.run_until_stopped() {
                    log::warn!("{error}");
                }
            })?);
            return Ok(());
        }
        let thread = self.0.thread.lock().take().filter(|thread| !thread.is_finished()).ok_or(Error::BadState)?;
        self.stop();
        if thread.thread().id() != std::thread::current().id() {
            let _ = thread.join();
        }
        Ok(())
    }

    pub(crate) fn announce(&self, client: Weak<Handle>) {
        self.0.line.lock().push_back(client);
        self.ring();
    }

    fn take_turn(&self) -> Result<Turn, Error> {
        if self.0.busy.swap(true, SeqCst) { Err(Error::BadState) } else { Ok(Turn(self.clone())) }
    }

    fn ring(&self) {
        let _ = rustix::io::write(&self.0.bell, &1_u64.to_ne_bytes());
    }

    fn run_until_stopped(&self) -> Result<(), Error> {
        loop {
            match self.serve_one(Deadline(None), &self.0.stop, TURN_MESSAGES_MAX) {
                Err(Error::Interrupted) => return Ok(()),
                dispatched => dispatched?,
            }
        }
    }

    /// Gives the next client a turn of up to `messages_max` messages.
    fn serve_one(&self, deadline: Deadline, cancelled: &AtomicBool, messages_max: usize) -> Result<(), Error> {
        loop {
            if cancelled.load(SeqCst) && cancelled.swap(false, SeqCst) {
                return Err(Error::Interrupted);
            }
            let Some(next) = self.0.line.lock().pop_front() else {
                self.sleep(deadline)?;
                continue;
            };
            let Some(client) = next.upgrade().map(Client) else { continue };
            // If a callback panics, the client must not lose its place in line.
            let mut place = Place { dispatcher: self, client: Some(next) };
            for served in 0..messages_max {
                let (taken, more) = client.0.shared.mailbox.take_for_dispatch();
                place.client.take_if(|_| !more);
                match &taken {
                    Some(Ok(message)) => client.run_callbacks(message),
                    None if served == 0 => break,
                    _ => return taken.transpose().map(drop),
                }
                if !more || served + 1 == messages_max || cancelled.load(SeqCst) {
                    return Ok(());
                }
            }
        }
    }

    fn sleep(&self, deadline: Deadline) -> Result<(), Error> {
        let left = deadline.0.and_then(|deadline| deadline.saturating_duration_since(Instant::now()).try_into().ok());
        if poll(&mut [PollFd::new(&self.0.bell, PollFlags::IN)], left.as_ref()) == Ok(0) {
            return Err(Error::Timeout);
        }
        let _ = rustix::io::read(&self.0.bell, &mut [0; 8]);
        Ok(())
    }
}
