//! Outgoing connections.

use std::io;
use std::time::Duration;

use bellwire_core::Location;
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio::time::timeout;

use crate::transport::Opener;
use crate::transport::stream::Stream;
use crate::{Endpoint, HostPort, Runtime, Transport};

/// For a name lookup, and for each address. It allows one lost SYN to be sent again twice.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(3500);

/// Connects to `endpoint` for a client at `client`. Every address that it resolves to must pass the
/// runtime's [`CallbackRule`](crate::CallbackRule) before it is tried.
pub async fn dial(runtime: &Runtime, endpoint: &Endpoint, client: Location) -> io::Result<Transport> {
    let judge = |target| match runtime.callbacks().allows(client, target) {
        true => Ok(()),
        false => Err(io::Error::new(io::ErrorKind::PermissionDenied, "this client may not have that address called")),
    };
    let stream = match endpoint {
        Endpoint::Unix(path) => {
            judge(Location::UnixSocket)?;
            Stream::Unix(timeout(CONNECT_TIMEOUT, UnixStream::connect(path)).await??)
        }
        Endpoint::Tcp(HostPort { host, port }) => {
            let mut connected = Err(io::ErrorKind::AddrNotAvailable.into());
            for address in timeout(CONNECT_TIMEOUT, lookup_host((host.as_str(), *port))).await?? {
                connected = async {
                    judge(Location::Network(address.ip()))?;
                    timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await?
                }
                .await;
                if connected.is_ok() {
                    break;
                }
            }
            let stream = connected?;
            // Retrying a dead port in the ephemeral range sooner or later connects a socket to itself.
            if stream.local_addr()? == stream.peer_addr()? {
                stream.set_zero_linger()?;
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            stream.set_nodelay(true)?;
            Stream::Tcp(stream)
        }
    };
    Ok(Transport::new(stream, Opener::Broker, runtime.inbound()))
}
