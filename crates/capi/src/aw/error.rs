//! Errors, and each thread's current one.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int};
use std::fmt::Display;
use std::ptr::null;

use crate::ffi::{guard, kept_string};
use crate::handles::{Handle, Table};

/// In the order of `aweb.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    BadState = 1,
    BrokerFailure,
    BrokerNotRunning,
    ClientContention,
    ClientExists,
    ConnectionClosed,
    FieldNotFound,
    FieldTypeMismatch,
    Format,
    HostNotFound,
    IncompatibleVersion,
    Interrupted,
    InvalidAcknowledgement,
    InvalidClient,
    InvalidClientId,
    InvalidDescriptor,
    InvalidEvent,
    InvalidEventTypeName,
    InvalidFieldName,
    InvalidPort,
    InvalidSubscription,
    NoMemory,
    NoPermission,
    NullParam,
    OutOfRange,
    Timeout,
    Unknown,
    UnknownClientGroup,
    UnknownClientId,
    UnknownEventType,
}

#[derive(Clone)]
pub struct Error {
    pub code: Code,
    text: CString,
}

pub type Outcome<T> = Result<T, Error>;

impl Code {
    #[cold]
    pub fn because(self, cause: impl Display) -> Error {
        Error { code: self, text: kept_string(format_args!("{self:?} ({}): {cause}", self as c_int)) }
    }
}

impl From<bellwire_client::Error> for Error {
    fn from(error: bellwire_client::Error) -> Self {
        use bellwire_client::Error::*;
        let code = match &error {
            Connect(cause) if cause.kind() == std::io::ErrorKind::InvalidData => Code::IncompatibleVersion,
            Connect(_) => Code::BrokerNotRunning,
            Subject(_) | Filter(_) => Code::InvalidSubscription,
            Header(_) | TooLarge(_) => Code::InvalidEvent,
            NoFilters | NotBellwire | NoResponders => Code::IncompatibleVersion,
            Detached(_) | Unconfirmed | BufferFull | Closed(_) => Code::ConnectionClosed,
            Server(text) if text.starts_with("Permissions Violation") => Code::NoPermission,
            Timeout => Code::Timeout,
            Interrupted => Code::Interrupted,
            NoGeneralCallback | BadState => Code::BadState,
            _ => Code::BrokerFailure,
        };
        code.because(error)
    }
}

/// Each with whether it is a copy, which the program owns.
static ERRORS: Table<(Error, bool)> = Table::new(1);

struct Current(Cell<Handle>);

impl Drop for Current {
    fn drop(&mut self) {
        ERRORS.remove(self.0.get());
    }
}

thread_local! {
    static CURRENT: Current = Current(Cell::default());
}

/// It overwrites the one before, under the same handle.
fn make_current(error: Error) -> Handle {
    // In an `atexit` function the thread's own may be gone.
    let mut error = Some((error, false));
    let current = CURRENT.try_with(|current| current.0.get()).unwrap_or_default();
    ERRORS.with(current, |place| error.take().map(|error| *place = error));
    let handle = error.map_or(current, |error| ERRORS.insert(error));
    let _ = CURRENT.try_with(|current| current.0.set(handle));
    handle
}

/// Makes `call`, and gives its `BrokerError`.
#[inline(always)]
pub fn run(call: impl FnOnce() -> Outcome<()>) -> Handle {
    let outcome = guard(call).unwrap_or_else(|| Err(Code::Unknown.because("a fault in the library")));
    outcome.err().map(make_current).unwrap_or_default()
}

/// For a function that returns no error.
#[inline(always)]
pub fn run_or<T>(failure: T, call: impl FnOnce() -> Outcome<T>) -> T {
    guard(call).and_then(Result::ok).unwrap_or(failure)
}

#[unsafe(no_mangle)]
extern "C" fn awErrorToString(error: Handle) -> *const c_char {
    let otherwise = if error == Handle::default() { c"No error".as_ptr() } else { null() };
    ERRORS.with(error, |(error, _)| error.text.as_ptr()).unwrap_or(otherwise)
}

#[unsafe(no_mangle)]
extern "C" fn awErrorToCompleteString(error: Handle) -> *const c_char {
    awErrorToString(error)
}

#[unsafe(no_mangle)]
extern "C" fn awGetErrorCode(error: Handle) -> c_int {
    let otherwise = if error == Handle::default() { 0 } else { Code::Unknown as c_int };
    ERRORS.with(error, |(error, _)| error.code as c_int).unwrap_or(otherwise)
}

/// The original's minor codes are not public, so each error has just the one.
#[unsafe(no_mangle)]
extern "C" fn awGetErrorMinorCode(error: Handle) -> c_int {
    awGetErrorCode(error)
}

#[unsafe(no_mangle)]
extern "C" fn awCopyError(error: Handle) -> Handle {
    ERRORS.with(error, |(error, _)| error.clone()).map(|error| ERRORS.insert((error, true))).unwrap_or_default()
}

#[unsafe(no_mangle)]
extern "C" fn awDeleteError(error: Handle) {
    if ERRORS.with(error, |(_, is_copy)| *is_copy) == Some(true) {
        ERRORS.remove(error);
    }
}

/// The library takes over a copy.
#[unsafe(no_mangle)]
extern "C" fn awSetCurrentError(error: Handle) {
    if ERRORS.with(error, |(_, is_copy)| std::mem::take(is_copy)) == Some(true) {
        let _ = CURRENT.try_with(|current| ERRORS.remove(current.0.replace(error)));
    }
}
