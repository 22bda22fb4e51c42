use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};

use socket2::{Domain, Socket, Type};

use crate::codec::DATAGRAM_BYTES_MAX;

/// Where events go: one host, or a multicast group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// The host or group, and the port.
    pub socket: SocketAddrV4,
    /// For a group, the address of the interface to use. Without one, the routing table decides.
    pub interface: Option<Ipv4Addr>,
    /// For a group, how many routers an event may pass.
    pub ttl: u8,
    /// For a host, whether other listeners may have the port too. Each then gets only some senders' events.
    pub shared: bool,
}

impl Address {
    /// `socket`, with the C library's TTL.
    pub fn new(socket: SocketAddrV4) -> Self {
        Self { socket, interface: None, ttl: 3, shared: false }
    }

    /// A socket that is set up to send here.
    pub fn open(&self) -> io::Result<Socket> {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
        socket.set_send_buffer_size(10 * DATAGRAM_BYTES_MAX)?;
        if self.socket.ip().is_multicast() {
            socket.set_multicast_ttl_v4(self.ttl.into())?;
            self.interface.iter().try_for_each(|interface| socket.set_multicast_if_v4(interface))?;
        }
        Ok(socket)
    }

    /// Has `socket` receive what is sent here.
    pub fn listen(&self, socket: &Socket) -> io::Result<()> {
        let group = Some(self.socket.ip()).filter(|ip| ip.is_multicast());
        socket.set_reuse_address(group.is_some() || self.shared)?;
        socket.set_reuse_port(group.is_none() && self.shared)?;
        // The kernel grants as much of this as net.core.rmem_max allows.
        socket.set_recv_buffer_size(16 << 20)?;
        socket.bind(&self.socket.into())?;
        let interface = self.interface.unwrap_or(Ipv4Addr::UNSPECIFIED);
        group.map_or(Ok(()), |group| socket.join_multicast_v4(group, &interface))
    }

    pub(super) fn explain(&self, doing: &str, error: io::Error) -> io::Error {
        let unrouted =
            self.socket.ip().is_multicast() && matches!(error.raw_os_error(), Some(libc::ENODEV | libc::ENETUNREACH));
        let hint = if unrouted { "; no interface has a route for this group" } else { "" };
        io::Error::new(error.kind(), format!("cannot {doing} {}: {error}{hint}", self.socket))
    }
}

pub(super) fn local_address(socket: &Socket) -> io::Result<SocketAddrV4> {
    socket.local_addr()?.as_socket_ipv4().ok_or_else(|| io::ErrorKind::Unsupported.into())
}
