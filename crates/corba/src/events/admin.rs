//! `ConsumerAdmin` and `SupplierAdmin`, which make proxies.

use std::sync::Arc;

use bellwire_giop::{Exception, Invocation, Response, Servant};

use crate::events::channel::EventChannel;
use crate::events::proxy::{Proxy, Role};
use crate::idl;

/// A `SupplierAdmin` or a `ConsumerAdmin`.
pub(crate) struct Admin {
    pub(crate) channel: Arc<EventChannel>,
    pub(crate) for_suppliers: bool,
}

impl Servant for Admin {
    fn interfaces(&self) -> &[&str] {
        if self.for_suppliers { &[idl::SUPPLIER_ADMIN] } else { &[idl::CONSUMER_ADMIN] }
    }

    fn invoke(self: Arc<Self>, call: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
        let role = match (self.for_suppliers, call.operation) {
            (true, b"obtain_push_consumer") => Role::Supplier,
            (false, b"obtain_push_supplier") => Role::Consumer,
            (true, b"obtain_pull_consumer") => Role::PullSupplier,
            (false, b"obtain_pull_supplier") => Role::PullConsumer,
            _ => return Err(idl::BAD_OPERATION),
        };
        if !cfg!(feature = "omnievents") && matches!(role, Role::PullSupplier | Role::PullConsumer) {
            return Err(Exception::because(
                "NO_IMPLEMENT",
                "this build has only the Lightweight profile, with no pull model",
            ));
        }
        // A proxy takes a place, and may push an idle one out.
        self.channel.permit(role, call.caller)?;
        let proxy = Proxy::obtain(&self.channel, role, None)?;
        call.return_reference(proxy.interfaces()[0], &proxy.key)
    }
}
