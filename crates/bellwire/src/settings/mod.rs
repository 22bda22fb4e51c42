//! The settings file. `examples/bellwire.toml` shows every key.
//!
//! Each table is a struct whose `apply` changes the defaults where the file has a key. A value that is checked against
//! another, or against a file, is `Spanned`, so that its error has a place too.

mod access;
#[cfg(feature = "nats")]
mod aw;
#[cfg(feature = "corba")]
mod corba;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "lwes")]
mod lwes;
#[cfg(feature = "nats")]
mod nats;
mod routing;
mod source;
#[cfg(feature = "store")]
mod streams;
#[cfg(feature = "secure")]
mod tls;
mod values;
#[cfg(feature = "xmlblaster")]
mod xmlblaster;

use std::num::NonZero;
use std::path::Path;

use ipnet::IpNet;
use serde::Deserialize;

use crate::{Config, Error};
use source::{Read, Source};
use values::{Count, Size, Table, Text, Time, set};

const THREADS_MAX: usize = 1024;

impl Config {
    /// Reads a settings file. The protocols that it names no address for keep their settings, but
    /// do not listen until they are given one.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let text = std::fs::read_to_string(path).map_err(|error| Error::SettingsFile(path.into(), error))?;
        let source = Source { path, text: text.trim_start_matches('\u{FEFF}') };
        source.deserialize().and_then(|settings: Settings| settings.into_config(&source)).map_err(Error::Settings)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    threads: Option<Count<THREADS_MAX>>,
    connections: Option<Count>,
    queue_memory: Option<Size>,
    input_memory: Option<Size>,
    drain_timeout: Option<Time>,
    io_uring: Option<bool>,
    callbacks: Option<Table<Callbacks>>,
    #[serde(default)]
    queues: Vec<Table<routing::QueueRule>>,
    #[serde(default)]
    routes: Vec<Table<routing::Route>>,
    #[cfg(feature = "store")]
    store: Option<Table<Store>>,
    #[cfg(feature = "store")]
    #[serde(default)]
    streams: streams::Streams,
    #[cfg(feature = "store")]
    dead_letters: Option<Table<streams::DeadLetters>>,
    #[cfg(feature = "corba")]
    corba: Option<Table<corba::Corba>>,
    #[cfg(feature = "lwes")]
    lwes: Option<Table<lwes::Lwes>>,
    #[cfg(feature = "xmlblaster")]
    xmlblaster: Option<Table<xmlblaster::XmlBlaster>>,
    #[cfg(feature = "nats")]
    aw: Option<Table<aw::Aw>>,
    #[cfg(feature = "nats")]
    nats: Option<Table<nats::Nats>>,
    #[cfg(feature = "nats")]
    cluster: Option<Table<nats::Cluster>>,
    #[cfg(feature = "http")]
    http: Option<Table<http::Http>>,
    #[cfg(feature = "http")]
    #[serde(default)]
    webhooks: values::Named<http::Webhook>,
    access: Option<Table<access::Access>>,
    #[cfg(feature = "secure")]
    #[serde(default)]
    users: values::Named<access::User>,
    #[cfg(feature = "secure")]
    tls: Option<Table<tls::Tls>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Callbacks {
    allow: Option<Vec<Text<IpNet>>>,
    deny: Option<Vec<Text<IpNet>>>,
}

#[cfg(feature = "store")]
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Store {
    data_dir: Option<String>,
    disk_limit: Option<Size>,
    memory_limit: Option<Size>,
    subscribers: Option<Count>,
}

impl Settings {
    fn into_config(self, source: &Source<'_>) -> Read<Config> {
        let mut config = Config::default();
        if let Some(threads) = self.threads.and_then(|Count(threads)| NonZero::new(threads)) {
            config.runtime.threads = threads;
        }
        set(&mut config.runtime.connections_max, self.connections);
        set(&mut config.hub.memory_budget, self.queue_memory);
        set(&mut config.runtime.inbound_budget, self.input_memory);
        set(&mut config.drain_timeout, self.drain_timeout);
        set(&mut config.runtime.io_uring, self.io_uring);
        if let Some(Table(callbacks)) = self.callbacks {
            set(&mut config.runtime.callbacks.allow, callbacks.allow);
            set(&mut config.runtime.callbacks.deny, callbacks.deny);
        }
        for Table(rule) in self.queues {
            config.hub.queue_rules.push(rule.build());
        }
        for Table(route) in self.routes {
            config.hub.routes.push(route.build(source)?);
        }
        #[cfg(feature = "store")]
        if let Some(Table(store)) = self.store {
            store.apply(&mut config.store, source);
        }
        #[cfg(feature = "store")]
        streams::add_streams(self.streams, &mut config.store, source)?;
        #[cfg(feature = "store")]
        if let Some(Table(dead_letters)) = self.dead_letters {
            dead_letters.apply(&mut config.store);
        }
        #[cfg(feature = "corba")]
        if let Some(Table(corba)) = self.corba {
            corba.apply(&mut config.corba, source)?;
        }
        #[cfg(feature = "lwes")]
        if let Some(Table(lwes)) = self.lwes {
            lwes.apply(&mut config.lwes, source)?;
        }
        #[cfg(feature = "xmlblaster")]
        if let Some(Table(xmlblaster)) = self.xmlblaster {
            xmlblaster.apply(&mut config.xmlblaster, source)?;
        }
        #[cfg(feature = "nats")]
        if let Some(Table(aw)) = self.aw {
            aw.apply(&mut config.aw, source)?;
        }
        #[cfg(feature = "nats")]
        if let Some(Table(nats)) = self.nats {
            nats.apply(&mut config.nats);
        }
        #[cfg(feature = "nats")]
        if let Some(Table(cluster)) = self.cluster {
            cluster.apply(&mut config.cluster);
        }
        #[cfg(feature = "http")]
        if let Some(Table(http)) = self.http {
            http.apply(&mut config.http);
        }
        #[cfg(feature = "http")]
        http::add_webhooks(self.webhooks, &mut config.http, source)?;
        if let Some(Table(access)) = self.access {
            access.apply(&mut config.access);
        }
        #[cfg(feature = "secure")]
        access::add_users(self.users, &mut config.access, source)?;
        #[cfg(feature = "secure")]
        if let Some(Table(tls)) = self.tls {
            tls.apply(&mut config.access.tls, source)?;
        }
        Ok(config)
    }
}

#[cfg(feature = "store")]
impl Store {
    fn apply(self, options: &mut bellwire_store::StoreOptions, source: &Source<'_>) {
        if let Some(directory) = self.data_dir {
            options.set_directory(source.file(directory));
        }
        if let Some(Size(bytes)) = self.disk_limit {
            options.disk_limit = bytes as u64;
        }
        if let Some(Size(bytes)) = self.memory_limit {
            options.memory_limit = bytes as u64;
        }
        set(&mut options.named_max, self.subscribers);
    }
}
