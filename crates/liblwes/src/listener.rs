//! `struct lwes_listener`.

use std::ffi::{c_int, c_uint};

use bellwire_lwes::Receipt;
use bellwire_lwes::codec::{DATAGRAM_BYTES_MAX, read_name};

use crate::datagram::{decode, lwes_event_add_headers, stamp};
use crate::event::Event;
use crate::ffi::{Buffer, Text, guard, with_scratch};
use crate::net::{Connection, lwes_net_close, lwes_net_recv_bind, socket_address};

/// The size of a `struct lwes_event_deserialize_tmp`.
const SCRATCH_BYTES: usize = 256 + 65_536;

#[repr(C)]
pub struct Listener {
    connection: Connection,
    /// For programs that pass it to `lwes_event_from_bytes`.
    scratch: Box<[u8; SCRATCH_BYTES]>,
    buffer: Box<[u8; DATAGRAM_BYTES_MAX]>,
}

fn receive(listener: Option<&mut Listener>, event: Option<&mut Event>, timeout_ms: Option<c_uint>) -> c_int {
    guard(-1, || {
        let listener = listener?;
        // SAFETY: the buffer is of this size.
        match unsafe {
            listener.connection.receive(Buffer(listener.buffer.as_mut_ptr()), DATAGRAM_BYTES_MAX, timeout_ms)
        } {
            ..0 => Some(-2),
            size => Some(lwes_listener_recv_process_event(Some(listener), event, size)),
        }
    })
}

/// # Safety
/// The buffer is of this size.
unsafe fn receive_bytes(
    listener: Option<&mut Listener>,
    bytes: Buffer,
    size: usize,
    timeout_ms: Option<c_uint>,
) -> c_int {
    // SAFETY: as the caller says.
    guard(-2, || Some(unsafe { listener?.connection.receive(bytes, size, timeout_ms) }).filter(|&size| size >= 0))
}

#[unsafe(no_mangle)]
extern "C" fn lwes_listener_create(address: Text<'_>, interface: Text<'_>, port: u32) -> Option<Box<Listener>> {
    guard(None, || {
        let (scratch, buffer) = (vec![0; SCRATCH_BYTES].try_into().ok()?, vec![0; DATAGRAM_BYTES_MAX].try_into().ok()?);
        let mut connection = Connection::open(address, interface, port as u16).ok()?;
        if lwes_net_recv_bind(Some(&mut connection)) < 0 {
            lwes_net_close(Some(&mut connection));
            return None;
        }
        Some(Some(Box::new(Listener { connection, scratch, buffer })))
    })
}

#[unsafe(no_mangle)]
extern "C" fn lwes_listener_recv(listener: Option<&mut Listener>, event: Option<&mut Event>) -> c_int {
    receive(listener, event, None)
}

#[unsafe(no_mangle)]
extern "C" fn lwes_listener_recv_by(
    listener: Option<&mut Listener>,
    event: Option<&mut Event>,
    timeout_ms: c_uint,
) -> c_int {
    receive(listener, event, Some(timeout_ms))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_listener_recv_bytes(listener: Option<&mut Listener>, bytes: Buffer, size: usize) -> c_int {
    // SAFETY: the buffer is of this size.
    unsafe { receive_bytes(listener, bytes, size, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_listener_recv_bytes_by(
    listener: Option<&mut Listener>,
    bytes: Buffer,
    size: usize,
    timeout_ms: c_uint,
) -> c_int {
    // SAFETY: the buffer is of this size.
    unsafe { receive_bytes(listener, bytes, size, Some(timeout_ms)) }
}

#[unsafe(no_mangle)]
extern "C" fn lwes_listener_recv_process_event(
    listener: Option<&Listener>,
    event: Option<&mut Event>,
    size: c_int,
) -> c_int {
    guard(-1, || {
        let (datagram, sender) = (listener?.buffer.get(..size.try_into().ok()?)?, listener?.connection.sender);
        let receipt = Receipt { time: Receipt::now(), sender: socket_address(&sender) };
        with_scratch(|scratch| Some(decode(event?, stamp(datagram, receipt, scratch))))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_listener_add_header_fields(
    listener: Option<&Listener>,
    bytes: Buffer,
    size: usize,
    used: Option<&mut usize>,
) -> c_int {
    guard(-1, || {
        let sender = listener?.connection.sender;
        // SAFETY: the buffer is of this size.
        Some(unsafe {
            lwes_event_add_headers(bytes, size, used, Receipt::now(), sender.sin_addr, u16::from_be(sender.sin_port))
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_listener_event_has_name(bytes: Buffer, size: usize, name: Text<'_>) -> c_int {
    // SAFETY: the buffer is of this size.
    guard(-1, || (read_name(&mut unsafe { bytes.read(size) }?)? == name.bytes()?).then_some(0))
}

#[unsafe(no_mangle)]
extern "C" fn lwes_listener_destroy(listener: Option<Box<Listener>>) -> c_int {
    guard(-1, || Some(lwes_net_close(Some(&mut listener?.connection))))
}
