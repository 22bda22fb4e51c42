//! Java RMI (JRMP), in both directions: a registry, the broker's two objects, and calls to a client's.

mod callback;
mod read;
mod registry;
mod server;
mod write;

pub(crate) use callback::open_callback;
pub(crate) use registry::Registry;
pub(crate) use server::serve;

/// Opens a connection, which is then to carry one call after another.
const HELLO: &[u8] = b"JRMI\0\x02K";
const STREAM_MAGIC: [u8; 4] = [0xAC, 0xED, 0, 5];

/// What a message starts with.
mod message {
    pub(super) const WELCOME: u8 = 0x4E;
    pub(super) const CALL: u8 = 0x50;
    pub(super) const RETURN: u8 = 0x51;
    pub(super) const PING: u8 = 0x52;
    pub(super) const PONG: u8 = 0x53;
    pub(super) const REFERENCES_RECEIVED: u8 = 0x54;
}

/// What an item of a serialized stream starts with.
mod tag {
    pub(super) const NULL: u8 = 0x70;
    pub(super) const REFERENCE: u8 = 0x71;
    pub(super) const CLASS: u8 = 0x72;
    pub(super) const OBJECT: u8 = 0x73;
    pub(super) const STRING: u8 = 0x74;
    pub(super) const ARRAY: u8 = 0x75;
    pub(super) const BLOCK: u8 = 0x77;
    pub(super) const END: u8 = 0x78;
    pub(super) const LONG_BLOCK: u8 = 0x7A;
    pub(super) const LONG_STRING: u8 = 0x7C;
    pub(super) const PROXY_CLASS: u8 = 0x7D;
}

/// A class's flags.
const WRITES_MORE: u8 = 1;
const SERIALIZABLE: u8 = 2;

const RETURNED: u8 = 1;
const THREW: u8 = 2;
const UID_BYTES: usize = 14;

/// A number and a UID.
type ObjectId = [u8; 8 + UID_BYTES];

const fn object_id(number: u8) -> ObjectId {
    let mut id = [0; _];
    id[7] = number;
    id
}

/// The start of the answer to a call.
fn returning(outcome: u8) -> write::Output {
    write::Output::new(message::RETURN, &[&[outcome], &[0; UID_BYTES]])
}

const REGISTRY: ObjectId = object_id(0);
const REGISTRY_HASH: u64 = 0x4415_4DC9_D4E6_3BDF;
const LOOKUP: i32 = 2;
/// The operation of a call that names its method by a hash.
const BY_HASH: i32 = -1;
const PING_HASH: u64 = 0x3589_9EF9_06D4_D609;

const UNIT_CLASS: &str = "org.xmlBlaster.util.MsgUnitRaw";
const EXCEPTION_CLASS: &str = "org.xmlBlaster.util.XmlBlasterException";
