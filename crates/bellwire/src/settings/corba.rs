//! `[corba]` and the tables below it.

use std::fmt::Display;

use bellwire_corba::{
    ChannelOptions, Charset, CorbaOptions, DEFAULT_CHANNEL, IdlError, is_channel_name, load_idl_type,
};
use serde::Deserialize;
use toml::{Spanned, Value};

use super::routing::{MasterOverflow, Queue};
use super::source::{Read, Source};
use super::values::{Count, FromText, MessageSize, Named, Table, Text, Time, Timeout, choice, set};
use crate::HostPort;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Corba {
    listen: Option<Text<HostPort>>,
    unix_socket: Option<String>,
    unix_socket_mode: Option<Spanned<FileMode>>,
    max_message: Option<MessageSize>,
    charset: Option<Text<Charset>>,
    advertise: Option<Text<Advertised>>,
    #[cfg(feature = "omnievents")]
    factory: Option<Table<Factory>>,
    #[cfg(feature = "omnievents")]
    naming: Option<Table<Naming>>,
    #[cfg(feature = "gateway")]
    gateway: Option<Table<Gateway>>,
    #[serde(default)]
    channels: Named<Channel>,
}

impl Corba {
    pub(super) fn apply(self, options: &mut CorbaOptions, source: &Source<'_>) -> Read<()> {
        set(&mut options.listen, self.listen);
        options.unix_socket = self.unix_socket.map(|name| source.file(name));
        if let Some(mode) = self.unix_socket_mode {
            if options.unix_socket.is_none() {
                return Err(source.error(&mode, "this needs `unix_socket`"));
            }
            options.unix_socket_mode = Some(mode.into_inner().0);
        }
        set(&mut options.orb.message_bytes_max, self.max_message);
        set(&mut options.orb.charset, self.charset);
        options.orb.advertised = self.advertise.map(|Text(Advertised(address))| address);
        #[cfg(feature = "omnievents")]
        if let Some(Table(factory)) = self.factory {
            factory.apply(&mut options.factory, source)?;
        }
        #[cfg(feature = "omnievents")]
        if let Some(Table(naming)) = self.naming {
            naming.apply(&mut options.naming);
        }
        #[cfg(feature = "gateway")]
        if let Some(Table(gateway)) = self.gateway {
            gateway.apply(&mut options.gateway);
        }
        for (name, table) in self.channels {
            if !is_channel_name(&name) {
                return Err(source.error(&table, "a channel's name is 1 to 255 bytes, with no control characters"));
            }
            let channel = if name == DEFAULT_CHANNEL {
                &mut options.channel
            } else {
                options.more_channels.entry(name).or_default()
            };
            table.into_inner().0.apply(channel, source)?;
        }
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Channel {
    master_queue: Option<Table<Queue<MasterOverflow>>>,
    proxy_queue: Option<Table<Queue>>,
    stall_timeout: Option<Timeout>,
    proxies: Option<Count>,
    pull_consumers: Option<Count>,
    pull_retry: Option<Time>,
    idl: Option<Spanned<String>>,
    r#type: Option<Spanned<String>>,
}

impl Channel {
    fn apply(self, options: &mut ChannelOptions, source: &Source<'_>) -> Read<()> {
        if let Some(Table(queue)) = self.master_queue {
            queue.apply(&mut options.master_queue);
        }
        if let Some(Table(queue)) = self.proxy_queue {
            queue.apply(&mut options.proxy_queue);
        }
        set(&mut options.stall_timeout, self.stall_timeout);
        set(&mut options.proxies_max, self.proxies);
        set(&mut options.pull_consumers_max, self.pull_consumers);
        set(&mut options.pull_retry, self.pull_retry);
        options.event_type = match (self.idl, self.r#type) {
            (None, None) => None,
            (Some(alone), None) | (None, Some(alone)) => {
                return Err(source.error(&alone, "`idl` and `type` go together"));
            }
            (Some(file), Some(name)) => {
                Some(load_idl_type(&source.file(file.get_ref()), name.get_ref()).map_err(|error| match error {
                    IdlError::Source(within) => within,
                    IdlError::File(_) => source.error(&file, error),
                    _ => source.error(&name, error),
                })?)
            }
        };
        Ok(())
    }
}

/// It repeats [`Channel`]'s limits, since serde cannot refuse unknown keys beside a flattened struct.
#[cfg(feature = "omnievents")]
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Factory {
    channels: Option<Count>,
    master_queue: Option<Table<Queue<MasterOverflow>>>,
    proxy_queue: Option<Table<Queue>>,
    stall_timeout: Option<Timeout>,
    proxies: Option<Count>,
    pull_consumers: Option<Count>,
    pull_retry: Option<Time>,
}

#[cfg(feature = "omnievents")]
impl Factory {
    fn apply(self, options: &mut bellwire_corba::FactoryOptions, source: &Source<'_>) -> Read<()> {
        let Self { channels, master_queue, proxy_queue, stall_timeout, proxies, pull_consumers, pull_retry } = self;
        set(&mut options.channels_max, channels);
        Channel {
            master_queue,
            proxy_queue,
            stall_timeout,
            proxies,
            pull_consumers,
            pull_retry,
            idl: None,
            r#type: None,
        }
        .apply(&mut options.channel, source)
    }
}

#[cfg(feature = "omnievents")]
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Naming {
    bindings: Option<Count>,
    factory: Option<Text<bellwire_corba::Name>>,
    register_in: Option<Text<bellwire_corba::NamingService>>,
}

#[cfg(feature = "omnievents")]
impl Naming {
    fn apply(self, options: &mut bellwire_corba::NamingOptions) {
        set(&mut options.bindings_max, self.bindings);
        set(&mut options.factory, self.factory);
        options.outside = self.register_in.map(|Text(service)| service.into());
    }
}

#[cfg(feature = "omnievents")]
impl FromText for bellwire_corba::Name {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        text.parse()
    }
}

#[cfg(feature = "omnievents")]
impl FromText for bellwire_corba::NamingService {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        text.parse()
    }
}

#[cfg(feature = "gateway")]
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Gateway {
    durable: Option<bool>,
    callbacks_per_subject: Option<Count>,
    backlog: Option<super::values::Size>,
    call_timeout: Option<Time>,
    idl_prefix: Option<Text<IdlPrefix>>,
}

#[cfg(feature = "gateway")]
impl Gateway {
    fn apply(self, options: &mut bellwire_corba::GatewayOptions) {
        set(&mut options.durable, self.durable);
        set(&mut options.callbacks_per_subject, self.callbacks_per_subject);
        set(&mut options.backlog_bytes, self.backlog);
        set(&mut options.call_timeout, self.call_timeout);
        if let Some(Text(IdlPrefix(prefix))) = self.idl_prefix {
            options.idl_prefix = prefix;
        }
    }
}

#[cfg(feature = "gateway")]
struct IdlPrefix(String);

#[cfg(feature = "gateway")]
impl FromText for IdlPrefix {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        let is_valid = text.bytes().all(|byte| byte.is_ascii_graphic());
        if is_valid { Ok(Self(text.into())) } else { Err("expected a prefix such as \"cisco.com\"") }
    }
}

impl FromText for Charset {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        choice(text, &[("utf-8", Self::Utf8), ("latin-1", Self::Latin1)])
    }
}

/// A host, with or without a port.
struct Advertised(HostPort);

impl FromText for Advertised {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        HostPort::with_optional_port(text).map(Self)
    }
}

/// Permission bits. They are text, since TOML would read a bare 660 as decimal.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct FileMode(u32);

impl TryFrom<Value> for FileMode {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value.as_str().map(|text| u32::from_str_radix(text.trim(), 8)) {
            Some(Ok(mode @ ..=0o777)) => Ok(Self(mode)),
            _ => Err("expected an octal mode in quotes, such as \"660\""),
        }
    }
}
