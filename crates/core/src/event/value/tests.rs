use std::net::Ipv4Addr;

use fastrand::Rng;

use super::*;

fn plain(json: &str, signature: &str) -> Result<Value, String> {
    Value::of_plain(json.as_bytes(), (!signature.is_empty()).then_some(signature.as_bytes()))
        .map_err(|error| error.to_string())
}

fn random_value(random: &mut Rng, depth: u32) -> Value {
    let text = |random: &mut Rng| {
        (0..random.usize(..4)).map(|_| ['a', '"', '\\', '\n', '\0', 'é', '𝄞'][random.usize(..7)]).collect()
    };
    match random.u8(..if depth == 0 { 17 } else { 28 }) {
        0 => Value::Null,
        1 => random.bool().into(),
        2 => random.u8(..).into(),
        3 => random.i16(..).into(),
        4 => random.u16(..).into(),
        5 => random.i32(..).into(),
        6 => random.u32(..).into(),
        7 => random.i64(..).into(),
        8 => (random.u64(..) >> random.u32(..2)).into(),
        9 => f32::from_bits(random.u32(..)).into(),
        10 => f64::from_bits(random.u64(..)).into(),
        11 => [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 5e-324, 1e22, 3.0][random.usize(..7)].into(),
        12 => Value::Decimal(format!("{}.{}1", random.i64(..) >> random.u32(..64), random.u32(..) >> random.u32(..32))),
        13 => random.char(..).into(),
        14 => Value::Text(text(random)),
        15 => Value::Bytes(text(random).into_bytes()),
        16 => Ipv4Addr::from(random.u32(..)).into(),
        17..20 => vec![random_value(random, depth - 1); random.usize(..4)].into(),
        20..24 => Value::List((0..random.usize(..4)).map(|_| random_value(random, depth - 1)).collect()),
        _ => Value::Fields(
            (0..random.usize(..4)).map(|_| (text(random).into(), random_value(random, depth - 1))).collect(),
        ),
    }
}

#[test]
fn json_and_its_signature_restore_any_value_exactly() {
    for seed in 0..20_000 {
        let value = random_value(&mut Rng::with_seed(seed), 3);
        let restored = plain(&value.to_string(), &value.signature().unwrap_or_default());
        // As text, so that NaN equals itself and -0.0 does not equal 0.0.
        assert_eq!(format!("{restored:?}"), format!("{:?}", Ok::<_, ()>(&value)), "seed {seed}");
    }
}

#[test]
fn a_byte_that_needs_an_escape_is_found_wherever_it_is() {
    for (letter, at) in ('\0'..='ÿ').flat_map(|letter| (0..20).map(move |at| (letter, at))) {
        let around = |middle: &str| format!("{}{middle}{}", "a".repeat(at), "b".repeat(19 - at));
        let (text, is_plain) = (around(&letter.to_string()), !matches!(letter, ..' ' | '"' | '\\'));
        let (value, unescaped) = (Value::from(&*text), format!("\"{text}\""));
        assert_eq!(value.to_string() == unescaped, is_plain, "{text:?}");
        assert_eq!(Value::from_json(unescaped.as_bytes()).as_ref() == Ok(&value), is_plain, "{text:?}");
        assert_eq!(Value::from_json(value.to_string().as_bytes()), Ok(value));
    }
    assert!(Value::from_json(b"\"long enough \xFF for a word\"").is_err());
}

#[test]
fn short_numbers_are_read_as_the_standard_library_reads_them() {
    let mut random = Rng::with_seed(1);
    for _ in 0..20_000 {
        let (sign, whole) = (["", "-"][random.usize(..2)], random.u64(..) % 10_u64.pow(random.u32(..9)));
        let fraction: String = (0..random.usize(..8)).map(|_| random.digit(10)).collect();
        let text = format!("{sign}{whole}.{fraction}").trim_end_matches('.').to_owned();
        let expected = text.parse().map_or_else(|_| Value::F64(text.parse().unwrap()), Value::I64);
        let read = Value::from_json(format!(r#"[{text},{{"a":{text}}}]"#).as_bytes()).unwrap();
        assert_eq!(
            format!("{read:?}"),
            format!("{:?}", Value::List(vec![expected.clone(), Value::fields([("a", expected)])]))
        );
    }
    for text in ["01", "-", "1.", ".5", "-.5", "1.2.3", "1e", "00.5", "--1", "1 2"] {
        assert!(
            Value::from_json(text.as_bytes()).is_err() && Value::from_json(format!("[{text}]").as_bytes()).is_err(),
            "{text}"
        );
    }
}

#[test]
fn the_binary_form_restores_any_value_and_replaces_one_field_in_place() {
    for seed in 0..5_000 {
        let random = &mut Rng::with_seed(seed);
        let long = Value::Text("x".repeat(random.usize(250..260)));
        let mut fields =
            vec![("a".into(), random_value(random, 3)), ("b".into(), long), ("c".into(), random_value(random, 3))];
        let mut record = binary::encode(&fields);
        let text = "y".repeat(random.usize(250..260));
        assert_eq!(binary::set(&mut record, b"b", Kind::I32, &[0; 4]), None);
        binary::set(&mut record, b"b", Kind::Text, text.as_bytes()).unwrap();
        binary::set(&mut record, b"d", Kind::I16, &[1, 1]).unwrap();
        assert_eq!(
            [Kind::Text, Kind::Bytes].map(|kind| binary::get(&record, b"b", kind)),
            [Some(text.as_bytes()), None]
        );
        fields[1].1 = text.into();
        fields.push(("d".into(), 257_i16.into()));
        assert_eq!(
            format!("{:?}", binary::decode(&record).unwrap()),
            format!("{:?}", Value::Fields(fields)),
            "seed {seed}"
        );

        let place = random.usize(..record.len());
        record[place] = random.u8(..);
        if let Ok(damaged) = binary::decode(&record) {
            assert!(plain(&damaged.to_string(), &damaged.signature().unwrap_or_default()).is_ok(), "seed {seed}");
        }
    }
}

#[test]
fn the_binary_form_is_fixed_and_refuses_what_is_not_in_it() {
    let fields = [
        ("n".into(), (-2_i32).into()),
        ("t".into(), Value::Time("2027-01-02".into())),
        ("l".into(), vec![true.into()].into()),
    ];
    assert_eq!(
        binary::encode(&fields),
        b"\x01n\x04\xFE\xFF\xFF\xFF\x01t\x83\x0A2027-01-02\x01l\x84\xFF\x02\0\0\0\x01\x01"
    );
    let deep = (0..600).fold(Value::Null, |inner, _| vec![inner].into());
    let refused = [
        &b"\x01n\x04\0"[..],
        b"\x01n\x80\x01\xFF",
        b"\x01n\x82\x031,2",
        b"\x01n\x90\0",
        &binary::encode(&[("d".into(), deep)]),
    ];
    assert!(refused.iter().all(|record| binary::decode(record).is_err()));
}

#[test]
fn json_is_plain_and_the_signature_names_only_what_json_would_lose() {
    let value = Value::fields([
        ("id", 7_u32.into()),
        ("id", u64::MAX.into()),
        ("level", 0.1_f32.into()),
        ("limit", f64::INFINITY.into()),
        ("label", "a\"\t".into()),
        ("raw", Value::Bytes(vec![0xFF, 0])),
        ("data", vec![1_i32.into(), 2_i32.into()].into()),
    ]);
    let json = r#"{"id":7,"id":18446744073709551615,"level":0.1,"limit":"Infinity","label":"a\"\u0009","raw":"/wA=","data":[1,2]}"#;
    assert_eq!((value.to_string(), value.signature()), (json.into(), Some("{u32,u64,f32,f64,*,bytes,[i32]}".into())));
    assert_eq!(plain(r#" {"a": [1, 2.5, null, "x"]} "#, "").unwrap().signature(), None);
}

#[test]
fn a_number_is_never_rounded_on_the_way_in() {
    for (json, value) in [
        ("-9223372036854775808", i64::MIN.into()),
        ("9223372036854775808", (1_u64 << 63).into()),
        ("1.0", 1.0.into()),
        ("0.10000000000000001", 0.1.into()),
        ("0.1000000000000000055511151231257827", 0.1.into()),
    ] {
        assert_eq!(plain(json, ""), Ok(value));
    }
    for json in ["18446744073709551616", "9007199254740993.0", "3.141592653589793238", "1e400", "1e-400"] {
        assert_eq!(plain(json, ""), Ok(Value::Decimal(json.into())));
    }
}

#[test]
fn what_is_not_json_is_bytes() {
    for body in [&b""[..], b"hello", b"{\"a\":1} x", b"01", b"[1,]", b"\"\xff\"", b"\"\\ud800\"", b"nul"] {
        assert_eq!(Value::of_plain(body, None), Ok(Value::Bytes(body.to_vec())));
    }
}

#[test]
fn what_does_not_fit_is_an_error_that_names_the_field() {
    for (json, signature, error) in [
        (r#"{"a":{"b":[1,300]}}"#, "{{[u8]}}", "field a.b[1]: 300 does not fit in u8"),
        ("1.5", "i32", "1.5 does not fit in i32"),
        ("-1", "u64", "-1 does not fit in u64"),
        ("16777217", "f32", "16777217 does not fit in f32"),
        ("1e39", "f32", "1e+39 does not fit in f32"),
        ("9007199254740993", "f64", "9007199254740993 does not fit in f64"),
        (r#""7""#, "i32", r#""7" does not fit in i32"#),
        (r#""ab""#, "char", r#""ab" does not fit in char"#),
        (r#""!""#, "bytes", r#""!" does not fit in bytes"#),
        ("[1,2]", "(i32)", "a list does not fit"),
        ("1", "{i32", "header is not valid"),
        ("1", &"[".repeat(100_000), "header is not valid"),
        ("hello", "text", "not JSON"),
        (&"[".repeat(100_000), "", "nested too deeply"),
        (&format!("[{}0]", "0,".repeat(1_500_000)), "", "too large"),
    ] {
        assert!(
            plain(json, signature).is_err_and(|text| text.contains(error)),
            "{error}: {:?}",
            plain(json, signature)
        );
    }
    assert_eq!(
        plain("[3.0,[1,2],0.1]", "(u8,bytes,f32)"),
        Ok(vec![3_u8.into(), Value::Bytes(vec![1, 2]), 0.1_f32.into()].into())
    );
}
