//! What is stored of channels and connected proxies. These types are part of the store's format.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bellwire_core::{Commit, Identity, Location, NodeId};
use bellwire_giop::{Exception, ObjectRef};
use bellwire_store::{Notebook, Store};
use serde::{Deserialize, Serialize};

use super::criteria::Criteria;
use super::import::Inheritance;
use crate::events::channel::{EventChannel, Journal};
use crate::events::federation::{self, ProxyKey};
use crate::events::proxy::{Proxy, Role};
use crate::idl;
use crate::stored_reference::StoredReference;

const REJOIN_TIMEOUT: Duration = Duration::from_secs(30);
/// No channel has this name, and no proxy a key that starts so.
const INHERITED_KEY: &[u8] = b"\0";

/// A channel is kept under its name, and a proxy under its key.
#[derive(Serialize, Deserialize)]
enum Note {
    Channel(Criteria),
    Proxy(Connection),
    /// The channels of omniEvents have been taken over.
    Inherited,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Connection {
    channel: String,
    role: u8,
    peer: Option<StoredReference>,
    user: Option<String>,
    /// With none, the client was on this machine.
    address: Option<IpAddr>,
}

/// The proxies that one channel had.
#[derive(Default)]
pub(crate) struct Connections(Vec<(ProxyKey, Connection)>);

/// What there was before a restart, by channel.
#[derive(Default)]
pub(crate) struct Stored {
    pub(crate) channels: BTreeMap<String, Criteria>,
    pub(crate) proxies: BTreeMap<String, Connections>,
}

pub(crate) struct Records {
    notebook: Notebook,
}

impl Records {
    pub(crate) fn open(store: &Store, inheritance: Option<Inheritance>) -> (Arc<Self>, Stored) {
        let (records, mut stored) = (Self { notebook: store.notebook("CORBA channels") }, Stored::default());
        let mut has_inherited = false;
        for (key, note) in records.notebook.read() {
            match note {
                Note::Channel(criteria) => _ = stored.channels.insert(String::from_utf8_lossy(&key).into(), criteria),
                Note::Proxy(connection) => {
                    let Connections(known) = stored.proxies.entry(connection.channel.clone()).or_default();
                    known.extend(key.try_into().ok().map(|key| (key, connection)));
                }
                Note::Inherited => has_inherited = true,
            }
        }
        if let Some(Inheritance { channels, .. }) = inheritance.filter(|_| !has_inherited) {
            log::info!("took over {} channel(s) from omniEvents; their clients must connect again", channels.len());
            for (name, criteria) in channels {
                records.created(&name, stored.channels.entry(name.clone()).or_insert(criteria));
            }
            records.notebook.write(INHERITED_KEY, Some(&Note::Inherited));
        }
        (Arc::new(records), stored)
    }

    /// It is `None` with no data directory.
    pub(crate) fn journal(self: &Arc<Self>) -> Option<Arc<dyn Journal>> {
        self.notebook.has_disk().then(|| self.clone() as _)
    }

    pub(crate) fn created(&self, name: &str, criteria: &Criteria) {
        self.notebook.write(name.as_bytes(), Some(&Note::Channel(criteria.clone())));
    }

    /// Connects the proxies again, and forgets those for which that cannot be done.
    pub(crate) fn restore(&self, channel: Option<&Arc<EventChannel>>, Connections(connections): Connections) {
        for (key, connection) in connections {
            let gone = Exception::because("OBJECT_NOT_EXIST", "the channel is no longer in the settings");
            if let Err(error) = channel.ok_or(gone).and_then(|channel| connection.restore(channel, key)) {
                log::warn!("{}: a stored proxy is given up: {error}", connection.channel);
                self.notebook.write::<Note>(&key, None);
            }
        }
    }
}

impl Connections {
    /// Federated channels know a channel by the id in its proxies' keys.
    pub(crate) fn channel_id(&self) -> Option<NodeId> {
        federation::channel_of_key(&self.0.first()?.0)
    }
}

impl Connection {
    fn restore(&self, channel: &Arc<EventChannel>, key: ProxyKey) -> Result<(), Exception> {
        let role = *Role::ALL.get(usize::from(self.role)).ok_or(idl::BAD_OPERATION)?;
        let location = self.address.map_or(Location::UnixSocket, Location::Network);
        let caller = Identity { user: self.user.as_deref().map(Into::into), location };
        let (proxy, peer) =
            (Proxy::obtain(channel, role, Some(key))?, self.peer.as_ref().and_then(StoredReference::get));
        proxy
            .connect(peer.as_ref(), &caller)
            .inspect_err(|_| _ = proxy.destroy(bellwire_core::DropReason::Disconnected))?;
        if let Some(peer) = peer.filter(|peer| role == Role::Supplier && peer.type_id() == idl::PROXY_PUSH_SUPPLIER) {
            channel.orb().runtime().spawn(move || rejoin(proxy, peer, location));
        }
        Ok(())
    }
}

/// omniEvents drops a consumer at the first push that fails, so a channel that it feeds must ask to be connected again.
async fn rejoin(proxy: Arc<Proxy>, upstream: ObjectRef, owner: Location) {
    let own = proxy.channel.orb().reference(idl::PROXY_PUSH_CONSUMER, &proxy.key);
    let mut client = proxy.client(upstream, owner);
    drop(proxy);
    let connect = client.send("connect_push_consumer", |writer, _| {
        own.write(writer);
        Ok(())
    });
    let _ = tokio::time::timeout(REJOIN_TIMEOUT, connect).await;
}

impl Journal for Records {
    fn connected(&self, proxy: &Proxy, peer: Option<&ObjectRef>, caller: &Identity) {
        let connection = Connection {
            channel: proxy.channel.name.to_string(),
            role: proxy.role as u8,
            peer: peer.map(|peer| StoredReference::of(Some(peer))),
            user: caller.user.as_deref().map(Into::into),
            address: if let Location::Network(address) = caller.location { Some(address) } else { None },
        };
        self.notebook.write(&proxy.key, Some(&Note::Proxy(connection)));
    }

    fn disconnected(&self, proxy: &Proxy) {
        self.notebook.write::<Note>(&proxy.key, None);
    }

    fn destroyed(&self, channel: &EventChannel) {
        self.notebook.write::<Note>(channel.name.as_bytes(), None);
    }

    fn sync(&self) -> Commit {
        self.notebook.sync()
    }
}
