//! The receiving side: messages that wait to be taken, and replies that callers wait for.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};

use crate::wire::Deadline;
use crate::{Error, Message};

/// A caller's answer may be behind a broker's whole queue, so for one the client reads this much more.
const URGENT_BYTES_MAX: usize = 128 << 20;

pub(crate) struct Mailbox {
    state: Mutex<State>,
    bytes_max: usize,
    arrived: Condvar,
    room: Condvar,
}

#[derive(Default)]
struct State {
    messages: VecDeque<Message>,
    bytes: usize,
    /// By the number in its reply subject.
    awaited: HashMap<u32, Request>,
    /// How many callers wait for something that only reading on can bring.
    urgent: usize,
    /// Calls of `receive` in progress. Callbacks are suspended meanwhile.
    receivers: usize,
    streams: Vec<Waker>,
    has_callbacks: bool,
    /// Whether the dispatcher has this client in line.
    announced: bool,
    closed: Option<String>,
    closing_dispatched: bool,
}

/// One that a caller waits on.
struct Request {
    subject: String,
    outcome: Option<Result<Message, Error>>,
}

impl State {
    fn is_due_for_dispatch(&self) -> bool {
        let closing = self.closed.is_some() && !self.closing_dispatched;
        self.has_callbacks && self.receivers == 0 && (closing || !self.messages.is_empty())
    }
}

impl Mailbox {
    pub(crate) fn new(bytes_max: usize) -> Self {
        Self { state: Mutex::default(), bytes_max, arrived: Condvar::new(), room: Condvar::new() }
    }

    pub(crate) fn put(&self, messages: &mut VecDeque<Message>) {
        let mut state = self.state.lock();
        state.bytes += messages.iter().map(Message::weight).sum::<usize>();
        if state.messages.is_empty() {
            std::mem::swap(&mut state.messages, messages)
        } else {
            state.messages.append(messages)
        }
        state.streams.drain(..).for_each(Waker::wake);
        self.arrived.notify_all();
    }

    /// Keeps the first answer for a caller that is still waiting.
    pub(crate) fn put_awaited(&self, number: u32, message: Message) {
        if let Some(Request { outcome: place @ None, .. }) = self.state.lock().awaited.get_mut(&number) {
            *place = Some(Ok(message));
            self.arrived.notify_all();
        }
    }

    /// Fails the requests that the server has said may not be published, which would otherwise time out.
    pub(crate) fn on_server_error(&self, text: &str) {
        let Some(quoted) = text.strip_prefix("Permissions Violation for Publish to ") else { return };
        for request in self.state.lock().awaited.values_mut().filter(|each| format!("{:?}", each.subject) == quoted) {
            request.outcome.get_or_insert(Err(Error::Server(text.into())));
        }
        self.arrived.notify_all();
    }

    /// Waits up to `limit` for there to be room to read more, and returns whether there is.
    pub(crate) fn wait_for_room(&self, limit: Duration) -> bool {
        let is_full = |state: &mut State| {
            state.closed.is_none() && state.bytes > self.bytes_max + if state.urgent > 0 { URGENT_BYTES_MAX } else { 0 }
        };
        !self.room.wait_while_for(&mut self.state.lock(), is_full, limit).timed_out()
    }

    /// Keeps the client reading while `wait` runs.
    pub(crate) fn urgently<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.state.lock().urgent += 1;
        self.room.notify_one();
        let outcome = wait();
        self.state.lock().urgent -= 1;
        outcome
    }

    /// Has `ask` send what will be answered with `number`, and waits for that answer.
    pub(crate) fn await_answer(
        &self,
        number: u32,
        subject: &str,
        timeout: Duration,
        ask: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Message, Error> {
        let deadline = Deadline::after(timeout);
        self.state.lock().awaited.insert(number, Request { subject: subject.into(), outcome: None });
        let answer = self.urgently(|| {
            ask()?;
            let mut state = self.state.lock();
            loop {
                if let Some(answer) = state.awaited.get_mut(&number).and_then(|request| request.outcome.take()) {
                    return answer;
                }
                check_open(&state)?;
                deadline.wait(&self.arrived, &mut state)?;
            }
        });
        self.state.lock().awaited.remove(&number);
        answer
    }

    #[inline(always)]
    fn pop(&self, state: &mut State) -> Option<Result<Message, Error>> {
        let Some(message) = state.messages.pop_front() else { return check_open(state).err().map(Err) };
        state.bytes -= message.weight();
        // Reading on at once would take a turn of both threads for each few messages.
        if state.bytes <= self.bytes_max / 2 {
            self.room.notify_one();
        }
        Some(message.unless_detached())
    }

    pub(crate) fn receive(&self, timeout: Duration) -> Result<Message, Error> {
        let mut state = self.state.lock();
        if let Some(ready) = self.pop(&mut state) {
            return ready;
        }
        let deadline = Deadline::after(timeout);
        loop {
            deadline.wait(&self.arrived, &mut state)?;
            if let Some(ready) = self.pop(&mut state) {
                return ready;
            }
        }
    }

    /// Keeps messages from the dispatcher while `work` runs.
    pub(crate) fn suspending<T>(&self, work: impl FnOnce() -> T) -> T {
        self.state.lock().receivers += 1;
        let outcome = work();
        self.state.lock().receivers -= 1;
        outcome
    }

    pub(crate) fn poll_receive(&self, context: &mut Context<'_>) -> Poll<Result<Message, Error>> {
        let mut state = self.state.lock();
        if let Some(ready) = self.pop(&mut state) {
            return Poll::Ready(ready);
        }
        if !state.streams.iter().any(|waker| waker.will_wake(context.waker())) {
            state.streams.push(context.waker().clone());
        }
        Poll::Pending
    }

    pub(crate) fn set_has_callbacks(&self, has_callbacks: bool) {
        self.state.lock().has_callbacks = has_callbacks;
    }

    /// Whether the caller should now put this client in its dispatcher's line.
    pub(crate) fn claim_announcement(&self) -> bool {
        let mut state = self.state.lock();
        state.is_due_for_dispatch() && !std::mem::replace(&mut state.announced, true)
    }

    /// For the dispatcher: the next message or the news of the close, and whether to come again.
    #[inline(always)]
    pub(crate) fn take_for_dispatch(&self) -> (Option<Result<Message, Error>>, bool) {
        let mut state = self.state.lock();
        let taken = if state.is_due_for_dispatch() { self.pop(&mut state) } else { None };
        state.closing_dispatched |= matches!(taken, Some(Err(Error::Closed(_))));
        state.announced = state.is_due_for_dispatch();
        (taken, state.announced)
    }

    /// Messages that have arrived can still be taken. If the program `asked`, its dispatcher need not hear of it.
    pub(crate) fn close(&self, why: &str, asked: bool) {
        let mut state = self.state.lock();
        state.closed.get_or_insert_with(|| why.into());
        state.closing_dispatched |= asked;
        state.streams.drain(..).for_each(Waker::wake);
        self.arrived.notify_all();
        self.room.notify_all();
    }
}

fn check_open(state: &State) -> Result<(), Error> {
    state.closed.clone().map_or(Ok(()), |why| Err(Error::Closed(why)))
}
