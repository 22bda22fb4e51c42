//! The names in the broker's registry.

use std::io;

use bellwire_core::Location;
use bellwire_net::HostPort;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::read::{Input, Java, malformed};
use super::write::Output;
use super::{LOOKUP, ObjectId, RETURNED, THREW, object_id, returning};

const BIND: i32 = 0;
const LIST: i32 = 1;
const REBIND: i32 = 3;
const UNBIND: i32 = 4;
const PACKAGE: &str = "org.xmlBlaster.protocol.rmi";
/// Each is bound under its interface's name. A method's hash says whose it is.
const OBJECTS: [&str; 2] = ["I_AuthServer", "I_XmlBlaster"];
pub(super) const BROKER: ObjectId = object_id(3);
const CALLBACK: &str = "I_XmlBlasterCallback";
const CALLBACKS_MAX: usize = 16_384;
const NAME_BYTES_MAX: usize = 1024;

/// A client that finds the registry's port taken on its own machine binds its callback there.
#[derive(Default)]
pub(crate) struct Registry(Mutex<HashMap<String, (HostPort, ObjectId)>>);

impl Registry {
    /// `here` is where the client reached the broker.
    pub(super) async fn call(
        &self,
        operation: i32,
        input: &mut Input<'_>,
        client: Location,
        here: &HostPort,
    ) -> io::Result<Output> {
        let mut output = returning(RETURNED);
        if operation == LIST {
            output.strings(OBJECTS.into_iter());
            return Ok(output);
        }
        let name = input.object().await?.text().unwrap_or_default().to_owned();
        let is_here = client.is_local() || here.host.parse().is_ok_and(|address| client == Location::Network(address));
        match operation {
            LOOKUP if OBJECTS.contains(&&*name) => _ = output.remote(&format!("{PACKAGE}.{name}"), here, &BROKER),
            LOOKUP => match self.0.lock().get(&name) {
                Some((place, object)) => _ = output.remote(&format!("{PACKAGE}.{CALLBACK}"), place, object),
                None => {
                    output = returning(THREW);
                    output.not_bound(&name);
                }
            },
            // Java's own registry has the first of these rules.
            _ if !is_here || !name.starts_with(CALLBACK) || name.len() > NAME_BYTES_MAX => {
                return Err(malformed("only callbacks can be bound here, and only from the broker's machine"));
            }
            BIND | REBIND => {
                let place = place_of(&input.object().await?).filter(|(place, _)| place.host.len() <= NAME_BYTES_MAX);
                let mut callbacks = self.0.lock();
                if callbacks.len() >= CALLBACKS_MAX && !callbacks.contains_key(&name) {
                    return Err(malformed("the registry is full"));
                }
                callbacks.insert(name, place.ok_or_else(|| malformed("it is not a plain reference"))?);
            }
            UNBIND => _ = self.0.lock().remove(&name),
            _ => return Err(malformed("a registry has no such method")),
        }
        Ok(output)
    }
}

/// Where a stub or a proxy says that its object is.
pub(super) fn place_of(remote: &Java) -> Option<(HostPort, ObjectId)> {
    let handler = Some(remote.field("h")).filter(|handler| !matches!(handler, Java::Null));
    let Java::Object(object) = handler.unwrap_or(remote) else { return None };
    fn utf<'a>(rest: &mut &'a [u8]) -> Option<&'a str> {
        let length = u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?);
        str::from_utf8(rest.split_off(..usize::from(length))?).ok()
    }
    let mut rest = &object.written[..];
    // The second form has a flag for a socket factory, which would be for TLS.
    if utf(&mut rest)? != "UnicastRef" && rest.split_off_first() != Some(&0) {
        return None;
    }
    let (host, port) = (utf(&mut rest)?.into(), u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?));
    Some((HostPort { host, port: port.try_into().ok()? }, *rest.first_chunk()?))
}
