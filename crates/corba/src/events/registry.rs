//! All the channels on one ORB.

use std::collections::BTreeMap;
use std::sync::Arc;

use bellwire_core::{DropReason, Identity};
use bellwire_giop::{Exception, Invocation, Orb, Response, Servant};
use bellwire_net::{Quota, ThrottledLog};
use parking_lot::Mutex;

use crate::events::channel::EventChannel;
use crate::idl;

pub(crate) type Channels = BTreeMap<Box<str>, Arc<EventChannel>>;

pub(crate) struct ChannelRegistry {
    pub(crate) orb: Orb,
    /// A place is held until the proxy's client has been told of its end.
    pub(crate) proxies: Quota,
    /// It is held while one is made or destroyed, so that a name is free only once all of its channel has gone.
    pub(crate) channels: Mutex<Channels>,
    pub(crate) throttled_log: ThrottledLog,
}

/// Whether a channel may be called `name`.
pub fn is_channel_name(name: &str) -> bool {
    (1..=255).contains(&name.len()) && !name.contains(char::is_control)
}

impl ChannelRegistry {
    pub(crate) fn new(orb: Orb, proxies_max: usize) -> Arc<Self> {
        let (channels, throttled_log) = Default::default();
        Arc::new(Self { orb, proxies: Quota::new(proxies_max), channels, throttled_log })
    }

    /// Returns whether it was alive.
    pub(crate) fn destroy(&self, channel: &Arc<EventChannel>, caller: &Identity) -> bool {
        let mut channels = self.channels.lock();
        let is_alive = channels.get(&channel.name).is_some_and(|found| Arc::ptr_eq(found, channel));
        if is_alive {
            self.throttled_log.warn(format_args!("{}: destroyed by a client at {}", channel.name, caller.location));
            channels.remove(&channel.name);
            channel.end(DropReason::Disconnected);
        }
        is_alive
    }

    pub(crate) fn close(&self) {
        self.orb.activate_default(Arc::new(Stopping));
        let channels = std::mem::take(&mut *self.channels.lock());
        for channel in channels.values() {
            channel.end(DropReason::Shutdown);
        }
    }

    #[cfg(feature = "omnievents")]
    pub(crate) fn is_closed(&self) -> bool {
        self.orb.has_default()
    }
}

/// Stands in for every object while the broker stops. Told that one does not exist, a client would not try it again.
struct Stopping;

impl Servant for Stopping {
    fn interfaces(&self) -> &[&str] {
        &[""]
    }

    fn is_a(&self, _: &[u8]) -> bool {
        true
    }

    fn invoke(self: Arc<Self>, _: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
        Err(idl::TRANSIENT)
    }
}
