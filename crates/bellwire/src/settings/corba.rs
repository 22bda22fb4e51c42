use std::path::Path;

use bellwire_corba::{
    ChannelOptions, Charset, CorbaOptions, DEFAULT_CHANNEL, IdlError, is_channel_name, load_idl_type,
};

use super::table::{Item, Read, Table};
use super::{MESSAGE_BYTES_MAX, read_limits};

/// Paths in the file at `path` are relative to it.
pub(super) fn read(table: &mut Table<'_>, options: &mut CorbaOptions, path: &Path) -> Read<()> {
    table.set("listen", &mut options.listen, |item| item.parsed().map(Some))?;
    table.set("unix_socket", &mut options.unix_socket, |item| Ok(Some(path.with_file_name(item.text()?))))?;
    table.set("max_message", &mut options.orb.message_bytes_max, |item| item.size(MESSAGE_BYTES_MAX))?;
    table.set("charset", &mut options.orb.charset, |item| {
        item.choice(&[("utf-8", Charset::Utf8), ("latin-1", Charset::Latin1)])
    })?;
    table.set("advertise", &mut options.orb.advertised, |item| {
        crate::HostPort::with_optional_port(item.text()?.trim()).map(Some).map_err(|error| item.error(error))
    })?;
    #[cfg(feature = "omnievents")]
    table.section("factory", |table| {
        table.set("channels", &mut options.factory.channels_max, |item| item.count(usize::MAX))?;
        read_limits_of(table, &mut options.factory.channel)
    })?;
    #[cfg(feature = "omnievents")]
    table.section("naming", |table| {
        let naming = &mut options.naming;
        table.set("bindings", &mut naming.bindings_max, |item| item.count(usize::MAX))?;
        table.set("factory", &mut naming.factory, Item::parsed)?;
        table.set("register_in", &mut naming.outside, |item| {
            Ok(Some(item.parsed::<bellwire_corba::NamingService>()?.into()))
        })
    })?;
    #[cfg(feature = "gateway")]
    table.section("gateway", |table| {
        let gateway = &mut options.gateway;
        table.set("durable", &mut gateway.durable, Item::flag)?;
        table.set("callbacks_per_subject", &mut gateway.callbacks_per_subject, |item| item.count(usize::MAX))?;
        table.set("backlog", &mut gateway.backlog_bytes, |item| item.size(usize::MAX))?;
        table.set("call_timeout", &mut gateway.call_timeout, Item::duration)?;
        table.set("idl_prefix", &mut gateway.idl_prefix, |item| match item.text()? {
            prefix if prefix.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(prefix.into()),
            _ => Err(item.error("expected a prefix such as \"cisco.com\"")),
        })
    })?;
    for (name, item) in table.get("channels").map(Item::named).transpose()?.into_iter().flatten() {
        if !is_channel_name(name) {
            return Err(item.error("a channel's name is 1 to 255 bytes, with no control characters"));
        }
        let channel = if name == DEFAULT_CHANNEL {
            &mut options.channel
        } else {
            options.more_channels.entry(name.into()).or_default()
        };
        item.table(|table| read_channel(table, channel, path))?;
    }
    Ok(())
}

fn read_limits_of(table: &mut Table<'_>, channel: &mut ChannelOptions) -> Read<()> {
    table.section("master_queue", |queue| read_limits(queue, &mut channel.master_queue))?;
    table.section("proxy_queue", |queue| read_limits(queue, &mut channel.proxy_queue))?;
    table.set("stall_timeout", &mut channel.stall_timeout, Item::timeout)?;
    table.set("proxies", &mut channel.proxies_max, |item| item.count(usize::MAX))?;
    table.set("pull_consumers", &mut channel.pull_consumers_max, |item| item.count(usize::MAX))?;
    table.set("pull_retry", &mut channel.pull_retry, Item::duration)
}

fn read_channel(table: &mut Table<'_>, channel: &mut ChannelOptions, path: &Path) -> Read<()> {
    read_limits_of(table, channel)?;
    channel.event_type = match (table.get("idl"), table.get("type")) {
        (None, None) => None,
        (Some(alone), None) | (None, Some(alone)) => return Err(alone.error("`idl` and `type` go together")),
        (Some(file), Some(name)) => {
            Some(load_idl_type(&path.with_file_name(file.text()?), name.text()?).map_err(|error| match error {
                IdlError::Source(within) => within,
                IdlError::File(_) => file.error(error),
                _ => name.error(error),
            })?)
        }
    };
    Ok(())
}
