//! Who is asking, and that it is not a web page from somewhere else.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use bellwire_core::Identity;
use bellwire_net::http::header::{self, HeaderValue};
use bellwire_net::http::{Request, refusal};
use bellwire_net::{Credentials, HostPort, Login};

use crate::service::{Outcome, Server, refuse};

/// `client` is who the connection alone shows it to be.
pub(crate) async fn admit(server: &Server, request: &Request, client: &Identity) -> Outcome<Login> {
    let text = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text("host").unwrap_or_default();
    let is_own_origin = |origin: &str| match origin.split_once("://") {
        Some((_, place)) => place.eq_ignore_ascii_case(host),
        // Some senders of CloudEvents put their bare name here. A browser never does.
        None => origin != "null",
    };
    // A link to the page may be followed from anywhere, since that page cannot read what comes.
    let is_link = request.uri().path() == "/" && text("sec-fetch-dest") == Some("document");
    if !text("origin").is_none_or(is_own_origin)
        || !is_link && !matches!(text("sec-fetch-site"), None | Some("same-origin" | "none"))
    {
        return refuse(403, "web pages from elsewhere may not use this broker");
    }
    let access = server.runtime.access();
    if !access.demands_login(client.location) {
        return match host.is_empty() || is_own_name(server, host) {
            true => Ok(Login::guest(client.location)),
            false => refuse(403, "the broker does not go by that name; if it should, add the name to http.hosts"),
        };
    }
    let proof = match text("authorization").map(credentials) {
        Some(Some(credentials)) => access.log_in(credentials).await,
        Some(None) => None,
        None => client.user.as_deref().and_then(|user| access.proof_by_certificate(user)),
    };
    if proof.is_none() {
        text("authorization")
            .inspect(|_| access.throttled_log.warn(format_args!("HTTP: refused a login from {}", client.location)));
        let mut challenge = refusal(401, "log in with a user's password, or with a bearer token");
        challenge
            .headers_mut()
            .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Bellwire\", charset=\"UTF-8\""));
        return Err(challenge.into());
    }
    Ok(Login { location: client.location, proof })
}

/// A page whose owner has pointed its name at this machine would count as being of the same origin.
fn is_own_name(server: &Server, host: &str) -> bool {
    let Ok(HostPort { host, .. }) = HostPort::with_optional_port(host) else { return false };
    let (options, machine) = (&server.options, rustix::system::uname());
    let known = options.hosts.iter().chain(options.listen.iter().map(|address| &address.host)).map(String::as_str);
    let mut known = known.chain(["localhost"]).chain(machine.nodename().to_str());
    host.parse::<IpAddr>().is_ok() || known.any(|name| name.eq_ignore_ascii_case(&host))
}

fn credentials(authorization: &str) -> Option<Credentials> {
    let (scheme, rest) = authorization.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(Credentials::Token(rest.trim().into()));
    }
    let pair = String::from_utf8(BASE64_STANDARD.decode(rest.trim()).ok()?)
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    pair.split_once(':').map(|(user, password)| Credentials::Password(user.into(), password.into()))
}
