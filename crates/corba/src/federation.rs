//! Keeps events from circulating between Bellwire channels that are joined proxy to proxy.
//!
//! A proxy's object key names its channel, so a channel can tell that a consumer is another
//! channel. It sends such a consumer each event's route in a service context, and never an event
//! that has been there.
//!
//! ```text
//! proxy key:  "BWp1"  channel id (8)  random (16)
//! context:    channel ids, origin first and sender last
//! ```

use bellwire_core::{NodeId, Via};
use bellwire_giop::{Invocation, Malformed, ObjectRef, Writer};

const KEY_PREFIX: &[u8; 4] = b"BWp1";
/// "BW", then 1. Other ORBs never see it, so it needs no registered range.
const VIA_CONTEXT_ID: u32 = 0x4257_0001;

/// At this length, the arguments of a GIOP 1.0 `push` are aligned as those of 1.2 are.
pub(crate) type ProxyKey = [u8; 28];

pub(crate) fn new_proxy_key(channel: NodeId) -> Result<ProxyKey, getrandom::Error> {
    let mut key = [0; 28];
    key[..4].copy_from_slice(KEY_PREFIX);
    key[4..12].copy_from_slice(&channel);
    getrandom::fill(&mut key[12..])?;
    Ok(key)
}

/// The Bellwire channel that `consumer` is a proxy of, if it is one.
pub(crate) fn channel_of(consumer: &ObjectRef) -> Option<NodeId> {
    let key: &ProxyKey = consumer.key()?.try_into().ok()?;
    key.strip_prefix(KEY_PREFIX)?.first_chunk().copied()
}

pub(crate) fn write_via(writer: &mut Writer<'_>, via: Via<'_>, sender: NodeId) {
    let length = size_of_val(via.0) + sender.len();
    writer.u32(VIA_CONTEXT_ID).u32(length as u32).raw(via.0.as_flattened()).raw(&sender);
}

/// The route of a pushed event, which is empty unless a Bellwire channel sent it.
pub(crate) fn read_via<'a>(call: &Invocation<'a, '_>) -> Result<Via<'a>, Malformed> {
    match call.context(VIA_CONTEXT_ID).unwrap_or_default().as_chunks() {
        (nodes, []) => Ok(Via(nodes)),
        _ => Err(Malformed("an event's route is not a list of channel ids")),
    }
}
