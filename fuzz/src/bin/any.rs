//! A byte that gives the encoding, then an `any`. Re-encoding it must not change its value.

#![no_main]

use bellwire_fuzz::assert_crosses;
use bellwire_giop::any::{self, DECODER};
use bellwire_giop::{Charset, Reader, TextEncoding, WideForm};

fn text(bits: u8) -> TextEncoding {
    let wide = if bits & 2 == 0 { WideForm::Bytes } else { WideForm::Units };
    TextEncoding { charset: if bits & 1 == 0 { Charset::Latin1 } else { Charset::Utf8 }, wide: Some(wide) }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&bits, bytes)) = input.split_first() else { return };
    let mut reader = Reader::new(bytes, bits & 1 == 1, usize::from(bits & 4));
    let Ok((bytes, from)) = any::read(&mut reader, text(bits >> 3)) else { return };
    let value = (DECODER.decode)(from.format(), &bytes);
    value.iter().for_each(assert_crosses);

    let to = from.for_receiver(text(bits >> 5), Some(!bits & 4)).unwrap();
    if let (Ok(value), Ok(moved)) = (value, any::transcode(&bytes, from, to)) {
        assert_eq!((DECODER.decode)(to.format(), &moved).unwrap().to_string(), value.to_string());
    }
});
