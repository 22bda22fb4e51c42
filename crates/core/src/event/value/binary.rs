//! Fields in a binary form, of which one can be read or replaced without decoding the others.
//!
//! ```text
//! record = (run value)*        each run is a name
//! value  = tag number          little-endian, as wide as the tag says
//!        | tag run             text, bytes, a list's values, or a record
//! run    = length bytes        the length is one byte, or 255 and then a u32
//! ```

use std::sync::Arc;

use super::json::{self, DEPTH_MAX};
use super::{Allowance, Decoder, Kind, Value, ValueError};
use crate::Format;

/// A body that is a record.
pub const FORMAT: Format = Format { codec: 4, variant: 0 };
/// Reads such bodies.
pub const DECODER: Decoder = Decoder { codec: FORMAT.codec, decode: |_, record| decode(record) };

const LONG_RUN: u8 = 255;

// Stored events have these, so they never change. A number's low four bits are its width.
const NULL: u8 = 0x00;
const BOOL: u8 = 0x01;
const U8: u8 = 0x11;
const I16: u8 = 0x02;
const U16: u8 = 0x12;
const I32: u8 = 0x04;
const U32: u8 = 0x14;
const F32: u8 = 0x24;
const CHAR: u8 = 0x34;
const IP: u8 = 0x44;
const I64: u8 = 0x08;
const U64: u8 = 0x18;
const F64: u8 = 0x28;
const TEXT: u8 = 0x80;
const BYTES: u8 = 0x81;
const DECIMAL: u8 = 0x82;
const TIME: u8 = 0x83;
const LIST: u8 = 0x84;
const FIELDS: u8 = 0x85;

/// The record that has `fields`.
pub fn encode(fields: &[(Arc<str>, Value)]) -> Vec<u8> {
    let mut record = Vec::new();
    for (name, value) in fields {
        append(&mut record, name, value);
    }
    record
}

/// All of `record`, as [`Value::Fields`].
pub fn decode(record: &[u8]) -> Result<Value, ValueError> {
    read_parts(FIELDS, record, DEPTH_MAX, &mut Allowance::default())
}

/// The bytes of the first field called `name`, if it is of this `kind`. Text has not been checked to be UTF-8.
#[inline(always)]
pub fn get<'a>(record: &'a [u8], name: &[u8], kind: Kind) -> Option<&'a [u8]> {
    let (tag, bytes) = take_value(&mut find(record, name)?)?;
    (tag == tag_of(kind)).then_some(bytes)
}

/// Gives the field `name` a value of this `kind`, adding it if need be. It fails if the field is of another.
#[inline(always)]
pub fn set(record: &mut Vec<u8>, name: &[u8], kind: Kind, bytes: &[u8]) -> Option<()> {
    let Some(mut rest) = find(record, name) else {
        write_run(name, record);
        write_scalar(tag_of(kind), bytes, record);
        return Some(());
    };
    let start = record.len() - rest.len();
    let old = take_value(&mut rest).filter(|(tag, _)| *tag == tag_of(kind))?.1.len();
    let (end, length) = (record.len() - rest.len(), record.len());
    if old == bytes.len() {
        record[end - old..end].copy_from_slice(bytes);
    } else {
        write_scalar(tag_of(kind), bytes, record);
        record.extend_from_within(end..length);
        record.drain(start..length);
    }
    Some(())
}

/// What follows the name.
#[inline(always)]
fn find<'a>(mut record: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    loop {
        let found = take_run(&mut record)?;
        // Names are short, so this beats a call to `memcmp`.
        if found.len() == name.len() && found.iter().zip(name).all(|(one, other)| one == other) {
            return Some(record);
        }
        take_value(&mut record)?;
    }
}

#[inline(always)]
fn tag_of(kind: Kind) -> u8 {
    match kind {
        Kind::Null => NULL,
        Kind::Bool => BOOL,
        Kind::U8 => U8,
        Kind::I16 => I16,
        Kind::U16 => U16,
        Kind::I32 => I32,
        Kind::U32 => U32,
        Kind::I64 => I64,
        Kind::U64 => U64,
        Kind::F32 => F32,
        Kind::F64 => F64,
        Kind::Decimal => DECIMAL,
        Kind::Char => CHAR,
        Kind::Text => TEXT,
        Kind::Bytes => BYTES,
        Kind::Ip => IP,
        Kind::Time => TIME,
    }
}

fn append(record: &mut Vec<u8>, name: &str, value: &Value) {
    write_run(name.as_bytes(), record);
    write(value, record);
}

#[inline]
fn write_run(bytes: &[u8], output: &mut Vec<u8>) {
    match u8::try_from(bytes.len()) {
        Ok(length) if length < LONG_RUN => output.push(length),
        _ => output.extend([LONG_RUN].into_iter().chain((bytes.len() as u32).to_le_bytes())),
    }
    output.extend_from_slice(bytes);
}

#[inline(always)]
fn write_scalar(tag: u8, bytes: &[u8], output: &mut Vec<u8>) {
    output.push(tag);
    if tag < TEXT { output.extend_from_slice(&bytes[..width(tag)]) } else { write_run(bytes, output) }
}

fn write(value: &Value, output: &mut Vec<u8>) {
    let Some(kind) = Kind::of(value) else { return write_parts(value, output) };
    let number: u64 = match value {
        Value::Text(text) | Value::Decimal(text) | Value::Time(text) => {
            return write_scalar(tag_of(kind), text.as_bytes(), output);
        }
        Value::Bytes(bytes) => return write_scalar(BYTES, bytes, output),
        &Value::Bool(flag) => flag.into(),
        &Value::Char(letter) => letter.into(),
        Value::F32(number) => number.to_bits().into(),
        Value::F64(number) => number.to_bits(),
        Value::Ip(address) => address.to_bits().into(),
        _ => value.as_integer().unwrap_or(0) as u64,
    };
    write_scalar(tag_of(kind), &number.to_le_bytes(), output);
}

fn write_parts(value: &Value, output: &mut Vec<u8>) {
    output.extend([if let Value::List(_) = value { LIST } else { FIELDS }, LONG_RUN, 0, 0, 0, 0]);
    let start = output.len();
    match value {
        Value::List(items) => {
            for item in items {
                write(item, output);
            }
        }
        Value::Fields(fields) => {
            for (name, field) in fields {
                append(output, name, field);
            }
        }
        _ => {}
    }
    let length = (output.len() - start) as u32;
    output[start - 4..start].copy_from_slice(&length.to_le_bytes());
}

#[cold]
fn damaged() -> ValueError {
    ValueError::new("the body is not valid in its binary form")
}

#[inline]
fn width(tag: u8) -> usize {
    (tag & 0x0F).into()
}

#[inline(always)]
fn take_run<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = match *input.split_off_first()? {
        LONG_RUN => u32::from_le_bytes(input.split_off(..4)?.try_into().ok()?) as usize,
        length => length.into(),
    };
    input.split_off(..length)
}

#[inline(always)]
fn take_value<'a>(input: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let tag = *input.split_off_first()?;
    Some((tag, if tag < TEXT { input.split_off(..width(tag)) } else { take_run(input) }?))
}

fn read(input: &mut &[u8], depth: usize, allowance: &mut Allowance) -> Result<Value, ValueError> {
    match take_value(input).ok_or_else(damaged)? {
        (tag @ (LIST | FIELDS), parts) => read_parts(tag, parts, depth, allowance),
        (tag, bytes) => read_scalar(tag, bytes).ok_or_else(damaged),
    }
}

fn read_scalar(tag: u8, bytes: &[u8]) -> Option<Value> {
    let (two, four, eight) = (|| bytes.try_into().ok(), || bytes.try_into().ok(), || bytes.try_into().ok());
    let text = || str::from_utf8(bytes).ok().map(Value::from);
    Some(match tag {
        NULL => Value::Null,
        BOOL => Value::Bool(bytes != [0]),
        U8 => Value::U8(*bytes.first()?),
        I16 => Value::I16(i16::from_le_bytes(two()?)),
        U16 => Value::U16(u16::from_le_bytes(two()?)),
        I32 => Value::I32(i32::from_le_bytes(four()?)),
        U32 => Value::U32(u32::from_le_bytes(four()?)),
        I64 => Value::I64(i64::from_le_bytes(eight()?)),
        U64 => Value::U64(u64::from_le_bytes(eight()?)),
        F32 => Value::F32(f32::from_le_bytes(four()?)),
        F64 => Value::F64(f64::from_le_bytes(eight()?)),
        CHAR => Value::Char(char::from_u32(u32::from_le_bytes(four()?))?),
        IP => Value::Ip(u32::from_le_bytes(four()?).into()),
        TEXT => text()?,
        BYTES => Value::Bytes(bytes.into()),
        TIME => Kind::Time.fit(&text()?).ok()?,
        DECIMAL => return read_decimal(bytes),
        _ => return None,
    })
}

/// JSON gets a decimal's text as it is, so it must be a number and nothing else.
fn read_decimal(bytes: &[u8]) -> Option<Value> {
    let is_number = matches!(bytes, [b'-' | b'0'..=b'9', ..]) && bytes.last()?.is_ascii_digit();
    (is_number && json::parse(bytes, true).is_ok()).then(|| Value::Decimal(String::from_utf8_lossy(bytes).into()))
}

fn read_parts(tag: u8, mut parts: &[u8], depth: usize, allowance: &mut Allowance) -> Result<Value, ValueError> {
    let depth = depth.checked_sub(1).ok_or_else(|| ValueError::new("the body is nested too deeply"))?;
    let (mut items, mut fields) = (Vec::new(), Vec::new());
    while !parts.is_empty() {
        allowance.spend(1, 0)?;
        if let (LIST, Some(([F64, bytes @ ..], rest))) = (tag, parts.split_first_chunk::<9>()) {
            // Long lists are mostly of these, which are made in their places.
            items.push(Value::F64(f64::from_le_bytes(*bytes)));
            parts = rest;
        } else if tag == LIST {
            items.push(read(&mut parts, depth, allowance).map_err(|error| error.at_index(items.len()))?);
        } else {
            let name = take_run(&mut parts).and_then(|name| str::from_utf8(name).ok()).ok_or_else(damaged)?;
            fields.push((name.into(), read(&mut parts, depth, allowance).map_err(|error| error.in_field(name))?));
        }
    }
    Ok(if tag == LIST { Value::List(items) } else { Value::Fields(fields) })
}
