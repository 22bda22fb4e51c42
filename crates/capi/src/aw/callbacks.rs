//! Registering callbacks, and the process's one dispatcher. The Rust client has the routing rules.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use bellwire_client::{Client, Dispatcher, Message};

use super::clients::{CLIENTS, session};
use super::error::{Code, Outcome, run};
use super::event::{EVENTS, Event};
use super::{Boolean, natural, required, timeout};
use crate::ffi::Data;
use crate::handles::Handle;

type Callback = Option<extern "C" fn(client: Handle, event: Handle, data: Data) -> Boolean>;

static DISPATCHER: OnceLock<Dispatcher> = OnceLock::new();
/// A signal handler cannot make the dispatcher, so what it asks for is noted until there is one.
static STOP: AtomicBool = AtomicBool::new(false);
static INTERRUPT: AtomicBool = AtomicBool::new(false);
/// Whether dispatching has reported a lost broker.
static HAS_LOST: AtomicBool = AtomicBool::new(false);

thread_local! {
    pub static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

pub fn dispatcher() -> Outcome<&'static Dispatcher> {
    if let Some(dispatcher) = DISPATCHER.get() {
        return Ok(dispatcher);
    }
    let made = Dispatcher::new().map_err(|error| Code::NoMemory.because(error))?;
    let dispatcher = DISPATCHER.get_or_init(|| made);
    pass_on_requests();
    Ok(dispatcher)
}

fn pass_on_requests() -> Handle {
    if let Some(dispatcher) = DISPATCHER.get() {
        if STOP.swap(false, SeqCst) {
            dispatcher.stop();
        }
        if INTERRUPT.swap(false, SeqCst) {
            dispatcher.interrupt();
        }
    }
    Handle::default()
}

/// `ending_tag` is that of a tag callback which ends with the last reply.
fn adapt(
    client: Handle,
    callback: Callback,
    data: Data,
    ending_tag: Option<u32>,
) -> Outcome<impl FnMut(&Client, &Message) -> bool + use<>> {
    let callback = required(callback)?;
    // Closing a client cancels its callbacks, which ends this cycle.
    let session = session(client)?;
    Ok(move |_: &Client, message: &Message| {
        if session.is_closed.load(SeqCst) {
            return false;
        }
        let mut number = 0;
        let event = EVENTS.insert_and(|event| {
            session.take(message, event);
            number = event.receipt_number;
        });
        if let Some(tag) = ending_tag.filter(|_| EVENTS.with(event, Event::is_last_reply) == Some(true)) {
            session.client.cancel_tag_callback(tag);
        }
        IN_CALLBACK.set(true);
        let succeeded = callback(session.handle, event, data) != 0;
        IN_CALLBACK.set(false);
        EVENTS.delete(event);
        if number > 0 {
            // The Rust client acknowledges it if no callback has refused it.
            session.unacknowledged.lock().pop_back_if(|last| {
                last.is_refused |= last.number == number && !succeeded;
                last.number == number && !last.is_refused
            });
        }
        succeeded && (number > 0 || message.number().is_none())
    })
}

#[unsafe(no_mangle)]
extern "C" fn awRegisterCallback(client: Handle, callback: Callback, data: Data) -> Handle {
    run(|| {
        session(client)?.client.on_event(adapt(client, callback, data, None)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn awRegisterCallbackForSubId(client: Handle, id: c_int, callback: Callback, data: Data) -> Handle {
    run(|| Ok(session(client)?.client.on_subscription(natural(id)?, adapt(client, callback, data, None)?)?))
}

#[unsafe(no_mangle)]
extern "C" fn awRegisterCallbackForTag(
    client: Handle,
    tag: c_int,
    ends: Boolean,
    callback: Callback,
    data: Data,
) -> Handle {
    run(|| {
        let (session, tag) = (session(client)?, natural(tag)?);
        Ok(session.client.on_tag(tag, false, adapt(client, callback, data, (ends != 0).then_some(tag))?)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn awCancelCallbacks(client: Handle) -> Handle {
    run(|| session(client).map(|session| session.client.cancel_callbacks()))
}

#[unsafe(no_mangle)]
extern "C" fn awCancelCallbackForSubId(client: Handle, id: c_int) -> Handle {
    run(|| session(client).and_then(|session| natural(id).map(|id| session.client.cancel_subscription_callback(id))))
}

#[unsafe(no_mangle)]
extern "C" fn awCancelCallbackForTag(client: Handle, tag: c_int) -> Handle {
    run(|| session(client).and_then(|session| natural(tag).map(|tag| session.client.cancel_tag_callback(tag))))
}

/// The dispatcher reports a lost broker once. If no client is left connected, waiting again would be for ever.
fn wait(work: impl FnOnce(&Dispatcher) -> Result<(), bellwire_client::Error>) -> Outcome<()> {
    let dispatcher = dispatcher()?;
    if HAS_LOST.load(SeqCst) {
        let sessions = CLIENTS.values();
        if sessions.iter().any(|session| !session.client.is_closed()) {
            HAS_LOST.store(sessions.iter().any(|session| session.client.is_closed()), SeqCst);
        } else if !sessions.is_empty() {
            return dispatcher
                .dispatch(Duration::ZERO)
                .map_err(|_| Code::ConnectionClosed.because("every client has lost its broker"));
        }
    }
    work(dispatcher)
        .map_err(super::error::Error::from)
        .inspect_err(|error| _ = HAS_LOST.fetch_or(error.code == Code::ConnectionClosed, SeqCst))
}

#[unsafe(no_mangle)]
extern "C" fn awDispatch(milliseconds: c_int) -> Handle {
    run(|| timeout(milliseconds).and_then(|timeout| wait(|dispatcher| dispatcher.dispatch(timeout))))
}

#[unsafe(no_mangle)]
extern "C" fn awMainLoop() -> Handle {
    run(|| wait(Dispatcher::main_loop))
}

#[unsafe(no_mangle)]
extern "C" fn awStopMainLoop() -> Handle {
    STOP.store(true, SeqCst);
    pass_on_requests()
}

#[unsafe(no_mangle)]
extern "C" fn awInterruptDispatch() -> Handle {
    INTERRUPT.store(true, SeqCst);
    pass_on_requests()
}

#[unsafe(no_mangle)]
extern "C" fn awThreadedCallbacks(on: Boolean) -> Handle {
    run(|| Ok(dispatcher()?.set_threaded(on != 0)?))
}
