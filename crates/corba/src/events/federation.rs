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
use bellwire_giop::{Exception, Malformed, ObjectRef, Writer};

use crate::objects;

const KEY_PREFIX: &[u8; 4] = b"BWp1";
/// "BW", then 1. Other ORBs never see it, so it needs no registered range.
pub(crate) const VIA_CONTEXT_ID: u32 = 0x4257_0001;

/// At this length, the arguments of a GIOP 1.0 `push` are aligned as those of 1.2 are.
pub(crate) type ProxyKey = [u8; 28];

pub(crate) fn new_proxy_key(channel: NodeId) -> Result<ProxyKey, Exception> {
    let mut key = [0; 28];
    key[..4].copy_from_slice(KEY_PREFIX);
    key[4..12].copy_from_slice(&channel);
    key[12..].copy_from_slice(&objects::secret()?.to_be_bytes());
    Ok(key)
}

/// The Bellwire channel that `peer` is a proxy of, if it is one.
pub(crate) fn channel_of(peer: &ObjectRef) -> Option<NodeId> {
    channel_of_key(peer.key()?.try_into().ok()?)
}

pub(crate) fn channel_of_key(key: &ProxyKey) -> Option<NodeId> {
    key.strip_prefix(KEY_PREFIX)?.first_chunk().copied()
}

pub(crate) fn write_via(writer: &mut Writer<'_>, via: Via<'_>, sender: NodeId) {
    let length = size_of_val(via.0) + sender.len();
    writer.u32(VIA_CONTEXT_ID).u32(length as u32).raw(via.0.as_flattened()).raw(&sender);
}

/// An event's route, from the context's data.
pub(crate) fn read_via(context: &[u8]) -> Result<Via<'_>, Malformed> {
    match context.as_chunks() {
        (nodes, []) => Ok(Via(nodes)),
        _ => Err(Malformed("an event's route is not a list of channel ids")),
    }
}
