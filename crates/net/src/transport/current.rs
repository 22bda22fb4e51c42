//! The accepted connection that the current task serves.
//!
//! Every wire's logins run in that task, deep inside its own code, so they ask here for what they need to know of it.

use std::sync::{Arc, OnceLock};

use crate::Access;
use crate::tls::ClientCertificates;
use crate::transport::Probe;

struct Current {
    probe: Probe,
    certificates: Arc<OnceLock<ClientCertificates>>,
}

tokio::task_local! {
    static CURRENT: Current;
}

/// Runs `serving` with the connection of `probe` as the current one.
pub(crate) fn scope<F: Future>(probe: Probe, serving: F) -> impl Future<Output = F::Output> {
    CURRENT.scope(Current { probe, certificates: Arc::default() }, serving)
}

/// Whether its client has closed its end.
pub(crate) fn client_has_hung_up() -> bool {
    CURRENT.try_with(|current| current.probe.has_hung_up()).unwrap_or(false)
}

pub(crate) fn note_client_certificates(certificates: ClientCertificates) {
    let _ = CURRENT.try_with(|current| current.certificates.set(certificates));
}

/// Gives a test, for any thread, of whether its TLS handshake would still succeed. One without TLS passes.
pub(crate) fn certificate_check() -> impl Fn(&Access) -> bool + Send + Sync + use<> {
    let certificates = CURRENT.try_with(|current| current.certificates.clone()).unwrap_or_default();
    move |access| certificates.get().is_none_or(|shown| access.trusts(shown))
}
