//! What the service has beyond the Lightweight profile: the factory, naming, and all that outlives a restart.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bellwire_store::Store;

use super::factory::{self, FACTORY_KEY, Factory, FactoryOptions};
use super::records::{Records, Stored};
use crate::events::channel::{ChannelOptions, EventChannel, Plan};
use crate::events::registry::ChannelRegistry;
use crate::idl;
use crate::iterator::Iterators;
use crate::naming::{Listing, Name, Naming, NamingOptions, Registrar};
use crate::objects::DEFAULT_CHANNEL;

pub(crate) struct Directory {
    registry: Arc<ChannelRegistry>,
    naming: Arc<Naming>,
    iterators: Arc<Iterators>,
    registrar: Option<Arc<Registrar>>,
}

impl Directory {
    /// Serves the `configured` channels and those that were stored, and binds them and the `listings`.
    pub(crate) fn start(
        registry: &Arc<ChannelRegistry>,
        store: &Store,
        configured: BTreeMap<String, ChannelOptions>,
        mut listings: Vec<Listing>,
        (mut options, naming): (FactoryOptions, NamingOptions),
    ) -> io::Result<Self> {
        let (records, Stored { channels: mut made, mut proxies }) = Records::open(store, options.inheritance.take());
        let iterators = Iterators::new(&registry.orb);
        listings.push(Listing {
            name: naming.factory,
            interface: factory::INTERFACES[0].into(),
            key: FACTORY_KEY.into(),
        });
        listings.extend(configured.keys().map(|key| Listing {
            name: if key == DEFAULT_CHANNEL { naming.default_channel.clone() } else { Name::simple(key) },
            interface: idl::EVENT_CHANNEL.into(),
            key: key.clone(),
        }));
        // A channel of the settings that has the key of one of these takes its place.
        let factory = Arc::new(Factory {
            registry: registry.clone(),
            records: records.clone(),
            iterators: iterators.clone(),
            options,
        });
        registry.orb.activate(FACTORY_KEY.as_bytes(), factory.clone());
        let contexts = Naming::start(&registry.orb, store, &iterators, naming.bindings_max, &listings);

        let mut plans = Vec::new();
        for (name, options) in configured {
            // A broker that was given no data directory may have to do without, so these must not need it.
            let is_stored = made.remove(&name).is_some() | proxies.contains_key(&name) | !store.is_on_demand();
            plans.push((name, Plan { options, journal: records.journal().filter(|_| is_stored), ..Plan::default() }));
        }
        plans.extend(made.into_iter().map(|(name, criteria)| (name.clone(), factory.plan(&name, criteria))));
        for (name, plan) in plans {
            let connections = proxies.remove(&name).unwrap_or_default();
            let channel = EventChannel::create(registry, &name, Plan { id: connections.channel_id(), ..plan })?;
            records.restore(Some(&channel), connections);
            registry.channels.lock().insert(name.into(), channel);
        }
        for orphans in proxies.into_values() {
            records.restore(None, orphans);
        }
        let registrar = naming.outside.map(|outside| Registrar::start(&registry.orb, outside, listings));
        Ok(Self { registry: registry.clone(), naming: contexts, iterators, registrar })
    }

    pub(crate) fn close(&self) {
        self.registry.orb.deactivate(FACTORY_KEY.as_bytes());
        self.naming.close();
        self.iterators.close();
        if let Some(registrar) = &self.registrar {
            registrar.close();
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.registrar.iter().all(|registrar| registrar.is_closed())
    }
}
