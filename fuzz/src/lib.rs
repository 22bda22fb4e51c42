//! What the fuzz targets share: a broker to talk to, files to read, and what must hold for any value.

mod live;

use std::path::PathBuf;
use std::sync::LazyLock;

use bellwire::Value;
use bellwire::core::value::binary;
use bellwire::lwes::{Builder, Event};
use bellwire_giop::any::{self, Encoder, Schema};
use bellwire_giop::{Charset, Reader, TextEncoding, WideForm};

pub use live::{Live, anywhere, converse, converse_in_session};

const WIDEST: TextEncoding = TextEncoding { charset: Charset::Utf8, wide: Some(WideForm::Bytes) };

/// Writes a file in this process's own directory.
pub fn file(name: &str, bytes: &[u8]) -> PathBuf {
    static DIRECTORY: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());
    let path = DIRECTORY.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    path
}

/// An input's parts, which have a byte between them that no text has.
pub fn parts<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut parts = input.splitn(N, |&byte| byte == 0xFF);
    [(); N].map(|()| parts.next().unwrap_or_default())
}

/// Whatever each encoder makes of `value`, its own decoder must take.
pub fn assert_crosses(value: &Value) {
    let (json, signature) = (value.to_string(), value.signature());
    let is_too_deep = |cause: &str| cause.contains("nested too deeply");
    match Value::of_plain(json.as_bytes(), signature.as_deref().map(str::as_bytes)) {
        // A decimal has many spellings.
        Ok(_) if signature.as_deref().is_some_and(|types| types.contains("decimal")) => {}
        Ok(back) => assert_eq!((back.to_string(), back.signature()), (json, signature)),
        Err(error) => assert!(is_too_deep(&error.cause), "{json} as {signature:?}: {error}"),
    }
    assert_encodes(value, None);
    if let Ok(event) = Builder::new("").fill(b"E", value, None) {
        Event::parse(event.as_bytes()).unwrap();
    }
    if let Value::Fields(fields) = value {
        match binary::decode(&binary::encode(fields)) {
            Ok(back) => assert_eq!(back.to_string(), value.to_string()),
            Err(error) => assert!(is_too_deep(&error.cause), "{error}"),
        }
    }
}

/// If `value` fits `schema`, the `any` must be valid.
pub fn assert_encodes(value: &Value, schema: Option<&Schema>) {
    if let Ok(bytes) = Encoder::any(value, schema, WIDEST) {
        match any::read(&mut Reader::new(&bytes, true, 0), WIDEST) {
            Ok((read, _)) => assert_eq!(read.len(), bytes.len()),
            Err(error) => assert!(matches!(error, any::AnyError::TooComplex(_)), "{value}: {error}"),
        }
    }
}
