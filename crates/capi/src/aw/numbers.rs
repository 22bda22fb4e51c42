//! `BrokerLong` and `BrokerDate`.

use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

use jiff::civil::{self, DateTime};
use jiff::tz::Offset;

use super::Boolean;
use crate::ffi::{self, Out, Text};

#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub struct Date {
    /// From the year to the millisecond.
    parts: [i16; 7],
    has_time: Boolean,
}

impl Date {
    /// As a `Value::Time` has it, if there is such a date.
    pub fn text(self) -> Option<String> {
        let [year, month, day, hour, minute, second, millisecond] = self.parts;
        if [year, month, day] == [0; 3] {
            return Some(String::new());
        }
        let small = |part: i16| i8::try_from(part).ok();
        let date = civil::Date::new(Some(year).filter(|&year| year >= 0)?, small(month)?, small(day)?).ok()?;
        if self.has_time == 0 {
            return Some(date.to_string());
        }
        let nanosecond = i32::from(millisecond).checked_mul(1_000_000)?;
        Some(format!(
            "{:.3}Z",
            date.to_datetime(civil::Time::new(small(hour)?, small(minute)?, small(second)?, nanosecond).ok()?)
        ))
    }

    /// In UTC, unless that would cut it short.
    pub fn of(text: &str) -> Option<Self> {
        if text.is_empty() {
            return Some(Self::default());
        }
        let instant = text.parse().map(|instant| Offset::UTC.to_datetime(instant));
        // The last hours of the year 9999 are no `Timestamp`.
        let time: DateTime = instant.or_else(|_| text.trim_end_matches('Z').parse()).ok()?;
        let [month, day, hour, minute, second] =
            [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(i16::from);
        let parts = [time.year(), month, day, hour, minute, second, time.millisecond()];
        (time.subsec_nanosecond() % 1_000_000 == 0).then_some(Self { parts, has_time: text.contains(':').into() })
    }

    fn allocate(self) -> *mut Self {
        ffi::block(&[self], &[], |date, _| date).unwrap_or(null_mut())
    }
}

#[unsafe(no_mangle)]
extern "C" fn awNewBrokerDate(
    year: c_int,
    month: c_int,
    day: c_int,
    hour: c_int,
    minute: c_int,
    second: c_int,
    millisecond: c_int,
) -> *mut Date {
    let parts = [year, month, day, hour, minute, second, millisecond].map(|part| part.try_into().unwrap_or(-1));
    Date { parts, has_time: 1 }.allocate()
}

#[unsafe(no_mangle)]
extern "C" fn awNewEmptyBrokerDate() -> *mut Date {
    Date::default().allocate()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn awDeleteDate(date: *mut Date) {
    // SAFETY: it is null or from `allocate`.
    unsafe { libc::free(date.cast()) }
}

#[unsafe(no_mangle)]
extern "C" fn awBrokerLongFromString(text: Text<'_>) -> i64 {
    text.bytes().and_then(|digits| str::from_utf8(digits).ok()?.trim().parse().ok()).unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn awBrokerLongToString(number: i64, buffer: *mut c_char) -> *mut c_char {
    let text = format!("{number}\0");
    if !buffer.is_null() {
        // SAFETY: the buffer has 24 bytes, and the text at most 21.
        unsafe { buffer.copy_from(text.as_ptr().cast(), text.len()) }
    }
    buffer
}

#[unsafe(no_mangle)]
extern "C" fn awBrokerToNativeLong(number: i64) -> i64 {
    number
}

#[unsafe(no_mangle)]
extern "C" fn awSetBrokerLong(number: Out<'_, i64>, high: c_int, low: c_int) {
    number.map(|number| number.write(i64::from(high) << 32 | i64::from(low.cast_unsigned())));
}

#[unsafe(no_mangle)]
extern "C" fn awGetBrokerLong(number: Option<&i64>, high: Out<'_, c_int>, low: Out<'_, c_int>) {
    high.zip(number).map(|(high, number)| high.write((number >> 32) as c_int));
    low.zip(number).map(|(low, &number)| low.write(number as c_int));
}
