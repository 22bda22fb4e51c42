//! Which addresses a client may ask the broker to call.

use std::net::IpAddr;

use bellwire_core::Location;
use ipnet::IpNet;

use crate::Endpoint;

/// Judges every address that a client asks the broker to connect to.
///
/// By default it refuses link-local and multicast addresses, and refuses loopback and Unix sockets
/// unless the client is itself local. `deny` overrides `allow`, and both override the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallbackRule {
    /// Networks that any client may have called.
    pub allow: Vec<IpNet>,
    /// Networks that are never called.
    pub deny: Vec<IpNet>,
}

impl CallbackRule {
    /// Whether `endpoint` is worth accepting from `client`. A host name is judged only once it is resolved.
    pub fn might_allow(&self, client: Location, endpoint: &Endpoint) -> bool {
        match endpoint {
            Endpoint::Unix(_) => self.allows(client, Location::UnixSocket),
            Endpoint::Tcp(tcp) => {
                tcp.host.parse().ok().is_none_or(|address| self.allows(client, Location::Network(address)))
            }
        }
    }

    /// Whether a client at `client` may have the broker connect to `target`.
    pub fn allows(&self, client: Location, target: Location) -> bool {
        let Location::Network(address) = target else {
            return client.is_local();
        };
        let address = match address.to_canonical() {
            // Connecting to "any address" reaches this machine.
            IpAddr::V4(any) if any.is_unspecified() => std::net::Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(any) if any.is_unspecified() => std::net::Ipv6Addr::LOCALHOST.into(),
            address => address,
        };
        let listed = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&address));
        let link_local = match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        let by_default = !link_local && !address.is_multicast() && (client.is_local() || !address.is_loopback());
        !listed(&self.deny) && (by_default || listed(&self.allow))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(address: &str) -> Location {
        Location::Network(address.parse().unwrap())
    }

    #[test]
    fn by_default_only_local_clients_reach_this_machine_and_nobody_link_local() {
        let rule = CallbackRule::default();
        let verdicts = |target| [at("127.0.0.1"), at("192.0.2.1")].map(|client| rule.allows(client, target));
        for target in ["127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1", "0.0.0.0", "::"] {
            assert_eq!(verdicts(at(target)), [true, false], "{target}");
        }
        assert_eq!(verdicts(Location::UnixSocket), [true, false]);
        for target in ["169.254.1.1", "::ffff:169.254.1.1", "fe80::1", "224.0.0.1"] {
            assert_eq!(verdicts(at(target)), [false, false], "{target}");
        }
        assert_eq!(verdicts(at("198.51.100.7")), [true, true]);
    }

    #[test]
    fn settings_widen_and_narrow_it() {
        let networks = |list: &[&str]| list.iter().map(|text| text.parse().unwrap()).collect();
        let rule = CallbackRule { allow: networks(&["fe80::/10"]), deny: networks(&["fe80::9/128", "127.0.0.0/8"]) };
        let allowed = |target| rule.allows(Location::InProcess, at(target));
        assert!(allowed("fe80::1") && !allowed("fe80::9") && !allowed("127.0.0.1") && !allowed("0.0.0.0"));
    }
}
