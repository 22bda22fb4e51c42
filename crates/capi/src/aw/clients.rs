//! Connecting, and a client's life cycle.
//!
//! A client holds the broker's claim on its id while it is connected. One that outlives its
//! connection is a durable subscriber, whose note has the rest of its state.

use std::collections::VecDeque;
use std::ffi::{c_char, c_int, c_void};
use std::net::ToSocketAddrs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::task::Waker;
use std::time::{Duration, Instant};

use bellwire_aw::{Definitions, EventType, Group, adl, names};
use bellwire_client::{Client, Options, Tcp};
use bellwire_core::subject;
use parking_lot::Mutex;
use serde::Deserialize;

use super::error::{Code, Outcome, run};
use super::receiving::{Notify, Unacknowledged};
use super::subscriptions::{Note, Subscriptions};
use super::types::{Types, covers};
use super::{PATIENCE, allocated, callbacks, envelope, give, optional_text, required, text};
use crate::ffi::{self, Out, Text};
use crate::handles::{self, Handle, Table};

/// The broker may take a moment to notice that an id's last holder has gone.
const CLAIM_PATIENCE: Duration = Duration::from_millis(500);

pub static CLIENTS: Table<Arc<Session>> = Table::new(3);

pub struct Session {
    pub handle: Handle,
    pub client: Client,
    pub id: String,
    /// The id as a header has it.
    pub id_text: String,
    pub definitions: Definitions,
    pub group: Group,
    pub group_name: String,
    /// Its sequence numbers are counted under this, which a later client with its id does not share.
    pub publisher: String,
    pub types: handles::Mutex<Types>,
    pub subscriptions: Mutex<Subscriptions>,
    pub unacknowledged: Mutex<VecDeque<Unacknowledged>>,
    pub bell: Notify<'static>,
    pub waker: Waker,
    /// Whether the program has closed it.
    pub is_closed: AtomicBool,
    process: u32,
}

#[inline]
pub fn session(handle: Handle) -> Outcome<Arc<Session>> {
    CLIENTS.with(handle, |session| session.clone()).ok_or_else(invalid)
}

/// For `work` that does not wait.
#[inline(always)]
pub fn with_session<T>(handle: Handle, work: impl FnOnce(&Session) -> Outcome<T>) -> Outcome<T> {
    CLIENTS.with(handle, |session| work(session)).unwrap_or_else(|| Err(invalid()))
}

pub fn invalid() -> super::error::Error {
    Code::InvalidClient.because("the client is NULL, or has been disconnected or destroyed")
}

fn durable_name(id: &str) -> String {
    format!("{}{}", names::SUBJECT_PREFIX, subject::escape_token(id))
}

impl Session {
    pub fn durable_name(&self) -> Option<String> {
        self.group.explicit_destroy.then(|| durable_name(&self.id))
    }

    /// It is `None` for a type that is not checked.
    pub fn definition(&self, name: &str) -> Outcome<Option<&Arc<EventType>>> {
        let unknown = || Code::UnknownEventType.because(format_args!("the broker has no event type {name}"));
        self.definitions.knows(name).then(|| self.definitions.types.get(name)).ok_or_else(unknown)
    }

    /// Checks that the group has the permission that is needed for the type `name`.
    pub fn permit(&self, has_permission: bool, name: &str) -> Outcome<()> {
        let refusal =
            || Code::NoPermission.because(format_args!("the group {} may not do that with {name}", self.group_name));
        has_permission.then_some(()).ok_or_else(refusal)
    }
}

fn connect(host: &str) -> Outcome<Client> {
    // The original takes `broker@host`, so only a URL has credentials.
    let server = Tcp(if host.contains("://") { host } else { host.rsplit('@').next().unwrap_or_default() }.into());
    let address = server.url().map_err(|error| Code::InvalidPort.because(error))?.address;
    (&*address.host, address.port)
        .to_socket_addrs()
        .map_err(|error| Code::HostNotFound.because(format_args!("{address}: {error}")))?;
    let mut options = Options::default();
    (options.dispatcher, options.reconnect_for) = (Some(callbacks::dispatcher()?.clone()), Duration::ZERO);
    options.binary = true;
    Ok(Client::connect_with(server, options)?)
}

/// What a client needs of the broker's answer about its durable subscriber.
#[derive(Deserialize)]
struct DurableInfo {
    storage: String,
    note: Option<Note>,
}

/// With a `group` it may make the client, and with `may_resume` take up one that exists.
fn open(
    host: Text<'_>,
    id: Text<'_>,
    group: Option<Text<'_>>,
    descriptor: *const c_void,
    may_resume: bool,
) -> Outcome<Handle> {
    let (host, id) = (text(host, Code::HostNotFound)?, optional_text(id, Code::InvalidClientId)?);
    let group = group.map(|group| text(group, Code::UnknownClientGroup)).transpose()?;
    let random = || format!("{:016x}", fastrand::u64(..));
    let id = required(id.map(String::from).or_else(|| group.map(|_| random())))?;
    if !names::is_client(&id) {
        return Err(Code::InvalidClientId.because(format_args!("{id:?} is no client's id")));
    }
    if !descriptor.is_null() {
        return Err(Code::InvalidDescriptor.because("the descriptor must be NULL"));
    }
    let (client, name, start) = (connect(host)?, durable_name(&id), Instant::now());
    let taken = if may_resume { Code::ClientContention } else { Code::ClientExists };
    while !client.claim(&name)? {
        if start.elapsed() > CLAIM_PATIENCE {
            return Err(taken.because(format_args!("the client {id} is connected")));
        }
        std::thread::sleep(CLAIM_PATIENCE / 50);
    }
    let mut definitions = Definitions::default();
    adl::read(&client.definitions()?, &mut definitions).map_err(|error| Code::IncompatibleVersion.because(error))?;
    let info = match client.durable_info::<DurableInfo>(&name) {
        Ok(_) if !may_resume => return Err(taken.because(format_args!("the client {id} exists"))),
        Err(bellwire_client::Error::Server(_)) => None,
        info => Some(info?),
    };
    let note = info.as_ref().and_then(|info| info.note.as_ref());
    let group_name = note
        .map(|note| note.group.as_str())
        .or(group)
        .ok_or_else(|| Code::UnknownClientId.because(format_args!("there is no client {id}")))?;
    let group = definitions.group(group_name).filter(|_| names::is_client(group_name));
    let mut group = group
        .ok_or_else(|| Code::UnknownClientGroup.because(format_args!("there is no client group {group_name:?}")))?;
    if let Some(info) = &info {
        // Its queue is as it was made, whatever the settings say now.
        (group.explicit_destroy, group.guaranteed) = (true, info.storage == "disk");
    }
    let handle = CLIENTS.insert_with(|handle, word| {
        Arc::new(Session {
            handle,
            client,
            id_text: envelope::header_text(id.as_bytes()),
            id,
            definitions,
            group,
            group_name: group_name.into(),
            publisher: note.map_or_else(random, |note| note.publisher.clone()),
            types: Default::default(),
            subscriptions: Mutex::new(note.map(Subscriptions::of_note).unwrap_or_default()),
            unacknowledged: Mutex::default(),
            bell: Notify(word),
            waker: Arc::new(Notify(word)).into(),
            is_closed: false.into(),
            process: std::process::id(),
        })
    });
    static AT_EXIT: Once = Once::new();
    // SAFETY: the function is part of this library, and libc runs it before unloading that.
    AT_EXIT.call_once(|| _ = unsafe { libc::atexit(flush_all) });
    session(handle)?.start().inspect_err(|_| drop(CLIENTS.remove(handle))).map(|()| handle)
}

/// A program may exit straight after publishing, with events still buffered. A forked child has no threads to send them.
extern "C" fn flush_all() {
    let own = CLIENTS.values().into_iter().filter(|session| session.process == std::process::id());
    for session in own {
        let _ = session.client.flush(PATIENCE);
    }
}

#[unsafe(no_mangle)]
extern "C" fn awNewBrokerClient(
    host: Text<'_>,
    _broker: Text<'_>,
    id: Text<'_>,
    group: Text<'_>,
    _application: Text<'_>,
    descriptor: *const c_void,
    client: Out<'_, Handle>,
) -> Handle {
    run(|| give(client, || open(host, id, Some(group), descriptor, false)))
}

#[unsafe(no_mangle)]
extern "C" fn awNewOrReconnectBrokerClient(
    host: Text<'_>,
    _broker: Text<'_>,
    id: Text<'_>,
    group: Text<'_>,
    _application: Text<'_>,
    descriptor: *const c_void,
    client: Out<'_, Handle>,
) -> Handle {
    run(|| give(client, || open(host, id, Some(group), descriptor, true)))
}

#[unsafe(no_mangle)]
extern "C" fn awReconnectBrokerClient(
    host: Text<'_>,
    _broker: Text<'_>,
    id: Text<'_>,
    descriptor: *const c_void,
    client: Out<'_, Handle>,
) -> Handle {
    run(|| give(client, || open(host, id, None, descriptor, true)))
}

/// The handle is gone even if the broker cannot be told.
fn close(client: Handle, destroys: bool) -> Outcome<()> {
    let session = CLIENTS.remove(client).ok_or_else(invalid)?;
    session.is_closed.store(true, Relaxed);
    session.client.cancel_callbacks();
    let deleted =
        session.durable_name().filter(|_| destroys).map(|name| session.client.delete_durable(&name)).transpose();
    Ok(deleted.and(session.client.close())?)
}

#[unsafe(no_mangle)]
extern "C" fn awDisconnectClient(client: Handle) -> Handle {
    run(|| close(client, false))
}

#[unsafe(no_mangle)]
extern "C" fn awDestroyClient(client: Handle) -> Handle {
    run(|| close(client, true))
}

#[unsafe(no_mangle)]
extern "C" fn awGetClientId(client: Handle, id: Out<'_, *mut c_char>) -> Handle {
    run(|| give(id, || allocated(ffi::string(session(client)?.id.as_bytes()))))
}

#[unsafe(no_mangle)]
extern "C" fn awGetDefaultBrokerPort() -> c_int {
    broker::nats::DEFAULT_PORT.into()
}

#[unsafe(no_mangle)]
extern "C" fn awInitForThreads() -> Handle {
    run(|| callbacks::dispatcher().map(drop))
}

fn can(client: Handle, name: Text<'_>, list: fn(&Group) -> &Vec<String>) -> Outcome<super::Boolean> {
    let (session, name) = (session(client)?, text(name, Code::UnknownEventType)?);
    session.definition(name).map(|_| covers(list(&session.group), name).into())
}

#[unsafe(no_mangle)]
extern "C" fn awCanPublish(client: Handle, name: Text<'_>, answer: Out<'_, super::Boolean>) -> Handle {
    run(|| give(answer, || can(client, name, |group| &group.publish)))
}

#[unsafe(no_mangle)]
extern "C" fn awCanSubscribe(client: Handle, name: Text<'_>, answer: Out<'_, super::Boolean>) -> Handle {
    run(|| give(answer, || can(client, name, |group| &group.subscribe)))
}
