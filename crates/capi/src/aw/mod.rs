//! The functions of `aweb.h`, on the Rust client.
//!
//! An event is a record in the binary form, on `aw.<type>`. Its envelope is in `Bellwire-` headers.

mod callbacks;
mod clients;
mod direct;
mod envelope;
mod error;
mod event;
mod fields;
mod items;
mod numbers;
mod paths;
mod receiving;
mod replies;
mod sending;
mod subscriptions;
mod types;

use std::ffi::c_int;
use std::time::Duration;

use error::{Code, Outcome};

use crate::ffi::{Out, Text};

/// A `BrokerBoolean`.
type Boolean = u8;

/// How long the broker may take over a call.
const PATIENCE: Duration = Duration::from_secs(30);

fn required<T>(pointer: Option<T>) -> Outcome<T> {
    pointer.ok_or_else(|| Code::NullParam.because("a pointer is NULL"))
}

/// Text that is not UTF-8 is refused with `code`.
fn optional_text(text: Text<'_>, code: Code) -> Outcome<Option<&str>> {
    text.bytes().map(|bytes| str::from_utf8(bytes).map_err(|_| code.because("the text is not UTF-8"))).transpose()
}

fn text(text: Text<'_>, code: Code) -> Outcome<&str> {
    required(optional_text(text, code)?)
}

fn natural<T: TryFrom<i64>>(number: impl Into<i64>) -> Outcome<T> {
    let number = number.into();
    number.try_into().map_err(|_| Code::OutOfRange.because(format_args!("{number} is negative")))
}

fn timeout(milliseconds: c_int) -> Outcome<Duration> {
    if milliseconds == -1 { Ok(Duration::MAX) } else { natural(milliseconds).map(Duration::from_millis) }
}

fn allocated<T>(block: Option<T>) -> Outcome<T> {
    block.ok_or_else(|| Code::NoMemory.because("malloc failed"))
}

/// Does `work` if there is somewhere to put its result.
fn give<T>(out: Out<'_, T>, work: impl FnOnce() -> Outcome<T>) -> Outcome<()> {
    let out = required(out)?;
    work().map(|result| _ = out.write(result))
}
