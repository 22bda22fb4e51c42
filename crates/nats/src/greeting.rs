//! What comes before a client's first operation: `INFO`, TLS and its login.

use std::time::Duration;

use bellwire_core::value::Value;
use bellwire_core::{Identity, Location};
use bellwire_net::{Credentials, Link};

use crate::codec::ClientOp;
use crate::service::Server;

const WIRE: &str = "nats";
const LOGIN_TIMEOUT: Duration = Duration::from_secs(5);
const REFUSED: &str = "Authorization Violation";

/// The error says why the client is to be turned away. A `CONNECT` is left in the input.
pub(crate) async fn greet(server: &Server, link: &mut Link, id: u64, location: Location) -> Result<Identity, String> {
    let access = server.shell.access();
    let (has_tls, has_login) =
        (location != Location::InProcess && access.has_tls(WIRE), access.demands_login(location));
    link.output().extend(server.info(id, location, &[("tls_required", has_tls), ("auth_required", has_login)]));
    let mut user = None;
    if has_tls {
        user = Box::pin(access.accept_tls(link)).await.map_err(|error| error.to_string())?;
    }
    if has_login && user.is_none() {
        let credentials =
            tokio::time::timeout(LOGIN_TIMEOUT, credentials(link)).await.map_err(|_| "Authentication Timeout");
        let proven = match credentials {
            Ok(Some(credentials)) => Box::pin(access.log_in(credentials)).await.ok_or(REFUSED),
            other => other.and(Err(REFUSED)),
        };
        user = Some(proven.inspect_err(|text| link.output().extend(format!("-ERR '{text}'\r\n").bytes()))?);
    }
    Ok(Identity { user, location })
}

async fn credentials(link: &mut Link) -> Option<Credentials> {
    loop {
        match ClientOp::parse(link.input(), 0).ok()? {
            Some((ClientOp::Connect(json), _)) => {
                let options = Value::from_json(json).ok()?;
                let text = |name| options.field(name)?.as_text().filter(|text| !text.is_empty()).map(String::from);
                let password =
                    text("user").zip(text("pass")).map(|(user, password)| Credentials::Password(user, password));
                return password.or(text("auth_token").map(Credentials::Token));
            }
            Some(_) => return None,
            None => link.read().await.ok()?.then_some(())?,
        }
    }
}
