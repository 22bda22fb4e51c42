use std::io;
use std::sync::Arc;
use std::time::Duration;

use bellwire_core::subject::{self, Pattern};
use bellwire_core::{Channel, DropReason, NodeId, QueueLimits};
use bellwire_giop::any::Schema;
use bellwire_giop::{Exception, Invocation, ObjectRef, Orb, Response, Servant};

use crate::admin::Admin;
use crate::idl;
use crate::proxy::Role;
use crate::registry::Registry;

/// How an event channel is set up.
#[derive(Clone, Debug, PartialEq)]
pub struct ChannelOptions {
    /// The master queue, which all suppliers share.
    pub master_queue: QueueLimits,
    /// Each consumer's queue, including the push in flight.
    pub proxy_queue: QueueLimits,
    /// How long a consumer may be unreachable, or leave a push unanswered; `None` for ever.
    pub stall_timeout: Option<Duration>,
    /// The most proxies for suppliers, and likewise for consumers.
    pub proxies_max: usize,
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
            event_type: None,
        }
    }
}

/// An `EventChannel` object, and what its admins and proxies share.
pub(crate) struct EventChannel {
    pub(crate) orb: Orb,
    pub(crate) name: Box<str>,
    /// Its events' subject, which is also what its consumers subscribe to.
    pub(crate) subject: Pattern,
    /// Tells it from the channels that it is federated with.
    pub(crate) id: NodeId,
    pub(crate) options: ChannelOptions,
    pub(crate) master: Channel,
    suppliers: Registry,
    consumers: Registry,
}

impl EventChannel {
    /// Makes the channel, and serves it under the key `name`.
    pub(crate) fn create(orb: &Orb, name: &str, options: ChannelOptions) -> io::Result<Arc<Self>> {
        let subject = format!("cos.{}", subject::escape(name));
        let channel = Arc::new(Self {
            orb: orb.clone(),
            name: name.into(),
            subject: Pattern::new(&subject).map_err(io::Error::other)?,
            id: getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?.to_be_bytes(),
            master: orb.shell().hub().channel(subject, options.master_queue),
            suppliers: Registry::new(options.proxies_max),
            consumers: Registry::new(options.proxies_max),
            options,
        });
        for role in Role::BOTH {
            orb.activate(&channel.admin_key(role), Arc::new(Admin { channel: channel.clone(), role }));
        }
        orb.activate(name.as_bytes(), channel.clone());
        Ok(channel)
    }

    pub(crate) fn reference(&self) -> ObjectRef {
        self.orb.reference(idl::EVENT_CHANNEL, self.name.as_bytes())
    }

    pub(crate) fn registry(&self, role: Role) -> &Registry {
        match role {
            Role::Supplier => &self.suppliers,
            Role::Consumer => &self.consumers,
        }
    }

    /// A name cannot hold NUL, so these keys are no channel's.
    fn admin_key(&self, role: Role) -> Vec<u8> {
        format!("{}\0{role}s", self.name).into_bytes()
    }

    /// Whether every proxy has ended, and its client has been told.
    pub(crate) fn is_deserted(&self) -> bool {
        Role::BOTH.into_iter().all(|role| self.registry(role).is_empty())
    }

    /// Ends the channel and all its objects. Queued events are dropped for `reason`.
    pub(crate) fn destroy(&self, reason: DropReason) {
        self.orb.deactivate(self.name.as_bytes());
        self.master.close(reason);
        for role in Role::BOTH {
            self.orb.deactivate(&self.admin_key(role));
            self.registry(role).close().iter().for_each(|proxy| proxy.destroy_with_channel(reason));
        }
    }
}

impl Servant for EventChannel {
    fn interfaces(&self) -> &[&str] {
        &[idl::EVENT_CHANNEL]
    }

    fn invoke(self: Arc<Self>, call: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
        match call.operation {
            b"for_consumers" => call.return_reference(idl::CONSUMER_ADMIN, &self.admin_key(Role::Consumer)),
            b"for_suppliers" => call.return_reference(idl::SUPPLIER_ADMIN, &self.admin_key(Role::Supplier)),
            b"destroy" => {
                log::warn!("{}: destroyed by a client at {}", self.name, call.caller.location);
                self.destroy(DropReason::Disconnected);
                Ok(Response::Done)
            }
            _ => Err(idl::BAD_OPERATION),
        }
    }
}
