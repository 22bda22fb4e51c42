//! Addresses as users and references write them.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

/// A host name or IP address, and a TCP port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort {
    /// The name or address, with no brackets.
    pub host: String,
    /// The port. For a listener, 0 picks a free one.
    pub port: u16,
}

impl HostPort {
    /// `port` on IPv4 loopback.
    pub fn loopback(port: u16) -> Self {
        Self { host: "127.0.0.1".into(), port }
    }

    /// Reads `host` or `host:port`. With no port, that is 0.
    pub fn with_optional_port(text: &str) -> Result<Self, String> {
        let has_port = text.rsplit(']').next().is_some_and(|end| end.contains(':'));
        if has_port { text.parse() } else { format!("{text}:0").parse() }
    }
}

impl From<SocketAddr> for HostPort {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl FromStr for HostPort {
    type Err = String;

    /// Reads `host:port` or `[v6]:port`. An empty host is loopback.
    fn from_str(text: &str) -> Result<Self, String> {
        let (host, port) = text.rsplit_once(':').ok_or("expected host:port, such as 127.0.0.1:2809")?;
        let port = port.parse().map_err(|_| format!("the port {port:?} is not a number from 0 to 65535"))?;
        match host.strip_prefix('[').and_then(|inside| inside.strip_suffix(']')) {
            Some(inside) => Ok(Self { host: inside.into(), port }),
            None if host.is_empty() => Ok(Self::loopback(port)),
            None if host.contains(':') => Err("an IPv6 address needs brackets, as in [::1]:2809".into()),
            None => Ok(Self { host: host.into(), port }),
        }
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(formatter, "[{host}]:{port}") } else { write!(formatter, "{host}:{port}") }
    }
}

/// Somewhere to listen or to connect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// A TCP address.
    Tcp(HostPort),
    /// The path of a Unix socket.
    Unix(PathBuf),
}

impl Endpoint {
    /// The address, if it is a TCP one.
    pub fn as_tcp(&self) -> Option<&HostPort> {
        if let Self::Tcp(address) = self { Some(address) } else { None }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(formatter),
            Self::Unix(path) => path.display().fmt(formatter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_back_and_mistakes_are_named() {
        for text in ["example.org:80", "[::1]:0", "0.0.0.0:65535"] {
            assert_eq!(text.parse::<HostPort>().unwrap().to_string(), text);
        }
        assert_eq!(":9".parse(), Ok(HostPort::loopback(9)));
        for (text, cause) in [("2809", "host:port"), ("a:70000", "port"), ("::1:2809", "brackets")] {
            assert!(text.parse::<HostPort>().unwrap_err().contains(cause));
        }
    }
}
