use std::sync::Arc;

use bellwire_giop::{Exception, Invocation, Response, Servant};

use crate::channel::EventChannel;
use crate::idl;
use crate::proxy::{Proxy, Role};

/// A `SupplierAdmin` or a `ConsumerAdmin`.
pub(crate) struct Admin {
    pub(crate) channel: Arc<EventChannel>,
    pub(crate) role: Role,
}

impl Servant for Admin {
    fn interfaces(&self) -> &[&str] {
        match self.role {
            Role::Supplier => &[idl::SUPPLIER_ADMIN],
            Role::Consumer => &[idl::CONSUMER_ADMIN],
        }
    }

    fn invoke(self: Arc<Self>, call: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
        match (self.role, call.operation) {
            (Role::Supplier, b"obtain_push_consumer") | (Role::Consumer, b"obtain_push_supplier") => {
                let proxy = Proxy::obtain(&self.channel, self.role)?;
                call.return_reference(proxy.interfaces()[0], &proxy.key)
            }
            (Role::Supplier, b"obtain_pull_consumer") | (Role::Consumer, b"obtain_pull_supplier") => {
                Err(Exception::because("NO_IMPLEMENT", "the pull model is not part of the Lightweight profile"))
            }
            _ => Err(idl::BAD_OPERATION),
        }
    }
}
