//! What the original LWES programs wrote and printed, from `../shared/vectors/lwes`.

mod support;

use std::fs::File;
use std::net::SocketAddrV4;
use std::path::{Path, PathBuf};

use bellwire::Value;
use bellwire::core::value::Kind;
use bellwire::lwes::journal::Reader;
use bellwire::lwes::{Builder, Esf, Event, Field, Item, Receipt, Shape};
use bellwire_lwes::print::{self, Style};

fn vectors(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/vectors/lwes").join(path)
}

fn list(value: &Value) -> Vec<Value> {
    if let Value::List(items) = value { items.clone() } else { panic!("{value} is no list") }
}

fn load(path: &str) -> Vec<Value> {
    list(&Value::from_json(&std::fs::read(vectors(path)).unwrap()).unwrap())
}

fn text<'a>(case: &'a Value, name: &str) -> Option<&'a str> {
    case.field(name)?.as_text()
}

fn hex(case: &Value, name: &str) -> Option<Vec<u8>> {
    let digits = text(case, name)?;
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).ok()).collect()
}

fn receipt(recorded: &Value) -> Receipt {
    let port = recorded.field("SenderPort").unwrap().as_integer().unwrap() as u16;
    let sender = SocketAddrV4::new(text(recorded, "SenderIP").unwrap().parse().unwrap(), port);
    Receipt { time: text(recorded, "ReceiptTime").unwrap().parse().unwrap(), sender }
}

/// Whether a value is what the vectors give, which have 64-bit integers as text.
fn is_recorded(ours: &Value, recorded: &Value) -> bool {
    match (ours, recorded) {
        (Value::List(ours), Value::List(recorded)) => {
            ours.len() == recorded.len() && ours.iter().zip(recorded).all(|(a, b)| is_recorded(a, b))
        }
        (Value::I64(_) | Value::U64(_), _) => Some(&*ours.to_string()) == recorded.as_text(),
        (Value::F64(_), Value::Decimal(digits)) => Value::F64(digits.parse().unwrap()) == *ours,
        _ => Kind::of(ours).unwrap().fit(recorded).is_ok_and(|fitted| fitted.to_string() == ours.to_string()),
    }
}

fn check_contents(case: &Value, bytes: &[u8]) {
    let parsed = Event::parse(bytes);
    assert_eq!(Some(&Value::Bool(parsed.is_ok())), case.field("valid"), "{case}");
    let Ok(event) = parsed else { return };
    assert_eq!(Some(event.name()), text(case, "event").map(str::as_bytes));
    let (Value::Fields(values), recorded) = (event.to_value(), list(case.field("fields").unwrap())) else {
        unreachable!()
    };
    assert_eq!(values.len(), recorded.len());
    for ((field, (name, value)), recorded) in event.fields().zip(&values).zip(&recorded) {
        assert_eq!((Some(&**name), Some(&*field.kind.to_string())), (text(recorded, "name"), text(recorded, "type")));
        match recorded.field("value") {
            Some(expected) => assert!(is_recorded(value, expected), "{value} is not {recorded}"),
            None => assert_eq!(*value, Value::Bytes(hex(recorded, "value_hex").unwrap())),
        }
    }
}

#[test]
fn datagrams_decode_encode_and_print_as_recorded() {
    let cases = [load("datagrams.json"), load("datagrams-large.json")].concat();
    assert_eq!(cases.len(), 39);
    for case in &cases {
        let (name, bytes) = (text(case, "name").unwrap(), hex(case, "hex").unwrap());
        check_contents(case, &bytes);
        let Ok(event) = Event::parse(&bytes) else { continue };
        let mut builder = Builder::new(event.name());
        event.fields().for_each(|field: Field<'_>| _ = builder.field(field.name, field.kind, field.items()));
        match (name, builder.finish()) {
            ("duplicate_field", again) => assert!(again.is_err()),
            ("boolean_two", again) => {
                assert_eq!(again.unwrap().fields().next().unwrap().item(), Some(Item::Bool(true)))
            }
            (_, again) => assert_eq!(again.unwrap().as_bytes(), bytes, "{name}"),
        }
        for (style, suffix) in [(Style::Quoted, ""), (Style::Unquoted, "_0_22")] {
            let key = format!("printed{suffix}");
            let Some(mut expected) = text(case, &key).map(Vec::from).or(hex(case, &format!("{key}_hex"))) else {
                continue;
            };
            let mut printed = Vec::new();
            // A relayed event has its receipt already.
            let (added, ignored) = (
                case.field(&format!("receipt{suffix}")).map(receipt),
                Receipt { time: 0, sender: "0.0.0.0:0".parse().unwrap() },
            );
            print::event(&added.unwrap_or(ignored).stamp(event, &mut Vec::new()), style, &mut printed);
            // Two faults of the original, which are not followed.
            match name {
                "boolean_two" => expected = String::from_utf8(expected).unwrap().replace("false", "true").into(),
                "string_with_nul" => {
                    let nul = printed.iter().position(|&byte| byte == 0).unwrap();
                    printed.drain(nul..nul + printed[nul..].iter().position(|&byte| byte == b'"').unwrap());
                }
                _ => {}
            }
            assert_eq!(printed.escape_ascii().to_string(), expected.escape_ascii().to_string(), "{name}");
        }
    }
}

#[test]
fn journals_read_and_are_counted_as_recorded() {
    let cases = load("journals/expected.json");
    assert_eq!(cases.len(), 5);
    for case in cases {
        let path = vectors("journals").join(text(&case, "file").unwrap());
        let from_java = case.field("header_ip_reversed") == Some(&Value::Bool(false));
        let mut reader = Reader::new(File::open(&path).unwrap()).unwrap().from_java(from_java);
        for expected in list(case.field("records").unwrap()) {
            let (record, mut again) = (reader.next_record().unwrap().unwrap(), Vec::new());
            assert_eq!(
                (record.receipt, Some(record.site.into())),
                (receipt(&expected), expected.field("SiteID").unwrap().as_integer())
            );
            assert_eq!(record.payload, hex(&expected, "hex").unwrap());
            check_contents(&expected, record.payload);
            record.write(&mut again);
            assert!(from_java || again.starts_with(&hex(&expected, "header_hex").unwrap()));
        }
        assert!(reader.next_record().unwrap().is_none());
        let (ran, expected) = (
            support::bellwire().arg("lwes-journal-stats").arg(path).output().unwrap(),
            case.field("journal_stats").unwrap(),
        );
        assert_eq!(
            (str::from_utf8(&ran.stdout).ok(), str::from_utf8(&ran.stderr).ok()),
            (text(expected, "stdout"), text(expected, "stderr"))
        );
        assert_eq!(ran.status.code().map(i128::from), expected.field("exit").unwrap().as_integer());
    }
}

#[test]
fn esf_files_give_the_recorded_schemas_and_warn_of_what_c_refuses() {
    let cases = load("esf/expected.json");
    assert_eq!(cases.len(), 23);
    for case in cases {
        let file = text(&case, "file").unwrap();
        let esf = match Esf::load(vectors("esf").join(file)) {
            Err(error) if file == "c/test-error.esf" => {
                assert!(error.for_c_tools().lines().next().unwrap().ends_with(" : line 2"));
                continue;
            }
            loaded => loaded.unwrap(),
        };
        assert_eq!(
            esf.warnings.iter().any(|warning| warning.fails_in_c),
            text(&case, "c") == Some("rejects"),
            "{file}: {:?}",
            esf.warnings
        );
        let Some(Value::Fields(events)) = case.field("events") else { continue };
        let own = |events: &mut dyn Iterator<Item = &str>| events.filter(|name| *name != "MetaEventInfo").count();
        assert_eq!(
            own(&mut esf.events.keys().map(|name| &**name)),
            own(&mut events.iter().map(|event| &*event.0)),
            "{file}"
        );
        for (event, fields) in events {
            let Value::Fields(fields) = fields else { unreachable!() };
            assert_eq!(esf.events.get(&**event).map_or(0, |ours| ours.len()), fields.len(), "{file}: {event}");
            for (name, recorded) in fields {
                let ours = &esf.events[&**event][&**name];
                let size = |key| recorded.field(key).and_then(Value::as_integer).map(|size| size as usize);
                let kind = if ours.nullable {
                    bellwire::lwes::Type { shape: Shape::Nullable, ..ours.kind }
                } else {
                    ours.kind
                };
                let kind = kind.to_string();
                let found = (Some(&*kind), ours.required, ours.items_max, ours.text_bytes_max);
                assert_eq!(
                    found,
                    (
                        text(recorded, "type"),
                        recorded.field("required").is_some(),
                        size("max_items"),
                        size("max_string")
                    ),
                    "{file}: {name}"
                );
                if text(&case, "events_from") == Some("java") {
                    let shown = |default: &Value| {
                        if let Value::U8(byte) = *default {
                            (byte as i8).to_string()
                        } else {
                            default.to_string().replace('"', "")
                        }
                    };
                    assert_eq!(
                        ours.default.as_ref().map(shown).as_deref(),
                        text(recorded, "default"),
                        "{file}: {name}"
                    );
                }
            }
        }
    }
}
