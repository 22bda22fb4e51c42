//! `struct lwes_net_connection`. Programs allocate it themselves, so it has no members of ours.

use std::ffi::{c_char, c_int, c_uint};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{BorrowedFd, IntoRawFd};
use std::time::Duration;

use bellwire_lwes::Address;
use libc::{in_addr, ip_mreq, sockaddr_in};
use rustix::event::{PollFd, PollFlags, poll};
use socket2::SockRef;

use crate::ffi::{Buffer, Text, guard};

/// The kernel's default.
const TTL: u8 = 1;

unsafe extern "C" {
    fn inet_aton(text: *const c_char, address: *mut in_addr) -> c_int;
}

#[repr(C)]
pub struct Connection {
    socket: c_int,
    address: sockaddr_in,
    membership: ip_mreq,
    pub sender: sockaddr_in,
    sender_size: libc::socklen_t,
    is_multicast: c_int,
    has_joined: c_int,
    has_bound: c_int,
}

pub fn ip_of(address: in_addr) -> Ipv4Addr {
    u32::from_be(address.s_addr).into()
}

pub fn socket_address(address: &sockaddr_in) -> SocketAddrV4 {
    SocketAddrV4::new(ip_of(address.sin_addr), u16::from_be(address.sin_port))
}

fn parse(text: Text<'_>) -> Option<in_addr> {
    let mut address = in_addr { s_addr: 0 };
    // SAFETY: it is a string.
    (unsafe { inet_aton(text.pointer()?, &mut address) } != 0).then_some(address)
}

impl Connection {
    pub fn open(address: Text<'_>, interface: Text<'_>, port: u16) -> Result<Self, c_int> {
        let sin_addr = parse(address).ok_or(-2)?;
        let imr_interface = interface.pointer().map_or(Some(in_addr { s_addr: 0 }), |_| parse(interface)).ok_or(-3)?;
        let address =
            sockaddr_in { sin_family: libc::AF_INET as _, sin_port: port.to_be(), sin_addr, sin_zero: [0; 8] };
        let mut connection = Self {
            socket: -1,
            address,
            membership: ip_mreq { imr_multiaddr: sin_addr, imr_interface },
            sender: sockaddr_in { sin_port: 0, sin_addr: in_addr { s_addr: 0 }, ..address },
            sender_size: size_of::<sockaddr_in>() as _,
            is_multicast: ip_of(sin_addr).is_multicast().into(),
            has_joined: 0,
            has_bound: 0,
        };
        connection.socket = connection.place().open().or(Err(-5))?.into_raw_fd();
        Ok(connection)
    }

    fn place(&self) -> Address {
        let interface = Some(ip_of(self.membership.imr_interface)).filter(|interface| !interface.is_unspecified());
        Address { socket: socket_address(&self.address), interface, ttl: TTL, shared: true }
    }

    fn socket(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: it is open until `lwes_net_close`.
        (self.socket >= 0).then(|| unsafe { BorrowedFd::borrow_raw(self.socket) })
    }

    pub fn send(&self, datagram: &[u8]) -> Option<c_int> {
        let sent = SockRef::from(&self.socket()?).send_to(datagram, &socket_address(&self.address).into());
        sent.ok().map(|sent| sent as c_int)
    }

    /// Sends one datagram through a socket of its own.
    pub fn send_once(address: Text<'_>, interface: Text<'_>, port: u16, datagram: &[u8]) -> Result<c_int, c_int> {
        let mut connection = Self::open(address, interface, port).or(Err(-2))?;
        let sent = connection.send(datagram);
        lwes_net_close(Some(&mut connection));
        sent.ok_or(-3)
    }

    /// A signal ends the wait, since programs count on that to stop.
    ///
    /// # Safety
    /// The buffer is of this size.
    pub unsafe fn receive(&mut self, bytes: Buffer, size: usize, timeout_ms: Option<c_uint>) -> c_int {
        let bound = if bytes.0.is_null() { -1 } else { lwes_net_recv_bind(Some(self)) };
        if bound < 0 {
            return bound;
        }
        let take = |connection: &mut Self, flags| {
            let (sender, sender_size) = ((&raw mut connection.sender).cast(), &raw mut connection.sender_size);
            // SAFETY: the buffer and the address are of these sizes.
            unsafe { libc::recvfrom(connection.socket, bytes.0.cast(), size, flags, sender, sender_size) as c_int }
        };
        let Some(timeout_ms) = timeout_ms else { return take(self, 0) };
        if let received @ 0.. = take(self, libc::MSG_DONTWAIT) {
            return received;
        }
        let timeout = Duration::from_millis(timeout_ms.into()).try_into().ok();
        match self.socket().map(|socket| poll(&mut [PollFd::new(&socket, PollFlags::IN)], timeout.as_ref())) {
            Some(Ok(1)) => take(self, libc::MSG_DONTWAIT),
            _ => -2,
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_net_open(net: *mut Connection, address: Text<'_>, interface: Text<'_>, port: c_int) -> c_int {
    guard(-1, || {
        let opened = (!net.is_null()).then(|| Connection::open(address, interface, port as u16))?;
        // SAFETY: it is valid, though it may hold nothing yet.
        Some(opened.map(|connection| unsafe { net.write(connection) }).err().unwrap_or(0))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn lwes_net_close(net: Option<&mut Connection>) -> c_int {
    // SAFETY: the socket is its own, and is forgotten.
    net.map_or(-1, |net| unsafe { libc::close(std::mem::replace(&mut net.socket, -1)) })
}

/// -1 without a connection, and -2 if `call` fails.
fn on_socket(net: Option<&Connection>, call: impl FnOnce(&Connection, SockRef<'_>) -> std::io::Result<usize>) -> c_int {
    guard(-1, || Some(call(net?, SockRef::from(&net?.socket()?)).map_or(-2, |number| number as c_int)))
}

#[unsafe(no_mangle)]
extern "C" fn lwes_net_get_ttl(net: Option<&Connection>) -> c_int {
    on_socket(net, |net, socket| Ok(if net.is_multicast != 0 { socket.multicast_ttl_v4()? as usize } else { 0 }))
}

#[unsafe(no_mangle)]
pub extern "C" fn lwes_net_set_ttl(net: Option<&Connection>, ttl: c_int) -> c_int {
    on_socket(net, |_, socket| socket.set_multicast_ttl_v4((ttl as u8).into()).map(|()| 0))
}

#[unsafe(no_mangle)]
extern "C" fn lwes_net_get_rcvbuf(net: Option<&Connection>) -> c_int {
    on_socket(net, |_, socket| socket.recv_buffer_size())
}

#[unsafe(no_mangle)]
extern "C" fn lwes_net_set_rcvbuf(net: Option<&Connection>, size: c_int) -> c_int {
    on_socket(net, |_, socket| socket.set_recv_buffer_size(size as usize).map(|()| 0))
}

#[unsafe(no_mangle)]
extern "C" fn lwes_net_get_sock_fd(net: Option<&Connection>) -> c_int {
    net.map_or(-1, |net| net.socket)
}

#[unsafe(no_mangle)]
extern "C" fn lwes_net_is_multicast(net: Option<&Connection>) -> c_int {
    net.map_or(0, |net| net.is_multicast)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn lwes_net_send_bytes(net: Option<&Connection>, bytes: Buffer, size: usize) -> c_int {
    // SAFETY: the buffer is of this size.
    guard(-1, || net?.send(unsafe { bytes.read(size) }?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_net_sendto_bytes(
    net: Option<&Connection>,
    address: Text<'_>,
    interface: Text<'_>,
    port: c_int,
    bytes: Buffer,
    size: usize,
) -> c_int {
    guard(-1, || {
        // SAFETY: the buffer is of this size.
        let datagram = net.and(unsafe { bytes.read(size) })?;
        Some(Connection::send_once(address, interface, port as u16, datagram).unwrap_or_else(|code| code))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn lwes_net_recv_bind(net: Option<&mut Connection>) -> c_int {
    guard(-1, || {
        let net = net?;
        if net.has_bound != 1 {
            // Existing programs name one address of the machine and count on hearing them all.
            if net.is_multicast == 0 {
                net.address.sin_addr.s_addr = 0;
            }
            if net.place().listen(&SockRef::from(&net.socket()?)).is_err() {
                return Some(-5);
            }
            (net.has_bound, net.has_joined) = (1, net.is_multicast);
        }
        Some(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_net_recv_bytes(net: Option<&mut Connection>, bytes: Buffer, size: usize) -> c_int {
    // SAFETY: the buffer is of this size.
    guard(-1, || Some(unsafe { net?.receive(bytes, size, None) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_net_recv_bytes_by(
    net: Option<&mut Connection>,
    bytes: Buffer,
    size: usize,
    timeout_ms: c_uint,
) -> c_int {
    // SAFETY: the buffer is of this size.
    guard(-1, || Some(unsafe { net?.receive(bytes, size, Some(timeout_ms)) }))
}
