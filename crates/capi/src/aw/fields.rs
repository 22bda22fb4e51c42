//! Getting and setting fields.

use std::borrow::Cow;
use std::ffi::c_int;

use bellwire_aw::{Scalar, Shape};
use bellwire_core::value::{Kind, Value};

use super::error::{Code, Outcome, run};
use super::event::{EVENTS, Event, with_event};
use super::items::{Flag, Item, Letter, Narrow, Wide};
use super::numbers::Date;
use super::paths::{self, ITEMS_MAX, Step, mismatch, not_found, sequence_of};
use super::{allocated, envelope, give, natural, required, text};
use crate::ffi::{self, Array, Out, Text, guard};
use crate::handles::Handle;

fn with_field<T>(event: Handle, name: Text<'_>, work: impl FnOnce(&mut Event, &str) -> Outcome<T>) -> Outcome<T> {
    with_event(event, |event| work(event, text(name, Code::InvalidFieldName)?))
}

/// The string functions work on Unicode strings too.
pub fn suits(shape: &Shape, scalar: Scalar) -> bool {
    matches!(shape, &Shape::Scalar(own) if own == scalar || (own, scalar) == (Scalar::UnicodeString, Scalar::String))
}

fn suits_items(shape: &Shape, scalar: Scalar) -> bool {
    matches!(shape, Shape::Sequence(item) if suits(item, scalar))
}

impl Event {
    /// Gives `read` a field whose definition, if it has one, passes `check`, and whether it may be converted.
    fn read<T>(
        &mut self,
        name: &str,
        check: impl Fn(&Shape) -> bool,
        read: impl FnOnce(&Value, &dyn Fn() -> bool) -> Outcome<T>,
    ) -> Outcome<T> {
        if let Some(name) = name.strip_prefix(envelope::PREFIX) {
            return read(&self.envelope().get(name).ok_or_else(not_found)?, &|| false);
        }
        let path = paths::parse(name)?;
        self.body()?;
        let (body, shape) = (self.tree(), self.shape());
        let shape = shape.map(|shape| paths::shape_at(shape, &path)).transpose()?;
        if !shape.is_none_or(check) {
            return Err(mismatch());
        }
        let has_index = || path.iter().any(|step| matches!(step, Step::Index(_)));
        let blank = || shape.filter(|_| !has_index()).map(|shape| Cow::Owned(shape.blank()));
        read(&*paths::find(body, &path)?.or_else(blank).ok_or_else(not_found)?, &|| {
            shape.is_some() || self.is_foreign()
        })
    }

    fn set(&mut self, name: &str, scalar: Scalar, value: Value) -> Outcome<()> {
        if let Some(name) = name.strip_prefix(envelope::PREFIX) {
            return self.envelope().set(name, Some(value));
        }
        let path = paths::parse(name)?;
        if let [sequence @ .., Step::Index(index)] = &path[..] {
            return self.set_items(sequence, scalar, *index, vec![value]);
        }
        let (body, shape) = self.body()?;
        let is_fit = match shape {
            Some(shape) => suits(paths::shape_at(shape, &path)?, scalar),
            None => paths::find(body, &path)?.is_none_or(|old| scalar.holds(&old)),
        };
        *is_fit.then(|| paths::place(body, shape, &path, &|| scalar.blank())).ok_or_else(mismatch)?? = value;
        Ok(())
    }

    /// The sequence, which is made if need be, and is at least `length` long.
    fn sequence(&mut self, path: &[Step<'_>], scalar: Scalar, length: usize) -> Outcome<&mut Value> {
        let (body, shape) = self.body()?;
        let is_fit = match (shape, paths::find(body, path)?.as_deref()) {
            (Some(shape), _) => suits_items(paths::shape_at(shape, path)?, scalar),
            (None, Some(Value::List(items))) => items.first().is_none_or(|item| scalar.holds(item)),
            (None, Some(Value::Bytes(_))) => scalar == Scalar::Byte,
            (None, old) => old.is_none(),
        };
        is_fit.then_some(()).ok_or_else(mismatch)?;
        let sequence = paths::place(body, shape, path, &|| sequence_of(scalar).blank())?;
        if scalar == Scalar::Byte && !matches!(sequence, Value::Bytes(_)) {
            *sequence = Kind::Bytes.fit(sequence).map_err(|_| mismatch())?;
        }
        resize(sequence, &|present| present.max(length), scalar.blank()).map(|()| sequence)
    }

    fn set_items(&mut self, path: &[Step<'_>], scalar: Scalar, offset: usize, values: Vec<Value>) -> Outcome<()> {
        match self.sequence(path, scalar, offset + values.len())? {
            Value::List(items) => {
                for (item, value) in items[offset..].iter_mut().zip(values) {
                    *item = value;
                }
            }
            Value::Bytes(bytes) => {
                for (byte, value) in bytes[offset..].iter_mut().zip(values) {
                    *byte = value.as_integer().unwrap_or(0) as u8;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn set_size(&mut self, name: &str, size: usize) -> Outcome<()> {
        let (path, (body, shape)) = (paths::parse(name)?, self.body()?);
        let item =
            match (shape.map(|shape| paths::shape_at(shape, &path)).transpose()?, paths::find(body, &path)?.as_deref())
            {
                (Some(Shape::Sequence(item)), _) => item.blank(),
                (None, Some(Value::List(items))) => items.first().map_or(Value::Null, blank_like),
                (None, Some(Value::Bytes(_))) => Value::Null,
                (None, None) => return Err(not_found()),
                _ => return Err(mismatch()),
            };
        resize(paths::place(body, shape, &path, &|| Value::Null)?, &|_| size, item)
    }

    fn clear(&mut self, name: &str) -> Outcome<()> {
        if let Some(name) = name.strip_prefix(envelope::PREFIX) {
            return self.envelope().set(name, None);
        }
        let (path, (body, shape)) = (paths::parse(name)?, self.body()?);
        let defined = shape.map(|shape| paths::shape_at(shape, &path)).transpose()?.map(Shape::blank);
        let blank = blank_like(&*paths::find(body, &path)?.ok_or_else(not_found)?);
        let Some((last, before)) = path.split_last() else { return Ok(()) };
        match (paths::place(body, shape, before, &|| Value::Null)?, *last, defined) {
            (Value::Fields(fields), Step::Name(name), None) => fields.retain(|(known, _)| **known != *name),
            (Value::Bytes(bytes), Step::Index(index), _) => bytes[index] = 0,
            (parent, _, defined) => *paths::place(parent, None, &[*last], &|| Value::Null)? = defined.unwrap_or(blank),
        }
        Ok(())
    }
}

fn blank_like(value: &Value) -> Value {
    let scalars = [
        Scalar::Boolean,
        Scalar::Byte,
        Scalar::Char,
        Scalar::Short,
        Scalar::Int,
        Scalar::Long,
        Scalar::Float,
        Scalar::Double,
        Scalar::String,
        Scalar::Date,
    ];
    let empty = if let Value::Fields(_) = value { Value::Fields(Vec::new()) } else { Value::List(Vec::new()) };
    scalars.into_iter().find(|scalar| scalar.holds(value)).map_or(empty, Scalar::blank)
}

fn resize(sequence: &mut Value, length: &dyn Fn(usize) -> usize, blank: Value) -> Outcome<()> {
    match sequence {
        Value::List(items) if blank != Value::Null || length(items.len()) <= items.len() => {
            items.resize(length(items.len()), blank)
        }
        Value::Bytes(bytes) => bytes.resize(length(bytes.len()), 0),
        _ => return Err(mismatch()),
    }
    Ok(())
}

fn within_limit(length: usize) -> Outcome<usize> {
    (length <= ITEMS_MAX)
        .then_some(length)
        .ok_or_else(|| Code::OutOfRange.because(format_args!("a sequence is limited to {ITEMS_MAX} items")))
}

fn item<T: Item>(value: &Value, converts: &dyn Fn() -> bool, tail: &mut Vec<u8>) -> Outcome<T> {
    let value = match value {
        _ if T::SCALAR.holds(value) => Cow::Borrowed(value),
        _ if !converts() => return Err(mismatch()),
        Value::Bytes(bytes) if T::SCALAR == Scalar::String => {
            Cow::Owned(str::from_utf8(bytes).map_err(|_| mismatch())?.into())
        }
        _ => Cow::Owned(T::SCALAR.kind().fit(value).map_err(|error| Code::FieldTypeMismatch.because(error))?),
    };
    T::of(&value, tail).ok_or_else(|| Code::FieldTypeMismatch.because("the value has no form in that C type"))
}

#[inline(always)]
fn get<T: Item>(event: Handle, name: Text<'_>, mut out: Out<'_, T>) -> Handle {
    let direct =
        || EVENTS.with(event, |event| Some(_ = out.as_mut()?.write(event.get_directly(name.bytes()?)?))).flatten();
    if guard(direct).flatten().is_some() { Handle::default() } else { run(|| get_in_tree(event, name, out)) }
}

#[inline(always)]
fn set<T: Item>(event: Handle, name: Text<'_>, item: T) -> Handle {
    let direct = || EVENTS.with(event, |event| event.set_directly(name.bytes()?, item)).flatten();
    if guard(direct).flatten().is_some() { Handle::default() } else { run(|| set_in_tree(event, name, item)) }
}

#[inline(never)]
fn set_in_tree<T: Item>(event: Handle, name: Text<'_>, item: T) -> Outcome<()> {
    with_field(event, name, |event, name| event.set(name, T::SCALAR, item.value()?))
}

#[inline(never)]
fn get_in_tree<T: Item>(event: Handle, name: Text<'_>, out: Out<'_, T>) -> Outcome<()> {
    let read = |value: &Value, converts: &dyn Fn() -> bool| {
        let mut tail = Vec::new();
        item::<T>(value, converts, &mut tail)?.alone(&tail)
    };
    give(out, || with_field(event, name, |event, name| event.read(name, |shape| suits(shape, T::SCALAR), read)))
}

fn get_items<T: Item>(
    event: Handle,
    name: Text<'_>,
    offset: c_int,
    most: c_int,
    count: Out<'_, c_int>,
    out: Out<'_, *mut T>,
) -> Outcome<()> {
    let (count, offset, most) =
        (required(count)?.write(0), natural(offset)?, if most == -1 { usize::MAX } else { natural(most)? });
    let read = |value: &Value, converts: &dyn Fn() -> bool| {
        let is_base64 = T::SCALAR == Scalar::Byte && value.as_text().is_some() && converts();
        let (decoded, mut tail) = (is_base64.then(|| Kind::Bytes.fit(value).ok()).flatten(), Vec::new());
        let mut convert = |value: &Value| item::<T>(value, converts, &mut tail);
        let items = match decoded.as_ref().unwrap_or(value) {
            Value::List(items) => {
                items.get(offset..).map(|rest| rest.iter().take(most).map(convert).collect::<Outcome<Vec<_>>>())
            }
            Value::Bytes(bytes) => {
                bytes.get(offset..).map(|rest| rest.iter().take(most).map(|&byte| convert(&byte.into())).collect())
            }
            _ => return Err(mismatch()),
        };
        let items = items.ok_or_else(|| Code::OutOfRange.because("the offset is past the sequence's end"))??;
        allocated(ffi::block(&items, &tail, T::settle)).inspect(|_| *count = items.len() as c_int)
    };
    give(out, || with_field(event, name, |event, name| event.read(name, |shape| suits_items(shape, T::SCALAR), read)))
}

fn set_items<T: Item>(
    event: Handle,
    name: Text<'_>,
    from: c_int,
    to: c_int,
    count: c_int,
    items: Array<'_, T>,
) -> Outcome<()> {
    let (from, to, count) = (natural::<usize>(from)?, natural::<usize>(to)?, natural::<usize>(count)?);
    within_limit(to + count)?;
    let values =
        required(items.items(from + count))?[from..].iter().map(|item| item.value()).collect::<Outcome<_>>()?;
    with_field(event, name, |event, name| event.set_items(&paths::parse(name)?, T::SCALAR, to, values))
}

macro_rules! accessors {
    ($($type:ty: $get:ident $set:ident $get_items:ident $set_items:ident;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $get(event: Handle, name: Text<'_>, out: Out<'_, $type>) -> Handle {
            get(event, name, out)
        }

        #[unsafe(no_mangle)]
        extern "C" fn $set(event: Handle, name: Text<'_>, item: $type) -> Handle {
            set(event, name, item)
        }

        #[unsafe(no_mangle)]
        extern "C" fn $get_items(
            event: Handle,
            name: Text<'_>,
            offset: c_int,
            most: c_int,
            count: Out<'_, c_int>,
            out: Out<'_, *mut $type>,
        ) -> Handle {
            run(|| get_items(event, name, offset, most, count, out))
        }

        #[unsafe(no_mangle)]
        extern "C" fn $set_items(
            event: Handle,
            name: Text<'_>,
            from: c_int,
            to: c_int,
            count: c_int,
            items: Array<'_, $type>,
        ) -> Handle {
            run(|| set_items(event, name, from, to, count, items))
        }
    )*};
}

accessors! {
    Flag: awGetBooleanField awSetBooleanField awGetBooleanSeqField awSetBooleanSeqField;
    u8: awGetByteField awSetByteField awGetByteSeqField awSetByteSeqField;
    Letter<u8>: awGetCharField awSetCharField awGetCharSeqField awSetCharSeqField;
    i16: awGetShortField awSetShortField awGetShortSeqField awSetShortSeqField;
    i32: awGetIntegerField awSetIntegerField awGetIntegerSeqField awSetIntegerSeqField;
    i64: awGetLongField awSetLongField awGetLongSeqField awSetLongSeqField;
    i64: awGetLongFieldNative awSetLongFieldNative awGetLongSeqFieldNative awSetLongSeqFieldNative;
    f32: awGetFloatField awSetFloatField awGetFloatSeqField awSetFloatSeqField;
    f64: awGetDoubleField awSetDoubleField awGetDoubleSeqField awSetDoubleSeqField;
    Narrow: awGetStringField awSetStringField awGetStringSeqField awSetStringSeqField;
    Date: awGetDateField awSetDateField awGetDateSeqField awSetDateSeqField;
    Letter<u16>: awGetUCCharField awSetUCCharField awGetUCCharSeqField awSetUCCharSeqField;
    Wide: awGetUCStringField awSetUCStringField awGetUCStringSeqField awSetUCStringSeqField;
}

#[unsafe(no_mangle)]
extern "C" fn awSetSequenceFieldSize(event: Handle, name: Text<'_>, size: c_int) -> Handle {
    run(|| with_field(event, name, |event, name| event.set_size(name, within_limit(natural(size)?)?)))
}

#[unsafe(no_mangle)]
extern "C" fn awGetSequenceFieldSize(event: Handle, name: Text<'_>, size: Out<'_, c_int>) -> Handle {
    let read = |value: &Value, _: &dyn Fn() -> bool| match value {
        Value::List(items) => Ok(items.len() as c_int),
        Value::Bytes(bytes) => Ok(bytes.len() as c_int),
        _ => Err(mismatch()),
    };
    run(|| give(size, || with_field(event, name, |event, name| event.read(name, |_| true, read))))
}

#[unsafe(no_mangle)]
extern "C" fn awClearEventField(event: Handle, name: Text<'_>) -> Handle {
    run(|| with_field(event, name, Event::clear))
}
