//! `struct lwes_emitter`.

use std::ffi::c_int;
use std::time::Duration;

use bellwire_lwes::codec::DATAGRAM_BYTES_MAX;
use bellwire_lwes::udp::Heartbeat;
use bellwire_lwes::{Builder, Receipt};

use crate::datagram::encode;
use crate::event::Event;
use crate::ffi::{Buffer, Text, guard, with_scratch};
use crate::net::{Connection, lwes_net_close, lwes_net_send_bytes, lwes_net_set_ttl};

#[repr(C)]
pub struct Emitter {
    connection: Connection,
    /// For programs that encode into it themselves.
    buffer: Box<[u8; DATAGRAM_BYTES_MAX]>,
    total: i64,
    count: i64,
    sequence: i64,
    seconds: i16,
    beats: c_int,
    last_beat: libc::time_t,
    heartbeat: Heartbeat,
}

impl Emitter {
    fn send_own(&mut self, mut event: Builder) {
        if self.beats != 0 {
            if let Ok(event) = event.finish() {
                let _ = self.connection.send(event.as_bytes());
            }
            self.last_beat = (Receipt::now() / 1000) as _;
        }
    }
}

/// Returns 0; -1 if `event` cannot be encoded, or -2 if `send` fails.
fn emit(event: Option<&Event>, send: impl FnOnce(&[u8]) -> Option<c_int>) -> c_int {
    with_scratch(|scratch| match event.map(|event| encode(event, DATAGRAM_BYTES_MAX, scratch)) {
        Some(Ok(())) => send(scratch).map_or(-2, |_| 0),
        _ => -1,
    })
}

#[unsafe(no_mangle)]
extern "C" fn lwes_emitter_create(
    address: Text<'_>,
    interface: Text<'_>,
    port: u32,
    beats: c_int,
    seconds: i16,
) -> Option<Box<Emitter>> {
    lwes_emitter_create_with_ttl(address, interface, port, beats, seconds, 3)
}

#[unsafe(no_mangle)]
extern "C" fn lwes_emitter_create_with_ttl(
    address: Text<'_>,
    interface: Text<'_>,
    port: u32,
    beats: c_int,
    seconds: i16,
    ttl: u32,
) -> Option<Box<Emitter>> {
    guard(None, || {
        let buffer = vec![0; DATAGRAM_BYTES_MAX].try_into().ok()?;
        let connection = Connection::open(address, interface, port as u16).ok()?;
        lwes_net_set_ttl(Some(&connection), ttl as c_int);
        let interval = if beats != 0 { Duration::from_secs(seconds.try_into().unwrap_or(0)) } else { Duration::MAX };
        let (heartbeat, startup) = Heartbeat::start(interval);
        let mut emitter =
            Emitter { connection, buffer, total: 0, count: 0, sequence: 0, seconds, beats, last_beat: 0, heartbeat };
        emitter.send_own(startup);
        Some(Some(Box::new(emitter)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn lwes_emitter_emit(emitter: Option<&mut Emitter>, event: Option<&Event>) -> c_int {
    guard(-1, || {
        let emitter = emitter?;
        let code = emit(event, |datagram| emitter.connection.send(datagram));
        if let Some(beat) = emitter.heartbeat.add(1) {
            emitter.send_own(beat);
        }
        let Heartbeat { total, count, sequence, .. } = emitter.heartbeat;
        (emitter.total, emitter.count, emitter.sequence) = (total, count, sequence);
        Some(code)
    })
}

#[unsafe(no_mangle)]
extern "C" fn lwes_emitter_emitto(
    address: Text<'_>,
    interface: Text<'_>,
    port: u32,
    emitter: Option<&Emitter>,
    event: Option<&Event>,
) -> c_int {
    guard(-1, || {
        emitter.map(|_| emit(event, |datagram| Connection::send_once(address, interface, port as u16, datagram).ok()))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_emitter_emit_bytes(emitter: Option<&Emitter>, bytes: Buffer, size: usize) -> c_int {
    // SAFETY: the buffer is of this size.
    unsafe { lwes_net_send_bytes(emitter.map(|emitter| &emitter.connection), bytes, size) }
}

#[unsafe(no_mangle)]
extern "C" fn lwes_emitter_destroy(emitter: Option<Box<Emitter>>) -> c_int {
    guard(0, || {
        let mut emitter = emitter?;
        emitter.send_own(emitter.heartbeat.shutdown());
        Some(lwes_net_close(Some(&mut emitter.connection)))
    })
}
