use super::*;
use crate::{Builder, Scalar};

const FILE: &str = "# Logins\nMetaEventInfo { required int64 ReceiptTime; }\nUser::Login # here\n{\n  required string name(8); # who\n  nullable uint16 ports[2];\n  nullable float level;\n}\n";

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = Esf::parse(FILE).unwrap().events;
    assert_eq!(clean["User::Login"]["name"].comment, "who");
    for text in
        [FILE.replace('\n', "\r\n"), format!("\u{FEFF}{FILE}"), FILE.trim_end().into(), FILE.replace('\n', " \n\n")]
    {
        assert_eq!(Esf::parse(&text).unwrap().events, clean);
    }
}

#[test]
fn every_librarys_defaults_are_read_and_what_another_refuses_is_flagged() {
    for (field, default, warning) in [
        ("int32 a = 5", Some("5"), None),
        ("string a = \"x\"", Some("\"x\""), None),
        ("string a = \"x; y # z\"", Some("\"x; y # z\""), Some("fails in Java")),
        ("int16 a = -5", Some("-5"), Some("fails in C")),
        ("float a = 0.1", Some("0.1"), Some("fails in C")),
        ("byte a = -128", Some("128"), Some("fails in C")),
        ("boolean a = true", Some("true"), Some("fails in C")),
        ("ip_addr a = 1.2.3.4", Some("\"1.2.3.4\""), Some("fails in C")),
        ("uint16 a = 0x10", Some("16"), Some("fails in Java and Erlang")),
        ("uint16 a = 70000", None, Some("is not used")),
        ("string a = ${HOST}", None, Some("a variable")),
        ("nullable required int16 a[1]", None, Some("after `nullable`")),
        ("int16 a[]", None, Some("no size")),
    ] {
        let esf = Esf::parse(&format!("E {{ {field}; }}")).unwrap();
        assert_eq!(esf.events["E"]["a"].default.as_ref().map(Value::to_string).as_deref(), default, "{field}");
        let warnings: Vec<_> = esf.warnings.iter().map(|warning| &warning.place.message).collect();
        assert!(
            warnings.len() == warning.iter().len() && warnings.iter().all(|text| text.contains(warning.unwrap())),
            "{field}: {warnings:?}"
        );
    }
}

#[test]
fn a_mistake_is_pointed_at() {
    for (text, line, column, message) in [
        ("E {\n  int a;\n}", 2, 3, "no such type"),
        ("E {\n  int16 a\n}", 3, 1, "expected `;`, not '}'"),
        ("E { int16 a[8y]; }", 1, 13, "expected a size"),
        ("E { string a = \"x;\n}", 1, 16, "never closed"),
        ("E {", 1, 4, "not the end of the file"),
        ("// note\nE {}", 1, 1, "an event's name"),
        ("E\0 \0{\0", 1, 2, "not UTF-8"),
    ] {
        let error = Esf::parse(text).unwrap_err();
        assert!((error.line, error.column) == (line, column) && error.message.contains(message), "{text}: {error}");
    }
    FILE.char_indices().for_each(|(at, _)| drop(Esf::parse(&FILE[..at])));
}

#[test]
fn an_event_is_checked_for_its_name_types_and_repeats() {
    let esf = Esf::parse(FILE).unwrap();
    let check = |builder: &mut Builder| esf.check(&builder.finish().unwrap()).map_err(|error| error.to_string());
    let login = || Builder::new("User::Login");
    assert_eq!(check(login().set("name", "bob").set("enc", 1_i16).set("level", 1_f32)), Ok(()));
    assert_eq!(check(&mut Builder::new("Other")).unwrap_err(), "the ESF has no event Other");
    let wrong = check(login().array("ports", Scalar::U16, [1_u16])).unwrap_err();
    assert_eq!(wrong, "field ports: it is of type uint16_array, and the ESF says nullable_uint16_array");
    let twice = Event::parse(b"\x0BUser::Login\0\x02\x04name\x05\0\0\x04name\x05\0\0").unwrap();
    assert_eq!(esf.check(&twice).unwrap_err().to_string(), "field name: it appears twice");
}
