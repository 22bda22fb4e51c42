//! Events as the C tools print them.

use std::io::Write;

use crate::codec::{Event, Item, Shape, bin};

/// Which release's format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Style {
    /// That of 1.1.0 and later.
    #[default]
    Quoted,
    /// That of 0.22 and the tutorial: bare strings, and another order of fields.
    Unquoted,
}

/// Appends `event`, with its fields in the C library's order.
pub fn event(event: &Event<'_>, style: Style, output: &mut Vec<u8>) {
    let bins = if style == Style::Quoted { 100 } else { 10 };
    let mut fields: Vec<_> = event.fields().map(|field| (bin(field.name, bins), field)).collect();
    fields.sort_by_key(|&(bin, _)| bin);
    block(event.name(), fields.iter().map(|(_, field)| (field.name, field.kind.shape, field.items())), style, output);
}

/// Appends an event that is given as its name, and each field's name, shape and items.
pub fn block<'a>(
    name: &[u8],
    fields: impl ExactSizeIterator<Item = (&'a [u8], Shape, impl Iterator<Item = Option<Item<'a>>>)>,
    style: Style,
    output: &mut Vec<u8>,
) {
    output.extend_from_slice(name);
    let _ = write!(output, "[{}]\n{{\n", fields.len());
    for (name, shape, items) in fields {
        for part in &[b"\t", name, b" = "] {
            output.extend_from_slice(part);
        }
        value(shape, items, style, output);
        output.extend_from_slice(b";\n");
    }
    output.extend_from_slice(b"}\n");
}

/// Appends one field's value.
pub fn value<'a>(shape: Shape, items: impl Iterator<Item = Option<Item<'a>>>, style: Style, output: &mut Vec<u8>) {
    let (open, close) = if shape == Shape::One { ("", "") } else { ("[ ", " ]") };
    output.extend_from_slice(open.as_bytes());
    for (place, present) in items.enumerate() {
        if place > 0 {
            output.extend_from_slice(b", ");
        }
        if let Some(present) = present {
            item(present, style, output);
        }
    }
    output.extend_from_slice(close.as_bytes());
}

fn item(item: Item<'_>, style: Style, output: &mut Vec<u8>) {
    let mut digits = itoa::Buffer::new();
    let text = match item {
        Item::U16(number) => digits.format(number),
        Item::I16(number) => digits.format(number),
        Item::U32(number) => digits.format(number),
        Item::I32(number) => digits.format(number),
        Item::I64(number) => digits.format(number),
        Item::U64(number) => digits.format(number),
        Item::Byte(number) => digits.format(number),
        Item::Bool(true) => "true",
        Item::Bool(false) => "false",
        Item::F32(number) => return self::item(Item::F64(number.into()), style, output),
        Item::F64(number) if number.is_nan() && number.is_sign_negative() => "-nan",
        Item::F64(number) if number.is_nan() => "nan",
        Item::F64(number) => return drop(write!(output, "{number:.6}")),
        Item::Ip(address) => return drop(write!(output, "{address}")),
        Item::Text(text) | Item::LongText(text) => {
            let quote: &[u8] = if style == Style::Quoted { b"\"" } else { b"" };
            for part in [quote, text, quote] {
                output.extend_from_slice(part);
            }
            return;
        }
    };
    output.extend_from_slice(text.as_bytes());
}
