//! Whole events to and from bytes, with the C library's codes for what goes wrong.

use std::ffi::{c_int, c_void};
use std::net::SocketAddrV4;

use bellwire_lwes::codec::{self, ENCODING, Fault, read_header, write_value};
use bellwire_lwes::{Field, Receipt, Scalar, Shape, Type};

use crate::event::Event;
use crate::ffi::{Buffer, guard, with_scratch};
use crate::layout::Attribute;
use crate::net::ip_of;

struct Codes {
    writing: c_int,
    setting: c_int,
    reading: c_int,
}

#[cold]
fn codes(kind: Type) -> Codes {
    let (writing, setting) = match kind.scalar {
        Scalar::U16 => (-7, -2),
        Scalar::I16 => (-8, -4),
        Scalar::U32 => (-9, -6),
        Scalar::I32 => (-10, -8),
        Scalar::U64 => (-11, -10),
        Scalar::I64 => (-12, -12),
        Scalar::Bool => (-13, -14),
        Scalar::Ip => (-14, -16),
        Scalar::Text | Scalar::LongText => (-15, -18),
        Scalar::Byte => (-18, -26),
        Scalar::F32 => (-19, -28),
        Scalar::F64 => (-20, -30),
    };
    let (arrayed, setting_arrayed) = match kind.shape {
        Shape::One => (0, 0),
        _ if kind.scalar.is_text() => (-100, -100),
        Shape::Array => (-100, 0),
        Shape::Nullable => (-150, 0),
    };
    Codes { writing: writing + arrayed, setting: setting + setting_arrayed, reading: setting - 1 + arrayed }
}

/// The C library writes names of 1 to 254 bytes only.
#[inline(always)]
pub fn write_name(name: &[u8], output: &mut Vec<u8>) -> Option<()> {
    (1..255).contains(&name.len()).then(|| codec::write_name(name, output).ok())?
}

/// Appends `event` to an empty `output`, in at most `room` bytes.
pub fn encode(event: &Event, room: usize, output: &mut Vec<u8>) -> Result<(), c_int> {
    event.name().and_then(|name| write_name(name, output)).filter(|()| output.len() <= room).ok_or(-17)?;
    output.extend_from_slice(&event.count.to_be_bytes());
    (output.len() <= room).then_some(()).ok_or(-16)?;
    if let Some(encoding) = event.get(ENCODING) {
        (encoding.token == Scalar::I16 as u8).then_some(()).ok_or(-3)?;
        write_field(ENCODING, encoding, room, output).or(Err(-2))?;
    }
    let mut others = event.fields().filter(|&(name, _)| name != ENCODING);
    others.try_for_each(|(name, attribute)| write_field(name, attribute, room, output))
}

#[inline(always)]
fn write_field(name: &[u8], attribute: &Attribute, room: usize, output: &mut Vec<u8>) -> Result<(), c_int> {
    write_name(name, output).filter(|()| output.len() <= room).ok_or(-5)?;
    output.push(attribute.token);
    let (kind, items) = attribute.items().filter(|_| output.len() <= room).ok_or(-6)?;
    write_value(kind, items, output).ok().filter(|()| output.len() <= room).ok_or_else(|| codes(kind).writing)
}

/// Fills a nameless `event`, and notes how many fields the datagram `claimed`.
fn decode_lax(event: &mut Event, mut rest: &[u8], claimed: &mut u16) -> Result<(), c_int> {
    let code = |fault| match fault {
        Fault::Name => -25,
        Fault::Count => -23,
        Fault::FieldName => -22,
        Fault::NoToken => -21,
        Fault::Token(_) => -20,
        Fault::Value(kind) => codes(kind).reading,
        Fault::WrongCount { .. } => -50,
    };
    let name;
    (name, *claimed) = read_header(&mut rest).map_err(code)?;
    event.set_name(name).ok_or(-24)?;
    while !rest.is_empty() {
        let field = Field::read(&mut rest).map_err(code)?;
        let kind = if field.kind.scalar == Scalar::LongText { Scalar::Text.into() } else { field.kind };
        let count = match field.item() {
            Some(item) => event.set(field.name, kind.scalar.into(), std::iter::once(Some(item))),
            None => event.set(field.name, kind, field.items()),
        };
        (count >= 0).then_some(()).ok_or_else(|| codes(kind).setting)?;
    }
    Ok(())
}

/// Returns the length of `bytes`, or a code.
pub fn decode(event: &mut Event, bytes: &[u8]) -> c_int {
    let mut claimed = 0;
    decode_lax(event, bytes, &mut claimed).err().unwrap_or(if claimed == event.count {
        bytes.len() as c_int
    } else {
        -50
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_event_to_bytes(event: Option<&Event>, bytes: Buffer, size: usize, offset: usize) -> c_int {
    guard(-1, || {
        let room = size.checked_sub(offset).filter(|&room| room > 0 && !bytes.0.is_null())?;
        with_scratch(|scratch| match encode(event?, room.min(c_int::MAX as usize), scratch) {
            // SAFETY: the buffer is of this size.
            Ok(()) => unsafe { bytes.write(size, offset, scratch) }.map(|()| scratch.len() as c_int),
            Err(code) => Some(code),
        })
    })
}

/// # Safety
/// The buffer is of this size.
unsafe fn input<'a>(bytes: Buffer, size: usize, offset: usize, scratch: *mut c_void) -> Option<&'a [u8]> {
    // SAFETY: as the caller says.
    unsafe { bytes.read(size) }?.get(offset..).filter(|rest| !rest.is_empty() && !scratch.is_null())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_event_from_bytes(
    event: Option<&mut Event>,
    bytes: Buffer,
    size: usize,
    offset: usize,
    scratch: *mut c_void,
) -> c_int {
    // SAFETY: the buffer is of this size.
    guard(-1, || Some(decode(event?, unsafe { input(bytes, size, offset, scratch) }?)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_event_from_bytes_lax(
    event: Option<&mut Event>,
    claimed: Option<&mut u16>,
    bytes: Buffer,
    size: usize,
    offset: usize,
    scratch: *mut c_void,
) -> c_int {
    guard(-1, || {
        // SAFETY: the buffer is of this size.
        let bytes = unsafe { input(bytes, size, offset, scratch) }?;
        Some(decode_lax(event?, bytes, claimed.unwrap_or(&mut 0)).err().unwrap_or(bytes.len() as c_int))
    })
}

/// `datagram` with its receipt. One that is not an event is left as it is, for decoding to judge.
pub fn stamp<'a>(datagram: &'a [u8], receipt: Receipt, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    codec::Event::parse(datagram).map_or(datagram, |event| receipt.stamp(event, scratch).as_bytes())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn lwes_event_add_headers(
    bytes: Buffer,
    size: usize,
    used: Option<&mut usize>,
    time: i64,
    ip: libc::in_addr,
    port: u16,
) -> c_int {
    guard(-1, || {
        let used = used?;
        // SAFETY: the buffer is of this size.
        let datagram = unsafe { bytes.read(size.min(*used)) }?;
        if let Err(fault) = read_header(&mut { datagram }) {
            return Some(if fault == Fault::Name { -1 } else { -2 });
        }
        with_scratch(|scratch| {
            let stamped = stamp(datagram, Receipt { time, sender: SocketAddrV4::new(ip_of(ip), port) }, scratch);
            // SAFETY: the buffer is of this size.
            let written = unsafe { bytes.write(size, 0, stamped) }.map(|()| *used = stamped.len());
            // The code tells which of the three fields had no room: the last takes 14 bytes, as does the one before.
            Some(written.map_or_else(|| -5 + ((stamped.len() - size - 1) / 14).min(2) as c_int, |()| 0))
        })
    })
}
