//! The life of a proxy, which is the same for both roles: unconnected, connected, destroyed.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bellwire_core::{DropReason, Subscriber};
use bellwire_giop::{Client, Exception, Invocation, ObjectRef, Response, Servant};
use bellwire_net::Permit;
use parking_lot::Mutex;

use crate::channel::EventChannel;
use crate::federation::{self, ProxyKey};
use crate::supplier::Supplier;
use crate::{consumer, idl, supplier};

/// How long a client gets to answer the call that tells it that it is disconnected.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(5);

/// Which kind of client a proxy or admin serves. A supplier's proxy is a `ProxyPushConsumer`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Supplier,
    Consumer,
}

impl Role {
    pub(crate) const BOTH: [Self; 2] = [Self::Supplier, Self::Consumer];
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if *self == Self::Supplier { "supplier" } else { "consumer" })
    }
}

pub(crate) struct Proxy {
    pub(crate) channel: Arc<EventChannel>,
    role: Role,
    pub(crate) serial: u64,
    /// Whoever knows it can use the proxy, so it stays out of logs.
    pub(crate) key: ProxyKey,
    pub(crate) place: Arc<Permit>,
    pub(crate) state: Mutex<State>,
}

pub(crate) enum State {
    Unconnected,
    Supplier(Supplier),
    Consumer(Subscriber),
    Destroyed,
}

impl Proxy {
    pub(crate) fn obtain(channel: &Arc<EventChannel>, role: Role) -> Result<Arc<Self>, Exception> {
        let registry = channel.registry(role);
        let place = registry.find_place().ok_or(Exception::because("IMP_LIMIT", "the channel has too many proxies"))?;
        let key =
            federation::new_proxy_key(channel.id).map_err(|_| Exception::because("NO_RESOURCES", "no randomness"))?;
        let added = registry.add(|serial| {
            let state = Mutex::new(State::Unconnected);
            let proxy = Arc::new(Self { channel: channel.clone(), role, serial, key, place, state });
            channel.orb.activate(&key, proxy.clone());
            proxy
        });
        added.ok_or(idl::OBJECT_NOT_EXIST)
    }

    /// What logs and dead letters call the client.
    pub(crate) fn name(&self) -> String {
        format!("{} {} {}", self.channel.name, self.role, self.serial)
    }

    /// Moves to the state that `connect` makes, if the proxy is still unconnected.
    pub(crate) fn connect(&self, connect: impl FnOnce() -> Result<State, Exception>) -> Result<Response, Exception> {
        let mut state = self.state.lock();
        *state = match *state {
            State::Unconnected => connect()?,
            State::Destroyed => return Err(idl::OBJECT_NOT_EXIST),
            State::Supplier(_) | State::Consumer(_) => return Err(idl::ALREADY_CONNECTED),
        };
        drop(state);
        self.channel.registry(self.role).mark_connected(self);
        Ok(Response::Done)
    }

    pub(crate) fn subscriber(&self) -> Option<Subscriber> {
        if let State::Consumer(subscriber) = &*self.state.lock() { Some(subscriber.clone()) } else { None }
    }

    pub(crate) fn last_push(&self) -> Option<Instant> {
        if let State::Supplier(supplier) = &*self.state.lock() { Some(supplier.last_push) } else { None }
    }

    /// Ends the proxy, and then tells its client, which may well call back. A consumer's queue is
    /// dropped for `reason`. Returns whether the proxy was alive.
    pub(crate) fn destroy(self: &Arc<Self>, reason: DropReason) -> bool {
        let before = std::mem::replace(&mut *self.state.lock(), State::Destroyed);
        self.channel.orb.deactivate(&self.key);
        self.channel.registry(self.role).remove(self);
        match before {
            State::Destroyed => return false,
            State::Unconnected => {}
            State::Supplier(supplier) => supplier.say_farewell(self),
            State::Consumer(subscriber) => subscriber.close(reason),
        }
        true
    }

    /// As [`destroy`](Self::destroy), but what a federated supplier has queued goes too.
    pub(crate) fn destroy_with_channel(self: &Arc<Self>, reason: DropReason) {
        if let State::Supplier(Supplier { own_queue: Some(queue), .. }) = &*self.state.lock() {
            queue.close(reason);
        }
        self.destroy(reason);
    }
}

/// Calls a client's disconnect operation. The standard has errors ignored.
pub(crate) async fn farewell(client: &mut Client, operation: &str) {
    let _ = tokio::time::timeout(FAREWELL_TIMEOUT, Box::pin(client.call(operation, &()))).await;
}

impl Servant for Proxy {
    fn interfaces(&self) -> &[&str] {
        match self.role {
            Role::Supplier => &[idl::PROXY_PUSH_CONSUMER, idl::PUSH_CONSUMER],
            Role::Consumer => &[idl::PROXY_PUSH_SUPPLIER, idl::PUSH_SUPPLIER],
        }
    }

    fn invoke(self: Arc<Self>, call: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
        match (self.role, call.operation) {
            (Role::Supplier, b"push") => supplier::push(&self, call),
            (Role::Supplier, b"connect_push_supplier") => {
                let reference = ObjectRef::read(&mut call.arguments)?;
                self.connect(|| Ok(State::Supplier(Supplier::new(reference, call.caller.location))))
            }
            (Role::Consumer, b"connect_push_consumer") => {
                let reference = ObjectRef::read(&mut call.arguments)?.ok_or(Exception::system("BAD_PARAM"))?;
                self.connect(|| consumer::start(&self, reference, call.caller).map(State::Consumer))
            }
            (Role::Supplier, b"disconnect_push_consumer") | (Role::Consumer, b"disconnect_push_supplier") => {
                self.destroy(DropReason::Disconnected).then_some(Response::Done).ok_or(idl::OBJECT_NOT_EXIST)
            }
            _ => Err(idl::BAD_OPERATION),
        }
    }
}
