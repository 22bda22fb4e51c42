//! A URL to post to, as the parts of a request.

use std::cell::Cell;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use url::{Host, Position, SyntaxViolation, Url};

use crate::{Endpoint, HostPort};

/// An `http` or `https` URL. Its credentials, path and query may be secrets, so no error quotes it.
#[derive(Clone)]
pub struct Target {
    pub(super) endpoint: Endpoint,
    pub(super) is_secure: bool,
    /// The value of `Host`.
    pub(super) authority: String,
    pub(super) path_and_query: hyper::Uri,
    /// The value of `Authorization`.
    pub(super) authorization: Option<String>,
}

impl Target {
    /// Whether its host is `localhost` or a loopback address.
    pub fn is_loopback(&self) -> bool {
        let host = self.endpoint.as_tcp().map_or("", |address| &address.host);
        host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
    }

    /// Whether it has a user or a password, which are sent as Basic authentication.
    pub fn has_credentials(&self) -> bool {
        self.authorization.is_some()
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = parse_strictly(text).map_err(|cause| format!("the address is no URL: {cause}"))?;
        let (Some(host), Some(port @ 1..), "http" | "https") = (url.host(), url.port_or_known_default(), url.scheme())
        else {
            return Err("expected a URL such as https://host:port/path".into());
        };
        let host = if let Host::Ipv6(address) = host { address.to_string() } else { host.to_string() };
        let path_and_query = &url[Position::BeforePath..Position::AfterQuery];
        Ok(Self {
            endpoint: Endpoint::Tcp(HostPort { host, port }),
            is_secure: url.scheme() == "https",
            authority: url[Position::BeforeHost..Position::AfterPort].into(),
            path_and_query: path_and_query.parse().map_err(|error| format!("the address is no URL: {error}"))?,
            authorization: basic_authorization(&url)?,
        })
    }
}

/// Refuses the mistakes that a browser would guess its way past.
fn parse_strictly(text: &str) -> Result<Url, String> {
    use SyntaxViolation::{EmbeddedCredentials, NonUrlCodePoint, UnencodedAtSign};
    if text.contains(|letter: char| letter.is_whitespace() || letter.is_control()) {
        return Err("it has a blank or a control character".into());
    }
    let mistake = Cell::new(None);
    let note = |violation| {
        // These have only one meaning, and are common: `?id[]=1`, or a mail address as the user.
        if !matches!(violation, EmbeddedCredentials | NonUrlCodePoint | UnencodedAtSign) {
            mistake.set(Some(violation));
        }
    };
    let url = Url::options().syntax_violation_callback(Some(&note)).parse(text).map_err(|error| error.to_string())?;
    mistake.get().map_or(Ok(url), |violation| Err(violation.to_string()))
}

fn basic_authorization(url: &Url) -> Result<Option<String>, String> {
    if url.username().is_empty() && url.password().is_none() {
        return Ok(None);
    }
    let mut pair: Vec<u8> = percent_decode_str(url.username()).collect();
    if pair.contains(&b':') {
        return Err("the user in a URL cannot have a colon".into());
    }
    pair.push(b':');
    pair.extend(percent_decode_str(url.password().unwrap_or_default()));
    Ok(Some(format!("Basic {}", BASE64_STANDARD.encode(pair))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_its_address_host_header_and_request_target() {
        for (url, parts) in [
            ("http://a.example?key=1", ["a.example:80", "a.example", "/?key=1"]),
            ("HTTPS://ann:pw@A.example:443/x#part", ["a.example:443", "a.example", "/x"]),
            ("http://[::1]:81//é?id[]=1", ["[::1]:81", "[::1]:81", "//%C3%A9?id[]=1"]),
            ("http://bücher.example/", ["xn--bcher-kva.example:80", "xn--bcher-kva.example", "/"]),
        ] {
            let target: Target = url.parse().unwrap();
            assert_eq!([target.endpoint.to_string(), target.authority, target.path_and_query.to_string()], parts);
        }
    }

    #[test]
    fn credentials_are_decoded_for_basic_authentication() {
        for (login, pair) in [("ann:p%40%3Aw", "ann:p@:w"), ("token", "token:"), (":pw", ":pw"), ("a@b:c", "a@b:c")] {
            let target: Target = format!("http://{login}@host/").parse().unwrap();
            assert_eq!(target.authorization, Some(format!("Basic {}", BASE64_STANDARD.encode(pair))));
        }
    }

    #[test]
    fn a_mistake_is_named_and_the_url_is_not_quoted() {
        for (url, cause) in [
            ("http://host:99999/secret", "invalid port"),
            ("http://ann:secret#1@host/", "invalid port"),
            ("http://host:0/secret", "such as"),
            ("ftp://host/secret", "such as"),
            ("host/secret", "relative URL"),
            ("http://:80/secret", "empty host"),
            ("http:///secret", "expected //"),
            ("http:/host/secret", "expected //"),
            ("http://host\\secret", "backslash"),
            ("http://host/a secret", "blank"),
            ("http://host/secret%zz", "hex digits"),
            ("http://a%3Ab:secret@host/", "colon"),
        ] {
            let error = url.parse::<Target>().err().expect(url);
            assert!(error.contains(cause) && !error.contains("secret"), "{url}: {error}");
        }
    }
}
