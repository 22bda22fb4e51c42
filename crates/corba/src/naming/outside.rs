//! Binding the broker's objects in another naming service, which may start later than the broker.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use bellwire_core::subject::unescape_token;
use bellwire_core::{Backoff, Location};
use bellwire_giop::{CallError, Client, Exception, ObjectRef, Orb};
use bellwire_net::{Quota, Runtime};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{ALREADY_BOUND, Component, Listing, NAMING_KEY, Name, write_name};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// A naming context. It parses from `corbaname::host[:port][#name]`, `corbaloc:…` or `IOR:…`.
#[derive(Clone, Debug, PartialEq)]
pub struct NamingService {
    root: ObjectRef,
    context: Option<Name>,
}

impl FromStr for NamingService {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let url = text
            .split_once(':')
            .filter(|(scheme, _)| ["corbaname", "corbaloc"].iter().any(|known| known.eq_ignore_ascii_case(scheme)));
        let Some((_, rest)) = url else { return Ok(Self { root: text.parse()?, context: None }) };
        let (place, name) = rest.split_once('#').unwrap_or((rest, ""));
        let (addresses, key) = place
            .split_once('/')
            .filter(|(_, key)| !key.is_empty())
            .unwrap_or((place.trim_end_matches('/'), NAMING_KEY));
        let context = (!name.is_empty())
            .then(|| String::from_utf8_lossy(&unescape_token(name.as_bytes())).parse())
            .transpose()?;
        Ok(Self { root: format!("corbaloc:{addresses}/{key}").parse()?, context })
    }
}

/// What to do in another naming service.
#[derive(Clone, Debug, PartialEq)]
pub struct OutsideNaming {
    /// Where it is.
    pub service: NamingService,
    /// The keys of the objects to bind there. With none, it is all of them.
    pub keys: Vec<String>,
    /// Whether to replace what is bound under a name already.
    pub rebinds: bool,
    /// Whether to unbind the names when the broker stops.
    pub unbinds: bool,
}

impl From<NamingService> for OutsideNaming {
    fn from(service: NamingService) -> Self {
        Self { service, keys: Vec::new(), rebinds: true, unbinds: false }
    }
}

pub(crate) struct Registrar {
    runtime: Runtime,
    options: OutsideNaming,
    bound: Mutex<Vec<Name>>,
    unbinding: Quota,
}

impl Registrar {
    pub(crate) fn start(orb: &Orb, options: OutsideNaming, mut listings: Vec<Listing>) -> Arc<Self> {
        listings.retain(|listing| options.keys.is_empty() || options.keys.contains(&listing.key));
        let registrar = Arc::new(Self {
            runtime: orb.runtime().clone(),
            options,
            bound: Mutex::default(),
            unbinding: Quota::new(1),
        });
        let (this, orb) = (registrar.clone(), orb.clone());
        registrar.runtime.spawn(async move || {
            let mut client = this.client();
            for Listing { name, interface, key } in listings {
                let name = name.within(this.options.service.context.as_ref());
                this.insist(&mut client, name, &orb.reference(&interface, key.as_bytes())).await;
            }
        });
        registrar
    }

    fn client(&self) -> Client {
        Client::new(self.runtime.clone(), self.options.service.root.clone(), Location::InProcess)
    }

    async fn insist(&self, client: &mut Client, name: Name, object: &ObjectRef) {
        let mut backoff = Backoff::CONNECTING;
        loop {
            match self.bind(client, &name.0, object).await {
                Ok(()) => {
                    log::info!("bound {name} in the naming service");
                    return self.bound.lock().push(name);
                }
                Err(CallError::Raised(refusal @ Exception::User(_))) => {
                    return log::error!("the naming service refuses the name {name}: {refusal}");
                }
                Err(error) if backoff.is_fresh() => {
                    log::warn!("cannot bind {name} yet, and will keep trying: {error}")
                }
                Err(_) => {}
            }
            sleep(backoff.pause()).await;
        }
    }

    async fn bind(&self, client: &mut Client, name: &[Component], object: &ObjectRef) -> Result<(), CallError> {
        for length in 1..name.len() {
            match call(client, "bind_new_context", &name[..length], None).await {
                Err(CallError::Raised(exception)) if exception == ALREADY_BOUND => {}
                made => made?,
            }
        }
        call(client, if self.options.rebinds { "rebind" } else { "bind" }, name, Some(object)).await
    }

    pub(crate) fn close(self: &Arc<Self>) {
        let names = if self.options.unbinds { std::mem::take(&mut *self.bound.lock()) } else { return };
        let (this, place) = (self.clone(), self.unbinding.take());
        self.runtime.spawn(async move || {
            let client = &mut this.client();
            for name in names {
                let _ = call(client, "unbind", &name.0, None)
                    .await
                    .map_err(|error| log::warn!("cannot unbind {name}: {error}"));
            }
            drop(place);
        });
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.unbinding.used() == 0
    }
}

async fn call(
    client: &mut Client,
    operation: &str,
    name: &[Component],
    object: Option<&ObjectRef>,
) -> Result<(), CallError> {
    let call = client.send(operation, |writer, text| {
        write_name(writer, name, text)?;
        if let Some(object) = object {
            object.write(writer);
        }
        Ok(())
    });
    timeout(CALL_TIMEOUT, call).await.unwrap_or_else(|_| Err(CallError::NoAnswer("the call got no answer".into())))
}
