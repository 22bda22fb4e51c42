//! Calls to a client over its own connection, from whichever thread its session runs on.

use std::sync::Arc;
use std::task::{Context, Waker};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::frame::{Head, kind};
use crate::error::{Error, Result, code};
use crate::{Address, Callback, Caller, DriverSettings, Failure, Reply, Unit};

/// How many oneway updates are written at once.
const ONEWAY_UPDATES_MAX: usize = 1024;

type Outcome = oneshot::Sender<Result<()>>;

#[derive(Default)]
pub(crate) struct Line(Mutex<State>);

#[derive(Default)]
struct State {
    frames: Vec<u8>,
    /// The oneway calls among those frames.
    unsent: Vec<Outcome>,
    /// By the number in their request ids.
    unanswered: HashMap<u64, Outcome>,
    calls_made: u64,
    waker: Option<Waker>,
    revoked: bool,
    closed: bool,
}

pub(super) fn revoked() -> Error {
    Error::new(code::ACCESS_DENIED, "its login no longer holds")
}

impl Line {
    /// Appends the frames that are to be sent, and adds to `unsent` who is to be told when they have been.
    /// It fails once the connection has been [revoked](Self::revoke).
    pub(super) fn take_frames(
        &self,
        context: &Context<'_>,
        output: &mut Vec<u8>,
        unsent: &mut Vec<Outcome>,
    ) -> Result<()> {
        let mut state = self.0.lock();
        if state.revoked {
            return Err(revoked());
        }
        let frames = std::mem::take(&mut state.frames);
        if output.is_empty() {
            *output = frames
        } else {
            output.extend(frames)
        }
        unsent.append(&mut state.unsent);
        state.waker.get_or_insert_with(|| context.waker().clone());
        Ok(())
    }

    pub(super) fn answer(&self, request: &[u8], outcome: Result<()>) {
        let number = str::from_utf8(request).ok().and_then(|request| request.rsplit(':').next()?.parse().ok());
        let waiting = number.and_then(|number| self.0.lock().unanswered.remove(&number));
        waiting.map(|waiting| waiting.send(outcome));
    }

    /// Has the connection closed, since a login that was made on it no longer holds.
    pub(crate) fn revoke(&self) {
        let mut state = self.0.lock();
        state.revoked = true;
        if let Some(waker) = &state.waker {
            waker.wake_by_ref();
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.lock().closed
    }

    pub(super) fn close(&self) {
        *self.0.lock() = State { closed: true, ..State::default() };
    }

    /// Writes a frame for each of `batches`. Only a oneway call has more than one.
    fn call<'a>(
        &self,
        method: &str,
        session: &str,
        batches: impl Iterator<Item = &'a [Unit<'a>]>,
        oneway: bool,
    ) -> oneshot::Receiver<Result<()>> {
        let ((sender, receiver), state) = (oneshot::channel(), &mut *self.0.lock());
        if state.closed {
            return receiver;
        }
        for units in batches {
            state.calls_made += 1;
            let mut number = itoa::Buffer::new();
            let request = number.format(state.calls_made).as_bytes();
            Head { kind: kind::CALL, request, method: method.as_bytes(), session: session.as_bytes() }
                .write(units, &mut state.frames);
        }
        if oneway {
            state.unsent.push(sender);
        } else {
            // Those that were given up on are cleared out now and then.
            if state.calls_made.is_multiple_of(256) {
                state.unanswered.retain(|_, waiting| !waiting.is_closed());
            }
            state.unanswered.insert(state.calls_made, sender);
        }
        if let Some(waker) = &state.waker {
            waker.wake_by_ref();
        }
        receiver
    }
}

struct SocketCallback {
    line: Arc<Line>,
    session_id: String,
    burst: usize,
}

pub(crate) fn open_callback(address: &Address, _: &DriverSettings, caller: Caller<'_>) -> Result<Box<dyn Callback>> {
    let no_line = || {
        Error::new(crate::code::CONFIGURATION, "a SOCKET callback needs a login over SOCKET, whose connection it uses")
    };
    Ok(Box::new(SocketCallback {
        line: caller.line.ok_or_else(no_line)?.clone(),
        session_id: address.session_id.clone(),
        burst: address.burst,
    }))
}

fn reply(receiver: oneshot::Receiver<Result<()>>) -> Reply<'static> {
    Box::pin(async {
        receiver.await.map_err(|_| Failure::unreachable("its connection has closed"))?.map_err(Failure::Raised)
    })
}

impl Callback for SocketCallback {
    fn updates_max(&self, oneway: bool) -> usize {
        if oneway { ONEWAY_UPDATES_MAX.max(self.burst) } else { self.burst }
    }

    fn update<'a>(&'a mut self, updates: &'a [Unit<'a>], oneway: bool) -> Reply<'a> {
        reply(self.line.call(
            if oneway { "updateOneway" } else { "update" },
            &self.session_id,
            updates.chunks(self.burst),
            oneway,
        ))
    }

    fn ping(&mut self) -> Reply<'_> {
        reply(self.line.call("ping", "", [&[Unit::default()][..]].into_iter(), false))
    }
}
