//! One event channel: its settings, its proxies and its CORBA operations.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bellwire_core::filter::Selector;
use bellwire_core::subject::{self, Pattern};
use bellwire_core::{Action, Channel, Commit, DropReason, Identity, NodeId, QueueLimits};
use bellwire_giop::any::Schema;
use bellwire_giop::{Exception, Invocation, ObjectRef, Orb, Response, Servant};

use crate::events::admin::Admin;
use crate::events::proxies::Proxies;
use crate::events::proxy::{Proxy, Role};
use crate::events::registry::ChannelRegistry;
use crate::idl;
use crate::objects::{self, once_stored};

/// How an event channel is set up.
#[derive(Clone, Debug, PartialEq)]
pub struct ChannelOptions {
    /// The master queue, which all suppliers share.
    pub master_queue: QueueLimits,
    /// Each consumer's queue, including the push in flight.
    pub proxy_queue: QueueLimits,
    /// How long a consumer may be unreachable, or leave a push unanswered; `None` for ever.
    pub stall_timeout: Option<Duration>,
    /// The most proxies of each kind.
    pub proxies_max: usize,
    /// A lower limit for pull consumers.
    pub pull_consumers_max: usize,
    /// The pause after a pull supplier has had no event, or has failed.
    pub pull_retry: Duration,
    /// Whether a client that disconnects has its own disconnect operation called, as the standard asks.
    pub confirms_disconnects: bool,
    /// The IDL type that events from other protocols take. Without one, each takes the type that suits it.
    pub event_type: Option<Schema>,
}

impl Default for ChannelOptions {
    fn default() -> Self {
        Self {
            master_queue: QueueLimits { events: Some(10_240), ..QueueLimits::default() },
            proxy_queue: QueueLimits { events: Some(1024), ..QueueLimits::default() },
            stall_timeout: Some(Duration::from_secs(60)),
            proxies_max: 16_384,
            pull_consumers_max: 1024,
            pull_retry: Duration::from_secs(1),
            confirms_disconnects: true,
            event_type: None,
        }
    }
}

/// Keeps a channel and its connected proxies through a restart.
pub(crate) trait Journal: Send + Sync {
    fn connected(&self, proxy: &Proxy, peer: Option<&ObjectRef>, caller: &Identity);
    fn disconnected(&self, proxy: &Proxy);
    fn destroyed(&self, channel: &EventChannel);
    /// Ends once all that is on disk.
    fn sync(&self) -> Commit;
}

/// What a channel is made from.
#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) options: ChannelOptions,
    /// The one that it had before a restart.
    pub(crate) id: Option<NodeId>,
    /// Another object key that it answers to.
    pub(crate) alias: Option<Vec<u8>>,
    /// Which events its consumers get.
    pub(crate) filter: Option<Arc<dyn Selector>>,
    pub(crate) journal: Option<Arc<dyn Journal>>,
    /// What the factory was asked for, if that made it.
    #[cfg(feature = "omnievents")]
    pub(crate) order: Option<FactoryOrder>,
}

/// The criteria that a list of channels shows, and that are not among a channel's options.
#[cfg(feature = "omnievents")]
#[derive(Clone, Default)]
pub(crate) struct FactoryOrder {
    pub(crate) cycle_ns: u32,
    pub(crate) filter_id: String,
}

/// An `EventChannel` object, and what its admins and proxies share.
pub(crate) struct EventChannel {
    pub(crate) registry: Arc<ChannelRegistry>,
    pub(crate) name: Box<str>,
    /// Its events' subject, which is also what its consumers subscribe to.
    pub(crate) subject: Pattern,
    /// Tells it from the channels that it is federated with.
    pub(crate) id: NodeId,
    pub(crate) plan: Plan,
    pub(crate) master: Channel,
    proxy_sets: [Proxies; Role::ALL.len()],
    /// Whether it has ended only until the broker starts again.
    is_suspended: AtomicBool,
}

impl EventChannel {
    /// Makes the channel, and serves it under the key `name`.
    pub(crate) fn create(registry: &Arc<ChannelRegistry>, name: &str, plan: Plan) -> io::Result<Arc<Self>> {
        let (subject, options) = (format!("cos.{}", subject::escape(name)), &plan.options);
        let random = || getrandom::u64().map(u64::to_be_bytes).map_err(|error| io::Error::other(error.to_string()));
        let limit = |role| if role == Role::PullConsumer { options.pull_consumers_max } else { usize::MAX };
        let channel = Arc::new(Self {
            registry: registry.clone(),
            name: name.into(),
            subject: Pattern::new(&subject).map_err(io::Error::other)?,
            id: plan.id.map_or_else(random, Ok)?,
            master: registry.orb.runtime().hub().channel(subject, options.master_queue),
            proxy_sets: Role::ALL.map(|role| Proxies::new(limit(role).min(options.proxies_max))),
            is_suspended: false.into(),
            plan,
        });
        for for_suppliers in [true, false] {
            let admin = Admin { channel: channel.clone(), for_suppliers };
            registry.orb.activate(&channel.admin_key(for_suppliers), Arc::new(admin));
        }
        for key in channel.keys() {
            registry.orb.activate(key, channel.clone());
        }
        Ok(channel)
    }

    pub(crate) fn orb(&self) -> &Orb {
        &self.registry.orb
    }

    pub(crate) fn options(&self) -> &ChannelOptions {
        &self.plan.options
    }

    pub(crate) fn proxies(&self, role: Role) -> &Proxies {
        &self.proxy_sets[role as usize]
    }

    /// Fails unless `caller` may be this channel's client in `role`.
    pub(crate) fn permit(&self, role: Role, caller: &Identity) -> Result<(), Exception> {
        let action =
            if matches!(role, Role::Supplier | Role::PullSupplier) { Action::Publish } else { Action::Subscribe };
        self.orb().runtime().hub().check(caller, action, self.subject.as_bytes()).map_err(|_| idl::NO_PERMISSION)
    }

    fn keys(&self) -> impl Iterator<Item = &[u8]> {
        [self.name.as_bytes()].into_iter().chain(self.plan.alias.as_deref())
    }

    /// A name cannot hold NUL, so these keys are no channel's.
    fn admin_key(&self, for_suppliers: bool) -> Vec<u8> {
        [&*self.name, if for_suppliers { "\0suppliers" } else { "\0consumers" }].concat().into_bytes()
    }

    pub(crate) fn is_suspended(&self) -> bool {
        self.is_suspended.load(Relaxed)
    }

    /// What to raise for one of its objects that has ended. A client must not give up one that will be back.
    pub(crate) fn absence(&self) -> Exception {
        if self.is_suspended() { idl::TRANSIENT } else { idl::OBJECT_NOT_EXIST }
    }

    /// The reply to an operation that has changed what is stored of it.
    pub(crate) fn once_stored(&self) -> Response {
        self.plan.journal.as_ref().map_or(Response::Done, |journal| once_stored(journal.sync()))
    }

    /// Ends the channel and all its objects. Queued events are dropped for `reason`. At a shutdown,
    /// one that is stored stays stored, and its clients are not told.
    pub(crate) fn end(&self, reason: DropReason) {
        self.is_suspended.store(reason == DropReason::Shutdown && self.plan.journal.is_some(), Relaxed);
        for key in self.keys() {
            self.orb().deactivate(key);
        }
        for for_suppliers in [true, false] {
            self.orb().deactivate(&self.admin_key(for_suppliers));
        }
        self.master.close(reason);
        for proxies in &self.proxy_sets {
            for proxy in &proxies.close() {
                proxy.destroy_with_channel(reason);
            }
        }
        if let Some(journal) = &self.plan.journal
            && !self.is_suspended()
        {
            journal.destroyed(self);
        }
    }
}

impl Servant for EventChannel {
    fn interfaces(&self) -> &[&str] {
        &[idl::EVENT_CHANNEL, idl::OMNI_CHANNEL, idl::MONITORABLE]
    }

    fn invoke(self: Arc<Self>, call: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
        objects::permit_changes(&self.registry.orb, call, "destroy")?;
        match call.operation {
            b"for_consumers" => call.return_reference(idl::CONSUMER_ADMIN, &self.admin_key(false)),
            b"for_suppliers" => call.return_reference(idl::SUPPLIER_ADMIN, &self.admin_key(true)),
            b"is_alive" => call.return_flag(true),
            b"destroy" if self.registry.destroy(&self, call.caller) => Ok(self.once_stored()),
            b"destroy" => Err(self.absence()),
            _ => Err(idl::BAD_OPERATION),
        }
    }
}
