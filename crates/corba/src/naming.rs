//! A naming context in which the broker's own objects can be looked up.

use std::sync::Arc;

use bellwire_giop::{Exception, Invocation, Response, Servant};

use crate::idl;

pub(crate) const NAMING_KEY: &str = "NameService";

const INVALID_NAME: Exception = Exception::user("IDL:omg.org/CosNaming/NamingContext/InvalidName:1.0");
const NOT_FOUND: &str = "IDL:omg.org/CosNaming/NamingContext/NotFound:1.0";
const COMPONENTS_MAX: u32 = 256;

/// Each object's key and interface. Its name is its key, with the same as its kind, or with none.
pub(crate) struct Naming(pub(crate) Vec<(String, String)>);

impl Servant for Naming {
    fn interfaces(&self) -> &[&str] {
        &["IDL:omg.org/CosNaming/NamingContextExt:1.0", "IDL:omg.org/CosNaming/NamingContext:1.0"]
    }

    fn invoke(self: Arc<Self>, call: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
        let name: Vec<(&[u8], &[u8])> = match call.operation {
            b"resolve" => {
                let length =
                    Some(call.arguments.u32()?).filter(|&length| length <= COMPONENTS_MAX).ok_or(INVALID_NAME)?;
                (0..length)
                    .map(|_| Ok((call.arguments.string()?, call.arguments.string()?)))
                    .collect::<Result<_, Exception>>()?
            }
            b"resolve_str" => {
                let components = call.arguments.string()?.splitn(COMPONENTS_MAX as usize, |&byte| byte == b'/');
                let parts = components.map(|component| component.splitn(2, |&byte| byte == b'.'));
                parts.map(|mut parts| (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())).collect()
            }
            b"bind" | b"rebind" | b"bind_context" | b"rebind_context" | b"unbind" | b"new_context"
            | b"bind_new_context" | b"destroy" | b"list" | b"to_string" | b"to_name" | b"to_url" => {
                return Err(Exception::system("NO_IMPLEMENT"));
            }
            _ => return Err(idl::BAD_OPERATION),
        };
        let &(id, kind) = name.first().ok_or(INVALID_NAME)?;
        match self.0.iter().find(|(key, _)| key.as_bytes() == id && (kind.is_empty() || kind == id)) {
            Some((key, interface)) if name.len() == 1 => call.return_reference(interface, key.as_bytes()),
            found => call.raise(NOT_FOUND, |members| {
                // The reason is `missing_node` or `not_context`.
                members.u32(found.is_some().into()).u32(name.len() as u32);
                name.iter().for_each(|(id, kind)| _ = members.string(id).string(kind));
            }),
        }
    }
}
