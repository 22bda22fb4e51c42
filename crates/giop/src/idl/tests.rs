use bellwire_core::value::Value;

use super::*;
use crate::any::{self, DECODER, Encoder};
use crate::{Charset, Reader, TextEncoding, WideForm};

const UTF_8: TextEncoding = TextEncoding { charset: Charset::Utf8, wide: Some(WideForm::Bytes) };

const MAIN: &str = r#"
#ifndef MAIN_IDL
#define MAIN_IDL
#define SLOTS 2
#include <orb.idl>
#include "base.idl"
#pragma prefix "example.org"
module Radio {
  /* Comments, constants and operations are no trouble. */
  const string GREETING = "a \"; }";
  const long ROWS = (SLOTS + 0x2) / 2;
  exception Jammed { long code; };
  interface Tuner : Base::Device {
    struct Status { Id owner; boolean on; };
    void tune(in double hz) raises (Jammed);
  };
  enum Band { hf, vhf };
  union Level switch (short) { case -1: case 2: float gain; default: string<3> preset; };
  union Maybe switch (Band) { case vhf: wstring _label; };
  struct Node;
  typedef sequence<Node> Nodes;
  struct Node { unsigned long long id; Nodes children; };
  struct Report {
    Band band; Level level, spare; Maybe maybe; octet key[ROWS]; short grid[2][1];
    fixed<5,2> price; char c; wchar w; any extra; Tuner source; Base::Properties more; Tuner::Status status; Node tree;
  };
#ifdef NEVER
  struct Report { long wrong; };
#endif
  struct Odd { CORBA::TypeCode type; };
  struct Renamed { long a; };
#pragma ID Renamed "IDL:Other:2.0"
#pragma version Band 1.5
};
#endif
"#;

const BASE: &str = "module Base { interface Device { typedef long Id; }; struct Property { string id; any value; };
                    typedef sequence<Property> Properties; };";

const REPORT: &str = r#"{"band":"vhf","level":{"_d":-1,"gain":0.1},"spare":{"_d":7,"preset":"é"},"maybe":{"_d":"vhf","label":"Ж"},"key":"AQI=","grid":[[1],[2]],"price":-0.5,"c":"x","w":"Ж","extra":[1,2],"source":null,"more":{"a":1,"a":"two"},"status":{"owner":3,"on":true},"tree":{"id":18446744073709551615,"children":[{"id":1,"children":[]}]}}"#;

fn load_from(main: &str, name: &str) -> Result<Schema, IdlError> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("base.idl"), BASE).unwrap();
    std::fs::write(directory.path().join("main.idl"), main).unwrap();
    load(&directory.path().join("main.idl"), name)
}

/// From JSON to a checked `any`, and back.
fn through(json: &str, schema: Option<&Schema>) -> Result<String, String> {
    let value = Value::of_plain(json.as_bytes(), schema.map(|_| &b"*"[..])).unwrap();
    let bytes = Encoder::any(&value, schema, UTF_8).map_err(|error| error.to_string())?;
    let (body, layout) = any::read(&mut Reader::new(&bytes, true, 0), UTF_8).unwrap();
    assert_eq!(body, bytes);
    Ok((DECODER.decode)(layout.format(), &body).unwrap().to_string())
}

#[test]
fn json_takes_a_files_type_and_comes_back_the_same_however_the_file_is_saved() {
    for main in [MAIN.into(), format!("\u{FEFF}{}", MAIN.replace('\n', "\r\n\r\n")), MAIN.trim().into()] {
        assert_eq!(through(REPORT, Some(&load_from(&main, "Radio::Report").unwrap())), Ok(REPORT.into()));
    }
}

#[test]
fn a_typedef_made_before_its_struct_is_defined_can_be_the_type() {
    let json = r#"[{"id":1,"children":[{"id":2,"children":[]}]}]"#;
    assert_eq!(through(json, Some(&load_from(MAIN, "Radio::Nodes").unwrap())), Ok(json.into()));
}

#[test]
fn repository_ids_follow_the_pragmas() {
    for (name, id) in [
        ("::Radio::Report", "IDL:example.org/Radio/Report:1.0"),
        ("Radio::Tuner::Status", "IDL:example.org/Radio/Tuner/Status:1.0"),
        ("Base::Property", "IDL:Base/Property:1.0"),
        ("Radio::Renamed", "IDL:Other:2.0"),
        ("Radio::Band", "IDL:example.org/Radio/Band:1.5"),
    ] {
        let schema = format!("{:?}", load_from(MAIN, name).unwrap());
        assert_eq!(schema.split('"').nth(1), Some(id));
    }
}

#[test]
fn json_that_does_not_fit_names_the_field() {
    let schema = load_from(MAIN, "Radio::Report").unwrap();
    for (from, to, error) in [
        (r#""band":"vhf","#, "", "field band: it is missing"),
        (r#""band":"vhf""#, r#""band":"uhf""#, r#"field band: "uhf" does not fit in enum Band"#),
        (r#""on":true"#, r#""on":true,"on":false"#, "field status.on: the type has no place for it"),
        (r#""_d":-1"#, r#""_d":3"#, "field level.preset: it is missing"),
        (r#""é""#, r#""long""#, "field spare.preset: \"long\" does not fit in a string of at most 3"),
        ("[2]]", "[70000]]", "field grid[1][0]: 70000 does not fit in i16"),
        ("AQI=", "AQ==", "field key: it has 1 items, and must have exactly 2"),
        ("-0.5", "0.125", "field price: 0.125 does not fit in fixed<5,2>"),
        (r#""id":1,"#, r#""id":-1,"#, "field tree.children[0].id: -1 does not fit in u64"),
        (r#""two""#, r#""\u0000""#, "field more.a: a CORBA string cannot hold NUL"),
    ] {
        assert_eq!(through(&REPORT.replacen(from, to, 1), Some(&schema)), Err(error.into()));
    }
}

#[test]
fn json_with_no_type_takes_the_natural_one_and_comes_back_the_same() {
    for json in [
        "null",
        "[]",
        "{}",
        "-9223372036854775808",
        "123456789012345678901234567890.5",
        r#"{"a":[1,2.5,"x",null,[true],{"b":{}}],"a":[{"c":1},{"c":2}],"":["é"]}"#,
    ] {
        assert_eq!(through(json, None), Ok(json.into()));
    }
    assert!(through("[1e400]", None).is_err_and(|error| error.contains("[0]: 1e400 does not fit")));
}

#[test]
fn mistakes_are_pointed_at() {
    for (main, name, message) in [
        (MAIN, "Radio::Odd", "main.idl:30:16: CORBA::TypeCode is not defined"),
        (MAIN, "Report", "it has Base::Device,"),
        ("struct A { long a };", "A", "main.idl:1:19: expected `;`"),
        ("module M { struct A { long a; };", "M::A", "expected `}`"),
        ("struct A { A a; };", "A", "only through a sequence"),
        ("typedef long A[0];", "A", "from 1 to"),
        ("struct B; typedef sequence<B> A;", "A", "never defined"),
        ("#if A > 1\n#endif", "A", "`defined`"),
        (&"module M {".repeat(10_000), "A", "too deeply"),
    ] {
        let error = load_from(main, name).unwrap_err().to_string();
        assert!(error.contains(message), "{message}: {error}");
    }
}

#[test]
fn a_damaged_file_never_panics() {
    let (mut random, mut loaded) = (fastrand::Rng::with_seed(5), 0);
    for _ in 0..400 {
        let (start, length) = (random.usize(..MAIN.len()), random.usize(..12));
        let main = [&MAIN[..start], MAIN.get(start + length..).unwrap_or_default()].concat();
        if let Ok(schema) = load_from(&main, "Radio::Report") {
            loaded += usize::from(through(REPORT, Some(&schema)).is_ok());
        }
    }
    assert!(loaded > 20);
}
