//! A channel's proxies of one role, and how room is made when there are too many.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bellwire_core::DropReason;
use bellwire_net::{Permit, Quota};
use parking_lot::Mutex;

use crate::events::proxy::Proxy;

/// At the limit, a client that has not pushed or pulled for this long may be disconnected.
const SILENT_ENOUGH: Duration = Duration::from_secs(60);
/// Past half the limit, idle consumers are pinged this often at most.
const PROBE_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Proxies {
    limit: usize,
    /// A place is held until the proxy's client has been told of its end.
    places: Quota,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By serial number, so oldest first.
    proxies: BTreeMap<u64, Arc<Proxy>>,
    unconnected: BTreeSet<u64>,
    serials_used: u64,
    last_probed: Option<Instant>,
    closed: bool,
}

impl Proxies {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, places: Quota::new(limit), state: Mutex::default() }
    }

    /// Places for a new proxy, in this channel's limit and in the broker's. At a limit they are taken from one that looks
    /// abandoned: the oldest that never connected, or else the one whose client has been silent longest.
    pub(crate) fn find_places(&self, registry: &Quota) -> Option<Arc<[Permit; 2]>> {
        self.probe_if_crowded();
        if let Some(places) = self.places.take().zip(registry.take()) {
            return Some(Arc::new(places.into()));
        }
        let abandoned = self.oldest_unconnected().or_else(|| {
            let callers = self.all().into_iter().filter_map(|proxy| Some((proxy.last_call()?, proxy)));
            let (last_call, proxy) = callers.min_by_key(|&(last_call, _)| last_call)?;
            (last_call.elapsed() >= SILENT_ENOUGH).then_some(proxy)
        })?;
        abandoned.destroy(DropReason::Disconnected).then(|| abandoned.places.clone())
    }

    fn oldest_unconnected(&self) -> Option<Arc<Proxy>> {
        let state = self.state.lock();
        state.proxies.get(state.unconnected.first()?).cloned()
    }

    /// Only an event reveals a dead consumer, so on a quiet channel they would stay for ever.
    fn probe_if_crowded(&self) {
        let mut state = self.state.lock();
        if self.places.used() * 2 > self.limit && state.last_probed.is_none_or(|last| last.elapsed() >= PROBE_INTERVAL)
        {
            state.last_probed = Some(Instant::now());
            drop(state);
            for subscriber in self.all().iter().filter_map(|proxy| proxy.subscriber()) {
                subscriber.probe();
            }
        }
    }

    /// Adds the proxy that `make` gives for a serial number, unless the channel has been destroyed.
    pub(crate) fn add(&self, make: impl FnOnce(u64) -> Arc<Proxy>) -> Option<Arc<Proxy>> {
        let state = &mut *self.state.lock();
        state.serials_used += 1;
        let proxy = (!state.closed).then(|| make(state.serials_used))?;
        state.unconnected.insert(proxy.serial);
        state.proxies.insert(proxy.serial, proxy.clone());
        Some(proxy)
    }

    pub(crate) fn mark_connected(&self, proxy: &Proxy) {
        self.state.lock().unconnected.remove(&proxy.serial);
    }

    pub(crate) fn remove(&self, proxy: &Proxy) {
        let mut state = self.state.lock();
        state.unconnected.remove(&proxy.serial);
        state.proxies.remove(&proxy.serial);
    }

    pub(crate) fn all(&self) -> Vec<Arc<Proxy>> {
        self.state.lock().proxies.values().cloned().collect()
    }

    /// Takes no more proxies, and returns those there are.
    pub(crate) fn close(&self) -> Vec<Arc<Proxy>> {
        self.state.lock().closed = true;
        self.all()
    }
}
