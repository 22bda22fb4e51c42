//! The life of a proxy, which is the same for every role: unconnected, connected, destroyed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bellwire_core::{DropReason, Identity, Location, Subscriber};
use bellwire_giop::{Client, Exception, Invocation, ObjectRef, Response, Servant};
use bellwire_net::{Endpoint, Permit};
use parking_lot::Mutex;

use crate::events::channel::EventChannel;
use crate::events::federation::{self, ProxyKey};
#[cfg(feature = "omnievents")]
use crate::events::pull;
use crate::events::supplier::Supplier;
use crate::events::{consumer, supplier};
use crate::idl;

/// How long a client gets to answer the call that tells it that it is disconnected.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(5);

/// Which kind of client a proxy serves. A supplier's proxy is a `ProxyPushConsumer`. The order is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Supplier,
    Consumer,
    PullSupplier,
    PullConsumer,
}

/// A role's names.
struct Terms {
    label: &'static str,
    interfaces: [&'static str; 2],
    connect: &'static str,
    /// The proxy's disconnect operation, and the client's.
    disconnect: &'static str,
    farewell: &'static str,
}

impl Role {
    pub(crate) const ALL: [Self; 4] = [Self::Supplier, Self::Consumer, Self::PullSupplier, Self::PullConsumer];

    fn terms(self) -> &'static Terms {
        match self {
            Self::Supplier => &Terms {
                label: "supplier",
                interfaces: [idl::PROXY_PUSH_CONSUMER, idl::PUSH_CONSUMER],
                connect: "connect_push_supplier",
                disconnect: "disconnect_push_consumer",
                farewell: "disconnect_push_supplier",
            },
            Self::Consumer => &Terms {
                label: "consumer",
                interfaces: [idl::PROXY_PUSH_SUPPLIER, idl::PUSH_SUPPLIER],
                connect: "connect_push_consumer",
                disconnect: "disconnect_push_supplier",
                farewell: "disconnect_push_consumer",
            },
            Self::PullSupplier => &Terms {
                label: "pull supplier",
                interfaces: [idl::PROXY_PULL_CONSUMER, idl::PULL_CONSUMER],
                connect: "connect_pull_supplier",
                disconnect: "disconnect_pull_consumer",
                farewell: "disconnect_pull_supplier",
            },
            Self::PullConsumer => &Terms {
                label: "pull consumer",
                interfaces: [idl::PROXY_PULL_SUPPLIER, idl::PULL_SUPPLIER],
                connect: "connect_pull_consumer",
                disconnect: "disconnect_pull_supplier",
                farewell: "disconnect_pull_consumer",
            },
        }
    }
}

pub(crate) struct Proxy {
    pub(crate) channel: Arc<EventChannel>,
    pub(crate) role: Role,
    pub(crate) serial: u64,
    /// Whoever knows it can use the proxy, so it stays out of logs.
    pub(crate) key: ProxyKey,
    /// Whether it was stored before a restart.
    pub(crate) is_restored: bool,
    /// Its places in the channel's limit of proxies and in the broker's.
    pub(crate) places: Arc<[Permit; 2]>,
    pub(crate) state: Mutex<State>,
    has_left: AtomicBool,
}

pub(crate) enum State {
    Unconnected,
    Supplier(Box<Supplier>),
    Consumer(Subscriber),
    #[cfg(feature = "omnievents")]
    PullConsumer(Arc<pull::PullConsumer>),
    Destroyed,
}

impl Proxy {
    /// `key` is the one that it had before a restart.
    pub(crate) fn obtain(
        channel: &Arc<EventChannel>,
        role: Role,
        key: Option<ProxyKey>,
    ) -> Result<Arc<Self>, Exception> {
        let proxies = channel.proxies(role);
        let places = proxies
            .find_places(&channel.registry.proxies)
            .ok_or(Exception::because("IMP_LIMIT", "there are too many proxies"))?;
        let is_restored = key.is_some();
        let key = key.map_or_else(|| federation::new_proxy_key(channel.id), Ok)?;
        let added = proxies.add(|serial| {
            let (state, has_left) = (Mutex::new(State::Unconnected), false.into());
            let proxy =
                Arc::new(Self { channel: channel.clone(), role, serial, key, is_restored, places, state, has_left });
            channel.orb().activate(&key, proxy.clone());
            proxy
        });
        added.ok_or_else(|| channel.absence())
    }

    /// What logs and dead letters call the client.
    pub(crate) fn name(&self) -> String {
        format!("{} {} {}", self.channel.name, self.role.terms().label, self.serial)
    }

    pub(crate) fn connect(self: &Arc<Self>, peer: Option<&ObjectRef>, caller: &Identity) -> Result<(), Exception> {
        let mut state = self.state.lock();
        let required = || peer.ok_or(Exception::system("BAD_PARAM"));
        *state = match (&*state, self.role) {
            (State::Destroyed, _) => return Err(self.channel.absence()),
            (State::Unconnected, Role::Consumer) => State::Consumer(consumer::start(self, required()?, caller)?),
            #[cfg(feature = "omnievents")]
            (State::Unconnected, Role::PullSupplier) => {
                State::Supplier(pull::start_pulling(self, required()?, caller)?.into())
            }
            #[cfg(feature = "omnievents")]
            (State::Unconnected, Role::PullConsumer) => {
                State::PullConsumer(pull::PullConsumer::start(self, peer, caller)?)
            }
            (State::Unconnected, _) => State::Supplier(Supplier::new(peer, caller.location).into()),
            _ => return Err(idl::ALREADY_CONNECTED),
        };
        if let Some(journal) = &self.channel.plan.journal {
            journal.connected(self, peer, caller);
        }
        drop(state);
        self.channel.proxies(self.role).mark_connected(self);
        Ok(())
    }

    /// The first of `peer`'s addresses that `caller` may have called.
    pub(crate) fn callable_address(&self, peer: &ObjectRef, caller: &Identity) -> Result<Endpoint, Exception> {
        let (endpoints, rule) = (peer.endpoints(), self.channel.orb().runtime().callbacks());
        if endpoints.is_empty() {
            return Err(Exception::because("BAD_PARAM", "the client's reference has no IIOP address"));
        }
        let allowed = endpoints.into_iter().find(|endpoint| rule.might_allow(caller.location, endpoint));
        allowed.ok_or(Exception::because("NO_PERMISSION", "this client may not have that reference's address called"))
    }

    pub(crate) fn client(&self, peer: ObjectRef, owner: Location) -> Client {
        Client::new(self.channel.orb().runtime().clone(), peer, owner)
    }

    pub(crate) fn subscriber(&self) -> Option<Subscriber> {
        if let State::Consumer(subscriber) = &*self.state.lock() { Some(subscriber.clone()) } else { None }
    }

    /// When its client last called, if it is one that does the calling and is not waiting in a call.
    pub(crate) fn last_call(&self) -> Option<Instant> {
        match &*self.state.lock() {
            State::Supplier(supplier) if self.role == Role::Supplier => Some(supplier.last_push),
            #[cfg(feature = "omnievents")]
            State::PullConsumer(consumer) => consumer.last_pull(),
            _ => None,
        }
    }

    /// Ends the proxy, and then tells its client, which may well call back. A consumer's queue is
    /// dropped for `reason`. Returns whether the proxy was alive.
    pub(crate) fn destroy(self: &Arc<Self>, reason: DropReason) -> bool {
        let before = std::mem::replace(&mut *self.state.lock(), State::Destroyed);
        self.channel.orb().deactivate(&self.key);
        self.channel.proxies(self.role).remove(self);
        match before {
            State::Destroyed => return false,
            State::Unconnected => return true,
            State::Supplier(supplier) => supplier.say_farewell(self),
            State::Consumer(subscriber) => subscriber.close(reason),
            #[cfg(feature = "omnievents")]
            State::PullConsumer(consumer) => consumer.subscriber.close(reason),
        }
        if let Some(journal) = &self.channel.plan.journal
            && reason != DropReason::Shutdown
        {
            journal.disconnected(self);
        }
        true
    }

    /// As [`destroy`](Self::destroy), but what a federated supplier has queued goes too.
    pub(crate) fn destroy_with_channel(self: &Arc<Self>, reason: DropReason) {
        if let State::Supplier(supplier) = &*self.state.lock()
            && let Some(queue) = &supplier.own_queue
        {
            queue.close(reason);
        }
        self.destroy(reason);
    }

    /// Calls the client's disconnect operation, if that is due. The standard has errors ignored.
    pub(crate) async fn farewell(&self, client: &mut Client) {
        let is_unasked = self.has_left.load(Relaxed) && !self.channel.options().confirms_disconnects;
        if !is_unasked && !self.channel.is_suspended() {
            let _ = tokio::time::timeout(FAREWELL_TIMEOUT, client.call(self.role.terms().farewell, &())).await;
        }
    }
}

impl Servant for Proxy {
    fn interfaces(&self) -> &[&str] {
        &self.role.terms().interfaces
    }

    fn invoke(self: Arc<Self>, call: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
        match (self.role, call.operation) {
            (Role::Supplier, b"push") => supplier::push(&self, call),
            #[cfg(feature = "omnievents")]
            (Role::PullConsumer, b"pull" | b"try_pull") => {
                self.channel.permit(self.role, call.caller)?;
                pull::serve(&self, call)
            }
            (role, operation) if operation == role.terms().connect.as_bytes() => {
                self.channel.permit(role, call.caller)?;
                self.connect(ObjectRef::read(&mut call.arguments)?.as_ref(), call.caller)?;
                Ok(self.channel.once_stored())
            }
            (role, operation) if operation == role.terms().disconnect.as_bytes() => {
                self.has_left.store(true, Relaxed);
                self.destroy(DropReason::Disconnected)
                    .then(|| self.channel.once_stored())
                    .ok_or_else(|| self.channel.absence())
            }
            _ => Err(idl::BAD_OPERATION),
        }
    }
}
