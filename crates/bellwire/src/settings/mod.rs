//! The settings file. `examples/bellwire.toml` shows every key.

mod access;
#[cfg(feature = "nats")]
mod aw;
#[cfg(feature = "corba")]
mod corba;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "lwes")]
mod lwes;
mod table;
#[cfg(feature = "xmlblaster")]
mod xmlblaster;

use std::path::Path;
use std::sync::Arc;

use bellwire_core::filter::{Filter, Selector};
use bellwire_core::subject::Pattern;
use bellwire_core::{QueueRule, Route};

use crate::{Config, Error, Overflow, QueueLimits};
use table::{Item, Read, Table};

const THREADS_MAX: usize = 1024;
/// No protocol's messages may be larger, so that a batch always has room for one.
#[cfg(any(feature = "corba", feature = "secure"))]
const MESSAGE_BYTES_MAX: usize = 256 << 20;

impl Config {
    /// Reads a settings file. The protocols that it names no address for keep their settings, but
    /// do not listen until they are given one.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let text = std::fs::read_to_string(path).map_err(|error| Error::SettingsFile(path.into(), error))?;
        let read = table::document(text.trim_start_matches('\u{FEFF}'), |root| read_root(root, path));
        read.map_err(|error| Error::Settings(error.in_file(path.display())))
    }
}

fn read_root(root: &mut Table<'_>, path: &Path) -> Read<Config> {
    let mut config = Config::default();
    let Config { hub, shell, drain_timeout, .. } = &mut config;
    root.set("threads", &mut shell.threads, |item| {
        item.count(THREADS_MAX)?.try_into().map_err(|error| item.error(error))
    })?;
    root.set("connections", &mut shell.connections_max, |item| item.count(usize::MAX))?;
    root.set("queue_memory", &mut hub.memory_budget, |item| item.size(usize::MAX))?;
    root.set("input_memory", &mut shell.inbound_budget, |item| item.size(usize::MAX))?;
    root.set("drain_timeout", drain_timeout, Item::duration)?;
    root.set("io_uring", &mut shell.io_uring, Item::flag)?;
    root.section("callbacks", |callbacks| {
        let networks = |list: Item<'_>| list.list(network);
        callbacks.set("allow", &mut shell.callbacks.allow, networks)?;
        callbacks.set("deny", &mut shell.callbacks.deny, networks)
    })?;
    root.set("queues", &mut hub.queue_rules, |list| list.list(|item| item.table(read_queue_rule)))?;
    root.set("routes", &mut hub.routes, |list| list.list(|item| item.table(read_route)))?;
    #[cfg(feature = "store")]
    root.section("store", |table| {
        let store = &mut config.store;
        if let Some(directory) = table.get("data_dir") {
            store.set_directory(path.with_file_name(directory.text()?));
        }
        table.set("disk_limit", &mut store.disk_limit, |item| Ok(item.size(usize::MAX)? as u64))?;
        table.set("subscribers", &mut store.named_max, |item| item.count(usize::MAX))
    })?;
    #[cfg(feature = "corba")]
    root.section("corba", |table| corba::read(table, &mut config.corba, path))?;
    #[cfg(feature = "lwes")]
    root.section("lwes", |table| lwes::read(table, &mut config.lwes, path))?;
    #[cfg(feature = "xmlblaster")]
    root.section("xmlblaster", |table| xmlblaster::read(table, &mut config.xmlblaster, path))?;
    #[cfg(feature = "nats")]
    root.section("aw", |table| aw::read(table, &mut config.aw, path))?;
    #[cfg(feature = "nats")]
    root.section("nats", |table| {
        let nats = &mut config.nats;
        table.set("listen", &mut nats.listen, |item| item.parsed().map(Some))?;
        table.set("max_payload", &mut nats.payload_bytes_max, |item| item.size(MESSAGE_BYTES_MAX))?;
        table.set("stall_timeout", &mut nats.stall_timeout, Item::timeout)?;
        table.set("ping_interval", &mut nats.ping_interval, Item::duration)?;
        table.section("queue", |queue| read_limits(queue, &mut nats.queue))
    })?;
    #[cfg(feature = "nats")]
    root.section("cluster", |table| {
        let (cluster, patterns) = (&mut config.cluster, |list: Item<'_>| list.list(pattern));
        table.set("join", &mut cluster.servers, |list| {
            list.list(|item| item.text()?.parse().map_err(|cause| item.error_unquoted(cause)))
        })?;
        table.set("export", &mut cluster.export, patterns)?;
        table.set("import", &mut cluster.import, patterns)?;
        table.section("queue", |queue| read_limits(queue, &mut cluster.queue))
    })?;
    #[cfg(feature = "http")]
    http::read(root, &mut config.http)?;
    access::read(root, &mut config.access, path)?;
    Ok(config)
}

/// A network, or one address.
fn network<N: std::str::FromStr + From<std::net::IpAddr>>(item: Item<'_>) -> Read<N> {
    let text = item.text()?.trim();
    let network = text.parse().ok().or_else(|| text.parse::<std::net::IpAddr>().ok().map(N::from));
    network.ok_or_else(|| item.error("expected an address or a network, such as \"10.0.0.0/8\""))
}

fn pattern(item: Item<'_>) -> Read<Pattern> {
    Pattern::new(item.text()?).map_err(|error| item.error(error))
}

fn read_limits(table: &mut Table<'_>, limits: &mut QueueLimits) -> Read<()> {
    table.set("events", &mut limits.events, |item| item.count(usize::MAX).map(Some))?;
    table.set("bytes", &mut limits.bytes, |item| item.size(usize::MAX))?;
    table.set("overflow", &mut limits.overflow, |item| {
        item.choice(&[("block", Overflow::Block), ("reject", Overflow::Reject)])
    })
}

fn read_queue_rule(table: &mut Table<'_>) -> Read<QueueRule> {
    let mut rule = QueueRule { pattern: pattern(table.require("subject")?)?, limits: QueueLimits::default() };
    read_limits(table, &mut rule.limits).map(|()| rule)
}

fn read_route(table: &mut Table<'_>) -> Read<Route> {
    let (from, to) = (table.require("from")?, table.require("to")?);
    let compile = |item: Item<'_>| Filter::new(item.text()?).map_err(|error| item.error_within(&error));
    let filter = table.get("filter").map(compile).transpose()?.map(|filter| Arc::new(filter) as Arc<dyn Selector>);
    Route::new(pattern(from)?, pattern(to)?, filter).map_err(|error| to.error(error))
}
