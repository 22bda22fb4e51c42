use super::*;
use crate::Via;

fn order() -> Value {
    let json = br#"{"qty":3,"price":400.5,"region":"EU","rush":true,"big":18446744073709551615,"odd name":1,
                    "s":{"seq":[10,20,30]},"name":"Zo\u00eb \"Z\"","at":"2027-01-02T03:04:05Z","grade":"b"}"#;
    let Ok(Value::Fields(mut fields)) = Value::from_json(json) else { unreachable!() };
    fields.extend([
        ("level".into(), 0.1_f32.into()),
        ("letter".into(), 'b'.into()),
        ("raw".into(), Value::Bytes(vec![7])),
    ]);
    Value::Fields(fields)
}

fn selects(filter: &str, body: &Value) -> bool {
    let event = Event { headers: b"Bellwire-Tag: 42\r\nX-Id: 7\r\n", ..Event::new("shop.orders", "") };
    Filter::new(filter).unwrap_or_else(|error| panic!("{error}")).selects(&event, &|| Some(body)).unwrap()
}

#[test]
fn true_filters_match_and_their_negations_do_not() {
    for filter in [
        r#"qty * price > 1000 and region = "EU""#,
        r#"region == "US" || rush && qty != 4"#,
        "rush AND NOT (qty < 3)",
        "s.seq[2] = 30 and _body[\"odd name\"] = 1 and raw[0] = 7",
        "qty + 2 * 3 = 9 and (qty + 2) * 3 = 15 and qty - 1 - 1 = 1 and -qty = -3",
        "qty / 2 = 1 and qty / 2.0 = 1.5 and qty % 2 = 1 and price % 100 = .5 and price < 4.1e+2",
        "1 << qty + 1 = 16 and 0xFF >> qty = 31 and ~qty = -4",
        "(qty | 4 ^ 1 & qty) = 7",
        "qty < 4 = rush",
        "not rush = false",
        "big > 18446744073709551614 and big - 1 != big",
        "level = 0.1",
        "rush or missing = 1",
        "qty = 4 or rush or qty / (qty - 3) = 1",
        "not (qty != 3 and 1 / (qty - 3) = 1 and missing)",
        r#"letter = 'b' and letter + 1 = 'c' and letter = "b" and grade > 'a'"#,
        r#"region + "R" = "EUR" and region < "US" and name = "Zoë \"Z\"""#,
        r#"charAt(name, 2) = 'ë' and substring(name, 1, 3) = "oë" and substring(region, 0, 2) = region"#,
        r#"startsWith(name, "Zo") and endsWith(region, "U") and contains(name, "ë ")"#,
        r#"toUpperCase(name) = "ZOË \"Z\"" and toLowerCase(region) = "eu" and toString(qty) + toString(price) = "3400.5""#,
        r#"toInt(price) = 400 and toLong("12") = 12 and toDouble(qty) / 2 = 1.5"#,
        r#"regexpMatch(name, "^Z\w") and not regexpMatch(region, "^U")"#,
        "at > date(2027, 1, 2) and at = date(2027, 1, 2, 3, 4, 5) and date(2027, 1, 3) > at",
        r#"_env.subject = "shop.orders" and _env.reply = "" and _env.tag = 42 and header("x-id") = "7""#,
    ] {
        assert!(selects(filter, &order()), "{filter}");
        assert!(!selects(&format!("not ({filter})"), &order()), "{filter}");
    }
    assert!(selects("_body > 5", &7_i32.into()) && selects(r#"_body = "hi""#, &Value::Bytes(b"hi".into())));
    assert!(selects(" ", &Value::Null));
}

#[test]
fn what_cannot_be_worked_out_matches_neither_way() {
    for filter in [
        "missing = 1",
        "missing = 1 or rush",
        "rush and missing = 1",
        "s.seq[3] = 1",
        "s = 1",
        "region = 1",
        "rush + 1 = 2",
        "not qty > 1",
        "qty / (qty - 3) = 1",
        "price / (qty - 3) > 1",
        "big * big * big > 0",
        "qty << 64 > 0",
        "toInt(big) > 0",
        "charAt(region, 2) = 'x'",
        r#"substring(region, 2, 1) = """#,
        "_env.absent = 1",
    ] {
        assert!(!selects(filter, &order()) && !selects(&format!("not ({filter})"), &order()), "{filter}");
    }
}

#[test]
fn mistakes_are_pointed_at() {
    for (filter, column, message) in [
        ("qty >", 6, "expected a field"),
        ("qty > 1 and and", 13, "expected a field"),
        ("qty > 1 region", 9, "expected an operator"),
        ("(qty > 1", 9, "expected `)`"),
        ("region = 'EU'", 10, "double quotes"),
        ("region = \"EU", 10, "never closed"),
        ("qty # 1", 5, "no meaning"),
        ("qty > 1x", 7, "not a number"),
        ("é > 1 and size(a) > 1", 11, "no such function"),
        ("startsWith(a)", 1, "takes 2"),
        ("regexpMatch(a, \"(\")", 16, "regular expression"),
        ("regexpMatch(a, \"(a{999}){999}\")", 16, "regular expression"),
        ("a > 1 and b / 0 > 1", 11, "divides by zero"),
        ("a > date(2027, 2, 30)", 5, "cannot be worked out"),
        ("qty + 1", 1, "true or false"),
        ("a {hint:DeadLetterOnly=true}", 9, "LocalOnly"),
        (&"(".repeat(2000), parser::NESTING_MAX + 2, "nested"),
        (&"a or ".repeat(500), FILTER_BYTES_MAX + 1, "limited"),
    ] {
        let error = Filter::new(filter).unwrap_err();
        assert!(error.column == column && error.message.contains(message), "{filter}: {error:?}");
    }
}

#[test]
fn the_local_only_hint_leaves_out_events_from_other_brokers() {
    let filter = Filter::new("{hint:LocalOnly=true}").unwrap();
    let from = |via| filter.selects(&Event { via: Via(via), ..Event::default() }, &|| None).unwrap();
    assert!(from(&[]) && !from(&[[1; 8]]));
}

/// The verdict on an event whose body is `text`.
fn verdict(filter: &str, text: &str) -> Result<bool, Undecided> {
    let body = Value::from(text);
    Filter::new(filter).unwrap().selects(&Event::new("a", text), &|| Some(&body))
}

fn finds(pattern: &str, text: &str) -> Result<bool, Undecided> {
    verdict(&format!("regexpMatch(_body, \"{pattern}\")"), text)
}

#[test]
fn classes_and_word_boundaries_are_ascii_and_a_dot_is_a_character() {
    for (pattern, found, not_found) in [
        (r"^\d+$", "042", "٤٢"),
        (r"^\w+$", "a_1", "é"),
        (r"^[\w.-]+\s\S$", "a.b-c é", "a,b c"),
        (r"^[^\D5]\W$", "4é", "5é"),
        (r"\bcat\b", "écat.", "cats"),
        (r"a\Bb", "éab", "a b"),
        (r"^.{2}$", "éß", "é"),
        (r"(?i)^error|(?m)^x$", "a\nX\nb", "an Error"),
    ] {
        assert_eq!((finds(pattern, found), finds(pattern, not_found)), (Ok(true), Ok(false)), "{pattern}");
    }
}

#[test]
fn ordinary_filters_are_decided_on_a_long_text() {
    let line = "2027-01-02 INFO user=ann@example.org took 12 ms é\n";
    let text = line.repeat((2 << 20) / line.len()) + "E1234 ERROR at 10.0.0.1: a timeout";
    for pattern in [r"E[0-9]{4}", r"ERROR.{0,200}timeout$", r"\b(\d{1,3}\.){3}\d{1,3}\b", r"(?i)fatal|panic|error"] {
        assert_eq!(finds(pattern, &text), Ok(true), "{pattern}");
    }
    assert_eq!(finds(r"[\w.]{1,64}@example\.com", &text), Ok(false));
    let many = r#"startsWith(_body, "x") or "#.repeat(70) + r#"endsWith(_body + "!", "timeout!")"#;
    assert_eq!(verdict(&many, &text), Ok(true));
    assert_eq!(verdict(r#"startsWith(_body, "x")"#, &"x".repeat(40 << 20)), Ok(true));
}

#[test]
fn what_takes_too_much_work_is_undecided_and_does_not_spoil_the_next_event() {
    assert_eq!(verdict(&format!("{}_body = \"\"", "_body + ".repeat(200)), &"x".repeat(1 << 20)), Err(Undecided));
    assert_eq!(Filter::new("a = 1").unwrap().selects(&Event::default(), &|| None), Err(Undecided));

    let filter = Filter::new(r#"regexpMatch(_body, "a[ab]{40}c")"#).unwrap();
    let verdict = |text: &str| {
        let body = Value::from(text);
        filter.selects(&Event::new("a", text), &|| Some(&body))
    };
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..1 << 20).map(|_| if random.bool() { 'a' } else { 'b' }).collect();
    assert_eq!(verdict(&noise), Err(Undecided));
    assert_eq!(verdict(&format!("{}a{}c", &noise[..20_000], "b".repeat(40))), Ok(true));
}

#[test]
fn random_text_compiles_or_is_refused_and_never_panics() {
    let parts = [
        "qty",
        "name",
        "s",
        ".",
        "seq",
        "[",
        "]",
        "(",
        ")",
        "1",
        "0",
        "big",
        "2.5",
        "\"é",
        "\"",
        "'",
        "\\",
        "+",
        "-",
        "*",
        "/",
        "%",
        "<<",
        "=",
        "<",
        "not",
        "and",
        ",",
        "toInt(",
        "substring(",
        "date(",
        "regexpMatch(",
        "{",
        "_env",
        "e",
        "0x",
        " ",
    ];
    let (mut random, body, mut compiled) = (fastrand::Rng::with_seed(4), order(), 0);
    for _ in 0..100_000 {
        let text: String = (0..random.usize(1..8)).map(|_| parts[random.usize(..parts.len())]).collect();
        if let Ok(filter) = Filter::new(&text) {
            filter.selects(&Event::default(), &|| Some(&body)).unwrap();
            compiled += 1;
        }
    }
    assert!(compiled > 1000);
}
